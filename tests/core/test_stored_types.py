"""A release never loses what a later one stored: it refuses it as newer."""

import hashlib
import json
from typing import get_args

import pytest
from msgspec import json as schemas
from msgspec import msgpack
from msgspec.structs import replace

from flowtime_core.state.events import Event
from flowtime_core.state.invariants import validate
from flowtime_core.state.pool import Pool
from flowtime_core.state.transitions import apply
from flowtime_core.state.uptime import Uptime
from flowtime_core.storage import codec
from flowtime_core.storage.codec import FORMAT_VERSION, UnreadableDataError
from tests.core.pools import Driver, independent
from tests.core.stored_story import FOLDER

# Changing a stored type needs a new version, a new line here, and a sample from `stored_story`.
TYPES_BY_VERSION = {3: "745f2a1514c48ce6"}


def without_prose(schema):
    if isinstance(schema, dict):
        return {key: without_prose(part) for key, part in schema.items() if key != "description"}
    return [without_prose(part) for part in schema] if isinstance(schema, list) else schema


def test_the_stored_types_are_those_of_their_version():
    schema = schemas.schema(tuple[codec._Checkpoint, Event])
    digest = hashlib.sha256(json.dumps(without_prose(schema), sort_keys=True).encode()).hexdigest()
    assert digest[:16] == TYPES_BY_VERSION[FORMAT_VERSION]


def test_the_sample_of_format_2_opens_whole():
    events, checkpoint, ended = msgpack.decode((FOLDER / "format-2.msgpack").read_bytes())
    events, pool, replayed = (
        codec.decode_events(events),
        codec.decode_checkpoint(checkpoint),
        Pool("sample"),
    )
    assert set(map(type, events)) == set(get_args(Event)[:21])
    for event in events:
        apply(replayed, event)
    validate(pool)
    # A replay knows some things that a checkpoint of format 2 did not keep.
    grown, withdrawn = replayed.workflows["grows"], replayed.assignments["k1-0-2"]
    assert grown.submitted_open
    grown.submitted_open, grown.released_at, grown.signals, grown.revisions = None, {}, {}, {}
    withdrawn.stopping_since, withdrawn.stopped_group = None, ""
    replayed.totals.failures, replayed.group_use, replayed.uptime = {}, {}, Uptime()
    for machine in replayed.machines.values():
        machine.billed_from = replayed.now
    types, kept = replayed.runtimes.types, pool.runtimes.types["step"]
    types["step"] = replace(types["step"], history=kept.history, misses=())
    assert codec.facts_of(replayed) == codec.facts_of(pool)
    grown = pool.workflows["grows"]
    assert (grown.states, grown.paused) == (["finished", "ready", "skipped"], {1})
    assert grown.spec.task_specs()[1].input_bytes == {"first": 50}
    assert (pool.machines["a"].free, pool.settings.shares) == ({"cpu": 1500}, {"lab": 2})
    assert [a.state for a in codec.decode_workflow(ended).attempts[0]] == ["failed", "stopping"]


def test_the_sample_of_format_3_opens_whole():
    events, checkpoint, ended = msgpack.decode((FOLDER / "format-3.msgpack").read_bytes())
    events, pool = codec.decode_events(events), codec.decode_checkpoint(checkpoint)
    assert set(map(type, events)) == set(get_args(Event)[:28])
    replayed = Pool("sample")
    for event in events:
        apply(replayed, event)
    validate(pool)
    assert codec.facts_of(replayed) == codec.facts_of(pool)
    assert (pool.settings.sizing, pool.settings.limits) == (True, {"licence": 2})
    urgent = codec.decode_workflow(ended)
    assert (urgent.flowtime, urgent.task_spec(0).holds) == (190, {"licence": 1})


@pytest.fixture(params=["events", "checkpoint", "workflow"])
def stored(request):
    driver = Driver({"m": 1})
    workflow = driver.submit(independent(1))
    driver.assign()
    value = {"events": driver.last.events, "checkpoint": driver.pool, "workflow": workflow}
    encode, decode = (getattr(codec, f"{way}_{request.param}") for way in ("encode", "decode"))
    return encode(value[request.param]), decode


def test_a_later_version_is_refused_as_newer(stored):
    data, decode = stored
    with pytest.raises(UnreadableDataError, match=f"version {FORMAT_VERSION + 1}, from a newer"):
        decode(bytes([FORMAT_VERSION + 1]) + data[1:])


def test_a_field_that_is_not_known_is_refused_and_not_dropped(stored):
    data, decode = stored
    fields = msgpack.decode(data[1:])
    (fields[0] if decode is codec.decode_events else fields).append("from the future")
    with pytest.raises(UnreadableDataError):
        decode(data[:1] + msgpack.encode(fields))


def test_what_a_pool_of_format_2_had_learnt_is_kept_and_tested_again():
    driver = Driver()
    pool = codec.decode_checkpoint((FOLDER / "format-2-learnt.msgpack").read_bytes())
    driver.pool, machines = pool, pool.machines
    health = {id: (m.health.state, m.health.trial_at) for id, m in machines.items() if m.health}
    assert health == {"broken": ("unhealthy", 483), "doubtful": ("suspect", 496)}
    assert machines["slow"].measured_speed == 0.1
    assert pool.runtimes.estimate("align", 10) == (40, "corrected")
    assert pool.runtimes.estimate("sort") == (100, "type_mean")
    driver.submit(independent(3), "trials", at=2000)
    trials = driver.assign(workflow="trials")
    assert [one.machine for one in trials] == ["broken", "doubtful", "slow"]
    for one in trials:
        driver.report("finished", one, at=2010)
    assert not any(machine.health or machine.measured_speed for machine in machines.values())


@pytest.mark.parametrize("damaged", [[], {}, 7, ["name", True, {}, 0.0, [[]], *range(6)]])
def test_a_damaged_checkpoint_of_an_earlier_format_is_named(damaged):
    with pytest.raises(UnreadableDataError, match="damaged"):
        codec.decode_checkpoint(b"\x02" + msgpack.encode(damaged))
