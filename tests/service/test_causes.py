"""A failure's `cause`, `detail` and `pause`, and requests that change between attempts."""

import pytest

from tests.service.calls import problem_of

GI = 2**30


def needing(memory, count=1, **fields):
    return [
        {"id": f"t{n}", "runtime": 10, "resources": {"cpu": 1, "memory": memory * GI}, **fields}
        for n in range(count)
    ]


def add_machine(pool, name, memory, **fields):
    pool.machine(name, speed=1, capacity={"cpu": 4, "memory": memory * GI}, **fields)


def fail(pool, *assignments, at=None, **fields):
    events = [{"type": "failed", "assignment": one["id"], **fields} for one in assignments]
    return pool.ok("POST", "/events", {"events": events}, at=at)["results"]


def change(pool, **fields):
    return pool.send("POST", "/workflows/w/tasks", {"tasks": [{"id": "t0", **fields}]})


def memory_of(assignments):
    return [one["resources"]["memory"] / GI for one in assignments]


@pytest.fixture
def pool(pool):
    return pool.configure(retry_delay=None)


def test_cause_and_detail_are_kept_with_the_attempt(pool):
    add_machine(pool, "m", 8)
    pool.submit("w", needing(1, max_attempts=1))
    [first] = pool.assign()
    detail = "<b>é</b>".ljust(1023, ".")
    fail(pool, first, cause="task", detail=detail)
    shown = pool.get(f"/assignments/{first['id']}")
    assert (shown["cause"], shown["detail"]) == ("task", detail)
    failure = {"assignment": first["id"], "machine": "m", "cause": "task", "detail": detail}
    assert pool.tasks("w")["t0"]["last_failure"] == failure
    assert pool.get()["counts"]["failures"] == {"task": 1}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"type": "failed", "detail": "é" * 513}, "1,026 bytes"),
        ({"type": "failed", "cause": "gremlins"}, "gremlins"),
        ({"type": "finished", "cause": "task"}, "only `failed`"),
        ({"type": "lost", "pause": True}, "only `failed`"),
    ],
)
def test_a_bad_report_is_refused_with_its_batch(pool, fields, words):
    add_machine(pool, "m", 8)
    pool.submit("w", needing(1))
    [first] = pool.assign()
    events = [{"assignment": first["id"], **one} for one in ({"type": "started"}, fields)]
    refusal = pool.send("POST", "/events", {"events": events})
    assert words in problem_of(refusal, 422, "invalid_input")
    assert pool.tasks("w")["t0"]["state"] == "assigned"


@pytest.mark.parametrize(
    ("asked", "largest", "booked"),
    [(1, 64, [1, 2, 4, 8]), (3, 10, [3, 6, 10, 10]), (5, 5, [5, 5, 5, 5])],
)
def test_out_of_memory_doubles_up_to_the_largest_eligible_machine(pool, asked, largest, booked):
    add_machine(pool, "small", asked)
    add_machine(pool, "large", largest + 1, occupied={"memory": GI})
    add_machine(pool, "tainted", 1000, taints=["other"])
    add_machine(pool, "gone", 1000, state="down")
    pool.submit("w", needing(asked, max_attempts=4))
    attempts = []
    for number in range(4):
        attempts += pool.assign(at=1000 * number)
        fail(pool, attempts[-1], cause="out_of_memory")
    assert memory_of(attempts) == booked
    assert pool.get("/workflows/w")["state"] == "failed"


def test_a_task_with_no_memory_request_is_only_charged(pool):
    add_machine(pool, "m", 8)
    pool.submit("w", [{"id": "t0", "resources": {"cpu": 2}}])
    fail(pool, *pool.assign(), cause="out_of_memory")
    task = pool.tasks("w")["t0"]
    assert (task["resources"], task["failures"]) == ({"cpu": 2}, 1)


