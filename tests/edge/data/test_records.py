import gzip
import json

import pytest

from fedlark_core.errors import FedlarkError
from support.tables import digests, frames_table, only_rows, opened, read_table, written

TABLE = frames_table()
LINES = TABLE.to_json(orient="records", lines=True)
RECORDS = json.loads(TABLE.to_json(orient="records"))
FORMS = {
    "radio.json": json.dumps(RECORDS, indent=2),
    "radio.jsonl": LINES,
    "radio.log": LINES.replace("\n", "\r\n"),
    "radio.ndjson.gz": gzip.compress(LINES.encode()),
    "radio.JSON": "\N{BYTE ORDER MARK}" + json.dumps({"version": 2, "frames": RECORDS}),
    "radio.txt": "".join(json.dumps(own, indent=1) for own in RECORDS).replace("null", "-nan"),
}


@pytest.mark.parametrize("name", FORMS)
def test_records_give_the_rows_of_the_table(tmp_path, name):
    assert digests(written(tmp_path, FORMS[name], name)) == digests(tmp_path) == digests({"radio": TABLE})


def test_json_beside_other_tables_is_no_node(tmp_path):
    written(tmp_path, '{"site": "north"}', "about.json")
    written(tmp_path, TABLE.to_csv(index=False))
    assert opened(tmp_path).nodes == ["radio"]


def test_nested_values_get_dotted_names_and_an_absent_key_is_a_missing_cell(tmp_path):
    records = [{"cell": {"RSRP": "-90 dBm"}, "taps": [1, 2], "error": True}, {"taps": [3], "error": False}]
    rows = only_rows(written(tmp_path, json.dumps(records), "a.json"))
    assert (rows.columns, rows.labels.tolist()) == (("cell.rsrp", "taps.0", "taps.1"), [1, 0])
    assert str(rows.values.tolist()) == "[[-90.0, 1.0, 2.0], [nan, 3.0, nan]]"


@pytest.mark.parametrize("indent", [None, 2])
def test_a_half_written_record_is_dropped_wherever_it_is_cut(tmp_path, indent):
    record = {"x": -1.5e-7, "band": 'é "a"', "on": True, "n": {"a": [None, float("nan")]}, "error": 0}
    whole = json.dumps(record, indent=indent, ensure_ascii=False).replace("NaN", "-nan").encode() + b"\n"
    for end in range(1, len(whole) - 1):
        frame = read_table(written(tmp_path, 2 * whole + whole[:end], "a.jsonl"))
        assert (len(frame), frame.dropped) == (2, 1), whole[:end]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", LINES.replace("}", "", 1), "line 2: it is not JSON"),
        ("a.jsonl", LINES + '{"snr_db": "weak", "error": 0}', "record 41: 'weak' in column 'snr_db'"),
        ("a.json", "[[1, 0], [2, 1]]", "no records"),
        ("a.json", TABLE.to_json(), "JSON by columns"),
        ("a.json", '{"a":' * 100_000, "nested too deeply"),
        ("a.json", json.dumps({"x": list(range(10_001)), "error": 0}), "limit of 10,000 columns"),
        ("a.xml", '<?xml version="1.0"?>\n<frames/>', "format that is not read: a table is CSV"),
        ("a.pcap", b"\xd4\xc3\xb2\xa1\x02\x00\x04\x00\x00\x00", "format that is not read"),
        ("a.yaml", "- gain: -3\n  error: 0\n- gain: -9\n  error: 1\n", "format that is not read"),
    ],
    ids=range(9),
)
def test_what_is_no_table_of_records_is_refused_with_the_cause(tmp_path, name, text, message):
    with pytest.raises(FedlarkError, match=message):
        opened(written(tmp_path, text, name))
