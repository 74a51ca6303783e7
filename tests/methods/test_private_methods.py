"""`dp-fed`, distillation and the ensemble, through the real engine and agent."""

import json
import re
import runpy
from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import fedlark
from fedlark.report.html import render_html
from fedlark.report.terminal import format_result
from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.config.methods import METHODS
from fedlark_core.config.run import RunConfig
from fedlark_core.learning.encoding import Encoding
from fedlark_core.secure_random import SecureStream
from fedlark_core.tensors import load_tensors
from fedlark_edge.data.datasets import open_dataset
from fedlark_edge.privacy.accountant import dp_sgd_step
from fedlark_edge.privacy.budget import Allowance
from fedlark_edge.releases import Releases
from fedlark_edge.state import NodeState
from support import REPOSITORY
from support.engine import OWN_DATA, SMALL, Rig

TEACHER = {"teacher.max_steps": 2, "teacher.model.name": "softmax"}
ALL_SEVEN = ["local", "fedavg", "dp-fed", "kd-scr", "kd-smote", "tf-kd", "ensemble"]


def ledger(folder, node="link00"):
    return NodeState(folder / "state", "simulated", node)


def sent(rig, kind):
    return [(order, reply) for order, reply in rig.exchanges if order.task_kind == kind and not reply.absence]


def test_dp_fed_spends_its_target_survey_included_and_the_ledger_agrees(tmp_path):
    rig = Rig(tmp_path, {"methods": ["dp-fed"], "privacy.epsilon": 2})
    for node, score in rig.run().methods["dp-fed"].nodes.items():
        assert 1.95 < score.epsilon <= 2
        assert 0.98 * score.epsilon < ledger(tmp_path, node).epsilon() <= score.epsilon * (1 + 1e-9)


def test_dp_fed_adds_the_noise_that_it_accounts_for(tmp_path):
    """With one full-batch step of plain SGD, an update is the learning rate times the noisy mean gradient."""
    settings = {"methods": ["dp-fed"], "rounds": 1, "recipe.batch_rows": "none", "recipe.momentum": 0}
    privacy = {"noise_multiplier": 500, "clip": 2, "learning_rate": 0.01}
    rig = Rig(tmp_path, {**settings, "model.hidden": [200], "privacy": privacy})
    result = rig.run()
    for _, reply in sent(rig, "train_privately"):
        expected = 0.01 * 500 * 2 / result.nodes[reply.node].train_rows
        assert load_tensors(reply.payload)["update"].std() == pytest.approx(expected, rel=0.06)


def test_fixed_noise_reports_the_true_epsilon_of_every_step_taken(tmp_path):
    rig = Rig(tmp_path, {"methods": ["dp-fed"], "privacy.noise_multiplier": 1, "recipe.batch_rows": 32})
    result = rig.run()
    for node, score in result.methods["dp-fed"].nodes.items():
        rows = result.nodes[node].train_rows
        cost = dp_sgd_step(1.0, 32 / rows) * 3 * np.ceil(rows / 32)
        cost += Allowance(rig.config.privacy, reach=1, has_noisy_score=False).set_aside
        assert score.epsilon == pytest.approx(cost.epsilon(1e-5))
        assert score.epsilon > 4


def test_a_node_drawn_more_often_than_expected_stops_at_its_budget(tmp_path):
    rig = Rig(tmp_path, {"methods": ["dp-fed"], "rounds": 10, "participation": 0.2})
    result = rig.run().methods["dp-fed"]
    assert Counter(reply.node for _, reply in sent(rig, "train_privately")) == dict.fromkeys(result.nodes, 2)
    assert all(ledger(tmp_path, node).epsilon() <= 4 for node in result.nodes)


def test_after_a_crash_the_stored_update_is_sent_again_and_paid_for_once(tmp_path, monkeypatch):
    monkeypatch.setattr(Releases, "_stream", lambda *_: SecureStream())  # fresh noise, as when deployed
    rig = Rig(tmp_path, {"methods": ["dp-fed"]})

    def crash(order, reply):
        if order.task_kind == "train_privately" and order.round == 2 and reply.node == "link02":
            rig.stop.set()
        return reply

    rig.meddle = crash
    with pytest.raises(StoppedError):
        rig.run()
    rig.meddle = None
    rig.stop.clear()
    rig.run()
    first, again = [r for o, r in sent(rig, "train_privately") if o.round == 2 and r.node == "link02"]
    assert first == again
    assert 3.9 < ledger(tmp_path, "link02").epsilon() <= 4


