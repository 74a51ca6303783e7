"""A node's differentially private releases. Each is in its ledger before it is sent."""

import hashlib
import math
from collections.abc import Callable

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.config.model import Recipe
from fedlark_core.config.privacy import CAP_DELTA, PrivacyConfig
from fedlark_core.errors import SkipError
from fedlark_core.learning.encoding import Encoding
from fedlark_core.learning.flops import row_flops
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.learning.training.inputs import DpSgd
from fedlark_core.results import Score
from fedlark_core.rows import Rows
from fedlark_core.secure_random import SecureStream
from fedlark_core.tasks.basic import Update
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_edge.node import Node
from fedlark_edge.privacy.accountant import Cost, affordable_steps, dp_sgd_step, gaussian
from fedlark_edge.privacy.budget import allowance
from fedlark_edge.privacy.scores import noisy_metrics
from fedlark_edge.privacy.synthesizer import RELEASES, private_sample

_RATES_PER_HALVING = 4
"""Calibrated sampling rates are rounded to this grid, so that nodes of like size share one calibration."""


class PrivateUpdate(Update):
    noise_multiplier: float
    is_spent: bool
    """True if the node can afford no further step."""


class Releases:
    """A release is sent again if its run repeats the task. A later run pays for a new one."""

    def __init__(self, node: Node, privacy: PrivacyConfig) -> None:
        self._node, self._privacy, self._store = node, privacy, node.store
        self.allowance = allowance(privacy, node.dataset.reach, node.is_private)

    def check_budget(self, batch_rows: int | None = None, epochs: int | None = None) -> None:
        """Refuses now, with what is left, if the cap would stop a method before its end.

        With `privacy.noise_multiplier`, `epochs` are the passes of DP-SGD to expect, if they are known.
        """
        if self._store.cap is None:
            return
        own, noise = gaussian(self.allowance.own_noise), self._privacy.noise_multiplier
        if noise is not None and epochs is not None:
            rate = self._sample_rate(batch_rows)
            own = dp_sgd_step(noise, rate, self.allowance.reach) * (epochs * math.ceil(1 / rate))
        self._store.check_cap(self.allowance.set_aside - self._store.spent(self._series("survey")) + own)

    def report(self, *names: str) -> None:
        """Gives the reply an epsilon: what is set aside, and the named methods' DP-SGD or `sample`."""
        spent = (self._store.spent(self._series(name)) for name in names)
        self._node.epsilon = sum(spent, self.allowance.set_aside).epsilon(self._privacy.delta)

    async def train(self, model: TrainedModel, recipe: Recipe, expected_steps: int) -> PrivateUpdate:
        """The planned steps of DP-SGD (Abadi et al., CCS 2016), or as many as the budget still allows.

        The noise is such that `expected_steps`, over all rounds, meet the target.
        """
        node, privacy, store = self._node, self._privacy, self._store
        series, step = self._series(node.order.method), str(node.order.exchange)
        rate, noise = self._sample_rate(recipe.batch_rows), privacy.noise_multiplier
        if noise is None:
            rate = 2 ** (math.floor(_RATES_PER_HALVING * math.log2(rate)) / _RATES_PER_HALVING)
            noise = self.allowance.step_noise(expected_steps, rate)
        each_step = dp_sgd_step(noise, rate, self.allowance.reach)
        if (released := store.released(series, step)) is None:
            if privacy.noise_multiplier is not None and not store.spent(series).rdp.any():
                store.check_cap(self.allowance.score_cost + each_step * expected_steps)
            if not (steps := self._affordable(series, each_step, node.steps)):
                raise SkipError("it has spent its privacy budget")
            dp_sgd = DpSgd(noise, rate, privacy.clip, self._stream(""), node.rows.sizes[0])
            trained = await node.train(model, recipe, steps=steps, privacy=dp_sgd)
            made = {
                "update": trained.weights - model.weights,
                "work": np.array([node.rows_processed, node.flops]),
            }
            released = store.release(series, each_step * steps, save_tensors(made), step)
            await node.written()
        sent = load_tensors(released)
        node.rows_processed, node.flops = int(sent["work"][0]), float(sent["work"][1])
        self.report(node.order.method)
        is_spent = not self._affordable(series, each_step, 1)
        return PrivateUpdate(update=sent["update"], noise_multiplier=noise, is_spent=is_spent)

    def sample(self, encoding: Encoding, quantiles: Floats) -> Rows:
        """Synthetic rows like the training ones, for all of the budget that is not set aside."""
        rows, noise = self._node.rows, self.allowance.own_noise

        def make() -> bytes:
            multiplier = noise * math.sqrt(RELEASES) * self.allowance.count_sensitivity
            made = private_sample(
                rows.train, rows.sizes[0], encoding, quantiles, multiplier, self._stream("sample")
            )
            return save_tensors({"values": made.values, "labels": made.labels})

        sent = load_tensors(self._once("sample", encoding.model_dump_json().encode(), gaussian(noise), make))
        return Rows(sent["values"], encoding.columns, sent["labels"], encoding.classes, encoding.categories)

    def count(self, share: float, failure: float, make: Callable[[SecureStream], bytes]) -> bytes:
        """One pass of the survey, for this share of its budget."""
        order = self._node.order
        asked = hashlib.sha256(f"{order.task_kind} {order.task_json}".encode() + order.payload).hexdigest()
        cost = gaussian(self.allowance.survey_noise) * share + Cost(failure=failure)
        self.report()
        purpose = hashlib.sha256(order.payload).hexdigest()
        return self._once(f"survey/{asked}", b"", cost, lambda: make(self._stream(purpose)))

    def score(self, model: TrainedModel) -> Score:
        """Exact above level `private`. At that level it is a release, if the model is made of releases."""
        node, encoding = self._node, model.encoding
        if not node.is_private:
            return node.score(model)

        def make() -> bytes:
            test, noise = node.rows.test, self.allowance.score_noise * self.allowance.count_sensitivity
            metrics = noisy_metrics(
                encoding, model.outputs(encoding.features(test)), test, noise, self._stream("score")
            )
            return Score.of(metrics, node.rows.sizes[2], noisy=True).model_dump_json().encode()

        node.flops += (
            node.rows.sizes[2] * row_flops(model.blueprint).forward
        )  # The true count may be a secret.
        sent = self._once(f"score/{node.order.method}", node.order.payload, self.allowance.score_cost, make)
        return Score.model_validate_json(sent)

    def _once(self, name: str, question: bytes, cost: Cost, make: Callable[[], bytes]) -> bytes:
        series, step = self._series(name), hashlib.sha256(question).hexdigest()
        return self._store.released(series, step) or self._store.release(series, cost, make(), step)

    def _affordable(self, series: str, each_step: Cost, wanted: int) -> int:
        """Within the method's target, and leaving enough under the cap for the score."""
        privacy, store = self._privacy, self._store
        if privacy.noise_multiplier is None:
            so_far = self.allowance.set_aside + store.spent(series)
            wanted = affordable_steps(privacy.epsilon, privacy.delta, so_far, each_step, wanted)
        if store.cap is not None and wanted:
            in_all = self.allowance.score_cost + store.spent()
            wanted = affordable_steps(store.cap, CAP_DELTA, in_all, each_step, wanted)
        return wanted

    def _sample_rate(self, batch_rows: int | None) -> float:
        rows = self._node.rows.sizes[0]
        return min((batch_rows or rows) / rows, 1.0)

    def _series(self, name: str) -> str:
        return f"{self._node.order.run_id}/{name}/"

    def _stream(self, purpose: str) -> SecureStream:
        """Its key never leaves this process."""
        if self._node.options.simulated_dp:
            return SecureStream(str(self._node.seed(f"dp/{self._node.order.stage}/{purpose}")).encode())
        return SecureStream()
