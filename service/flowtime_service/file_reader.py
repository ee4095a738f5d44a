"""Reads a submitted workflow file. One that may take long is read in a child process."""

import contextlib
from typing import Any

from msgspec import msgpack

from flowtime_core.records.dag import Shape
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.documents.bounds import NotQuickError, only_if_quick
from flowtime_formats.workflows.detect import read_workflow
from flowtime_formats.workflows.result import WorkflowFile
from flowtime_service.large_work import BYTES_A_TASK, off_loop
from flowtime_service.processes import INLINE_BYTES, in_child_process


async def read_file(data: bytes) -> WorkflowFile:
    if len(data) <= INLINE_BYTES:
        with contextlib.suppress(NotQuickError), only_if_quick():
            return read_workflow(data, is_for_pool=True)
    parts, other_fields = await in_child_process(_read_and_encode, data)
    kinds: tuple[Any, ...] = (WorkflowSpec, *Shape.__annotations__.values())
    spec, *shape = [
        await off_loop(len(part) // BYTES_A_TASK, msgpack.Decoder(kind).decode, part)
        for part, kind in zip(parts, kinds, strict=True)
    ]
    vars(spec)["shape"] = Shape(*shape)  # this fills its cache, so the graph is not walked again
    return WorkflowFile(spec, *other_fields)


def _read_and_encode(data: bytes) -> tuple[list[bytes], list[Any]]:
    """The spec and each field of its shape are encoded apart, so that none is slow to decode."""
    file = read_workflow(data, is_for_pool=True)
    return [msgpack.encode(part) for part in (file.spec, *file.spec.shape)], list(file[1:])
