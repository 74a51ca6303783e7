"""Learning on through the Colosseum logs' test rows: `personal` beside a node's own regression.

python benchmarks/online.py [FOLDER]     # by default the built-in `colosseum`, which is downloaded
"""

import sys
import time
from statistics import fmean

import fedlark

SEEDS = (0, 1, 2)
METRICS = ("accuracy", "online_accuracy", "online_regression_accuracy")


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
    print(f"predict and observe: {outcome_cost_us(result.predictor()):.0f} µs of CPU")


if __name__ == "__main__":
    main()
