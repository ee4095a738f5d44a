"""Limits and `noop` tasks over HTTP."""

import json
import time

import pytest

from flowtime_formats.traces.pool_trace import decode_limits
from tests.service.calls import HttpPool

WAIT = {"id": "wait", "noop": True, "runtime": 0.5}
WAIT_THEN_RUN = [WAIT, {"id": "run", "runtime": 1, "parents": ["wait"]}]


@pytest.fixture
def pool(api_server, pool_name):
    return HttpPool(api_server, pool_name)


def test_a_pool_shows_and_traces_its_limits(pool):
    pool.configure(clock="manual", limits={"seats": 3}).machine("m", speed=1, slots=9)
    pool.submit("w", [{"id": id, "runtime": 1, "holds": {"seats": 2}} for id in "ab"])
    [waiting] = pool.ask()["waiting"]
    assert waiting["reason"] == pool.tasks("w")["b"]["reason"] == "holds"
    assert "held by w/a" in waiting["detail"] and pool.get()["held"] == {"seats": 2}
    assert decode_limits(json.dumps(pool.get("/trace"))) == {"seats": 3}
    assert "held by w/a" in json.dumps(pool.get("/overview/workflows/w"))


def test_a_manual_clock_is_told_when_to_ask_again(pool):
    pool.configure(clock="manual").machine("m", speed=1)
    pool.submit("w", WAIT_THEN_RUN, at=1)
    shown = pool.tasks("w")["wait"]
    assert (shown["reason"], shown["runtime"], shown["noop"]) == ("noop", 0.5, True)
    assert "it finishes in 0.5 s" in json.dumps(pool.get("/overview/workflows/w"))
    assert pool.ask()["ask_again_at"] == 1.5
    assert [one["task"] for one in pool.assign(at=1.5)] == ["run"]
    for path in ("/graph", "/overview", "/overview/workflows/w", "/trace"):
        pool.get(path)


def test_a_call_at_ask_again_at_gets_what_follows(pool):
    pool.configure().machine("m", speed=1, slots=9)
    for id in "abc":
        pool.submit(id, WAIT_THEN_RUN)
        if not (reply := pool.ask())["assignments"]:
            time.sleep(max(0.0, reply["ask_again_at"] + 0.001 - time.time()))
            reply = pool.ask()
        assert [one["workflow"] for one in reply["assignments"]] == [id]


def test_a_waiting_poll_is_woken(pool):
    pool.configure().machine("m", speed=1)
    pool.submit("w", WAIT_THEN_RUN)
    began = time.monotonic()
    assert [one["task"] for one in pool.assign(wait=30)] == ["run"]
    assert time.monotonic() - began < 29  # At its end, a poll would ask once more anyway.


def test_a_workflow_of_noops_finishes_with_no_machine_and_no_call(pool):
    pool.configure()
    assert pool.submit("now", [{"id": "a", "noop": True}])["state"] == "finished"
    pool.submit("later", [WAIT])
    deadline = time.monotonic() + 30
    while (shown := pool.get("/workflows/later"))["state"] == "running":
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert shown["flowtime"] == pytest.approx(0.5, abs=1e-5)
    assert [one["state"] for one in pool.get("/workflows")["workflows"]] == ["finished"] * 2
