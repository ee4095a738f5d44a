"""What keeps calls quick in large pools and workflows must not change what they give."""

import random

import pytest
from msgspec import msgpack

from flowtime_core import limits
from flowtime_core.commands.assigning import Request
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.errors import TooLargeError
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state import ranks, waiting
from flowtime_core.storage import codec, parts
from flowtime_model.actor import actor_of
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.forecast import Forecast
from flowtime_planner.tables import growth
from tests.core.pools import Driver, independent
from tests.model.models import random_model

CAPACITY = read_amounts("", {"cpu": 16, "memory": "64Gi"})


def test_a_task_added_to_a_large_workflow_raises_its_ancestors_and_rebuilds_nothing():
    driver = Driver({"m": 1})
    live = driver.submit(independent(ranks.LARGE + 100), is_open=True)
    driver.assign(limit=0)
    mirror, work = driver.pool.mirror, Transaction(driver.pool)
    for id, parent in (("late", "t300"), ("later", "late")):
        work.add_tasks("w", [{"id": id, "runtime": 500, "parents": [parent]}])
    assert not driver.pool.changes.workflows
    (first,) = work.assign(RULES["slack"], Request())
    work.waiting()
    work.receive([Report("finished", first.assignment.id)])
    assert (first.assignment.task, live.planned_rank(300)) == ("t300", 1010)
    assert driver.pool.mirror is mirror and not {"spec", "shape"} & vars(live).keys()


def random_changes(draw, live):
    ids, changes = list(live.places), []
    for _ in range(draw.randint(1, 3)):
        parents = draw.sample(ids[-12:], draw.randint(0, 3))
        ids.append(f"t{len(ids)}")
        changes.append({"id": ids[-1], "parents": parents, "type": draw.choice("ab")})
        changes[-1]["input_bytes"] = dict.fromkeys(parents[:1], 1e9)
    waiting = [id for id, at in live.places.items() if live.states[at] in ("blocked", "ready")]
    changes += [{"id": id} for id in draw.sample(waiting, min(1, len(waiting)))]
    for change in changes:
        change["runtime"] = draw.choice([None, 1.0, 8.0, 64.0])
        change["resources"] = {"cpu": draw.choice([1, 4, 12])}
        change["holds"] = draw.choice([{}] * 5 + [{"lock": 1}])
    return changes


@pytest.mark.parametrize("seed", range(6))
def test_a_workflow_that_grew_in_place_is_planned_like_one_read_afresh(monkeypatch, seed):
    monkeypatch.setattr(ranks, "LARGE", 4)
    monkeypatch.setattr(ranks, "_STALE_SHARE", 1)
    monkeypatch.setattr(ranks, "_MOST_ANCESTORS", 2)
    in_place, extend = [], growth.extend
    monkeypatch.setattr(growth, "extend", lambda *a: in_place.append(extend(*a)) or in_place[-1])
    draw, policy = random.Random(seed), [RULES["slack"], actor_of(random_model())][seed % 2]
    driver = Driver(policy=policy, order=["rank", "rank", "listed"][seed % 3])
    for id, speed in (("a", 1), ("b", 2)):
        driver.do("put_machine", id, speed, capacity=CAPACITY, slots=3, bandwidth=1e9)
    live, pool = driver.submit(independent(6), is_open=True), driver.pool
    driver.submit(independent(20, resources={"cpu": 4}), "other")
    for step in range(50):
        driver.do("add_tasks", "w", random_changes(draw, live), at=step)
        if draw.random() < 0.1:
            driver.last.rollback()
        fresh = Transaction(codec.decode_checkpoint(codec.encode_checkpoint(pool)))
        request = Request(explain=True)
        assert driver.do("assign", policy, request) == fresh.assign(policy, request)
        assert driver.last.waiting() == fresh.waiting()
        for id in draw.sample(sorted(pool.assignments), min(2, len(pool.assignments))):
            driver.report("finished", pool.assignments[id], at=step + 0.5)
    assert sum(in_place) > 15
    forecasts = (
        Forecast(one, policy)
        for one in (pool, codec.decode_checkpoint(codec.encode_checkpoint(pool)))
    )
    assert next(forecasts).finishes() == next(forecasts).finishes()


