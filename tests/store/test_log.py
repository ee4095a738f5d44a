"""The scripts, on opaque bytes."""

import asyncio
import time

import pytest

from flowtime_service.store import log as log_module
from flowtime_service.store.durability import durability_warnings
from flowtime_service.store.link import Link
from flowtime_service.store.log import Accepted, Ended, Lease, Position, Refused, pool_key

CONFLICT = Refused({})


@pytest.fixture
def commits(run, log):
    """Positions 0 to 6, where 0 is before the pool."""
    positions = [Position()]
    for number in range(1, 7):
        positions.append(run(log.append(positions[-1], b"\xff\x00%d" % number, {})).position)
    return positions


def events_after(run, log, position):
    return [entry.events for entry in run(log.read(position))[1]]


def test_an_append_must_name_the_last_commit(run, log, commits):
    last = commits[-1]
    for stale in (Position(), commits[-2], last._replace(commit=b"x"), last._replace(epoch=b"x")):
        assert run(log.append(stale, b"late", {b"key": b"reply"})) == CONFLICT
    assert run(log.append(last, None, {b"key": None})) == Accepted(last, 0)
    assert events_after(run, log, commits[4]) == [b"\xff\x005", b"\xff\x006"]


def test_a_repeated_key_writes_nothing(run, log, commits):
    run(log.append(commits[-1], None, {b"old": b"first"}))
    refused = run(log.append(commits[-1], b"events", {b"new": b"a", b"old": b"second"}))
    assert refused == Refused({b"old": b"first"})
    assert run(log.append(commits[-1], None, {b"new": None})) == Accepted(commits[-1], 0)


def test_keys_go_by_count_and_by_age(run, log, commits, monkeypatch):
    def kept():
        outcome = run(log.append(commits[-1], None, dict.fromkeys([b"a", b"b", b"c"])))
        return set(getattr(outcome, "repeats", ()))

    monkeypatch.setattr(log_module, "MAX_REPLIES", 2)
    run(log.append(commits[-1], None, dict.fromkeys([b"a", b"b", b"c"], b"reply")))
    run(log.prune(commits[-1].epoch, 0))
    assert kept() == {b"b", b"c"}
    monkeypatch.setattr(log_module, "REPLY_SECONDS", -1)
    run(log.prune(commits[-1].epoch, 0))
    assert kept() == set()


def test_a_lease_holds_others_off_until_its_append_or_its_end(run, log, commits):
    mine, theirs = Lease(b"mine", 60_000), Lease(b"theirs", 1)
    assert run(log.read(commits[-1], mine)) is not None
    assert run(log.read(commits[-1], theirs)) is None
    assert run(log.append(commits[-1], b"x", {}, token=b"theirs")) == CONFLICT
    last = run(log.append(commits[-1], b"x", {}, token=b"mine")).position
    assert run(log.read(last, theirs)) is not None
    time.sleep(0.01)
    assert isinstance(run(log.append(last, b"x", {}, token=b"mine")), Accepted)


def test_a_checkpoint_trims_to_the_one_before_and_never_goes_back(run, log, commits, own_redis):
    assert run(log.save_checkpoint(commits[2], b"two"))
    assert run(log.save_checkpoint(commits[5], b"five"))
    for refused in (commits[4], commits[6]._replace(commit=b"x"), commits[6]._replace(epoch=b"x")):
        assert not run(log.save_checkpoint(refused, b"wrong"))
    assert run(log.checkpoint()) == (commits[5], b"five")
    assert own_redis.client.xlen(pool_key(log.pool, "stream")) == 4
    assert len(events_after(run, log, commits[2])) == 4
    assert run(log.read(commits[1])) == (commits[6], [])


def test_a_pool_made_again_has_nothing_of_the_old_one(run, log, commits):
    run(log.save_checkpoint(commits[2], b"two"))
    assert run(log.drop(commits[-2], {})) == CONFLICT
    run(log.drop(commits[-1], {}))
    new = run(log.append(Position(), b"new", {})).position
    assert (new.number, run(log.checkpoint())) == (1, None)
    assert run(log.read(commits[1])) == (new, [])
    assert run(log.append(commits[1], b"old", {})) == CONFLICT


def test_one_commit_can_end_more_workflows_than_lua_can_unpack(run, log):
    ended = [Ended(f"k{i}", f"w{i}", i, 1e9 + i / 7, b"s%d" % i, b"r%d" % i) for i in range(3000)]
    last = run(log.append(Position(), b"x", {}, ended)).position
    run(log.prune(last.epoch, ended[2998].ended_at))
    assert run(log.summaries(-1, 10)) == [b"s2998", b"s2999"]
    assert run(log.records_by_key(["k2997", "k2998"])) == [None, b"r2998"]


def test_pruning_spares_a_later_workflow_of_the_same_id(run, log):
    ended = [Ended("old", "w", 0, 1.0, b"", b"old"), Ended("new", "w", 1, 9.0, b"", b"new")]
    run(log.prune(run(log.append(Position(), b"x", {}, ended)).position.epoch, 5))
    assert run(log.records_by_id(["none", "w"])) == [None, b"new"]


def test_a_flush_of_scripts_and_a_closed_connection_go_unnoticed(run, log, commits, own_redis):
    own_redis.client.script_flush()
    own_redis.client.client_kill_filter(_type="normal", skipme=True)
    run(asyncio.sleep(0.05))
    assert isinstance(run(log.append(commits[-1], b"x", {})), Accepted)


def test_each_unsafe_setting_gets_a_warning(run, own_redis):
    link = Link(own_redis.url)
    own_redis.client.config_set("appendfsync", "no")
    warnings = run(durability_warnings(link))
    own_redis.client.config_set("appendfsync", "always")
    run(link.close())
    assert [warning.split(":")[0] for warning in warnings] == [
        "Redis has appendonly no",
        "Redis has appendfsync no",
    ]
