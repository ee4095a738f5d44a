from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.calls import chain, events, independent, problem_of


def test_a_completion_costs_one_round_trip(pool):
    pool.machine("slow", speed=1)
    pool.machine("fast", speed=4)
    pool.submit("w", chain(8, 4))
    (first,) = pool.assign(at=10)
    assert first == {
        "id": first["id"],
        "workflow": "w",
        "task": "t0",
        "attempt": 1,
        "machine": "fast",
        "state": "assigned",
        "replaces": None,
        "expected_start": 10,
        "expected_finish": 12,
        "policy": "heft",
        "model": None,
    }
    reply = pool.ask(events=events("finished", first), at=13)
    assert reply["results"] == [{"assignment": first["id"], "outcome": "applied"}]
    assert [(a["task"], a["expected_finish"]) for a in reply["assignments"]] == [("t1", 14)]


def test_the_default_policy_is_the_shipped_actor(new_pool):
    new_pool.configure().machine("m", speed=1)
    new_pool.submit("w", chain(1))
    (assignment,) = new_pool.assign()
    assert assignment["policy"] == "actor"
    assert assignment["model"]


def test_a_dry_run_explains_and_stores_nothing(pool):
    pool.machine("slow", speed=1)
    pool.machine("fast", speed=4)
    pool.submit("w", chain(8, 4))
    (first,) = pool.assign()
    before = pool.get(), pool.get("/graph")
    body = {"events": events("finished", first), "dry_run": True, "explain": True}
    (planned,) = pool.ok("POST", "/assignments", body, at=2, key="k")["assignments"]
    assert (planned["id"], planned["task"]) == (None, "t1")
    assert [(c["machine"], c["expected_finish"]) for c in planned["explain"]] == [
        ("fast", 3),
        ("slow", 6),
    ]
    assert (pool.get(), pool.get("/graph")) == before
    assert pool.send("POST", "/assignments", key="k").status_code == 200


def test_one_task_asked_for_again_gives_its_open_assignment(pool):
    pool.machine("m", speed=1)
    pool.submit("w", independent(3))
    first = pool.assign(workflow="w", task="t1")
    assert [a["task"] for a in first] == ["t1"]
    assert pool.assign(workflow="w", task="t1") == first


def test_a_refusal_undoes_the_reports_that_came_with_it(pool):
    pool.machine("m", speed=1)
    pool.submit("w", chain(1, 1))
    body = {"events": events("finished", *pool.assign()), "workflow": "w", "task": "ghost"}
    problem_of(pool.send("POST", "/assignments", body, at=5), 404, "task_not_found")
    assert (pool.tasks("w")["t0"]["state"], pool.get()["now"]) == ("assigned", 0)


def test_waiting_says_why(pool):
    def reasons(**body):
        reply = pool.ask(**body)
        return (
            {w["reason"] for w in reply["waiting"]},
            len(reply["waiting"]),
            reply["waiting_total"],
        )

    pool.submit("w", independent(150))
    assert reasons() == ({"no_machine"}, 100, 150)
    pool.configure(dispatch="queue").machine("m", speed=1)
    assert reasons(candidates=["other"]) == ({"no_match"}, 100, 150)
    assert reasons(limit=100) == ({"limit"}, 50, 50)
    pool.configure(dispatch="hold")
    assert reasons() == ({"busy"}, 50, 50)


def test_open_assignments_are_listed_in_queue_order(pool):
    pool.configure(dispatch="queue").machine("a", speed=1)
    pool.machine("b", speed=1)
    pool.submit("v", independent(4))
    pool.submit("w", independent(3))
    done, *still_open = pool.assign()
    pool.report("finished", done)

    def listed(**query):
        return [a for page in pool.pages("/assignments", "assignments", **query) for a in page]

    on_a = [a for a in still_open if a["machine"] == "a"]
    assert listed(limit=4) == still_open
    assert listed(machine="a") == on_a == pool.heartbeat("a")["assignments"]
    assert listed(machine="a", workflow="w") == [a for a in on_a if a["workflow"] == "w"]
    assert pool.get(f"/assignments/{done['id']}") == done | {"state": "finished"}
    problem_of(pool.send("GET", "/assignments/ghost"), 404, "assignment_not_found")


def test_no_outcome_fails_the_batch(pool):
    pool.machine("m", speed=1)
    pool.submit("w", chain(1))
    (only,) = pool.assign()
    batch = events("finished", {"id": "ghost"}, only, only) + events("failed", only)
    results = pool.ok("POST", "/events", {"events": batch})["results"]
    assert [r["outcome"] for r in results] == ["unknown", "applied", "duplicate", "stale"]
    assert pool.report("finished", only) + pool.report("lost", only) == ["duplicate", "stale"]


def test_concurrent_callers_never_share_a_task(pool):
    pool.machine("m", speed=1, slots=120)
    pool.submit("w", independent(120))
    with ThreadPoolExecutor(12) as threads:
        replies = list(threads.map(lambda _: pool.assign(limit=2), range(70)))
    assert sorted(a["task"] for reply in replies for a in reply) == sorted(pool.tasks("w"))


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
def test_a_large_limit_is_met(pool, dispatch):
    pool.configure(dispatch=dispatch).machine("m", speed=1, slots=1000)
    pool.submit("w", independent(700))
    reply = pool.ask(limit=600)
    assert [one["task"] for one in reply["assignments"]] == [f"t{n}" for n in range(600)]
    assert (reply["waiting_total"], reply["waiting"][0]["reason"]) == (100, "limit")
    assert len(pool.assign(limit=10**6)) == 100


def test_a_batch_of_reports_is_taken_in_the_order_that_they_occurred(pool):
    pool.configure(dispatch="queue").machine("m", speed=1)
    pool.submit("w", independent(3))
    a, b, c = pool.assign()
    batch = [("finished", b, 200), ("finished", c, 300), ("finished", a, 100), ("started", a, 40)]
    batch.append(("failed", c, 250))
    reports = [
        {"type": type, "assignment": one["id"], "occurred_at": at} for type, one, at in batch
    ]
    results = pool.ok("POST", "/events", {"events": reports}, at=400)["results"]
    assert [one["outcome"] for one in results] == ["applied"] * 4 + ["stale"]
    spans = [(task["started_at"], task["finished_at"]) for task in pool.tasks("w").values()]
    assert spans == [(40, 100), (100, 200), (200, 300)]
