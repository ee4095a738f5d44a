"""Edges from times: a task follows those that had ended when it was submitted.

Tasks go by their places in the order of submission. Edges that others imply are mostly left out.
Where many tasks still follow many others, a join stands between them, so that the edges grow in
step with the tasks.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from flowtime_core.records.task import TaskSpec
from flowtime_formats.history.runs import with_parents

_EDGES_PER_TASK = 4  # before joins are used
_SPARE_EDGES = 50_000  # so that a run of a usual size has no joins
_WIDEST = 8  # parents beside a join


class Edges:
    def __init__(self, submitted: Sequence[float], ended: Iterable[float]) -> None:
        """`submitted` is sorted. `ended` is the earliest that each task may have ended."""
        self.places = range(len(submitted))
        self.parents: list[list[int]] = [[] for _ in self.places]  # joins are added at the end
        # The place of the first task that can have waited for each one.
        self.frees = [max(bisect_left(submitted, end), n + 1) for n, end in enumerate(ended)]
        self._spare = _SPARE_EDGES

    def connect(
        self,
        earlier: Iterable[int],
        later: Iterable[int],
        frees: Sequence[int] | None = None,
        asks: Sequence[int] | None = None,
    ) -> None:
        """Make each of `later` follow each of `earlier` that had ended when it was submitted.

        `frees` can put off the place at which a task counts as ended, and `asks` can bring forward
        the place at which it counts as submitted.
        """
        frees, asks = frees or self.frees, asks or self.places
        order = sorted(earlier, key=frees.__getitem__)
        keys = [frees[task] for task in order]
        # Each task follows the first so many of `order`, some of them through other tasks.
        needs = {task: count for task in later if (count := bisect_right(keys, asks[task]))}
        implied = [0, *accumulate((needs.get(task, 0) for task in order), max)]
        stretches = [
            (last, max([implied[last], *(needs.get(p, 0) for p in self.parents[task])]), task)
            for task, last in needs.items()
        ]
        count = sum(last - first for last, first, _ in stretches if last > first)
        excess = max(0, count - _EDGES_PER_TASK * (len(order) + len(needs)))
        if excess <= self._spare:
            self._spare -= excess
            for last, first, task in stretches:
                self.parents[task] += order[first:last]
            return
        join: list[int] = []
        joined = 0
        for last, first, task in sorted(stretches):
            if last - max(first, joined) > _WIDEST:
                join, joined = [self.join(join + order[joined:last])], last
            self.parents[task] += (join if first < joined else []) + order[
                max(first, joined) : last
            ]

    def join(self, parents: list[int]) -> int:
        self.parents.append(parents)
        return len(self.parents) - 1

    def joined(self, tasks: Sequence[TaskSpec]) -> list[TaskSpec]:
        """Give the tasks with distinct ids and their parents, and then the joins."""
        every = [*tasks, *[TaskSpec("join", noop=True)] * (len(self.parents) - len(tasks))]
        return with_parents(every, self.parents)
