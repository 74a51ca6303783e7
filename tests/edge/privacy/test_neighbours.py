"""Two tables that differ in one row, through the real agent: what can the cloud tell apart?"""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.config.data import DataConfig
from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.architecture import architecture
from fedlark_core.learning.training.trainer import DpSgd, Training, train
from fedlark_core.secure_random import SecureStream
from fedlark_core.tensors import load_tensors
from fedlark_core.wire.messages import Reading
from fedlark_edge.catalog import Catalog
from fedlark_edge.privacy import counts, scores, synthesizer
from fedlark_edge.privacy.accountant import ORDERS
from fedlark_edge.state import NodeState
from fedlark_methods.api import counting
from support.engine import Rig
from support.tables import frames_table

TEACHER = {"teacher.max_steps": 2, "teacher.model.name": "softmax"}
SECRET = "imsi-310150123456789"
CHANGES = [
    {"snr_db": 1e30, "queue_bytes": -1e30, "modulation": "BPSK", "error": 1, "imsi": SECRET},
    {"t": 10**9, "imsi": SECRET},
    {"error": np.nan, "spare": 1.0},
    {"snr_db": np.nan, "modulation": None},
]


def table(change=None, rows=600):
    frame = frames_table(rows).astype({"error": float, "queue_bytes": float})
    frame["imsi"] = [f"imsi-{number % 3}" for number in range(rows)]
    frame["spare"], frame.loc[7, "error"] = np.nan, 0
    for column, cell in (change or {}).items():
        frame.loc[7, column] = cell
    return frame


def transcript(folder, frame, run_settings, share="private", replayed=None, **reading):
    """All that the cloud gets. With `replayed`, it is handed those DP releases in place of the agent's."""
    heard = []

    def meddle(order, reply):
        is_release = reply.epsilon is not None or '"noisy":true' in reply.facts_json
        heard.append((order.task_kind, reply, is_release))
        return replayed[len(heard) - 1][1] if replayed and is_release else reply

    operator = Reading(data=DataConfig(ignore=("t", "imsi"), **reading))
    catalog = Catalog({"own": {"radio": frame}}, operator)
    try:
        rig = Rig(folder, {**TEACHER, **run_settings}, meddle, data=catalog, share=share)
        ending = repr(sorted(rig.run().refused))
    except FedlarkError as error:
        ending = str(error)
    return heard, ending


COLUMNS = st.sampled_from(["imsi", "t", "snr_db", "modulation", "error"])
HOSTILE_DATA = {
    "label": COLUMNS,
    "task": st.just("regression"),
    "horizon": st.just(2),
    "history": st.just(3),
    "error_value": st.sampled_from([SECRET, "bpsk", "0"]),
    "features": st.lists(COLUMNS, min_size=1, max_size=2, unique=True),
    "ignore": st.lists(COLUMNS, max_size=2),
    "time": COLUMNS,
    "time_format": st.sampled_from(["imsi-%j", "%S"]),
    "time_unit": st.just("d"),
    "join_files": st.just(True),
    "recent": st.sampled_from([1, 593, "1s"]),
    "node": COLUMNS,
    "decimal": st.just(","),
    "classes": st.sampled_from([["0", "7"], ["8", "9"], ["0", "1", SECRET]]),
    "categories": st.dictionaries(COLUMNS, st.just([SECRET, "bpsk"]), max_size=2),
    "bounds": st.dictionaries(COLUMNS, st.just([0, 1e-25]), max_size=2),
    "train_share": st.sampled_from([0.013, 0.014]),
    "validation_share": st.just(0.59),
    "partition": st.sampled_from(["iid", "label-skew", "dirichlet", "vehicles"]),
    "nodes": st.just(600),
    "classes_per_node": st.just(1),
    "dirichlet_alpha": st.just(1e-3),
    "rows": st.just(10),
    "drift": st.just(5),
}
HOSTILE = {
    **{f"data.{key}": values for key, values in HOSTILE_DATA.items()},
    "seed": st.integers(0, 9),
    "scaling": st.sampled_from(["standard", "none"]),
    "recipe.batch_rows": st.sampled_from([1, "none"]),
    "model.hidden": st.just([16] * 12),
    "privacy.clip": st.sampled_from([1e-6, 1e6]),
    "privacy.learning_rate": st.just(100),
    "privacy.noise_multiplier": st.sampled_from([0.1, 30]),
    "privacy.delta": st.just(0.01),
    "privacy.survey_share": st.just(0.9),
    "privacy.synthesis": st.just("plain"),
}
hostile_settings = st.lists(st.sampled_from(sorted(HOSTILE)), min_size=1, max_size=3, unique=True).flatmap(
    lambda keys: st.fixed_dictionaries({key: HOSTILE[key] for key in keys})
)


def test_every_data_setting_is_tried():
    assert set(HOSTILE_DATA) == set(DataConfig.model_fields) - {"source"}


@settings(max_examples=60)
@given(hostile_settings, st.sampled_from(CHANGES))
def test_at_level_private_no_setting_tells_neighbours_apart_but_by_releases(
    tmp_path_factory, hostile, change
):
    run_settings = {"methods": ["local", "dp-fed", "kd-smote"], "rounds": 2, **hostile}
    assert_alike(tmp_path_factory.mktemp("run"), change, run_settings)


