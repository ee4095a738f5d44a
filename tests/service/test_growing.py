"""Workflows that grow, are only observed, or are retried."""

from tests.servers import ApiServer
from tests.service.calls import HttpPool, chain, events, independent, problem_of


def add(pool, workflow, *tasks, **fields):
    return pool.ok("POST", f"/workflows/{workflow}/tasks", {"tasks": tasks, **fields})


def tell(pool, kind, task, at=None, workflow="w", **fields):
    event = {"type": kind, "workflow": workflow, "task": task, **fields}
    return pool.ok("POST", "/events", {"events": [event]}, at=at)["results"][0]


def test_an_open_workflow_ends_only_once_it_is_closed(pool):
    pool.machine("m", speed=1)
    assert pool.ok("POST", "/workflows", {"id": "w", "open": True, "type": "etl"})["tasks"] == 0
    for task in chain(10, 20):
        extent = add(pool, "w", task)
    assert extent == {"id": "w", "state": "running", "open": True, "tasks": 2, "edges": 1}
    pool.report("finished", *pool.assign(), at=10)
    pool.report("finished", *pool.assign(), at=30)
    shown = pool.get("/workflows/w")
    assert (shown["state"], shown["open"], shown["type"]) == ("running", True, "etl")
    assert add(pool, "w", open=False)["state"] == "finished"
    assert pool.get("/workflows")["workflows"][0]["type"] == "etl"
    again = pool.ok("POST", "/workflows", {"id": "w", "open": True, "type": "etl"})
    assert again["state"] == "finished"


def test_a_task_takes_only_the_fields_given_and_a_bad_one_changes_nothing(pool):
    pool.submit("w", chain(10, 20), open=True)
    add(pool, "w", {"id": "t1", "resources": {"cpu": "500m"}})
    before = pool.tasks("w")
    assert (before["t1"]["runtime"], before["t1"]["parents"]) == (20, ["t0"])
    for bad, code in (
        ({"id": "t0", "parents": ["t1"]}, "cycle"),
        ({"id": "x", "parents": ["nobody"]}, "unknown_parent"),
        ({"id": "x", "runtim": 1}, "unknown_field"),
    ):
        problem_of(
            pool.send("POST", "/workflows/w/tasks", {"tasks": [{"id": "y"}, bad]}), 422, code
        )
    assert pool.tasks("w") == before
    add(pool, "w", open=False)
    late = pool.send("POST", "/workflows/w/tasks", {"tasks": [{"id": "y"}]})
    problem_of(late, 409, "workflow_closed")


def test_yaml_and_large_files_can_be_open_and_paused(pool):
    text = "id: y\nopen: true\ntasks:\n- {id: a, paused: true}\n- {id: b, paused: false}\n"
    pool.ok("POST", "/workflows", content=text)
    pool.submit("large", [{"id": "a", "paused": True}, *independent(3000)], open=True)
    for name in ("y", "large"):
        shown = pool.get(f"/workflows/{name}", limit=2)
        assert (shown["open"], [task["paused"] for task in shown["tasks"]]) == (True, [True, False])
    problem_of(pool.send("POST", "/workflows", {"open": False}), 422, "empty_workflow")
    assert "true or false" in pool.send("POST", "/workflows", {"open": "yes"}).text


def test_waiting_tasks_say_why_and_add_up_to_the_demand(pool):
    pool.machine("m", speed=1, capacity={"cpu": 2})
    needs = {"runs": 2, "next": 1, "huge": 8, "later": 1}
    tasks = [
        {"id": id, "runtime": 10 * cpu, "resources": {"cpu": cpu}} for id, cpu in needs.items()
    ]
    tasks[-1]["paused"] = True
    pool.submit("w", tasks)
    assert [one["task"] for one in pool.assign()] == ["runs"]
    shown = pool.tasks("w")
    assert [shown[id]["reason"] for id in needs] == [None, "busy", "no_match", "paused"]
    assert "cpu" in shown["huge"]["detail"]
    assert pool.get()["demand"] == {"cpu": 9}
    add(pool, "w", {"id": "later", "paused": False})
    assert pool.get()["demand"] == {"cpu": 10}


