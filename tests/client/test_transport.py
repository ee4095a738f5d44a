import json
import math
import time
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from flowtime_client import (
    Client,
    ConflictError,
    Event,
    InvalidInputError,
    NotFoundError,
    ServiceError,
    TaskSpec,
    UnauthorizedError,
    UnavailableError,
)
from flowtime_client.api import assignments, common, graph, machines, models, pools, workflows

DROPPED = None
AWAY = (503, {"code": "store_unavailable", "detail": "Redis is away"})
MISSING = (404, {"code": "not_found", "detail": "no such thing"})
APPLIED = (200, {"results": [{"assignment": "a1", "outcome": "applied"}], "revoked": []})
SIZES = {"tasks": 1, "edges": 0, "total_runtime": 2, "critical_path": 2}
SUBMITTED = (201, {"id": "w", "state": "running", "warnings": [], **SIZES})
FINISHED = [Event("finished", "a1")]


def keys(server):
    return [request.headers["Idempotency-Key"] for request in server.requests]


def test_a_write_is_repeated_with_its_key_and_the_next_write_has_another(scripted):
    server = scripted(DROPPED, AWAY, (502, b"<html>Bad Gateway</html>"), APPLIED)
    pool = Client(server.url).pool()
    assert pool.report(iter(FINISHED)).results[0].outcome == "applied"
    assert len({request.body for request in server.requests}) == 1
    pool.report(FINISHED)
    *first, second = keys(server)
    assert first == [first[0]] * 4
    assert second not in first


def test_retry_after_sets_the_pause(scripted, monkeypatch):
    pauses = []
    # Only the client's clock is replaced, since other threads may be sleeping too.
    clock = SimpleNamespace(sleep=pauses.append, monotonic=time.monotonic)
    monkeypatch.setattr("flowtime_client.transport.time", clock)
    server = scripted((*AWAY, ("Retry-After", "7")), APPLIED)
    Client(server.url).pool().report(FINISHED)
    assert pauses == [7]


def test_the_client_moves_to_the_url_that_works_and_stays_there(scripted):
    dead, alive = scripted(DROPPED), scripted(APPLIED)
    pool = Client([dead.url, alive.url], retry_for=0).pool()
    pool.report(FINISHED)
    pool.report(FINISHED)
    assert keys(dead) == keys(alive)[:1]
    assert len(alive.requests) == 2


def test_when_the_retries_run_out_the_error_holds_the_key_to_go_on_with(scripted):
    server = scripted(AWAY, APPLIED)
    pool = Client(server.url.replace("//", "//me:secret@"), retry_for=0).pool()
    with pytest.raises(UnavailableError, match="Redis is away") as caught:
        pool.report(FINISHED)
    assert "secret" not in caught.value.detail
    pool.report(FINISHED, idempotency_key=caught.value.idempotency_key)
    assert keys(server) == [caught.value.idempotency_key] * 2


def test_a_pool_deleted_by_a_request_whose_reply_was_lost_counts_as_deleted(scripted):
    pool = Client(scripted(DROPPED, MISSING).url).pool("p")
    pool.delete()
    with pytest.raises(NotFoundError):
        pool.delete()


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, InvalidInputError),
        (401, UnauthorizedError),
        (404, NotFoundError),
        (409, ConflictError),
        (413, InvalidInputError),
        (422, InvalidInputError),
        (500, ServiceError),
    ],
)
def test_a_problem_is_raised_with_its_code_and_not_retried(scripted, status, error):
    server = scripted((status, {"code": "some_code", "detail": "the cause"}))
    with pytest.raises(error, match="the cause") as caught:
        Client(server.url).pool().report(FINISHED)
    assert caught.value.code == "some_code"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        (200, b"<html>\x1b[2J\xff"),
        (200, [1]),
        (200, {"results": 3}),
        (200, b"not gzip", ("Content-Encoding", "gzip")),
        (404, b"<html>\x1b[2J"),
        (301, b""),
    ],
)
def test_a_reply_from_something_else_is_a_service_error(scripted, reply):
    with pytest.raises(ServiceError, match="/v1/pools/default/events") as caught:
        Client(scripted(reply).url).pool().report(FINISHED)
    assert caught.value.detail.isprintable()


