"""What a pool learns from `used`, whether or not it sizes tasks."""

from math import inf, nan

import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_core.learning import sizes
from flowtime_core.records.amounts import read_requests, write_amounts
from flowtime_core.storage.codec import decode_checkpoint, encode_checkpoint, facts_of
from tests.core.pools import Driver, independent

GIB, MIB = 2**30, 2**20
REQUEST = {"cpu": 8, "memory": 32 * GIB}


def run(driver, *uses, task_type="align", request=REQUEST, outcome="finished"):
    """Run one task of an hour for each (cores, GiB)."""
    for cores, gib in uses:
        spec = independent(1, 3600, type=task_type, resources=request, max_attempts=1)
        driver.submit(spec, f"w{driver.pool.totals.submitted}")
        (made,) = driver.assign()
        used = {"cpu": cores, "memory": gib * GIB}
        driver.report(outcome, made, at=driver.pool.now + 3600, used=used)


def size_of(driver, task_type="align", request=REQUEST):
    return write_amounts(driver.pool.uses.sized(task_type, read_requests("", request)))


@pytest.fixture
def driver():
    return Driver({"m": 1})


def test_a_type_is_sized_after_three_reports(driver):
    run(driver, (1, 5), (2, 4))
    assert size_of(driver) == REQUEST
    run(driver, (3, 1))
    assert size_of(driver) == {"cpu": 2.2, "memory": 6 * GIB + 100 * MIB}


def test_a_size_is_at_least_half_a_core_and_never_above_the_request(driver):
    run(driver, *[(0, 31)] * 3)
    assert size_of(driver) == {"cpu": 0.5, "memory": 32 * GIB}


def test_each_request_is_learnt_apart_and_tasks_with_no_type_are_not_sized(driver):
    run(driver, *[(1, 1)] * 3)
    run(driver, *[(1, 1)] * 3, task_type=None)
    larger = {"cpu": 8, "memory": 64 * GIB}
    assert size_of(driver, request=larger) == larger
    assert size_of(driver, None) == REQUEST


@pytest.mark.parametrize("before", [1, 3, 50])
@pytest.mark.parametrize("absurd", [1e290, 0])
def test_one_absurd_report_is_outlived_within_ten(driver, before, absurd):
    run(driver, *[(2, 5)] * before, (absurd, absurd), *[(2, 5)] * 10)
    assert size_of(driver) == {"cpu": 2.2, "memory": 6 * GIB + 100 * MIB}


def test_two_high_peaks_are_believed(driver):
    run(driver, (2, 20), (2, 20), *[(2, 5)] * 20)
    assert size_of(driver)["memory"] == 24 * GIB + 100 * MIB


def test_a_failed_attempt_can_raise_a_size_but_not_set_one(driver):
    run(driver, *[(0.1, 0.1)] * 3, outcome="failed")
    assert size_of(driver) == REQUEST
    run(driver, *[(2, 5)] * 3)
    run(driver, (0.1, 10), outcome="failed")
    assert size_of(driver) == {"cpu": 2.2, "memory": 12 * GIB + 100 * MIB}


def test_what_was_booked_and_not_used_is_added_up(driver):
    run(driver, (2, 8), (3, 40))
    total = driver.pool.uses.total()
    assert (total.runs, total.unused_core_hours, total.unused_byte_hours) == (2, 11, 24 * GIB)


def test_what_is_learnt_is_bounded_and_stored(driver, monkeypatch):
    monkeypatch.setattr(sizes, "MAX_RECORDS", 10)
    run(driver, *[(2, 5)] * 210)
    for number in range(30):
        run(driver, (1, 1), task_type=f"rare-{number}")
    book = driver.pool.uses
    assert len(book.records) <= 10
    assert max(len(record.peaks) for record in book.records.values()) == sizes.REPORTS_KEPT
    assert (book.total().runs, size_of(driver)["cpu"]) == (240, 2.2)
    assert facts_of(decode_checkpoint(encode_checkpoint(driver.pool))) == facts_of(driver.pool)


@pytest.mark.parametrize("used", [{"cpu": -1}, {"memory": inf}, {"cpu": nan}, {"mem": 1}])
def test_a_bad_use_is_refused(driver, used):
    driver.submit(independent(1))
    with pytest.raises(InvalidInputError, match="event 0: `used`"):
        driver.report("finished", driver.assign()[0], used=used)
    with pytest.raises(InvalidInputError, match="task 't0': `used`"):
        independent(1, used=used)
