"""`lean` beside the published scheme and beside FedAvg tuned in hindsight, on `embedded` devices.

    python benchmarks/lean_study.py digits
    python benchmarks/lean_study.py tables --data PATH

FedAvg has the same codecs, with error feedback both ways. It is tried at every point of a grid, with the
usual survey and with lean's, and the one cheapest point counts. It stops, by looking at the test rows, as
soon as it is accurate enough: on each seed by itself or at one round for all, whichever is cheaper.
Each part takes 10 to 20 CPU-minutes; a TMPDIR in memory saves much waiting for the disk.
"""

import argparse
import itertools
from statistics import fmean

import numpy as np
from vehicles_study import print_table

import fedlark

BASELINE = "bs-uav-dyni"
BITS = ((0.35, 0.7), (0.7, 1), (1.5, 3))
# The preset, FedAvg's most rounds, and its step sizes for each number of steps and size of batch.
STUDIES = {
    "digits": ("vehicles", 20, {(1, None): (0.5, 1, 2), (4, 32): (0.1, 0.3, 1), (12, 12): (0.03, 0.1, 0.3)}),
    "tables": ("frames", 8, {(2, 32): (0.1, 0.3), (6, 12): (0.05, 0.1, 0.2), (18, 12): (0.05, 0.1, 0.2)}),
}
LEVERS = {
    "plain floats up": {"lean.update_bits": None},
    "plain floats down": {"lean.downlink_bits": None},
    "no drift correction": {"lean.correct_drift": False},
    "all nodes": {"lean.nodes": 100_000},
    "tolerance 0.01": {"lean.tolerance": 0.01},
}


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
    """(mean energy, mean rounds, mean accuracy), for curves (seeds, 2, rounds) and each seed's target."""
    accuracies, spent_j, seeds = curves[:, 0], curves[:, 1], np.arange(len(curves))
    ways = []
    if (accuracies >= wanted[:, None]).any(axis=1).all():
        ways.append((accuracies >= wanted[:, None]).argmax(axis=1))
    if (accuracies.mean(axis=0) >= wanted.mean()).any():
        ways.append(np.full(len(seeds), (accuracies.mean(axis=0) >= wanted.mean()).argmax()))
    found = [(spent_j[seeds, at].mean(), at.mean() + 1, accuracies[seeds, at].mean()) for at in ways]
    return min(found, default=(np.inf, 0, 0))


def fedavg_grid(run, seeds, most_rounds, step_sizes, survey):
    for (steps, batch), (up, down) in itertools.product(step_sizes, BITS):
        for step_size in step_sizes[steps, batch]:
            momentum = 0.6 if batch else 0
            settings = {"rounds": most_rounds, "local_steps": steps, "update_bits": up, "downlink_bits": down}
            settings |= {"survey": survey, "monitor": False, "test_every": 1}
            settings["recipe"] = {
                "learning_rate": step_size * (1 - momentum),
                "momentum": momentum,
                "batch_rows": batch,
            }
            try:
                curves = np.array([curve(run("fedavg", seed, settings)) for seed in seeds])
            except fedlark.FedlarkError:  # It diverged.
                continue
            yield f"step {step_size}, {steps} x {batch or 'all'} rows, {up} and {down} bits", curves


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--data")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-grid", action="store_true", help="leave FedAvg out")
    arguments = parser.parse_args()
    (preset, most_rounds, step_sizes), seeds = STUDIES[arguments.study], range(arguments.seeds)

    def run(method, seed, settings):
        common = {"methods": [method], "devices": "embedded", "pictures": False, "test_every": 0}
        return fedlark.run(preset, data=arguments.data, seed=seed, settings=common | settings)

    schemes = {BASELINE: (BASELINE, {}), "lean": ("lean", {})}
    schemes |= {f"lean, {name}": ("lean", changes) for name, changes in LEVERS.items()}
    results = {
        name: [run(method, s, own).methods[method] for s in seeds] for name, (method, own) in schemes.items()
    }
    rows = {
        name: (fmean(m.energy_j for m in own), fmean(m.rounds for m in own), fmean(map(accuracy, own)))
        for name, own in results.items()
    }
    targets = {
        "lean's accuracy": np.array(list(map(accuracy, results["lean"]))),
        f"0.5 below {BASELINE}": np.array(list(map(accuracy, results[BASELINE]))) - 0.005,
    }
    for survey in () if arguments.no_grid else ("full", "brief"):
        grid = dict(fedavg_grid(run, seeds, most_rounds, step_sizes, survey))
        for target, wanted in targets.items():
            best, point = min((in_hindsight(curves, wanted), point) for point, curves in grid.items())
            rows[f"FedAvg, {survey} survey, to {target}: {point if best[1] else 'never'}"] = best
    lean_j = rows["lean"][0]
    print_table(
        f"{arguments.study}, {len(seeds)} seeds",
        ["scheme", "mJ", "over lean", "rounds", "accuracy %"],
        [
            [name, f"{1e3 * j:,.1f}", f"{j / lean_j:.2f}x", f"{n:.1f}", f"{100 * a:.2f}"]
            for name, (j, n, a) in rows.items()
        ],
    )
    for name in (BASELINE, "lean"):
        parts = {
            part: fmean(m.energy_parts_j[part] for m in results[name])
            for part in ("compute", "uplink", "downlink")
        }
        print(name, ", ".join(f"{part} {1e3 * j:,.1f} mJ" for part, j in parts.items()))


if __name__ == "__main__":
    main()
