"""Methods of one run meet the same luck, and are compared on the same nodes."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

import fedlark
from fedlark.report.terminal import format_result
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.messages import Reply
from support.engine import SMALL, Rig
from support.tables import frames_table


def test_methods_draw_the_same_participants_and_batches(tmp_path):
    settings = {"methods": ["fedavg", "fedprox"], "participation": 0.4, "fedprox.mu": 1e-12}
    rig = Rig(tmp_path, {**settings, "recipe.batch_rows": 16, "rounds": 5})
    rig.run()
    drawn = [sorted(record.plan.f) for record in rig.rounds()]
    assert drawn[:5] == drawn[5:] and len(set(map(tuple, drawn))) > 2
    np.testing.assert_allclose(rig.weights("fedavg"), rig.weights("fedprox"), atol=1e-6)


def test_after_nodes_are_lost_methods_are_compared_on_those_that_all_have(tmp_path):
    def lose(order, reply):
        is_lost = order.stage == "fedavg" and reply.node in ("link00", "link03")
        return Reply(reply.node, absence="missing", reason="gone") if is_lost else reply

    result = Rig(tmp_path, {"methods": ["local", "fedavg"]}, lose).run()
    local = result.methods["local"]
    assert result.compared_nodes == ("link01", "link02", "link04") and len(local.nodes) == 5
    assert local.edge_accuracy == pytest.approx(fmean(local.nodes[n].accuracy for n in result.compared_nodes))
    majority = fmean(result.nodes[node].majority_accuracy for node in result.compared_nodes)
    text = " ".join(format_result(result).split())
    assert "compared on the 3 of 5 nodes" in text and f"majority class {100 * majority:.1f}" in text


def test_personal_is_not_misled_by_a_round_of_a_few_easy_nodes(tmp_path):
    def run(name, easy_round):
        def meddle(order, reply):
            if order.task_kind != "Train":
                return reply
            if order.round == easy_round and reply.node != "link00":
                return Reply(reply.node, absence="skipped", reason="away")
            loss = (0.1 if reply.node == "link00" else 0.9) - 0.001 * order.round
            tensors = {**load_tensors(reply.payload), "monitor": np.array([loss, 0.5], np.float32)}
            return replace(reply, payload=save_tensors(tensors))

        rig = Rig(
            tmp_path / name, {"methods": ["personal"], "rounds": 8, "personal.downlink_bits": None}, meddle
        )
        rig.run()
        return rig.weights("personal"), load_tensors(rig.training(4)[0][0].payload)["model"]

    kept, at_round_4 = run("easy", easy_round=3)
    assert not np.allclose(kept, at_round_4)


@pytest.mark.parametrize("method", ["local", "personal"])
def test_a_node_that_misses_the_last_channel_reading_still_gets_its_model(tmp_path, method):
    def miss(order, reply):
        is_missed = (
            order.task_kind == "ReportChannel" and order.stage.endswith("/alone") and reply.node == "link02"
        )
        return Reply(reply.node, absence="skipped", reason="no fresh channel state") if is_missed else reply

    whole = Rig(tmp_path / "whole", {"methods": [method]}).run().methods[method]
    found = Rig(tmp_path / "missed", {"methods": [method]}, miss).run().methods[method]
    assert found.nodes["link02"].accuracy == pytest.approx(whole.nodes["link02"].accuracy, abs=0.01)


def test_a_wider_band_brings_its_noise_with_it():
    def run(**radio):
        return fedlark.run(settings={**SMALL, "devices": "published", "radio": radio})

    wide = run(bandwidth_hz=1e7)
    assert wide.config.radio.noise_w == pytest.approx(4e-14, rel=1e-9, abs=0)
    assert wide.methods["fedavg"].energy_j > 0.5 * run().methods["fedavg"].energy_j
    assert run(bandwidth_hz=1e7, noise_w=4e-15).config.radio.noise_w == 4e-15


@pytest.mark.parametrize(
    ("preset", "data", "key", "value"),
    [
        ("vehicles", None, "data.train_share", 0.5),
        ("vehicles", None, "data.label", "digit"),
        ("frames", None, "data.dirichlet_alpha", 2),
        ("frames", "mnist", "data.features", ["pixel1"]),
        ("frames", frames_table(), "data.nodes", 3),
        ("frames", frames_table(), "data.drift", 2),
    ],
)
def test_a_data_setting_that_would_have_no_effect_is_refused(preset, data, key, value):
    with pytest.raises(fedlark.FedlarkError, match=f"{key} does not apply"):
        fedlark.run(preset, data=data, settings={key: value})
