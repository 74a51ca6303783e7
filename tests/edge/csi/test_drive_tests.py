"""Traces laid out as drive-test tools and radios write them. The rows are invented."""

import numpy as np
import pandas as pd
import pytest

from fedlark_core.config.radio import RadioConfig
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_edge.csi.sources import open_channel
from support.srsran import enb_json, ue_csv, ue_json, ue_reports
from support.tables import written

MOMENTS = pd.date_range("2031-03-14 23:59:57", periods=6, freq="s")
RSRP = [-80, -81, -82, -83, -84, -85]
SECONDS = np.arange(6)


def replayed(path, times_s=SECONDS, node="car", **settings):
    """The RSRP that each gain stands for, with the operator and the run of one mind."""
    radio = RadioConfig(**settings)
    channel = open_channel(path, radio)
    gains = [channel.read([node], float(time_s), radio, 0)[0].gain_bs for time_s in times_s]
    return (10 * np.log10(gains) + 15).round(6).tolist()


def saved(folder, columns, name="car.csv", sep=","):
    return written(folder, pd.DataFrame(columns).to_csv(index=False, sep=sep), name)


CLOCKS = {
    "time of day": {"Time": MOMENTS.strftime("%H:%M:%S.000")},
    "a colon before the fraction": {"Time": MOMENTS.strftime("%H:%M:%S:000")},
    "am and pm": {"Time": MOMENTS.strftime("%I:%M:%S %p")},
    "date and time": {"Date": MOMENTS.strftime("%d.%m.%Y"), "Time": MOMENTS.strftime("%H:%M:%S,000")},
    "dotted": {"Timestamp": MOMENTS.strftime("%Y.%m.%d_%H.%M.%S")},
    "packed": {"Timestamp": MOMENTS.strftime("%Y%m%d_%H%M%S")},
    "iso": {"datetime": MOMENTS.strftime("%Y-%m-%dT%H:%M:%S+02:00")},
    "the date command": {"Time": MOMENTS.strftime("%a %b %d %H:%M:%S UTC %Y")},
    "a US spreadsheet": {"Time": MOMENTS.strftime("%m/%d/%Y %I:%M:%S %p")},
    "unix ms": {"t": 1_930_000_000_000 + 1000 * SECONDS},
    "unix ns": {"gps_time": 1_930_000_000 * 10**9 + 10**9 * SECONDS},
    "a unit in the name": {"Time (ms)": 1000 * SECONDS},
    "a unit joined to the name": {"timestampUs": 10**6 * SECONDS},
}


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_the_usual_clocks_need_no_setting(tmp_path, clock):
    assert replayed(saved(tmp_path, {**clock, "RSRP": RSRP})) == RSRP


@pytest.mark.parametrize(
    ("times", "settings"),
    [
        (MOMENTS.strftime("%d/%m/%y %H:%M:%S"), {"trace_time_format": "%d/%m/%y %H:%M:%S"}),
        (MOMENTS.strftime("%H%M%S"), {"trace_time_format": "%H%M%S"}),
        (MOMENTS.strftime("%M:%S.0"), {"trace_time_format": "%M:%S.%f"}),
        (1000 * SECONDS, {"trace_time_unit": "ms"}),
        (47_000 + SECONDS / 86_400, {"trace_time_unit": "d"}),
    ],
    ids=lambda value: str(*value.values()) if isinstance(value, dict) else "",
)
def test_settings_give_any_other_clock(tmp_path, times, settings):
    path = saved(tmp_path, {"t": 0, "Zeit": times, "RSRP": RSRP})
    assert replayed(path, SECONDS + 0.01, trace_time="zeit", **settings) == RSRP


@pytest.mark.parametrize(
    ("step", "message"),
    [(250, r"250 s apart, beyond radio\.max_csi_age_s, .* milliseconds"), (1e5, "micro"), (1e-5, "days")],
)
def test_a_unit_that_is_plainly_wrong_is_refused_at_the_first_reading(tmp_path, step, message):
    path = saved(tmp_path, {"time": step * SECONDS, "rsrp_dbm": RSRP})
    with pytest.raises(FedlarkError, match=rf"{message}.* radio\.trace_time_unit"):
        replayed(path, [0])
    assert replayed(path, [0, step], trace_time_unit="s") == RSRP[:2]


def test_slow_rows_are_taken_as_seconds_if_they_stay_fresh(tmp_path):
    path = saved(tmp_path, {"time": 60 * SECONDS, "rsrp_dbm": RSRP})
    assert replayed(path, [59, 60], max_csi_age_s=60) == RSRP[:2]


def test_a_date_that_leaves_the_time_between_rows_open_is_refused(tmp_path):
    times = ["01/02/2031 23:59:59", "02/02/2031 00:00:00"]
    path = saved(tmp_path, {"time": times, "rsrp": RSRP[:2]})
    with pytest.raises(FedlarkError, match=r"day or month first.* radio\.trace_time_format"):
        open_channel(path)
    assert replayed(path, [0, 1], trace_time_format="%d/%m/%Y %H:%M:%S") == RSRP[:2]


@pytest.mark.parametrize(
    "name", ["RSRP", "rsrp(db)", "SS-RSRP", "RSRP (LTE pcell)", "Serving Cell RSRP (dBm)"]
)
def test_the_serving_cell_s_signal_is_found_by_its_plain_name(tmp_path, name):
    others = dict.fromkeys(["NRxRSRP", "rsrp_neigh", "RSRP (LTE detected) - 1", "target RSRP"], -120)
    assert replayed(saved(tmp_path, {"t": SECONDS, **others, name: RSRP, "SINR": "poor"})) == RSRP


