"""`lean` beside the published scheme and beside FedAvg tuned in hindsight, on `embedded` devices.

    python benchmarks/lean_study.py digits --levers
    python benchmarks/lean_study.py tables --data PATH --finalists 5

FedAvg has the same codecs, with error feedback both ways, and lean's brief survey. It is tried at every point
of a grid, and the one cheapest point counts. It stops, by looking at the test rows, as soon as it is accurate
enough: on each seed by itself or at one round for all, whichever is cheaper.
Each part takes 3 to 8 CPU-minutes; a TMPDIR in memory saves much waiting for the disk.
"""

import argparse
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from vehicles_study import print_table

import fedlark

BASELINE = "bs-uav-dyni"


class Study(NamedTuple):
    preset: str
    step_sizes: dict
    """FedAvg's, for each number of steps and size of batch."""
    traffic: tuple
    """Bits a weight up and down, the most rounds, and the share of nodes. Later rounds cost too much."""


STUDIES = {
    "digits": Study(
        "vehicles",
        {
            (1, None): (0.5, 1, 2),
            (4, 16): (0.2, 0.4, 0.8),
            (12, 12): (0.1, 0.2, 0.4),
            (24, 8): (0.05, 0.1, 0.2),
        },
        ((0.18, 0.35, 20, 1), (0.35, 0.7, 16, 1), (0.7, 1, 12, 1), (1.5, 3, 8, 1)),
    ),
    # Sampled nodes get the whole model in 4 bits a weight, so fewer bits down would change nothing.
    "tables": Study(
        "frames",
        {(1, 32): (0.4, 0.8, 1.6, 3.2), (2, 16): (0.2, 0.4, 0.8), (6, 12): (0.2, 0.4, 0.8), (16, 10): (0.2,)},
        (
            *((0.1, 0.35, 24, 0.3), (0.18, 0.35, 24, 0.3), (0.5, 0.35, 20, 0.3)),
            *((0.1, 0.35, 40, 0.1), (0.18, 0.35, 50, 0.1), (0.5, 0.35, 40, 0.1)),
            *((0.18, 0.35, 50, 0.05), (0.18, 0.35, 14, 1)),
        ),
    ),
}
LEVERS = {
    "plain floats up": {"lean.update_bits": None},
    "plain floats down": {"lean.downlink_bits": None},
    "no drift correction": {"lean.correct_drift": False},
    "tolerance 0.01": {"lean.tolerance": 0.01},
}


class Point(NamedTuple):
    step_size: float
    steps: int
    batch_rows: int | None
    up_bits: float
    down_bits: float
    rounds: int
    participation: float

    def settings(self):
        momentum = 0.6 if self.batch_rows else 0
        return {
            **{"rounds": self.rounds, "local_steps": self.steps, "participation": self.participation},
            **{"update_bits": self.up_bits, "downlink_bits": self.down_bits, "survey": "brief"},
            **{"monitor": False, "test_every": 1, "recipe.batch_rows": self.batch_rows},
            **{"recipe.learning_rate": self.step_size * (1 - momentum), "recipe.momentum": momentum},
        }

    def __str__(self):
        return (
            f"step {self.step_size}, {self.steps} x {self.batch_rows or 'all'} rows, {self.up_bits} and "
            f"{self.down_bits} bits, {self.participation:.0%} of the nodes"
        )


def accuracy(method):
    return method.test_accuracy or method.edge_accuracy


def curve(result):
    """The test accuracy after each round, and the energy of stopping there, with the final scoring."""
    records = result.round_records()
    scoring_j = records[-1].outside.figures()["energy_j"]
    spent_j = np.cumsum([record.energy_j for record in records])
    spent_j[:-1] += scoring_j
    return [record.metrics["test_accuracy"] for record in records], spent_j


