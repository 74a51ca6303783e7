"""The fleet's model, for a node that has none of its own."""

import numpy as np

from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_edge.serving import gate
from fedlark_edge.serving.learner import memory_file, read_outcomes
from fedlark_edge.serving.shelf import Shelf, editing, model_key, shelved_model
from fedlark_edge.state import NodeState


def lacks(shelf: Shelf | None, run: str, method: str) -> bool:
    """Whether the node should be offered this model of the fleet."""
    if shelf is None:
        return True
    served = shelf.served(method)
    return not (any(entry.run == run for entry in shelf.entries) or (served and served.origin == "own"))


def offer_fleet_model(state: NodeState, run: str, method: str, model: TrainedModel) -> None:
    """It replaces an earlier one unless it is worse on the outcomes that the node has been told."""
    if not np.isfinite(model.weights).all():
        raise FedlarkError("the weights of the fleet's model are not all finite")
    with editing(state) as (shelf, blobs):
        if not lacks(shelf, run, method):
            return
        verdict, served = gate.Verdict(True, "the node has no rows to judge it by"), shelf.served(method)
        outcomes = None if model.blueprint.controller else read_outcomes(memory_file(state.path))
        if (
            served
            and outcomes
            and len(outcomes.rows) >= gate.LEAST_OUTCOMES
            and gate.can_read(model, outcomes.rows)
        ):
            verdict = gate.compare(model, shelved_model(blobs, served), outcomes.rows, "outcomes")
        shelf.add(verdict.entry(run, method, "fleet"))
        if not blobs.get(model_key(run, method)):
            blobs.put(model_key(run, method), model.to_bytes())
