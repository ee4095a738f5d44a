"""Runs the private service for as long as any run uses it: `keeper.py USERS FD COMMAND...`.

It is a process of its own, so the service outlives the run that started it, and still stops when
the last run is killed. USERS is the path of the runs' lock, and FD is its own lock, already held.
"""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import threading

_PR_SET_PDEATHSIG = 1


def keep(users_lock: str, own_lock: int, command: list[str]) -> None:
    with open(users_lock, "ab") as users:
        service = subprocess.Popen(command, preexec_fn=_die_with_keeper)

        def stop_when_unused() -> None:
            fcntl.flock(users, fcntl.LOCK_EX)
            service.terminate()

        threading.Thread(target=stop_when_unused, daemon=True).start()
        service.wait()
        os.close(own_lock)  # first, or a run that waits to come in would join the stopped service


def _die_with_keeper() -> None:
    """Nothing else would stop the service, and the next one needs its data folder at once."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    keep(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
