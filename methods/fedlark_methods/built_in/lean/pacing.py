"""When `lean` backs off and when it stops, from the losses that the nodes report."""

import numpy as np

from fedlark_methods.api import Floats
from fedlark_methods.built_in.lean.turns import LAP_ROUNDS

_EARLIER_SHARE = 2 / 3
_BLOWN_UP = 2.0
_LEAST_ROUNDS = 4
"""The first step's fall is so large that the second's can pass for the end."""


def fall(losses: Floats, rows: Floats, since: int) -> float:
    """Of the mean loss, from that round to the latest. `losses` is (rounds, nodes), with NaN for silence.

    Nodes' losses differ far more than rounds' do, so only the same nodes are compared.
    """
    falls = losses[since] - losses[-1]
    known = ~np.isnan(falls)
    return float(np.average(falls[known], weights=rows[known])) if known.any() else np.nan


def undone_share(losses: Floats, rows: Floats) -> float:
    """How much of what had been gained the last step undid; 1 or more if nothing is left."""
    rise = -fall(losses, rows, -2) if len(losses) > 1 else 0
    return rise / max(fall(losses, rows, 0) + rise, 1e-12) if rise > 0 else 0.0


def has_settled(losses: Floats, rows: Floats, tolerance: float) -> bool:
    """Whether, over the last third of the rounds, the loss has moved by less than this share of its fall."""
    since = int(_EARLIER_SHARE * (len(losses) - 1))
    recent = [fall(losses, rows, each) for each in range(since, len(losses))]
    return len(losses) >= _LEAST_ROUNDS and bool(np.ptp(recent) <= tolerance * fall(losses, rows, 0))


def has_blown_up(losses: Floats) -> bool:
    """For nodes that take turns: whether the latest round's typical loss is far above the first's."""
    return bool(np.nanmedian(losses[-1]) > _BLOWN_UP * np.nanmedian(losses[0]))


def have_turns_settled(losses: Floats, rows: Floats, tolerance: float) -> bool:
    """Whether the last third of the rounds gained under this share of the fall, over the third before.

    One round's few nodes say little, so each node's losses are averaged within a third.
    """
    third = len(losses) // 3
    if third < LAP_ROUNDS:
        return False
    parts = (losses[:1], losses[-2 * third : -third], losses[-third:])
    means = np.array([np.ma.masked_invalid(part).mean(axis=0).filled(np.nan) for part in parts])
    return fall(means, rows, 1) <= tolerance * float(np.fmax(fall(means, rows, 0), 0))
