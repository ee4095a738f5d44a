"""Runtimes that are estimated from ancestors, and the ranks that follow them."""

from math import exp, log1p
from random import Random

import pytest

from flowtime_core.commands.assigning import Request
from flowtime_core.commands.transaction import Transaction
from flowtime_core.learning.trend import POINTS_KEPT, History
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.storage import codec
from flowtime_planner.policy import RULES
from tests.core.pools import Driver

STEPS = {"trim": 100, "align": 1000, "sort": 300}


def samples(count, given=None):
    """Each sample goes through the same steps, one after the other."""
    tasks = []
    for sample in range(count):
        for before, step in zip([None, *STEPS], STEPS, strict=False):
            parents = [f"{before}-{sample}"] if before else []
            tasks.append(TaskSpec(f"{step}-{sample}", given, step, parents))
    return build_workflow(tasks)


def run_next(driver, size):
    [made] = driver.assign()
    driver.report("finished", made, at=driver.pool.now + size * STEPS[made.task.split("-")[0]])
    return made


def taught(count=30, noise=0.05, follows=True, **settings):
    """A pool that has run samples of very different sizes."""
    driver, random = Driver({"m": 1}, RULES["slack"], **settings), Random(1)
    for number in range(count):
        driver.submit(samples(1), f"past{number}")
        size = exp(random.gauss(0, 0.8))
        for _ in STEPS:
            size = size if follows else exp(random.gauss(0, 0.8))
            run_next(driver, size * exp(random.gauss(0, noise)))
    return driver


def estimates_after(driver, size):
    driver.submit(samples(1), f"probe{driver.pool.totals.submitted}")
    return [run_next(driver, size) for _ in STEPS]


@pytest.mark.parametrize("size", [0.3, 1, 4])
def test_a_sample_that_was_slow_or_quick_is_expected_to_stay_so(size):
    trim, align, sort = estimates_after(taught(), size)
    assert [a.runtime_source for a in (trim, align, sort)] == ["type_mean", *["ancestors"] * 2]
    assert (align.runtime, sort.runtime) == pytest.approx((1000 * size, 300 * size), rel=0.25)
    assert align.expected_finish - align.expected_start == pytest.approx(align.runtime)


def test_ancestors_that_have_predicted_nothing_are_not_followed():
    made = estimates_after(taught(follows=False), 4)
    assert {one.runtime_source for one in made} == {"type_mean"}


def test_given_runtimes_stay_as_they_are():
    driver = taught()
    driver.submit(samples(1, given=500.0))
    assert [run_next(driver, 2).runtime for _ in STEPS] == [500] * 3


def test_each_kind_of_machine_scales_with_the_signal():
    driver = taught()
    driver.do("put_machine", "m", 1, kind="arm")
    for size in (1, 1, 1):
        estimates_after(driver, size)
    small, large = (estimates_after(driver, size)[1] for size in (0.5, 2))
    assert large.kind_run > 3 * small.kind_run


@pytest.mark.parametrize("absurd", [0, 1e7])
@pytest.mark.parametrize("step", range(2))
def test_one_absurd_run_spoils_nothing(step, absurd):
    driver = taught()
    driver.submit(samples(1))
    for number in range(3):
        run_next(driver, absurd if number == step else 1)
    for _ in range(9):  # The line is fitted again meanwhile.
        assert estimates_after(driver, 2)[1].runtime == pytest.approx(2000, rel=0.3)


def test_a_type_whose_runs_have_no_length_is_estimated_at_none():
    history = History()
    for number in range(20):
        history = history.after_run(number % 5 - 2.0, 0.0)
    assert (history.trend.slope, history.trend.surprise(0.0), history.residuals()) == (0, 0, [])


def test_a_type_that_has_changed_forgets_its_old_runs():
    history = History()
    for number in range(POINTS_KEPT + 16):
        history = history.after_run(None, (100 if number < POINTS_KEPT else 10) + number % 3)
    assert history.trend.log_mean == pytest.approx(log1p(11), abs=0.05)


def test_what_is_learnt_is_bounded_and_survives_a_restart():
    driver = taught(POINTS_KEPT + 10)
    assert len(driver.pool.runtimes.of("align").history.points) == POINTS_KEPT
    driver.submit(samples(1))
    run_next(driver, 3)
    driver.pool = codec.decode_checkpoint(codec.encode_checkpoint(driver.pool))
    assert run_next(driver, 3).runtime == pytest.approx(3000, rel=0.25)


def test_a_signal_passes_through_a_noop():
    driver = taught()
    tasks = [TaskSpec("trim", None, "trim"), TaskSpec("join", parents=["trim"], noop=True)]
    driver.submit(build_workflow([*tasks, TaskSpec("align", None, "align", ["join"])]))
    run_next(driver, 3)
    assert run_next(driver, 3).runtime == pytest.approx(3000, rel=0.25)


def test_a_signal_passes_through_a_task_that_is_skipped():
    driver = taught()
    tasks = [TaskSpec("trim", None, "trim"), TaskSpec("maybe", None, "other", ["trim"])]
    driver.submit(build_workflow([*tasks, TaskSpec("align", None, "align", ["maybe"])]))
    run_next(driver, 3)
    driver.report("skipped", driver.assign()[0])
    assert run_next(driver, 3).runtime == pytest.approx(3000, rel=0.25)


@pytest.mark.parametrize("dispatch", ["hold", "queue"])
@pytest.mark.parametrize("count", [2, 60])
def test_the_larger_samples_go_first(count, dispatch):
    driver = taught(dispatch=dispatch)
    driver.do("put_machine", "m", 1, slots=count)
    flow, began = driver.submit(samples(count)), driver.pool.now
    trims = driver.assign()
    Random(count).shuffle(trims)
    for number, made in enumerate(trims):
        driver.report("finished", made, at=began + 50 * 1.03**number)
        driver.assign(limit=0)
    ready = [task for task, state in enumerate(flow.states) if state == "ready"]
    by_rank = sorted(ready, key=lambda task: -flow.rank_of(task)[0])
    largest = [made.task.replace("trim", "align") for made in trims[-1 - count // 10 :]]
    assert flow.spec.ids[by_rank[0]] in largest
    assert [made.index for made in driver.assign()] == by_rank


@pytest.mark.parametrize("dispatch", ["hold", "queue"])
def test_a_planner_loaded_afresh_decides_the_same_after_any_rollbacks(dispatch):
    driver, random = taught(dispatch=dispatch, retry_delay=None, max_attempts=50), Random(2)
    driver.do("put_machine", "other", 2, slots=3)
    flows, sources = [driver.submit(samples(12), f"w{n}") for n in range(2)], set()
    while any(flow.state == "running" for flow in flows):
        fresh = Transaction(codec.decode_checkpoint(codec.encode_checkpoint(driver.pool)))
        made = driver.assign(limit=3)
        assert made == [one.assignment for one in fresh.assign(driver.policy, Request(3))]
        sources.update(one.runtime_source for one in made)
        ended = random.choice(list(driver.pool.assignments.values()))
        at = driver.pool.now + random.uniform(0, 200)
        driver.report("failed" if random.random() < 0.1 else "finished", ended, at=at)
        if random.random() < 0.3 and flows[0].state == flows[1].state == "running":
            driver.last.assign(driver.policy, Request(1))
            driver.last.rollback()
    assert "ancestors" in sources
