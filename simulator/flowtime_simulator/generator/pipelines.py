"""Workflows as varied as recorded ones: most tasks take next to no time, and a few take the most.

The figures here are fitted to eight of WfCommons' recorded runs: see
`benchmarks.flowtime.generator`.
"""

import math
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_simulator.generator.graph import Graph, Stage, between

T = TypeVar("T")

PIPELINE_SIZES = range(40, 271)

_SCATTER_CHANCE = 0.25
_MOST_SAMPLES = 10
_STAGE_CHANCES = {"setup": 0.14, "sample": 0.66, "merge": 0.06, "summary": 0.14}
_ROOT_CHANCE = 0.05
_SECOND_INPUT_CHANCE = 0.3
_REFERENCE_CHANCE = 0.35
_RECENCY = 0.3  # a stage reads from the latest with this chance, else the one before, and so on
_MAX_DEVIATIONS = 2.5


class _Times(NamedTuple):
    """Log-normal runtimes. A spread is the standard deviation of the logarithm."""

    median: float
    workflow_spread: float
    stage_spread: float
    task_spreads: tuple[float, float]
    idle_stages: float  # the greatest share of stages that take no time
    decimals: int


_SAMPLE_TIMES = _Times(2.7, 0.7, 2.1, (0.01, 0.45), 0.15, 0)
_SCATTER_TIMES = _Times(0.8, 0.7, 1.3, (0.6, 1.0), 0.0, 3)


def pipeline(size: int, rng: np.random.Generator) -> WorkflowSpec:
    """Make `size` tasks: many stages over a few samples, or a few stages over many chunks."""
    is_scatter = rng.random() < _SCATTER_CHANCE
    graph = (_scatter if is_scatter else _by_sample)(size, rng)
    types = tuple(stage.type for stage in graph.stages)
    return graph.workflow(_runtimes(types, _SCATTER_TIMES if is_scatter else _SAMPLE_TIMES, rng))


def _scatter(size: int, rng: np.random.Generator) -> Graph:
    graph = Graph()
    before, after = min(between(0, 2, rng), size - 1), between(1, 2, rng)
    prepared = [graph.add(Stage(f"prepare{number}", 1)) for number in range(before)]
    chunks = graph.add_many(Stage("chunk", 1), max(1, size - before - after), prepared)
    for number in range(size - len(graph.stages)):
        graph.add(Stage(f"gather{number}", 1), chunks)
    return graph


def _by_sample(size: int, rng: np.random.Generator) -> Graph:
    """References are prepared once, samples go through a tree of stages, and a report ends it."""
    graph = Graph()
    samples = between(2, min(_MOST_SAMPLES, size // 4), rng)
    references: list[int] = []
    rows: list[list[int]] = []  # for each stage so far, the task that has each sample
    for number in count():
        if (room := size - 1 - len(graph.stages)) == 0:
            break
        role = str(rng.choice(list(_STAGE_CHANCES), p=list(_STAGE_CHANCES.values())))
        if room < samples:
            role = "summary"
        if not rows and role != "sample":
            role = "setup"
        stage = Stage(f"{role}{number}", 1)
        if role == "setup":
            derived = references and rng.random() < 0.5
            references.append(graph.add(stage, [_recent(references, rng)] if derived else []))
        elif role == "summary":
            graph.add(stage, _recent(rows, rng))
        else:
            together = 1 if role == "sample" else 2
            rows.append(_add_row(graph, stage, samples, together, rows, references, rng))
    share = rng.uniform(0.1, 0.6)
    reported = [task for row in rows if rng.random() < share for task in row]
    graph.add(Stage("report", 1), reported or (rows[-1] if rows else references))
    return graph


def _add_row(
    graph: Graph,
    stage: Stage,
    samples: int,
    together: int,
    rows: list[list[int]],
    references: list[int],
    rng: np.random.Generator,
) -> list[int]:
    inputs, shared = [], []
    if rows and rng.random() > _ROOT_CHANCE:
        inputs = [_recent(rows, rng) for _ in range(1 + (rng.random() < _SECOND_INPUT_CHANCE))]
    if references and rng.random() < _REFERENCE_CHANCE:
        shared = [references[rng.integers(len(references))]]
    tasks = [
        graph.add(stage, [*shared, *(t for row in inputs for t in row[first : first + together])])
        for first in range(0, samples, together)
    ]
    return [tasks[sample // together] for sample in range(samples)]


def _recent(items: list[T], rng: np.random.Generator) -> T:
    return items[-min(len(items), int(rng.geometric(_RECENCY)))]


def _runtimes(types: tuple[str, ...], times: _Times, rng: np.random.Generator) -> tuple[float, ...]:
    def normal(count: int) -> np.ndarray:
        return rng.standard_normal(count).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)

    names, stage_of = np.unique(types, return_inverse=True)
    stages = len(names)
    logs = math.log(times.median) + times.workflow_spread * normal(1)
    logs = logs + times.stage_spread * normal(stages)
    spreads = rng.uniform(*times.task_spreads, stages)
    runtimes = np.exp(logs[stage_of] + spreads[stage_of] * normal(len(types)))
    runtimes = runtimes.round(times.decimals)
    is_idle = rng.random(stages) < rng.uniform(0, times.idle_stages)
    runtimes[is_idle[stage_of]] = 0
    if not runtimes.any():  # a flowtime is measured against the work, so there must be some
        runtimes[-1] = 1
    return tuple(runtimes.tolist())
