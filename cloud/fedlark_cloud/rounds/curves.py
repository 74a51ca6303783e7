"""The test metric by round. It is the experimenter's measurement, so nobody is charged for it."""

from collections.abc import Mapping

import numpy as np

from fedlark_cloud.rounds.exchange import Exchange
from fedlark_cloud.rounds.line import Address
from fedlark_cloud.rounds.run import Run
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.results import mean_figures
from fedlark_core.tasks.basic import ScoreExactly, ScoreHeldOut

PREFIX = "test_"


class ModelFinder:
    """Finds the global model in a method's state, whatever the method calls it."""

    def __init__(self, fresh_state: Mapping[str, object], start: TrainedModel) -> None:
        self._first_weights = start.weights.copy()
        self._began_as_start = [
            name for name, value in fresh_state.items() if self._is_first(_as_model(value, start))
        ]

    def __call__(self, state: Mapping[str, object], start: TrainedModel) -> TrainedModel | None:
        """Its `model` or `weights`; or else the one field that began as the first weights and has moved."""
        for name in ("model", "weights"):
            if model := _as_model(state.get(name), start):
                return model
        found = (_as_model(state.get(name), start) for name in self._began_as_start)
        moved = [model for model in found if model and not self._is_first(model)]
        return moved[0] if len(moved) == 1 else None

    def _is_first(self, model: TrainedModel | None) -> bool:
        return model is not None and np.array_equal(model.weights, self._first_weights)


def _as_model(value: object, start: TrainedModel) -> TrainedModel | None:
    if isinstance(value, np.ndarray) and value.shape == start.weights.shape:
        return start.with_weights(value)
    return value if isinstance(value, TrainedModel) else None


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
