"""Replays a log to a controller in shadow mode."""

import math
from collections import deque

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_edge.link.controller import Choice, LinkController
from fedlark_edge.link.logs import ERROR, MCS, Log


def replay(controller: LinkController, log: Log) -> Floats:
    """For each frame, the chance of an error that it gave beforehand to the MCS sent; NaN if that is unknown.

    Outcomes reach it as late as its model was told that they do. Its `score` then says how it did.
    """
    table, delay = controller.table, controller.spec.feedback_delay
    places, errors = table.places(np.asarray(log[MCS], float)).tolist(), log[ERROR].tolist()
    columns = {
        column.name: log[column.name].tolist() if column.name in log else [None] * len(places)
        for column in controller.spec.columns
    }
    chances, waiting = np.full(len(places), np.nan), deque[tuple[int, Choice]]()

    def observe() -> None:
        frame, choice = waiting.popleft()
        if places[frame] >= 0 and not math.isnan(errors[frame]):
            chances[frame] = choice.error_probabilities[places[frame]]
            controller.observe(choice, errors[frame], sent=table.mcs[places[frame]])

    for frame in range(len(places)):
        if len(waiting) == delay:
            observe()
        waiting.append((frame, controller.choose({name: cells[frame] for name, cells in columns.items()})))
    while waiting:
        observe()
    return chances
