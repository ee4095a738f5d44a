"""Poisson and bursty arrivals, and whole traces of them."""

import math
from collections.abc import Sequence

import numpy as np

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.traces.arrivals import Arrival
from flowtime_simulator.generator.workflows import SHAPES, SIZES, generate_workflows

# Arrivals an hour: one figure, or steps of (from this second on, arrivals an hour).
Rate = float | Sequence[tuple[float, float]]

_HOUR = 3600.0
# Fitted to an hour of Alibaba's cluster-trace-v2018. Of its 275 jobs a minute, the variance is
# about 75 times the mean, and of its 4.6 a second, 4 times.
_BURST_LENGTHS, _BURST_SPREAD = (8, 60, 500), 0.47


def poisson_arrivals(rate_per_hour: Rate, count: int, rng: np.random.Generator) -> list[float]:
    """The first `count` arrival times, in seconds.

    With steps, such as `[(0, 9), (7200, 48)]`, each rate holds from its second until the next
    step, and the last one for ever. A rate of 0 is a pause.
    """
    steps = rate_per_hour if isinstance(rate_per_hour, Sequence) else [(0.0, rate_per_hour)]
    _check_steps(steps)
    if count < 0:
        raise InvalidInputError(f"count {count} must not be negative")
    starts, rates = np.array(steps, dtype=float).T
    # Arrivals at rate 1 are mapped back through the number of arrivals expected by each time.
    expected = np.concatenate([[0.0], np.cumsum(np.diff(starts) * rates[:-1] / _HOUR)])
    unit_arrivals = rng.standard_exponential(count).cumsum()
    step = np.searchsorted(expected, unit_arrivals, side="right") - 1
    with np.errstate(over="ignore"):
        times: list[float] = (
            starts[step] + (unit_arrivals - expected[step]) * _HOUR / rates[step]
        ).tolist()
    if times and times[-1] > limits.MAX_TIME:
        raise InvalidInputError(f"the rate is too low: arrivals pass {limits.MAX_TIME:g} seconds")
    return times


def bursty_arrivals(rate_per_hour: float, count: int, rng: np.random.Generator) -> list[float]:
    """Arrivals at this mean rate, whose pace changes in short, middling and long runs."""
    gaps = np.diff(poisson_arrivals(rate_per_hour, count, rng), prepend=0.0)
    for length in _BURST_LENGTHS:
        runs = np.cumsum(rng.random(count) < 1 / length)
        paces = rng.lognormal(-(_BURST_SPREAD**2) / 2, _BURST_SPREAD, count + 1)
        gaps *= paces[runs]
    times: list[float] = gaps.cumsum().tolist()
    return times


def generate_trace(
    rate_per_hour: Rate,
    count: int,
    seed: int,
    workflows: Sequence[WorkflowSpec] | None = None,
    shapes: Sequence[str] = SHAPES,
    sizes: Sequence[int] = SIZES,
) -> list[Arrival]:
    """`count` arrivals, drawn evenly from `workflows`, or else each a new workflow.

    The times and the workflows have separate random streams, so one seed gives the same workflows
    at every rate.
    """
    if seed < 0:
        raise InvalidInputError(f"seed {seed} must not be negative")
    for_times, for_workflows = np.random.default_rng(seed).spawn(2)
    times = poisson_arrivals(rate_per_hour, count, for_times)
    if workflows is None:
        drawn = generate_workflows(count, for_workflows, shapes, sizes)
    elif workflows:
        drawn = [workflows[pick] for pick in for_workflows.integers(len(workflows), size=count)]
    else:
        raise InvalidInputError("there are no workflows to draw from")
    return [Arrival(at, workflow) for at, workflow in zip(times, drawn, strict=True)]


def _check_steps(steps: Sequence[tuple[float, float]]) -> None:
    before = -math.inf
    for start, rate in steps:
        if not 0 <= rate < math.inf:
            raise InvalidInputError(f"rate {rate} must be a finite number of arrivals an hour")
        if not (0 <= start <= limits.MAX_TIME and start > before):
            raise InvalidInputError(
                f"the rate's steps must start at rising, finite times from 0 up, unlike {start}"
            )
        before = start
    if not steps or steps[-1][1] == 0:
        raise InvalidInputError("the rate, or its last step, must be above 0")
