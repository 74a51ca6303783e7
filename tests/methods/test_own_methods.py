"""What a researcher's own method can rely on. These use public names only, but for the rig."""

import json
import runpy
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pytest
import torch
from pydantic import BaseModel

import fedlark
from fedlark.plugins import load_plugins
from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.config.methods import METHODS
from fedlark_core.tensors import load_tensors
from fedlark_core.wire.messages import Reading
from support import REPOSITORY
from support.engine import SMALL, Rig

DITTO = str(REPOSITORY / "examples/ditto.py")


@pytest.fixture(autouse=True)
def forget_methods():
    load_plugins([DITTO])
    known = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(known)


def registered(function):
    """Makes `function(job, model)` the method `own`."""

    def own(job):
        model = job.new_model(fedlark.survey(job))
        return job.evaluate(function(job, model) or model)

    fedlark.method("own")(own)
    return {"methods": ["own"]}


def run_through_crashes(rig):
    """Stops the run at one reply after another, each time a little later."""
    for stop_at in range(1, 1000):
        replies = count(1)
        rig.meddle = lambda _, reply, at=stop_at, seen=replies: (next(seen) == at and rig.stop.set()) or reply
        rig.stop.clear()
        try:
            return rig.run()
        except StoppedError:
            continue
    raise AssertionError("the run makes no progress between crashes")


def test_ditto_is_short_and_matches_its_papers_pseudocode(tmp_path):
    assert len((REPOSITORY / "examples/ditto.py").read_text().splitlines()) < 60
    plain = {
        "recipe.batch_rows": "none",
        "recipe.momentum": 0,
        "recipe.learning_rate": 0.3,
        "local_epochs": 2,
    }
    result = fedlark.run(seed=0, settings={**SMALL, **plain, "methods": ["ditto"], "ditto.pull": 0.7})
    rig = Rig(tmp_path, {**plain, "methods": ["fedavg"]})
    rig.run()
    found = result.predictor("link01", "ditto").model
    rows = rig.agent.catalog.open("simulated", Reading(data=rig.config.data)).read("link01").train
    x, y = torch.from_numpy(found.encoding.features(rows)), torch.from_numpy(rows.labels)
    shared = [load_tensors(rig.training(number)[0][0].payload)["model"] for number in (1, 2, 3)]
    module = found.blueprint.architecture.module(shared[0])
    for weights in shared:
        for _ in range(2):
            own = torch.cat([part.reshape(-1) for part in module.parameters()])
            loss = (
                torch.nn.functional.cross_entropy(module(x), y)
                + 0.7 / 2 * (own - torch.tensor(weights)).square().sum()
            )
            for part, gradient in zip(
                module.parameters(), torch.autograd.grad(loss, list(module.parameters())), strict=True
            ):
                part.data -= 0.3 * gradient
    np.testing.assert_allclose(
        found.weights, torch.nn.utils.parameters_to_vector(module.parameters()).detach(), atol=1e-5
    )
    np.testing.assert_array_equal(result.predictor(method="ditto").model.weights, rig.weights())


def test_a_methods_own_setting_is_swept_checked_and_recorded(tmp_path):
    settings = {**SMALL, "methods": ["ditto"]}
    swept = fedlark.sweep(grid={"ditto.pull": [0, 5]}, settings=settings, out=tmp_path)
    assert swept.runs["log_loss"].nunique() == 2
    assert json.loads((tmp_path / "point1-seed0/result.json").read_text())["config"]["ditto"] == {"pull": 5}
    with pytest.raises(fedlark.FedlarkError, match=r"ditto\.pull = -1"):
        fedlark.run(settings={**settings, "ditto.pull": -1})
    with pytest.raises(fedlark.FedlarkError, match=r"did you mean 'ditto\.pull'"):
        fedlark.run(settings={**settings, "ditto.pul": 1})
    del METHODS["ditto"]
    assert fedlark.load(tmp_path / "point1-seed0").config.ditto == {"pull": 5}


def test_settings_that_no_method_of_the_run_uses_are_named():
    stated = {"privacy.epsilon": 1, "teacher.max_steps": 5, "radio.rician_k_db": 3, "recipe.momentum": 0.5}
    result = fedlark.run(settings={**SMALL, **stated})
    assert set(result.config.unused) == {
        "alone.max_steps",
        "privacy.epsilon",
        "teacher.max_steps",
        "radio.rician_k_db",
    }
    assert any("no effect" in note and "privacy.epsilon" in note for note in result.notes)
    assert fedlark.run(settings=result.config.model_dump()).config == result.config


@fedlark.task
def count_up(node: fedlark.Node, by: int) -> int:
    node.state["count"] = node.state.get("count", np.array(0)) + by
    return int(node.state["count"])