def test_a_signal_that_is_open_must_be_named(tmp_path):
    path = saved(tmp_path, {"t": SECONDS, "lte_rsrp": -120, "nr_rsrp": RSRP})
    with pytest.raises(FedlarkError, match=r"only 'lte_rsrp', 'nr_rsrp': .*radio\.trace_columns\.rsrp_dbm="):
        open_channel(path)
    assert replayed(path, trace_columns={"rsrp_dbm": "NR_RSRP"}) == RSRP


def test_a_named_column_comes_before_a_documented_one_and_that_before_a_plain_one(tmp_path):
    path = saved(tmp_path, {"t": SECONDS, "RSRP": -120, "snr_db": 10, "Level": RSRP}, "car.txt", "\t")
    assert replayed(path, [0]) == [pytest.approx(10 * np.log10(4e-13) + 15)]
    assert replayed(tmp_path, trace_columns={"rsrp_dbm": "Level"}) == RSRP


def test_columns_may_be_divided_by_spaces(tmp_path):
    columns = {"pub_time(ms)": 1_930_000_000_000 + 1000 * SECONDS, "cell": "5C4", "rsrp(db)": RSRP}
    assert replayed(saved(tmp_path, columns, "car.txt", " ")) == RSRP


def test_rows_of_other_measurements_and_a_footer_are_passed_over(tmp_path):
    rows = "".join(f"10:00:0{t},,5\n10:00:0{t},{rsrp},\n10:00:0{t},,6\n,,7\n" for t, rsrp in enumerate(RSRP))
    assert replayed(written(tmp_path, f"Time,RSRP,Speed\n{rows}Logs,,2\nflight-a.bin,,\n")) == RSRP


def test_the_serving_cell_s_rows_can_be_picked(tmp_path):
    columns = {"t": SECONDS.repeat(2), "serving": [True, False] * 6, "rsrp": np.c_[RSRP, [-120] * 6].ravel()}
    path = saved(tmp_path, columns)
    with pytest.raises(FedlarkError, match=r"share a time.* radio\.trace_rows"):
        open_channel(path)
    assert replayed(path, trace_rows={"Serving": True}) == RSRP
    assert replayed(path, node="false", trace_node="serving") == replayed(path, trace_node="") == [-120] * 6
    with pytest.raises(FedlarkError, match="wants 'serving' to be 'lte', not '0', '1'"):
        replayed(path, trace_rows={"serving": "LTE"})


def test_one_column_may_hold_every_measurement(tmp_path):
    values = [cell for rsrp in RSRP for cell in (rsrp, "LTE")]
    path = saved(tmp_path, {"t": SECONDS.repeat(2), "metric": ["RSRP", "mode"] * 6, "value": values})
    assert replayed(path, trace_rows={"metric": "RSRP"}, trace_columns={"rsrp_dbm": "value"}) == RSRP


def test_an_open_decimal_mark_names_the_trace_s_own_setting(tmp_path):
    path = written(tmp_path, "t;rsrp\n0;-80,500\n")
    with pytest.raises(FedlarkError, match=r"set radio\.trace_decimal"):
        open_channel(path)
    assert replayed(path, [0], trace_decimal=",") == [-80.5]


def test_srsran_logs_replay_as_they_are(tmp_path):
    reports = ue_reports(6).assign(rsrp=RSRP)
    lines = pd.concat([reports, reports.assign(cc=1, rsrp=-120)]).sort_values("time", kind="stable")
    searching = lines[:1].assign(time=0, rsrp=0.0, dl_snr=0.0)
    assert replayed(written(tmp_path, ue_csv(pd.concat([searching, lines])), "ue_metrics.csv")) == RSRP
    assert replayed(written(tmp_path, ue_json(reports), "ue_metrics.json")) == RSRP
    station = written(tmp_path, enb_json({70: reports, 71: ue_reports(6, seed=1)}), "enb.json")
    snr_db = np.array(replayed(station, SECONDS[:5], "enb_ue70")) - 10 * np.log10(4e-14) - 15
    assert snr_db == pytest.approx(reports["dl_snr"][[0, 1, 1, 3, 4]].tolist())  # The third report is idle.


@pytest.mark.parametrize(
    "asked",
    [
        {"trace_columns": {"snr_db": "latitude"}},
        {"trace_columns": {"x_m": "imsi"}},
        {"trace_rows": {"imsi": 31015}},
        {"trace_time": "latitude"},
        {"trace_time_format": "2031-%m"},
        {"trace_time_unit": "ms"},
        {"trace_node": "imsi"},
        {"trace_decimal": ","},
    ],
    ids=str,
)
def test_a_run_cannot_point_an_edge_at_another_column(tmp_path, asked):
    path = saved(tmp_path, {"t": SECONDS, "Level": RSRP, "latitude": 51.9, "imsi": 31015})
    channel = open_channel(path, RadioConfig(trace_columns={"rsrp_dbm": "level"}))
    assert channel.read(["car"], 0, RadioConfig(), 0)[0].gain_bs == pytest.approx(10**-9.5, abs=0)
    with pytest.raises(RefusedError, match=rf"give radio\.{next(iter(asked))} to the edge"):
        channel.read(["car"], 0, RadioConfig(**asked), 0)