def test_an_epsilon_says_what_it_covers_and_noisy_scores_are_marked():
    def shown(share):
        result = fedlark.run(share=share, settings={**SMALL, **TEACHER, "methods": ["dp-fed", "kd-smote"]})
        return result, format_result(result) + render_html(result, [])

    exact, text = shown("updates")
    assert set(exact.table()["epsilon_covers"]) == {"uploads only"}
    assert text.count("(uploads only)") == 4 and not re.search(r"~\d", text)
    noisy, text = shown("private")
    assert set(noisy.table()["epsilon_covers"]) == {"all sent"} and noisy.table()["noisy_scores"].all()
    assert all(score.noisy for score in noisy.methods["kd-smote"].nodes.values())
    assert text.count("(all sent)") == 4 and re.search(r"dp-fed +~\d", text)


def test_a_stated_epsilon_holds_under_a_preset_that_fixes_the_noise():
    settings = {**SMALL, "methods": ["dp-fed"], "participation": 1, "privacy.epsilon": 1}
    assert 0.9 < fedlark.run("paper", settings=settings).methods["dp-fed"].epsilon <= 1
    with pytest.raises(fedlark.FedlarkError, match=r"set it or privacy\.epsilon"):
        fedlark.run(settings={**settings, "privacy.noise_multiplier": 1})


@pytest.mark.parametrize(
    ("share", "synthesis", "refused"),
    [
        ("private", "private", {"local", "fedavg", "kd-scr", "tf-kd", "ensemble"}),
        ("updates", "plain", {"kd-scr", "kd-smote", "tf-kd", "ensemble"}),
        ("smote", "plain", {"kd-scr"}),
    ],
)
def test_the_agent_refuses_what_is_above_its_level(tmp_path, share, synthesis, refused):
    rig = Rig(tmp_path, {"methods": ALL_SEVEN, "privacy.synthesis": synthesis, **TEACHER}, share=share)
    result = rig.run()
    assert set(result.refused) == refused
    assert all(f"allows {share!r}" in reason for reason in result.refused.values())
    assert result.share == share


def test_a_private_agent_sends_only_releases_that_are_in_its_ledger(tmp_path):
    rig = Rig(tmp_path, {"methods": ALL_SEVEN, **TEACHER}, share="private")
    result = rig.run()
    for order, reply in rig.exchanges:
        if not reply.absence and reply.epsilon is None:
            assert not reply.payload
            assert order.task_kind in {
                "Describe",
                "read_header",
                "ReportChannel",
                "Evaluate",
                "distil",
                "check_budget",
            }
    assert {summary.error_rate for summary in result.nodes.values()} == {None}
    exact = Rig(tmp_path / "exact", {"methods": ["dp-fed"]}).run().methods["dp-fed"]
    noisy = result.methods["dp-fed"]
    errors = [
        (noisy.nodes[n].accuracy - score.accuracy) * score.test_rows for n, score in exact.nodes.items()
    ]
    assert 2 < np.sqrt(np.mean(np.square(errors))) < 25
    assert noisy.log_loss is None


def test_methods_share_their_work_and_the_ensemble_composes_their_epsilons(tmp_path):
    rig = Rig(tmp_path, {"methods": ALL_SEVEN[::-1], **TEACHER}, share="raw")
    methods = rig.run().methods
    asked = Counter(order.task_kind for order, reply in rig.exchanges if reply.node == "link00")
    assert (asked["train_alone"], asked["upload_rows"], asked["distil"], asked["train_privately"]) == (
        1,
        2,
        3,
        3,
    )
    assert methods["kd-scr"].epsilon is None
    assert 3.9 < methods["kd-smote"].epsilon == methods["tf-kd"].epsilon <= 4
    assert methods["ensemble"].nodes["link00"].epsilon == pytest.approx(ledger(tmp_path).epsilon())
    assert 5 < methods["ensemble"].epsilon < 8


def test_the_ensemble_is_the_majority_of_its_three_models():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc")).assign(
        error=rng.integers(2, size=600)
    )
    settings = {**SMALL, **OWN_DATA, **TEACHER, "methods": ["local", "dp-fed", "kd-smote", "ensemble"]}
    result = fedlark.run(data={"n": frame}, seed=0, settings=settings)
    test = frame[300:]
    votes = [result.predictor("n", name).predict(test) > 0.5 for name in settings["methods"][:3]]
    assert len({tuple(vote) for vote in votes}) == 3
    assert result.methods["ensemble"].edge_accuracy == np.mean((np.sum(votes, axis=0) >= 2) == test["error"])


