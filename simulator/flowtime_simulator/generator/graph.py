"""A workflow's graph before its runtimes are drawn."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flowtime_core.records.task import Task
from flowtime_core.records.workflow_spec import WorkflowSpec


class Stage(NamedTuple):
    """Tasks that run the same program."""

    type: str
    seconds: float  # the order of magnitude of one task's runtime


class Graph:
    """Tasks in the order they were added, which puts parents before children."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.parents: list[tuple[int, ...]] = []

    def add(self, stage: Stage, parents: Iterable[int] = ()) -> int:
        self.stages.append(stage)
        self.parents.append(tuple(sorted(set(parents))))
        return len(self.stages) - 1

    def add_many(self, stage: Stage, count: int, parents: Iterable[int] = ()) -> list[int]:
        """`count` siblings with the same parents."""
        shared = tuple(parents)
        return [self.add(stage, shared) for _ in range(count)]

    def add_chain(self, stages: Iterable[Stage], parents: Iterable[int]) -> int:
        """One task of each stage, each after the one before. Gives the last."""
        for stage in stages:
            parents = [self.add(stage, parents)]
        return len(self.stages) - 1

    def workflow(self, runtimes: Iterable[float]) -> WorkflowSpec:
        """Make a workflow of the first tasks, as many as there are runtimes."""
        rows = enumerate(zip(runtimes, self.stages, self.parents, strict=False))
        return WorkflowSpec(
            tuple(
                Task(f"{stage.type}-{place}", runtime, stage.type, parents)
                for place, (runtime, stage, parents) in rows
            )
        )


def split(total: int, parts: int, least: int, rng: np.random.Generator) -> list[int]:
    """`total` in uneven parts of at least `least`; the sum is larger only where it has to be."""
    spare = max(0, total - parts * least)
    cuts = sorted(rng.integers(0, spare + 1, parts - 1).tolist())
    return [least + end - start for start, end in pairwise([0, *cuts, spare])]


def between(low: int, high: int, rng: np.random.Generator) -> int:
    """A whole number from `low` to `high`, or `low` where `high` is below it."""
    return int(rng.integers(low, max(low, high) + 1))
