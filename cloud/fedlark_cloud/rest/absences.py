"""Which nodes a run left out, when and why.

Rounds and results record most of it. What they cannot is kept here: the absences of a method that never
finished, outside its stored rounds.
"""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from pydantic import BaseModel

from fedlark_cloud.rest.models import LeftOut
from fedlark_cloud.rounds.run import Observer
from fedlark_cloud.storage.run_store import OPEN_STATES, RunRecord, RunStore, bucket
from fedlark_core.errors import FedlarkError
from fedlark_core.results import Result, RoundRecord
from fedlark_core.wire.messages import Absence

_KEY = "absences"
_CACHED_RUNS = 8


class _Unrecorded(BaseModel):
    """Reasons by node."""

    format: Literal[1] = 1
    skipped: dict[str, str] = {}
    method: str | None = None
    between_rounds: dict[str, str] = {}
    latest: dict[str, str] = {}
    """Since the method's last stored round. A silent node may still be asked again."""


class _Scan:
    """The absences in one method's stored rounds, as far as they have been read."""

    def __init__(self) -> None:
        self.rounds = 0
        self.spans: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        """First and last rounds, by node and reason."""

    def add(self, record: RoundRecord) -> None:
        self.rounds = number = record.round
        for entry in record.dropped.items():
            spans = self.spans[entry]
            first = spans.pop()[0] if spans and spans[-1][1] == number - 1 else number
            spans.append((first, number))


class Absences(Observer):
    def __init__(self, runs: RunStore) -> None:
        self._runs, self._reading = runs, threading.Lock()
        self._current = "", _Unrecorded()
        self._silent: set[str] = set()
        self._scans: Callable[..., dict[str, _Scan]] = lru_cache(_CACHED_RUNS)(lambda *_: defaultdict(_Scan))

    def status_changed(self, record: RunRecord) -> None:
        run_id, own = self._current
        if record.state in OPEN_STATES:
            own = self._of_current(record.id)
            if record.method not in (None, own.method):
                own.method, own.between_rounds, own.latest = record.method, {}, {}
        elif record.id == run_id and record.state != "finished":
            self._save()

    def nodes_enrolled(self, run_id: str, skipped: dict[str, str]) -> None:
        own = self._of_current(run_id)
        own.skipped, own.latest = skipped, {}
        if skipped:
            self._save()

    def node_left_out(self, run_id: str, node: str, absence: Absence, reason: str) -> None:
        self._of_current(run_id).latest[node] = reason
        (self._silent.add if absence == "missing" else self._silent.discard)(node)

    def round_finished(self, run_id: str, record: RoundRecord) -> None:
        own = self._of_current(run_id)
        final = {node: own.latest[node] for node in own.latest.keys() - self._silent - record.dropped.keys()}
        own.between_rounds, own.latest = own.between_rounds | final, {}
        if final:
            self._save()

    def at_present(self, record: RunRecord, result: Result | None) -> dict[str, str]:
        """Why nodes are out of the whole run, or have been since its last stored round."""
        own = self._unrecorded(record.id)
        skipped = (result or own).skipped
        if record.method not in record.finished_methods:
            return skipped | own.latest
        if result and (method := result.methods.get(record.method)):
            return skipped | {node: why for node, why in method.dropped.items() if node not in method.nodes}
        return skipped

    def history(self, record: RunRecord, result: Result | None) -> list[LeftOut]:
        """In the order of the methods. Nodes that missed the same rounds for one reason share an entry."""
        own = self._unrecorded(record.id)
        entries = _grouped(None, "whole run", (result or own).skipped)
        for name in record.config.methods:
            spans = self._spans(record, name)
            alike: dict[tuple[tuple[tuple[int, int], ...], str], list[str]] = defaultdict(list)
            for (node, reason), rounds in spans.items():
                alike[rounds, reason].append(node)
            entries += [
                LeftOut(method=name, when="rounds", rounds=list(rounds), reason=reason, nodes=sorted(nodes))
                for (rounds, reason), nodes in sorted(alike.items())
            ]
            if result and (method := result.methods.get(name)):
                rest = {
                    node: reason
                    for node, reason in method.dropped.items()
                    if (node, reason) not in spans
                    or (node not in method.nodes and spans[node, reason][-1][1] < method.rounds)
                }
                entries += _grouped(name, "outside rounds", rest)
            elif name == own.method and name not in record.finished_methods:
                entries += _grouped(name, "outside rounds", own.between_rounds)
        if own.method not in record.finished_methods:
            entries += _grouped(own.method, "latest", own.latest.copy())
        return entries

    def _spans(self, record: RunRecord, method: str) -> dict[tuple[str, str], tuple[tuple[int, int], ...]]:
        with self._reading:
            scan = self._scans(record.id, record.created_at, record.format)[method]
            for stored in self._runs.rounds(record, scan.rounds, method=method):
                scan.add(stored)
            return {entry: tuple(spans) for entry, spans in scan.spans.items()}

    def _unrecorded(self, run_id: str) -> _Unrecorded:
        current_id, own = self._current
        if run_id == current_id:
            return own
        (blob,) = self._runs.store.get(bucket(run_id, "results"), [_KEY])
        return _Unrecorded.model_validate_json(blob) if blob else _Unrecorded()

    def _of_current(self, run_id: str) -> _Unrecorded:
        if run_id != self._current[0]:
            own = _Unrecorded()
            with suppress(FedlarkError):  # A store that is down must not fail the run through its observer.
                own = self._unrecorded(run_id)
            self._current, self._silent = (run_id, own), set()
        return self._current[1]

    def _save(self) -> None:
        run_id, own = self._current
        with suppress(FedlarkError):
            self._runs.store.write({(bucket(run_id, "results"), _KEY): own.model_dump_json().encode()})


def _grouped(
    method: str | None, when: Literal["whole run", "outside rounds", "latest"], reasons: dict[str, str]
) -> list[LeftOut]:
    alike = defaultdict(list)
    for node, reason in sorted(reasons.items()):
        alike[reason].append(node)
    return [LeftOut(method=method, when=when, reason=reason, nodes=nodes) for reason, nodes in alike.items()]
