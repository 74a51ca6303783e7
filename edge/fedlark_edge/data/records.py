"""JSON records: a list of objects, one object a line, or objects that follow each other as srsRAN's do."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

import pandas as pd

from fedlark_core.config.data import MAX_COLUMNS
from fedlark_core.errors import FedlarkError
from fedlark_edge.data import cells, srsran
from fedlark_edge.data.frame import Frame

START = re.compile(rb"\s*(\[\s*)?\{")
_BETWEEN = re.compile(r"[\s,\[\]\0]*")
# C++ writes these where JSON has no word for a number.
_NOT_FINITE = re.compile(r"(?<=[:,\[\s])-?(?:nan|inf)(?=\s*[,}\]])")
_UNFINISHED = re.compile(r'(?:"(?:[^"\\\n]|\\.)*\\?|[\w.+\\-]*)\s*')


def _objects(text: str, source: str) -> tuple[list[Any], bool]:
    """The file's objects, and whether a half-written one follows them."""
    text = _NOT_FINITE.sub("null", text) if "nan" in text or "inf" in text else text
    objects: list[Any] = []
    position, decode = 0, json.JSONDecoder().raw_decode
    while (position := _BETWEEN.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            found, position = decode(text, position)
        except json.JSONDecodeError as error:
            if _UNFINISHED.fullmatch(text, error.pos):
                return objects, True
            raise FedlarkError(f"{source}, line {error.lineno}: it is not JSON ({error.msg})") from error
        if not isinstance(found, dict):
            raise FedlarkError(f"{source} holds JSON values that are no records: each must be an object")
        objects.append(found)
    return objects, False


def _unwrapped(objects: list[Any], source: str) -> list[Any]:
    """A file of one object may hold its records in a list under some key."""
    if len(objects) != 1 or srsran.reports_in(objects[0]) is not None:
        return objects
    values = list(objects[0].values())
    lists = [own for own in values if isinstance(own, list) and {type(item) for item in own} == {dict}]
    if len(lists) == 1 and len(lists[0]) > 1:
        return lists[0]
    if values and all(isinstance(value, list | dict) for value in values):
        raise FedlarkError(f"{source} is JSON by columns, which is not read: write an object for each row")
    return objects


def _flat(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, dict | list):
            yield from _flat(inner, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", inner


def _numbered(source: str, numbers: list[int]) -> Callable[[int], str]:
    return lambda position: f"{source}, record {numbers[position]}"


def read_records(content: bytes, source: str, decimal: str | None, text: Collection[str]) -> Frame:
    """A row for each record. What is nested gets a dotted name, as `cell.rsrp` or `neighbours.0.rsrp`."""
    rows: list[dict[str, Any]] = []
    numbers: list[int] = []
    try:
        # Half a character, or the zeros that a power cut leaves, can only end a half-written record.
        objects, is_cut = _objects(content.rstrip(bytes([0, *range(128, 256)])).decode(), source)
        for number, record in enumerate(_unwrapped(objects, source), start=1):
            reports = srsran.reports_in(record)
            is_flat = {dict, list}.isdisjoint(map(type, record.values()))
            rows += [record if is_flat else dict(_flat(record))] if reports is None else reports
            numbers += [number] * (len(rows) - len(numbers))
    except RecursionError as error:
        raise FedlarkError(f"{source} is nested too deeply to be a table") from error
    if len(set[str]().union(*rows)) > MAX_COLUMNS:
        raise FedlarkError(f"{source} has more keys than the limit of {MAX_COLUMNS:,} columns")
    frame = cells.tidy(pd.DataFrame(rows), source, decimal, text)
    frame.place = _numbered(source, numbers[frame.dropped :])
    frame.dropped += is_cut
    return frame
