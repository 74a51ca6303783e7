from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedlark_core.errors import FedlarkError
from fedlark_edge.serving.predictor import Predictor
from support.predictors import random_model
from support.srsran import enb_json, scope_reports, ue_csv, ue_json, ue_reports
from support.tables import digests, only_rows, opened, written

REPORTS = ue_reports()
BUSY = REPORTS[REPORTS["ul_brate"] > 0]


def table(rows):
    return pd.DataFrame(rows.values, columns=rows.columns)


def test_a_ue_s_row_holds_only_what_was_known_before_its_report(tmp_path):
    rows = only_rows(written(tmp_path, ue_csv(REPORTS), "ue_metrics.csv"))
    last, last_busy = REPORTS.shift().loc[BUSY.index], BUSY.shift()
    expected = {
        "prev_dl_snr_db": last["dl_snr"],
        "prev_path_loss_db": last["pl"],
        "prev_rsrp_dbm": last["rsrp"],
        "prev_ul_bler": last_busy["ul_bler"] / 100,
        "prev_ul_buffer_bytes": last["ul_buff"],
        "prev_ul_mcs": last_busy["ul_mcs"],
        "prev_ul_rate_bps": last_busy["ul_brate"],
        "recent_ul_bler": last_busy["ul_bler"].rolling(8, min_periods=1).mean() / 100,
        "ul_gap_ms": BUSY["time"].diff(),
    }
    assert rows.columns == tuple(expected)
    np.testing.assert_allclose(rows.values, pd.DataFrame(expected), rtol=1e-6)
    assert rows.labels.tolist() == (BUSY["ul_bler"] > 0).tolist()


def test_a_ue_s_log_gives_the_same_rows_in_every_form(tmp_path):
    (folder := tmp_path / "ue").mkdir()
    written(folder, ue_csv(REPORTS[:25]), "monday.csv")
    written(folder, ue_csv(REPORTS[25:]), "tuesday.csv")
    csv, records = written(tmp_path, ue_csv(REPORTS), "a.csv"), written(tmp_path, ue_json(REPORTS), "a.json")
    forms = [*map(only_rows, (csv, records, REPORTS)), only_rows(folder, join_files=True)]
    assert len({rows.digest() for rows in forms}) == 1


def test_the_label_picks_the_downlink_or_a_column_of_the_log_itself():
    assert only_rows(REPORTS, label="dl_error").labels.tolist() == (REPORTS["dl_bler"] > 0).tolist()
    own = opened(REPORTS, label="dl_mcs")
    assert (own.reach, "dl_snr" in own.load("node").rows.columns) == (1, True)


def test_a_restart_that_appends_keeps_the_order_of_the_file(tmp_path):
    text = ue_csv(REPORTS[:30]) + ue_csv(REPORTS[30:].assign(time=lambda own: own["time"] - 30_000), False)
    path = written(tmp_path, text)
    restarted, whole = table(only_rows(path)), table(only_rows(REPORTS))
    assert (restarted.fillna(-1) != whole.fillna(-1)).sum()[lambda counts: counts > 0].to_dict() == {
        "ul_gap_ms": 1
    }
    assert only_rows(path, label="dl_mcs").cells("dl_snr").tolist() == REPORTS["dl_snr"].tolist()


def test_each_carrier_has_its_own_past():
    second = ue_reports(seed=1).assign(cc=1)
    both = table(only_rows(pd.concat([REPORTS, second]).sort_values("time", kind="stable")))
    for carrier, alone in enumerate([REPORTS, second]):
        np.testing.assert_array_equal(both[carrier::2], only_rows(alone).values)


