"""A method's round records. They add up to its cost: each carries the statistics and scores before it."""

from typing import Any

from fedlark_cloud.rounds.cost import Tallies, Tally
from fedlark_cloud.rounds.run import Run
from fedlark_cloud.storage.round_records import to_stored
from fedlark_cloud.storage.run_store import bucket, round_key
from fedlark_cloud.storage.store import Writes
from fedlark_core.results import Cost, RoundRecord


class Logbook:
    def __init__(self, run: Run, method: str, tallies: Tallies) -> None:
        self.method, self._run, self._tallies = method, run, tallies
        blob = run.load(f"carried/{method}")
        self._carried = Cost.model_validate_json(blob) if blob else Cost()

    def commit(self, records: list[RoundRecord], checkpoints: dict[str, bytes | None]) -> None:
        """Stores rounds with the state that they led to, so that after a crash none counts twice."""
        run, outside = self._run, self._tallies.outside
        if records:
            run.record.round = run.record.rounds[self.method] = self._tallies.total("rounds")
            records, self._carried = [records[0].carrying(outside - self._carried), *records[1:]], outside
        run.save(
            {**checkpoints, f"carried/{self.method}": self._carried.model_dump_json().encode()},
            self._lines(records),
        )
        for record in records:
            for observer in run.services.observers:
                observer.round_finished(run.record.id, record)
        run.publish()

    def adopt(self, tally: Tally) -> None:
        """Rounds that another method ran are listed under this one too."""
        run = self._run
        run.record.round = self._tallies.total("rounds")
        if tally.method != self.method and run.record.rounds.get(self.method, 0) < run.record.round:
            originals = self._stored(tally.method, tally.rounds_before + 1, tally.rounds)
            changes: dict[str, Any] = {"method": self.method, "wall_s": 0.0, "solver_s": 0.0}
            numbered = enumerate(originals, start=run.record.round - tally.rounds + 1)
            copies = [each.carrying(None).model_copy(update={**changes, "round": n}) for n, each in numbered]
            self.commit(copies, {})

    def records(self) -> list[RoundRecord]:
        return self._stored(self.method, 1, self._tallies.total("rounds"))

    def closing(self) -> tuple[Cost, Writes]:
        """What came after the last round, and that round's record with it, to be stored with the result."""
        rest = self._tallies.outside - self._carried
        last = self._stored(self.method, self._tallies.total("rounds"), 1)
        return rest, self._lines([each.carrying(rest + (each.outside or Cost())) for each in last])

    def _stored(self, method: str, first: int, count: int) -> list[RoundRecord]:
        run, keys = self._run, [round_key(method, first + i) for i in range(count)]
        return run.patiently(lambda: run.services.runs.rounds_at(run.record.id, keys)) if keys else []

    def _lines(self, records: list[RoundRecord]) -> Writes:
        place = bucket(self._run.record.id, "rounds")
        return {(place, round_key(each.method, each.round)): to_stored(each) for each in records}
