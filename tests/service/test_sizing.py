"""`used` and `sizing`, as the wire carries them."""

import pytest

from tests.service.calls import events, independent, problem_of


@pytest.mark.parametrize(
    "used",
    ['{"cpu": -1}', '{"cores": 1}', '{"cpu": 1e999}', '{"cpu": NaN}', '{"memory": "a lot"}', "3"],
)
def test_a_bad_use_names_its_report_and_changes_nothing(pool, used):
    pool.machine("m", speed=1, slots=2)
    pool.submit("w", independent(2))
    good, bad = (f'"type": "finished", "assignment": "{one["id"]}"' for one in pool.assign())
    body = f'{{"events": [{{{good}}}, {{{bad}, "used": {used}}}]}}'
    detail = problem_of(pool.send("POST", "/events", content=body), 422, "invalid_input")
    assert "event 1" in detail or "events[1]" in detail
    assert {task["state"] for task in pool.tasks("w").values()} == {"assigned"}


def test_a_task_shows_the_reported_use_and_not_that_of_its_file(pool):
    pool.machine("m", speed=1)
    pool.submit("w", [{"id": "t", "used": {"cpu": 7}}])
    pool.submit("w", [{"id": "t", "used": {"cpu": 8}}])  # It is still the same workflow.
    event = {"type": "finished", "assignment": pool.assign()[0]["id"], "used": {"memory": 5}}
    pool.ask(at=1, events=[event])
    assert pool.tasks("w")["t"]["used"] == {"memory": 5}
    assert pool.get("/trace")["workflows"][0]["tasks"][0]["used"] == {"memory": 5}


def test_an_assignment_and_the_demand_keep_booked_and_requested_apart(pool):
    request = {"cpu": 4, "memory": 2**33}
    pool.configure(sizing=True).machine("m", speed=1, capacity={"cpu": 12, "memory": "64Gi"})
    pool.submit("w", [task | {"type": "t", "resources": request} for task in independent(20)])
    first = pool.assign()
    assert [(one["resources"], one["requested"]) for one in first] == [(request, request)] * 3
    reports = [event | {"used": {"cpu": 1}} for event in events("finished", *first)]
    sized = pool.assign(at=10, events=reports)
    expected = (request | {"cpu": 1.1}, request)
    assert [(one["resources"], one["requested"]) for one in sized] == [expected] * 8
    status = pool.get()
    assert (status["demand"]["cpu"], status["requested_demand"]["cpu"]) == (9.9, 36)
