import numpy as np
import pandas as pd
import pytest

from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_edge.data import cells, tables
from support.tables import digests, frames_table, only_rows, opened, read_table, written


def labelled(labels):
    return pd.DataFrame({"x": range(len(labels)), "error": labels})


@pytest.mark.parametrize(
    ("usual", "stray"),
    [([0, 1], 2), ([0, 1], -1), ([0, 0], 11), (["ok", "fail"], "fial"), (["yes", "no"], "n0")],
)
@pytest.mark.parametrize("line", [3, 390])
def test_a_stray_label_is_refused_with_its_line(tmp_path, usual, stray, line):
    labels = usual * 200
    labels[line - 2] = stray
    path = written(tmp_path, labelled(labels).to_csv(index=False))
    with pytest.raises(FedlarkError, match=rf"radio\.csv, line {line}: '{stray}' .* stray .* data\.classes"):
        opened(path)
    classes = tuple(dict.fromkeys([*usual, stray]))
    assert len(only_rows(path, classes=classes).classes) == len(classes)


@pytest.mark.parametrize(
    "counts",
    [
        {0: 5000, 1: 5000, 2: 3},
        {0: 200, 1: 200, 2: 200, 3: 1},
        {3: 200, 7: 200, 5: 1},
        {"ok": 400, "crc": 90, "late": 9, "lost": 1},
        {"ok": 400, "crc": 1},
        {"5G": 400, "HSPA+": 90, "LTE": 1},
        {0: 3, 1: 3, 2: 1},
    ],
    ids=str,
)
def test_rare_classes_load(counts):
    assert len(only_rows(labelled(np.repeat(list(counts), list(counts.values())))).classes) == len(counts)


@pytest.mark.parametrize(
    ("text", "unit", "values"),
    [
        ("5 MHz,0\n20MHz,1\n10,0\n", "mhz", [5, 20, 10]),
        ("[kHz],\n5000,0\n20 MHz,1\n", "khz", [5000, 20000]),
        (
            "1400 kHz,0\n20 MHz,1\n0,0\n5 MHz,0\n2147483647 kHz,0\n3 MHz,0\n",
            "mhz",
            [1.4, 20, 0, 5, np.nan, 3],
        ),
        ("5 \N{MICRO SIGN}s,0\n7 \N{MICRO SIGN}s,0\n1 ms,1\n", "\N{GREEK SMALL LETTER MU}s", [5, 7, 1000]),
        ("5%,0\n20 %,1\n", "fraction", [0.05, 0.2]),
        ("%,\n5,0\n20%,1\n", "%", [5, 20]),
    ],
)
def test_a_column_keeps_its_unit_from_every_source(tmp_path, text, unit, values):
    path = written(tmp_path, "x,error\n" + text)
    frame = pd.read_csv(path)
    frame.to_parquet(tmp_path / "radio.parquet")
    for source in (path, frame, {"radio": frame}, tmp_path / "radio.parquet"):
        rows = only_rows(source)
        np.testing.assert_allclose(rows.values.ravel(), values, rtol=1e-6)
        assert rows.units == {"x": unit}


def test_a_bare_number_among_several_units_is_refused(tmp_path):
    with pytest.raises(FedlarkError, match="line 4: '7' in column 'x' has no unit"):
        opened(written(tmp_path, "x,error\n5 MHz,0\n5000 kHz,1\n7,0\n"))


def test_a_category_that_is_spelled_like_a_unit_is_no_row_of_units(tmp_path):
    assert len(only_rows(written(tmp_path, "heading,x,error\nW,,no\nN,5,yes\n"))) == 2


def pooled_rows(folder, *texts):
    frames = [read_table(written(folder, "x,error\n" + text, f"{at}.csv")) for at, text in enumerate(texts)]
    return tables.all_rows(cells.joined(frames, "the pool"), DataConfig())


