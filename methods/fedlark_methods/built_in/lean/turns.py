"""A large fleet's nodes take turns.

The model then learns from most of the fleet's rows for the price of a few nodes. A node's turns are too
far apart for it to know its drift, so it takes few steps, and momentum and averaging smooth the rounds out.
"""

import math

import numpy as np

from fedlark_methods import api

MOST_TOGETHER = 24
"""Up to this many nodes all train in every round."""
LOCAL_STEPS = 6
LAP_ROUNDS = 6
"""Every node has a turn within so many rounds."""
_LEAST_AT_ONCE = 12
_MOMENTUM, _MEMORY = 0.7, 0.7
_WEAK_SHARE = 0.25
_LEAST_NODES, _MOST_NODES, _ROWS_A_WEIGHT = LAP_ROUNDS * _LEAST_AT_ONCE, 200, 2


class Lead(api.State):
    """The weights that nodes train. The model is their running average."""

    weights: api.Float32s
    velocity: api.Float32s
    steps: int = 0

    @classmethod
    def at(cls, weights: api.Float32s) -> "Lead":
        return cls(weights=weights, velocity=np.zeros_like(weights))

    def step(self, mean_update: api.Float32s, average: api.TrainedModel) -> api.TrainedModel:
        """Moves on, and returns the new average, which soon forgets the first steps."""
        # A buffer, such as a variance, could become invalid if it moved beyond the nodes' mean.
        is_parameter = np.arange(len(self.weights)) < average.parameter_count
        self.velocity = (_MOMENTUM * is_parameter * self.velocity + mean_update).astype(np.float32)
        memory = min(_MEMORY, self.steps / (self.steps + 3))
        self.weights, self.steps = self.weights + self.velocity, self.steps + 1
        return average.with_weights(memory * average.weights + (1 - memory) * self.weights)


def cohort_size(job: api.Job, model: api.TrainedModel) -> int:
    mean_rows = np.mean([own.train_rows for own in job.nodes.values()])
    wanted = int(np.clip(_ROWS_A_WEIGHT * model.parameter_count / mean_rows, _LEAST_NODES, _MOST_NODES))
    return max(min(wanted, int((1 - _WEAK_SHARE) * len(job.nodes))), MOST_TOGETHER)


def next_nodes(count: int, view: api.View) -> api.Ints:
    """Those of a cohort of `count` who have waited longest, or all of a small one.

    The cohort is drawn once, at random, passing over the weakest channels. Taking only the best would save
    more, but a node's rows may well depend on its channel.
    """
    if "rank" not in view.state:
        is_weak = view.rate_bps <= np.quantile(view.rate_bps[view.available], _WEAK_SHARE)
        view.state["rank"] = view.luck - is_weak
    cohort = view.top(view.state["rank"], count)
    if count <= MOST_TOGETHER:
        return cohort
    at_once = max(math.ceil(count / LAP_ROUNDS), _LEAST_AT_ONCE)
    return cohort[np.lexsort((view.history.turns[cohort], view.history.last_turn[cohort]))[:at_once]]
