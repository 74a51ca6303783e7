"""Secure runs beside plain ones, with nodes that drop out, misbehave or restart."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedlark_cloud.rounds import run as run_module
from fedlark_cloud.rounds.secure import sums
from fedlark_core.config.build import build_config
from fedlark_core.errors import FedlarkError
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.messages import Reply
from fedlark_edge.state import NodeState
from support.engine import Rig

TEN = {"data.nodes": 10}
STEPS = ["OfferKeys", "ShareSecrets", "Train", "Unmask"]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(run_module, "RETRY_S", 0.01)


def rig_with(folder, settings, meddle=None, **options):
    """Its agent answers for each node singly, as devices do."""
    rig = Rig(folder, settings, meddle, **options)
    ask = rig.ask
    rig.ask = lambda order, *rest: ask(replace(order, bundling_json=""), *rest)
    return rig


def silent(kinds, is_gone):
    def meddle(order, reply):
        gone = order.task_kind in kinds and is_gone(order, reply.node)
        return Reply(reply.node, absence="missing", reason="it is silent") if gone else reply

    return meddle


def three_in_ten(order, node):
    return order.round and (int(node[-1]) + 3 * order.round) % 10 < 3


def test_each_method_ends_as_it_does_in_the_plain(tmp_path):
    methods = ["fedavg", "fedprox", "fedadam", "dp-fed", "personal", "local"]
    settings = {"methods": methods, "personal.update_bits": None, "personal.downlink_bits": None}
    plain, secure = Rig(tmp_path / "plain", settings), Rig(tmp_path / "secure", settings, share="sums")
    expected, found = plain.run(), secure.run()
    assert (found.share, found.config.aggregation.secure, found.refused) == ("sums", True, {})
    for name in methods:
        assert found.methods[name].edge_accuracy == pytest.approx(
            expected.methods[name].edge_accuracy, abs=2e-3
        )
        assert found.methods[name].epsilon == expected.methods[name].epsilon
    for name in methods[:4]:
        assert secure.weights(name) == pytest.approx(plain.weights(name), abs=1e-4)
    assert all(own.error_rate is None and own.digest is None for own in found.nodes.values())


@pytest.mark.parametrize("step", STEPS)
def test_with_three_in_ten_dropping_at_any_step_the_mean_is_that_of_the_rest(tmp_path, step):
    # A node that falls silent only at the last step has already been added.
    plain = Rig(tmp_path / "plain", TEN, silent(["Train"] * (step != "Unmask"), three_in_ten))
    secure = Rig(tmp_path / "secure", TEN, silent([step], three_in_ten), share="sums")
    expected, found = plain.run().methods["fedavg"], secure.run().methods["fedavg"]
    assert sum(reply.absence == "missing" for _, reply in secure.exchanges) == 9
    assert secure.weights() == pytest.approx(plain.weights(), abs=1e-5)
    assert found.edge_accuracy == pytest.approx(expected.edge_accuracy, abs=2e-3)
    assert found.dropped == expected.dropped


def test_few_neighbours_weights_by_rows_and_a_packed_downlink(tmp_path):
    frames = tables(nodes=20)
    settings = {"aggregation.weight_by_rows": True, "downlink_bits": 8, "rounds": 1}
    meddle = silent(["Train"], lambda order, node: node in ("n03", "n11"))
    plain = rig_with(tmp_path / "plain", settings, meddle, data=frames)
    more = {"aggregation.secure": True, "aggregation.neighbours": 6}
    secure = rig_with(tmp_path / "secure", settings | more, meddle, data=frames)
    plain.run(), secure.run()
    assert secure.weights() == pytest.approx(plain.weights(), abs=1e-3)
    sealed = [reply for order, reply in secure.exchanges if order.task_kind == "ShareSecrets"]
    assert {len(load_tensors(reply.payload)["value"]) for reply in sealed} == {7}


def tables(nodes):
    chance, frames = np.random.default_rng(0), {}
    for index in range(nodes):
        rows = 80 * (1 + index % 3) ** 2
        cells = [f"cell {index} of a rather long name, größer als {n}" for n in range(3)] + ["common"]
        frames[f"n{index:02}"] = pd.DataFrame(
            {
                "snr": np.where(chance.random(rows) < 0.1, np.nan, chance.normal(index, 5, rows)),
                "cell": chance.choice(cells, rows),
                "error": chance.choice(["good", "bad", "late"], rows),
            }
        )
    return frames


def test_the_survey_finds_the_same_names_and_scales_from_sums(tmp_path):
    plain = Rig(tmp_path / "plain", {"rounds": 1}, data=tables(6))
    secure = Rig(tmp_path / "secure", {"rounds": 1}, data=tables(6), share="sums")
    plain.run(), secure.run()
    expected, found = plain.model().encoding, secure.model().encoding
    assert (found.classes, found.flagged) == (("bad", "good", "late"), ("snr",))
    assert found.categories == expected.categories and len(found.categories["cell"]) == 19
    assert tuple(found.numeric["snr"]) == pytest.approx(tuple(expected.numeric["snr"]), rel=1e-4, abs=1e-6)
    assert not any(b"common" in r.payload or "common" in r.facts_json for _, r in secure.exchanges)


def test_a_larger_table_of_names_is_no_further_private_release(tmp_path):
    settings = {"methods": ["dp-fed"], "rounds": 1, "privacy.epsilon": 100}
    rigs = [Rig(tmp_path / share, settings, data=tables(4), share=share) for share in ("updates", "sums")]
    results = [rig.run() for rig in rigs]
    plain, secure = (NodeState(rig.agent.options.state_dir, "own", "n02") for rig in rigs)
    assert len({order.exchange for order, _ in rigs[1].exchanges if order.task_kind == "tabulate_names"}) > 1
    assert secure.epsilon() == pytest.approx(plain.epsilon())
    assert results[1].methods["dp-fed"].epsilon == results[0].methods["dp-fed"].epsilon


@pytest.mark.parametrize("asked_by", [{"share": "sums"}, {}])
def test_methods_that_need_single_updates_are_refused_with_the_reason(tmp_path, asked_by):
    settings = {
        "methods": ["scaffold", "fedbuff", "lean", "kd-scr", "fedavg"],
        "aggregation.secure": not asked_by,
    }
    rig = Rig(tmp_path, settings, **asked_by)
    result = rig.run()
    assert list(result.methods) == ["fedavg"]
    assert all("only sums" in reason for reason in result.refused.values())
    assert all("Masked" in order.codecs_json for order, _ in rig.exchanges if order.task_kind == "Train")


def test_a_robust_rule_is_refused(tmp_path):
    with pytest.raises(FedlarkError, match="'median' needs each node's update"):
        build_config("frames", {"aggregation.rule": "median", "aggregation.secure": True})
    with pytest.raises(FedlarkError, match="'median' needs each node's update"):
        Rig(tmp_path, {"aggregation.rule": "median"}, share="sums").run()


def test_a_group_below_the_operators_minimum_is_refused(tmp_path):
    with pytest.raises(FedlarkError, match="needs 6 nodes, and had 5"):
        Rig(tmp_path / "few", share="sums", min_group=6).run()
    with pytest.raises(FedlarkError, match="takes 3 to 4,096 nodes, and a round has 2"):
        Rig(tmp_path / "sample", {"participation": 0.4}, share="sums").run()


def test_every_byte_of_the_protocol_is_charged_and_planned_for(tmp_path):
    secure = Rig(tmp_path / "secure", TEN, silent(["Train"], three_in_ten), share="sums")
    found, plain = secure.run().methods["fedavg"], Rig(tmp_path / "plain", TEN).run().methods["fedavg"]
    sent = [reply.size_bytes for order, reply in secure.exchanges if order.round and order.task_kind in STEPS]
    assert found.uplink_bytes == sum(sent)
    own = sum(
        len(order.own_payloads.get(reply.node, b"")) for order, reply in secure.exchanges if not reply.absence
    )
    models = sum(len(o.payload) for o, r in secure.exchanges if o.task_kind == "Train" and not r.absence)
    assert found.downlink_bytes > own + models
    assert found.energy_j > plain.energy_j
    whole = Rig(
        tmp_path / "whole", TEN | {"deadline_s": 5, "planning.objective": "energy"}, share="sums"
    ).run()
    assert not whole.methods["fedavg"].missed_deadline


def test_a_long_update_is_shortened_before_it_is_masked(tmp_path):
    rig = Rig(tmp_path, {"rounds": 1, "aggregation.bound": 1e-3}, share="sums")
    result, model = rig.run(), rig.model()
    start = load_tensors(rig.training(1)[0][0].payload)["model"]
    assert 1e-4 < np.linalg.norm(model.weights - start) <= 1.001e-3
    assert sums.SHORTENED in result.notes


@pytest.mark.parametrize("step", STEPS[:3])
def test_an_agent_that_loses_all_keys_in_mid_round_changes_nothing(tmp_path, step):
    settings, restarts = {"downlink_bits": 4}, []
    rig = Rig(tmp_path / "hit", settings, share="sums")

    def ask(order, *rest):
        yield from Rig.ask(rig, order, *rest)
        if (order.task_kind, order.round) == (step, 2) and not restarts:
            restarts.append(rig.agent.retain(()))

    rig.ask, calm = ask, Rig(tmp_path / "calm", settings, share="sums")
    assert rig.run().methods["fedavg"].dropped == {} and restarts
    calm.run()
    assert (rig.weights() == calm.weights()).all()


def flipped(kind, name):
    def meddle(order, reply):
        if (order.task_kind, order.round, reply.node[-1]) != (kind, 2, "1"):
            return reply
        tensors = load_tensors(reply.payload)
        return replace(reply, payload=save_tensors(tensors | {name: ~tensors[name]}))

    return meddle


def test_a_corrupt_vector_never_reaches_the_model(tmp_path):
    with pytest.raises(FedlarkError, match="came out corrupt"):
        Rig(tmp_path, meddle=flipped("Train", "update"), share="sums").run()


def test_a_node_with_unusable_keys_is_left_out(tmp_path):
    def meddle(order, reply):
        is_hit = (order.task_kind, order.round, reply.node[-1]) == ("OfferKeys", 2, "1")
        return replace(reply, payload=save_tensors({"value": np.zeros(64, "u1")})) if is_hit else reply

    [reason] = Rig(tmp_path, meddle=meddle, share="sums").run().methods["fedavg"].dropped.values()
    assert "not valid" in reason


def test_a_small_fleet_waits_for_the_node_that_an_earlier_sum_held(tmp_path):
    """Both methods start from one model, so their first sums would differ by just that node's update."""
    absences = []

    def for_a_while(order, node):
        return (
            (order.method, node[-1]) == ("fedadam", "1") and len(absences) < 3 and not absences.append(node)
        )

    settings = {"methods": ["fedavg", "fedadam"], "rounds": 1}
    back = Rig(tmp_path / "back", settings, silent(["Train"], for_a_while), share="sums").run()
    assert (back.methods["fedadam"].dropped, len(absences)) == ({}, 3)
    for_good = silent(["Train"], lambda order, node: (order.method, node[-1]) == ("fedadam", "1"))
    gone = Rig(tmp_path / "gone", settings | {"faults.round_timeout_s": 0.1}, for_good, share="sums").run()
    assert "would differ by fewer than 3 nodes" in gone.refused["fedadam"]


