"""A pool pays for its machines while they are not down, and remembers when they were."""

import pytest

from flowtime_core.state import uptime
from flowtime_core.state.uptime import bill
from flowtime_core.storage import codec
from tests.core.pools import Driver, independent

HOUR = 3600


def bill_of(pool, now):
    return bill(pool.uptime, pool.machines.values(), now)


def test_the_bill_counts_idle_and_draining_time_and_follows_the_price():
    driver = Driver()
    driver.do("put_machine", "a", 1, price=2.0, at=HOUR)
    driver.submit(independent(1))
    driver.report("finished", driver.assign()[0], at=1.5 * HOUR)
    assert (driver.pool.totals.cost, bill_of(driver.pool, 2 * HOUR)) == (1, 2)
    driver.do("put_machine", "a", state="draining", at=2 * HOUR)
    driver.do("put_machine", "a", price=10.0, at=3 * HOUR)
    driver.do("put_machine", "a", state="down", at=4 * HOUR)
    assert bill_of(driver.pool, 6 * HOUR) == 14
    driver.do("put_machine", "a", state="up", at=6 * HOUR)
    restarted = codec.decode_checkpoint(codec.encode_checkpoint(driver.pool))
    assert bill_of(restarted, 7 * HOUR) == 24
    assert restarted.uptime == driver.pool.uptime
    driver.do("delete_machine", "a", at=7 * HOUR)
    assert bill_of(driver.pool, 100 * HOUR) == 24


def test_only_so_many_changes_are_kept_and_the_bill_stays_whole(monkeypatch):
    monkeypatch.setattr(uptime, "MAX_PERIODS", 20)
    driver = Driver()
    for hour in range(100):
        driver.do("put_machine", f"m{hour}", 1, price=1.0, at=hour * HOUR)
        driver.do("put_machine", f"m{hour}", slots=2)  # This changes nothing that is kept.
        driver.do("delete_machine", f"m{hour}", at=(hour + 0.5) * HOUR)
    kept = driver.pool.uptime
    assert (len(kept.periods), kept.known_from) == (20, 89.5 * HOUR)
    assert bill_of(driver.pool, 100 * HOUR) == pytest.approx(50)
    before = codec.encode_checkpoint(driver.pool)
    driver.do("put_machine", "refused", 1, at=101 * HOUR)
    driver.last.rollback()
    assert codec.encode_checkpoint(driver.pool) == before
