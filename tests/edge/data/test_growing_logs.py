import gzip

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from fedlark_core.config.data import MAX_ROWS, DataConfig
from fedlark_core.errors import FedlarkError, RefusedError
from support.tables import digests, only_rows, opened, read_table, written

HOURS = pd.date_range("2031-03-01", periods=72, freq="h")
LOG = pd.DataFrame({"timestamp": HOURS, "x": range(72), "error": np.arange(72) % 2})
DAYS = [LOG[start : start + 24] for start in (0, 24, 48)]


def rotated(folder, names, parts=DAYS):
    folder.mkdir(exist_ok=True)
    for name, part in zip(names, parts, strict=True):
        text = part.to_csv(index=False).encode()
        written(folder, gzip.compress(text) if name.endswith(".gz") else text, name)
    return folder


def xs(rows):
    return rows.cells("x").tolist()


@pytest.mark.parametrize(
    "names",
    [
        ["2031-03-01.csv", "2031-03-02.csv", "2031-03-03.csv"],
        ["day9.csv.gz", "day10.csv", "day11.csv"],
        ["radio.csv.10.gz", "radio.csv.2", "radio.csv"],
        ["radio.csv-20310301.gz", "radio.csv.2031-03-02", "radio.csv"],
        ["car7-2031-03-01.log", "car7-2031-03-02.log", "car7.log"],
    ],
    ids=lambda names: names[0],
)
@pytest.mark.parametrize(
    "clock",
    [lambda day: day, lambda day: day.drop(columns="timestamp"), lambda day: day.assign(timestamp=range(24))],
    ids=["dates", "no time", "a clock that starts again"],
)
def test_a_subfolder_is_a_node_whose_files_follow_each_other(tmp_path, names, clock):
    rotated(tmp_path / "car7", names, [clock(day) for day in DAYS])
    rotated(tmp_path / "car8", ["a.csv"], DAYS[:1])
    written(tmp_path, "What these are", "README.txt")
    dataset = opened(tmp_path)
    assert (dataset.nodes, xs(dataset.load("car7").rows)) == (["car7", "car8"], list(range(72)))


def test_dates_order_the_rows_whatever_the_files_are_called(tmp_path):
    rotated(tmp_path / "car", ["thu.csv", "fri.csv", "sat.csv"])
    assert digests(tmp_path) == digests(tmp_path / "car", join_files=True) == digests({"car": LOG})


def test_daily_files_may_each_hold_every_node(tmp_path):
    fleet = LOG.assign(node=["007", "7"] * 36)
    rotated(tmp_path, ["1.csv", "2.csv"], [fleet[:30], fleet[30:]])
    assert digests(tmp_path, join_files=True) == digests(fleet)
    with pytest.raises(FedlarkError, match=r"set data\.join_files"):
        opened(tmp_path).read("1")


def test_what_a_rotation_leaves_about_does_no_harm_and_new_files_are_seen(tmp_path):
    folder = rotated(tmp_path / "car", ["1.csv", "2.csv"], DAYS[:2])
    rotated(tmp_path / "bus", ["1.csv"], DAYS[:1])
    written(folder, gzip.compress(b"timestamp,x,error\n")[:-9], "1.csv.gz")
    for name, text in {"4.csv": "", "5.csv": "timestamp,x,error\n", "6.csv": "timest"}.items():
        written(folder, text, name)
    dataset = opened(tmp_path)
    assert xs(dataset.load("car").rows) == list(range(48))
    rotated(folder, ["3.csv"], [DAYS[2].assign(cqi=7)])
    assert np.isnan(dataset.load("car").rows.cells("cqi")).tolist() == [True] * 48 + [False] * 24


def test_a_file_that_is_no_part_of_the_log_is_named(tmp_path):
    written(rotated(tmp_path / "car", ["1.csv"], DAYS[:1]), "10:00,qpsk,ok\n10:01,bpsk,lost\n", "2.csv")
    with pytest.raises(FedlarkError, match=r"2\.csv have other columns.* lack its header"):
        opened(tmp_path)


def test_files_and_subfolders_that_are_passed_over_are_named(tmp_path):
    rotated(tmp_path, ["radio.csv.1", "radio.csv"], DAYS[:2])
    rotated(tmp_path / "old", ["1.csv"], DAYS[:1])
    dataset = opened(tmp_path)
    assert dataset.nodes == ["radio"]
    assert [note.split("'")[1] for note in dataset.notes] == ["radio.csv.1", "old"]


