"""Machines that vanish and tasks that fail, as an orchestrator meets them."""

import time

from flowtime_service.heartbeats import Presence
from tests.servers import wait_for
from tests.service.calls import chain, events, independent


def revoked(reason, *assignments):
    return [{"assignment": assignment["id"], "reason": reason} for assignment in assignments]


def test_a_report_from_before_a_machine_was_registered_again_is_stale(pool):
    pool.machine("m", speed=1)
    pool.submit("w", chain(10))
    (old,) = pool.assign()
    assert pool.ok("DELETE", "/machines/m")["revoked"] == revoked("machine_deleted", old)
    pool.machine("m", speed=1)
    (new,) = pool.assign()
    assert (new["machine"], new["replaces"]) == ("m", old["id"])
    assert pool.report("finished", old) == ["stale"]
    assert pool.tasks("w")["t0"]["state"] == "assigned"


def test_a_late_failure_does_not_touch_the_task_that_moved(pool):
    pool.configure(max_attempts=1).machine("first", speed=2)
    pool.machine("second", speed=1)
    pool.submit("w", chain(10))
    (old,) = pool.assign()
    assert pool.machine("first", state="down")["revoked"] == revoked("machine_down", old)
    (new,) = pool.assign()
    assert pool.report("failed", old) == ["stale"]
    assert pool.get("/assignments")["assignments"] == [new]
    assert pool.report("finished", new, at=10) == ["applied"]
    assert pool.get("/workflows/w")["state"] == "finished"


def test_losing_a_machine_five_times_charges_no_task(pool):
    pool.configure(max_attempts=1, dispatch="queue", max_losses=None).submit("w", independent(101))
    for _ in range(5):
        pool.machine("m", speed=1, state="up")
        pool.report("started", pool.assign()[0])
        assert len(pool.machine("m", state="down")["revoked"]) == 101
    assert {(t["state"], t["failures"]) for t in pool.tasks("w").values()} == {("ready", 0)}
    pool.machine("m", state="up")
    pool.report("finished", *pool.assign())
    assert pool.get("/workflows/w")["state"] == "finished"


def test_a_retry_prefers_another_machine_but_takes_the_only_eligible_one(pool):
    pool.machine("gpu", speed=8, slots=2, labels={"gpu": "yes"})
    pool.machine("plain", speed=1)
    pool.submit("w", [{"id": "bound", "runtime": 1, "requires": {"gpu": "yes"}}, *chain(1)])
    first = pool.assign()
    assert {a["machine"] for a in first} == {"gpu"}
    assert pool.assign(events=events("failed", *first)) == []
    retries = pool.assign(at=10)
    assert {(a["task"], a["machine"], a["attempt"]) for a in retries} == {
        ("bound", "gpu", 2),
        ("t0", "plain", 2),
    }


def test_a_heartbeat_does_not_undo_a_drain(pool):
    pool.machine("m", speed=1)
    pool.submit("w", independent(2))
    kept = pool.assign(limit=1)
    assert pool.machine("m", state="draining")["revoked"] == []
    assert pool.heartbeat("m") == {"state": "draining", "assignments": kept}
    assert pool.assign() == []


def test_a_task_that_fails_for_good_cancels_the_rest_if_asked(pool):
    pool.configure(max_attempts=1, dispatch="queue").machine("m", speed=1)
    pool.submit("w", independent(2), on_failure="cancel")
    failing, other = pool.assign()
    reply = pool.ok("POST", "/events", {"events": events("failed", failing)})
    assert reply["revoked"] == revoked("workflow_failed", other)
    assert pool.get("/workflows/w")["state"] == "failed"
    assert pool.report("finished", other) == ["stale"]


def test_a_cancelled_task_keeps_its_slot_until_it_is_reported(pool):
    pool.configure(dispatch="hold").machine("m", speed=1)
    pool.submit("v", chain(10))
    (running,) = pool.assign()
    pool.report("started", running)
    assert pool.ok("DELETE", "/workflows/v")["revoked"] == revoked("workflow_cancelled", running)
    pool.submit("w", chain(1))
    assert pool.assign() == []
    assert pool.get("/graph")["machine_order_edges"] == []
    reply = pool.ask(events=events("finished", running))
    assert (reply["results"][0]["outcome"], len(reply["assignments"])) == ("stale", 1)


def test_silence_on_a_manual_clock_moves_the_task(pool):
    pool.configure(heartbeat_timeout=30).machine("silent", speed=2)
    pool.machine("alive", speed=1)
    pool.submit("w", chain(100))
    (old,) = pool.assign()
    pool.heartbeat("alive", at=20)
    pool.heartbeat("alive", at=40)
    reply = pool.ask()
    assert reply["revoked"] == revoked("heartbeat_timeout", old)
    assert [a["machine"] for a in reply["assignments"]] == ["alive"]
    assert pool.heartbeat("silent")["state"] == "down"


def test_silence_on_the_wall_clock_is_found_with_no_write(new_pool):
    pool = new_pool.configure(policy="heft")
    pool.machine("m", speed=1)
    pool.submit("w", chain(100))
    (old,) = pool.assign()
    began = time.time()
    pool.configure(heartbeat_timeout=0.5)
    wait_for(lambda: pool.machine_states() == {"m": "down"}, "the sweep", 30)
    assert time.time() - began > 0.5
    assert pool.ask()["revoked"] == revoked("heartbeat_timeout", old)
    assert pool.ask()["revoked"] == []


def test_only_a_stall_that_matters_to_the_timeout_excuses_silence():
    presence = Presence()
    for now in (1000, 1000.2, 1005.2, 1005.4):
        presence.note_present(now)
    assert (presence.awake_since(10), presence.awake_since(60)) == (1005.2, 1000)
    presence.note_outage()
    presence.note_present(1005.6)
    assert presence.awake_since(60) == 1005.6


def test_the_orchestrator_hears_of_what_an_operator_withdrew(pool):
    pool.machine("m", speed=1)
    pool.submit("w", chain(10))
    (first,) = pool.assign()
    pool.machine("m", state="down")
    pool.machine("m", state="up")
    reply = pool.ask()
    assert reply["revoked"] == revoked("machine_down", first)
    pool.ok("DELETE", "/workflows/w")
    assert pool.ask()["revoked"] == revoked("workflow_cancelled", *reply["assignments"])
    assert pool.ask()["revoked"] == []


def test_a_cancelled_task_shows_when_it_has_given_up_its_slot(pool):
    pool.machine("m", speed=1)
    pool.submit("w", chain(10))
    (running,) = pool.assign()
    pool.report("started", running)
    pool.ok("DELETE", "/workflows/w")
    assert pool.get(f"/assignments/{running['id']}")["state"] == "cancelled"
    assert pool.report("lost", running) == ["stale"]
    assert pool.get(f"/assignments/{running['id']}")["state"] == "revoked"


def test_a_shorter_timeout_gives_machines_time_to_keep_to_it(pool):
    pool.configure(heartbeat_timeout=600).machine("m", speed=1)
    pool.ok("PUT", "", {"heartbeat_timeout": 2}, at=100)
    pool.ask(at=101)
    assert pool.machine_states() == {"m": "up"}
    pool.ask(at=103)
    assert pool.machine_states() == {"m": "down"}
