import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from fedlark_core.config.build import build_config
from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from support import shared
from support.tables import digests, frames_table, only_rows, opened, written

TABLES = {"car-a": frames_table(seed=1), "car.b": frames_table(30, seed=2)}
WRITERS = {
    ".csv": lambda table, path: table.to_csv(path, index=False),
    ".CSV.gz": lambda table, path: table.to_csv(path),
    ".tsv": lambda table, path: table[table.columns[::-1]].to_csv(path, sep="\t", index=False),
    ".parquet": lambda table, path: table.to_parquet(path),
    ".npz": lambda table, path: np.savez(path, **{name: np.array(table[name].tolist()) for name in table}),
}


def joined():
    return pd.concat(table.assign(node=node) for node, table in TABLES.items()).sample(frac=1, random_state=0)


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_rows_a_file_a_node_or_joined(tmp_path, suffix):
    (folder := tmp_path / "nodes").mkdir()
    for node, table in TABLES.items():
        WRITERS[suffix](table, folder / f"{node}{suffix}")
    for name in ("README.md", "._car-a.csv", "~$car-a.xlsx"):
        written(folder, "not a table", name)
    WRITERS[suffix](joined(), tmp_path / f"all{suffix}")
    assert digests(folder) == digests(tmp_path / f"all{suffix}") == digests(TABLES)


def test_a_dataframe_is_read_and_left_as_it_was():
    frame = joined().rename(columns=str.upper).convert_dtypes()
    before = frame.copy()
    assert digests(frame) == digests(frame.set_index(["NODE", "T"])) == digests(TABLES)
    pd.testing.assert_frame_equal(frame, before)


def test_rows_are_split_in_time_order():
    split = opened(pd.DataFrame({"t": range(20), "x": range(20), "error": 0})[::-1]).read("node")
    parts = [part.values.ravel().tolist() for part in (split.train, split.validation, split.test)]
    assert parts == [list(range(8)), [8, 9], list(range(10, 20))]
    assert split.train.classes == ("0", "1")


def test_columns_can_be_chosen():
    frame = pd.DataFrame(
        {"UE": 7, "When": [3, 1, 2], "a": [30, 10, 20], "b": 1, "c": 2, "CRC": ["OK", "bad", "ok"]}
    )
    dataset = opened(frame, node="ue", time="when", label="CRC", error_value="Bad", features=("c", "A"))
    rows = dataset.load("7").rows
    assert (rows.columns, rows.values.tolist()) == (("c", "a"), [[2, 10], [2, 20], [2, 30]])
    assert (rows.classes, rows.labels.tolist()) == (("0", "1"), [1, 0, 0])


@pytest.mark.parametrize("error_value", [0, False, "false", "0"])
def test_a_success_label_is_inverted(error_value):
    frame = pd.DataFrame({"x": 1, "acked": [True, False, True]})
    assert only_rows(frame, label="acked", error_value=error_value).labels.tolist() == [0, 1, 0]


def test_an_error_value_must_occur_on_some_node_but_not_on_each():
    nodes = {
        "a": pd.DataFrame({"x": 1, "error": ["ok", "late"]}),
        "b": pd.DataFrame({"x": 1, "error": ["lost"]}),
    }
    assert opened(nodes, error_value="lost").load("a")[0].labels.tolist() == [0, 0]
    with pytest.raises(FedlarkError, match="'lots' never occurs: the label holds 'late', 'lost', 'ok'"):
        opened(nodes, error_value="lots")


def test_a_node_names_only_its_own_classes_and_categories_unless_they_are_declared():
    frame = pd.DataFrame(
        {"node": [*"aabb"], "band": [*"xyzz"], "cell": 5, "error": ["None", "crc", "late", "crc"]}
    )
    rows = opened(frame).load("b").rows
    assert (rows.classes, rows.labels.tolist(), rows.categories) == (
        ("crc", "late"),
        [1, 0],
        {"band": ("z",)},
    )
    rows = opened(frame, classes=("none", "late", "crc"), categories={"cell": (5, 6)}).load("a").rows
    assert (rows.labels.tolist(), rows.categories["cell"]) == ([0, 2], ("5",))
    with pytest.raises(FedlarkError, match=r"row 3: 'late' in column 'error' is not in data\.classes"):
        opened(frame, classes=("none", "crc"))


def test_rows_with_no_label_or_node_are_counted(tmp_path):
    dataset = opened(written(tmp_path, "node,x,error\n007,1,0\n007,2,\nNA,3,1\n,4,1\n"))
    assert (dataset.nodes, dataset.dropped) == (["007", "NA"], 1)
    assert [dataset.read(node).dropped for node in dataset.nodes] == [1, 0]


def test_node_ids_that_look_like_numbers_stay_as_written(tmp_path):
    assert opened(written(tmp_path, "node,x,error\n007,1,0\n7,2,1\n1.10,3,0\n")).nodes == ["007", "1.10", "7"]


def test_a_category_that_looks_like_a_number_agrees_across_nodes():
    nodes = {"a": {"cell": ["05", "1A"]}, "b": {"cell": [5.0, 5.0]}}
    nodes = {node: pd.DataFrame({**columns, "error": 0}) for node, columns in nodes.items()}
    dataset = opened(nodes, categories={"cell": ("05", "1A")})
    assert [dataset.load(node)[0].categories["cell"] for node in "ab"] == [("1a", "5"), ("5",)]
    assert dataset.config.categories["cell"] == ("5", "1a")


