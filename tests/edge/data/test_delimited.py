import contextlib
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedlark_core.errors import FedlarkError
from fedlark_edge.data import files, parsers
from support.tables import only_rows, opened, read_table, written

CLEAN = "snr,bytes,band,error\n-1.5,1200,Low,1\n12.25,34000,High,0\n,7,Low,0\n"
SEMICOLONS = CLEAN.replace(",", ";")
SAVED_FORMS = {
    "tabs": CLEAN.replace(",", "\t"),
    "spaces alone": CLEAN.replace("\n,7", "\nNA,7").replace(",", "  "),
    "no last line end": CLEAN.rstrip(),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace("-1.5", '"-1,5"').replace("12.25", '"12,25"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200").replace("34000", "34.000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("34000", '"34,000"'),
    "thousands spaces": CLEAN.replace("34000", "34\N{NO-BREAK SPACE}000"),
    "byte-order mark and CRLF": "\N{BYTE ORDER MARK}" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "upper case": CLEAN.upper(),
    "mixed case and a full stop": CLEAN.replace("7,Low", "7,LOW."),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Field test, site 4\n\n" + CLEAN,
    "padded title": "Field test;;;\nExported;2024-03-01;;\n;;;\n" + SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "comments": "# logger 2.1\n" + CLEAN + "# end\n",
    "header as comment": "# " + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "index column": "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "units in cells": CLEAN.replace("1.5", "1.5 dB").replace("12.25", "12.25dB"),
    "words for missing": CLEAN.replace("\n,7", "\nN/A,7"),
    "None for missing": CLEAN.replace("\n,7", "\nNone,7"),
    "infinity": CLEAN.replace("\n,7", "\n-inf,7"),
    "true and false": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",false\n"),
    "yes and no": CLEAN.replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
    "label with a point": CLEAN.replace(",1\n", ",1.0\n"),
}
REMARKS = {
    "units row": CLEAN.replace("error\n", "error\n[dB],bytes,,\n"),
    "repeated header": CLEAN.replace("\n,7", "\nsnr,bytes,band,error\n,7"),
    "totals": CLEAN + "Total,35207,,1\n",
    "footer": CLEAN + "\nExported by the logger\n",
    "half a line": CLEAN + "3.5,12",
}


def assert_clean(rows):
    assert rows.columns == ("band", "bytes", "snr")
    assert rows.categories == {"band": ("high", "low")}
    np.testing.assert_array_equal(rows.values, [[1, 1200, -1.5], [0, 34000, 12.25], [1, 7, np.nan]])
    assert (rows.classes, rows.labels.tolist()) == (("0", "1"), [1, 0, 0])


@pytest.mark.parametrize("text", [CLEAN, *SAVED_FORMS.values()], ids=["clean", *SAVED_FORMS])
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    path = written(tmp_path, text)
    assert_clean(only_rows(path))
    assert opened(path).dropped == opened(path).read("radio").dropped == 0


@pytest.mark.parametrize("text", REMARKS.values(), ids=REMARKS)
def test_a_row_that_is_not_data_is_dropped_and_counted(tmp_path, text):
    path = written(tmp_path, text)
    assert_clean(only_rows(path))
    assert opened(path).dropped == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "Title\n\n" + CLEAN.replace("34000", "about 34"),
            r"line 5: 'about 34' in column 'bytes' is not a number",
        ),
        (CLEAN.replace("High,0", "High,x"), r"line 3: 'x' in column 'error' is not a number"),
        (CLEAN.replace("High,0", "High,0.4"), r"line 3: '0.4' in column 'error' is no class"),
        (CLEAN.replace("1.5", "1.5 ms").replace("12.25", "12 dB"), r"line 3: '12 dB' .* another unit"),
        (
            "x;error\n5;0\n1,234;1\n",
            r"line 3: '1,234' in column 'x' can be read in two ways: set data.decimal",
        ),
        ("x;error\n1.234;1\n", r"line 2: '1.234' in column 'x' can be read in two ways"),
        (CLEAN.replace("12.25", "12,25"), "line 3: cell 5 has no column name"),
        ("x,error\n" + "1,0\n" * 100 + "1,5,0\n", "Expected 2 fields in line 102, saw 3"),
        ("1,2,0\n3,4,1\n", "has no header"),
        ("snr,SNR ,error\n1,2,0\n", "two columns named 'snr'"),
        ("snr,lost\n1,0\n", "no label column 'error', only 'snr', 'lost': set data.label"),
        ("snr,error\n", "has no rows"),
        (CLEAN.replace("Low", "Élevé").encode("cp1252"), "is not UTF-8"),
        (CLEAN.encode("utf-16"), "is not UTF-8"),
        ("x" * 1_000_001, "line above the limit"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_faulty_file_is_refused_with_its_name_and_the_cause(tmp_path, text, message):
    with pytest.raises(FedlarkError, match=rf"radio\.csv.*{message}"):
        only_rows(written(tmp_path, text))


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.25), (".", 1250)])
def test_the_decimal_setting_settles_an_open_file(tmp_path, decimal, value):
    assert only_rows(written(tmp_path, "x;error\n1,250;1\n"), decimal=decimal).values.tolist() == [[value]]


