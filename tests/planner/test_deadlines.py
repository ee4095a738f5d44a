"""A workflow goes first once it would otherwise be late, as long as it can still be on time."""

import pytest

from flowtime_model.actor import actor_of, load_actor
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.forecast import Forecast
from tests.core.pools import Driver, independent
from tests.model.models import random_model

POLICIES = {"slack": RULES["slack"], "shipped": load_actor(), "random": actor_of(random_model())}


def pool_with(policy="slack", capacity=None, **workflows):
    """Each workflow is one task's runtime, and its options."""
    driver = Driver(policy=POLICIES[policy])
    driver.do("put_machine", "m", 1, capacity=capacity)
    for id, (runtime, options) in workflows.items():
        driver.submit(independent(1, runtime).with_options(**options), id)
    return driver


def run_all(driver):
    """Give each workflow's end, which must also be what was forecast."""
    forecast, ends = Forecast(driver.pool, driver.policy).ends(), {}
    while made := driver.assign():
        driver.report("finished", made[0], at=made[0].expected_finish)
        ends[made[0].workflow] = driver.pool.now
    assert ends == forecast
    return ends


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("capacity", [None, (("cpu", 1000),)])
@pytest.mark.parametrize("deadline", [100, 150, 300, 700])
def test_a_long_workflow_passes_short_ones_to_be_on_time(deadline, capacity, policy):
    short = {f"short{n}": (60, {}) for n in range(12)}
    ends = run_all(pool_with(policy, capacity, **short, long=(100, {"deadline": deadline})))
    assert ends["long"] <= deadline


@pytest.mark.parametrize("deadline", [99, 10_000])
def test_it_keeps_its_place_if_it_cannot_be_on_time_or_will_be_anyway(deadline):
    driver = pool_with(long=(100, {"deadline": deadline}), short=(60, {}))
    assert run_all(driver) == {"short": 60, "long": 160}


def test_one_that_passes_does_not_make_an_earlier_deadline_late():
    driver = pool_with(x=(5, {}), a=(10, {"deadline": 900}), b=(1000, {"deadline": 1012}))
    ends = run_all(driver)
    assert ends["a"] <= 900 and ends["b"] <= 1012


def test_a_deadline_passes_no_higher_priority():
    driver = pool_with(long=(100, {"deadline": 110}), high=(200, {"priority": 1}))
    assert run_all(driver) == {"high": 200, "long": 300}


def test_a_deadline_takes_nothing_from_another_groups_share():
    driver = Driver({"m": 1, "n": 1}, RULES["slack"])
    driver.submit(independent(2, 100).with_options(group="a", deadline=110), "due")
    driver.submit(independent(2, 100).with_options(group="b"), "other")
    assert sorted(made.workflow for made in driver.assign()) == ["due", "other"]


@pytest.mark.parametrize(("before", "after", "first"), [(None, 120, "long"), (120, None, "short")])
def test_a_changed_deadline_counts_at_once(before, after, first):
    driver = pool_with(long=(100, {"deadline": before}), short=(60, {}))
    driver.assign(limit=0)
    driver.do("adjust", "long", {"deadline": after})
    assert [made.workflow for made in driver.assign()] == [first]
