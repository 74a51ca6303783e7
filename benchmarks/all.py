"""Reruns the timing tables of docs/performance.md, one benchmark at a time. `make benchmark` sets it up.

python benchmarks/all.py FLOWER_VENV PFL_VENV
"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    flower, pfl = (str(Path(venv).absolute()) for venv in sys.argv[1:])
    benchmarks = [
        ["simulation.py", flower, pfl],
        ["grpc_round.py", flower],
        ["secure_round.py", flower],
        ["trainer.py"],
        ["stack_sizes.py"],
        ["planner.py"],
        ["commands.py", "start-up"],
        ["reading.py"],
        ["predict.py"],
        ["interfaces.py", "predictions"],
        ["status_latency.py"],
        ["many_agents.py"],
        ["scale.py", "fedavg"],
        ["scale.py", "runs"],
        ["commands.py", "features"],
    ]
    print("| work | fedlark | against | ratio or target |\n|---|---|---|---|")
    for script, *arguments in benchmarks:
        command = [sys.executable, Path(__file__).with_name(script), *arguments]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
        print(*(line for line in lines if line.startswith("| ") and not line.startswith("| work")), sep="\n")
