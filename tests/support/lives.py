"""Radios whose logs grow, and a fleet in one process that lives from run to run."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedlark_cloud.runs.execution import execute
from fedlark_core.config.build import build_config
from fedlark_edge.serving.desk import Desk
from support.engine import Rig

QUICK = {"methods": ["fedavg"], "rounds": 4, "local_steps": 25, "model.hidden": [8], "recipe.batch_rows": 32}


def day_of_frames(day, radio=0, rows=300, loss_db=0.0):
    """A frame fails when its SNR, less a loss that no column shows, is below what its MCS needs."""
    generator = np.random.default_rng([day, radio])
    snr_db, mcs = generator.normal(12, 5, rows).round(3), generator.integers(4, 20, rows)
    error = (snr_db - loss_db + generator.normal(0, 1.5, rows) < mcs).astype(int)
    return pd.DataFrame({"t": 10_000 * day + np.arange(rows), "snr_db": snr_db, "mcs": mcs, "error": error})


def inverted(frames):
    return frames.assign(error=1 - frames["error"])


def write_day(folder, radio, day, frames):
    (folder / radio).mkdir(parents=True, exist_ok=True)
    frames.to_csv(folder / radio / f"2027-01-{day + 1:02}.csv", index=False)


def accuracy(errors, frames):
    return np.mean((np.asarray(errors) > 0.5) == frames["error"])


class Life:
    def __init__(self, folder, **options):
        self.logs, self.state = folder / "logs", folder / "state"
        self.logs.mkdir()
        self.rig, self.desk = Rig(folder, data=self.logs, **options), Desk(self.state)

    def write(self, day, frames, radio="car"):
        write_day(self.logs, radio, day, frames)

    def run(self, run_id, **settings):
        runs = self.rig.runs
        record = runs.create(build_config("frames", QUICK, settings), run_id=run_id, simulated_dp=True)
        execute(replace(self.rig.services, serves=True), record, self.rig.stop)
        return runs.result(run_id)

    def node(self, name="car"):
        return next(node for node in self.desk.nodes() if node.node == name)