def closest_approach(rig):
    """How near any run of numbers that was sent comes to a real row, raw or encoded."""
    dataset = open_dataset("simulated", rig.config.data, rig.config.seed)
    encodings = {
        Encoding.model_validate(json.loads(order.task_json)["upload"]["survey"]["encoding"]).model_dump_json()
        for order, _ in sent(rig, "upload_rows")
    }
    closest = np.inf
    for _, reply in rig.exchanges:
        parts = dataset.read(reply.node)
        real = parts.train, parts.validation, parts.test
        tables = [np.vstack([part.values for part in real])]
        tables += [
            np.vstack([Encoding.model_validate_json(e).features(part) for part in real]) for e in encodings
        ]
        in_text = [
            float(number) for number in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", reply.facts_json + reply.reason)
        ]
        for numbers in (np.array(in_text), *load_tensors(reply.payload).values()):
            for table in tables:
                if numbers.size >= table.shape[1]:
                    runs = np.lib.stride_tricks.sliding_window_view(numbers.ravel(), table.shape[1])
                    closest = min(closest, cdist(runs, np.nan_to_num(table), "chebyshev").min())
    return closest


def test_nothing_that_a_default_agent_sends_holds_a_real_row(tmp_path):
    small = {"data.nodes": 3, **TEACHER}
    default = Rig(tmp_path / "default", {**small, "methods": [*RunConfig().methods, "tf-kd", "kd-scr"]})
    assert list(default.run().refused) == ["kd-scr"]
    assert sent(default, "upload_rows")
    assert closest_approach(default) > 0.01
    control = Rig(tmp_path / "raw", {**small, "methods": ["kd-scr"]}, share="raw")
    control.run()
    assert closest_approach(control) == 0


def test_membership_shows_in_plain_smote_and_not_in_the_default_upload():
    with mock.patch.dict(METHODS):  # the audit registers a method
        best = runpy.run_path(str(REPOSITORY / "benchmarks/audit.py"))["audit"](nodes=4).max(axis=1)
    assert best["smote"] > 0.8
    assert best["private"] < 0.55


@pytest.mark.parametrize("synthesis", ["private", "plain"])
def test_awkward_nodes_take_part_or_are_named(synthesis):
    rng = np.random.default_rng(0)

    def node(rows):
        snr = rng.normal(size=rows)
        gaps = np.where(rng.random(rows) < 0.2, np.nan, rng.random(rows))
        return pd.DataFrame(
            {"snr": snr, "gaps": gaps, "flat": 1, "band": "b3", "error": (snr < 0).astype(int)}
        )

    data = {
        "usual": node(1500),
        "one class": node(400).assign(error=0),
        "tiny": node(4),
        "one row": pd.concat([node(1)] * 300),
        "duplicated": pd.concat([node(20)] * 20),
    }
    settings = {**SMALL, **OWN_DATA, **TEACHER, "privacy.synthesis": synthesis}
    result = fedlark.run(data=data, seed=0, settings=settings | {"methods": ALL_SEVEN})
    assert all(set(method.nodes) == set(data) for method in result.methods.values())
    assert "too few distinct rows" in result.methods["kd-smote"].dropped["tiny"]


def test_a_node_with_few_rows_learns_what_the_others_taught_the_teacher():
    rng = np.random.default_rng(0)

    def node(rows):
        frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
        return frame.assign(error=(frame["a"] * frame["b"] > 0).astype(int))  # no single column shows it

    data = {f"n{i}": node(4000) for i in range(3)} | {"noisy": node(600)}
    data["noisy"].loc[:239, "error"] = rng.integers(2, size=240)  # its own training labels are worthless
    settings = {
        "methods": ["local", "kd-smote"],
        "model.hidden": [16],
        "teacher": {
            "model": {"name": "student", "hidden": [32], "dropout": 0},
            "learning_rate": 0.02,
            "max_steps": 200,
        },
        "alone": {"max_steps": 150, "recipe.learning_rate": 0.02},
    }
    runs = [fedlark.run(data=data, seed=seed, settings=settings).methods for seed in range(3)]
    alone, taught = ([run[name].nodes["noisy"].accuracy for run in runs] for name in settings["methods"])
    assert max(alone) < 0.65
    assert np.mean(taught) > 0.8, "one draw of the DP noise moves it by several points"


def test_noise_does_not_drown_the_model_of_a_small_fleet(tmp_path):
    settings = {
        "methods": ["dp-fed"],
        "data.rows": 100,
        "rounds": 10,
        "local_epochs": 20,
        "model.hidden": [50, 50],
    }
    rig = Rig(tmp_path, {**settings, "privacy.epsilon": 1})
    rig.run()
    first = next(order for order, _ in rig.exchanges if order.task_kind == "train_privately")
    start = load_tensors(first.payload)["model"]
    assert 0.15 < (rig.weights("dp-fed") - start).std() / start.std() < 0.35
