"""What happens between a decision and its reply."""

import asyncio
import sys
import threading

import pytest

from flowtime_core.commands.transaction import Transaction
from flowtime_core.state import events
from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.large_work import LARGE_TASKS
from flowtime_service.store.link import Link, UnavailableError
from flowtime_service.store.locked_pool import Reply, Write
from flowtime_service.store.log import PoolLog, pool_key
from flowtime_service.store.replica import Replica

ONE_TASK = {"tasks": [{"id": "a", "runtime": 1}]}


def put_machine(name, then_raise=None):
    async def decide(turn):
        turn.begin().put_machine(name, speed=1)
        if then_raise:
            raise then_raise
        return Reply(200, b"")

    return Write(decide)


async def together(api, *writes):
    queued = [api.store.write(api.pool, write) for write in writes]
    return await asyncio.gather(*queued, return_exceptions=True)


def machines(run, api):
    return [machine["id"] for machine in run(api.ok("GET", "/machines"))["machines"]]


@pytest.fixture
def api(run, new_api):
    api = new_api(checkpoint_every=5)
    run(api.ok("PUT", "", {"clock": "manual"}))
    return api


def test_queued_writes_share_an_append_and_are_each_observed(run, api, own_redis):
    seen = []
    api.store.observers.append(lambda transaction: seen.append(transaction.events[0].spec.id))
    run(together(api, *map(put_machine, "abc")))
    assert own_redis.client.xlen(pool_key(api.pool, "stream")) == 2
    assert seen == machines(run, api) == list("abc")


def test_a_bug_in_one_request_spares_the_others_in_its_batch(run, api):
    bug = ZeroDivisionError()
    answers = run(together(api, put_machine("a"), put_machine("b", bug), put_machine("c")))
    assert answers == [Reply(200, b""), bug, Reply(200, b"")]
    assert machines(run, api) == ["a", "c"]
    run(api.check_against_redis())


@pytest.mark.parametrize("landed", [True, False])
def test_an_append_of_unknown_outcome_happens_once(run, api, monkeypatch, landed):
    real = Link.run

    async def lose_reply(link, *arguments, **options):
        if landed:
            await real(link, *arguments, **options)
        raise UnavailableError("no reply")

    with monkeypatch.context() as patch:
        patch.setattr(Link, "run", lose_reply)
        assert run(api.send("POST", "/workflows", ONE_TASK, key="k")).status_code == 503
    retry = run(api.send("POST", "/workflows", ONE_TASK, key="k"))
    assert (retry.status_code, "Idempotency-Replayed" in retry.headers) == (201, landed)
    assert len(run(api.ok("GET", "/workflows"))["workflows"]) == 1


def test_a_read_never_sees_a_write_that_then_fails(run, api, monkeypatch):
    async def read_during_append():
        appending = asyncio.Event()

        async def fail_slowly(*_, **__):
            appending.set()
            await asyncio.sleep(0.05)
            raise UnavailableError("no reply")

        monkeypatch.setattr(PoolLog, "append", fail_slowly)
        write = asyncio.create_task(api.send("PUT", "/machines/m", {"speed": 1}))
        await appending.wait()
        return (await api.ok("GET", "/machines"))["machines"], (await write).status_code

    assert run(read_during_append()) == ([], 503)


def test_a_refusal_is_not_given_from_a_stale_cache(run, api, new_api):
    run(new_api().ok("PUT", "/machines/m", {"speed": 1}))
    assert run(api.send("DELETE", "/machines/m")).status_code == 200


def test_two_processes_racing_all_get_served(run, api, new_api):
    async def write_many(process, prefix):
        for number in range(40):
            await process.ok("PUT", f"/machines/{prefix}{number}", {"speed": 1})

    async def race():
        await asyncio.gather(write_many(api, "a"), write_many(new_api(checkpoint_every=5), "b"))

    run(race())
    assert len(machines(run, api)) == 80
    run(api.check_against_redis())


