"""A run's progress on standard error: bars on a terminal, and a line a method elsewhere."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from fedlark_cloud.rounds.run import Observer
from fedlark_cloud.storage.run_store import RunRecord


class ProgressBars(Observer):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._progress = Progress(
            SpinnerColumn(finished_text="✓"),
            TextColumn("{task.description:<14}", markup=False),
            BarColumn(bar_width=24),
            TimeElapsedColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._bars: dict[str, TaskID] = {}
        self._started_s: dict[str, float] = {}

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    def status_changed(self, record: RunRecord) -> None:
        name = record.method or "data"
        if name not in self._bars:
            self._bars[name] = self._progress.add_task(name, total=None, detail="")
        if name in record.finished_methods:
            self._finish(name, {0: "refused", 1: "1 round"}.get(record.round, f"{record.round} rounds"))
            return
        if record.method:
            self._finish("data", "read")
        self._started_s.setdefault(name, time.monotonic())
        planned = record.planned_rounds
        within = record.answered / record.asked if record.asked and record.activity == "training" else 0
        place = f"round {record.round + 1} of {planned}: " if planned and record.round < planned else ""
        self._progress.update(
            self._bars[name],
            total=planned,
            completed=min(record.round + within, (planned or 1) * 0.99),
            detail=place + record.activity,
        )

    def _finish(self, name: str, detail: str) -> None:
        if name in self._started_s:
            took_s = time.monotonic() - self._started_s.pop(name)
            self._progress.update(self._bars[name], total=1, completed=1, detail=detail)
            # A refusal has a line of its own, with the cause.
            if not self._console.is_terminal and name != "data" and detail != "refused":
                self._console.print(f"{name}: {detail} in {took_s:.1f} s")
