"""A Redis that is full, read-only, slow, short of rights or holding damaged data."""

import asyncio
import re

import pytest

from benchmarks.reliability.lossy_proxy import LossyProxy
from flowtime_core.state import events
from flowtime_core.storage.codec import encode_events
from flowtime_service import service as service_module
from flowtime_service.store import link as link_module
from flowtime_service.store import log as log_module
from flowtime_service.store.durability import UnsuitableRedisError, durability_warnings
from flowtime_service.store.formats import seal
from flowtime_service.store.link import Link, UnavailableError
from flowtime_service.store.log import PoolLog, Position, pool_key
from flowtime_service.store.lua import COMMANDS
from tests.servers import free_port
from tests.service.calls import independent, problem_of
from tests.shared_data import ROOT
from tests.store.in_process import Api

ONE_TASK = {"tasks": independent(1)}


@pytest.fixture
def api(run, new_api):
    api = new_api()
    run(api.ok("PUT", "", {"clock": "manual", "policy": "heft"}))
    run(api.ok("PUT", "/machines/m", {"speed": 1}))
    return api


def gauge(run, api, name):
    text = run(api.http.get("/metrics")).text
    return float(re.search(rf"^flowtime_{name} (\S+)", text, re.MULTILINE)[1])


def workflow_ids(run, api):
    return [one["id"] for one in run(api.ok("GET", "/workflows"))["workflows"]]


def test_a_full_redis_refuses_only_new_work(run, api, own_redis):
    for name in ("finishes", "is-cancelled"):
        run(api.ok("POST", "/workflows", ONE_TASK, id=name))
    run(api.service._load())
    own_redis.client.config_set("maxmemory", 1)
    try:
        assert run(api.http.get("/readyz")).json() == {"status": "redis_full"}
        assert gauge(run, api, "redis_full") == 1

        async def in_one_batch():
            new = api.send("POST", "/workflows", ONE_TASK, key="new")
            return await asyncio.gather(new, api.send("DELETE", "/workflows/is-cancelled"))

        refused, cancelled = run(in_one_batch())
        assert "maxmemory" in problem_of(refused, 503, "unavailable")
        assert cancelled.status_code == 200
        (task,) = run(api.ok("POST", "/assignments", key="poll"))["assignments"]
        run(api.ok("POST", "/events", {"events": [{"type": "finished", "assignment": task["id"]}]}))
        assert workflow_ids(run, api) == ["finishes", "is-cancelled"]
        run(api.ok("PUT", "", {"retention": 1}, at=100))
        run(api.service._load())
        assert not own_redis.client.exists(pool_key(api.pool, "archive"))
    finally:
        own_redis.client.config_set("maxmemory", 0)
    assert run(api.http.get("/readyz")).json() == {"status": "ready"}
    assert gauge(run, api, "redis_full") == 0


def test_a_read_only_replica_is_not_ready(run, api, own_redis):
    run(api.service._load())
    own_redis.client.replicaof("127.0.0.1", free_port())
    try:
        assert "read only" in problem_of(run(api.http.get("/readyz")), 503, "unavailable")
        assert (gauge(run, api, "redis_up"), gauge(run, api, "redis_writable")) == (1, 0)
    finally:
        own_redis.client.replicaof("NO", "ONE")
    assert gauge(run, api, "redis_writable") == 1


def as_user(own_redis, *changes):
    """The URL of a user with the rights that the docs give, and then `changes`."""
    rule = re.search(r"ACL SETUSER (.*?)```", (ROOT / "docs/storage.md").read_text(), re.DOTALL)
    name, *rights = rule[1].replace("\\", "").replace("'", "").split()
    own_redis.client.execute_command("ACL SETUSER", name, "reset", *rights, *changes)
    return own_redis.url.replace("//", f"//{name}:PASSWORD@")


def test_the_documented_rights_are_enough(run, own_redis, pool_name):
    api = Api(as_user(own_redis), pool_name, checkpoint_every=2)
    assert run(durability_warnings(api.store.link))[0].startswith("Redis has appendonly no")
    run(api.ok("PUT", "", {"policy": "heft"}))
    for number in range(4):
        run(api.ok("POST", "/workflows", ONE_TASK, id=number, key=f"k{number}"))
    run(api.ok("DELETE", "/workflows/0"))
    assert len(workflow_ids(run, api)) == 4
    run(api.ok("POST", "/models/shipped/activate"))
    assert run(api.log.checkpoint())
    run(api.ok("DELETE", key="gone", force=True))
    assert api.store.link.failures == 0
    run(api.store.close())


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_right_is_named_and_doubles_nothing(run, api, own_redis, command):
    limited = Api(as_user(own_redis, f"-{command}"), api.pool)
    with pytest.raises(UnsuitableRedisError, match=rf"(?i)\b{command}\b"):
        own_redis.client.script_flush()
        run(durability_warnings(limited.store.link))
    replies = [run(limited.send("POST", "/workflows", ONE_TASK, key="k")) for _ in range(3)]
    run(limited.store.close())
    assert len(workflow_ids(run, api)) == any(reply.is_success for reply in replies)