def test_pooled_tables_share_one_unit_and_keep_their_lines(tmp_path):
    rows = pooled_rows(tmp_path, "1400 kHz,0\n", "5 MHz,1\n", "MHz,\n20,0\n")
    assert (rows.units, rows.values.ravel().tolist()) == ({"x": "mhz"}, pytest.approx([1.4, 5, 20]))
    with pytest.raises(FedlarkError, match=r"2\.csv: column 'x' is in ms"):
        pooled_rows(tmp_path, "5 MHz,0\n", "5 MHz,0\n", "5 ms,1\n")
    with pytest.raises(FedlarkError, match=r"1\.csv, line 3: '2' .* stray"):
        pooled_rows(tmp_path, "1,0\n2,1\n" * 20, "1,0\n1,2\n")


EXTRAS = {
    "empty": {"spare": None},
    "never measured": {"nr_rsrp": 2147483647},
    "a second time": {"logged": pd.date_range("2024", periods=1200, freq="s")},
    "unix time": {"timestamp": 1.7e9 + np.arange(1200)},
    "ids": {"frame": [f"{row * 7919:x}-a" for row in range(1200)]},
    "free text": {"what": [f"passed mast {row}" if row % 9 == 0 else None for row in range(1200)]},
    "a few notes": {"Notes": ["tunnel", "rain", *[None] * 1198]},
}


@pytest.mark.parametrize("extra", EXTRAS.values(), ids=EXTRAS)
def test_a_harmless_extra_column_changes_nothing(tmp_path, extra):
    clean = frames_table(1200)
    table = clean.assign(**extra)
    assert (
        digests({"radio": table})
        == digests(written(tmp_path, table.to_csv(index=False)))
        == digests({"radio": clean})
    )


def test_a_column_that_is_asked_for_or_may_matter_is_never_left_out():
    table = frames_table(2400).assign(spare=np.nan)
    assert only_rows(table, features=("spare", "snr_db")).columns == ("spare", "snr_db")
    for column, message in {
        tuple(f"cell{row // 2}" for row in range(2002)) + ("cell0",) * 398: "over 1,000 texts",
        tuple(f"{row} mph" for row in range(2400)): "over 1,000 texts",
        (*range(2399), "oops"): "'oops' .* is not a number",
    }.items():
        with pytest.raises(FedlarkError, match=message):
            opened(table.assign(other=column))


@pytest.mark.parametrize(
    ("column", "marks", "readings"),
    [
        (
            "x",
            [2147483647, -2147483648, 4294967295, 2**63 - 1, -(2**63)],
            [255, 65535, 32767, -200, 2e9, 3e9],
        ),
        ("x", ["3.4028235E38", "-1.7976931348623157e308", "2.1474836E9", "9.91e37"], [1e30, -9999]),
        ("SS-RSRP", [32767, -32768, -200, 255, -9999], [-140, -99, 97]),
        ("ul_sinr (dB)", [-200, 255, 999], [-20, 40]),
        ("rssi", [65535], [255]),
        ("snr_samples", [2147483647], [255, 999]),
    ],
)
def test_marks_for_no_reading_are_missing_and_readings_are_not(tmp_path, column, marks, readings):
    text = f"{column},error\n" + "".join(f"{cell},0\n" for cell in [*marks, *readings])
    expected = np.float32([np.nan] * len(marks) + readings)
    np.testing.assert_array_equal(only_rows(written(tmp_path, text)).values.ravel(), expected)


def test_a_mark_is_no_category_no_class_and_no_time():
    mark = 2147483647
    frame = pd.DataFrame({"t": [1, mark, 3, 4], "cell": [7, 7, mark, 8], "error": [0, 1, 0, mark]})
    rows = only_rows(frame, categories={"cell": (7, 8)})
    np.testing.assert_array_equal(rows.values.ravel(), [0, 0, np.nan])
    assert (rows.categories, rows.classes, rows.labels.tolist()) == ({"cell": ("7",)}, ("0", "1"), [0, 1, 0])
