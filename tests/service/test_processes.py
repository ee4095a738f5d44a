"""Parsing in child processes survives a child that is killed, hangs or is interrupted."""

import asyncio
import os
import signal
import time

import pytest

from flowtime_core.errors import InvalidInputError, TooLargeError
from flowtime_formats.workflows.detect import read_workflow
from flowtime_service import processes
from flowtime_service.file_reader import read_file
from flowtime_service.processes import in_child_process
from flowtime_service.store.link import UnavailableError


def obey(body):
    if body == b"hang":
        time.sleep(600)
    elif body.startswith(b"SIG"):
        os.kill(os.getpid(), signal.Signals[body.decode()])
    return os.getpid()


def test_a_child_is_used_again_unless_it_died_hung_or_read_a_large_body(monkeypatch):
    async def scene():
        first = await in_child_process(obey, b"")
        assert await in_child_process(obey, b"SIGINT") == first != os.getpid()
        assert await in_child_process(obey, bytes(5 * 2**20)) == first
        assert await in_child_process(obey, b"") != first
        with pytest.raises(UnavailableError, match="was killed"):
            await in_child_process(obey, b"SIGKILL")
        hung = await in_child_process(obey, b"")
        monkeypatch.setattr(processes, "TIMEOUT_SECONDS", 0.2)
        with pytest.raises(TooLargeError, match="took over"):
            await in_child_process(obey, b"hang")
        with pytest.raises(ProcessLookupError):
            os.kill(hung, 0)

    asyncio.run(scene())


def test_a_child_reads_and_refuses_files_as_this_process_does(tmp_path, monkeypatch):
    (tmp_path / "random.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    file = b'{"id": "w", "open": true, "tasks": [{"id": "a", "paused": true}]}'.ljust(2**16)

    async def scene():
        assert await read_file(file) == read_workflow(file)
        with pytest.raises(InvalidInputError) as refusal:
            await read_file(file.replace(b'"paused": true', b'"parents": ["b"]'))
        assert refusal.value.code == "unknown_parent"

    asyncio.run(scene())
