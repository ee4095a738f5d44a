"""Reads a submitted workflow file. One that may take long is read in a child process."""

import re
from typing import Any

from msgspec import msgpack

from flowtime_core.records.dag import Shape
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.workflows.detect import read_workflow
from flowtime_formats.workflows.result import WorkflowFile
from flowtime_service.large_work import BYTES_A_TASK, off_loop
from flowtime_service.processes import INLINE_BYTES, in_child_process

# The key `apiVersion` itself, text in UTF-16, or an escape with which a file could spell that key.
_MAY_BE_ARGO = re.compile(rb"apiVersion|\0|\\(?:(?:x|u00|U000000)[4-7]|[\r\n\xc2\xe2])")


async def read_file(data: bytes) -> WorkflowFile:
    if len(data) <= INLINE_BYTES and not _may_expand(data):
        return read_workflow(data, is_for_pool=True)
    parts, other_fields = await in_child_process(_read_and_encode, data)
    kinds: tuple[Any, ...] = (WorkflowSpec, *Shape.__annotations__.values())
    spec, *shape = [
        await off_loop(len(part) // BYTES_A_TASK, msgpack.Decoder(kind).decode, part)
        for part, kind in zip(parts, kinds, strict=True)
    ]
    vars(spec)["shape"] = Shape(*shape)  # this fills its cache, so the graph is not walked again
    return WorkflowFile(spec, *other_fields)


def _may_expand(data: bytes) -> bool:
    """Gzip, YAML's aliases and Argo's loops can be small and still take seconds."""
    may_have_aliases = b"&" in data and b"*" in data and not data.startswith(b'{"')
    return data.startswith(b"\x1f\x8b") or may_have_aliases or bool(_MAY_BE_ARGO.search(data))


def _read_and_encode(data: bytes) -> tuple[list[bytes], list[Any]]:
    """The spec and each field of its shape are encoded apart, so that none is slow to decode."""
    file = read_workflow(data, is_for_pool=True)
    return [msgpack.encode(part) for part in (file.spec, *file.spec.shape)], list(file[1:])
