"""The brief survey's scales, from one small message of each of a few nodes."""

import numpy as np

from fedlark_cloud.rounds.job import Job
from fedlark_core.arrays import Float32s, Floats
from fedlark_core.learning.encoding import Scale
from fedlark_core.seeds import generator_for
from fedlark_core.tasks import task
from fedlark_core.wire.codecs import Quantizer
from fedlark_core.wire.records import Record
from fedlark_edge.node import Node

_MOST_NODES = 32
_BINS, _LEAST_BIN_ROWS = 8, 4
_PIXEL_BITS, _PIXEL_LEVELS = 2.5, 50


class Pixels(Record):
    """On a scale from 0 to 1."""

    means: Float32s
    mean_square: float


@task
def sketch_columns(node: Node, columns: tuple[str, ...], units: dict[str, str]) -> Float32s:
    """For each column, the means of its cells in equal bins by rank; then the shares present and missing."""
    sketch = np.zeros((len(columns), _BINS + 2), np.float32)
    for own, name in zip(sketch, columns, strict=True):
        cells = node.rows.train.cells(name, units.get(name))
        present = np.sort(cells[np.isfinite(cells)]).astype(np.float64)
        if bins := min(len(present) // _LEAST_BIN_ROWS, _BINS):
            means = np.array([part.mean() for part in np.array_split(present, bins)])
            own[:-1] = *np.arcsinh(means[np.arange(_BINS) * bins // _BINS]), len(present) / len(cells)
        own[-1] = np.isnan(cells).mean()
    return sketch


@task
def sketch_pixels(node: Node, bounds: tuple[float, float]) -> Pixels:
    pixels = (node.rows.train.values - bounds[0]) / (bounds[1] - bounds[0])
    return Pixels(means=pixels.mean(axis=0), mean_square=round(float(np.mean(pixels**2)), 5))


def sketched(job: Job, columns: tuple[str, ...], units: dict[str, str]) -> tuple[Floats, Floats, Floats]:
    """Points and their weights, both (columns, points); and each column's largest share of missing cells."""
    layout = {"value": ("f4", (len(columns), _BINS + 2))}
    replies = job.ask(sketch_columns(columns, units), "sketching columns", _few(job), layout=layout)
    sketches = np.stack(list(replies.at_least_one("the survey").values()), axis=1).astype(np.float64)
    points = np.sinh(np.clip(sketches[..., :_BINS], -88, 88)).reshape(len(columns), -1)
    return points, np.clip(sketches[..., -2], 0, 1).repeat(_BINS, axis=1), sketches[..., -1].max(axis=1)


def pixel_scales(job: Job, count: int, bounds: tuple[float, float]) -> list[Scale]:
    """Each pixel is centred, and divided by the mean of its own deviation and that of all pixels.

    Its own alone would magnify pixels that seldom change. It is not sent: it goes as that of a coin with the
    pixel's mean. Few distinct values also make a blueprint that compresses well.
    """
    codec = Quantizer(size=count, parameter_count=count, bits=_PIXEL_BITS, feedback=False)
    replies = job.ask(sketch_pixels(bounds), "sketching pixels", _few(job), up={"means": codec})
    means = job.pooled({node: own.means for node, own in replies.at_least_one("the survey").items()})
    means = np.clip(np.round(means * _PIXEL_LEVELS) / _PIXEL_LEVELS, 0, 1)
    mean_square = job.pooled({node: np.clip(own.mean_square, 0, 1) for node, own in replies.items()})
    variance, coins = max(float(mean_square - np.mean(means**2)), 1e-4), means * (1 - means)
    widths = (np.sqrt(variance * coins / max(coins.mean(), 1e-9)) + np.sqrt(variance)) / 2
    low, span = bounds[0], bounds[1] - bounds[0]
    return [
        Scale(low + span * mean, span * round(width, 3))
        for mean, width in zip(means.tolist(), widths.tolist(), strict=True)
    ]


def _few(job: Job) -> list[str]:
    return sorted(
        generator_for(job.config.seed, "sketch").permutation(list(job.nodes))[:_MOST_NODES].tolist()
    )
