"""What a report has beside its tables. Every string here is plain text; each renderer escapes it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    uri: str
    """The image itself, as a data URI."""


def printable(text: str) -> str:
    """With control characters spelled out, so that a node's name cannot steer a terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
