import numpy as np
import pandas as pd
import pytest

from fedlark_core.config.data import DataConfig
from fedlark_edge.data.simulator import THRESHOLDS_DB, simulate_link
from support.tables import digests, opened


def links(**settings):
    return [simulate_link(f"link{index:02d}", DataConfig(**settings), 0) for index in range(24)]


def test_it_is_labelled_seeded_and_lazy():
    assert (
        digests("simulated", nodes=2)
        == digests("simulated", nodes=2)
        != digests("simulated", seed=1, nodes=2)
    )
    dataset = opened("simulated", nodes=100_000)
    assert dataset.simulated
    assert dataset.nodes == sorted(dataset.nodes)
    assert 1000 <= len(dataset.load(dataset.nodes[-1])[0]) <= 4000


def test_a_seed_gives_the_rows_that_stored_runs_were_made_from():
    rows = opened("simulated", rows=200).load("link07").rows
    assert (len(rows), rows.labels.sum(), rows.values.sum(dtype=float)) == (
        134,
        98,
        pytest.approx(84864.860, abs=0.002),
    )


def test_errors_fall_with_the_margin_over_the_mcs_threshold_and_rise_with_interference():
    frames = pd.concat(links(), ignore_index=True)
    margin_db = frames["snr_db"] - THRESHOLDS_DB[frames["mcs"]]
    by_margin = frames["error"].groupby(pd.cut(margin_db, [-99, -2, 2, 6, 10, 99])).mean()
    assert by_margin.is_monotonic_decreasing
    assert by_margin.iloc[0] > 0.85 and by_margin.iloc[-1] < 0.1
    calm, jammed = frames["error"].groupby(frames["interference_db"] > 3).mean()
    assert jammed > calm + 0.15


def test_nodes_differ_widely():
    rates = [link["error"].mean() for link in links()]
    assert min(rates) < 0.1 and max(rates) > 0.55


def test_drift_moves_a_links_error_rate():
    def mean_change(drift):
        return np.mean(
            [abs(link["error"][:400].mean() - link["error"][-400:].mean()) for link in links(drift=drift)]
        )

    assert mean_change(2) > 2 * mean_change(0)


def test_the_recent_error_rate_looks_only_backwards():
    link = links()[0]
    np.testing.assert_allclose(link["recent_error_rate"][8:], link["error"].shift().rolling(8).mean()[8:])
