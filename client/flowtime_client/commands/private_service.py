"""The service that runs use when they are given none: one for each user of each computer.

Runs that overlap share it, so they also share the computer's cores. Three file locks, which a
killed process gives up too, say how it stands:

- Each run holds `users.lock`, shared. The keeper stops the service once it can lock that alone.
- The keeper holds `keeper.lock` for as long as it lives.
- A run holds `door.lock` while it comes or goes, so that runs do so one at a time.
"""

import fcntl
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flowtime_client.api.assignments import Event
from flowtime_client.client import Client
from flowtime_client.errors import ConflictError, FlowtimeError

_SERVING = "serving on "


@contextmanager
def private_service(say: Callable[[str], None]) -> Iterator[tuple[str, str]]:
    """Start or join the service, and give its URL and token."""
    # The host's name is in the path, since the computers of a cluster may share a home folder.
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    folder = state.absolute() / "flowtime" / socket.gethostname()
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        users = (folder / "users.lock").open("a+b")
    except OSError as error:
        raise FlowtimeError(f"cannot keep a private service's data in {folder}: {error}") from None
    with users:
        with _locked(folder / "door.lock"):
            fcntl.flock(users, fcntl.LOCK_SH)  # this waits for a service that is stopping
            if _is_free(folder / "keeper.lock"):
                _start(folder, say)
            url, token = _wait_for_url(folder, say), (folder / "token").read_text()
            if not (folder / "cleared").exists():
                _clear(url, token)
                (folder / "cleared").touch()
        try:
            yield url, token
        finally:
            with _locked(folder / "door.lock"):
                fcntl.flock(users, fcntl.LOCK_UN)
                # Either nobody holds it now, or the keeper does: then this was the last run.
                if _is_free(folder / "users.lock") or not _is_free(
                    folder / "users.lock", to_share=True
                ):
                    with _locked(folder / "keeper.lock"):
                        pass


def _start(folder: Path, say: Callable[[str], None]) -> None:
    beside_python = sysconfig.get_path("scripts")
    if not (program := shutil.which("flowtime", path=beside_python) or shutil.which("flowtime")):
        raise FlowtimeError(
            "only Flowtime's client is installed, so no private service can be started: give the "
            "URL of a service in FLOWTIME_URL, or install the whole `flowtime` package",
            code="no_service",
        )
    say("Starting a private Flowtime service.")
    (folder / "cleared").unlink(missing_ok=True)
    token = secrets.token_hex()  # the computer's other users can reach its port
    (folder / "token").touch(mode=0o600)
    (folder / "token").write_text(token)
    env = {name: value for name, value in os.environ.items() if not name.startswith("FLOWTIME_")}
    keeper = [sys.executable, "-I", str(Path(__file__).with_name("keeper.py")), "users.lock"]
    serve = [os.path.abspath(program), "serve", "--port", "0", "--no-worker", "--data-dir", "."]
    with _locked(folder / "keeper.lock") as lock, (folder / "service.log").open("wb") as log:
        process = subprocess.Popen(
            [*keeper, str(lock), *serve],
            cwd=folder,
            env=env | {"FLOWTIME_TOKEN": token},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()


def _wait_for_url(folder: Path, say: Callable[[str], None]) -> str:
    """Follow the service's log, and pass on its warnings, such as that it is compiling."""
    said = set()
    while True:
        has_ended = _is_free(folder / "keeper.lock")
        lines = (folder / "service.log").read_text(errors="replace").splitlines()
        if has_ended:
            raise FlowtimeError(
                f"the private service did not start: {lines[-1] if lines else 'it said nothing'} "
                f"(from {folder / 'service.log'})"
            )
        warnings = []
        for line in lines:
            with suppress(ValueError, TypeError):  # a line that is not JSON, or not yet whole
                entry = json.loads(line)
                if (message := str(entry["message"])).startswith(_SERVING):
                    return message.removeprefix(_SERVING)
                if entry["level"] != "info":
                    warnings.append(message)
        for message in warnings:
            if message not in said:
                said.add(message)
                say(message)
        time.sleep(0.05)


def _clear(url: str, token: str) -> None:
    """Free the room of runs that were killed. A new service would begin their leases again."""
    with Client(url, token=token) as client:
        for status in list(client.pools()):
            pool = client.pool(status.id)
            left = [Event("lost", assignment.id) for assignment in pool.assignments()]
            for workflow in list(pool.workflows(state="running")):
                with suppress(ConflictError):
                    pool.cancel(workflow.id)
            if left:
                pool.report(left)


@contextmanager
def _locked(path: Path) -> Iterator[int]:
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def _is_free(path: Path, to_share: bool = False) -> bool:
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if to_share else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
