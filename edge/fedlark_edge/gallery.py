"""Sample images with a model's answers, and a t-SNE map of more."""

import math

import numpy as np

from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_core.results import GALLERY_DIGITS, GALLERY_POINTS, MAX_PICTURE_SIDE, Digit, Gallery, MapPoint
from fedlark_core.rows import Rows

_TSNE_INPUTS = 30
_TSNE_ITERATIONS = 400


def gallery(rows: Rows, predicted: Ints, classes: tuple[str, ...], seed: int) -> Gallery:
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
