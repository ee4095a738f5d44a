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
    """Collects tasks in the order they are added, which puts parents before children."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.parents: list[tuple[int, ...]] = []

    def add(self, stage: Stage, parents: Iterable[int] = ()) -> int:
        self.stages.append(stage)
        self.parents.append(tuple(sorted(set(parents))))
        return len(self.stages) - 1

    def add_many(self, stage: Stage, count: int, parents: Iterable[int] = ()) -> list[int]:
        """Add `count` tasks that have the same parents."""
        shared = tuple(parents)
        return [self.add(stage, shared) for _ in range(count)]

    def add_chain(self, stages: Iterable[Stage], parents: Iterable[int]) -> int:
        """Add a chain with one task of each stage, and return the last task's index."""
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
    """Split `total` into uneven parts of at least `least`, even if their sum is then larger."""
    spare = max(0, total - parts * least)
    cuts = sorted(rng.integers(0, spare + 1, parts - 1).tolist())
    return [least + end - start for start, end in pairwise([0, *cuts, spare])]


def between(low: int, high: int, rng: np.random.Generator) -> int:
    """Draw a whole number from `low` to `high`. If `high` is below `low`, return `low`."""
    return int(rng.integers(low, max(low, high) + 1))
