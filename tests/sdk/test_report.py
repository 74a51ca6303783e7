import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from fedlark.report import comparison, studies
from fedlark.report.blocks import quantity
from fedlark.report.html import render_html
from fedlark.report.terminal import format_result, print_result
from fedlark_core.results import NodeSummary
from support.results import HOSTILE_NAME, made_up_result, made_up_round, method_result, random_result


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_tables_match_figures_worked_by_hand():
    local = {"a": 0.80, "b": 0.60, "c": 0.90, "d": 0.50}
    fedavg = {"a": 0.75, "b": 0.90, "c": 0.70, "d": 0.60}  # -5, +30, -20, +10 points
    result = made_up_result({"local": local, "fedavg": fedavg}, {"a": 0.1, "b": 0.25, "c": 0.2, "d": 1.0})
    accuracy, cost, gains, quarters = studies.tables(result)
    assert accuracy.rows[1] == ["fedavg", "73.8", "73.8", "-", "-", "+3.8", "1"]
    assert [row[:2] for row in accuracy.rows[2:]] == [["majority class", "86.2"], ["repeat last", "60.0"]]
    assert cost.rows[1] == ["fedavg", "3", "4.56 MB", "12.3 mJ", "19.5 s", "20 s", "-"]
    assert gains.rows == [["fedavg", "0", "1", "0", "1", "1", "0", "1"]]
    assert list(quarters.headers) == ["method", "0-25%", "25-50%", "75-100%"]
    assert quarters.rows[1] == ["fedavg", "72.5", "90.0", "60.0"] and quarters.rows[-1] == [
        "nodes",
        "2",
        "1",
        "1",
    ]


def test_a_gain_on_an_edge_counts_in_the_bin_nearer_to_zero():
    assert comparison.gain_counts(dict(enumerate([-25, -15, -5, 0, 5, 15, 25]))) == [0, 1, 1, 3, 1, 1, 0]


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0 J"), (999.9, "1 kJ"), (0.001234, "1.23 mJ"), (120, "120 J"), (2e-9, "2e-09 J")]
)
def test_quantities(value, text):
    assert quantity(value, "J") == text


@pytest.mark.parametrize("count", [1, 10_000])
def test_the_page_is_self_contained_and_bounded_for_any_fleet(count):
    nodes = [f"node-{number}" for number in range(count)]
    result = random_result(nodes)
    html = render_html(result, (made_up_round(nodes[:1], number=number) for number in (1, 2)))
    page = Page(html)
    assert len(html) < 1_000_000 and "script" not in page.tags and len(page.addresses) == 4
    for address in page.addresses:
        picture = base64.b64decode(address.removeprefix("data:image/svg+xml;base64,"))
        assert ElementTree.fromstring(picture).tag.endswith("svg")
    text = format_result(result)
    assert len(text.splitlines()) < 60 and max(map(len, text.splitlines())) <= 100


def test_names_stay_text_and_absences_and_notes_are_shown():
    result = random_result(
        [HOSTILE_NAME, "b"],
        skipped={f"idle-{number}": "it has no rows" for number in range(50)},
        refused={"kd-scr": "it needs sharing level raw"},
        notes=("Read [this] <b>first</b>.",),
    )
    result.methods["fedavg"] = method_result({"b": 0.5}, dropped={HOSTILE_NAME: "it sent NaN"})
    page, text = Page(render_html(result, [])), " ".join(format_result(result).split())
    assert all(address.startswith("data:") for address in page.addresses) and HOSTILE_NAME in page.text
    assert "\x1b" not in text and "[bold]" in text
    for shown in (page.text, text):
        for expected in (
            "and 44 more",
            "it sent NaN",
            "it needs sharing level raw",
            "Read [this] <b>first</b>.",
        ):
            assert expected in shown


def test_a_private_run_without_local_leaves_out_what_it_cannot_know():
    bare = NodeSummary(train_rows=8, validation_rows=2, test_rows=10)
    result = made_up_result({"dp-fed": {"a": 1.0, "b": 1.0}}, nodes={"a": bare, "b": bare})
    assert [table.title for table in studies.tables(result)] == ["Accuracy", "Cost"]
    assert len(Page(render_html(result, [])).addresses) == 2


def test_an_ascii_terminal_gets_ascii():
    output = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_result(random_result(["a", "b"]), Console(file=output, width=80))
    output.seek(0)
    assert re.search(r"personal\W+\d\d\.\d", output.read())
