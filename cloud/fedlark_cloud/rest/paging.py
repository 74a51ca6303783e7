"""Every list is paged in the same way."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

from fastapi import Query

from fedlark_cloud.rest.models import Page

T = TypeVar("T")
DEFAULT_LIMIT = 100
Offset = Annotated[int, Query(ge=0, le=10**9, description="How many items to skip.")]
Limit = Annotated[int, Query(ge=1, le=10_000, description="The most items to return.")]


def page(items: Sequence[T], offset: int, total: int) -> Page[T]:
    """`items` are those from `offset` on that this page holds."""
    end = offset + len(items)
    return Page(items=list(items), total=total, next_offset=end if items and end < total else None)


def page_of(everything: Sequence[T], offset: int, limit: int) -> Page[T]:
    return page(everything[offset : offset + limit], offset, len(everything))
