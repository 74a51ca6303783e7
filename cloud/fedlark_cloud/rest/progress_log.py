"""A run's progress and its final table, in the cloud's log."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from fedlark_cloud.rounds.run import Observer
from fedlark_cloud.storage.run_store import RunRecord, RunStore
from fedlark_core.errors import FedlarkError
from fedlark_core.results import Result, RoundRecord
from fedlark_core.wire.messages import Absence

log = logging.getLogger("fedlark_cloud.run")
_ROUND_INTERVAL_S = 1.0
_MOST_NODE_LINES = 10
"""Between two logged rounds, so that a large fleet cannot flood the log."""


class ProgressLog(Observer):
    def __init__(self, runs: RunStore, format_result: Callable[[Result], str]) -> None:
        self._book, self._format_result = runs, format_result
        self._said: set[str] = set()
        self._round_logged_at_s = 0.0
        self._node_lines = 0

    def status_changed(self, record: RunRecord) -> None:
        if record.state == "waiting":
            self._say_once(f"run {record.id}: {record.activity or 'waiting'}")
        elif record.state == "running":
            self._say_once(
                f"run {record.id}: {record.method + ': ' if record.method else ''}{record.activity}"
            )
        elif record.state == "cancelled":
            log.info("run %s was cancelled", record.id)
        elif record.state == "finished":
            self._said.clear()
            log.info("run %s finished", record.id)
            with suppress(FedlarkError):  # A store that is down must not fail the run through its log.
                if result := self._book.result(record.id):
                    log.info("results of run %s\n%s", record.id, self._format_result(result))

    def round_finished(self, run_id: str, record: RoundRecord) -> None:
        if record.round > 1 and time.monotonic() - self._round_logged_at_s < _ROUND_INTERVAL_S:
            return
        self._round_logged_at_s, self._node_lines = time.monotonic(), 0
        # A wait that comes again after progress is news again.
        self._said = {line for line in self._said if line.startswith(f"run {run_id}: {record.method}: ")}
        figures = "".join(
            f", {key} {record.metrics[key]:.4g}" for key in ("loss", "accuracy") if key in record.metrics
        )
        plan = record.plan
        log.info(
            "run %s: %s round %d: %d nodes, %d relayed, %d steps, %.3g J modelled%s",
            *(
                run_id,
                record.method,
                record.round,
                len(plan.x),
                sum(plan.x.values()),
                plan.steps,
                record.energy_j,
                figures,
            ),
        )

    def node_left_out(self, run_id: str, node: str, absence: Absence, reason: str) -> None:
        self._node_lines += 1
        if self._node_lines <= _MOST_NODE_LINES:
            log.warning("run %s: node %r left out (%s): %r", run_id, node, absence, reason)
        elif self._node_lines == _MOST_NODE_LINES + 1:
            log.warning("run %s: more nodes were left out; /v1/runs/%s/absences names them", run_id, run_id)

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            log.info("%s", line)
