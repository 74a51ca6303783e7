"""How a delimited file is laid out, from its first lines: its separator, header and decimal mark."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from fedlark_core.errors import FedlarkError
from fedlark_edge.data import cells

_SEPARATORS = "\t;|,"  # In a tie the comma loses, since it may be a decimal mark.
_HEAD_LINES = 60


@dataclass(frozen=True)
class Layout:
    separator: str
    header_record: int
    header_bytes: int
    """Up to the first row of data, after any byte-order mark."""
    names: list[str]
    """One for each field of the widest row; "" where the header has none."""
    sample: list[list[str]]
    spaced: bool
    """Whether a space follows separators."""
    ends_in_return: bool
    """Whether lines end in a carriage return alone."""

    def marked_numbers(self) -> Iterator[str]:
        marked = (cell for record in self.sample for cell in record if "." in cell or "," in cell)
        return filter(cells.marks_that_read, map(cells.plain, marked))


def split(lines: list[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _regularity(records: list[list[str]]) -> tuple[int, int]:
    """How many records share the commonest width above one, and that width."""
    widths = Counter(map(len, records))
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))


def _separated(lines: list[str], text: str) -> tuple[str, list[list[str]]]:
    """The separator that gives the most rows of one width. Spaces count only where no other divides most."""
    readings = {mark: split(lines, mark) for mark in [mark for mark in _SEPARATORS if mark in text] or ","}
    counts = {mark: _regularity(records)[0] for mark, records in readings.items()}
    separator = max(counts, key=counts.__getitem__)
    if 2 * counts[separator] < len(lines):
        spaced = split([line.strip() for line in lines], " ")
        count, width = _regularity(spaced)
        if 2 * count > len(lines) and any(len(record) == width == _word_count(record) for record in spaced):
            return " ", spaced
    return separator, readings[separator]


def _word_count(record: list[str]) -> int:
    return sum(
        not text[:1].isdigit() and any(map(str.isalpha, text)) and text not in cells.MISSING
        for text in map(cells.plain, record)
    )


def _header_record(records: list[list[str]], source: str) -> int:
    """The first row with the most words in it, which passes over titles and comments."""
    width = _regularity(records)[1]

    def words(index: int) -> int:
        return min(_word_count(records[index]), width) * (len(records[index]) <= width + 1)

    header, most = 0, words(0)
    if most < width:
        header = max(range(len(records)), key=words)
        most = words(header)
    if not most:
        raise FedlarkError(f"{source} has no header: its first row must name the columns")
    # Above a narrow table, a title can be as wordy. Then the header follows an empty row.
    for index in range(header + 1, len(records) - 1):
        if any(cells.is_number(cells.plain(cell)) for cell in records[index][:1]):
            break
        after_gap = not "".join(records[index - 1]).strip()
        if after_gap and words(index) == most > words(index + 1) and any(records[index + 1]):
            return index
    # A data row can have one word more than a header whose index column has no name.
    unnamed_index = header and words(header - 1) == most - 1 > 0 and records[header - 1][0] == ""
    return header - 1 if unnamed_index else header


def layout_of(content: bytes, source: str) -> Layout | None:
    """None for a file with nothing in it."""
    lines = list(islice(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline=""), _HEAD_LINES))
    text = "".join(lines)
    separator, records = _separated(lines, text)
    if not any("".join(record).strip() for record in records):
        return None
    header = _header_record(records, source)
    first, *others = records[header]
    names = [first.lstrip("#"), *others] if (separator, first) != (" ", "#") else others
    names = cells.column_names(names, source)
    names += [""] * (max(map(len, records[header + 1 :]), default=0) - len(names))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    list(islice(reader, header + 1))  # A quoted name may span lines.
    header_bytes = len("".join(lines[: reader.line_num]).encode())
    spaced = separator == " " or f"{separator} " in text
    return Layout(separator, header, header_bytes, names, records[header + 1 :], spaced, "\n" not in text)
