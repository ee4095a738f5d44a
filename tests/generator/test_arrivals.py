import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from flowtime_core.errors import InvalidInputError
from flowtime_simulator.generator.arrivals import bursty_arrivals, generate_trace, poisson_arrivals
from flowtime_simulator.generator.workflows import generate_workflows


def test_gaps_are_exponential_at_the_given_rate():
    times = poisson_arrivals(9, 5000, np.random.default_rng(0))
    assert stats.kstest(np.diff([0, *times]), "expon", args=(0, 400)).pvalue > 0.01


def test_bursts_keep_the_rate_and_vary_as_in_production():
    times = np.array(bursty_arrivals(275 * 60, 200_000, np.random.default_rng(0)))
    counts = np.bincount((times // 60).astype(int))
    assert counts.mean() == pytest.approx(275, rel=0.1)
    assert counts.var() / counts.mean() == pytest.approx(75, rel=0.3)


def test_the_rate_changes_at_each_step_and_zero_is_a_pause():
    steps = [(0, 1000), (3600, 0), (7200, 4000), (10800, 2000)]
    times = poisson_arrivals(steps, 9000, np.random.default_rng(0))
    by_hour = Counter(int(at // 3600) for at in times)
    assert times == sorted(times)
    assert [by_hour[hour] for hour in range(4)] == pytest.approx([1000, 0, 4000, 2000], rel=0.1)


@pytest.mark.parametrize(
    "rate",
    [0, -1, math.nan, math.inf, 1e-320, [], [(0, 5), (10, 0)], [(9, 5), (9, 6)], [(-1, 5)]],
)
def test_a_rate_that_cannot_give_arrivals_is_refused(rate):
    with pytest.raises(InvalidInputError, match="rate"):
        poisson_arrivals(rate, 10, np.random.default_rng(0))


def test_a_seed_fixes_the_trace_and_its_workflows_at_every_rate():
    trace = generate_trace(9, 20, seed=4)
    assert trace == generate_trace(9, 20, seed=4)
    assert trace != generate_trace(9, 20, seed=5)
    assert [each.workflow for each in trace] == [
        each.workflow for each in generate_trace(48, 20, 4)
    ]


def test_given_workflows_are_drawn_evenly():
    workflows = generate_workflows(4, np.random.default_rng(0))
    drawn = Counter(each.workflow for each in generate_trace(9, 4000, 0, workflows))
    assert [drawn[workflow] for workflow in workflows] == pytest.approx([1000] * 4, rel=0.1)


def test_shapes_and_sizes_narrow_what_is_generated():
    trace = generate_trace(9, 30, 0, shapes=["montage"], sizes=[25, 50])
    assert {len(each.workflow.ids) for each in trace} == {25, 50}
    assert {each.workflow.types[0] for each in trace} == {"mProjectPP"}
