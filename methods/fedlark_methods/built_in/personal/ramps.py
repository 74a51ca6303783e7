"""Ramps: the piecewise-linear encoding of Gorishniy et al. (NeurIPS 2022).

These extra inputs let a small network split a numeric column as finely as a tree can.
"""

from itertools import pairwise

import numpy as np

from fedlark_methods.api import Encoding, Floats, Job, Ramp, Wishes, findings

_ROWS_PER_INPUT = 120
"""Fewer training rows than this for each extra input would only be memorised."""
_MOST_EXTRA_CELLS = 2**26
"""Bounds the memory that the extra inputs take on all agents together."""
_MOST_RAMPS = 24
_SHORTEST_RAMP = 0.01
"""In deviations. Quantiles closer than this are one value that many rows share."""


def fine_encoding(job: Job, most_extra_inputs: int) -> Encoding:
    """The surveyed encoding, with as many extra inputs as the rows can support."""
    if start := job.start:
        return start.encoding
    found = findings(job, private=False)
    encoding, rows = found.encoding, sum(node.train_rows for node in job.nodes.values())
    budget = min(most_extra_inputs, rows // _ROWS_PER_INPUT, _MOST_EXTRA_CELLS // rows)
    pieces = min(budget // max(len(encoding.numeric), 1), _MOST_RAMPS)
    if (
        not encoding.numeric
        or pieces < 2
        or not encoding.example.is_flat
        or encoding.form.array
        or Wishes.of(job.config).as_written
    ):
        return encoding
    return Encoding(**{**dict(encoding), "ramps": quantile_ramps(encoding, found.quantiles, pieces)})


def quantile_ramps(encoding: Encoding, quantiles: Floats, pieces: int) -> dict[str, tuple[Ramp, ...]]:
    """For each numeric column, up to `pieces` ramps that hold equal shares of its rows."""
    table = np.zeros((quantiles.shape[1], len(encoding.columns)), np.float32)
    table[:, : len(quantiles)] = quantiles.T
    ramps = {}
    for name, scaled in zip(encoding.numeric, encoding.encode(table).T.astype(np.float64), strict=False):
        knots = [scaled[0]]
        for knot in np.quantile(scaled, np.linspace(0, 1, pieces + 1)):
            if knot - knots[-1] >= _SHORTEST_RAMP:
                knots.append(knot)
        ramps[name] = tuple(
            Ramp(start, end - start, np.clip((scaled - start) / (end - start), 0, 1).mean())
            for start, end in pairwise(knots)
        )
    return ramps
