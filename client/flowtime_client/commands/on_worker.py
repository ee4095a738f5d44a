"""Runs and measures a command, as a Dask task.

This module travels to the workers by value, so they need no Flowtime installed. It must therefore
import nothing of Flowtime's, and return only built-in types.
"""

import asyncio
import marshal
import os
import select
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import distributed
import psutil

_SUPERVISOR = Path(__file__).with_name("supervisor.py").read_text()
_LOADER = "import marshal,sys; code,job=marshal.load(sys.stdin.buffer); exec(code); supervise(*job)"
_CHECK_SECONDS = 0.1
_SAMPLE_SECONDS = 0.5
_TAIL_BYTES, _TAIL_LINES = 2000, 10


def run_command(
    words: list[str],
    log: str,
    cwd: str,
    env: dict[str, str],
    booked: float,
    limit: float | None,
    capacity: float,
) -> dict[str, Any]:
    """Give the fields of an `Outcome`. `booked`, `limit` and `capacity` are bytes of memory."""
    distributed.secede()  # Flowtime limits what runs at once, so this takes none of Dask's threads
    # A run's token can change the whole pool, and many commands print their environment to a log.
    inherited = {name: value for name, value in os.environ.items() if name != "FLOWTIME_TOKEN"}
    worker, env = distributed.get_worker(), {**inherited, "PWD": cwd, **env}
    kernel_kills = _kernel_kills()
    try:
        os.makedirs(os.path.dirname(log), exist_ok=True)
        with open(log, "ab") as output:
            log_start = output.tell()
            supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _LOADER],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=cwd,
                env=env,
                start_new_session=True,  # so Ctrl-C reaches only the run, which then stops it
            )
    except (OSError, ValueError) as error:
        cause = "machine" if isinstance(error, OSError) else "task"
        return {"state": "failed", "cause": cause, "detail": f"it could not start: {error}"}
    memory = _Memory(worker, supervisor.pid, booked, limit, capacity)
    with supervisor:
        assert supervisor.stdin and supervisor.stdout
        job = (words, env, [path for path in sys.path if os.path.isabs(path)])
        with open(supervisor.stdin.fileno(), "wb", closefd=False) as orders:
            marshal.dump((compile(_SUPERVISOR, "supervisor.py", "exec"), job), orders)
        group = int(supervisor.stdout.readline() or 0)
        try:
            _watch(worker, supervisor.stdout, memory)
        finally:
            memory.close()
        if memory.excess and group:  # there is no time to ask it politely
            _kill(group)
        supervisor.stdin.close()
        if not (ending := supervisor.stdout.read().split()) and group:
            _kill(group)
    if not ending:
        return {"state": "failed", "detail": "the process that supervised it was killed"}
    code, (seconds, cpu, peak) = int(ending[0]), map(float, ending[1:])
    used = {"cpu": cpu / seconds, "memory": max(peak, memory.peak)} if seconds else {}
    outcome = {"state": "finished", "exit_code": code, "used": used, "seconds": seconds}
    if code == 0 and not memory.excess:
        return outcome
    cause, detail = "task", f"exit code {code}" if code > 0 else f"killed by signal {-code}"
    if memory.excess:
        cause, detail = "out_of_memory", f"out of memory: {memory.excess}"
    elif code in (-signal.SIGKILL, 128 + signal.SIGKILL) and _kernel_kills() != kernel_kills:
        cause, detail = "out_of_memory", "out of memory: the kernel killed it"
    tail = _tail(log, log_start)
    return outcome | {"state": "failed", "cause": cause, "detail": detail, "tail": tail}


async def wait_for_end(dask_worker: Any, key: str) -> None:
    """Return once a task that was released has really ended."""
    while key in dask_worker.state.tasks:
        await asyncio.sleep(0.02)


def _watch(worker: Any, replies: IO[bytes], memory: "_Memory") -> None:
    """Return when the command has ended, or must be stopped."""
    task = worker.state.tasks[worker.get_current_task()]
    poll = select.poll()
    poll.register(replies, select.POLLIN)
    while not poll.poll(1000 * _CHECK_SECONDS):
        memory.sample()
        # Dask marks a task as cancelled once it is released, or its client is gone.
        is_closing = worker.status.name in ("closing", "closed", "failed")
        if task.state == "cancelled" or is_closing or memory.excess:
            return


class _Memory:
    """Samples the memory of a supervisor's descendants."""

    def __init__(
        self, worker: Any, pid: int, booked: float, limit: float | None, capacity: float
    ) -> None:
        self.peak = 0.0
        self.excess: str | None = None  # why the command must be killed
        self._pid, self._booked, self._limit, self._capacity = pid, booked, limit, capacity
        # All runs' commands on a worker share this, as each task brings its own copy of the module.
        self._shared = vars(worker).setdefault("flowtime", {"trees": {}, "scan": (0.0, {})})
        self._began = self._next_at = time.monotonic()

    def sample(self) -> None:
        if (now := time.monotonic()) < self._next_at:
            return
        self._next_at = now + min(_SAMPLE_SECONDS, (now - self._began) / 4)
        held = self._held()
        self._shared["trees"][self._pid] = (held, self._booked)
        self.peak = max(self.peak, held)
        if self._limit is not None and held > self._limit:
            self.excess = f"it used {_mib(held)}, and its limit is {_mib(self._limit)}"
        elif held > self._booked and self._is_worst(held - self._booked):
            self.excess = (
                f"it used {_mib(held)} with {_mib(self._booked)} booked, "
                f"and its worker's {_mib(self._capacity)} were full"
            )

    def close(self) -> None:
        self._shared["trees"].pop(self._pid, None)

    def _is_worst(self, over: float) -> bool:
        """Whether the worker is full, and no other command is further over its booking."""
        trees = list(self._shared["trees"].values())
        is_full: bool = sum(held for held, _ in trees) > self._capacity
        return is_full and all(held - booked <= over for held, booked in trees)

    def _held(self) -> float:
        children = self._children()
        tree = list(children.get(self._pid, ()))
        for pid in tree:
            tree += children.get(pid, ())
        total = 0
        for pid in tree:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if len(tree) > 1 and sys.platform == "linux":  # shared pages must count only once
                    total += process.memory_full_info().pss
                else:
                    total += process.memory_info().rss
        return total

    def _children(self) -> dict[int, list[int]]:
        """Every process's children, from a scan that the worker's commands share."""
        at, children = self._shared["scan"]
        if time.monotonic() - at > 2 * _CHECK_SECONDS:
            self._shared["scan"] = (time.monotonic(), children)
            children = defaultdict(list)
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    children[process.ppid()].append(process.pid)
            self._shared["scan"] = (time.monotonic(), children)
        return dict(children)


def _kill(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def _kernel_kills() -> list[str]:
    """Linux's count of the processes that it has killed for lack of memory."""
    with suppress(OSError), open("/proc/vmstat") as counts:
        return [line for line in counts if line.startswith("oom_kill ")]
    return []


def _tail(log: str, start: int) -> str:
    with suppress(OSError), open(log, "rb") as output:
        output.seek(max(start, os.path.getsize(log) - _TAIL_BYTES))
        return "\n".join(output.read().decode(errors="replace").splitlines()[-_TAIL_LINES:])
    return ""


def _mib(amount: float) -> str:
    return f"{amount / 2**20:,.0f} MiB"
