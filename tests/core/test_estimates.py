import pytest

from flowtime_core.learning import runtimes
from tests.core.pools import Driver, independent


def next_start(driver, at):
    driver.submit(independent(1), "probe", at=at)
    [probe] = driver.assign()
    driver.do("cancel", "probe")
    driver.archive.clear()
    return probe.expected_start


def test_a_missing_runtime_is_the_types_mean_else_the_pools_else_a_minute():
    driver = Driver({"m": 2}, dispatch="queue")
    driver.submit(independent(2, None, type="align"), "first")
    one, two = driver.assign()
    assert (one.runtime, one.runtime_source) == (60, "default")
    driver.report("finished", one, at=5)
    driver.report("started", two, at=10)
    driver.report("finished", two, at=30, occurred_at=25)
    driver.submit(independent(1, 1.0, type="sort"), "second")
    driver.report("finished", driver.assign()[0], at=31)
    for task_type, expected in (("align", (20, "type_mean")), ("new", (14, "pool_mean"))):
        driver.submit(independent(1, None, type=task_type), task_type)
        [assignment] = driver.assign()
        assert (assignment.runtime, assignment.runtime_source) == expected


def test_the_first_guess_is_a_setting():
    driver = Driver({"m": 2}, dispatch="queue")
    driver.submit(independent(1, None), "first")
    driver.do("configure", {"default_runtime": 3})
    [made] = driver.assign()
    assert (made.runtime, made.runtime_source, made.expected_finish) == (3, "default", 1.5)


@pytest.mark.parametrize(("fetch", "learnt"), [(None, 20), (4, 12), (99, 0)])
def test_a_reported_fetch_is_not_learnt_as_runtime(fetch, learnt):
    driver = Driver({"m": 2})
    driver.submit(independent(1, None, type="align"))
    driver.report("finished", driver.assign()[0], at=10, fetch=fetch)
    assert driver.pool.runtimes.estimate("align") == (learnt, "type_mean")


def test_rare_types_make_room_for_new_ones(monkeypatch):
    monkeypatch.setattr(runtimes, "MAX_TYPES", 4)
    driver = Driver({"m": 1})
    for number, task_type in enumerate("aabbcde"):
        driver.submit(independent(1, type=task_type), f"w{number}")
        driver.report("finished", driver.assign()[0])
    assert set(driver.pool.runtimes.types) == {"a", "b", "e"}


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize(("now", "free"), [(100, 100), (101, 111), (150, 200)])
def test_an_overdue_task_needs_a_tenth_more_or_its_overrun_again(slots, now, free):
    driver = Driver(dispatch="queue")
    driver.do("put_machine", "m", 1, slots=slots)
    driver.submit(independent(slots, 100))
    driver.assign()
    assert next_start(driver, now) == free


def test_a_hung_machine_stops_drawing_work():
    driver = Driver({"hung": 10, "slow": 1})
    driver.submit(independent(1), "stuck")
    assert driver.assign()[0].machine == "hung"
    driver.submit(independent(1), "next", at=60)
    assert driver.assign()[0].machine == "slow"


@pytest.mark.parametrize("queued", [3, 40])
def test_each_report_corrects_the_queue(queued):
    driver = Driver({"m": 1}, dispatch="queue")
    driver.submit(independent(queued))
    first, second, third, *_ = driver.assign()
    driver.report("finished", first, at=4)
    assert next_start(driver, 4) == 10 * queued - 6
    driver.report("started", second, at=7)
    assert next_start(driver, 7) == 10 * queued - 3
    driver.report("finished", third, at=8)
    assert next_start(driver, 8) == 10 * queued - 13


def test_a_reported_start_takes_the_slot_of_an_assumed_one():
    driver = Driver({"m": 1}, dispatch="queue")
    driver.submit(independent(2))
    first, second = driver.assign()
    driver.report("started", second, at=1)
    assert driver.pool.machines["m"].assignments() == [second, first]
    driver.report("finished", second, at=11)
    driver.report("finished", first, at=14)
    assert (second.measured_runtime, first.measured_runtime) == (10, 3)
