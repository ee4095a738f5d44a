"""What a pool keeps of a workflow: its first content, its cost, and for how long."""

import json

import pytest

from tests.service.calls import independent, problem_of

HOUR, DAY = 3600, 86_400


@pytest.mark.parametrize("count", [1, 3000])  # a large file is read in another process
def test_a_repeat_with_another_open_or_paused_is_refused(pool, count):
    tasks = independent(count)
    paused = [tasks[0] | {"paused": True}, *tasks[1:]]
    bodies = [{"tasks": each, "open": flag} for each in (tasks, paused) for flag in (False, True)]
    for number, first in enumerate(bodies):
        id = f"w{number}"
        pool.ok("POST", "/workflows", first, id=id)
        # A repeat is compared with the submission, and not with what has happened since.
        changes = {"tasks": [{"id": "t0", "paused": False}], "open": False}
        pool.ok("POST", f"/workflows/{id}/tasks", changes)
        if number % 2:
            pool.ok("DELETE", f"/workflows/{id}")
        statuses = [pool.send("POST", "/workflows", body, id=id).status_code for body in bodies]
        assert statuses == [200 if body is first else 409 for body in bodies]


@pytest.mark.parametrize("count", [1, 3000])
@pytest.mark.parametrize("request_", [{"cores": 4}, {"memoryInBytes": 2**30}])
def test_a_repeat_with_requests_added_to_a_file_is_refused(pool, count, request_):
    def send(fields):
        tasks = [{"name": f"t{n}", "runtime": 1, **fields} for n in range(count)]
        file = json.dumps({"schemaVersion": "1.4", "workflow": {"tasks": tasks}})
        return pool.send("POST", "/workflows", content=file, id="w")

    assert [send({}).status_code for _ in range(2)] == [201, 200]
    problem_of(send(request_), 409, "workflow_exists")


@pytest.mark.parametrize(("count", "hours"), [(1, 1), (3, 5)])
@pytest.mark.parametrize("ending", ["cancelled", "failed"])
@pytest.mark.parametrize("afterwards", ["nothing", "reported", "machine_down"])
def test_a_withdrawn_task_is_paid_for_until_then(pool, count, hours, ending, afterwards):
    pool.configure(max_attempts=1)
    for number in range(count):
        pool.machine(f"m{number}", speed=1, price=10)
    bad = {"id": "bad", "paused": True}
    pool.submit("w", [*independent(count, DAY), bad], on_failure="cancel")
    pool.report("started", *(running := pool.assign()))

    def costs():
        workflow = pool.get("/workflows/w")
        return [workflow["cost"], sum(t["cost"] for t in workflow["tasks"]), pool.get()["cost"]]

    if ending == "cancelled":
        pool.ok("DELETE", "/workflows/w", at=hours * HOUR)
    else:
        pool.ask(at=hours * HOUR, events=[{"type": "failed", "workflow": "w", "task": "bad"}])
    assert costs() == pytest.approx([10 * count * hours] * 3)
    if afterwards == "reported":
        pool.report("lost", *running, at=DAY)
    elif afterwards == "machine_down":
        pool.machine("m0", state="down", at=DAY)
    pool.ok("POST", "/workflows/w/retry", at=hours * HOUR + DAY)
    assert costs() == pytest.approx([10 * count * hours] * 3)


@pytest.mark.parametrize(("retention", "quiet"), [(7 * DAY, 8 * DAY), (60, 1000)])
@pytest.mark.parametrize("ending", ["closed", "reported late"])
def test_retention_counts_from_the_call_that_ended_it(pool, retention, quiet, ending):
    pool.configure(retention=retention).machine("m", speed=1)
    pool.submit("w", independent(1), open=ending == "closed")
    [task] = pool.assign()
    finished = {"type": "finished", "assignment": task["id"], "occurred_at": 10}
    if ending == "closed":
        pool.ask(at=10, events=[finished])
        pool.ok("POST", "/workflows/w/tasks", {"open": False}, at=quiet)
    else:
        pool.ask(at=quiet, events=[finished])
    pool.ask(at=quiet + retention - 1)
    assert pool.get("/workflows/w")["flowtime"] == 10
    assert [one["id"] for one in pool.get("/workflows")["workflows"]] == ["w"]
    assert pool.get("/overview")["counts"]["finished"] == 1
    pool.ask(at=quiet + retention + 1)
    problem_of(pool.send("GET", "/workflows/w"), 404, "workflow_not_found")


@pytest.mark.parametrize(("count", "capacity"), [(11, 1e15), (60, 1e15), (19, 5e14), (20, 1)])
def test_observed_starts_overfill_a_machine_by_any_amount(pool, count, capacity):
    pool.machine("m", speed=1, capacity={"disk": capacity, "cpu": 1})
    pool.submit("w", [task | {"resources": {"disk": 1e15}} for task in independent(count)])
    names = [{"workflow": "w", "task": f"t{n}"} for n in range(count)]
    pool.ask(events=[{"type": "started", "machine": "m", **name} for name in names])
    needs = {"disk": {"disk": capacity}, "more": {"disk": capacity}, "cpu": {"cpu": 1}}
    pool.submit("next", [{"id": id, "runtime": 9, "resources": needs[id]} for id in needs])
    assert [one["task"] for one in pool.assign()] == ["cpu"]
    assert pool.get("/machines/m")["free"] == {"disk": 0, "cpu": 0}
    assert pool.get("/workflows/next")["expected_finish"] == 10 + 2 * 9
    made = [len(pool.assign(events=[{"type": "finished", **name}])) for name in names]
    assert made == [0] * (count - 1) + [1]
