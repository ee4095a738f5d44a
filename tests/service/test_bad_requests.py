import codecs
import http.client

import pytest

from flowtime_formats.documents.bounds import MAX_FILE_BYTES
from flowtime_service.rest.bodies import MAX_BODY_BYTES
from tests.service.calls import problem_of


@pytest.mark.parametrize(
    ("method", "path", "content", "code", "named"),
    [
        ("PUT", "", '{"polcy": "heft"}', "unknown_field", "polcy"),
        ("PUT", "", '{"policy": "paper-heft"}', "invalid_input", "policy"),
        ("PUT", "", '{"max_attempts": 0}', "invalid_input", "max_attempts"),
        ("PUT", "", '{"retention": Infinity}', "invalid_input", "retention"),
        ("PUT", "", '{\n"policy": "heft",\n}', "invalid_syntax", "line 3"),
        ("PUT", "", "[" * 100_000, "invalid_syntax", "JSON"),
        ("PUT", "", "[]", "invalid_input", "array"),
        ("PUT", "", '{"\\ud800": 1}', "invalid_syntax", "JSON"),
        ("PUT", "", '{"policy": "\\ud800"}', "invalid_syntax", "JSON"),
        ("PUT", "/machines/m", '{"speed": 1, "labels": {"a": NaN}}', "invalid_input", "labels"),
        ("PUT", "/machines/m", '{"speed": 1%s}' % ("0" * 400), "invalid_input", "speed"),
        ("PUT", "", b'{"policy": "\xff"}', "invalid_syntax", "UTF-8"),
        ("PUT", "/machines/m", "{}", "invalid_input", "speed"),
        ("PUT", "/machines/m", '{"speed": NaN}', "invalid_input", "speed"),
        ("PUT", "/machines/m", '{"speed": 1e999}', "invalid_input", "speed"),
        ("PUT", "/machines/m", '{"speed": true}', "invalid_input", "speed"),
        ("PUT", "/machines/m", '{"speed": 1, "labels": {"a": 1}}', "invalid_input", "labels"),
        (
            "PUT",
            "/machines/m",
            '{"speed": 1, "labels": {"a": "\\ud800"}}',
            "invalid_syntax",
            "JSON",
        ),
        ("PUT", "/machines/m", '{"slots": 1.5}', "invalid_input", "slots"),
        ("PUT", "/machines/m", '{"slots": 1.0, "x": ' + "[" * 100_000, "invalid_syntax", "JSON"),
        ("PUT", "/machines/a b", '{"speed": 1}', "invalid_id", "'a b'"),
        ("POST", "/assignments", '{"dryrun": true}', "unknown_field", "dryrun"),
        ("POST", "/assignments", '{"task": "a"}', "invalid_input", "workflow"),
        ("POST", "/events", '{"events": [{"type": "done"}]}', "invalid_input", "events[0].type"),
        ("POST", "/events", "", "invalid_input", "events"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_refused_by_name(pool, method, path, content, code, named):
    before = pool.get()
    assert named in problem_of(pool.send(method, path, content=content, at=7), 422, code)
    assert pool.get() == before


@pytest.mark.parametrize(
    ("method", "path", "query", "code", "named"),
    [
        ("POST", "/assignments", {"dry_run": "true"}, "unknown_field", "dry_run"),
        ("POST", "/assignments", {"at": "nan"}, "invalid_input", "at"),
        ("POST", "/assignments", {"at": "inf"}, "invalid_input", "at"),
        ("POST", "/assignments", {"at": [1, 2]}, "invalid_input", "twice"),
        ("POST", "/assignments", {"key": "k" * 257}, "invalid_input", "Idempotency-Key"),
        ("POST", "/workflows", {"id": "../x"}, "invalid_id", "../x"),
        ("GET", "/assignments", {"machin": "m"}, "unknown_field", "machin"),
        ("GET", "/machines", {"limit": 0}, "invalid_input", "limit"),
        ("GET", "/workflows", {"cursor": "é"}, "invalid_cursor", "é"),
        ("GET", "/graph", {"cursor": "MQ"}, "invalid_cursor", "MQ"),
    ],
)
def test_a_bad_query_is_refused_by_name(pool, method, path, query, code, named):
    assert named in problem_of(pool.send(method, path, **query), 422, code)


@pytest.mark.parametrize("path", ["assignments", "events"])
def test_a_pool_id_cannot_reach_into_redis_keys(api_server, path):
    response = api_server.http.post(f"/v1/pools/a}}:b/{path}", json={"events": []})
    problem_of(response, 422, "invalid_id")


def test_json_saved_by_an_editor_is_read(pool):
    content = codecs.BOM_UTF8 + b'{"speed": 2.5, "slots": 3.0}\r\n'
    machine = pool.ok("PUT", "/machines/m", content=content)
    assert (machine["speed"], machine["slots"]) == (2.5, 3)


def test_unknown_routes_and_methods_give_problems(pool):
    problem_of(pool.send("GET", "/nothing"), 404, "not_found")
    problem_of(pool.send("PATCH"), 405, "method_not_allowed")


@pytest.mark.parametrize(
    ("path", "limit"), [("/workflows", MAX_FILE_BYTES), ("/assignments", MAX_BODY_BYTES)]
)
def test_a_body_past_the_limit_is_refused_before_it_is_sent(pool, api_server, path, limit):
    connection = http.client.HTTPConnection("127.0.0.1", api_server.port, timeout=20)
    connection.request("POST", pool.path + path, headers={"Content-Length": str(limit + 1)})
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize("path", ["/assignments", "/events"])
def test_a_body_of_unstated_length_is_limited_too(pool, path):
    chunks = (b" " * 2**20 for _ in range(MAX_BODY_BYTES // 2**20 + 1))
    assert "8 MiB" in problem_of(pool.send("POST", path, content=chunks), 413, "too_large")


@pytest.mark.parametrize(
    ("method", "path", "body", "allowed"),
    [
        ("PUT", "", {"policy": "HEFT"}, "actor, est, heft, peft, slack"),
        ("PUT", "/machines/m", {"speed": 1, "state": "Up"}, "down, draining, up"),
        ("POST", "/events", {"events": [{"type": "done", "assignment": "a"}]}, "failed, finished"),
    ],
)
def test_a_wrong_choice_is_told_the_right_ones(pool, method, path, body, allowed):
    assert allowed in problem_of(pool.send(method, path, body), 422, "invalid_input")


def test_a_large_divisible_load_is_within_the_body_limit(api_server):
    children = [{"id": f"{n:060}", "gflops": 10, "link_mb_per_s": 100} for n in range(90_000)]
    request = {"load_gb": 15, "root_gflops": 10, "children": children}
    response = api_server.http.post("/dlt", json=request)
    assert len(response.request.content) > 8 * 2**20
    assert response.json()["t_star"] > 0
    problem_of(api_server.http.post("/dlt?order=given", json={}), 422, "unknown_field")
