"""One prediction from a row given as a dict, preprocessing included, beside torch and onnxruntime.

The model is the default student on 12 numeric columns and a text column. Each figure is the median of
single calls, on one thread. torch gets its row already encoded.
"""

import timeit

import numpy as np
import onnxruntime
import torch

from fedlark import Predictor
from fedlark_core.config.model import ModelSpec
from fedlark_core.learning.export import to_onnx
from fedlark_core.learning.fitting import fit_encoding
from fedlark_core.learning.trained_model import Blueprint, TrainedModel
from fedlark_core.rows import BINARY_CLASSES, Rows

CALLS = 20_000
NUMERIC = ("mcs", *(f"x{index}" for index in range(11)))


def student() -> TrainedModel:
    values = np.random.default_rng(0).integers(3, size=(100, len(NUMERIC) + 1)).astype(np.float32)
    values[0, 1] = np.nan
    categories = {"modulation": ("16qam", "64qam", "qpsk")}
    rows = Rows(values, (*NUMERIC, "modulation"), np.zeros(100, np.int64), BINARY_CLASSES, categories)
    blueprint = Blueprint(spec=ModelSpec(), encoding=fit_encoding(rows, "robust"))
    return TrainedModel(blueprint, blueprint.architecture.initial(0))


def microseconds(call) -> np.ndarray:
    """The median and the 99th percentile."""
    return 1e6 * np.percentile(timeit.repeat(call, number=1, repeat=CALLS), [50, 99])


def main() -> None:
    torch.set_num_threads(1)
    model = student()
    predictor = Predictor(model)
    row = {**dict.fromkeys(NUMERIC, 1.5), "modulation": "QPSK"}

    module, x = (
        model.blueprint.architecture.module(model.weights),
        torch.ones(1, model.blueprint.encoding.inputs),
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(to_onnx(model), options)
    feed = {
        name: np.array([cell], object if isinstance(cell, str) else np.float32) for name, cell in row.items()
    }
    assert abs(session.run(["ErrorProbability"], feed)[0][0] - predictor.predict(row)) < 1e-5

    ours, ours_p99 = microseconds(lambda: predictor.predict(row))
    exported = microseconds(lambda: session.run(["ErrorProbability"], feed))[0]
    with torch.inference_mode():
        in_torch = microseconds(lambda: module(x).softmax(dim=1)[0, 1].item())[0]
    print(
        f"| One prediction | {ours:.0f} µs (99th percentile {ours_p99:.0f}) "
        f"| torch, model alone: {in_torch:.0f} µs; "
        f"our ONNX file in onnxruntime: {exported:.0f} µs | target: under 100 µs |"
    )


if __name__ == "__main__":
    main()
