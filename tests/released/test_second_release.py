"""What the second release stored opens whole, with its settings. Only public routes are used."""

import json
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.released.test_data_folder import lasting, without_added_fields
from tests.servers import FLOWTIME, ApiServer
from tests.service.calls import HttpPool, events

SAMPLES = Path(__file__).with_name("samples") / "second"
with zipfile.ZipFile(SAMPLES / "service.zip") as _archive:
    REPLIES = json.loads(_archive.read("replies.json"))
RUNS = json.loads((SAMPLES / "simulations.json").read_text())
ENDINGS = {
    "default": {"finished": 3, "failed": 0, "cancelled": 0},
    "plain": {"finished": 3, "failed": 0, "cancelled": 0},
    "cluster": {"finished": 4, "failed": 2, "cancelled": 1},
    "lessons": {"finished": 20, "failed": 0, "cancelled": 0},
}


def service_on_the_sample():
    server = ApiServer(checkpoint_every=16)
    with zipfile.ZipFile(SAMPLES / "service.zip") as archive:
        archive.extractall(server.folder)
    return server


@pytest.fixture(scope="module")
def server():
    with service_on_the_sample() as server:
        yield server


def stored_part(reply):
    """Leave out explanations and workflows' forecasts, which each read works out afresh."""
    if isinstance(reply, list):
        return [stored_part(item) for item in reply]
    if not isinstance(reply, dict):
        return reply
    forecast = {"expected_finish", "latest_finish", "guessed_runtimes"}
    fresh = {"reason", "detail"} | (forecast if "submitted_at" in reply else set())
    return {name: stored_part(value) for name, value in reply.items() if name not in fresh}


def check_reads(http, replies):
    for url, reply in replies.items():
        expected = stored_part(lasting(reply))
        assert without_added_fields(http.get(url).json(), expected) == expected, url


def test_every_read_answers_as_it_did(server):
    check_reads(server.http, REPLIES)


@pytest.mark.parametrize("name", ["default", "plain", "lessons"])
def test_a_pool_keeps_the_defaults_of_its_day_through_a_change(server, name):
    pool = HttpPool(server, name)
    changed = pool.ok("PUT", "", {"max_attempts": 4})
    pool.configure(max_attempts=3)
    kept = (changed["dispatch"], changed["retry_delay"], changed["max_losses"])
    assert kept == ("queue", None, None)


def test_a_new_pool_beside_them_has_the_new_defaults(server):
    made = HttpPool(server, "new").ok("PUT", "", {})
    assert (made["dispatch"], made["retry_delay"], made["max_losses"]) == ("hold", 10, 5)


def finish_open_work(pool):
    running, at = pool.get("/assignments")["assignments"], None
    while running or pool.get()["counts"]["workflows"]["running"]:
        reply = pool.ask(at, events=events("finished", *running))
        assert {result["outcome"] for result in reply["results"]} <= {"applied"}
        running = reply["assignments"]
        at = None if running else reply["ask_again_at"]
        if not (running or at):
            return


def test_the_open_work_goes_on_and_outlasts_a_restart():
    with service_on_the_sample() as server:
        grown = [{"id": "guess", "paused": False}, {"id": "last", "parents": ["guess"]}]
        cluster = HttpPool(server, "cluster")
        cluster.ok("POST", "/workflows/open/tasks", {"tasks": grown, "open": False})
        after = {}
        for name, endings in ENDINGS.items():
            pool = HttpPool(server, name)
            finish_open_work(pool)
            assert pool.get()["counts"]["workflows"] == {"running": 0, **endings}, name
            after |= {pool.path + part: pool.get(part) for part in ("", "/machines", "/workflows")}
        server.stop()
        server.start()
        check_reads(server.http, after)

        cluster.ok("POST", "/workflows/failed/retry")
        finish_open_work(cluster)
        assert cluster.get("/workflows/failed")["state"] == "finished"


@pytest.mark.parametrize("name", RUNS)
def test_its_trace_and_its_model_give_what_they_gave(name):
    command = [*FLOWTIME, "simulate", *RUNS[name]["options"].split(), "--json"]
    result = json.loads(subprocess.check_output(command, cwd=SAMPLES))
    for field in ("flowtimes", "lower_bound", "decisions_by_policy"):
        assert result[field] == pytest.approx(RUNS[name]["result"][field]), field
