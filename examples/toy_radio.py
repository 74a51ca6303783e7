"""A made-up radio, to try link adaptation on: python examples/toy_radio.py FOLDER writes the logs of four.

Its SNR fades, a neighbour interferes in bursts, and its reports are stale and biased. Replace it with yours.
"""

import math
import random
import sys
from collections import deque
from pathlib import Path

import pandas as pd

FEEDBACK_DELAY = 4


class Radio:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._mean_db, self._bias_db = self._random.uniform(10, 16), self._random.uniform(-2, 2)
        self._fading_db, self._is_jammed = 0.0, False
        self._reports_db = deque([self._mean_db] * 3)
        self._in_flight: deque[tuple[object, bool]] = deque()

    def report(self) -> dict[str, float]:
        """What is known before the next frame."""
        return {"snr_db": round(self._reports_db[0] + self._bias_db, 1)}

    def send(self, mcs: int, tag: object) -> list[tuple[object, bool]]:
        """Sends a frame. Gives the tag of each earlier one whose outcome is now known, and if it failed."""
        self._fading_db = 0.99 * self._fading_db + self._random.gauss(0, 0.4)
        self._is_jammed ^= self._random.random() < (1 / 50 if self._is_jammed else 1 / 150)
        snr_db = self._mean_db + self._fading_db
        self._reports_db.append(snr_db + self._random.gauss(0, 1.5))
        self._reports_db.popleft()
        margin_db = snr_db - 8 * self._is_jammed - (0.9 * mcs - 6)
        self._in_flight.append((tag, self._random.random() > 0.5 + 0.5 * math.tanh(2 * margin_db)))
        return [self._in_flight.popleft()] if len(self._in_flight) == FEEDBACK_DELAY else []


def olla_log(radio: Radio, frames: int = 3000) -> pd.DataFrame:
    """What the radio logs under a plain outer loop."""
    rows, offset_db = [], 0.0
    for frame in range(frames):
        row = radio.report()
        mcs = min(max(int((row["snr_db"] + offset_db + 6) / 0.9), 0), 28)
        rows.append({"t": frame, **row, "mcs": mcs})
        for sent, error in radio.send(mcs, frame):
            rows[sent]["error"] = int(error)
            offset_db += -0.5 if error else 0.5 / 9
    return pd.DataFrame(rows).dropna().astype({"error": int})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for number in range(4):
        olla_log(Radio(number)).to_csv(folder / f"radio{number}.csv", index=False)
