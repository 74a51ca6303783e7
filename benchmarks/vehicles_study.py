"""The vehicles study's modelled energy and accuracy, from whole runs. All parts take about 6 CPU-minutes.

python benchmarks/vehicles_study.py [--drives FOLDER] [--seeds N] [PART ...]
"""

import argparse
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
PARTS = ("published", "slides", "lean")


def run(methods, seed, settings, **options):
    settings = {"pictures": False, "test_every": 0, **settings}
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


def slides(seeds):
    """Fixed-i as the slides have it, with the first round's f and p."""
    settings, names = {"payload_bits": 300_000, "surrogate.freeze_resources": True}, ["bs-uav-fixedi"]
    results = [run(names, seed, settings)[names[0]] for seed in range(seeds)]
    late = sum(result.missed_deadline for result in results)
    row = [f"{mean(results, 'energy_j'):.2f}", f"{mean(results, 'time_s'):.1f}", late]
    print_table(f"bs-uav-fixedi with frozen f and p, {seeds} seeds", ["J", "s", "late"], [row])


def lean(seeds, folder, drives):
    """lean's defaults away from the cases of lean_study.py."""
    whole = {"devices": "embedded"}
    cases = {
        "published devices": ({}, {}),
        "50 vehicles": (whole | {"data.nodes": 50}, {}),
        "8x8 digits": (whole, {"data": write_digits(folder)}),
        **({"replayed drives": (whole, {"csi": drives})} if drives else {}),
    }
    rows = []
    for case, (settings, options) in cases.items():
        runs = [run([BASELINE, "lean"], seed, settings, **options) for seed in range(seeds)]
        theirs, ours = ([methods[name] for methods in runs] for name in (BASELINE, "lean"))
        rows.append(
            [
                case,
                *(f"{1000 * mean(results, 'energy_j'):,.2f}" for results in (theirs, ours)),
                f"{mean(theirs, 'energy_j') / mean(ours, 'energy_j'):,.0f}x",
                *(f"{100 * mean(results, 'test_accuracy'):.2f}" for results in (theirs, ours)),
            ]
        )
    print_table(f"lean, {seeds} seeds", ["case", "their mJ", "lean's", "saving", "their %", "lean's"], rows)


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
    parser.add_argument("--drives", type=Path, help="a folder of channel traces, for one more case of `lean`")
    parser.add_argument("--seeds", type=int, help="by default 3 for `lean`, else 10")
    arguments = parser.parse_args()
    parts, seeds = arguments.parts or PARTS, arguments.seeds
    if set(parts) - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if "published" in parts:
        published(seeds or 10)
    if "slides" in parts:
        slides(seeds or 10)
    if "lean" in parts:
        with TemporaryDirectory() as folder:
            lean(seeds or 3, Path(folder), arguments.drives)


if __name__ == "__main__":
    main()
