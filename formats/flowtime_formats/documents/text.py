"""From a file's bytes to its text: size, gzip and encodings."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowtime_core.errors import FlowtimeError, InvalidInputError, TooLargeError, quoted
from flowtime_formats.documents.bounds import MAX_FILE_BYTES, expands_past

_CHUNK = 2**20
_XML_ENCODING = re.compile(rb"\s*<\?xml[^>]{0,200}?encoding\s*=\s*[\"']([A-Za-z][\w.-]{0,40})")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


class UnknownFormatError(InvalidInputError):
    code = "unknown_format"


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of the message of any refusal raised inside."""
    try:
        yield
    except FlowtimeError as error:
        raise type(error)(f"{place}: {error.detail}", code=error.code) from None


def shown(path: Path) -> str:
    """Format a path for a message. A long one is shortened, and control characters escaped."""
    name = str(path)
    return name if name.isprintable() and len(name) <= 300 else quoted(name, 300)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return _read_to_limit(file)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidInputError(f"cannot read it: {reason}", code="unreadable_file") from None


@contextmanager
def writing(path: Path, action: str = "write it") -> Iterator[None]:
    """Turn an `OSError` raised inside into a refusal that names the path."""
    try:
        yield
    except OSError as error:
        raise InvalidInputError(f"{shown(path)}: cannot {action}: {error.strerror}") from None


def decode(data: bytes) -> tuple[str, list[str]]:
    """Decode a file. Return its text, and a warning if the encoding had to be assumed."""
    _check_size(len(data))
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data)
    if not is_text(data):
        raise UnknownFormatError("the file is not text")
    # By the byte order mark, or by the zero bytes of ASCII characters. A statistical detector
    # would take some short UTF-8 files for Windows-1252, and so change their ids.
    encoding = json.detect_encoding(data)
    if encoding != "utf-8":
        return _decode_as(data, encoding.removesuffix("-sig")), []
    try:
        return data.decode(), []
    except UnicodeDecodeError:
        declared = _XML_ENCODING.match(data, 0, 512)
    if declared:
        return _decode_as(data, declared[1].decode()), []
    return _decode_as(data, "cp1252"), ["the file is not UTF-8, so it was read as Windows-1252"]


def is_text(data: bytes) -> bool:
    return not _CONTROL.search(data[:64].decode(json.detect_encoding(data), "replace"))


def _check_size(size: int) -> None:
    if expands_past(size, MAX_FILE_BYTES):
        raise TooLargeError(
            f"the file is too large; the limit is {MAX_FILE_BYTES >> 20} MiB after decompression"
        )


def _read_to_limit(file: io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    while chunk := file.read(_CHUNK):
        _check_size(content.tell() + len(chunk))
        content.write(chunk)
    return content.getvalue()


def _gunzip(data: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            return _read_to_limit(file)
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInputError(
            f"the gzip data is damaged or cut short: {error}", code="invalid_syntax"
        ) from None


def _decode_as(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"line {line}: the text is not valid {encoding}; save the file as UTF-8",
            code="invalid_encoding",
        ) from None
    except (LookupError, ValueError):
        raise InvalidInputError(
            f"unknown encoding {quoted(encoding)}; save the file as UTF-8", code="invalid_encoding"
        ) from None
