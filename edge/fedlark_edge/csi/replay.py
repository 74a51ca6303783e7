"""Recorded tracks, and which node replays which."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.data import fold
from fedlark_core.seeds import seed_for


class Sample(NamedTuple):
    row: int
    age_s: float


class Recording:
    """Samples that each belong to a named track and a time. A sample holds until the track's next one.

    A node replays the track of its name on the recording's clock. Any other node replays a track, from a
    starting point, that depend on the seed and its id alone; a lone track is replayed from its start.
    Either way the replay starts again when it ends.
    """

    def __init__(self, names: Sequence[str], track: Ints, time_s: Floats, length_s: Floats) -> None:
        """`track` and `time_s` are by sample; `length_s` is by track, on a clock that starts at 0."""
        self._length_s = length_s
        self._by_name = {fold(name): index for index, name in enumerate(names)}
        self._order = np.lexsort((time_s, track))
        self._time_s = time_s[self._order]
        self._bounds = np.searchsorted(track[self._order], np.arange(len(names) + 1)).tolist()
        filled = [index for index in range(len(names)) if self._bounds[index] < self._bounds[index + 1]]
        self._on_offer = sorted(filled, key=lambda index: fold(names[index]))

    def latest(self, nodes: Sequence[str], time_s: float, max_age_s: float, seed: int) -> list[Sample | None]:
        """Each node's latest sample, or None if it has none that is recent enough."""
        samples = (self._sample(*self._cue(node, time_s, seed)) for node in nodes)
        return [sample if sample and sample.age_s <= max_age_s else None for sample in samples]

    def _cue(self, node: str, time_s: float, seed: int) -> tuple[int, float]:
        track = self._by_name.get(fold(node), 0 if len(self._length_s) == 1 else None)
        if track is not None:
            return track, time_s % self._length_s[track]
        key = seed_for(seed, "replay", node)
        track = self._on_offer[key % len(self._on_offer)]
        own_times_s = self._time_s[self._bounds[track] : self._bounds[track + 1]]
        start_s = own_times_s[(key >> 31) % len(own_times_s)] - own_times_s[0]
        return track, own_times_s[0] + (start_s + time_s) % duration_s(own_times_s)

    def _sample(self, track: int, time_s: float) -> Sample | None:
        first, end = self._bounds[track : track + 2]
        position = first + int(self._time_s[first:end].searchsorted(time_s, side="right")) - 1
        if position < first:
            return None
        return Sample(int(self._order[position]), float(time_s - self._time_s[position]))


def duration_s(times_s: Floats) -> float:
    """How long rising times last: the last is held for as long as the average one."""
    count = len(times_s)
    return float(times_s[-1] - times_s[0]) * count / (count - 1) if times_s[-1] > times_s[0] else 1.0
