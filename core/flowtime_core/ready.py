"""The ready tasks, in the order that a pool takes them.

Tasks of one workflow with the same `requires` form a lane, and lanes with the same `requires` form
a group. A walk merges the groups that it is given, so tasks that no machine can take cost nothing.
Changes are only noted, and take effect when the next walk begins.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any

from flowtime_core.records import Workflow
from flowtime_core.settings import PoolSettings
from flowtime_core.specs import Requires

# Under `hold`, each second that a workflow has waited counts as this much less work, at speed 1.
AGEING = 0.25

_Entry = tuple[float, int]  # rank, minus the task's index: the first to be taken sorts last
_Key = tuple[float, int, float, int]


class _Lane:
    __slots__ = ("entries", "key", "workflow")

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.entries: list[_Entry] = []
        self.key: _Key | None = None  # where it stands in its group


class ReadyIndex:
    def __init__(self, settings: PoolSettings, workflows: Iterable[Workflow]) -> None:
        self._hold = settings.dispatch == "hold"
        self._by_rank = settings.order == "rank"
        self._lanes: dict[str, dict[Requires, _Lane]] = {}
        self._groups: dict[Requires, list[tuple[_Key, _Lane]]] = {}
        self._touched: dict[str, tuple[Workflow, set[int]]] = {}
        for workflow in workflows:
            for task, state in enumerate(workflow.states):
                if state == "ready":
                    self.touch(workflow, task)

    def touch(self, workflow: Workflow, task: int) -> None:
        """Note that the task became ready, or stopped being so."""
        touched = self._touched.get(workflow.key)
        if touched is None:
            self._touched[workflow.key] = (workflow, {task})
        else:
            touched[1].add(task)

    def groups(self, workflow: Workflow | None = None) -> list[Requires]:
        """The distinct `requires` among the ready tasks of one workflow, or of all."""
        self.settle()
        return list(self._groups if workflow is None else self._lanes.get(workflow.key, ()))

    def count(self, workflow: Workflow) -> int:
        self.settle()
        return sum(len(lane.entries) for lane in self._lanes.get(workflow.key, {}).values())

    def walk(
        self, groups: Iterable[Requires], workflow: Workflow | None = None
    ) -> Iterator[tuple[Workflow, int]]:
        """The tasks of some of `groups()`, in order, as they stood when that was called."""
        heap: list[Any] = []
        for requires in groups:
            if workflow is None:
                group = self._groups[requires]
            else:
                only = self._lanes[workflow.key][requires]
                group = [(self._key(only), only)]
            heap.append((*group[0], 1, group, 1))
        heapify(heap)
        while heap:
            (priority, number, _, task), lane, taken, group, following = heap[0]
            yield lane.workflow, task
            if taken < len(lane.entries):
                rank, minus_task = lane.entries[-1 - taken]
                key = (priority if self._hold else -rank, number, -rank, -minus_task)
                heapreplace(heap, (key, lane, taken + 1, (), 0))
            else:
                heappop(heap)
            if following < len(group):
                heappush(heap, (*group[following], 1, group, following + 1))

    def settle(self) -> None:
        for key, (workflow, tasks) in self._touched.items():
            lanes = self._lanes.setdefault(key, {})
            changed = self._refile(workflow, tasks, lanes)
            for requires in list(lanes) if self._hold else changed:
                self._reorder(requires, lanes)
            if not lanes:
                del self._lanes[key]
        self._touched.clear()

    def _refile(
        self, workflow: Workflow, tasks: set[int], lanes: dict[Requires, _Lane]
    ) -> list[Requires]:
        ranks, states, all_requires = workflow.shape.ranks, workflow.states, workflow.spec.requires
        added: dict[Requires, list[_Entry]] = {}
        for task in tasks:
            requires = all_requires[task]
            lane = lanes.get(requires)
            if lane is None:
                lane = lanes[requires] = _Lane(workflow)
            new = added.setdefault(requires, [])
            entry = (ranks[task] if self._by_rank else 0.0, -task)
            at = bisect_left(lane.entries, entry)
            filed = at < len(lane.entries) and lane.entries[at] == entry
            if states[task] == "ready":
                if not filed:
                    new.append(entry)
            elif filed:
                del lane.entries[at]
        for requires, new in added.items():
            entries = lanes[requires].entries
            if len(new) * 64 > len(entries):
                entries.extend(new)
                entries.sort()
            else:
                for entry in new:
                    insort(entries, entry)
        return list(added)

    def _reorder(self, requires: Requires, lanes: dict[Requires, _Lane]) -> None:
        lane = lanes[requires]
        group = self._groups.setdefault(requires, [])
        if lane.key is not None:
            del group[bisect_left(group, (lane.key,))]
        if lane.entries:
            lane.key = self._key(lane)
            group.insert(bisect_left(group, (lane.key,)), (lane.key, lane))
            return
        del lanes[requires]
        if not group:
            del self._groups[requires]

    def _key(self, lane: _Lane) -> _Key:
        workflow = lane.workflow
        rank, minus_task = lane.entries[-1]
        # Waiting lowers every workflow's priority at the same rate, so only arrivals differ.
        priority = workflow.unassigned_work + AGEING * workflow.submitted_at
        return (priority if self._hold else -rank, workflow.number, -rank, -minus_task)
