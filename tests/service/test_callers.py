"""Callers that each own a workflow, through two API processes."""

import http.client
import json
import subprocess
import sys
import time

from tests.servers import ApiServer, RedisServer, wait_for
from tests.service.calls import SOONER, HttpPool, chain, events, independent, waiting

# Its tasks never end, and it looks for news far less often than its lease needs.
RUNNER = """
import sys
from flowtime_client import Adapter, Client, Runner, TaskSpec

class Endless(Adapter):
    def start(self, attempt): attempt.report("started")
    def stop(self, attempt): attempt.report("lost")

pool = Client(sys.argv[1]).pool(sys.argv[2])
pool.submit([TaskSpec("a", 100), TaskSpec("b", 100)], id="w", priority=1, lease=2)
Runner(pool, Endless(), workflow="w", interval=60).run()
"""


def state(pool, workflow="w"):
    return pool.get(f"/workflows/{workflow}")["state"]


def test_room_is_left_for_a_call_that_waits_in_another_process(pool, polling):
    pool.machine("m", speed=1)
    pool.submit("low", independent(2))
    [first] = pool.assign(workflow="low")
    pool.submit("w", chain(1), priority=1, lease=10)
    poll = polling(workflow="w")
    reply = pool.ask(at=1000, workflow="low", events=events("finished", first))
    assert (reply["assignments"], reply["waiting"][0]["reason"]) == ([], "busy")
    assert [one["workflow"] for one in poll.result(SOONER)["assignments"]] == ["w"]
    assert len(pool.assign(at=1011, workflow="low")) == 1
    assert state(pool) == "cancelled"


def test_a_poll_wakes_when_room_is_no_longer_left_for_another(pool, polling):
    pool.machine("m", speed=1)
    pool.submit("absent", chain(1), priority=1)
    pool.submit("w", chain(1))
    assert pool.ask(workflow="w")["ask_again_at"] == 30
    poll = polling(workflow="w")
    pool.heartbeat("m", at=30)
    assert len(poll.result(SOONER)["assignments"]) == 1


def test_a_poll_stores_the_stops_that_it_makes_for_others(pool, polling):
    pool.configure(dispatch="queue", rebalance=True).machine("slow", speed=1)
    pool.submit("queued", independent(4))
    pool.assign(workflow="queued")
    pool.submit("w", [], open=True)
    poll = polling(key="k", workflow="w")
    pool.machine("fast", speed=10)
    wait_for(lambda: pool.get()["counts"]["tasks"]["ready"], "the stops", SOONER)
    assert not poll.done()
    assert {one["reason"] for one in pool.ask(workflow="queued")["revoked"]} == {"rebalanced"}
    pool.ok("POST", "/workflows/w/tasks", {"tasks": chain(1)})
    assert [one["workflow"] for one in poll.result(SOONER)["assignments"]] == ["w"]


def test_callers_that_only_wait_still_preempt(pool, polling):
    pool.machine("m", speed=1)
    pool.submit("low", chain(1000), preemptible=True)
    [victim] = pool.assign(workflow="low")
    pool.submit("w", [], open=True, priority=1)
    low, urgent = polling(workflow="low"), polling(workflow="w")
    pool.ok("POST", "/workflows/w/tasks", {"tasks": chain(1)})
    assert low.result(SOONER)["revoked"] == [{"assignment": victim["id"], "reason": "preempted"}]
    assert pool.assign(workflow="low", events=events("lost", victim)) == []
    reply = urgent.result(SOONER)
    assert (len(reply["assignments"]), reply["revoked"]) == (1, [])


def test_an_urgent_task_names_the_stop_that_it_waits_for(pool):
    pool.machine("m", speed=1)
    pool.submit("low", chain(1000), preemptible=True)
    [victim] = pool.assign(workflow="low")
    pool.submit("w", chain(1), priority=1)
    [urgent] = pool.ask(workflow="w")["waiting"]
    assert f"the stop of low/{victim['task']} on 'm'" in urgent["detail"]
    assert pool.tasks("w")[urgent["task"]]["detail"] == urgent["detail"]


def test_a_poll_holds_the_lease_until_its_caller_has_gone(new_pool, other, other_server):
    new_pool.configure(policy="heft").submit("w", chain(1))
    caller = http.client.HTTPConnection("127.0.0.1", other_server.port)
    body = json.dumps({"wait": 30, "workflow": "w"})
    caller.request("POST", f"{new_pool.path}/assignments", body)
    wait_for(lambda: waiting(other), "the poll to wait")
    new_pool.ok("PATCH", "/workflows/w", {"lease": 0.3})
    time.sleep(1)
    assert state(new_pool) == "running"
    caller.close()
    wait_for(lambda: state(new_pool) == "cancelled", "the lease to run out", SOONER)


def test_a_runner_keeps_its_lease_and_loses_its_room_when_killed(new_pool, api_server, polling):
    new_pool.configure(policy="heft").machine("m", speed=1, slots=2)
    with subprocess.Popen([sys.executable, "-c", RUNNER, api_server.url, new_pool.name]) as runner:
        try:
            wait_for(lambda: new_pool.get()["counts"]["tasks"]["running"] == 2, "its tasks", 60)
            new_pool.submit("next", independent(2))
            poll = polling(workflow="next")
            time.sleep(3)
            assert state(new_pool) == "running" and not poll.done()
        finally:
            runner.kill()
    assert len(poll.result(SOONER)["assignments"]) == 2
    assert state(new_pool) == "cancelled"
    revoked = new_pool.ask(workflow="w")["revoked"]
    assert [one["reason"] for one in revoked] == ["workflow_cancelled"] * 2


def test_a_lease_does_not_run_while_the_service_is_away():
    lease = 3
    with RedisServer() as redis:
        with ApiServer(redis.url) as server:
            HttpPool(server, "default").submit("w", chain(1), lease=lease)
        time.sleep(lease)
        with ApiServer(redis.url) as server:
            pool = HttpPool(server, "default")
            time.sleep(0.5)
            assert state(pool) == "running"
            wait_for(lambda: state(pool) == "cancelled", "the lease to run out", SOONER)
            assert (
                'flowtime_leases_expired_total{pool="default"} 1' in pool.http.get("/metrics").text
            )
            assert "its lease ran out" in server.output()