@pytest.mark.parametrize("separator", ";\t")
def test_a_decimal_comma_far_down_the_file_is_still_a_fraction(tmp_path, separator):
    text = ("x;error\n" + "1;0\n" * 500 + "2,5;1\n").replace(";", separator)
    assert read_table(written(tmp_path, text))["x"][-1] == 2.5


@pytest.mark.parametrize("title", ["Drive, Cork, March\n\n", "Exported by,Ann\nRows,2\n,\n"])
def test_a_title_as_wordy_as_a_narrow_tables_header_is_passed_over(tmp_path, title):
    table = read_table(written(tmp_path, title + "t,rsrp\n0,-90\n1,n/a\n2,-80\n"))
    assert (list(table.columns), table["t"].tolist()) == (["t", "rsrp"], [0, 1, 2])


@pytest.fixture
def count_as_long(monkeypatch):
    def apply():
        monkeypatch.setattr(parsers, "SHORT_BYTES", 2048)
        monkeypatch.setattr(files, "_HEAD_BYTES", 1024)

    return apply


LONG = "node,t,x,note,error\n" + "".join(f"0{row % 3},{row},{row % 100},a,{row % 2}\n" for row in range(900))


@pytest.mark.parametrize(("end", "cut"), [("\n", ""), ("\n", "01,7"), ("\r\n", ""), ("\r", "01,7")])
@pytest.mark.parametrize(
    "late",
    ["01,2000,0.1,b,1", "NA,2000,1e300,,1", "01,2000,5 dB", "# a comment", '01,2000,7,"two\nlines",1', ""],
)
def test_a_long_file_reads_as_a_short_one_does(tmp_path, count_as_long, end, cut, late):
    rows = LONG.partition("\n")[2]
    path = written(tmp_path, (LONG + f"{late}\n" * 150 + rows + cut).replace("\n", end))
    whole = read_table(path)
    count_as_long()
    parted = read_table(path)
    assert (parted.dropped, parted.locator()(len(parted) - 1)) == (bool(cut), whole.locator()(len(whole) - 1))
    pd.testing.assert_frame_equal(parted.to_pandas().astype(object), whole.to_pandas().astype(object))


@pytest.mark.parametrize(
    ("late", "message"), [("01,1,2,a,0,9", "in line 903, saw 6"), ("01,1,two,a,0", "line 903: 'two'")]
)
def test_a_late_fault_in_a_long_file_is_named_by_its_line(tmp_path, count_as_long, late, message):
    count_as_long()
    with pytest.raises(FedlarkError, match=message):
        opened(written(tmp_path, f"Title\n{LONG}{late}\n{LONG.partition(chr(10))[2]}"))


def test_a_long_file_that_grows_while_it_is_read_gives_no_half_row(tmp_path, count_as_long, monkeypatch):
    path, parse = written(tmp_path, LONG), parsers.parse

    def parse_after_a_write(*arguments):
        path.write_text(LONG + "01,7")
        return parse(*arguments)

    count_as_long()
    monkeypatch.setattr(parsers, "parse", parse_after_a_write)
    assert len(read_table(path)) == 900


def test_a_stray_quote_above_a_long_table_is_passed_over(tmp_path, count_as_long):
    count_as_long()
    assert len(read_table(written(tmp_path, f'Site 4\nA 5" antenna\n{LONG}'))) == 900


def test_a_cut_off_gzip_file_is_refused(tmp_path):
    with pytest.raises(FedlarkError, match="cannot read"):
        read_table(written(tmp_path, gzip.compress(CLEAN.encode())[:-12], "radio.csv.gz"))


@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.integers(-(10**9), 10**9)), max_size=80),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), (",", ",")]),
)
def test_numbers_survive_every_dialect(tmp_path_factory, pairs, dialect):
    table = pd.DataFrame([(0.5, 0), *pairs], columns=["a", "b"])
    path = written(
        tmp_path_factory.getbasetemp(), table.to_csv(sep=dialect[0], decimal=dialect[1], index=False)
    )
    np.testing.assert_allclose(read_table(path).to_pandas(), table, rtol=1e-11, atol=1e-15)


PIECES = [
    *',,,;\t\n\n\n\r" #-.0011\0é',
    "1e999",
    "1,5",
    "true",
    "n/a",
    "dB",
    "5 %",
    "Total",
    "2024-03-01",
    "t",
]


@settings(max_examples=300)
@given(
    st.sampled_from(["", "t,x,error\n", "node;x;error\n", "x,error\n1,0\n", "error,t,x\n1,a,b\n"]),
    st.lists(st.sampled_from(PIECES), max_size=30),
)
def test_any_text_is_read_or_refused_in_one_line(tmp_path_factory, header, pieces):
    with contextlib.suppress(FedlarkError):
        try:
            dataset = opened(written(tmp_path_factory.getbasetemp(), header + "".join(pieces)))
        except FedlarkError as error:
            assert "\n" not in str(error)
            raise
        for rows, *_ in map(dataset.load, dataset.nodes):
            assert not np.isinf(rows.values).any()
            assert all(0 <= label < len(rows.classes) for label in rows.labels)
