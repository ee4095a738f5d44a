"""Runs the private service for as long as any run uses it: `keeper.py USERS_LOCK COMMAND...`.

It is a process of its own, so the service outlives the run that started it, and still stops when
the last run is killed.
"""

import fcntl
import subprocess
import sys
import threading


def keep(users_lock: str, command: list[str]) -> None:
    with open(users_lock, "ab") as users, subprocess.Popen(command) as service:

        def stop_when_unused() -> None:
            fcntl.flock(users, fcntl.LOCK_EX)
            service.terminate()

        threading.Thread(target=stop_when_unused, daemon=True).start()


if __name__ == "__main__":
    keep(sys.argv[1], sys.argv[2:])