def test_a_stream_rewound_by_a_failover_is_noticed(run, api, new_api, own_redis):
    redis = own_redis.client
    older = {key: redis.dump(key) for key in redis.keys(f"*{api.pool}*")}
    run(api.ok("PUT", "/machines/lost", {"speed": 1}))
    for key, value in older.items():
        redis.restore(key, 0, value, replace=True)
    run(new_api().ok("PUT", "/machines/same-number", {"speed": 1}))
    run(api.ok("PUT", "/machines/after", {"speed": 1}))
    assert machines(run, api) == ["same-number", "after"]


def test_the_stream_stays_short_and_a_follower_is_told_of_the_gap(run, api, own_redis):
    class Notes(list):
        def restarted(self, pool):
            self.append("restarted")

        def before(self, pool, event):
            if isinstance(event, events.MachinePut):
                self.append((event.spec.id, len(pool.machines)))

    notes = Notes()
    replica = Replica(api.log, notes)
    run(api.ok("PUT", "/machines/first", {"speed": 1}))
    run(replica.catch_up())
    assert notes == ["restarted", ("first", 0)]

    for number in range(30):
        run(api.ok("PUT", "/machines/first", {"speed": number + 2}))
    assert own_redis.client.xlen(pool_key(api.pool, "stream")) <= 12
    run(replica.catch_up())
    assert notes[2] == "restarted"
    assert replica.pool.machines["first"].spec.speed == 31


def test_an_evicted_stream_is_an_error_and_not_an_empty_pool(run, api, own_redis):
    own_redis.client.delete(pool_key(api.pool, "stream"))
    with pytest.raises(UnreadableDataError, match="lacks commit 1"):
        run(Replica(api.log).catch_up())


def test_asking_for_a_missing_pool_keeps_nothing(run, new_api, own_redis):
    api = new_api()
    assert run(api.send("POST", "/workflows", ONE_TASK, key="k")).status_code == 404
    assert (api.store.cached(), own_redis.client.keys(f"*{api.pool}*")) == ([], [])


def test_slack_answers_under_its_own_name_when_no_actor_loads(run, api, monkeypatch):
    monkeypatch.setitem(sys.modules, "flowtime_model.actor", None)
    api.service.policies.prepare()
    run(api.ok("PUT", "/machines/m", {"speed": 1}))
    run(api.ok("POST", "/workflows", ONE_TASK))
    (assignment,) = run(api.ok("POST", "/assignments"))["assignments"]
    assert (assignment["policy"], assignment["model"]) == ("slack", None)


def test_large_work_runs_in_a_thread_while_other_pools_are_served(run, api, new_api, monkeypatch):
    def held_up(real):
        def call(*arguments, **named):
            if threading.current_thread() is not threading.main_thread():
                assert api.pool not in [pool.name for pool in api.store.cached()]
                other = api.http.get("/v1/pools/default")
                served.append(asyncio.run_coroutine_threadsafe(other, loop).result(30).status_code)
            return real(*arguments, **named)

        return call

    async def running_loop():
        return asyncio.get_running_loop()

    loop, served = run(running_loop()), []
    for name in ("submit", "assign", "receive", "cancel"):
        monkeypatch.setattr(Transaction, name, held_up(getattr(Transaction, name)))
    tasks = [{"id": "first"}, *({"id": str(n), "parents": ["first"]} for n in range(LARGE_TASKS))]
    run(api.ok("PUT", "/machines/m", {"speed": 1}))
    run(api.ok("POST", "/workflows", {"id": "large", "tasks": tasks}))
    (first,) = run(api.ok("POST", "/assignments"))["assignments"]
    run(api.ok("POST", "/events", {"events": [{"type": "finished", "assignment": first["id"]}]}))
    run(api.ok("DELETE", "/workflows/large"))
    assert served == [200] * 4
    shown = run(new_api().ok("GET", "/workflows/large"))["tasks"]
    assert [task["id"] for task in shown] == [task["id"] for task in tasks]
    run(api.check_against_redis())
