"""What a method is written against, and what it returns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import JsonValue

from fedlark_cloud.rounds.exchange import Exchange, Options
from fedlark_cloud.rounds.replies import Replies
from fedlark_cloud.rounds.secure.sums import with_masking
from fedlark_cloud.rounds.stages import Stages
from fedlark_cloud.rounds.workload import SCORE_BYTES, Workload, epoch_steps, step_rows
from fedlark_core.arrays import Float32s, Floats
from fedlark_core.config.methods import METHODS, check_methods, settings_of
from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.encoding import Encoding
from fedlark_core.learning.flops import row_flops
from fedlark_core.learning.objectives import Fit
from fedlark_core.learning.trained_model import Blueprint, TrainedModel
from fedlark_core.results import Score
from fedlark_core.tasks import Task
from fedlark_core.tasks.basic import Evaluate, Fits, MeasureFit, ScoreHeldOut, Train
from fedlark_core.tensors import save_tensors
from fedlark_core.wire.codecs import Codec, Quantizer
from fedlark_core.wire.records import State, order_bytes


class Outcome(State):
    """What a method returns. Its cost is added for it."""

    scores: dict[str, Score]
    model: TrainedModel | None = None
    """The global model, if the method ends with one."""
    scores_global_model: bool = False
    """The scores are of `model`, and not of models that the nodes made."""
    train_loss: float | None = None
    test_accuracy: float | None = None
    """On the rows that no node holds."""
    details: dict[str, JsonValue] = {}


class Job(Stages):
    """One method in one run."""

    _fresh_weights: Float32s | None = None

    @property
    def settings(self) -> Any:
        """The method's own."""
        return settings_of(self.method, self.config)

    @property
    def device(self) -> str:
        """Where torch may train on the cloud."""
        return self._run.services.device

    @property
    def wanted_nodes(self) -> int:
        """How many nodes `participation` and the total band allow at once."""
        return self._run.wanted_nodes(self.config.participation, len(self.nodes))

    def outcome_of(self, name: str, charged: bool = True) -> Outcome:
        """Runs the named method, unless this run already has."""
        if not charged:
            return Job(self._run, name).outcome_of(name)

        def work() -> Outcome:
            check_methods([name])
            outer, self._line.method = self.method, name
            try:
                outcome = METHODS[name].function(self)
            finally:
                self._line.method = outer
            if not isinstance(outcome, Outcome):
                raise FedlarkError(f"the method {name!r} must return an Outcome, as `job.evaluate` does")
            return outcome

        return self.once(name, Outcome, work)

    @property
    def start(self) -> TrainedModel | None:
        """The method's global model of the run that `start_from` names."""
        stored = self.config.start_from and self._run.load(f"start/{self.method}")
        return TrainedModel.from_bytes(stored) if stored else None

    def new_model(self, encoding: Encoding, spec: ModelSpec | None = None) -> TrainedModel:
        """A fresh model. All methods of a run start from the same weights, so that they compare fairly.

        If there is a `start`, it is that.
        """
        if start := self.start:
            earlier = (self._run.load("start") or b"").decode()
            if start.blueprint.spec == (spec or self.config.model):
                self.note(f"{self.method} carries on from run {earlier}, which its figures do not include.")
                return start
            if self.config.start_from != "latest":
                raise FedlarkError(f"start_from: run {earlier} has another model ({start.blueprint.spec})")
        blueprint = Blueprint(spec=spec or self.config.model, encoding=encoding)
        model = blueprint.initial(self._run.initial_seed)
        self._fresh_weights = model.weights.copy()
        return model

    def federated(self, model: TrainedModel, recipe: Recipe, trainings: int = 1, **changes: Any) -> Workload:
        """Rounds in which each node trains this many times for the planned steps, and sends one update.

        They follow the run's `rounds`, steps, scheduler and compression, but for `changes`.
        """
        config, epochs, flops = self.config, self.config.local_epochs, row_flops(model.blueprint)
        up = changes.pop("up") if "up" in changes else quantizer(model, config.update_bits)
        down = changes.pop("down") if "down" in changes else quantizer(model, config.downlink_bits)
        upload = {"update": np.zeros(up.most_bytes, np.uint8) if up else model.weights}
        download_bytes = order_bytes(Train(model=model, recipe=recipe, monitor=config.monitor))
        steps = dict.fromkeys(self.nodes, config.local_steps) if config.local_steps else None
        usual = Workload(
            upload_bytes=len(
                save_tensors(upload | ({"monitor": np.zeros(2, "f4")} if config.monitor else {}))
            ),
            step_rows={node: trainings * rows for node, rows in step_rows(self.nodes, recipe).items()},
            rounds=config.rounds,
            steps={node: epochs * n for node, n in epoch_steps(self.nodes, recipe).items()}
            if epochs
            else steps,
            download_bytes=download_bytes + (down.most_bytes - model.weights.nbytes if down else 0),
            row_flops=flops.training,
            other_flops={
                node: config.monitor * flops.forward * (own.validation_rows or own.train_rows)
                for node, own in self.nodes.items()
            },
            model=model,
            scheduler=config.scheduler,
            participation=config.participation,
            up=up,
            down=down,
        )
        workload = replace(usual, **changes)
        return with_masking(self._run, workload, model) if config.aggregation.secure else workload

    def alone(self, trainings: int = 1, **changes: Any) -> Workload:
        """One round in which each node trains by itself, within the `alone` limits, and sends its score.

        Give its model's `row_flops`, if you know them. Each epoch is planned with a validation pass.
        """
        limits, epoch = self.config.alone, epoch_steps(self.nodes, self.config.alone.recipe)
        steps = {
            node: trainings * min(limits.max_epochs * n, limits.max_steps or 10**12)
            for node, n in epoch.items()
        }
        forward = changes.get("row_flops", 0) / 2
        other_flops = {
            node: forward * ((steps[node] / epoch[node] + 2) * own.validation_rows + own.test_rows)
            for node, own in self.nodes.items()
        }
        usual = Workload(SCORE_BYTES, step_rows(self.nodes, limits.recipe), 1, steps, other_flops=other_flops)
        return replace(usual, **changes)

    def scored_round(self, task: Task[Score], workload: Workload) -> Outcome:
        """Ends a method with one planned round, in which each node makes its own model and scores it."""
        outcome = Outcome(scores={})
        workload = replace(workload, admits_all=True, download_bytes=order_bytes(task, with_blueprints=True))
        for round_ in self.rounds(outcome, workload, "alone"):
            outcome.scores = dict(round_.ask(task))
        return outcome

    def pooled(self, by_node: Mapping[str, Any]) -> Floats:
        """The mean of the nodes' values, weighted by their training rows."""
        rows = [self.nodes[node].train_rows for node in by_node]
        return np.average(list(by_node.values()), axis=0, weights=rows)

    def evaluate(self, model: TrainedModel, training_fit: bool = False, down: Codec | None = None) -> Outcome:
        """Ends a method that has one global model, which every node scores on its test rows.

        Where rows are held out, they score it too, and so do the training rows unless the method is private.
        With a codec, by default that of the last rounds, the outcome is the model as it was delivered.
        """
        if not isinstance(model, TrainedModel):
            raise FedlarkError(
                f"the method {self.method!r} must give `job.evaluate` a model: use `model.with_weights(...)`"
            )
        if self._fresh_weights is not None and np.array_equal(model.weights, self._fresh_weights):
            self.note(f"{self.method} ends with the weights that it began with: its model is untrained.")
        run, loop, outcome = (
            self._run,
            self._scope.loop,
            Outcome(scores={}, model=model, scores_global_model=True),
        )
        if loop and loop.workload.model and loop.workload.model.blueprint == model.blueprint:
            down = down or loop.workload.down
        options: Options = {"down": {"model": down}} if down else {}

        def delivered() -> TrainedModel:
            return self._line.held.delivered(model) if down else model

        if training_fit or (run.roster.has_held_out and not self.tallies.epsilons()):
            fitting: Options = {**options, "layout": {"fit": (np.float32, (1, 2))}, "check": check_fit}
            replies = self.ask(MeasureFit(model=model), "scoring", keep=True, **fitting).at_least_one(
                "the scoring"
            )
            [fit], model = pooled_fits(self, replies), delivered()
            losses: JsonValue = {node: float(reply.fit[0, 0]) for node, reply in replies.items()}
            outcome.train_loss = fit.loss
            outcome.details |= {
                f"train_{name}": value for name, value in model.blueprint.named(fit).items() if name != "loss"
            }
            outcome.details["train_losses"] = losses
        outcome.scores = dict(
            self.ask(Evaluate(model=model, privacy=self.config.privacy), "scoring", **options)
        )
        outcome.model = delivered()
        if run.roster.has_held_out:
            self._score_held_out(outcome.model, outcome)
        return outcome

    def _score_held_out(self, model: TrainedModel, outcome: Outcome) -> None:
        """These rows are on no node, so nobody is charged."""
        task = ScoreHeldOut(
            model=model, pictures=self.config.pictures and self.method == self.config.methods[-1]
        )
        for node in (node for node, score in outcome.scores.items() if not score.noisy):
            replies = Exchange(self._run, self._line.address(self._scope.name), task, [node], {}).ask()
            self._unplanned().count(task, replies)
            for held_out in replies.values():
                outcome.test_accuracy = held_out.accuracy
                outcome.details["held_out"] = held_out.model_dump(mode="json", exclude_none=True)
                if shared := held_out.shared_images:
                    self.note(f"Images ran short, so {shared:,} of them are held by more than one vehicle.")
                return


def aggregate(job: Job, updates: Mapping[str, Float32s]) -> Float32s:
    """By the run's `aggregation` rule. With no updates, the result changes nothing."""
    reducer = job.reducer()
    for node in sorted(updates):
        reducer.add(node, updates[node])
    return reducer.result()


def quantizer(model: TrainedModel, bits: float | None, feedback: bool = True) -> Quantizer | None:
    """The codec that packs this model, or an update of it, into so many bits a weight."""
    if bits is None:
        return None
    return Quantizer(
        size=len(model.weights), parameter_count=model.parameter_count, bits=bits, feedback=feedback
    )


def check_fit(node: str, reply: Fits) -> None:
    if reply.fit.min() < 0 or reply.fit[..., 1].max() > 1:
        raise FedlarkError("it reported an impossible loss or accuracy")


def pooled_fits(job: Job, replies: Replies[Any]) -> list[Fit]:
    """Of each model in the replies' `fit`, over all their training rows."""
    pooled = job.pooled({node: reply.fit for node, reply in replies.items()})
    return [Fit(*fit) for fit in pooled.reshape(-1, 2).tolist()]
