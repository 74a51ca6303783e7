import numpy as np
import pandas as pd
import pytest

from fedlark_core.errors import FedlarkError
from support.tables import only_rows, opened, written

ROWS = 60
MOMENTS = pd.date_range("2024-03-27 23:59:50", periods=ROWS, freq="500ms")
"""Two rows a second, across midnight."""
UNIX_S = 1_711_583_990 + np.arange(ROWS) // 2
LOGS = {
    "unix seconds": {"timestamp": UNIX_S},
    "relative": {"Time (s)": np.arange(ROWS) / 4},
    "with a unit": {"time": [f"{250 * row} ms" for row in range(ROWS)]},
    "ts": {"ts": UNIX_S * 1000},
    "prefixed": {"rx_timestamp_us": np.arange(ROWS)},
    "wireshark": {"frame.time_epoch": UNIX_S},
    "an event": {"created_at": UNIX_S},
    "iso": {"DateTime": MOMENTS.strftime("%Y-%m-%dT%H:%M:%S.%fZ")},
    "dotted": {"Timestamp": MOMENTS.strftime("%Y.%m.%d_%H.%M.%S")},
    "day first": {"time": MOMENTS.strftime("%d/%m/%Y %H:%M:%S")},
    "clock": {"time": MOMENTS.strftime("%H:%M:%S")},
    "am and pm": {"time": MOMENTS.strftime("%m/%d/%Y %I:%M:%S %p")},
    "a long pause": {"time": [f"{8 if row < 30 else 21}:{row:02}" for row in range(ROWS)]},
    "any name": {"when": MOMENTS},
    "two that agree": {"start": MOMENTS, "end": MOMENTS + pd.Timedelta("1s")},
    "a second time": {"timestamp": UNIX_S, "uploaded": MOMENTS[::-1], "gps_time": UNIX_S + 18},
    "date and clock": {
        "Date": np.repeat(["2024-03-01", "2024-03-02", "2024-03-05"], 20),
        "Time": [f"10:{minute:02}" for minute in range(20)] * 3,
    },
}


def log(**columns):
    return pd.DataFrame({**columns, "x": range(ROWS), "error": np.arange(ROWS) % 2})


@pytest.mark.parametrize("columns", LOGS.values(), ids=LOGS)
@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_a_log_is_put_in_time_order_and_its_times_are_no_features(tmp_path, columns, step):
    table = log(**columns)[::step]
    for source in (table, written(tmp_path, table.to_csv(index=False))):
        rows = only_rows(source)
        assert (rows.columns, rows.values.ravel().tolist()) == (("x",), list(range(ROWS)))


@pytest.mark.parametrize("step", [1, -1])
def test_nodes_with_clocks_of_their_own_are_each_put_in_order(step):
    logs = [
        log(node=node, time=start + np.arange(ROWS) // 2)[::step]
        for node, start in {"a": 900, "b": 0}.items()
    ]
    dataset = opened(pd.concat(logs).sort_index(ascending=step > 0, kind="stable"))
    assert [dataset.load(node)[0].values.ravel().tolist() for node in "ab"] == [list(range(ROWS))] * 2


def test_one_date_a_node_leaves_its_rows_as_they_are():
    dataset = opened(pd.concat(log(node=str(day), date=f"2024-03-0{day}") for day in range(9, 0, -1)))
    assert dataset.load("5")[0].values.ravel().tolist() == list(range(ROWS))


@pytest.mark.parametrize(
    "columns",
    [
        {"time": np.random.default_rng(0).exponential(20, ROWS)},
        {"ts": np.arange(ROWS) % 20},
        {"airtime_ms": np.arange(ROWS)[::-1]},
        {"time": ["night", "day"] * 30},
    ],
    ids=["a delay", "a slot", "a duration", "a category"],
)
def test_a_column_that_is_only_named_like_a_time_stays_a_feature(columns):
    rows = only_rows(log(**columns))
    assert (rows.columns, rows.values[:, 1].tolist()) == ((*columns, "x"), list(range(ROWS)))


def test_a_format_settles_an_open_date(tmp_path):
    table = log(when=["03/01/31"] * 30 + ["01/02/31"] * 30)
    for form, first in {"%d/%m/%y": 0, "%m/%d/%y": 30}.items():
        assert only_rows(table, time="when", time_format=form).values[0, 0] in (first, first + 29)
    with pytest.raises(FedlarkError, match="not one of strptime"):
        opened(table, time="when", time_format="%d %Q")


def test_the_files_order_can_be_kept():
    rows = only_rows(log(timestamp=UNIX_S[::-1]), time="")
    assert (rows.columns, rows.values.ravel().tolist()) == (("x",), list(range(ROWS)))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"start": MOMENTS, "end": MOMENTS[::-1]}, "'end' and 'start' order the rows differently"),
        ({"timestamp": [f"week {row}" for row in range(ROWS)]}, "row 1: 'week 0' .* is no time"),
        ({"time": [*MOMENTS.strftime("%H:%M:%S")[1:], "end of log"]}, "row 60: 'end of log' .* is no time"),
    ],
)
def test_times_that_give_no_clear_order_are_refused(columns, message):
    with pytest.raises(FedlarkError, match=message):
        opened(log(**columns))
