"""What the benchmarks of the deployed services share. They start them as the tests do."""

import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.deployment import Deployment, free_port, until

__all__ = ["Deployment", "free_port", "per_round", "rounds_done"]
WARM_UP_ROUNDS = 3


def rounds_done(deployment):
    run = deployment.client.status().run
    assert not (run and run.error), run.error
    return run.round if run and run.state == "running" else 0


def per_round(count_rounds, processes, duration_s):
    """The mean wall time of a round and the CPU time that these processes spend on it, in seconds."""

    def at_end_of_round():
        current = count_rounds()
        while (done := count_rounds()) == current:
            time.sleep(0.005)
        return done, time.perf_counter(), sum(sum(process.cpu_times()[:2]) for process in processes)

    until(lambda: count_rounds() >= WARM_UP_ROUNDS, timeout_s=600)
    first = at_end_of_round()
    time.sleep(duration_s)
    rounds, wall_s, cpu_s = (end - start for start, end in zip(first, at_end_of_round(), strict=True))
    return wall_s / rounds, cpu_s / rounds
