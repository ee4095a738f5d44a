"""Encodes a large pool or workflow as MessagePack, some thousands of tasks at a time.

One call of the encoder keeps the interpreter's lock until it ends, and so would stall every other
thread. The bytes are the same as one call gives.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import astuple

from flowtime_core.records.workflow import Workflow

AT_ONCE = 2000  # entries of a collection

_encode = msgpack.Encoder().encode


def pieces(record: Struct) -> Iterable[bytes]:
    """Give the pieces of a record that is stored as an array."""
    return _each(list(astuple(record)))


def _each(values: list[Any]) -> Iterable[bytes]:
    yield _header(values)
    for value in values:
        yield from _pieces(value)


def _pieces(value: Any) -> Iterable[bytes]:
    if isinstance(value, Workflow) and len(value.states) > AT_ONCE:
        yield from pieces(value)
    elif isinstance(value, list) and value and isinstance(value[0], Workflow):
        yield from _each(value)
    elif isinstance(value, list | dict) and len(value) > AT_ONCE:
        yield _header(value)
        entries = iter(value.items() if isinstance(value, dict) else value)
        while some := type(value)(islice(entries, AT_ONCE)):
            yield _encode(some)[len(_header(some)) :]
    else:
        yield _encode(value)


def _header(collection: list[Any] | dict[Any, Any]) -> bytes:
    """The byte that says what kind of collection follows, and its length."""
    size, is_map = len(collection), isinstance(collection, dict)
    if size < 16:
        return bytes([(0x80 if is_map else 0x90) + size])
    is_long = size >= 2**16
    return bytes([0xDC + 2 * is_map + is_long]) + size.to_bytes(4 if is_long else 2)