def test_edges_at_level_private_can_mask_their_releases(tmp_path):
    settings = {"methods": ["fedavg", "dp-fed"], "aggregation.secure": True}
    result = Rig(tmp_path, settings, share="private").run()
    assert (result.share, result.methods["dp-fed"].epsilon_covers) == ("private", "all sent")
    assert "needs sharing level 'sums'" in result.refused["fedavg"]


def test_a_large_fleet_is_surveyed_by_one_sample_or_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sums, "_SAMPLE_NODES", 4)
    monkeypatch.setattr(sums, "MAX_GROUP", 6)
    rig = Rig(tmp_path / "some", TEN | {"participation": 0.5}, share="sums")
    rig.run()
    [sample] = {order.nodes for order, _ in rig.exchanges if order.task_kind == "count_values"}
    assert len(sample) == 4
    with pytest.raises(FedlarkError, match="up to 6 nodes, not 10: lower participation"):
        Rig(tmp_path / "all", TEN, share="sums").run()


def test_a_round_with_too_few_nodes_is_empty_and_a_method_with_only_those_is_refused(tmp_path):
    def skipping(rounds):
        def meddle(order, reply):
            is_out = order.task_kind == "Train" and order.round in rounds and reply.node[-1] in "012"
            return Reply(reply.node, absence="skipped", reason="it rests") if is_out else reply

        return meddle

    assert sums.EMPTY_ROUNDS in Rig(tmp_path / "one", meddle=skipping([2]), share="sums").run().notes
    with pytest.raises(
        FedlarkError, match="no round changed the model: a secure sum needs 3 nodes, and had 2"
    ):
        Rig(tmp_path / "all", meddle=skipping([1, 2, 3]), share="sums").run()
