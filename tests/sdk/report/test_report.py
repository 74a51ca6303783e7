import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from fedlark.report.html import render_html
from fedlark.report.terminal import format_result, print_result
from fedlark_cloud.runs.tables import result_tables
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


@pytest.mark.parametrize("count", [1, 10_000])
def test_the_page_is_self_contained_and_bounded_for_any_fleet(count):
    nodes = [f"node-{number}" for number in range(count)]
    result = random_result(nodes)
    html = render_html(result, (made_up_round(nodes[:1], number=number) for number in (1, 2)))
    page = Page(html)
    assert len(html) < 1_000_000 and "script" not in page.tags and len(page.addresses) == 5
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
    assert [table.title for table in result_tables(result)] == ["Accuracy", "Cost"]
    assert len(Page(render_html(result, [])).addresses) == 3


def test_an_ascii_terminal_gets_ascii():
    output = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_result(random_result(["a", "b"]), Console(file=output, width=80))
    output.seek(0)
    assert re.search(r"personal\W+\d\d\.\d", output.read())
