import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sklearn.linear_model import LogisticRegression

import fedlark
from fedlark_edge.serving.adapter import Adapter
from fedlark_edge.serving.server import serving
from support.lives import QUICK, accuracy, day_of_frames

FADED = day_of_frames(5, rows=600, loss_db=6)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outcomes")
    data = {"car": day_of_frames(0, rows=800), "van": day_of_frames(0, 1, rows=800)}
    fedlark.run(data=data, seed=0, settings=QUICK | {"methods": ["local", "fedavg"]}, out=folder / "run")
    return folder / "run"


def stream(rows, classes, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 4)).astype(np.float32)
    y = (x[:, :classes] * 2 + generator.gumbel(size=(rows, classes))).argmax(axis=1)
    return x, np.zeros((rows, classes), np.float32), np.eye(classes)[y]


@pytest.mark.parametrize("classes", [2, 3])
def test_with_no_model_it_comes_near_a_regression_fitted_in_hindsight(classes):
    x, outputs, targets = stream(3000, classes)
    answers, own = Adapter(4, classes).learn(x, outputs, targets)
    best = LogisticRegression().fit(x, targets.argmax(axis=1)).predict_proba(x)
    losses = [-np.log((each * targets).sum(axis=1))[1000:].mean() for each in (answers, own, best)]
    assert max(losses[:2]) < losses[2] + 0.03


def test_no_answer_owes_to_its_own_outcome_or_a_later_one():
    x, outputs, targets = stream(200, 2)
    answers = Adapter(4, 2).learn(x, outputs, targets)[0]
    for row in (15, 16, 100):
        changed = Adapter(4, 2).learn(x, outputs, np.concatenate([targets[:row], 1 - targets[row:]]))[0]
        np.testing.assert_array_equal(changed[: row + 1], answers[: row + 1])
        assert abs(changed - answers)[row + 16 :].max() > 0.05


def test_rows_teach_the_same_one_by_one_as_in_a_table(trained):
    singly, at_once, rows = fedlark.Predictor.load(trained), fedlark.Predictor.load(trained), FADED[:70]
    errors = []
    for row in rows.to_dict("records"):
        errors.append(singly.predict(row))
        singly.observe(row, bool(row["error"]))
    np.testing.assert_allclose(errors[1:], at_once.observe(rows, rows["error"])[1:, 1], atol=1e-5)


