"""Calls for assignments that wait."""

import http.client
import json

import pytest

from flowtime_client.api.assignments import AssignReply, AssignRequest
from flowtime_service.polls import _Poll
from tests.core import pools
from tests.core.pools import Driver
from tests.servers import wait_for
from tests.service.calls import SOONER, chain, events, independent, problem_of, waiting


def test_polls_get_another_processs_tasks_in_turn(pool, polling):
    pool.machine("m", speed=1, slots=2)
    polls = [polling(limit=1) for _ in range(3)]
    pool.submit("w", independent(2))
    assert [len(poll.result(SOONER)["assignments"]) for poll in polls[:2]] == [1, 1]
    assert not polls[2].done()
    pool.ok("DELETE", "/workflows/w")
    assert len(polls[2].result(SOONER)["revoked"]) == 2


def test_a_poll_that_finds_nothing_keeps_no_other_machines_waiting(pool, polling):
    pool.machine("plain", speed=1)
    pool.machine("gpu", speed=1, labels={"gpu": "yes"})
    plain, gpu = polling(candidates=["plain"]), polling(candidates=["gpu"])
    pool.submit("w", [{"id": "a", "requires": {"gpu": "yes"}}])
    assert gpu.result(SOONER)["assignments"][0]["machine"] == "gpu"
    pool.ok("DELETE", force=True)
    with pytest.raises(AssertionError, match="pool_not_found"):
        plain.result(SOONER)


def test_a_poll_applies_its_events_once_and_a_repeat_gets_its_reply(pool, polling):
    pool.machine("m", speed=1)
    pool.submit("first", chain(1))
    body = {"events": events("finished", *pool.assign())}
    poll = polling(key="k", **body)
    assert pool.get("/workflows/first")["state"] == "finished"
    pool.submit("second", chain(1))
    reply = poll.result(SOONER)
    assert (reply["results"][0]["outcome"], len(reply["assignments"])) == ("applied", 1)
    assert pool.ok("POST", "/assignments", {"wait": 30, **body}, key="k") == reply


def test_a_poll_wakes_for_a_timeout_and_for_a_backoff(new_pool, polling):
    new_pool.configure(policy="heft", task_timeout=0.3, retry_delay=0.3).machine("m", speed=1)
    new_pool.submit("w", chain(0.1))
    new_pool.assign()
    assert polling().result(SOONER)["revoked"][0]["reason"] == "timeout"
    assert polling().result(SOONER)["assignments"][0]["attempt"] == 2


def test_a_poll_wakes_when_a_failed_tasks_delay_ends(new_pool, polling):
    new_pool.configure(policy="heft", retry_delay=1).machine("m", speed=1)
    new_pool.submit("w", chain(1))
    new_pool.report("failed", *new_pool.assign())
    assert polling().result(SOONER)["assignments"][0]["attempt"] == 2


def test_a_caller_that_has_gone_takes_nothing(pool, other, other_server):
    pool.machine("m", speed=1)
    caller = http.client.HTTPConnection("127.0.0.1", other_server.port)
    caller.request("POST", f"{pool.path}/assignments", json.dumps({"wait": 30}))
    wait_for(lambda: waiting(other), "the poll to wait")
    caller.close()
    wait_for(lambda: not waiting(other), "the poll to end", SOONER)
    pool.submit("w", chain(1))
    assert len(other.assign()) == 1


def test_a_wait_ends_empty_and_is_bounded(pool):
    pool.submit("w", chain(1))
    assert pool.ask(wait=0.05)["waiting"][0]["reason"] == "no_machine"
    for body in ({"wait": 31}, {"wait": 1, "dry_run": True}):
        assert "wait" in problem_of(pool.send("POST", "/assignments", body), 422, "invalid_input")


def test_shutting_down_answers_the_polls(pool, polling, other_server):
    poll = polling()
    other_server.stop()
    assert poll.result()["assignments"] == []
    assert "Traceback" not in other_server.output()


def test_a_poll_is_asked_for_only_if_a_machine_of_its_own_could_start_a_task():
    driver = Driver({"a": 1, "b": 1, "c": 1})
    driver.do("put_machine", "c", labels={"gpu": "yes"})
    driver.submit(pools.independent(1), "empty", is_open=True)
    driver.report("finished", *driver.assign())
    driver.submit(pools.independent(2, requires={"gpu": "yes"}))

    def is_asked(**body):
        poll = _Poll(AssignRequest(**body), None, AssignReply([], [], [], [], 0, None), None)
        return poll.may_have_news(driver.pool, *driver.policy.prospects(driver.pool))

    assert [is_asked(candidates=[id]) for id in "abc"] == [False, False, True]
    assert [is_asked(workflow=id) for id in ("w", "empty")] == [True, False]
    driver.assign()
    assert not is_asked() and not is_asked(workflow="w")
    assert is_asked(workflow="w", task="t0")
    driver.do("cancel", "w")
    assert is_asked(workflow="w") and not is_asked(workflow="empty")
