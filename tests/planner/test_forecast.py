"""The range of a forecast, and what it counts."""

import numpy as np
import pytest

from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_planner.simulate import forecast
from flowtime_planner.simulate.forecast import Forecast
from tests.core.pools import Driver, independent, workflow
from tests.core.test_ancestors import run_next, samples, taught


def left(driver, id="w", after=0.0):
    now = driver.pool.now + after
    finish = Forecast(driver.pool, driver.policy, now).finishes().get(id)
    return finish and (finish.expected - now, finish.latest - now, finish.guessed)


def draws(driver):
    return len(Forecast(driver.pool, driver.policy).draw())


def having_run(runs, given=None):
    driver = Driver({"m": 1})
    for number, run in enumerate(runs):
        driver.submit(independent(1, given, type="step"), f"past{number}")
        driver.report("finished", driver.assign()[0], at=driver.pool.now + run)
    return driver


def test_with_nothing_uncertain_one_draw_is_played():
    driver = having_run([10] * 12, given=10.0)
    driver.submit(independent(3, 10.0, type="step"))
    driver.submit(independent(1, None, type="step"), "learnt")
    assert (left(driver), left(driver, "learnt"), draws(driver)) == ((40, 40, 0), (10, 10, 0), 1)


def test_a_workflow_waits_for_its_slowest_branch():
    driver = having_run(np.linspace(100, 300, 40).tolist()[::-1][::2] * 2)
    driver.do("put_machine", "m", 1, slots=100)
    driver.submit(independent(1, None, type="step"), "narrow")
    driver.submit(independent(50, None, type="step"), "wide")
    expected, latest, _ = left(driver, "narrow")
    assert 160 < expected < 240 < latest < 320
    assert 300 < left(driver, "wide")[0] < 330  # the longest run, which a draw widens a little


def test_given_runtimes_that_have_strayed_have_a_range():
    driver = having_run([70, 100, 130, 160] * 4, given=100.0)
    driver.submit(independent(1, 1000.0, type="step"))
    expected, latest, _ = left(driver)
    assert 900 < expected < 1400 < latest < 1800


@pytest.mark.parametrize("size", [0.4, 3])
def test_the_forecast_follows_ancestors_and_narrows(size):
    driver = taught()
    driver.submit(samples(1))
    expected, latest, _ = left(driver)
    assert latest > 1.6 * expected
    run_next(driver, size)
    expected, latest, _ = left(driver)
    assert expected == pytest.approx(1300 * size, rel=0.25)
    assert expected < latest < 1.5 * expected


def test_a_running_task_is_drawn_only_from_longer_runs():
    driver = having_run([100, 100, 100, 500] * 10)
    driver.submit(independent(1, None, type="step"))
    driver.assign()
    assert 90 < left(driver)[0] <= 100
    assert 300 <= left(driver, after=200)[0] < 400
    expected, latest, _ = left(driver, after=2000)
    assert 750 < expected < latest < 3000


def test_one_absurd_run_is_never_drawn():
    driver = having_run([100, 110, 1e8, 90, 0, *[95, 105] * 8])
    driver.submit(independent(100, None, type="step"))
    assert left(driver)[:2] == pytest.approx((10_000, 10_000), rel=0.03)


def test_a_larger_pool_gets_fewer_draws(monkeypatch):
    monkeypatch.setattr(forecast, "TASKS_PLAYED", 320)
    driver, counts = having_run([10, 20, 30]), []
    for size in (5, 35, 400):
        driver.submit(independent(size, None, type="step"), f"w{size}")
        counts.append(draws(driver))
    assert counts == [forecast.MOST_DRAWS, 8, forecast.LEAST_DRAWS]


def test_a_retry_waits_out_its_delay_while_other_work_goes_on():
    driver = Driver({"m": 1}, retry_delay=100)
    driver.submit(workflow(a=10, b=(5, "a")))
    driver.report("failed", driver.assign()[0], at=4)
    driver.submit(workflow(a=30), "other")
    assert (left(driver)[0], left(driver, "other")[0]) == (115, 30)
    assert left(driver, after=200)[0] in (15, 45)


@pytest.mark.parametrize("noop", [False, True])
def test_there_is_no_forecast_while_a_paused_task_is_next(noop):
    driver = Driver({"m": 1})
    tasks = [TaskSpec("a", 10.0), TaskSpec("b", 5.0, parents=["a"], noop=noop)]
    driver.submit(build_workflow(tasks), paused=["b"])
    assert left(driver)[0] == 15
    driver.report("finished", driver.assign()[0], at=10)
    driver.submit(workflow(a=30), "other")
    assert (left(driver), left(driver, "other")[0]) == (None, 30)


def test_it_counts_the_tasks_whose_runtimes_are_guessed():
    driver = having_run([10])
    types = {"known": "step", "new": "new", "untyped": None}
    tasks = [TaskSpec(id, None, name) for id, name in types.items()]
    driver.submit(build_workflow([*tasks, TaskSpec("given", 5.0, "new")]))
    assert left(driver) == (35, 35, 2)