def test_a_failure_of_the_service_names_the_request_to_look_for_in_its_log(scripted):
    server = scripted((500, {"code": "internal", "detail": "it broke", "request_id": "r42"}))
    with pytest.raises(ServiceError, match="r42"):
        Client(server.url).pool().status()


def test_new_fields_and_new_values_are_tolerated(scripted):
    result = {"assignment": "a1", "outcome": "deferred", "new": {}}
    server = scripted((200, {"results": [result], "revoked": [], "also_new": 1}))
    assert Client(server.url).pool().report(FINISHED).results[0].outcome == "deferred"


def test_no_reply_refuses_a_field_that_a_newer_service_adds():
    """A reply can inherit the refusal, as `TaskStatus` would from `TaskSpec`."""
    modules = (assignments, common, graph, machines, models, pools, workflows)
    bodies = {one for module in modules for one in vars(module).values() if isinstance(one, type)}
    replies = [
        one
        for one in bodies - {msgspec.Struct, Event, TaskSpec, workflows.NewWorkflow}
        if issubclass(one, msgspec.Struct) and not issubclass(one, common.Body)
    ]
    assert workflows.TaskStatus in replies
    assert not [one for one in replies if one.__struct_config__.forbid_unknown_fields]


def test_the_token_the_path_prefix_and_the_exact_time_are_sent(scripted):
    server = scripted(APPLIED)
    Client(server.url + "/behind/proxy/", token="s3cret\n").pool().report(FINISHED, at=0.1 + 0.2)
    assert server.requests[0].headers["Authorization"] == "Bearer s3cret"
    assert server.requests[0].path == "/behind/proxy/v1/pools/default/events?at=0.30000000000000004"


@pytest.mark.parametrize(
    ("text", "sent"), [("a/b?c#d é", "a%2Fb%3Fc%23d%20%C3%A9"), ("..", "%2E%2E")]
)
def test_an_opaque_id_stays_one_segment(scripted, text, sent):
    server = scripted(MISSING)
    with pytest.raises(NotFoundError):
        Client(server.url).pool().assignment(text)
    assert server.requests[0].path == f"/v1/pools/default/assignments/{sent}"


@pytest.mark.parametrize("text", ["", "..", "default/machines/m1", "a?force=true", "a\n"])
def test_an_id_that_could_name_another_route_is_never_sent(scripted, text):
    server = scripted(APPLIED)
    client = Client(server.url)
    for call in (client.pool, client.pool().cancel, client.pool().delete_machine):
        with pytest.raises(InvalidInputError, match="id"):
            call(text)
    assert not server.requests


def test_numpy_numbers_are_sent_as_numbers(scripted):
    server = scripted(SUBMITTED)
    tasks = [TaskSpec("a", np.float64(2.5)), {"id": "b", "runtime": np.int64(3)}]
    Client(server.url).pool().submit(tasks)
    sent = json.loads(server.requests[0].body)["tasks"]
    assert sent == [{"id": "a", "runtime": 2.5}, {"id": "b", "runtime": 3}]


@pytest.mark.parametrize("runtime", [math.nan, math.inf, object()])
def test_a_runtime_that_json_cannot_hold_is_refused_and_not_dropped(scripted, runtime):
    server = scripted(SUBMITTED)
    with pytest.raises(InvalidInputError, match="JSON"):
        Client(server.url).pool().submit([TaskSpec("a", runtime)])
    assert not server.requests


@pytest.mark.parametrize("url", ["", "localhost:8000", "ftp://x", "http://", "http://x:port", []])
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(InvalidInputError, match="URL"):
        Client(url)


def test_a_misspelt_option_is_not_ignored(scripted):
    with pytest.raises(TypeError, match="slot"):
        Client(scripted(APPLIED).url).pool().put_machine("m", speed=1, slot=4)
