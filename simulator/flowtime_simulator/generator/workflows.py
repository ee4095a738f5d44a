"""Workflows of a given shape and size, with runtimes that differ from one to the next."""

import math
from collections.abc import Sequence

import numpy as np

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_simulator.generator.graph import Stage
from flowtime_simulator.generator.pipelines import pipeline
from flowtime_simulator.generator.shapes import BUILDERS

SHAPES = tuple(BUILDERS)  # those that are drawn unless others are named
_ALL_SHAPES = (*SHAPES, "pipeline")
SIZES = range(10, 61)

# Runtimes are log-normal at three levels. Each figure is a standard deviation of the logarithm.
_WORKFLOW_SPREAD = 0.6
_STAGE_SPREADS = (0.2, 1.1)  # drawn for each workflow: some follow the application, some stray
_TASK_SPREADS = (0.02, 1.0)  # drawn for each stage: from near-equal tasks to stragglers
_MAX_DEVIATIONS = 2.5  # keeps one freak task from being most of a trace's work
_SHORTEST_RUNTIME = 0.001


def generate_workflow(shape: str, size: int, rng: np.random.Generator) -> WorkflowSpec:
    """Make a workflow of `size` tasks. If that is too few for its shape, it is cut short."""
    _check([shape], [size])
    if shape == "pipeline":
        return pipeline(size, rng)
    graph = BUILDERS[shape](size, rng)
    return graph.workflow(_draw_runtimes(graph.stages[:size], rng))


def generate_workflows(
    count: int,
    rng: np.random.Generator,
    shapes: Sequence[str] = SHAPES,
    sizes: Sequence[int] = SIZES,
) -> list[WorkflowSpec]:
    """Make `count` workflows, each with a shape and a size drawn evenly from those given."""
    _check(shapes, sizes)
    picks = (rng.integers([len(shapes), len(sizes)]).tolist() for _ in range(count))
    return [generate_workflow(shapes[shape], sizes[size], rng) for shape, size in picks]


def _check(shapes: Sequence[str], sizes: Sequence[int]) -> None:
    if not shapes or not sizes:
        raise InvalidInputError("give at least one shape and one size")
    for shape in shapes:
        if shape not in _ALL_SHAPES:
            raise InvalidInputError(f"unknown shape {quoted(shape)}: use {', '.join(_ALL_SHAPES)}")
    for size in sizes:
        if not 1 <= size <= limits.MAX_TASKS:
            raise InvalidInputError(f"size {size} must be from 1 to {limits.MAX_TASKS:,} tasks")


def _draw_runtimes(stages: Sequence[Stage], rng: np.random.Generator) -> list[float]:
    numbers: dict[Stage, int] = {}
    stage_of = np.array([numbers.setdefault(stage, len(numbers)) for stage in stages])
    draws = rng.standard_normal(1 + len(numbers) + len(stages))
    draws = draws.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    of_workflow, of_stages, of_tasks = draws[0], draws[1 : -len(stages)], draws[-len(stages) :]

    log_means = np.log([stage.seconds for stage in numbers])
    log_means += _WORKFLOW_SPREAD * of_workflow + rng.uniform(*_STAGE_SPREADS) * of_stages
    low, high = map(math.sqrt, _TASK_SPREADS)
    spreads = (rng.uniform(low, high, len(numbers)) ** 2)[stage_of]
    runtimes = np.exp(log_means[stage_of] + spreads * of_tasks - spreads**2 / 2)
    seconds: list[float] = np.maximum(runtimes.round(3), _SHORTEST_RUNTIME).tolist()
    return seconds
