"""Searching and paging, which are the same for workflows, machines and tasks."""

from collections.abc import Callable, Sequence
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

T = TypeVar("T")

Offset = Annotated[int, Meta(ge=0, le=2**31)]


class Page(Struct, Generic[T]):
    items: list[T]
    offset: int
    size: int
    total: int


def page_of(items: Sequence[T], offset: int, size: int) -> Page[T]:
    """A list may shrink while it is shown, so an offset past its end gives the last page."""
    offset = min(offset, max(0, len(items) - 1) // size * size)
    return Page(list(items[offset : offset + size]), offset, size, len(items))


def shown_as(page: Page[T], items: list[Struct]) -> Page[Struct]:
    return Page(items, page.offset, page.size, page.total)


def matching(items: list[T], name_of: Callable[[T], str], text: str) -> list[T]:
    """Keep the items whose names contain the text, ignoring case. An exact match is first."""
    if not (part := text.strip().lower()):
        return items
    found = [item for item in items if part in name_of(item).lower()]
    return sorted(found, key=lambda item: (name_of(item) != text, name_of(item).lower() != part))
