"""After training: each MCS's true threshold, and what an error should cost a new link."""

import math

import numpy as np

from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_edge.link import mixture, pricing
from fedlark_edge.link.examples import Examples
from fedlark_edge.link.logs import Log, sent_in
from fedlark_edge.link.network import Network
from fedlark_edge.link.spec import LinkSpec

_THRESHOLD_DOUBT_DB = 0.35
_MOST_PRICED_ROWS = 4000
_COSTS = 60


def calibration_sums(spec: LinkSpec, weights: Float32s, log: Log, examples: Examples) -> Floats:
    """One node's part, from the examples of its log. The fleet's parts are added up."""
    size = len(spec.table.mcs)
    if not len(examples.y):
        return np.zeros(2 * size + 2)
    outputs = Network(spec, weights).forward(examples.x)[-1].T
    sent, demands_db = sent_in(log, spec.table), examples.y[:, 0]
    places = sent.places[examples.rows]
    chance, rise = mixture.chances(outputs, demands_db[None])
    leverage = rise / (chance * (1 - chance) + 1e-3)
    scores = np.bincount(places, leverage * ((examples.y[:, 1] > 0) - chance), size)
    information = np.bincount(places, leverage * rise, size)

    some = slice(None, None, math.ceil(len(places) / _MOST_PRICED_ROWS))
    anchors_db = (sent.thresholds_db[examples.rows] - demands_db)[some]
    curves = mixture.chances(outputs[:, some], np.reshape(spec.table.thresholds_db, (-1, 1, 1)) - anchors_db)[
        0
    ]
    return np.concatenate([scores, information, [math.log(_error_cost(spec, curves, places)), 1]])


def _error_cost(spec: LinkSpec, curves: Floats, places: Ints) -> float:
    """The lowest at which the model expects to meet the target on these (MCS, rows)."""
    rates = np.array(spec.table.rates) / max(spec.table.rates)
    mean_rate = rates[places].mean()
    for cost in np.geomspace(mean_rate, pricing.most_first_cost(spec.target), _COSTS):
        best = ((1 - curves) * (rates[:, None] + cost - mean_rate)).argmax(0)
        if np.take_along_axis(curves, best[None], 0).mean() <= pricing.AIM * spec.target:
            break
    return float(cost)


def calibrated(spec: LinkSpec, sums: Floats) -> LinkSpec:
    """The thresholds take one Newton step, which is short for an MCS that was seldom sent."""
    scores, information = sums[:-2].reshape(2, -1)
    shifts_db = scores / (information + _THRESHOLD_DOUBT_DB**-2)
    table = spec.table.with_thresholds(spec.table.thresholds_db + shifts_db)
    return spec.model_copy(update={"table": table, "error_cost": math.exp(sums[-2] / max(sums[-1], 1))})
