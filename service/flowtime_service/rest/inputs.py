"""A request's path, query and body, checked and typed."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from fastapi import Path, Request
from msgspec import inspect
from pydantic import AfterValidator

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted

T = TypeVar("T")


def _checked(kind: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        limits.check_id(kind, value)
        return value

    return check


def _in_path(example: str, pattern: str = limits.ID_PATTERN) -> Any:
    return Path(json_schema_extra={"pattern": f"^{pattern}$"}, examples=[example])


PoolId = Annotated[str, _in_path("default"), AfterValidator(_checked("pool"))]
# The examples change and delete a pool of their own, and never `default`.
OtherPoolId = Annotated[str, _in_path("trial"), AfterValidator(_checked("pool"))]
MachineId = Annotated[str, _in_path("fast-1"), AfterValidator(_checked("machine"))]
WorkflowId = Annotated[
    str, _in_path("nightly", limits.WORKFLOW_ID_PATTERN), AfterValidator(_checked("workflow"))
]


def read_query(request: Request, kind: type[T]) -> T:
    text = request.scope["query_string"].decode(errors="replace")
    if not text:
        return kind()
    fields: dict[str, str] = {}
    for name, value in parse_qsl(text, keep_blank_values=True):
        if name in fields:
            raise InvalidInputError(f"the query gives {quoted(name)} twice")
        fields[name] = value
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid("query", kind, error) from None


class NotFinite:
    """Stands for NaN or an infinity. No field accepts it, so the refusal names the field."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def _number(text: str) -> float | NotFinite:
    """JSON has one kind of number, and some languages write the integer 2 as 2.0."""
    number = float(text)
    if not math.isfinite(number):
        return NotFinite(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


_JSON = json.JSONDecoder(parse_float=_number, parse_constant=_number)


def read_json(body: bytes, kind: type[T]) -> T:
    """An empty body is an empty object. The content type is ignored, as curl's default is wrong."""
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return _read_leniently(body, kind)


def _read_leniently(body: bytes, kind: type[T]) -> T:
    """This slower reader accepts a byte order mark and 2.0 for 2, and gives clearer errors."""
    try:
        document = _JSON.decode(body.decode().removeprefix("\ufeff").strip() or "{}")
        value = msgspec.convert(document, kind)
        # This fails on half of a surrogate pair, which could not be stored.
        msgspec.json.encode(value, enc_hook=repr)
    except msgspec.ValidationError as error:
        raise _invalid("body", kind, error) from None
    except (ValueError, RecursionError) as error:
        detail = f"the body is not JSON in UTF-8: {error}"
        raise InvalidInputError(detail, code="invalid_syntax") from None
    return value


def _invalid(part: str, kind: type, error: msgspec.ValidationError) -> InvalidInputError:
    cause, _, place = str(error).partition(" - at `$")
    code = "unknown_field" if cause.startswith("Object contains unknown field") else None
    cause = cause.removeprefix("Object ")[:400]
    if cause.startswith("Invalid enum value"):
        field = place.rstrip("`").rpartition(".")[2]
        cause += f"; use one of {', '.join(_choices(inspect.type_info(kind), field))}"
    where = f"`{place.removeprefix('.')[:400]}" if place else f"the {part}"
    return InvalidInputError(f"{where}: {cause[0].lower()}{cause[1:]}", code=code)


def _choices(kind: inspect.Type, wanted: str, within: str = "") -> Iterator[str]:
    """The values that the field named `wanted` may take, wherever it is inside `kind`."""
    match kind:
        case inspect.LiteralType(values=values) if within == wanted:
            yield from map(str, values)
        case inspect.StructType(fields=fields):
            for field in fields:
                yield from _choices(field.type, wanted, field.encode_name)
        case inspect.UnionType(types=types):
            for member in types:
                yield from _choices(member, wanted, within)
        case inspect.Metadata(type=inner) | inspect.ListType(item_type=inner):
            yield from _choices(inner, wanted, within)