@pytest.mark.parametrize("change", CHANGES)
def test_nor_does_a_forecast(tmp_path, change):
    reading = {"task": "regression", "label": "snr_db", "horizon": 2, "history": 3}
    assert assert_alike(tmp_path, change, {"methods": ["dp-fed"], "rounds": 2}, **reading) == "[]"


def assert_alike(folder, change, run_settings, **reading):
    one, ending = transcript(folder / "one", table(), run_settings, **reading)
    other, other_ending = transcript(folder / "other", table(change), run_settings, replayed=one, **reading)

    def public(heard):
        return [
            (kind, replace(reply, payload=b"", facts_json="", rows=0, flops=0) if is_release else reply)
            for kind, reply, is_release in heard
            if kind != "upload_rows" or not reply.absence  # whether the DP sample is empty is part of it
        ]

    assert ending == other_ending
    for first, second in zip(public(one), public(other), strict=True):
        assert first == second
    return ending


@given(hostile_settings)
def test_at_level_updates_no_setting_reaches_a_column_that_the_operator_keeps_out(tmp_path_factory, hostile):
    run_settings = {"methods": ["local", "fedavg"], "rounds": 1, **hostile}
    one, other = (
        transcript(tmp_path_factory.mktemp("run"), table(change), run_settings, "updates")
        for change in ({}, {"imsi": SECRET})
    )
    assert one == other
    assert {reply.node for _, reply, _ in one[0]} <= {"radio"}


def grid_with_fixed_draws(grid_ranks, *arguments):
    halves = SimpleNamespace(uniform=lambda shape: np.full(shape, 0.5), normal=arguments[-1].normal)
    return grid_ranks(*arguments[:-1], halves)


@pytest.mark.parametrize("change", CHANGES)
def test_the_ledger_holds_what_each_noisy_count_really_moves_by(tmp_path, monkeypatch, change):
    """The second table's agent is handed the first's noisy values, so that both ask the same questions."""
    sent, real_noisy = [[], []], counts.noisy

    # Each row's own uniform draw must follow the row. Fixing them all does that.
    monkeypatch.setattr(synthesizer, "_grid_ranks", partial(grid_with_fixed_draws, synthesizer._grid_ranks))

    def watch(side):
        def noisy(values, noise, stream):
            made = real_noisy(values, noise, stream)
            sent[side].append((np.array(values, float), noise, made))
            return sent[0][len(sent[side]) - 1][2]

        def frequent_names(found, noise, failure, reach, stream):
            names = ["qpsk", "16qam", "64qam"] if found else []  # A lone name is left to the threshold.
            return dict(
                zip(names, noisy(np.array([found[name] for name in names]), noise, stream), strict=True)
            )

        for module in (counting, synthesizer, scores):
            monkeypatch.setattr(module, "noisy", noisy)
        monkeypatch.setattr(counting, "frequent_names", frequent_names)

    for side, frame in enumerate([table(rows=3000), table(change, rows=3000)]):
        watch(side)
        transcript(tmp_path / str(side), frame, {"methods": ["kd-smote"]})
    losses = [np.sum((a - b) ** 2) / (2 * noise**2) for (a, noise, _), (b, *_) in zip(*sent, strict=True)]
    recorded = NodeState(tmp_path / "0" / "state", "own", "radio").spent().rdp[0] / ORDERS[0]
    assert len(losses) >= 14
    assert 0.01 * recorded < sum(losses) <= recorded
    if change is CHANGES[0]:
        assert sum(losses) > 0.5 * recorded, "this change costs more than an added row can"


def test_a_changed_row_moves_the_clipped_sum_by_up_to_two_clips_and_the_ledger_says_so(tmp_path):
    clip, rate, noise = 0.01, 1.0, 20
    run_settings = {
        **{"methods": ["dp-fed"], "rounds": 1, "recipe.batch_rows": "none", "recipe.momentum": 0},
        "privacy": {"clip": clip, "learning_rate": rate, "noise_multiplier": noise},
    }
    one, _ = transcript(tmp_path / "one", table(), run_settings)
    other, _ = transcript(tmp_path / "other", table({"error": 1}), run_settings, replayed=one)
    updates = [load_tensors(r.payload)["update"] for kind, r, _ in one + other if kind == "train_privately"]
    assert np.linalg.norm(updates[0] - updates[1]) * 240 / (rate * clip) == pytest.approx(2, rel=0.01)
    state = NodeState(tmp_path / "one" / "state", "own", "radio")
    [run_id] = SqliteStore(tmp_path / "one" / "run.sqlite").items("runs")
    np.testing.assert_allclose(state.spent(f"{run_id}/dp-fed/").rdp, np.array(ORDERS) * 2**2 / (2 * noise**2))


@pytest.mark.parametrize("model", ["student", "cbsdnn"])
def test_a_row_that_overflows_the_model_leaves_no_trace_of_it(model):
    shape = architecture(ModelSpec(name=model, hidden=(8, 8), dropout=0), 3, 2)
    x, y = np.ones((20, 3), np.float32), np.arange(20) % 2
    x[5] = 3e38
    privacy = DpSgd(noise_multiplier=1, sample_rate=1, clip=1, stream=SecureStream(b"test"))
    [trained] = train(shape, Recipe(), [Training(100 * shape.initial(0), x, y, 1, 0, privacy=privacy)])
    assert np.isfinite(trained.weights).all()
