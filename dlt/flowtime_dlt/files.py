"""What the commands read and write."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from flowtime_dlt.errors import DltError
from flowtime_dlt.schema import MAX_DOCUMENT_BYTES, Configuration, decode, parse


def read_configuration(path: Path | None, options: dict[str, Any]) -> Configuration:
    """The file's fields, replaced by the options that are set. `-` is standard input."""
    fields = _read_object(path) if path else {}
    fields.update({name: value for name, value in options.items() if value is not None})
    return parse(Configuration, json.dumps(fields).encode())


def parse_child(text: str) -> dict[str, Any]:
    """A child written as [ID=]GFLOPS:LINK."""
    name, _, speeds = text.rpartition("=")
    try:
        gflops, link = map(float, speeds.split(":"))
    except ValueError:
        raise DltError(f"--child {text!r} is not [ID=]GFLOPS:LINK, such as lab=5:50") from None
    return {"id": name or None, "gflops": gflops, "link_mb_per_s": link}


def prepare_output(path: Path) -> None:
    """Make the folder, and refuse a path that cannot be written before any long work is done."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            raise DltError(f"cannot write {path}: it is a folder")
    except OSError as error:
        raise DltError(f"cannot write {path}: {error.strerror}") from None
    if not os.access(path.parent, os.W_OK):
        raise DltError(f"cannot write {path}: its folder is read-only")


def write_output(path: Path, content: bytes) -> None:
    """Replace the file whole, so that a failure leaves the old one as it was."""
    prepare_output(path)
    draft = path.with_name(f".flowtime-{os.getpid()}.part")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise DltError(f"cannot write {path}: {error.strerror}") from None


def _read_object(path: Path) -> dict[str, Any]:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            fields = json.loads(decode(file.read(MAX_DOCUMENT_BYTES + 1)))
    except OSError as error:
        raise DltError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise DltError(f"cannot read {path} as JSON: {error}") from None
    if not isinstance(fields, dict):
        raise DltError(f"{path} must hold one JSON object, with load_gb, root_gflops and children")
    return fields
