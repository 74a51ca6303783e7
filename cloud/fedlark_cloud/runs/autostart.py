"""The runs that a cloud starts by itself: each once, however often it restarts."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedlark_cloud.runs.queue import RunQueue
from fedlark_core.config.build import build_config
from fedlark_core.config.methods import check_plugins
from fedlark_core.config.run import RunConfig

log = logging.getLogger(__name__)
_BUCKET = "autostart"


@dataclass(frozen=True)
class Wanted:
    preset: str
    config: RunConfig
    key: str
    """Changes with the preset, its overrides and the data."""

    @classmethod
    def of(cls, preset: str, overrides: Mapping[str, Any], data: str) -> "Wanted":
        config = build_config(preset, overrides)
        check_plugins(config)
        said = json.dumps([overrides, data], sort_keys=True, default=str)
        return cls(preset, config, f"{preset}-{hashlib.sha256(said.encode()).hexdigest()[:8]}")


def autostart(queue: RunQueue, wanted: Sequence[Wanted]) -> None:
    """Call before the queue starts. A cancelled or deleted run stays so; a failed one is tried again."""
    store = queue.runs.store
    started = {key: run_id.decode() for key, run_id in store.items(_BUCKET).items()}
    for key in started.keys() - {run.key for run in wanted}:
        record = queue.record(started[key])
        if record and not record.ended_at:
            # The edges may have other data now, with which it must not carry on.
            log.info(
                "cancelling run %s, since the cloud was restarted with other settings or data", record.id
            )
            queue.cancel(record.id)
            store.write({(_BUCKET, key): None})
    for run in wanted:
        record = queue.record(started[run.key]) if run.key in started else None
        if run.key in started and not (record and record.state == "failed"):
            if record and record.ended_at:
                log.info("run %s is already %s; `fedlark submit` starts another", record.id, record.state)
            continue
        ended = set(queue.runs.states()).difference(queue.runs.open_ids())
        attempts = (run.key if number == 1 else f"{run.key}-{number}" for number in range(1, len(ended) + 2))
        run_id = next(attempt for attempt in attempts if attempt not in ended)
        queue.submit(run.config, run.preset, run_id)
        store.write({(_BUCKET, run.key): run_id.encode()})
