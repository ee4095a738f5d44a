"""The process that stops the private service once no run uses it."""

import fcntl
import subprocess
import sys

from flowtime_client.commands import keeper
from flowtime_client.commands.private_service import _is_free, _locked
from tests.servers import wait_for

SERVICE = "trap 'touch stopping; sleep 0.3; exit' TERM; touch up; while :; do sleep 0.02; done"


def test_a_run_that_comes_while_the_service_stops_sees_that_it_has_gone(tmp_path):
    with (tmp_path / "users").open("a+b") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        with _locked(tmp_path / "own") as own:
            command = [
                sys.executable,
                "-I",
                keeper.__file__,
                "users",
                str(own),
                "sh",
                "-c",
                SERVICE,
            ]
            process = subprocess.Popen(command, cwd=tmp_path, pass_fds=[own])
        wait_for((tmp_path / "up").exists, "the service")
        assert not _is_free(tmp_path / "own")
        fcntl.flock(users, fcntl.LOCK_UN)  # as when the last run is killed
        wait_for((tmp_path / "stopping").exists, "its stop")
        fcntl.flock(users, fcntl.LOCK_SH)
        assert _is_free(tmp_path / "own")
    assert process.wait(60) == 0