WHOLE = "t,place,x,error\n" + "".join(
    f'{t},"Gävle, N",-1.5e-3,{"fail" if t % 2 else "ok"}\n' for t in range(9)
)
LAST = '1000,"Gävle, N",-12.5e-3,fail\n'.encode()


@pytest.mark.parametrize("end", range(1, len(LAST)))
def test_a_half_written_last_line_changes_no_row(tmp_path, end):
    clean = only_rows(written(tmp_path, WHOLE)).digest()
    (folder := tmp_path / "car").mkdir()
    path = written(folder, WHOLE.encode() + LAST[:end])
    dataset = opened(folder, join_files=True)
    assert (dataset.load("car").rows.digest(), dataset.dropped) == (clean, 1)
    assert (only_rows(path).digest() == clean) == (end < len(LAST) - 1), "alone, a whole line needs no end"


@pytest.mark.parametrize(("last", "cell"), [("7", 7), ("-", np.nan), ("7e", np.nan), ("7\0\0\0", 2)])
def test_a_lone_file_keeps_a_last_number_that_can_be_read(tmp_path, last, cell):
    np.testing.assert_equal(read_table(written(tmp_path, f"error,x\n0,1\n1,2\n0,{last}"))["x"][-1], cell)


@pytest.mark.parametrize(
    ("recent", "first"), [(10, 62), (500, 0), ("1d", 48), ("90 min", 70), ("1.5h", 70), ("30d", 0)]
)
def test_the_recent_rows_are_each_node_s_own(recent, first):
    earlier = LOG.assign(timestamp=HOURS - pd.Timedelta(days=40))
    joined = pd.concat([LOG.assign(node="a"), earlier.assign(node="b")]).sample(frac=1, random_state=0)
    for source in (joined, {"a": LOG[::-1], "b": earlier}):
        dataset = opened(source, recent=recent)
        assert [xs(dataset.load(node).rows) for node in "ab"] == [list(range(first, 72))] * 2


@pytest.mark.parametrize(
    ("column", "times", "settings"),
    [
        ("t", 1.9e12 + 500 * np.arange(72), {}),
        ("time (ms)", 500 * np.arange(72), {}),
        ("t", 500 * np.arange(72), {"time_unit": "ms"}),
        ("time", pd.date_range("2031-03-01 23:59:28", periods=72, freq="500ms").strftime("%H:%M:%S.%f"), {}),
    ],
    ids=["unix", "in the name", "set", "over midnight"],
)
def test_a_duration_is_read_on_any_clock(column, times, settings):
    log = LOG.drop(columns="timestamp").assign(**{column: times})
    assert xs(only_rows(log, recent="10s", **settings)) == list(range(52, 72))


def test_a_clock_that_starts_again_carries_on_from_the_file_before(tmp_path):
    rotated(tmp_path, ["1.csv", "2.csv", "3.csv"], [day.assign(timestamp=range(24)) for day in DAYS])
    assert xs(only_rows(tmp_path, join_files=True, recent="30s", time_unit="s")) == list(range(41, 72))


def test_a_duration_needs_times_and_their_unit():
    with pytest.raises(FedlarkError, match=r"set data\.time_unit"):
        opened(LOG.assign(timestamp=range(72)), recent="1h")
    with pytest.raises(FedlarkError, match=r"no times for data\.recent"):
        opened(LOG.drop(columns="timestamp"), recent="1h")
    assert len(opened("simulated", recent="1s").load("link00").rows) == 100


@pytest.mark.parametrize("recent", [0, -5, 2.5, True, "0s", "week", "7"])
def test_a_window_is_a_count_or_a_duration(recent):
    with pytest.raises(ValidationError, match="a count of rows, or a duration such as 7d"):
        DataConfig(recent=recent)


@pytest.mark.parametrize("change", [{"error": np.nan}, {"timestamp": HOURS[0]}, {"timestamp": "2099-01-01"}])
@pytest.mark.parametrize("at", [3, 40, 71])
def test_one_changed_record_changes_one_row_of_a_count_and_no_size(at, change):
    other = LOG.astype({"error": float})
    other.loc[at, list(change)] = list(change.values())
    one, two = (opened(log, recent=40).read("node", blind=True) for log in (LOG, other))
    assert one.sizes == two.sizes == (16, 4, 20)
    assert len(set(xs(one.train)) - set(xs(two.train))) <= opened(LOG, recent=40).reach == 1


def test_a_duration_bounds_nothing_and_is_refused_at_level_private():
    dataset = opened(LOG, recent="1d")
    assert dataset.reach == MAX_ROWS
    with pytest.raises(RefusedError, match="as a count of rows"):
        dataset.read("node", blind=True)
