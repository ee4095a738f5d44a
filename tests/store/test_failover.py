"""Sentinel, and writes that wait for a replica."""

import asyncio
import signal

import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_model.online.settings import OnlineSettings
from flowtime_service.store import link as link_module
from flowtime_service.store.connections import server_at
from flowtime_service.store.link import Link
from flowtime_service.store.log import pool_key
from flowtime_service.worker.loop import Worker
from tests.replicated import ReplicatedRedis
from tests.servers import wait_for
from tests.service.calls import independent, problem_of
from tests.store.in_process import Api

ONE_TASK = {"tasks": independent(1)}


@pytest.fixture(scope="module")
def redis():
    with ReplicatedRedis(down_after=2) as servers:
        yield servers.start()


def test_neither_a_write_nor_its_replay_is_acknowledged_without_a_replica(
    run, redis, pool_name, monkeypatch
):
    def submit(api):
        return run(api.send("POST", "/workflows", ONE_TASK, key="k"))

    api, other = (Api(redis.url, pool_name) for _ in range(2))
    run(api.ok("PUT", "", {"policy": "heft"}))
    (replica,) = set(redis.servers) - {redis.settled_primary()}
    replica.process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(link_module, "_REPLICA_SECONDS", 0.1)
        refusals = [submit(api), submit(other)]
    replica.process.send_signal(signal.SIGCONT)
    for refusal in refusals:
        assert "0 replicas" in problem_of(refusal, 503, "unavailable")
    assert submit(other).headers["Idempotency-Replayed"] == "true"
    assert replica.client.hexists(pool_key(pool_name, "replies"), "k")
    assert len(run(api.ok("GET", "/workflows"))["workflows"]) == 1
    run(api.store.close())
    run(other.store.close())


def test_the_api_and_the_worker_follow_a_failover(run, redis, pool_name):
    api = Api(redis.url, pool_name)
    worker = Worker(api.store.link, b"worker", OnlineSettings())
    run(api.ok("PUT", "", {"policy": "heft"}))
    first = run(api.ok("POST", "/workflows", ONE_TASK, key="k"))
    old = redis.settled_primary()
    old.kill()
    wait_for(lambda: run(api.send("GET")).is_success, "a new primary")
    assert "0 replicas" in problem_of(run(api.http.get("/readyz")), 503, "unavailable")

    (new,) = set(redis.servers) - {old}
    old.start().client.replicaof("127.0.0.1", new.port)  # sooner than Sentinel would
    wait_for(lambda: run(api.send("PUT")).is_success, "a replica")
    assert run(api.ok("POST", "/workflows", ONE_TASK, key="k")) == first
    run(worker.visit_pools(asyncio.Event()))
    assert new.client.hget(pool_key(pool_name, "models"), "trainer") == b"worker"
    run(api.store.close())


@pytest.mark.parametrize(
    ("scheme", "given", "replicas"),
    [("rediss+sentinel", None, 1), ("redis+sentinel", 0, 0), ("redis", None, 0), ("redis", 2, 2)],
)
def test_a_replica_confirms_by_default_only_with_sentinel(scheme, given, replicas):
    assert Link(f"{scheme}://127.0.0.1/0", given).replicas == replicas


def test_a_sentinel_url_carries_logins_a_database_and_tls():
    url = "rediss+sentinel://me:p%40ss@127.0.0.1,[::1]:7/main/2?sentinel_password=s&ssl_ca_certs=ca"
    pool = server_at(url)._pool
    own = pool.connection_kwargs
    assert (pool.service_name, own["username"], own["password"], own["db"]) == (
        "main",
        "me",
        "p@ss",
        2,
    )
    assert "SSL" in pool.connection_class.__name__
    sentinels = [one.get_connection_kwargs() for one in pool.sentinel_manager.sentinels]
    found = [(one["host"], one["port"], one["password"], one["ssl_ca_certs"]) for one in sentinels]
    assert found == [("127.0.0.1", 26379, "s", "ca"), ("::1", 7, "s", "ca")]


@pytest.mark.parametrize("rest", ["127.0.0.1", "/name", "127.0.0.1:port/name", "127.0.0.1,/name"])
def test_a_bad_sentinel_url_is_refused(rest):
    with pytest.raises(InvalidInputError, match="Redis URL"):
        Link(f"redis+sentinel://{rest}")
