"""Chooses one link's MCS, frame by frame, and learns from the outcomes. It needs no torch."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from fedlark_core.arrays import Float32s, Floats
from fedlark_core.config.link import LEAST_TARGET, MOST_TARGET
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_edge.link.floor import Floor
from fedlark_edge.link.guard import Guard, log_loss
from fedlark_edge.link.history import History, Moment
from fedlark_edge.link.learner import Learner
from fedlark_edge.link.mixture import Curve
from fedlark_edge.link.network import Network
from fedlark_edge.link.olla import Olla
from fedlark_edge.link.pricing import Pricing
from fedlark_edge.link.rows import cells_of
from fedlark_edge.link.score import Score, own_error
from fedlark_edge.link.spec import LinkSpec
from fedlark_edge.link.state import State, restored, saved
from fedlark_edge.link.trim import Trim

Fallback = Literal["unfamiliar", "worse"]
_OLLA_STEP_DB, _BLIND_STEP_DB = 0.5, 1.0  # With no report, the offset must follow the fading.
_ONE = np.array(1.0)  # numpy takes it quicker than a float
_COST_EXPONENT = 0.6  # about how an error's cost grows as the target falls


@dataclass(slots=True, eq=False)
class Choice:
    """It carries all that `observe` needs, so an outcome that never comes costs the controller nothing."""

    mcs: int
    error_probability: float
    error_probabilities: Floats = field(repr=False)
    """For each of the controller's `table.mcs`."""
    fallback: Fallback | None
    """Why OLLA chose: a cell is outside the range of the logs, or the model has lately done worse."""
    _moment: Moment = field(repr=False)
    _inputs: Float32s = field(repr=False)
    _is_observed: bool = field(default=False, repr=False)


class LinkController:
    """For one link, and one thread at a time. `target` overrides the one that the model was trained for."""

    def __init__(self, model: TrainedModel, target: float | None = None) -> None:
        if target is not None and not LEAST_TARGET <= target <= MOST_TARGET:
            raise FedlarkError(
                f"the target is an error rate from {LEAST_TARGET} to {MOST_TARGET}, not {target}"
            )
        spec = LinkSpec.of(model)
        self.model, self.spec = model, spec
        self.table, self.target = spec.table, float(target or spec.target)
        self._columns = spec.columns
        self._network = Network(spec, model.weights)
        self._learner = Learner(self._network)
        self._model_id = hashlib.sha256(self._network.weights.data).hexdigest()
        self._curve = Curve(spec.table.thresholds_db)
        self._rates = np.array(spec.table.rates) / max(spec.table.rates)
        self._places = {mcs: place for place, mcs in enumerate(spec.table.mcs)}
        history = History.of(spec)
        self._backoff_db = history.tracker.backoff_db(self.target)
        pricing = Pricing(math.log(spec.error_cost * (spec.target / self.target) ** _COST_EXPONENT))
        olla = Olla(_OLLA_STEP_DB if spec.report else _BLIND_STEP_DB, spec.bias_db - self._backoff_db)
        floor = Floor.of(self._places[spec.proven_mcs], len(self._places))
        self._state = State(history, pricing, floor, Guard(), Trim(), olla, Score())

    def choose(self, row: Mapping[str, Any]) -> Choice:
        """For the next frame. `row` holds the log's other columns, as they stand now."""
        state, trim = self._state, self._state.trim
        moment = state.history.advance(self.spec, cells_of(row, self._columns))
        inputs = np.fromiter(moment.inputs, np.float32, len(moment.inputs))
        outputs, anchor_db = self._network.forward(inputs)[-1].tolist(), moment.anchor_db + trim.offset_db
        chances = self._curve(outputs, anchor_db)
        fallback: Fallback | None = None
        if moment.is_familiar and state.guard.is_trusted:
            lifted = self._curve(outputs, anchor_db + trim.lift_db) if trim.lift_db else chances
            place = int(((_ONE - lifted) * (self._rates + state.pricing.price(self.target))).argmax())
            state.olla.offset_db = state.history.tracker.olla_bias_db - self._backoff_db  # to take over
        else:
            fallback = "worse" if moment.is_familiar else "unfamiliar"
            place = state.olla.place(self.table.thresholds_db, moment.report_db)
        place = state.floor.allowed(place)
        return Choice(self.table.mcs[place], chances.item(place), chances, fallback, moment, inputs)

    def observe(self, choice: Choice, error: bool, sent: int | None = None) -> None:
        """Learns from a choice's outcome, whenever that comes. Only the first word of it counts.

        In shadow mode another controller decides: give the MCS that was really `sent`. As in a log, a frame
        whose MCS is not in the table is passed over.
        """
        if error not in (0, 1):
            raise FedlarkError(f"an outcome is True or 1 for an error and False or 0 for none, not {error!r}")
        own, place = self._places[choice.mcs], self._places.get(choice.mcs if sent is None else sent)
        if choice._is_observed or place is None:
            return
        choice._is_observed, error = True, bool(error)
        state, moment, rates = self._state, choice._moment, self.table.rates
        threshold_db, chance = self.table.thresholds_db[place], choice.error_probabilities.item(place)
        demand_db = threshold_db - moment.anchor_db
        olla_chance = state.history.tracker.chance(threshold_db - moment.olla_anchor_db)
        loss, olla_loss = log_loss(chance, error), log_loss(olla_chance, error)
        failed = error if own == place else own_error(choice.error_probability, chance, own > place, error)

        state.history.observe(self.spec, moment, threshold_db, error, None if choice.fallback else chance)
        state.floor.observe(place, error)
        is_models = own == place and not choice.fallback
        if moment.is_familiar:
            is_rash = is_models and error and own > state.floor.proven and olla_chance > self.target
            state.guard.race(loss, olla_loss, is_rash and state.pricing.is_overdrawn(self.target))
            state.trim.observe(chance, error)
            self._learner.observe(choice._inputs, demand_db, error)
        if choice.fallback:
            state.olla.observe(self.target, failed)
        elif is_models:  # A shadow's estimates lean to hope, and would set the price too low.
            state.pricing.observe(self.target, self._rates.item(own), error)
            state.trim.probe(self.target, error, own == len(rates) - 1, state.history.tracker)
        carried, own_carried = rates[place] * (1 - error), rates[own] * (1 - failed)
        state.score.add(carried, error, own_carried, failed, chance, loss, olla_loss, bool(choice.fallback))

    def score(self, reset: bool = False) -> Score:
        """Since the start, or since the last call that reset it."""
        score = self._state.score
        self._state.score = Score() if reset else replace(score)
        return score

    def save(self) -> bytes:
        """All that it has learned on this link."""
        return saved(self._model_id, self._state, self._learner.tensors())

    def restore(self, blob: bytes) -> None:
        """Goes on from what a controller of the same model saved."""
        self._state = restored(blob, self._model_id, into=self._learner.tensors())