def test_a_nodes_state_counts_every_task_once_through_any_crash(tmp_path):
    seen = {}

    def method(job, model):
        job.ask(count_up(1000))
        for round_ in job.rounds({}, job.federated(model, job.config.recipe)):
            round_.ask(count_up(1))
            round_.ask(count_up(10))
        job.ask(count_up(100))
        seen.update(job.ask(count_up(0)))

    run_through_crashes(Rig(tmp_path, {**registered(method), "data.nodes": 2}))
    assert seen == {"link00": 1133, "link01": 1133}


class Counter(fedlark.State):
    numbers: list[int] = []
    lowest: float = np.inf


def test_a_second_loop_runs_and_a_break_keeps_its_round(tmp_path):
    states = []

    def method(job, model):
        first, second, workload = Counter(), Counter(), job.federated(model, job.config.recipe)
        for round_ in job.rounds(first, workload):
            first.numbers.append(len(round_.train(model, job.config.recipe)))
            if round_.number == 2:
                break
        first.numbers.append(0)
        for round_ in job.rounds(second, workload):
            second.numbers.append(len(round_.train(model, job.config.recipe)))
        states[:] = first, second

    rig = Rig(tmp_path, {**registered(method), "data.nodes": 2})
    result = run_through_crashes(rig).methods["own"]
    assert [(state.numbers, state.lowest) for state in states] == [([2, 2, 0], np.inf), ([2, 2, 2], np.inf)]
    assert [(record.stage, record.round) for record in rig.rounds()] == [
        *(("own", 1), ("own", 2), ("own/2", 3), ("own/2", 4), ("own/2", 5))
    ]
    assert result.energy_j == pytest.approx(sum(record.energy_j for record in rig.rounds()))


def test_a_round_that_ends_in_an_error_is_not_kept(tmp_path):
    def method(job, model):
        for round_ in job.rounds({}, job.federated(model, job.config.recipe)):
            if round_.number == 2:
                raise fedlark.FedlarkError("a bug")

    rig = Rig(tmp_path, registered(method))
    with pytest.raises(fedlark.FedlarkError, match="a bug"):
        rig.run()
    assert len(rig.rounds()) == 1


def test_a_task_runs_only_at_its_sharing_level_and_returns_what_it_says(tmp_path):
    @fedlark.task(level="raw")
    def first_row(node: fedlark.Node) -> fedlark.Float32s:
        return node.rows.train.values[0]

    @fedlark.task
    def fibs(node: fedlark.Node) -> int:
        return "many"

    rows = {}
    settings = registered(lambda job, _: rows.update(job.ask(first_row())))
    with pytest.raises(fedlark.FedlarkError, match="needs sharing level 'raw'"):
        Rig(tmp_path, settings).run()
    assert Rig(tmp_path / "raw", settings, share="raw").run().share == "raw" and rows["link00"].shape == (6,)
    with pytest.raises(fedlark.FedlarkError, match="'fibs' returned what its annotation does not say"):
        Rig(tmp_path / "fibs", registered(lambda job, _: job.ask(fibs()) and None)).run()


def test_an_order_holds_no_setting_that_its_task_does_not_need(tmp_path):
    rig = Rig(tmp_path, {"methods": ["ditto"], "ditto.pull": 0.123, "faults.quorum": 0.77})
    rig.run()
    sent = {order.task_kind: order.task_json + order.reading_json for order, _ in rig.exchanges}
    assert [kind for kind, text in sent.items() if "0.123" in text] == ["personalise"]
    assert not any("quorum" in text or "ditto" in text for text in sent.values())
    [order, *_] = (order for order, _ in rig.exchanges if order.task_kind == "Train")
    newer = replace(order, task_json=order.task_json.replace('"monitor"', '"newer":1,"monitor"'))
    assert all("give both the same fedlark" in reply.reason for reply in rig.agent.handle(newer))


class Half(fedlark.Codec):
    size: int

    @property
    def most_bytes(self):
        return 2 * self.size

    def pack(self, values):
        return values.astype(np.float16).view(np.uint8)

    def unpack(self, packed):
        return packed.view(np.float16).astype(np.float32)


def test_a_codec_of_ones_own_works_in_both_directions(tmp_path):
    def method(job, model):
        state, half = {"weights": model.weights}, Half(size=len(model.weights))
        for round_ in job.rounds(state, job.federated(model, job.config.recipe, up=half, down=half)):
            state["weights"] = state["weights"] + round_.average(
                model.with_weights(state["weights"]), job.config.recipe
            )
        return model.with_weights(state["weights"])

    rig = Rig(tmp_path, {**registered(method), "methods": ["own", "fedavg"], "model.hidden": [200]})
    methods = rig.run().methods
    sizes = {order.method: len(order.payload) for order, _ in rig.training(2)}
    assert (
        0.5 < sizes["own"] / sizes["fedavg"] < 0.52
        and 0.5 < methods["own"].uplink_bytes / methods["fedavg"].uplink_bytes < 0.52
    )
    assert 0 < np.abs(rig.weights("own") - rig.weights("fedavg")).max() < 1e-3


