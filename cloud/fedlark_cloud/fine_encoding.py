"""Extra inputs that let a small network split a numeric column as finely as a tree can.

Ramps are the piecewise-linear encoding of Gorishniy et al. (NeurIPS 2022). Landmarks mark the exact values
that many rows share, such as 0 errors or the top MCS, where a row often behaves unlike its neighbours.
"""

from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np

from fedlark_cloud.asking import Answer, Question
from fedlark_cloud.job import Job
from fedlark_cloud.survey import findings
from fedlark_core.arrays import Floats
from fedlark_core.encoding import Encoding, Ramp
from fedlark_core.errors import FedlarkError
from fedlark_core.tasks.personal import CommonValues, CountCommonValues

_ROWS_PER_INPUT = 60
"""Fewer training rows than this for each extra input would only be memorised."""
_MOST_EXTRA_CELLS = 2**26
"""Bounds the memory that the extra inputs take on all agents together."""
_MOST_RAMPS = 24
_SHORTEST_RAMP = 0.01
"""In deviations. Quantiles closer than this are one value that many rows share."""
_LEAST_LANDMARK_SHARE = 0.001


def fine_encoding(job: Job, most_extra_inputs: int) -> Encoding:
    """The surveyed encoding, with as many extra inputs as the rows can support."""
    found = findings(job, private=False)
    encoding, rows = found.encoding, sum(node.train_rows for node in job.nodes.values())
    budget = min(most_extra_inputs, rows // _ROWS_PER_INPUT, _MOST_EXTRA_CELLS // rows)
    pieces = min(budget // 2 // max(len(encoding.numeric), 1), _MOST_RAMPS)
    if not encoding.numeric or pieces < 2:
        return encoding

    def work(inner: Job) -> bytes:
        ramps = quantile_ramps(encoding, found.quantiles, pieces)
        found_values = _landmarks(inner, encoding, budget - sum(map(len, ramps.values())), rows)
        # On a constant column a landmark would act as a bias, which the least change would take away.
        landmarks = {name: values for name, values in found_values.items() if ramps[name]}
        return (
            Encoding(**{**encoding.model_dump(), "ramps": ramps, "landmarks": landmarks})
            .model_dump_json()
            .encode()
        )

    return Encoding.model_validate_json(job.once("fine-encoding", work))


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


def _landmarks(job: Job, encoding: Encoding, most: int, rows: int) -> dict[str, tuple[float, ...]]:
    columns = list(encoding.numeric)

    def check(answer: Answer[CommonValues]) -> None:
        own_rows, largest = job.nodes[answer.node].train_rows, float(np.finfo(np.float32).max)
        for column, value, count in answer.facts.counts:
            if column >= len(columns) or abs(value) > largest or count > own_rows:
                raise FedlarkError("it counted an impossible column, value or number of rows")

    totals: Counter[tuple[int, float]] = Counter()
    for answer in job.ask(
        Question(CountCommonValues(encoding=encoding), CommonValues, check=check), "finding common values"
    ):
        totals.update({(column, value): count for column, value, count in answer.facts.counts})
    landmarks = defaultdict(list)
    for (column, value), count in sorted(totals.most_common(most)):
        if count >= _LEAST_LANDMARK_SHARE * rows:
            landmarks[columns[column]].append(value)
    return {name: tuple(values) for name, values in landmarks.items()}
