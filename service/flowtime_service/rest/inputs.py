"""A request's path, query and body, checked and typed."""

import codecs
import json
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


def _in_path(example: str) -> Any:
    return Path(json_schema_extra={"pattern": f"^{limits.ID_PATTERN}$"}, examples=[example])


PoolId = Annotated[str, _in_path("default"), AfterValidator(_checked("pool"))]
MachineId = Annotated[str, _in_path("fast-1"), AfterValidator(_checked("machine"))]
WorkflowId = Annotated[str, _in_path("nightly"), AfterValidator(_checked("workflow"))]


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


def read_json(body: bytes, kind: type[T]) -> T:
    """An empty body is an empty object. The content type is ignored: curl's is seldom right."""
    body = body.removeprefix(codecs.BOM_UTF8).strip() or b"{}"
    try:
        return _decode(body, kind)
    except msgspec.ValidationError as error:
        raise _invalid("body", kind, error) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _not_json(body, kind, error) from None


def _decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        if not str(error).startswith("Expected `int`, got `float`"):
            raise
    # JSON has one kind of number, and some languages write every number as 2.0.
    return msgspec.convert(msgspec.json.Decoder(float_hook=_whole_as_int).decode(body), kind)


def _whole_as_int(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _not_json(body: bytes, kind: type, error: Exception) -> InvalidInputError:
    """Python's own parser gives the line, and reads NaN, so that its field can be named."""
    try:
        msgspec.convert(json.loads(body), kind)
    except msgspec.ValidationError as invalid:
        return _invalid("body", kind, invalid)
    except json.JSONDecodeError as malformed:
        error = malformed
    except (ValueError, RecursionError):
        pass
    return InvalidInputError(f"the body is not JSON in UTF-8: {error}", code="invalid_syntax")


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
