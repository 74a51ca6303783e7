"""Learning on through the Colosseum logs' test rows: `personal` beside a node's own regression.

python benchmarks/online.py [FOLDER]     # by default the built-in `colosseum`, which is downloaded
"""

import sys
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

import fedlark
from fedlark_core.config.data import DataConfig
from fedlark_core.learning.fitting import fit_encoding
from fedlark_edge.data.datasets import NodeRows, open_dataset

SEEDS = (0, 1, 2)
RATES = (0.1, 0.2, 0.4, 0.8)
METRICS = ("accuracy", "online_accuracy", "online_regression_accuracy")


def row_by_row(own: NodeRows, rate: float) -> tuple[float, float]:
    """The rival: logistic regression by AdaGrad after every row, which also reads the latest outcomes.

    Gives its log loss before the test rows, by which its rate is chosen, and its accuracy on them.
    """
    encoding, parts = fit_encoding(own.train, "robust"), (own.train, own.validation, own.test)
    y = np.concatenate([part.labels for part in parts])
    past = [pd.Series(2.0 * y - 1).ewm(alpha=alpha).mean().shift(fill_value=0) for alpha in (0.5, 0.12, 0.03)]
    cells = np.concatenate([encoding.features(part) for part in parts]).clip(-4, 4)
    x = np.column_stack([cells, *past, np.ones(len(y))])
    weights, squares, errors = np.zeros(x.shape[1]), np.ones(x.shape[1]), np.empty(len(y))
    for row, (inputs, label) in enumerate(zip(x, y, strict=True)):
        errors[row] = 1 / (1 + np.exp(-inputs @ weights))
        gradient = (errors[row] - label) * inputs
        squares += gradient**2
        weights -= rate * gradient / np.sqrt(squares)
    first = len(y) - len(own.test)
    return -np.log(np.where(y, errors, 1 - errors)[:first]).mean(), np.mean(
        (errors > 0.5)[first:] == y[first:]
    )


def outcome_cost_us(predictor: fedlark.Predictor, rounds: int = 2000) -> float:
    row = dict.fromkeys(predictor.columns, 1.0)
    started_s = time.process_time()
    for number in range(rounds):
        predictor.predict(row)
        predictor.observe(row, number % 3 == 0)
    return 1e6 * (time.process_time() - started_s) / rounds


def main() -> None:
    data, found = sys.argv[1] if len(sys.argv) > 1 else "colosseum", []
    print("seed", *METRICS)
    for seed in SEEDS:
        result = fedlark.run(data=data, seed=seed, methods=["personal"])
        found.append([result.methods["personal"].metrics[name] for name in METRICS])
        print(seed, *(f"{value:.4f}" for value in found[-1]), flush=True)
    print("mean", *(f"{fmean(values):.4f}" for values in zip(*found, strict=True)))
    dataset = open_dataset(data if data == "colosseum" else Path(data), DataConfig(), 0)
    nodes = [dataset.read(node) for node in dataset.nodes]
    _, rival = min(tuple(np.mean([row_by_row(own, rate) for own in nodes], axis=0)) for rate in RATES)
    print(f"a node's own regression, row by row: {rival:.4f}")
    print(f"predict and observe: {outcome_cost_us(result.predictor()):.0f} µs of CPU")


if __name__ == "__main__":
    main()
