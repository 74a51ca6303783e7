"""Join one real device to a running cloud, train with it, and revoke it.

Start a cloud first (`docker compose up -d`), then: `python examples/one_device.py [GATEWAY]`.
The device is played by a process on this machine, with a made-up log. On a real one you would run the
command that this prints.
"""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import fedlark

NODE = "rooftop"
gateway = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051"

with TemporaryDirectory() as folder, fedlark.Client() as cloud:
    # On the device: its frame log. The file's name is the node's id.
    generator = np.random.default_rng(0)
    snr_db, mcs = generator.normal(12, 6, 2000), generator.integers(0, 28, 2000)
    error = snr_db + generator.normal(0, 2, 2000) < mcs * 0.8
    log = Path(folder, f"{NODE}.csv")
    pd.DataFrame({"snr_db": snr_db, "mcs": mcs, "error": error.astype(int)}).to_csv(log, index=False)

    # On the cloud, the same as `fedlark credential issue rooftop`.
    issued = cloud.add_device([NODE])

    # On the device: one command. The credential is a secret, so it goes in a variable or a file.
    join = ["fedlark", "edge", "--cloud", gateway, "--data", str(log), "--state", folder]
    print("FEDLARK_CREDENTIAL=...", shlex.join(join), flush=True)
    variables = {**os.environ, "FEDLARK_CREDENTIAL": issued.credential}
    device = subprocess.Popen([sys.executable, "-m", *join], env=variables)
    try:
        while NODE not in [agent.name for agent in cloud.agents()] and device.poll() is None:
            time.sleep(0.2)
        run = cloud.submit(methods=["fedavg"], rounds=10, local_epochs=2, name="one device")
        score = cloud.wait(run.id).methods["fedavg"].nodes[NODE]
        print(f"{NODE}: accuracy {score.accuracy:.3f} on {score.test_rows} rows that never left it")
    finally:
        cloud.revoke_device(issued.device.id)  # The agent says why, and exits.
        device.wait()
