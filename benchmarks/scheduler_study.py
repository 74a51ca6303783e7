"""Modelled time to 85% test accuracy on 100 `mixed` devices that share 10 MHz: examples/schedulers.toml.

Each contender gets 24 trials on two seeds: the same step sizes and local steps, and four ways to share the
band. Its best is then run on five other seeds. It takes about 4 CPU-minutes, with a TMPDIR in memory.
"""

import itertools
import math
from pathlib import Path
from statistics import fmean

from vehicles_study import print_table

import fedlark

STUDY = Path(__file__).parents[1] / "examples/schedulers.toml"
TOTAL_BAND_HZ = 10e6
TUNING_SEEDS, SEEDS = (100, 101), range(5)
STEP_SIZES, LOCAL_STEPS = (0.03, 0.1, 0.3), (5, 20)


def at_once(nodes, updates_a_round, **more):
    rounds = min(max(160 // updates_a_round, 12), 50)
    return {"radio.bandwidth_hz": TOTAL_BAND_HZ / nodes, "rounds": rounds, **more}


CONTENDERS = {
    "fedavg, random": [at_once(nodes, nodes) for nodes in (3, 5, 10, 20)],
    "fedavg, quickest": [at_once(nodes, nodes, scheduler="quickest") for nodes in (3, 5, 10, 20)],
    "fedbuff": [
        at_once(nodes, buffer, methods=["fedbuff"], fedbuff={"buffer": buffer})
        for nodes, buffer in ((5, 2), (10, 2), (10, 5), (20, 5))
    ],
}


def time_to_target_s(settings, seeds):
    """For each seed; infinite from the first that does not get there."""
    for seed in seeds:
        [method] = fedlark.run(STUDY, seed=seed, settings={"monitor": False, **settings}).methods.values()
        yield method.to_target.time_s if method.to_target else math.inf
        if not method.to_target:
            return


def main():
    found = {}
    for name, ways in CONTENDERS.items():
        grid = [
            {"recipe.learning_rate": step_size, "local_steps": steps, **way}
            for step_size, steps, way in itertools.product(STEP_SIZES, LOCAL_STEPS, ways)
        ]
        best = min(grid, key=lambda settings: fmean(time_to_target_s(settings, TUNING_SEEDS)))
        found[name] = best, list(time_to_target_s(best | {"rounds": 2 * best["rounds"]}, SEEDS))
    random_s = fmean(found["fedavg, random"][1])
    rows = [
        [name, f"{fmean(own):.3f}", f"{random_s / fmean(own):.2f}x", ", ".join(f"{s:.2f}" for s in own), best]
        for name, (best, own) in found.items()
    ]
    print_table("Time to the target", ["contender", "s", "sooner", "by seed", "best trial"], rows)


if __name__ == "__main__":
    main()
