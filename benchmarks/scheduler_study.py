"""Modelled time to 85% test accuracy on 100 `mixed` devices: examples/schedulers.toml.

    python benchmarks/scheduler_study.py own       # each node has its own 1 MHz
    python benchmarks/scheduler_study.py shared    # those at work share 10 MHz

Each contender gets 24 trials on two seeds: the same step sizes and local steps, and four numbers of nodes at
work. Its best is then run on five other seeds. Each part takes about 3 CPU-minutes, with a TMPDIR in memory.
"""

import argparse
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
# Nodes at work in a synchronous round; and FedBuff's nodes at work, with its buffer.
AT_WORK = {
    "own": ((3, 10, 30, 100), ((10, 2), (30, 3), (100, 6), (100, 10))),
    "shared": ((3, 5, 10, 20), ((5, 2), (10, 2), (10, 5), (20, 5))),
}


def contenders(band):
    def at_work(nodes, updates_a_round, **more):
        # Enough rounds for the modelled time to pass the winner's.
        more["rounds"] = min(
            max(max(160, 3 * nodes) // updates_a_round, 12 if updates_a_round < 100 else 6), 50
        )
        if band == "shared":
            return {"radio.bandwidth_hz": TOTAL_BAND_HZ / nodes, **more}
        return {"radio.total_bandwidth_hz": None, "participation": nodes / 100, **more}

    in_step, buffered = AT_WORK[band]
    return {
        "fedavg, random": [at_work(nodes, nodes) for nodes in in_step],
        "fedavg, quickest": [at_work(nodes, nodes, scheduler="quickest") for nodes in in_step],
        "fedbuff": [
            at_work(nodes, buffer, methods=["fedbuff"], fedbuff={"buffer": buffer})
            for nodes, buffer in buffered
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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("band", choices=AT_WORK)
    found = {}
    for name, ways in contenders(parser.parse_args().band).items():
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
