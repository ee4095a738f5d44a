import time

import pytest

from benchmarks.reliability.faults import run_faults
from tests.servers import ApiServer, RedisServer, wait_for
from tests.service.calls import HttpPool, chain, problem_of


@pytest.fixture(scope="module")
def servers():
    """The API is started first, as it may be under Compose."""
    with RedisServer() as redis:
        redis.stop()
        api = ApiServer(redis.url).start(wait=False)
        try:
            wait_for(lambda: "answering 503" in api.output(), "the API to start")
            assert not api.is_ready()
            redis.start()
            yield redis, api.wait_until_ready()
        finally:
            api.__exit__()


def test_503_while_redis_is_away_and_no_machine_is_blamed_for_it(servers, pool_name):
    redis, api = servers
    pool = HttpPool(api, pool_name).configure(policy="heft")
    pool.machine("m", speed=1)
    pool.submit("w", chain(1))
    pool.configure(heartbeat_timeout=2)

    redis.kill()
    for response in (pool.send("POST", "/assignments"), pool.send("GET"), api.http.get("/readyz")):
        problem_of(response, 503, "unavailable")
        assert response.headers["Retry-After"] == "1"
    assert api.http.get("/healthz").status_code == 200
    time.sleep(2)

    redis.start()
    time.sleep(0.5)
    assert pool.heartbeat("m") == {"state": "up", "assignments": []}
    assert [a["attempt"] for a in pool.assign()] == [1]


def test_a_full_redis_refuses_writes_and_serves_reads_and_deletions(servers, pool_name):
    redis, api = servers
    pool = HttpPool(api, pool_name).configure()
    redis.client.config_set("maxmemory", 1)
    try:
        refused = pool.send("PUT", "/machines/m", {"speed": 1})
        assert "maxmemory" in problem_of(refused, 503, "unavailable")
        assert pool.machine_states() == {}
        pool.ok("DELETE")
    finally:
        redis.client.config_set("maxmemory", 0)


def test_writes_stop_while_redis_is_set_to_evict(servers, pool_name):
    redis, api = servers
    pool = HttpPool(api, pool_name).configure()
    redis.client.config_set("maxmemory-policy", "allkeys-random")
    try:
        wait_for(lambda: "Writes are refused" in api.output(), "the service to notice")
        for refused in (pool.send("PUT", "/machines/m", {"speed": 1}), api.http.get("/readyz")):
            assert "noeviction" in problem_of(refused, 503, "unsuitable_redis")
        assert "flowtime_redis_writable 0" in api.http.get("/metrics").text
        assert pool.machine_states() == {}
    finally:
        redis.client.config_set("maxmemory-policy", "noeviction")
    api.wait_until_ready()
    pool.machine("m", speed=1)


def test_an_unknown_format_spoils_only_its_own_pool(servers, pool_name):
    redis, api = servers
    pool = HttpPool(api, pool_name).configure()
    head = f"flowtime:{{{pool_name}}}:head"
    entry = {"parent": redis.client.hget(head, "commit"), "commit": "new", "events": b"\x09"}
    with redis.client.pipeline() as both:
        both.xadd(f"flowtime:{{{pool_name}}}:stream", entry, id="2-0")
        both.hset(head, mapping={"commit": "new", "number": 2}).execute()
    for method in ("GET", "PUT"):
        assert "format 9" in problem_of(pool.send(method), 500, "unreadable_data")
    names = [listed["id"] for listed in api.http.get("/v1/pools").json()["pools"]]
    assert "default" in names
    assert api.is_ready()


def test_every_acknowledged_write_is_there_once_after_kills_and_lost_replies():
    outcome = run_faults(kills=3, seed=1)
    assert outcome.faults == []
    assert outcome.workflows > 10
    assert outcome.dropped_replies > 5
