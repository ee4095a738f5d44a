"""Reads workflow files, the large ones in child processes.

A thread would not do: the parsers hold the interpreter's lock, and every pool would wait. Nor would
`anyio.to_process`: its idle workers keep the memory of the last file, and they get the terminal's
Ctrl-C while the service is still finishing its requests.

A child takes length-prefixed files on its standard input and ends when that closes, so it cannot
outlive a service that was killed.
"""

import asyncio
import contextlib
import re
import struct
import sys
from asyncio.subprocess import PIPE, Process
from typing import Any

import msgspec

from flowtime_core.dag import Shape
from flowtime_core.errors import FlowtimeError, InvalidInputError, TooLargeError
from flowtime_core.readers import WorkflowFile, read_workflow
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_service.large_work import BYTES_A_TASK, off_loop
from flowtime_service.store.link import UnavailableError

_INLINE_BYTES = 32 * 2**10
_RETIRING_BYTES = 4 * 2**20  # a child gives back the memory of a larger file by ending
_CHILDREN = 2
_TIMEOUT_SECONDS = 300
# The key `apiVersion` itself, text in UTF-16, or an escape with which a file could spell that key.
_MAY_BE_ARGO = re.compile(rb"apiVersion|\0|\\(?:(?:x|u00|U000000)[4-7]|[\r\n\xc2\xe2])")
_LENGTH = struct.Struct(">Q")


class _Read(msgspec.Struct, tag=True):
    spec: msgspec.Raw
    shape: list[msgspec.Raw]  # each field apart, so that no decoding takes long
    format: str
    warnings: list[str]
    id: str | None
    is_open: bool
    paused: tuple[str, ...]


class _Refused(msgspec.Struct, tag=True):
    too_large: bool
    code: str
    detail: str


class FileReader:
    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._turns = asyncio.Semaphore(_CHILDREN)

    async def read(self, data: bytes) -> WorkflowFile:
        if len(data) <= _INLINE_BYTES and not _may_expand(data):
            return read_workflow(data)
        async with self._turns:
            answer: _Read | _Refused
            answer = msgspec.msgpack.decode(await self._ask_child(data), type=_Read | _Refused)
        if isinstance(answer, _Refused):
            kind = TooLargeError if answer.too_large else InvalidInputError
            raise kind(answer.detail, code=answer.code)
        return await _decoded(answer)

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())

    async def _ask_child(self, data: bytes) -> bytes:
        self._idle = [child for child in self._idle if child.returncode is None]
        child = self._idle.pop() if self._idle else await _start_child()
        reusable = False
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                answer = await _exchange(child, data)
            reusable = max(len(data), len(answer)) < _RETIRING_BYTES
            return answer
        except TimeoutError:
            raise TooLargeError(f"the file took over {_TIMEOUT_SECONDS} seconds to read") from None
        except (asyncio.IncompleteReadError, ConnectionError):
            detail = "the process that read the file was killed, perhaps for lack of memory"
            raise UnavailableError(detail) from None
        finally:
            if reusable:
                self._idle.append(child)
            else:
                await _end(child)


async def _decoded(read: _Read) -> WorkflowFile:
    kinds: tuple[Any, ...] = (WorkflowSpec, *Shape.__annotations__.values())
    spec, *shape = [
        await off_loop(len(raw) // BYTES_A_TASK, msgspec.msgpack.Decoder(kind).decode, raw)
        for raw, kind in zip((read.spec, *read.shape), kinds, strict=True)
    ]
    vars(spec)["shape"] = Shape(*shape)  # fills its cache, to spare this process the walk
    file = WorkflowFile(spec, read.format, read.warnings, read.id)
    file.is_open, file.paused = read.is_open, read.paused
    return file


def _may_expand(data: bytes) -> bool:
    """Gzip, YAML's aliases and Argo's loops can be small and still take seconds."""
    may_have_aliases = b"&" in data and b"*" in data and not data.startswith(b'{"')
    return data.startswith(b"\x1f\x8b") or may_have_aliases or bool(_MAY_BE_ARGO.search(data))


async def _start_child() -> Process:
    return await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=PIPE, stdout=PIPE, start_new_session=True
    )


async def _exchange(child: Process, data: bytes) -> bytes:
    assert child.stdin and child.stdout
    child.stdin.write(_LENGTH.pack(len(data)))
    child.stdin.write(data)
    await child.stdin.drain()
    (length,) = _LENGTH.unpack(await child.stdout.readexactly(_LENGTH.size))
    return await child.stdout.readexactly(length)


async def _end(child: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        child.kill()
    await child.communicate()


def _answer(data: bytes) -> _Read | _Refused:
    try:
        file = read_workflow(data)
    except FlowtimeError as error:
        return _Refused(isinstance(error, TooLargeError), error.code, error.detail)
    spec = file.spec
    raw, *shape = (msgspec.Raw(msgspec.msgpack.encode(part)) for part in (spec, *spec.shape))
    return _Read(raw, shape, *file[1:], file.is_open, file.paused)


def _serve_parent() -> None:
    files, answers = sys.stdin.buffer, sys.stdout.buffer
    while len(prefix := files.read(_LENGTH.size)) == _LENGTH.size:
        answer = msgspec.msgpack.encode(_answer(files.read(*_LENGTH.unpack(prefix))))
        answers.write(_LENGTH.pack(len(answer)) + answer)
        answers.flush()


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        _serve_parent()
