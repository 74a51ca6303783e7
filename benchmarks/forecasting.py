"""Forecasts 5 rows ahead from 10 on measured drives: ours beside boosting on all drives' pooled windows.

python benchmarks/forecasting.py DRIVES [LABEL ...]

DRIVES holds a table a drive, with the columns below. They come from the car drives of the UCC 5G dataset
(Raca et al., ACM MMSys 2020; github.com/uccmisl/5Gdataset), with one row a second.
"""

import sys
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import fedlark
from fedlark_core.config.data import DataConfig
from fedlark_core.rows import Rows
from fedlark_edge.data.datasets import open_dataset

COLUMNS = ("speed_kmh", "rsrp_dbm", "rsrq_db", "snr_db", "cqi", "dl_kbps", "ul_kbps")
HISTORY = 10


def lags(rows: Rows) -> np.ndarray:
    assert rows.ends is not None
    return rows.values[rows.ends[:, None] + np.arange(1 - HISTORY, 1)].reshape(
        len(rows), HISTORY * len(COLUMNS)
    )


def boosting(folder: Path, data: DataConfig, nodes: list[str]) -> float:
    """It trains on the training and validation windows, and is scored on the same test windows."""
    splits = list(map(open_dataset(folder, data, 0).read, nodes))
    known = [part for split in splits for part in (split.train, split.validation)]
    model = HistGradientBoostingRegressor(random_state=0)
    model.fit(np.concatenate(list(map(lags, known))), np.concatenate([part.labels[:, 0] for part in known]))
    return fmean(
        np.sqrt(np.mean((model.predict(lags(own.test)) - own.test.labels[:, 0]) ** 2)) for own in splits
    )


if __name__ == "__main__":
    folder, labels = Path(sys.argv[1]), sys.argv[2:] or ["dl_kbps", "snr_db", "rsrp_dbm", "speed_kmh"]
    print("| label | repeat last | `local` | `personal` | pooled boosting |\n|---|---|---|---|---|")
    for label in labels:
        data = {"task": "regression", "label": label, "features": COLUMNS, "horizon": 5, "history": HISTORY}
        result = fedlark.run(data=folder, methods=["local", "personal"], seed=0, settings={"data": data})
        figures = [
            fmean(node.baselines["repeat last"]["rmse"] for node in result.nodes.values()),
            *(method.metrics["rmse"] for method in result.methods.values()),
            boosting(folder, result.config.data, list(result.nodes)),
        ]
        print(f"| `{label}` |", *(f"{each:,.{0 if each > 100 else 2}f} |" for each in figures), flush=True)