def test_nodes_too_small_to_split_are_still_read(tmp_path):
    for name, text in {"a.csv": "", "b.csv": "t,x,error\n", "c.csv": "t,x,error\n1,1,0\n"}.items():
        written(tmp_path, text, name)
    dataset = opened(tmp_path)
    assert [(len(split.train), len(split.test)) for split in map(dataset.read, "abc")] == [
        (0, 0),
        (0, 0),
        (0, 1),
    ]


@pytest.mark.parametrize(
    ("times", "order"),
    [
        (["2024-03-01T12:00:00+01:00", "2024-03-01T11:30:00Z", "2024-03-01 10:00:00.5Z"], [2, 0, 1]),
        (["02/01/2024", "31/12/2023", "01/02/2024"], [1, 0, 2]),
        (["1/2/2024", "2/1/2024", "3/1/2024"], [0, 1, 2]),
        (pd.to_datetime(["2024-03-02", None, "2024-03-01"]), [2, 1, 0]),
        (["12:00:02", "12:00:01.5", "9:59:59"], [2, 1, 0]),
        (["23:59:58", "23:59:59", "00:00:01"], [0, 1, 2]),
    ],
)
def test_dates_order_the_rows(times, order):
    frame = pd.DataFrame({"when": times, "x": range(3), "error": 0})
    assert only_rows(frame, time="when").values.ravel().tolist() == order


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"t": ["03/01/2024", "01/02/2024", "02/01/2024"]}, {}, "may be day or month first"),
        ({"t": ["2024-03-01", "soon", "2024-03-02"]}, {}, "row 2: 'soon' in column 't' is no time"),
        ({"when": pd.date_range("2024", periods=3)}, {"features": ("when",)}, "'when' holds times"),
        ({"when": ["2024-03-01 10:00", "2024-03-01 10:01", "n/a"]}, {"features": ("when",)}, "holds times"),
        ({"antenna": 1}, {"ignore": ("antena",)}, "did you mean 'antenna'"),
        ({"error": ["ok", "crc_fail", "CRC-FAIL"]}, {"error_value": "crc_fail"}, "another spelling"),
        ({"x": [[1], [2], [3]]}, {}, "'x' holds neither numbers nor text"),
        ({}, {"features": ("snr",)}, "no feature column 'snr'"),
        ({}, {"time": "when"}, "no time column 'when'"),
        ({}, {"node": "ue"}, "no node column 'ue'"),
        ({}, {"ignore": ("x",)}, "no feature column beside the label"),
        ({"node": ["Car", "car", "bus"]}, {}, "both stand for the node 'car'"),
        ({"node": "\x1b[31m"}, {}, "printable characters"),
    ],
)
def test_a_table_that_does_not_fit_the_settings_is_refused(columns, settings, message):
    with pytest.raises(FedlarkError, match=message):
        opened(pd.DataFrame({"x": range(3), "error": 0, **columns}), **settings)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no table"),
        (["a.csv", "a.tsv"], r"a\.csv' and .*a\.tsv' both stand for the node 'a'"),
        (["a.csv", "b.xlsx"], r"b\.xlsx is a workbook"),
        (["a.parquet"], r"cannot read .*a\.parquet"),
        (["a.npz"], r"cannot read .*a\.npz"),
    ],
)
def test_a_faulty_folder_is_refused(tmp_path, names, message):
    for name in names:
        written(tmp_path, "x,error\n1,0\n", name)
    with pytest.raises(FedlarkError, match=message):
        opened(tmp_path)


def test_a_nodes_file_may_not_mix_nodes():
    with pytest.raises(FedlarkError, match="names several"):
        opened({"monday": joined(), "tuesday": joined()}).read("monday")


def test_npz_matrices_become_columns_and_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.arange(22).reshape(2, 11), y=[2, 5])
    rows = only_rows(tmp_path / "a.npz")
    assert (rows.columns[-2:], rows.values[0].tolist(), rows.classes) == (
        ("x9", "x10"),
        [*range(11)],
        ("2", "5"),
    )
    np.savez(tmp_path / "b.npz", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(FedlarkError, match="allow_pickle=False"):
        opened(tmp_path / "b.npz")


def test_text_is_never_taken_for_a_path(tmp_path):
    with pytest.raises(FedlarkError, match="no built-in dataset"):
        opened(str(written(tmp_path, "x,error\n1,0\n")))


@pytest.mark.parametrize(
    "settings",
    [
        {"nodes": 100_000, "rows": 1_000_000},
        {"train_share": 0.95},
        {"features": ("snr", "Error")},
        {"features": ("snr", "SNR")},
        {"bounds": {"snr": (5, 5)}},
        {"error_value": "lost", "classes": ("ok", "lost")},
    ],
)
def test_settings_that_contradict_or_exceed_a_limit_are_refused(settings):
    with pytest.raises(ValidationError):
        DataConfig(**settings)


def test_colosseum_has_its_published_size():
    dataset = opened(shared("data/colosseum"))
    labels = np.concatenate([dataset.load(node)[0].labels for node in dataset.nodes])
    assert (len(dataset.nodes), len(labels), round(labels.mean(), 3)) == (89, 118_588, 0.446)


def test_several_values_may_mean_an_error_and_harq_words_are_not_taken_for_a_success():
    frame = pd.DataFrame({"x": 1, "error": ["ACK", "NACK", "DTX", "ACK"]})
    listed = build_config("frames", {"data.error_value": ["NACK", "dtx"]}).data.error_value
    assert only_rows(frame, error_value=listed).labels.tolist() == [0, 1, 1, 0]
    with pytest.raises(FedlarkError, match=r"'DTX' .* set data\.error_value=..nack...dtx"):
        only_rows(frame, error_value="nack")
    with pytest.raises(FedlarkError, match=r"'NACK' .* names the value that means an error"):
        only_rows(frame[:2], error_value="ack")
