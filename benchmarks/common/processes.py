"""Reads what a server's process has used, on Linux."""

import os
from contextlib import suppress
from pathlib import Path


def processor_seconds(server) -> float:
    """Its children count too, whether or not they have ended."""
    pid, ticks = str(server.process.pid), 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # The process ended meanwhile.
            fields = stat.read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15])) if pid in (stat.parent.name, fields[1]) else 0
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_memory(server) -> int:
    """The most bytes that it has had resident."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
