"""The test metric by round. It is the experimenter's measurement, so nobody is charged for it."""

import numpy as np
from pydantic import BaseModel

from fedlark_cloud.rounds.exchange import Exchange
from fedlark_cloud.rounds.line import Address
from fedlark_cloud.rounds.run import Run
from fedlark_core.arrays import Tensors
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.results import mean_figures
from fedlark_core.tasks.basic import ScoreExactly, ScoreHeldOut

PREFIX = "test_"


def global_model(state: BaseModel | Tensors, start: TrainedModel) -> TrainedModel | None:
    """A state's `model`, or its `weights`."""
    fields = dict(state)
    if isinstance(model := fields.get("model"), TrainedModel):
        return model
    if isinstance(weights := fields.get("weights"), np.ndarray) and weights.shape == start.weights.shape:
        return start.with_weights(weights)
    return None


def curve_metrics(run: Run, address: Address, model: TrainedModel, nodes: list[str]) -> dict[str, float]:
    """On the rows that no node holds, if there are any; or else the mean over the nodes that allow it."""
    run.say("scoring for the curve", len(nodes))
    if not run.roster.has_held_out:
        scores = Exchange(run, address, ScoreExactly(model=model), nodes, {}).ask().values()
        return {PREFIX + name: mean for name, mean in sorted(mean_figures(scores).items())}
    for node in nodes:
        for found in (
            Exchange(run, address, ScoreHeldOut(model=model, pictures=False), [node], {}).ask().values()
        ):
            return {f"{PREFIX}accuracy": found.accuracy, f"{PREFIX}log_loss": found.loss}
    return {}
