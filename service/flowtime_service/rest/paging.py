"""Paging by key. Unlike an offset, it repeats and skips nothing while the list changes."""

import base64
import heapq
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_service.rest.queries import PageQuery

T = TypeVar("T")
Key = TypeVar("Key")


def cursor_key(cursor: str | None, kind: type[Key]) -> Key | None:
    """Decode a cursor into the key of the previous page's last item."""
    if not cursor:
        return None
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=kind)
    except (ValueError, msgspec.DecodeError):
        raise InvalidInputError(
            f"the cursor {quoted(cursor)} is not a next_cursor of this list", code="invalid_cursor"
        ) from None


def cursor_after(key: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(key)).rstrip(b"=").decode()


def page(
    items: Iterable[T], key: Callable[[T], Any], kind: type[Any], query: PageQuery
) -> tuple[list[T], str | None]:
    """The items that `query` asks for in the order of `key`, whose type is `kind`."""
    if (after := cursor_key(query.cursor, kind)) is not None:
        items = (item for item in items if key(item) > after)
    found = heapq.nsmallest(query.size + 1, items, key=key)
    if len(found) <= query.size:
        return found, None
    return found[:-1], cursor_after(key(found[-2]))
