import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import fedlark
from fedlark.cli import app
from fedlark.sweeps import summary_tables
from support.engine import SMALL


def test_a_sweep_gives_means_and_t_intervals_over_seeds(tmp_path, monkeypatch):
    monkeypatch.setattr("fedlark.report.html.render_html", lambda result, rounds: "")
    swept = fedlark.sweep(grid={"rounds": [1, 2]}, seeds=3, seed=5, settings=SMALL, out=tmp_path)
    alone = [
        fedlark.run(settings=SMALL, rounds=2, seed=seed).methods["fedavg"].energy_j for seed in (5, 6, 7)
    ]
    low, high = stats.ttest_1samp(alone, 0).confidence_interval(0.95)
    row = pd.read_csv(tmp_path / "summary.csv").set_index("rounds").loc[2]
    assert (row.seeds, row.energy_j, row.energy_j_ci95) == pytest.approx(
        (3, np.mean(alone), (high - low) / 2)
    )
    assert swept.runs.seed.tolist() == [5, 6, 7] * 2
    with pytest.raises(fedlark.FedlarkError, match="already holds a sweep"):
        fedlark.sweep(seeds=2, settings=SMALL, out=tmp_path)


@pytest.mark.parametrize(("values", "message"), [([1, 0], "rounds = 0"), (3, "a list"), ([1, 1], "twice")])
def test_a_bad_value_stops_a_sweep_before_its_first_run(tmp_path, values, message):
    with pytest.raises(fedlark.FedlarkError, match=message):
        fedlark.sweep(grid={"rounds": values}, settings=SMALL, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_diverging_value_is_named_and_the_others_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("fedlark.report.html.render_html", lambda result, rounds: "")
    grid = {"recipe.learning_rate": [100, 0.02]}
    swept = fedlark.sweep(grid=grid, settings={**SMALL, "local_epochs": 30}, out=tmp_path)
    assert list(swept.failed) == ["recipe.learning_rate=100 seed=0"]
    assert pd.read_csv(tmp_path / "summary.csv")["recipe.learning_rate"].tolist() == [0.02]


def test_a_sweeps_figures_are_saved_with_their_numbers_and_can_be_drawn_again(tmp_path, monkeypatch):
    monkeypatch.setattr("fedlark.report.html.render_html", lambda result, rounds: "")
    swept = fedlark.sweep(seeds=3, settings={**SMALL, "rounds": 3, "target": 0.01}, out=tmp_path)
    runs = [fedlark.load(tmp_path / f"point0-seed{seed}").round_records() for seed in range(3)]
    second = [records[1].metrics["test_accuracy"] for records in runs]
    by_round = pd.read_csv(tmp_path / "figures/accuracy-by-round.csv").set_index(["kind", "round"])
    assert by_round.loc["curve"].loc[2, ["low", "high"]].tolist() == pytest.approx(
        stats.ttest_1samp(second, 0).confidence_interval(0.95)
    )
    by_energy = pd.read_csv(tmp_path / "figures/accuracy-by-energy.csv").iloc[-1]
    assert [by_energy.energy_j, by_energy["mean"]] == pytest.approx(
        swept.summary.loc[0, ["energy_j", "edge_accuracy"]].tolist()
    )
    assert swept.runs.energy_to_target_j.tolist() == pytest.approx([records[0].energy_j for records in runs])
    shutil.rmtree(tmp_path / "figures")
    assert CliRunner().invoke(app, ["report", str(tmp_path)], catch_exceptions=False).exit_code == 0
    assert [path.read_bytes()[:4] for path in tmp_path.glob("figures/*.pdf")] == [b"%PDF"] * 4


def test_a_regression_is_summed_up_and_drawn_by_its_error(tmp_path):
    snr = np.random.default_rng(0).normal(10, 5, 200)
    tables = {node: pd.DataFrame({"snr": snr, "rate": 200 * snr}) for node in "ab"}
    settings = {"methods": ["fedavg"], "rounds": 2, "data.task": "regression", "data.label": "rate"}
    swept = fedlark.sweep(data=tables, settings=settings, out=tmp_path)
    drawn = pd.read_csv(tmp_path / "figures/rmse-by-round.csv")
    assert drawn["mean"].iloc[-2:].tolist() == pytest.approx([swept.summary.rmse[0]] * 2)


def test_a_sweep_shows_its_runs_notes_and_own_objective_and_draws_an_untouched_rival_once(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("fedlark.report.html.render_html", lambda result, rounds: "")
    fedlark.register_objective("margin", lambda outputs, targets: outputs.square().mean(-1))
    settings = {**SMALL, "methods": ["fedavg", "fedprox", "fedbuff"], "rounds": 2, "objective": "margin"}
    settings |= {"aggregation.secure": True}
    fedlark.sweep(grid={"fedprox.mu": [0.1, 1]}, settings=settings, out=tmp_path)
    drawn = pd.read_csv(tmp_path / "figures/accuracy-by-round.csv")
    assert set(drawn.series) == {"fedavg", "fedprox 0.1", "fedprox 1.0"}
    means, notes = summary_tables(tmp_path)
    assert "margin" in means.headers
    assert notes.rows[0][0] == "all" and notes.rows[0][1].startswith("fedbuff was refused")