def in_hindsight(curves, wanted):
    """(mean energy, mean rounds, mean accuracy), for curves (seeds, 2, rounds) and each seed's target.

    If it never gets there, the energy is infinite and the accuracy is its best.
    """
    accuracies, spent_j, seeds = curves[:, 0], curves[:, 1], np.arange(len(curves))
    ways = []
    if (accuracies >= wanted[:, None]).any(axis=1).all():
        ways.append((accuracies >= wanted[:, None]).argmax(axis=1))
    if (accuracies.mean(axis=0) >= wanted.mean()).any():
        ways.append(np.full(len(seeds), (accuracies.mean(axis=0) >= wanted.mean()).argmax()))
    found = [(spent_j[seeds, at].mean(), at.mean() + 1, accuracies[seeds, at].mean()) for at in ways]
    return min(found, default=(np.inf, accuracies.shape[1], accuracies.mean(axis=0).max()))


def tuned_fedavg(run, study, targets, finalists):
    """For each target, the best point, and the best of those in which all nodes take part."""

    @cache
    def tried(point, seed):
        try:
            return curve(run("fedavg", seed, point.settings()))
        except fedlark.FedlarkError:  # It diverged.
            return np.zeros((2, point.rounds))

    def cost(point, wanted):
        return in_hindsight(np.array([tried(point, seed) for seed in range(len(wanted))]), wanted)

    def ranked(points, wanted):
        return sorted(points, key=lambda point: (cost(point, wanted)[0], -cost(point, wanted)[2]))

    grid = [
        Point(size, *work, *traffic)
        for work, sizes in study.step_sizes.items()
        for size in sizes
        for traffic in study.traffic
    ]
    for target, wanted in targets.items():
        for points in (grid, [point for point in grid if point.participation == 1]):
            best = ranked(ranked(points, wanted[:1])[:finalists], wanted)[0]
            yield f"FedAvg to {target}: {best}", cost(best, wanted)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--data")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--levers", action="store_true", help="also change lean's settings, one at a time")
    parser.add_argument("--finalists", type=int, help="only this many points, the first seed's best, get all")
    arguments = parser.parse_args()
    study, seeds = STUDIES[arguments.study], range(arguments.seeds)

    def run(method, seed, settings):
        common = {"methods": [method], "devices": "embedded", "pictures": False, "test_every": 0}
        return fedlark.run(study.preset, data=arguments.data, seed=seed, settings=common | settings)

    schemes = {BASELINE: (BASELINE, {}), "lean": ("lean", {})}
    schemes |= {f"lean, {name}": ("lean", changes) for name, changes in LEVERS.items() if arguments.levers}
    results = {
        name: [run(method, s, own).methods[method] for s in seeds] for name, (method, own) in schemes.items()
    }
    rows = {
        name: (fmean(m.energy_j for m in own), fmean(m.rounds for m in own), fmean(map(accuracy, own)))
        for name, own in results.items()
    }
    for name in (BASELINE, "lean"):
        parts = {
            part: fmean(m.energy_parts_j[part] for m in results[name])
            for part in ("compute", "uplink", "downlink")
        }
        print(name, ", ".join(f"{part} {1e3 * j:,.1f} mJ" for part, j in parts.items()), flush=True)
    targets = {
        "lean's accuracy": np.array(list(map(accuracy, results["lean"]))),
        f"0.5 below {BASELINE}": np.array(list(map(accuracy, results[BASELINE]))) - 0.005,
    }
    rows |= tuned_fedavg(run, study, targets, arguments.finalists)
    lean_j = rows["lean"][0]
    print_table(
        f"{arguments.study}, {len(seeds)} seeds",
        ["scheme", "mJ", "over lean", "rounds", "accuracy %"],
        [
            [name, f"{1e3 * j:,.1f}", f"{j / lean_j:.2f}x", f"{n:.1f}", f"{100 * a:.2f}"]
            for name, (j, n, a) in rows.items()
        ],
    )


if __name__ == "__main__":
    main()
