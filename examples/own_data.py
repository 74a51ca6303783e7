"""From your own tables to a predictor for one radio: python examples/own_data.py [FOLDER]

The logs here are made up, so that the example runs as it is. Put `pandas.read_csv` in their place, or pass a
folder of files as `data`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fedlark


def made_up_log(seed: int, frames: int = 2000) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    snr_db = generator.normal(15, 7, frames)
    mcs = generator.integers(0, 29, frames)
    antenna = generator.choice(["Omni", "Sector"], frames)
    margin_db = snr_db + 3 * (antenna == "Sector") - mcs + generator.normal(0, 2, frames)
    snr_db[generator.random(frames) < 0.02] = np.nan
    crc = np.where(margin_db > 0, "OK", "FAIL")
    return pd.DataFrame({"Frame": range(frames), "SNR": snr_db, "MCS": mcs, "Antenna": antenna, "CRC": crc})


def main(folder: Path) -> None:
    logs = {site: made_up_log(seed) for seed, site in enumerate(["north", "east", "south", "west"])}
    result = fedlark.run(
        data=logs,
        methods=["local", "fedavg"],
        settings={"data.label": "CRC", "data.error_value": "FAIL", "data.time": "Frame"},
    )
    print(result)

    predictor = result.predictor(node="north")
    for snr_db in (10, 22):
        error = predictor.predict({"SNR": snr_db, "Antenna": "Sector", "MCS": 16})
        print(f"At {snr_db} dB, MCS 16 loses {error:.0%} of frames")
    print("Wrote", *predictor.export(folder / "north", overwrite=True))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
