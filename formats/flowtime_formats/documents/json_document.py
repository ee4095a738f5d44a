"""JSON text to plain values, and plain values to typed ones."""

import json
import re
from collections import Counter
from typing import Any, TypeVar

import msgspec

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.documents.bounds import check_value_count, too_deep

T = TypeVar("T")

_LAST_ITEM = re.compile(r"`\$((?:\.\w+|\[\d+\])*\[\d+\])[^`]*`$")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


def parse_json(text: str) -> Any:
    """Parse with Python's own parser: it gives lines, and can refuse a key that is given twice."""
    check_value_count(text, (",", "[", "{"))
    try:
        return json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 20].partition("\n")[0]
        problem = (
            f"line {error.lineno}, column {error.colno}: invalid JSON: "
            f"{error.msg.removesuffix(' at')}, at {quoted(found) if found else 'the end'}"
        )
    except ValueError:
        problem = "invalid JSON: a number has thousands of digits"
    except RecursionError:
        raise too_deep() from None
    raise InvalidInputError(problem, code="invalid_syntax")


def convert(document: object, kind: type[T]) -> T:
    """Check a document's fields and types, naming the task or other item that is wrong."""
    try:
        return msgspec.convert(document, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        message = str(error)
    item = _item_id(document, message)
    if len(message) > 300:
        message = f"{message[:200]}...{message[-80:]}"
    if not message.isprintable():
        message = ascii(message)[1:-1]
    raise InvalidInputError(
        message if item is None else f"{message} (id {quoted(item)})",
        code="unknown_field" if "unknown field" in message else "invalid_input",
    )


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        owner = f" (id {quoted(fields['id'])})" if isinstance(fields.get("id"), str) else ""
        raise InvalidInputError(
            f"the key {quoted(key)} is given twice in one object{owner}", code="invalid_syntax"
        )
    return fields


def _item_id(document: Any, message: str) -> str | None:
    """The id of the innermost list item on the path that ends a msgspec message."""
    path, found = _LAST_ITEM.search(message[-200:]), None
    for key, index in _STEP.findall(path[1] if path else ""):
        try:
            document = document[key or int(index)]
        except (LookupError, TypeError):
            break
        if index and isinstance(document, dict):
            name = document.get("id", document.get("name"))
            found = name if isinstance(name, str) else found
    return found
