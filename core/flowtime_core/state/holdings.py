"""What open assignments hold of a pool's `limits`, and why that keeps a ready task waiting.

An assignment takes all of its holds at once, or none, so two tasks never wait for each other.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from heapq import nsmallest
from math import inf

from flowtime_core.errors import quoted
from flowtime_core.records.attempt import Assignment, workflow_key_of
from flowtime_core.records.task import Holds, Profile, Task
from flowtime_core.records.workflow import Workflow

UNLISTED_LIMIT = 1

_HOLDERS_NAMED = 3


class Holdings:
    """An index of a pool's open assignments, with those that are stopping, and its ready tasks."""

    def __init__(self) -> None:
        self.open: dict[str, int] = {}  # by a workflow's key
        self.held: Counter[str] = Counter()
        self.holders: dict[str, dict[str, Assignment]] = {}  # by name, and then by id
        self.wanted: dict[str, Counter[Profile]] = {}  # by ready tasks that are not paused

    def count(self, assignment: Assignment, sign: int) -> None:
        """Add an assignment with a `sign` of 1, or remove it with -1."""
        key = workflow_key_of(assignment.id)
        if count := self.open.get(key, 0) + sign:
            self.open[key] = count
        else:
            del self.open[key]
        for name, amount in assignment.holds:
            self.held[name] += sign * amount
            if sign > 0:
                self.holders.setdefault(name, {})[assignment.id] = assignment
            elif self.held[name]:
                del self.holders[name][assignment.id]
            else:
                del self.holders[name], self.held[name]

    def count_ready(self, profile: Profile, sign: int) -> None:
        for name, _ in profile.holds:
            profiles = self.wanted.setdefault(name, Counter())
            profiles[profile] += sign
            if not profiles[profile]:
                del profiles[profile]
            if not profiles:
                del self.wanted[name]

    def is_full(self, workflow: Workflow) -> bool:
        """Whether the workflow has as many open assignments as its `max_running` allows."""
        most = (workflow.adjusted or workflow.submitted).max_running
        return most is not None and self.open.get(workflow.key, 0) >= most

    def lacking(self, holds: Holds, limits: Mapping[str, int]) -> str | None:
        """Give the first name of which too little is free."""
        for name, amount in holds:
            if self.held[name] + amount > limits.get(name, UNLISTED_LIMIT):
                return name
        return None

    def surplus(self, workflows: Iterable[Workflow], limits: Mapping[str, int]) -> Iterator[Task]:
        """Yield the ready tasks that the limits would keep waiting even with machines to spare."""
        after = Holdings()
        after.held = self.held.copy()
        for workflow in workflows:
            most = workflow.controls.max_running
            if most is None and not (self.wanted and (workflow.added or workflow.spec.has_holds)):
                continue
            room = (most or inf) - self.open.get(workflow.key, 0)
            for place, state in enumerate(workflow.states):
                if state == "ready" and place not in workflow.paused:
                    task = workflow.task(place)
                    if room < 1 or after.lacking(task.holds, limits):
                        yield task
                    else:
                        room -= 1
                        after.held.update(dict(task.holds))

    def why_full(self, workflow: Workflow) -> str:
        count, most = self.open[workflow.key], workflow.controls.max_running
        return f"its workflow's max_running is {most:,}, and it has {count:,} assigned or running"

    def why_lacking(self, holds: Holds, limits: Mapping[str, int]) -> str | None:
        """Say who holds what such a task lacks, or give None if it lacks nothing."""
        if (name := self.lacking(holds, limits)) is None:
            return None
        if never := why_never(holds, limits):
            return never
        holders, limit = self.holders[name].values(), limits.get(name, UNLISTED_LIMIT)
        first = nsmallest(_HOLDERS_NAMED, holders, key=lambda one: one.number)
        names = ", ".join(
            f"{one.workflow}/{one.task}{' (stopping)' * (one.state == 'stopping')}" for one in first
        )
        more = f" and {len(holders) - len(first):,} more" if len(holders) > len(first) else ""
        return (
            f"it needs {dict(holds)[name]:,} of {quoted(name)}, "
            f"with {self.held[name]:,} of {limit:,} held by {names}{more}"
        )

    def why_kept(self, profile: Profile, limits: Mapping[str, int]) -> str | None:
        """Explain a task that a call passed over although its holds and a machine were free."""
        for name, amount in profile.holds:
            spare = limits.get(name, UNLISTED_LIMIT) - self.held[name] - amount
            for other, count in self.wanted.get(name, {}).items():
                if not why_never(other.holds, limits):
                    spare -= dict(other.holds)[name] * (count - (other == profile))
                    if spare < 0:
                        return f"what is free of {quoted(name)} is kept for a task ahead of it"
        return None


def why_never(holds: Holds, limits: Mapping[str, int]) -> str | None:
    """Explain why such a task cannot start until the pool's `limits` change, if that is so."""
    for name, amount in holds:
        if amount > (limit := limits.get(name, UNLISTED_LIMIT)):
            return (
                f"it can never start: it needs {amount:,} of {quoted(name)}, "
                f"and the pool's limit is {limit:,}"
            )
    return None
