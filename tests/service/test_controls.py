"""A workflow's controls survive every way in and out, and can change while it runs."""

import json

import pytest
import yaml

import flowtime_client
from flowtime_client.api.workflows import Controls as ShownControls
from flowtime_core.records.controls import Controls, control_fields
from flowtime_formats.traces.pool_trace import decode_arrivals
from flowtime_formats.workflows.detect import read_workflow
from flowtime_formats.workflows.native import write_workflow
from tests.service.calls import HttpPool, independent, problem_of

# Give a new control a value here that is not its default.
FULL = {"priority": 3, "deadline": 90.5, "max_running": 2, "preemptible": True, "lease": 600.0}


@pytest.fixture
def pool(api_server, pool_name):
    pool = HttpPool(api_server, pool_name).configure(clock="manual", policy="slack")
    pool.machine("m", speed=1)
    return pool


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump])
def test_a_file_keeps_every_control(write):
    assert tuple(FULL) == Controls.__struct_fields__ == ShownControls.__struct_fields__
    spec = read_workflow(write({"tasks": independent(1), **FULL}).encode()).spec
    assert control_fields(spec) == FULL
    assert read_workflow(write_workflow(spec)).spec == spec


@pytest.mark.parametrize("way", ["body", "query", "patch"])
def test_the_service_shows_and_traces_every_control(api_server, pool, way):
    with flowtime_client.Client(api_server.url) as client:
        remote, file = client.pool(pool.name), json.dumps({"tasks": independent(1)}).encode()
        if way == "body":
            remote.submit(independent(1), id="w", **FULL)
        else:
            remote.submit_file(file, id="w", **(FULL if way == "query" else {}))
        if way == "patch":
            assert control_fields(remote.change_workflow("w", **FULL)) == FULL
        [traced] = decode_arrivals(json.dumps(remote.trace()))
        assert control_fields(remote.workflow("w")) == control_fields(traced[1]) == FULL
        remote.cancel("w")
        assert [control_fields(one) for one in remote.workflows()] == [FULL]


def test_a_change_reorders_the_queue_and_a_repeat_is_still_a_repeat(pool):
    pool.submit("first", independent(1))
    pool.submit("second", independent(1), deadline=1e6)
    pool.get("/workflows")
    changed = pool.ok("PATCH", "/workflows/second", {"priority": 1, "deadline": None})
    assert (changed["priority"], changed["deadline"]) == (1, None)
    again = pool.send("POST", "/workflows", {"tasks": independent(1), "deadline": 1e6}, id="second")
    assert again.status_code == 200
    assert [one["workflow"] for one in pool.assign()] == ["second"]


@pytest.mark.parametrize("bad", [{"lease": 0}, {"deadline": -1}, {"max_running": 0}, {"x": 1}])
def test_a_bad_value_is_refused_by_name(pool, bad):
    pool.submit("w", independent(1))
    patched = pool.send("PATCH", "/workflows/w", bad)
    for response in (patched, pool.send("POST", "/workflows", {"tasks": independent(1), **bad})):
        assert response.status_code == 422 and next(iter(bad)) in response.json()["detail"]


def test_an_ended_workflow_does_not_change(pool):
    pool.submit("w", independent(1))
    pool.ok("DELETE", "/workflows/w")
    problem_of(pool.send("PATCH", "/workflows/w", {"priority": 1}), 409, "workflow_ended")
