"""Scoring and picturing the images that no vehicle holds."""

import math
from collections.abc import Iterator

import numpy as np

from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_core.errors import FedlarkError
from fedlark_core.messages import Reply
from fedlark_core.rows import Rows
from fedlark_core.seeds import seed_for
from fedlark_core.tasks.vehicles import (
    GALLERY_DIGITS,
    GALLERY_POINTS,
    MAX_PICTURE_SIDE,
    Digit,
    Gallery,
    HeldOut,
    MapPoint,
    ScoreHeldOut,
)
from fedlark_core.trained_model import TrainedModel
from fedlark_edge.data.vehicles import RoadDataset
from fedlark_edge.scoring import log_loss, predict
from fedlark_edge.work import Work, handles

_TSNE_INPUTS = 30
_TSNE_ITERATIONS = 400


@handles(ScoreHeldOut)
def score_held_out(work: Work[ScoreHeldOut]) -> Iterator[Reply]:
    dataset, blueprint = work.dataset, work.task.blueprint
    if not isinstance(dataset, RoadDataset):
        raise FedlarkError("only the vehicles study has held-out images")
    rows = dataset.held_out
    probabilities = predict(TrainedModel(blueprint, work.tensors["weights"]), rows)
    labels, predicted = blueprint.encoding.labels(rows), probabilities.argmax(axis=1)
    # The operator's own files may not be public, so their pictures count as raw rows.
    may_picture = work.task.pictures and (dataset.is_public or work.options.share == "raw")
    seed = seed_for(work.config.seed, "t-sne") % 2**32
    score = HeldOut(
        accuracy=float(np.mean(predicted == labels)),
        loss=log_loss(probabilities, labels),
        images=len(rows),
        shared_images=dataset.shared_images,
        gallery=_gallery(rows, predicted, blueprint.encoding.classes, seed) if may_picture else None,
    )
    return work.each(lambda node: node.reply(facts=score))


def _gallery(rows: Rows, predicted: Ints, classes: tuple[str, ...], seed: int) -> Gallery:
    values = rows.values[:GALLERY_POINTS]
    names = [
        {"label": rows.classes[label], "predicted": classes[guess]}
        for label, guess in zip(rows.labels[: len(values)], predicted, strict=False)
    ]
    side = math.isqrt(values.shape[1])
    is_drawable = side**2 == values.shape[1] and side <= MAX_PICTURE_SIDE
    pictures = np.rint(255 * values[: GALLERY_DIGITS if is_drawable else 0]).astype(np.uint8)
    return Gallery(
        digits=tuple(Digit(**names[i], pixels=pixels.tobytes().hex()) for i, pixels in enumerate(pictures)),
        points=tuple(MapPoint(**names[i], x=x, y=y) for i, (x, y) in enumerate(_map(values, seed))),
    )


def _map(values: Float32s, seed: int) -> Floats:
    from sklearn.decomposition import PCA  # scikit-learn takes a second to import
    from sklearn.manifold import TSNE

    if (values == values[0]).all():  # t-SNE would divide by their spread, and crash the process
        return np.zeros((len(values), 2))
    reduced = PCA(min(_TSNE_INPUTS, *values.shape), random_state=seed).fit_transform(values)
    tsne = TSNE(perplexity=min(30, len(values) / 4), max_iter=_TSNE_ITERATIONS, random_state=seed)
    places: Floats = tsne.fit_transform(reduced).astype(float).round(2)
    return places