def test_it_follows_a_loss_that_no_column_shows_and_keeps_that_in_a_file_of_fixed_size(trained, tmp_path):
    later, memory = day_of_frames(6, loss_db=6), tmp_path / "memory"
    predictor = fedlark.Predictor.load(trained, memory=memory)
    frozen, sizes = accuracy(predictor.predict(later), later), set()
    for _ in range(3):
        predictor.observe(FADED, FADED["error"])
        predictor.save()
        sizes.add(memory.stat().st_size // 100)
    assert accuracy(predictor.predict(later), later) > max(frozen + 0.1, 0.88)
    assert len(sizes) == 1
    np.testing.assert_array_equal(
        fedlark.Predictor.load(trained, memory=memory).predict(later), predictor.predict(later)
    )
    other = fedlark.Predictor.load(trained, "van", "local", memory=memory)
    assert accuracy(other.predict(later), later) > 0.85


def test_a_program_that_just_ends_loses_no_outcome(trained, tmp_path):
    row, memory = {"snr_db": 20, "mcs": 5}, tmp_path / "memory"
    code = f"import fedlark, sys; fedlark.Predictor.load(sys.argv[1], memory=sys.argv[2]).observe({row}, 1)"
    subprocess.run([sys.executable, "-c", code, trained, memory], check=True)
    assert fedlark.Predictor.load(trained, memory=memory).predict(row) > fedlark.Predictor.load(
        trained
    ).predict(row)


def test_bad_outcomes_and_a_foreign_file_are_refused(trained, tmp_path):
    predictor, notes = fedlark.Predictor.load(trained), tmp_path / "notes"
    for outcomes, cause in (
        ([1, None], "1 for an error, or 0, not None"),
        ([1], "2 usable rows, but 1 outcomes"),
    ):
        with pytest.raises(fedlark.FedlarkError, match=cause):
            predictor.observe(FADED[:2], outcomes)
    notes.write_text("notes")
    with pytest.raises(fedlark.FedlarkError, match="as a predictor's memory"):
        fedlark.Predictor.load(trained, memory=notes)


def test_the_agent_takes_outcomes_and_shows_how_its_model_does(trained):
    rows = FADED[:60].assign(snr_db=FADED["snr_db"] - 15, error=1).to_dict("records")
    asked = {"node": "car", "row": {"snr_db": 12, "mcs": 10}}
    with serving("0", trained / "state") as url, httpx.Client(base_url=url, trust_env=False) as client:
        before = client.post("/predict", json=asked).json()["error_probability"]
        for row in rows:
            assert client.post("/observe", json={"node": "car", "row": row, "outcome": 1}).status_code == 200
        assert client.post("/observe", json={**asked, "outcome": "maybe"}).status_code == 400
        after = client.post("/predict", json=asked).json()["error_probability"]
        families = text_string_to_metric_families(client.get("/metrics").text)
        found = {
            one.name: one for family in families for one in family.samples if one.labels.get("node") == "car"
        }
        assert client.get("/health").json() == {"status": "ok", "serving_nodes": 2, "connected": False}
        assert client.get("/metrics", headers={"Host": "page.example"}).status_code == 403
    assert after > before
    assert fedlark.Predictor.load(trained / "state", "car").predict(asked["row"]) == after
    assert found["fedlark_edge_model"].labels["run"] == fedlark.load(trained).run_id
    counts = "outcomes_total", "prediction_seconds_count", "error_rate"
    assert [found[f"fedlark_edge_{name}"].value for name in counts] == [60, 2, 1]
    assert 0.5 < found["fedlark_edge_predicted_error_rate"].value < 1
    assert found["fedlark_edge_drift"].value > 1.5


def test_an_agent_with_no_model_is_not_healthy(tmp_path):
    with serving("0", tmp_path) as url:
        assert httpx.get(f"{url}/health", trust_env=False).status_code == 503


@pytest.mark.parametrize("window", [{}, {"data.history": 3, "data.horizon": 1}], ids=["rows", "windows"])
def test_a_regression_follows_a_shift_and_keeps_that(tmp_path, window):
    def log(seed, shift=0):
        frames = day_of_frames(seed, rows=600)
        return frames.assign(kbps=100 * frames["snr_db"].shift(bool(window), fill_value=12) + shift)

    settings = QUICK | window | {"methods": ["local"], "data.task": "regression", "data.label": "kbps"}
    state = fedlark.run(data={"car": log(0)}, settings=settings, out=tmp_path / "run").folder / "state"
    predictor, seen, later, unseen = fedlark.Predictor.load(state), log(1, 400), log(2, 400), 3 * bool(window)

    def mae(predictor):
        return np.abs(predictor.predict(later[: -1 if window else None]) - later["kbps"][unseen:]).mean()

    frozen = mae(predictor)
    predictor.observe(seen[: -1 if window else None], seen["kbps"][unseen:])
    predictor.save()
    assert mae(fedlark.Predictor.load(state)) == mae(predictor) < frozen * (0.8 if window else 0.3)
    with serving("0", state) as url:
        body = {"rows": later[:3].to_dict("records"), "outcome": 1e6}
        assert httpx.post(f"{url}/observe", json=body, trust_env=False).status_code == 200
        assert "fedlark_edge_mae{" in httpx.get(f"{url}/metrics", trust_env=False).text


def test_personal_reports_how_it_does_when_it_learns_on_through_the_test_rows():
    data = {f"car{n}": pd.concat([day_of_frames(0, n), day_of_frames(1, n, loss_db=6)]) for n in range(3)}
    result = fedlark.run(data=data, seed=0, methods=["personal"], rounds=10)
    metrics, replayed = result.methods["personal"].metrics, []
    for node, frames in data.items():
        errors = result.predictor(node).observe(frames, frames["error"])[300:, 1]
        replayed.append(accuracy(errors, frames[300:]))
    assert metrics["online_accuracy"] == pytest.approx(np.mean(replayed), abs=1e-9)
    assert min(metrics["online_accuracy"], metrics["online_regression_accuracy"]) > metrics["accuracy"] + 0.05
