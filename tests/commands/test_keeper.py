"""The process that stops the private service once no run uses it."""

import fcntl
import subprocess
import sys

import psutil
import pytest

from flowtime_client.commands import keeper
from flowtime_client.commands.private_service import _is_free, _locked, private_service
from flowtime_client.errors import FlowtimeError
from tests.commands.trees import alive
from tests.servers import wait_for

SERVICE = "trap 'touch stopping; sleep 0.3; exit' TERM; touch up; while :; do sleep 0.02; done"


def start_keeper(folder):
    with _locked(folder / "own") as own:
        command = [sys.executable, "-I", keeper.__file__, "users", str(own), "sh", "-c", SERVICE]
        process = subprocess.Popen(command, cwd=folder, pass_fds=[own])
    wait_for((folder / "up").exists, "the service")
    return process


def test_a_run_that_comes_while_the_service_stops_sees_that_it_has_gone(tmp_path):
    with (tmp_path / "users").open("a+b") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        process = start_keeper(tmp_path)
        assert not _is_free(tmp_path / "own")
        fcntl.flock(users, fcntl.LOCK_UN)  # as when the last run is killed
        wait_for((tmp_path / "stopping").exists, "its stop")
        fcntl.flock(users, fcntl.LOCK_SH)
        assert _is_free(tmp_path / "own")
    assert process.wait(60) == 0


def test_a_killed_keeper_leaves_no_service_behind(tmp_path):
    with (tmp_path / "users").open("a+b") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        process = start_keeper(tmp_path)
        (service,) = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        wait_for(lambda: not alive([service]), "the service to end")


def test_the_client_alone_says_how_to_get_a_service(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    advice = "only Flowtime's client is installed.*FLOWTIME_URL"
    with pytest.raises(FlowtimeError, match=advice), private_service(print):
        pass