@pytest.mark.parametrize("cause", ["out_of_memory", "task"])
@pytest.mark.parametrize(("tasks", "machines"), [(12, 4), (40, 10)])
def test_tasks_at_fault_set_no_machine_aside(pool, cause, tasks, machines):
    for number in range(machines):
        add_machine(pool, f"m{number}", 64)
    pool.submit("w", needing(1, tasks))
    fail(pool, *pool.assign(), cause=cause, at=5)
    assert {one["health"]["state"] for one in pool.get("/machines")["machines"]} == {"healthy"}
    assert pool.report("finished", *pool.assign(at=1000), at=1010) == ["applied"] * tasks
    assert {one["health"]["state"] for one in pool.get("/machines")["machines"]} == {"healthy"}


def test_a_paused_failure_waits_for_its_engine(pool):
    pool.configure(retry_delay=500)
    add_machine(pool, "m", 8)
    pool.submit("w", needing(1, max_attempts=1))
    pool.assign()
    by_name = {"type": "failed", "workflow": "w", "task": "t0"}
    report = by_name | {"cause": "out_of_memory", "pause": True}
    reply = pool.ask(events=[report, report])
    assert [one["outcome"] for one in reply["results"]] == ["applied", "duplicate"]
    assert (reply["assignments"], reply["waiting"][0]["reason"]) == ([], "paused")
    assert pool.tasks("w")["t0"]["resources"]["memory"] == 2 * GI
    assert change(pool, resources={"memory": "3Gi"}, paused=False).is_success
    again = pool.assign()
    assert memory_of(again) == [3]
    fail(pool, *again)
    assert pool.get("/workflows/w")["state"] == "failed"


@pytest.mark.parametrize("ending", ["task", "out_of_memory", "machine_down", "cancel"])
def test_a_request_that_changes_during_an_attempt_is_for_the_next(pool, ending):
    add_machine(pool, "m", 8)
    pool.submit("w", needing(1))
    [first] = pool.assign()
    pool.report("started", first)
    assert change(pool, resources={"memory": "7Gi"}).is_success
    assert pool.tasks("w")["t0"]["resources"] == {"memory": 7 * GI}
    assert pool.get("/machines/m")["free"]["memory"] == 7 * GI
    assert "only its `resources`" in problem_of(change(pool, runtime=3), 409, "task_not_waiting")
    if ending == "machine_down":
        pool.machine("m", state="down")
        pool.machine("m", state="up")
    elif ending == "cancel":
        pool.ok("DELETE", "/workflows/w")
        pool.ok("POST", "/workflows/w/retry")
    else:
        fail(pool, first, cause=ending)
    assert memory_of(pool.assign(at=1000)) == [7]


def test_a_retry_doubles_memory_unless_it_gives_a_request(pool):
    add_machine(pool, "m", 64)
    pool.submit("w", needing(2, count=2, max_attempts=1))
    fail(pool, *pool.assign(), cause="out_of_memory")
    bad = pool.send("POST", "/workflows/w/retry", {"tasks": [{"id": "typo"}]})
    assert "typo" in problem_of(bad, 409, "workflow_closed")
    assert pool.get("/workflows/w")["state"] == "failed"
    pool.ok("POST", "/workflows/w/retry", {"tasks": [{"id": "t1", "resources": {"memory": "9Gi"}}]})
    pool.ok("DELETE", "/workflows/w")
    pool.ok("POST", "/workflows/w/retry")
    assert sorted(memory_of(pool.assign())) == [4, 9]


def test_the_page_tells_each_attempt_s_cause(pool):
    add_machine(pool, "m", 8)
    pool.submit("w", needing(1))
    fail(pool, *pool.assign(), cause="out_of_memory", detail="exit 137")
    fail(pool, *pool.assign(at=1000), detail="no idea")
    attempts = pool.get("/overview/workflows/w", task="t0")["task"]["attempts"]
    told = ["it ran out of memory: exit 137", "it was reported as failed: no idea"]
    assert [one["why"] for one in attempts] == told
