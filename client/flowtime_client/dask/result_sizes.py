"""Guesses how large results will be, and gives that to Flowtime as their readers' `input_bytes`.

Without it, Flowtime learns of a size only when the task has ended. It has then spread the parents
of one child over the workers, and their results must move.
"""

from collections import deque
from statistics import median_low
from typing import Any

from dask.typing import Key
from dask.utils import key_split
from msgspec.structs import replace

from flowtime_client.api.workflows import TaskSpec
from flowtime_client.dask.graph import Graph

_LARGE = 1_000_000  # bytes; a smaller result moves in less time than a task takes to start
_RECENT = 15
_MOST_NAMES = 10_000
_MOST_REVISIONS = 8  # of one graph, as each takes time in proportion to the graph


class SeenSizes:
    """The sizes of recent results, of every graph."""

    def __init__(self) -> None:
        self.by_name: dict[str | None, int] = {}
        self.recent: deque[int] = deque(maxlen=_RECENT)

    def add(self, name: str, size: int) -> None:
        if len(self.by_name) == _MOST_NAMES:
            self.by_name.clear()
        self.by_name[name] = size
        self.recent.append(size)


class ResultSizes:
    """One graph's guesses. A guess hides the size that is reported, so a wrong one is revised."""

    def __init__(self, graph: Graph, seen: SeenSizes) -> None:
        self._graph, self._seen = graph, seen
        self._id_of = {key: id for id, key in graph.key_of.items()}
        self._guesses: dict[str, int] = {}  # by task, as Flowtime has them
        self._ended: set[str] = set()
        self._recent: deque[int] = deque(maxlen=_RECENT)
        self._revisions = 0

    def first_tasks(self) -> list[TaskSpec]:
        """The tasks to submit."""
        if not self._guess():
            return self._graph.tasks
        return [replace(task, input_bytes=self._inputs(task)) for task in self._graph.tasks]

    def learn(self, key: Key, size: int) -> list[dict[str, Any]]:
        """Take a result's size, and give the changes to send before its task's end is reported."""
        id = self._id_of[key]
        self._ended.add(id)
        self._recent.append(size)
        self._seen.add(key_split(key), size)
        if not _differ(self._guesses.get(id, 0), size) or self._revisions == _MOST_REVISIONS:
            return []
        self._revisions += 1
        changed = self._guess() | ({id} if self._guesses.pop(id, None) else set())
        # Each of these has a parent that Flowtime takes for unfinished, so it can still change.
        readers = (task for task in self._graph.tasks if not changed.isdisjoint(task.parents))
        return [{"id": task.id, "input_bytes": self._inputs(task)} for task in readers]

    def _guess(self) -> set[str]:
        """Guess for the tasks yet to end, and give those whose guesses have changed.

        A result is taken to be like the last of its name, or else like the recent ones. The last
        revision withdraws every guess, since no later one could mend it.
        """
        usual, changed = median_low(self._recent or self._seen.recent or [0]), set()
        for task in self._graph.tasks:
            size = self._seen.by_name.get(task.type, usual)
            if size < _LARGE or self._revisions == _MOST_REVISIONS:
                size = 0
            if task.id not in self._ended and _differ(self._guesses.get(task.id, 0), size):
                self._guesses[task.id] = size
                changed.add(task.id)
        return changed

    def _inputs(self, task: TaskSpec) -> dict[str, int]:
        return {id: size for id in task.parents if (size := self._guesses.get(id))}


def _differ(one: int, other: int) -> bool:
    return max(one, other) >= _LARGE and max(one, other) > 1.5 * min(one, other)