def test_the_expected_finish_follows_the_pool(pool):
    pool.machine("m", speed=2)
    pool.submit("w", chain(10, 20), at=100)
    assert pool.get("/workflows/w")["expected_finish"] == 115
    pool.machine("m", speed=1)
    pool.submit("stuck", [{"id": "a", "requires": {"gpu": "yes"}}])
    assert [w["expected_finish"] for w in pool.get("/workflows")["workflows"]] == [130, None]
    pool.ok("DELETE", "/workflows/w")
    assert pool.get("/workflows/w")["expected_finish"] is None


def test_a_workflow_that_is_only_observed(pool, api_server):
    pool.machine("m", speed=1)
    pool.submit("w", chain(10, 20, 30))
    started = tell(pool, "started", "t0", machine="m", at=1)
    assert pool.get(f"/assignments/{started['assignment']}")["policy"] == "observed"
    assert "set aside" in tell(pool, "finished", "t0", at=11, occurred_at=500)["detail"]
    assert tell(pool, "skipped", "t1")["outcome"] == "applied"
    assert tell(pool, "finished", "t2")["outcome"] == "applied"
    shown = [(task["state"], task["machine"]) for task in pool.tasks("w").values()]
    assert shown == [("finished", "m"), ("skipped", None), ("finished", None)]
    assert tell(pool, "finished", "t2")["outcome"] == "duplicate"
    assert tell(pool, "finished", "t9") == {
        "assignment": None,
        "outcome": "unknown",
        "detail": "the workflow has no task 't9'",
    }
    metrics = api_server.http.get("/metrics").text
    assert f'flowtime_fallbacks_total{{pool="{pool.name}"}} 0.0' in metrics
    assert f'ended_total{{pool="{pool.name}",state="skipped"}} 1.0' in metrics


def test_a_declined_task_goes_elsewhere_at_no_charge(pool):
    pool.machine("a", speed=2)
    pool.machine("b", speed=1)
    pool.submit("w", chain(10))
    (second,) = pool.assign(events=events("declined", *pool.assign()))
    assert (second["machine"], pool.tasks("w")["t0"]["failures"]) == ("b", 0)


def test_a_retry_leaves_the_archive_in_every_process(pool, api_server):
    pool.configure(max_attempts=1).machine("m", speed=1)
    pool.submit("w", chain(10, 20, 30))
    pool.report("finished", *pool.assign())
    (failed,) = pool.assign()
    pool.report("failed", failed)
    with ApiServer(api_server.settings["redis_url"]) as server:
        other = HttpPool(server, pool.name)
        assert other.get(f"/assignments/{failed['id']}")["state"] == "failed"
        assert pool.ok("POST", "/workflows/w/retry")["state"] == "running"
        assert [w["state"] for w in other.get("/workflows")["workflows"]] == ["running"]
        assert other.get("/workflows", state="failed")["workflows"] == []
        for task in ("t1", "t2"):
            (again,) = pool.assign()
            assert (again["task"], pool.report("finished", again)) == (task, ["applied"])
        assert other.get(f"/assignments/{again['id']}")["state"] == "finished"
        assert [w["state"] for w in other.get("/workflows")["workflows"]] == ["finished"]
    assert pool.get()["counts"]["workflows"]["failed"] == 0


def test_the_reply_says_when_a_backoff_or_a_timeout_is_due(pool):
    pool.configure(retry_delay=10, task_timeout=100).machine("m", speed=1)
    pool.submit("w", chain(5))
    first = pool.ask()
    assert first["ask_again_at"] == 105
    reply = pool.ask(at=105)
    assert [one["reason"] for one in reply["revoked"]] == ["timeout"]
    assert (reply["waiting"][0]["reason"], reply["ask_again_at"]) == ("backoff", 115)
    assert len(pool.assign(at=115)) == 1


def test_a_machine_shows_its_health(pool):
    assert pool.machine("bad", speed=100, slots=3)["health"]["state"] == "healthy"
    pool.machine("good", speed=1, slots=3)
    pool.submit("w", independent(3))
    pool.report("failed", *pool.assign(candidates=["bad"]))
    pool.report("finished", *pool.assign(at=10), at=20)
    shown = pool.get("/machines/bad")
    assert (shown["state"], shown["health"]["state"]) == ("up", "unhealthy")
    assert shown["health"]["reason"] == "3 tasks failed here and then succeeded elsewhere"
