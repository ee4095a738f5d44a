"""A command to run, and how it ended."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,99}")


class Command(NamedTuple):
    line: str | Sequence[str]  # a line for /bin/sh, or words that no shell reads
    log: Path  # its output and errors are appended
    cwd: Path | None = None  # by default, that of the run
    env: Mapping[str, str] = {}  # on top of the worker's environment
    memory_limit: float | None = None  # bytes past which it is killed, even with memory to spare


class Outcome(NamedTuple):
    state: Literal["finished", "failed", "lost"]
    exit_code: int | None = None
    cause: str | None = None
    detail: str = ""
    used: Mapping[str, float] = {}
    seconds: float = 0.0
    tail: str = ""  # the end of a failed command's output, which is never sent to Flowtime
    ended_at: float | None = None  # on the pool's clock, if it may not have been just now


def log_name(text: str) -> str:
    """A file name of its own for any text, even on a file system that ignores case."""
    if _PLAIN_NAME.fullmatch(text):
        return f"{text}.log"
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:80]
    return f"{readable}+{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:12]}.log"
