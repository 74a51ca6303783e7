"""A node's side of a round."""

import math

import numpy as np

from fedlark_methods import api

_PROBE_ROWS = 32
_MOST_BATCH_ROWS = 10
_MOST_RETRIES = 4
_WILD_CHANGE = 100.0
_DRIFT_SHARE = 0.75
"""Of the drift that a round shows. Cancelling all of it at once lets the rounding errors ring."""


class Order(api.Section):
    step_size: float
    momentum: float = 0.6
    server_rate: float | None = None
    """By which the last mean update moved the model. Unset, the node forgets its drift."""
    setbacks: int = 0
    """How often steps have been thrown away."""
    keeps_drift: bool = True
    is_exact: bool = False
    """Report the fit on all training rows."""


class Step(api.Update):
    fit: tuple[float, float]
    """The loss and accuracy of the model as it was sent."""


def batch_rows(rows: int, steps: int) -> int:
    """About one pass a round, but no more rows than are worth the upload's energy."""
    return min(math.ceil(rows / steps), _MOST_BATCH_ROWS)


def probe_rows(own: api.NodeSummary, is_exact: bool) -> int:
    return own.train_rows if is_exact else min(own.validation_rows or own.train_rows, _PROBE_ROWS)


@api.task
async def lean_step(node: api.Node, model: api.TrainedModel, order: Order) -> Step:
    training, validation = node.examples(model.encoding)
    if not (rows := len(training.y)):
        raise api.SkipError("none of its training rows has a known class")
    probe = validation if len(validation.y) and not order.is_exact else training
    picks = np.linspace(
        0, len(probe.y) - 1, len(probe.y) if order.is_exact else min(len(probe.y), _PROBE_ROWS)
    )
    fit = node.fit(model, api.Examples(probe.x[picks.astype(int)], probe.y[picks.astype(int)]))

    batch = batch_rows(rows, node.steps)
    drawn = np.resize(np.random.default_rng(node.seed("rows")).permutation(rows), batch * node.steps)
    examples, step_size = api.Examples(training.x[drawn], training.y[drawn]), order.step_size
    correction = _correction(node, model, order)
    if order.setbacks > node.state.get("setbacks", 0):
        node.drop_residuals()
        node.state["setbacks"] = np.array(order.setbacks)
    for _ in range(_MOST_RETRIES):
        recipe = api.Recipe(
            learning_rate=step_size * (1 - order.momentum), momentum=order.momentum, batch_rows=batch
        )
        update = (await node.train(model, recipe, examples, correction=correction)).weights - model.weights
        if np.abs(update[: model.parameter_count]).max() < _WILD_CHANGE:
            break
        step_size /= 4
    pace = np.array([node.order.round, step_size * node.steps])
    if order.keeps_drift:
        node.state.update(
            correction=correction, reached=model.weights + update, start=model.weights, pace=pace
        )
    return Step(
        update=update, fit=(round(fit.loss, 4) if not order.is_exact else fit.loss, round(fit.accuracy, 6))
    )


def _correction(node: api.Node, model: api.TrainedModel, order: Order) -> api.Float32s:
    """The mean gradient less the node's own, as in SCAFFOLD (Karimireddy et al., ICML 2020).

    The model's change shows what the mean update was, so nothing more is sent for it.
    """
    kept, parameters = node.state, slice(model.parameter_count)
    if order.server_rate is None or "pace" not in kept:
        return np.zeros(model.parameter_count, np.float32)
    last_round, length = kept["pace"]
    if last_round + 1 != node.order.round:
        return kept["correction"]
    drift = kept["reached"] - kept["start"] - (model.weights - kept["start"]) / order.server_rate
    return np.asarray(kept["correction"] + _DRIFT_SHARE * drift[parameters] / length, np.float32)
