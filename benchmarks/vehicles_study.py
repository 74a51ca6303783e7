"""The vehicles study's modelled energy and accuracy, from whole runs. All parts take about 18 CPU-minutes.

python benchmarks/vehicles_study.py [--drives FOLDER] [--seeds N] [PART ...]
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import load_digits

import fedlark

BASELINE = "bs-uav-dyni"
# An independent prototype's 10-seed means at the published settings: joules and rounds.
PROTOTYPE = {
    "alternating": {
        "bs-fixedi": (3.31, 70.9),
        "bs-dyni": (3.12, 65.6),
        "bs-uav-fixedi": (1.21, 75.0),
        "bs-uav-dyni": (1.35, 86.2),
    },
    "global": {
        "bs-fixedi": (2.55, 47.0),
        "bs-dyni": (2.53, 48.3),
        "bs-uav-fixedi": (1.02, 53.1),
        "bs-uav-dyni": (1.01, 54.4),
    },
}
STEP_SIZES = (0.05, 0.1, 0.2)
LEVERS = {
    "lean with plain floats": {"lean.update_bits": None},
    "lean with a fixed step size": {"lean.pace": None},
    "lean without momentum": {"lean.momentum": 0},
    "lean without drift correction": {"lean.correct_drift": False},
    "lean with 1 bit a weight": {"lean.update_bits": 1},
    "lean with UAV placement, 15 m/s": {"lean.uav_speed_m_s": 15},
    "lean with band shares": {"lean.share_band": True},
}
PARTS = ("published", "levers", "fifty", "drives", "digits", "frames")


def run(methods, seed, settings, **options):
    settings = {"pictures": False, **settings}
    return fedlark.run("vehicles", methods=methods, seed=seed, settings=settings, **options).methods


def mean(results, figure):
    return fmean(getattr(result, figure) for result in results)


def print_table(title, headers, rows):
    lines = ["| " + " | ".join(map(str, cells)) + " |" for cells in (headers, ["---"] * len(headers), *rows)]
    print(f"\n{title}\n", *lines, sep="\n", flush=True)


def published(seeds):
    rows = []
    for solver, scenarios in PROTOTYPE.items():
        settings = {"payload_bits": 300_000, "planning.solver": solver}
        runs = [run(list(scenarios), seed, settings) for seed in range(seeds)]
        for name, (energy_j, rounds) in scenarios.items():
            results = [methods[name] for methods in runs]
            rows.append(
                [
                    solver,
                    name,
                    f"{mean(results, 'energy_j'):.2f} ({mean(results, 'energy_j') / energy_j - 1:+.1%})",
                    f"{mean(results, 'rounds'):.1f} ({mean(results, 'rounds') / rounds - 1:+.1%})",
                    f"{energy_j:.2f}, {rounds}",
                    f"{mean(results, 'test_accuracy'):.3f}",
                    f"{mean(results, 'frame_accuracy'):.3f}",
                    sum(result.missed_deadline for result in results),
                ]
            )
    headers = ["solver", "scenario", "J", "rounds", "prototype", "held-out", "own rows", "late"]
    print_table(f"The published scenarios, {seeds} seeds", headers, rows)


def compare(title, seeds, settings, levers=False, **options):
    """The tuned scheme has hindsight: for each seed, the cheapest step size that ends at no higher loss."""
    by_scheme = defaultdict(list)
    for seed in range(seeds):

        def one(method, changes, seed=seed):
            return run([method], seed, {**settings, **changes}, **options)[method]

        schemes = dict(run([BASELINE, "lean"], seed, settings, **options))
        baseline = schemes[BASELINE]
        tried = [baseline, *(one(BASELINE, {"recipe.learning_rate": step}) for step in STEP_SIZES)]
        good = [result for result in tried if result.train_loss <= baseline.train_loss]
        tuned = schemes[f"{BASELINE}, step size tuned"] = min(good, key=lambda result: result.energy_j)
        schemes["lean, to the tuned loss"] = one("lean", {"lean.target_loss": tuned.train_loss})
        if levers:
            schemes[f"{BASELINE}, global solver"] = one(BASELINE, {"planning.solver": "global"})
            for name, changes in LEVERS.items():
                schemes[name] = one("lean", {"lean.target_loss": baseline.train_loss, **changes})
        for name, result in schemes.items():
            by_scheme[name].append(result)
    baselines = by_scheme[BASELINE]
    rows = [
        [
            name,
            f"{1000 * mean(results, 'energy_j'):.4g}",
            f"{mean(baselines, 'energy_j') / mean(results, 'energy_j'):.1f}x",
            f"{mean(results, 'rounds'):.1f}",
            f"{mean(results, 'train_loss'):.4f}",
            sum(ours.train_loss > theirs.train_loss for ours, theirs in zip(results, baselines, strict=True)),
            f"{100 * mean(results, 'test_accuracy'):.2f}",
            sum(result.missed_deadline for result in results),
        ]
        for name, results in by_scheme.items()
    ]
    headers = ["scheme", "mJ", "saving", "rounds", "loss", "seeds with higher loss", "held-out %", "late"]
    print_table(f"{title}, {seeds} seeds", headers, rows)


def frames(seeds):
    rows = []
    for bits in (None, 4, 2):
        results = [
            fedlark.run(methods=["fedavg"], seed=seed, update_bits=bits).methods["fedavg"]
            for seed in range(seeds)
        ]
        figures = (1000 * mean(results, "energy_j"), mean(results, "uplink_bytes") / 1e6)
        rows.append(
            [bits or "unset", *(f"{x:.3g}" for x in figures), f"{mean(results, 'edge_accuracy'):.4f}"]
        )
    print_table(
        f"fedavg on simulated frames, {seeds} seeds", ["update_bits", "mJ", "MB", "edge accuracy"], rows
    )


def write_digits(folder):
    """scikit-learn's 1,797 8x8 digits, as IDX files."""
    digits = load_digits()
    for name, values in (("images-idx3", np.rint(digits.images * 255 / 16)), ("labels-idx1", digits.target)):
        header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
        (folder / f"digits-{name}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--drives", type=Path, help="a folder of channel traces, for the part `drives`")
    parser.add_argument("--seeds", type=int, help="by default 10 for `published`, 2 for `frames`, else 5")
    arguments = parser.parse_args()
    parts, seeds = arguments.parts or [p for p in PARTS if p != "drives" or arguments.drives], arguments.seeds
    if set(parts) - set(PARTS) or ("drives" in parts and not arguments.drives):
        parser.error(f"the parts are {', '.join(PARTS)}, and drives needs --drives")
    if "published" in parts:
        published(seeds or 10)
    if "levers" in parts:
        compare("10 vehicles", seeds or 5, {}, levers=True)
    if "fifty" in parts:
        compare("50 vehicles", seeds or 5, {"data.nodes": 50})
    if "drives" in parts:
        compare("Replayed drives", seeds or 5, {}, csi=arguments.drives)
    if "digits" in parts:
        with TemporaryDirectory() as folder:
            compare("8x8 digits", seeds or 5, {}, data=write_digits(Path(folder)))
    if "frames" in parts:
        frames(seeds or 2)


if __name__ == "__main__":
    main()