def test_any_plain_method_can_compress_what_it_sends_down(tmp_path):
    rig = Rig(tmp_path, {"downlink_bits": 6, "model.hidden": [200], "methods": ["fedavg", "dp-fed"]})
    plain = Rig(tmp_path / "plain", {"model.hidden": [200]})
    assert rig.run().methods["fedavg"].log_loss == pytest.approx(
        plain.run().methods["fedavg"].log_loss, abs=0.01
    )
    sizes = [
        len(order.payload) for order, _ in rig.exchanges if order.task_kind in ("Train", "train_privately")
    ]
    assert max(sizes) < 0.21 * len(plain.training(1)[0][0].payload)


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (
            lambda: fedlark.Mean({str(n): n + 1 for n in range(9)}),
            lambda rows: np.average(rows, 0, range(1, 10)),
        ),
        (lambda: fedlark.TrimmedMean(0.5), lambda rows: np.median(rows, 0)),
    ],
)
def test_reducers_can_be_merged(make, reference):
    rows, parts = np.random.default_rng(0).normal(size=(9, 5)).astype(np.float32), [make(), make(), make()]
    for number, row in enumerate(rows):
        parts[number % 2].add(str(number), row)
    parts[2].merge(parts[1])
    parts[2].merge(parts[0])
    np.testing.assert_allclose(parts[2].result(), reference(rows), atol=1e-6)


def test_an_objective_of_ones_own_is_what_the_node_descends(tmp_path):
    @dataclass(frozen=True)
    class Contrary(fedlark.CrossEntropy):
        def targets(self, y, outputs):
            return super().targets(1 - y, outputs)

    class Both(BaseModel):
        usual: float
        contrary: float

    @fedlark.task
    async def train_both(node: fedlark.Node, model: fedlark.TrainedModel) -> Both:
        recipe = fedlark.Recipe(learning_rate=0.05)
        usual = await node.train(model, recipe, steps=200)
        contrary = await node.train(model, recipe, steps=200, objective=Contrary())
        return Both(usual=node.score(usual).accuracy, contrary=node.score(contrary).accuracy)

    found = {}
    Rig(tmp_path, registered(lambda job, model: found.update(job.ask(train_both(model))))).run()
    assert (
        np.mean([each.usual for each in found.values()])
        > 0.7
        > 0.3
        > np.mean([each.contrary for each in found.values()])
    )


def test_fedavg_runs_on_the_vehicles_with_the_held_out_score():
    result = fedlark.run("vehicles", methods=["fedavg"], rounds=20, local_epochs=10, pictures=False)
    assert result.methods["fedavg"].test_accuracy > 0.8 and result.methods["fedavg"].train_loss < 1
    assert result.data.kind == "images"


def test_lean_runs_on_frames():
    methods = fedlark.run(
        methods=["bs-uav-dyni", "lean"], settings={"data.nodes": 4, "data.rows": 600}
    ).methods
    assert methods["lean"].log_loss < 1.05 * methods["bs-uav-dyni"].log_loss
    assert methods["lean"].edge_accuracy > 0.7 and methods["lean"].test_accuracy is None


def test_the_released_example_of_a_method_runs_unchanged(capsys):
    runpy.run_path(str(REPOSITORY / "examples/own_method.py"), run_name="__main__")
    assert "fedavgm" in capsys.readouterr().out


@pytest.mark.parametrize("names", [["w"], ["anchor", "w"], ["w", "twin"]])
def test_the_curve_follows_the_global_model_under_any_name_or_the_result_says_why_not(tmp_path, names):
    @registered
    def averaging(job, model):
        recipe, state = job.config.recipe, {name: model.weights.copy() for name in names}
        for round_ in job.rounds(state, job.federated(model, recipe)):
            change = round_.average(model.with_weights(state["w"]), recipe)
            for name in {*names} - {"anchor"}:
                state[name] += change
        return model.with_weights(state["w"])

    result = fedlark.run(settings={**SMALL, "methods": ["fedavg", "own"], "target": 0.01})
    curves = [own.metrics.get("test_log_loss") for own in result.round_records()]
    is_unclear = "twin" in names
    assert curves[3:] == ([None] * 3 if is_unclear else pytest.approx(curves[:3], rel=1e-4))
    assert any("own has no test curve" in note for note in result.notes) == is_unclear
    assert result.table().reached_target.isna().tolist() == [False, is_unclear]
    assert not any("untrained" in note for note in result.notes)


def test_scoring_the_first_model_or_bare_weights_is_pointed_out(tmp_path):
    registered(lambda job, model: model)
    assert any("untrained" in note for note in Rig(tmp_path / "first", {"methods": ["own"]}).run().notes)
    METHODS.pop("own")
    registered(lambda job, model: {"weights": model.weights})
    with pytest.raises(fedlark.FedlarkError, match="with_weights"):
        Rig(tmp_path / "bare", {"methods": ["own"]}).run()
