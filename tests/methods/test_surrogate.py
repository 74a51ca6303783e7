"""The published scenarios, against the algorithm written out in numpy."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_core.tensors import load_tensors
from fedlark_edge.csi.sources import open_channel
from fedlark_edge.data.datasets import open_dataset
from support.vehicles import RoadRig

SHORT = {"planning.progress": 4, "deadline_s": 4, "data.nodes": 6, "radio.relay_slots": 2}
SCENARIOS = ["bs-fixedi", "bs-dyni", "bs-uav-fixedi", "bs-uav-dyni"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    settings = {**SHORT, "methods": SCENARIOS, "radio.speed_m_s": 500, "payload_bits": 300_000}
    rig = RoadRig(tmp_path_factory.mktemp("study"), settings)
    return rig, rig.run()


def rounds_of(rig, method):
    return [record for record in rig.rounds() if record.method == method]


def test_the_model_and_its_scores_match_a_plain_implementation(study):
    rig, result = study
    dataset = open_dataset(rig.images, rig.config.data, seed=0)
    nodes = [dataset.read(node).train for node in dataset.nodes]
    pixels = np.concatenate([rows.values for rows in nodes]).astype(float)

    def inputs(rows):
        scaled = (rows.values - pixels.mean(axis=0)) / (pixels.std(axis=0) + 0.001)
        return np.column_stack([scaled, np.ones(len(rows))])

    def gradient(k, w):
        return (softmax(xs[k] @ w.T, axis=1) - np.eye(10)[nodes[k].labels]).T @ xs[k] / len(xs[k])

    xs, shares, w = [inputs(rows) for rows in nodes], [len(rows) for rows in nodes], np.zeros((10, 65))
    for record in rounds_of(rig, "bs-uav-dyni"):
        own = [gradient(k, w) for k in range(6)]
        mean, changes = np.average(own, axis=0, weights=shares), np.zeros((6, 10, 65))
        for k, h in enumerate(changes):
            for _ in range(record.plan.steps):
                h -= 0.01 * (gradient(k, w + h) - own[k] + mean)
        w += np.average(changes, axis=0, weights=shares)

    method, labels = result.methods["bs-uav-dyni"], np.concatenate([rows.labels for rows in nodes])
    np.testing.assert_allclose(rig.weights("bs-uav-dyni"), np.append(w[:, :-1], w[:, -1]), atol=2e-5)
    losses = -log_softmax(np.concatenate(xs) @ w.T, axis=1)[np.arange(len(labels)), labels]
    assert method.train_loss == pytest.approx(losses.mean(), rel=1e-4)
    guesses = (inputs(dataset.held_out) @ w.T).argmax(axis=1)
    assert method.test_accuracy == pytest.approx(np.mean(guesses == dataset.held_out.labels), abs=0.002)


def test_a_round_is_charged_its_planned_passes_and_one_payload(study):
    rig, result = study
    record = rounds_of(rig, "bs-uav-dyni")[0]
    plan, energy_j = record.plan, 0
    for node, summary in result.nodes.items():
        gain = (record.channel.gain_uav if plan.x[node] else record.channel.gain_bs)[node]
        airtime_s = 3e5 / (1e6 * np.log2(1 + gain * plan.p[node] / 4e-15))
        energy_j += (
            plan.p[node] * airtime_s + 1e-28 * plan.steps * 1.5e4 * summary.train_rows * plan.f[node] ** 2
        )
    assert record.energy_j == pytest.approx(energy_j, rel=1e-9)


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_scenario_keeps_its_rules(study, name):
    rig, result = study
    plans = [record.plan for record in rounds_of(rig, name)]
    assert max(sum(plan.x.values()) for plan in plans) == (2 if "uav" in name else 0)
    assert (len({plan.steps for plan in plans}) == 1) == name.endswith("fixedi")
    assert sum(1 - plan.eta for plan in plans) == pytest.approx(4)
    assert result.methods[name].time_s == pytest.approx(4)


def test_both_uploads_are_planned_and_charged_by_their_bytes(tmp_path):
    rig = RoadRig(tmp_path, {"methods": ["bs-dyni"], "rounds": 2, "local_epochs": 3, "data.nodes": 3})
    method = rig.run().methods["bs-dyni"]
    sent = [
        reply.size_bytes for order, reply in rig.exchanges if order.task_kind in ("measure_gradient", "Train")
    ]
    assert method.uplink_bytes == sum(sent) > 2 * 3 * 2 * 4 * 650
    assert method.time_s == pytest.approx(40)


def test_vehicles_stop_moving_at_the_deadline(tmp_path):
    times_s = []

    def fading_away(node, time_s):
        times_s.append(time_s)
        return Csi(1e-10 if time_s == 0 else 5e-15, 0)

    settings = {**SHORT, "methods": ["bs-fixedi"], "payload_bits": 300_000}
    result = RoadRig(tmp_path, settings, channel=open_channel(fading_away)).run()
    assert result.methods["bs-fixedi"].time_s > 8
    assert max(times_s) == 4
    assert any("missed its deadline" in note for note in result.notes)


def test_a_longer_step_is_planned_with_fewer_passes(tmp_path):
    rig = RoadRig(tmp_path, {**SHORT, "methods": ["bs-dyni"], "recipe.learning_rate": 0.1})
    rig.run()
    plan = rig.rounds()[0].plan
    assert plan.steps == np.ceil(2 / ((2 - 5 * 0.1) * 0.1 * 3) * np.log2(1 / plan.eta))


def test_a_step_outside_the_bound_is_refused(tmp_path):
    with pytest.raises(FedlarkError, match=r"recipe\.learning_rate"):
        RoadRig(tmp_path, {"methods": ["bs-dyni"], "recipe.learning_rate": 0.4}).run()


def test_the_rest_of_the_recipe_has_no_effect_and_the_result_says_so(tmp_path):
    settings = {"methods": ["bs-dyni"], "rounds": 2, "local_epochs": 3}
    rest = {
        "recipe.optimizer": "adam",
        "recipe.momentum": 0.9,
        "recipe.weight_decay": 1,
        "recipe.proximal": 1,
    }
    plain, changed = RoadRig(tmp_path / "plain", settings), RoadRig(tmp_path / "changed", settings | rest)
    plain.run()
    result = changed.run()
    assert set(result.config.unused) == set(rest)
    assert any(all(key in note for key in rest) for note in result.notes)
    np.testing.assert_array_equal(changed.weights("bs-dyni"), plain.weights("bs-dyni"))


def test_the_operators_images_do_not_leave_below_level_raw(tmp_path):
    settings = {"methods": ["bs-dyni"], "rounds": 1, "local_epochs": 1, "pictures": True}
    result = RoadRig(tmp_path, settings, share="updates").run()
    assert result.methods["bs-dyni"].details["held_out"].keys() == {
        "accuracy",
        "loss",
        "images",
        "shared_images",
    }
    assert any("more than one vehicle" in note for note in result.notes)


def test_the_slides_fixed_i_keeps_its_first_speeds_and_powers(tmp_path):
    rig = RoadRig(tmp_path, {"methods": ["bs-uav-fixedi"], "rounds": 6, "surrogate.freeze_resources": True})
    rig.run()
    plans = [record.plan for record in rig.rounds()]
    assert all((plan.f, plan.p) == (plans[0].f, plans[0].p) for plan in plans)
    assert (
        len({tuple(plan.x.values()) for plan in plans}) > 1
        and max(sum(plan.x.values()) for plan in plans) <= 5
    )


def test_xi_scales_the_first_step_and_the_planned_progress(tmp_path):
    def run(xi):
        rig = RoadRig(
            tmp_path / str(xi), {"methods": ["bs-dyni"], "surrogate.xi": xi, "planning.progress": 2}
        )
        rounds = rig.run().methods["bs-dyni"].rounds
        return rounds, load_tensors(rig.training(1)[0][0].payload)["model"]

    (rounds, start), (more_rounds, half_start) = run(1.0), run(0.5)
    np.testing.assert_allclose(half_start, start / 2, rtol=1e-5)
    assert more_rounds > 1.5 * rounds


def test_the_steps_may_be_minibatches(tmp_path):
    rig = RoadRig(tmp_path, {"methods": ["bs-dyni"], "rounds": 3, "recipe.batch_rows": 32})
    assert rig.run().methods["bs-dyni"].test_accuracy > 0.7
    order, reply = rig.training(1)[0]
    assert 20 < reply.rows / order.settings[reply.node].steps <= 32
