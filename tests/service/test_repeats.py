from concurrent.futures import ThreadPoolExecutor

import pytest

from flowtime_service.rest.queries import DeletePoolQuery, SubmitQuery, WriteQuery
from tests.service.calls import chain, independent, problem_of

WRITES = [
    ("PUT", "", {"max_attempts": 5}),
    ("PUT", "/machines/m", {"state": "down"}),
    ("POST", "/machines/m/heartbeat", None),
    ("DELETE", "/machines/m", None),
    ("POST", "/workflows", {"tasks": chain(1)}),
    ("DELETE", "/workflows/w", None),
    ("POST", "/assignments", {"limit": 1}),
    ("POST", "/events", {"events": []}),
]


@pytest.mark.parametrize(("method", "path", "body"), WRITES)
def test_a_repeat_gets_the_first_reply_and_does_nothing(pool, method, path, body):
    pool.machine("m", speed=1)
    pool.submit("w", independent(3))
    pool.assign(limit=1)
    first = pool.send(method, path, body, key="k", at=5)
    assert first.is_success
    assert "Idempotency-Replayed" not in first.headers
    pool.configure(max_attempts=9).ask(limit=0, at=6)
    before = pool.get()

    again = pool.send(method, path, body, key="k", at=5)
    assert (again.status_code, again.content) == (first.status_code, first.content)
    assert again.headers["Idempotency-Replayed"] == "true"
    assert pool.get() == before


def test_a_repeated_deletion_spares_the_pool_that_took_the_name(pool):
    first = pool.ok("DELETE", key="k")
    assert pool.ok("DELETE", key="k") == first
    pool.configure()
    assert pool.ok("DELETE", key="k") == first
    assert pool.get()["clock"] == "wall"


def test_a_key_on_another_request_is_refused(pool):
    pool.ok("PUT", "/machines/m", {"speed": 1}, key="k")
    for other in (
        pool.send("PUT", "/machines/m", {"speed": 2}, key="k"),
        pool.send("PUT", "/machines/n", {"speed": 1}, key="k"),
        pool.send("PUT", "/machines/m", {"speed": 1}, key="k", at=1),
        pool.send("DELETE", "/machines/ghost", key="k"),
    ):
        assert "'k'" in problem_of(other, 422, "idempotency_key_reused")
    assert [(m["id"], m["speed"]) for m in pool.get("/machines")["machines"]] == [("m", 1)]


def test_a_refusal_does_not_use_up_its_key(pool):
    problem_of(pool.send("DELETE", "/machines/m", key="k"), 404, "machine_not_found")
    pool.machine("m", speed=1)
    assert pool.ok("DELETE", "/machines/m", key="k") == {"revoked": []}


def test_repeats_sent_at_once_happen_once(pool):
    def submit(_):
        return pool.send("POST", "/workflows", {"tasks": chain(1)}, key="k")

    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(submit, range(16)))
    assert len({reply.content for reply in replies}) == 1
    assert sum("Idempotency-Replayed" not in reply.headers for reply in replies) == 1
    assert pool.get()["counts"]["workflows"]["running"] == 1


@pytest.mark.parametrize("query", [WriteQuery, SubmitQuery, DeletePoolQuery])
def test_a_new_query_field_changes_only_the_fingerprints_of_requests_that_use_it(query):
    class Later(query):
        priority: int = 0

    assert Later(at=1).fingerprinted() == query(at=1).fingerprinted()
    assert Later(priority=1).fingerprinted() != Later().fingerprinted()
