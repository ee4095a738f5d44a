"""One call for assignments: which ready tasks are taken, and which machines each may use."""

import math
from collections.abc import Callable, Iterator, Sequence
from heapq import heapreplace
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from flowtime_core.errors import InvariantError
from flowtime_core.events import Assigned
from flowtime_core.fleet import Floats, Mask
from flowtime_core.policy import Choice, Focus, Policy
from flowtime_core.pool import Pool
from flowtime_core.records import Assignment, Workflow
from flowtime_core.specs import Requires

HOLD_LOOKAHEAD = 256
MAX_WAITING_LISTED = 100

WaitingReason = Literal["no_machine", "no_match", "busy", "limit"]


class Scope(Struct, frozen=True):
    """What one call may assign."""

    limit: int
    workflow: Workflow | None = None
    task: int | None = None
    candidates: Sequence[str] | None = None
    explain: bool = False


class Considered(NamedTuple):
    machine: str
    score: float  # lower is better
    expected_start: float
    expected_finish: float


class Placement(Struct, frozen=True):
    assignment: Assignment
    considered: list[Considered] | None = None  # best first, if asked to explain


class Waiting(NamedTuple):
    workflow: str
    task: str
    reason: WaitingReason


class Dispatcher:
    """Lives for one call, during which only its own assignments change the pool."""

    def __init__(self, pool: Pool, scope: Scope) -> None:
        self._pool = pool
        self._scope = scope
        self._fleet = fleet = pool.fleet
        self._hold = pool.settings.dispatch == "hold"
        # A decision under a caller's own limits could not be rebuilt for training.
        self._explore = pool.settings.learning and not self._hold and scope.candidates is None
        self._named = None if scope.candidates is None else fleet.named(scope.candidates)
        self._held: dict[int, list[float]] = {}
        self._starts: Floats | None = None  # worked out when first needed after each assignment

    def assign(self, policy: Policy, emit: Callable[[Assigned], None]) -> list[Placement]:
        groups, usable = self._placeable_groups()
        placements: list[Placement] = []
        most = HOLD_LOOKAHEAD if self._hold else self._scope.limit
        for workflow, task in islice(self._walk(groups), most if self._scope.limit else 0):
            focus = self.focus(workflow, task)
            choice = policy.choose(focus)
            _check(focus, choice)
            if self._hold and not self._fleet.idle_slots[choice.row]:
                self._reserve(focus, choice.row)
                continue
            considered = _explain(focus, choice) if self._scope.explain else None
            emit(self._assigned(focus, choice))
            placements.append(Placement(workflow.attempts[task][-1], considered))
            self._starts = None
            if self._hold and (len(placements) == self._scope.limit or not self._any_idle(usable)):
                break
        return placements

    def waiting(self, limit_reached: bool) -> tuple[list[Waiting], int]:
        """The first of the tasks that are still ready, with why, and how many there are."""
        pool, scope = self._pool, self._scope
        first = islice(self._walk(self._groups()), MAX_WAITING_LISTED)
        reasons: dict[Requires, WaitingReason] = {}
        listed = []
        for workflow, task in first:
            requires = workflow.spec.requires[task]
            if requires not in reasons:
                reasons[requires] = self._why_waiting(requires, limit_reached)
            listed.append(Waiting(workflow.id, workflow.spec.ids[task], reasons[requires]))
        if scope.workflow is None:
            return listed, pool.task_counts["ready"]
        return listed, pool.ready.count(scope.workflow) if scope.task is None else len(listed)

    def focus(self, workflow: Workflow, task: int) -> Focus:
        """The task as a policy sees it. It must have an eligible machine."""
        eligible = self._eligible(workflow.spec.requires[task])
        if task in workflow.attempts:
            eligible = self._avoiding_failures(workflow.attempts[task], eligible)
        if self._starts is None:
            self._starts = self._fresh_starts()
        starts = self._starts if eligible is None else np.where(eligible, self._starts, np.inf)
        runtime = self._pool.runtime_of(workflow, task)[0]
        return Focus(self._pool, self._fleet, workflow, task, runtime, starts, self._explore)

    def _fresh_starts(self) -> Floats:
        fleet, now = self._pool.fleet, self._pool.now
        starts = fleet.starts(now)
        if self._hold:
            # A taken slot must lose a tie with an idle one, even if its task should take no time.
            np.maximum(starts, just_after(now), out=starts, where=fleet.idle_slots == 0)
            for row, free_times in self._held.items():
                starts[row] = free_times[0]
        return starts

    def _reserve(self, focus: Focus, row: int) -> None:
        """Keep a task back, but count it against the busy machine that it is waiting for."""
        if row not in self._held:
            now = self._pool.now
            free_times = self._fleet.machines[row].free_times(now)
            self._held[row] = [max(free, just_after(now)) for free in free_times]
        free_times = self._held[row]
        heapreplace(free_times, free_times[0] + focus.runtime / self._fleet.speeds[row])
        if self._starts is not None:
            self._starts[row] = free_times[0]

    def _assigned(self, focus: Focus, choice: Choice) -> Assigned:
        workflow, top = focus.workflow, self._fleet.top_speed
        machine = self._fleet.machines[choice.row].spec
        start = float(focus.starts[choice.row])
        finish = start + focus.runtime / machine.speed
        return Assigned(
            workflow.id,
            focus.task,
            machine.id,
            *self._pool.runtime_of(workflow, focus.task),
            start,
            finish,
            max(workflow.bound, finish + workflow.shape.tails[focus.task] / top),
            choice.policy,
            choice.model,
            choice.sample,
        )

    def _groups(self) -> list[Requires]:
        workflow, task = self._scope.workflow, self._scope.task
        if workflow is None or task is None:
            return self._pool.ready.groups(workflow)
        return [workflow.spec.requires[task]] if workflow.states[task] == "ready" else []

    def _walk(self, groups: list[Requires]) -> Iterator[tuple[Workflow, int]]:
        workflow, task = self._scope.workflow, self._scope.task
        if workflow is None or task is None:
            return self._pool.ready.walk(groups, workflow)
        return iter([(workflow, task)] if groups else [])

    def _placeable_groups(self) -> tuple[list[Requires], Mask | None]:
        """The groups that could be handed a machine now, and all the machines that they may use."""
        if not self._fleet.machines:
            return [], None
        groups, masks = [], []
        for requires in self._groups():
            eligible = self._eligible(requires)
            if self._any_idle(eligible) if self._hold else eligible is None or eligible.any():
                groups.append(requires)
                masks.append(eligible)
        limited = [mask for mask in masks if mask is not None]
        return groups, np.any(limited, axis=0) if masks and len(limited) == len(masks) else None

    def _eligible(self, requires: Requires) -> Mask | None:
        """None stands for every machine that is up."""
        if not requires:
            return self._named
        matching = self._fleet.matching(requires)
        return matching if self._named is None else matching & self._named

    def _avoiding_failures(
        self, attempts: Sequence[Assignment], eligible: Mask | None
    ) -> Mask | None:
        failed_on = [attempt.machine for attempt in attempts if attempt.state == "failed"]
        for avoided in (failed_on, failed_on[-1:]) if failed_on else ():
            others = ~self._fleet.named(avoided)
            if eligible is not None:
                others &= eligible
            if others.any():
                return others
        return eligible

    def _any_idle(self, among: Mask | None) -> bool:
        idle = self._pool.fleet.idle_slots
        return bool((idle if among is None else idle[among]).any())

    def _why_waiting(self, requires: Requires, limit_reached: bool) -> WaitingReason:
        if not self._fleet.machines:
            return "no_machine"
        eligible = self._eligible(requires)
        if eligible is not None and not eligible.any():
            return "no_match"
        return (
            "busy" if self._hold and not (limit_reached and self._any_idle(eligible)) else "limit"
        )


def just_after(now: float) -> float:
    return now + max(1e-9, now * 1e-15)


def _check(focus: Focus, choice: Choice) -> None:
    if not (0 <= choice.row < len(focus.starts) and math.isfinite(focus.starts[choice.row])):
        task = focus.workflow.spec.ids[focus.task]
        raise InvariantError(
            f"policy {choice.policy} proposed a machine that task {task!r} "
            f"of workflow {focus.workflow.id!r} may not use"
        )


def _explain(focus: Focus, choice: Choice) -> list[Considered]:
    rows = range(len(choice.scores)) if choice.rows is None else choice.rows
    starts = focus.starts.tolist()
    considered = []
    for row, score in zip(rows, choice.scores.tolist(), strict=True):
        if math.isfinite(starts[row]):
            machine = focus.fleet.machines[row].spec
            finish = starts[row] + focus.runtime / machine.speed
            considered.append(Considered(machine.id, score, starts[row], finish))
    return sorted(considered, key=lambda one: (one.score, one.expected_finish))