def test_an_open_workflow_may_pass_the_size_limit_as_its_tasks_end(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TASKS", 3)
    monkeypatch.setattr(limits, "MAX_LIFETIME_TASKS", 5)
    driver = Driver({"m": 1})
    driver.submit(independent(3), is_open=True)
    with pytest.raises(TooLargeError, match="4 tasks that have not ended; the limit is 3"):
        driver.do("add_tasks", "w", [{"id": "a"}])
    for _ in range(3):
        driver.report("finished", *driver.assign())
    driver.do("add_tasks", "w", [{"id": "a"}, {"id": "b"}])
    with pytest.raises(TooLargeError, match="6 tasks; the limit is 5"):
        driver.do("add_tasks", "w", [{"id": "c"}])


def test_a_long_queue_is_in_order_after_a_machine_joins():
    driver = Driver(policy=RULES["slack"])
    driver.do("put_machine", "a", 1, capacity=CAPACITY)
    work = Transaction(driver.pool)
    for number in range(700):
        spec = independent(1, 10 + number * 37 % 701, resources={"cpu": 16})
        work.submit(f"w{number}", f"k{number}", spec)
    made = driver.assign()
    driver.do("put_machine", "b", 1, capacity=CAPACITY)
    made += driver.assign()
    listed = [driver.pool.workflows[id].estimate_of(0) for id, *_ in driver.last.waiting()[0]]
    assert [one.runtime for one in made] + listed == list(range(10, 112))


def test_a_call_does_not_read_every_retry_again(monkeypatch):
    driver = Driver({"m": 1}, dispatch="queue", retry_delay=5)
    driver.submit(independent(300))
    made = driver.assign(limit=300)
    driver.report("failed", made[0], at=1)
    driver.do("put_machine", "m", state="down")
    assert waiting.next_change(driver.pool) == 6
    read, times_of = [], waiting._times_of
    monkeypatch.setattr(waiting, "_times_of", lambda *task: read.append(task) or times_of(*task))
    assert (waiting.next_change(driver.pool), len(read)) == (6, 1)


@pytest.mark.parametrize("size", [3, 15, 16, 70_000])
def test_encoding_in_parts_gives_the_same_bytes(monkeypatch, size):
    monkeypatch.setattr(parts, "AT_ONCE", 2 if size < 100 else 2000)
    work = Transaction(Driver({"m": 1}, dispatch="queue").pool)
    live, _ = work.submit("w", "k", independent(size))
    work.submit("small", "k2", independent(1))
    work.assign(RULES["slack"], Request(20))
    assert codec.encode_checkpoint(work.pool)[1:] == msgpack.encode(codec.facts_of(work.pool))
    assert b"".join(parts.pieces(live)) == msgpack.encode(live)


def test_a_very_large_value_is_stored_compressed(monkeypatch):
    driver = Driver({"m": 1})
    live = driver.submit(independent(parts.AT_ONCE + 1))
    plain = codec.encode_checkpoint(driver.pool)
    monkeypatch.setattr(codec, "_COMPRESS_FROM", 1000)
    packed = codec.encode_checkpoint(driver.pool)
    assert len(packed) < len(plain) / 4
    assert codec.facts_of(codec.decode_checkpoint(packed)) == codec.facts_of(driver.pool)
    assert len(codec.encode_workflow(live)) < len(msgpack.encode(live)) / 4
    assert codec.decode_workflow(codec.encode_workflow(live)) == live
    with pytest.raises(codec.UnreadableDataError, match="damaged"):
        codec.decode_checkpoint(packed[:-9])


def pool_of_requests(step):
    driver = Driver(policy=RULES["slack"])
    driver.do("put_machine", "m", 1, capacity=CAPACITY, slots=64)
    requests = ({"cpu": 1, "memory": 6 * 2**30 + step * n} for n in range(600))
    tasks = [TaskSpec(f"t{n}", 10, resources=request) for n, request in enumerate(requests)]
    driver.submit(build_workflow(tasks))
    driver.assign()
    return driver.pool


def test_a_forecast_takes_close_requests_as_one():
    different, equal = (Forecast(pool_of_requests(step), RULES["slack"]) for step in (4096, 0))
    assert different._state.pool.profiles <= 3
    assert different.finishes() == equal.finishes()


def test_an_interrupted_forecast_goes_on_to_the_same_end():
    whole, broken = (Forecast(pool_of_requests(0), RULES["slack"]) for _ in range(2))
    broken.interrupt()
    assert not broken.play_on()
    assert broken.play_on()
    assert broken.finishes() == whole.finishes()