def test_a_base_station_s_log_is_a_node_for_each_ue(tmp_path):
    path = written(tmp_path, enb_json({70: REPORTS, 71: ue_reports(seed=1)}), "north.json")
    dataset = opened(path)
    assert (dataset.nodes, dataset.reach) == (["north_ue70", "north_ue71"], 17)
    rows = dataset.load("north_ue70").rows
    assert rows.labels.tolist() == (BUSY["ul_bler"] > 0).tolist()
    np.testing.assert_array_equal(rows.cells("prev_ul_snr_db"), BUSY["dl_snr"].shift())
    assert opened(path, partition="iid", nodes=2).reach == 34
    assert opened(path, partition="iid", nodes=2, label="dl_mcs").reach == 2
    written(tmp_path, enb_json({70: REPORTS}), "south.json")
    assert opened(tmp_path).nodes == ["north_ue70", "north_ue71", "south_ue70"]
    assert digests(tmp_path, label="dl_mcs").keys() == digests(tmp_path).keys()


def test_a_base_station_is_known_however_long_it_waited_for_a_ue(tmp_path):
    for name in ("north.json", "south.json"):
        written(tmp_path, enb_json({}) * 500 + enb_json({70: REPORTS}), name)
    assert opened(tmp_path).nodes == ["north_ue70", "south_ue70"]


def test_a_folder_of_ues_names_the_tables_that_are_no_reports(tmp_path):
    written(tmp_path, "time;nof_ue\n1000;1\n", "enb_metrics.csv")
    for name in ("ue1_metrics.csv", "ue2_metrics.csv"):
        written(tmp_path, ue_csv(REPORTS), name)
    dataset = opened(tmp_path)
    assert (dataset.nodes, dataset.reach) == (["ue1_metrics", "ue2_metrics"], 17)
    assert "enb_metrics.csv is left out" in dataset.notes[0]


@settings(max_examples=40)
@given(
    st.integers(0, 119),
    st.dictionaries(
        st.sampled_from(["time", "cc", "rsrp", "ul_brate", "ul_bler"]),
        st.sampled_from([0, 1, 33.3, 1e30]),
        min_size=1,
    ),
)
def test_one_changed_report_changes_no_more_rows_than_the_reach(at, change):
    log = ue_reports(120).assign(ul_bler=np.arange(120) % 3 % 2 * np.arange(120) / 7).astype({"time": float})
    other = log.astype(dict.fromkeys(change, float))
    other.loc[at, list(change)] = list(change.values())
    one, two = (opened(own).read("node", blind=True) for own in (log, other))
    assert one.sizes == two.sizes
    found = [Counter(row.tobytes() for row in split.train.values) for split in (one, two)]
    assert (found[0] - found[1]).total() <= opened(log).reach


LOGS = {
    "ue.csv": (lambda own: ue_csv(own), {}),
    "downlink.csv": (lambda own: ue_csv(own), {"label": "dl_error"}),
    "ue.json": (ue_json, {}),
    "enb.json": (lambda own: enb_json({70: own}), {}),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_model_of_raw_logs_predicts_on_them_and_on_the_report_to_come(tmp_path, name):
    write, own = LOGS[name]
    path = written(tmp_path, write(REPORTS[:59]), name)
    predictor = Predictor(random_model(path, **own))
    expected = predictor.predict(table(only_rows(path, **own)))
    assert expected.std() > 0.01
    np.testing.assert_allclose(predictor.predict(path), expected, atol=1e-6)
    so_far = written(tmp_path, write(REPORTS[:58]), name)
    assert predictor.predict(predictor.next_row(so_far)) == pytest.approx(expected[-1], abs=1e-6)


def test_a_model_of_scope_logs_predicts_each_busy_report(tmp_path):
    log = scope_reports()
    path = written(tmp_path, log.to_csv(index=False), "7_metrics.csv")
    predictor = Predictor(random_model(path))
    found = predictor.predict(path)
    assert len(found) == (log["rx_pkts uplink"] > 0).sum()
    np.testing.assert_allclose(found[1:], predictor.predict(table(only_rows(path))), atol=1e-6)
    np.testing.assert_allclose(predictor.predict(log[::-1]), found, atol=1e-6)
    with pytest.raises(FedlarkError, match="not a raw srsRAN log of the kind"):
        predictor.next_row(REPORTS)