@pytest.mark.parametrize(
    "fields",
    [
        {"events": seal(b"\x01garbage")},
        {"events": seal(encode_events([events.MachineRemoved("never-there")]))},
        {},
    ],
)
def test_a_pool_with_a_damaged_commit_can_be_deleted(run, api, own_redis, fields):
    redis, head = own_redis.client, pool_key(api.pool, "head")
    entry = {"parent": redis.hget(head, "commit"), "commit": "new", **fields}
    redis.xadd(pool_key(api.pool, "stream"), entry, id="3-0")
    redis.hset(head, mapping={"commit": "new", "number": 3})
    for method in ("GET", "DELETE"):
        problem_of(run(api.send(method)), 500, "unreadable_data")
    run(api.ok("DELETE", force=True))
    assert redis.keys(f"*{api.pool}*") == []
    assert api.pool not in run(api.store.names())
    assert run(api.ok("PUT"))["counts"]["machines"] == 0


def test_a_slow_link_times_out_only_when_nothing_moves(run, own_redis, pool_name, monkeypatch):
    monkeypatch.setattr(link_module, "SILENCE_SECONDS", 0.5)
    state = bytes(2 * 2**20)
    with LossyProxy(own_redis.port, 0, 0, bytes_a_second=2**21) as proxy:
        link = Link(f"redis://127.0.0.1:{proxy.port}")
        log = PoolLog(link, pool_name)
        position = run(log.append(Position(), b"x", {})).position
        assert run(log.save_checkpoint(position, state))
        assert run(log.checkpoint()) == (position, state)
        with pytest.raises(UnavailableError, match=r"no reply in 0\.5 seconds"):
            run(link.call("BLPOP", "flowtime:nothing", 3))
    own_redis.client.delete(*own_redis.client.keys(f"*{pool_name}*"))


def test_the_stream_is_read_by_bytes(run, log, own_redis):
    first = last = run(log.append(Position(), b"x", {})).position
    for _ in range(10):
        last = run(log.append(last, bytes(400_000), {})).position
    head, entries = run(log.read(first))
    assert (head, len(entries)) == (last, 3)
    run(log.drop(last, {}))


def test_a_pool_that_is_slow_to_read_holds_up_no_other(run, api, new_api, monkeypatch):
    async def start_and_use():
        stuck, real = asyncio.Event(), PoolLog.read

        async def read(log, *arguments):
            if log.pool == api.pool:
                await stuck.wait()
            return await real(log, *arguments)

        monkeypatch.setattr(PoolLog, "read", read)
        monkeypatch.setattr(service_module, "_LOADING_SECONDS", 0.1)
        restarted = new_api()
        async with restarted.service.running():
            paths = ("/readyz", "/v1/pools/default")
            statuses = [(await restarted.http.get(path)).status_code for path in paths]
            metrics = (await restarted.http.get("/metrics")).text
            stuck.set()
            return statuses, metrics

    statuses, metrics = run(start_and_use())
    assert statuses == [200, 200]
    assert "flowtime_redis_up 1.0" in metrics
    assert "flowtime_pools_left_out 1.0" in metrics


def test_metrics_cover_a_limited_number_of_pools(run, own_redis, pool_name):
    api = Api(own_redis.url, pool_name, metrics_pools=3)
    for number in range(6):
        run(api.http.put(f"/v1/pools/0-{number}"))
    text = run(api.http.get("/metrics")).text
    assert set(re.findall(r'pool="(.*?)"', text)) == {"default", "0-0", "0-1"}
    assert gauge(run, api, "pools_left_out") == len(run(api.store.names())) - 3
    run(api.store.close())


def test_kept_replies_are_bounded_in_bytes_and_nothing_happens_twice(
    run, api, own_redis, monkeypatch
):
    def kept_bytes():
        return sum(map(len, own_redis.client.hvals(pool_key(api.pool, "replies"))))

    def ask(key, **body):
        return run(api.send("POST", "/assignments", body, key=key))

    monkeypatch.setattr(log_module, "MAX_LONG_REPLY_BYTES", 30_000)
    monkeypatch.setattr(log_module, "MAX_IDLE_REPLY_BYTES", 20_000)
    run(api.ok("PUT", "/machines/wide", {"speed": 1, "slots": 200}))
    run(api.ok("POST", "/workflows", {"tasks": independent(200)}))
    first = ask("first", limit=1)
    for number in range(30):
        assert len(ask(f"idle-{number}", limit=0).content) > 4000
    assert kept_bytes() <= len(first.content) + 20_100
    assert ask("first", limit=1).content == first.content  # idle polls push out only each other
    assert "Idempotency-Replayed" in ask("idle-29", limit=0).headers

    for number in range(30):
        ask(f"busy-{number}", limit=1)
    assert kept_bytes() <= 50_500
    assert "'first'" in problem_of(ask("first", limit=1), 409, "reply_dropped")
    assert "Idempotency-Replayed" in ask("busy-29", limit=1).headers
    assert run(api.ok("GET"))["counts"]["open_assignments"] == 31


def test_a_key_is_the_same_in_quotes(run, api):
    first = run(api.send("POST", "/workflows", ONE_TASK, key='"k\\"1"'))
    assert run(api.send("POST", "/workflows", ONE_TASK, key='k"1')).content == first.content
    assert len(workflow_ids(run, api)) == 1


@pytest.mark.parametrize("options", ["protocol=3", "decode_responses=true&socket_timeout=0.0001"])
def test_options_in_the_url_cannot_change_how_replies_are_read(run, own_redis, pool_name, options):
    api = Api(f"{own_redis.url}?{options}", pool_name)
    assert run(durability_warnings(api.store.link))
    run(api.ok("PUT"))
    run(api.check_against_redis())
    run(api.store.close())
