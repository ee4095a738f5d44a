"""Keeps the planner's tables in step with a pool, by reading again whatever has changed."""

from collections.abc import Iterable
from math import inf, nan

from flowtime_core.records.attempt import Assignment
from flowtime_core.records.task import Profile, TaskSpec
from flowtime_core.records.workflow import Workflow
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state import waiting
from flowtime_core.state.booking import is_sizing, needs_its_request
from flowtime_core.state.machine import Machine
from flowtime_core.state.pool import Changes, Pool
from flowtime_planner.tables import growth, updates
from flowtime_planner.tables.loader import NO_GROUP, Loader, Packed
from flowtime_planner.tables.state import BLOCKED, CPU, ENDED, MEMORY, NONE, READY

_STATUSES = {"blocked": BLOCKED, "ready": READY}
_ONE_TASK = build_workflow([TaskSpec("withdrawn", 0.0)])
_HEALTHY = (-inf, False)
_LEAST_GARBAGE = 1024  # fewer unused names and rows than this never cause a reload

_Open = list[tuple[int, int, int, Assignment]]  # number, workflow's row, task, assignment


def mirror_of(pool: Pool, by_arrival: bool = False) -> "Mirror":
    """Bring the pool's mirror up to date, or load a new one, and return it."""
    mirror, changes = pool.mirror, pool.changes
    pool.changes = None  # until the mirror is whole again
    if isinstance(mirror, Mirror) and changes and mirror.can_follow(pool, changes, by_arrival):
        mirror.follow(pool, changes)
    else:
        pool.mirror = mirror = Mirror(pool, by_arrival)
        changes = Changes()
    pool.changes = changes
    return mirror


class Mirror:
    def __init__(self, pool: Pool, by_arrival: bool = False, *, is_coarse: bool = False) -> None:
        self.loader = Loader(pool, by_arrival, is_coarse)
        self.state = self.loader.state
        self.row_of: dict[str, int] = {}  # by a workflow's key, or a withdrawn assignment's id
        self.workflows: dict[int, Workflow] = {}
        self.set_up_for: object = None  # the policy that the tables were last set up for
        self._by_arrival = by_arrival
        self._avoided = 0  # the rows used in the table `avoided`, which only grows
        self._known_types = pool.runtimes.types
        withdrawn = {id for id, one in pool.assignments.items() if one.is_withdrawn}
        everything = Changes(
            set(pool.workflows_by_key), withdrawn=withdrawn, queues=set(pool.machines)
        )
        self.loader.refresh_types()
        self.loader.refresh_doubts(pool.doubted)
        self.follow(pool, everything)

    def can_follow(self, pool: Pool, changes: Changes, by_arrival: bool) -> bool:
        """Whether the changes can be applied in place, without leaving too much garbage."""
        loader = self.loader
        if changes.workflows or self._avoided:
            used = loader.names_known + self._avoided
            if used > _LEAST_GARBAGE and used > _LEAST_GARBAGE + 8 * sum(pool.task_counts.values()):
                return False
        return (
            loader.settings is pool.settings
            and by_arrival == self._by_arrival
            and loader.is_sizing == (is_sizing(pool) and not by_arrival)
            and (not changes.machines or loader.can_put(changes.machines))
        )

    def follow(self, pool: Pool, changes: Changes) -> None:
        s = self.state
        opened: _Open = []
        if changes.machines:
            self.loader.put_machines(changes.machines)
            changes.queues |= changes.machines
            changes.machines.clear()
        if changes.types:
            all_changed = self._known_types is not pool.runtimes.types
            if all_changed or changes.corrections or self.loader.has_missing:
                self.loader.refresh_types(None if all_changed else changes.types)
            self._known_types, changes.corrections = pool.runtimes.types, False
            changes.types.clear()
        if changes.sizes:
            self.loader.sizes.refresh(changes.sizes)
            changes.sizes.clear()
        if changes.doubts:
            self.loader.refresh_doubts(pool.doubted)
            changes.doubts = False
        while changes.groups:
            self.loader.refresh_group(changes.groups.pop())
        while changes.extended:
            key, tasks = changes.extended.popitem()
            if key not in changes.workflows and not growth.extend(
                self.loader, self.row_of[key], pool.workflows_by_key[key], sorted(tasks)
            ):
                changes.workflows.add(key)
        while changes.workflows:
            self._reload(pool, changes.workflows.pop(), changes)
        while changes.tasks:
            key, tasks = changes.tasks.popitem()
            if workflow := pool.workflows_by_key.get(key):
                self._read_tasks(pool, workflow, tasks, opened)
        while changes.withdrawn:
            self._read_withdrawn(pool, changes.withdrawn.pop(), opened)
        opened.sort()
        rows = self.loader.fleet.row_of
        for number, row, task, a in opened:
            kind_run = nan if a.kind_run is None else a.kind_run
            place = (rows[a.machine], number, a.attempt, a.started_at is not None)
            cpu = self.loader.scaled(CPU, a.resources[0][1]) if a.resources else 0
            booked = (NONE, NONE) if a.requested is None else self._booked(a)
            times = (a.runtime, kind_run, a.fetch, a.speed, a.due, a.expected_finish)
            if updates.set_assigned(s, row, task, *place, cpu, *booked, *times, a.weight):
                s.make_room()
            if a.state == "stopping":
                updates.set_stopping(s, row, task, a.reason == "preempted", a.stopping_since or 0.0)
        while changes.queues:
            if machine := pool.machines.get(changes.queues.pop()):
                health = _HEALTHY if machine.health is None else _health_of(machine)
                row = rows[machine.spec.id]
                updates.set_history(s, row, *health, machine.idle_since, *machine.usage)
        traffic, live = pool.traffic, len(pool.workflows)
        path = traffic.critical_path
        if not traffic.count:  # every workflow so far is still open
            path = max((one.paths.critical_path for one in pool.workflows.values()), default=0.0)
        load = (pool.unassigned_work, path, traffic.work_rate, traffic.count, traffic.span, live)
        updates.set_pool(s, pool.now, *load, pool.totals.assignments, pool.runtimes.error)

    def _booked(self, sized: Assignment) -> tuple[int, int]:
        amounts, scaled = dict(sized.resources), self.loader.scaled
        return scaled(CPU, amounts.get("cpu", 0)), scaled(MEMORY, amounts.get("memory", 0))

    def _reload(self, pool: Pool, key: str, changes: Changes) -> None:
        if key in self.row_of:
            row = self.row_of.pop(key)
            served = pool.served.get(self.workflows.pop(row).group, NONE)
            updates.remove_workflow(self.state, row, served)
        if workflow := pool.workflows_by_key.get(key):
            spec, paths, ranks = workflow.spec, workflow.paths, workflow.ranks
            facts = (paths.critical_path, paths.total_runtime, *self.loader.controls(spec))
            row = self.row_of[key] = self._add(
                growth.pack(self.loader, workflow)
                if ranks
                else self.loader.pack(spec, workflow.shape),
                workflow.submitted_at,
                (*facts, self.loader.group(workflow.group), workflow.number),
            )
            self.workflows[row] = workflow
            if ranks:
                growth.set_paths(self.state, row, ranks.total_runtime, ranks.critical_path)
            moved = {task for task, state in enumerate(workflow.states) if state != "blocked"}
            changes.tasks[key] = moved.union(workflow.attempts)

    def _add(self, packed: Packed, at: float, facts: tuple[float, ...]) -> int:
        s, size, links = self.state, len(packed.static_tasks), len(packed.links)
        s.attach("static_tasks", packed.static_tasks)
        s.attach("static_links", packed.links)
        s.arrays["arrivals"][0] = (at, 0, size, 0, links, *facts, 0.0, 0.0, 0, 0.0, NONE, NONE)
        while (row := updates.add_workflow(s)) == NONE:
            s.make_room(size, links)
        return row

    def _read_tasks(
        self, pool: Pool, workflow: Workflow, tasks: Iterable[int], opened: _Open
    ) -> None:
        s, row = self.state, self.row_of[workflow.key]
        loader, states, all_attempts = self.loader, workflow.states, workflow.attempts
        has_signals = (loader.has_missing or workflow.ranks) and workflow.may_lack_runtimes
        for task in tasks:
            if has_signals:
                signal = workflow.signal_of(task)
                rank, tail = workflow.rank_of(task)
                updates.set_signal(s, row, task, nan if signal is None else signal, rank, tail)
            state, attempts = states[task], all_attempts.get(task, ())
            if loader.is_sizing:
                updates.set_sizable(
                    s, row, task, not (attempts and needs_its_request(workflow, task))
                )
            if state == "assigned" or state == "running":
                opened.append((attempts[-1].number, row, task, attempts[-1]))
            elif state == "finished" or (state == "skipped" and task not in workflow.omitted):
                last = attempts[-1]
                updates.set_task(
                    s, row, task, ENDED, 0, self._host(pool, last), last.output_bytes or 0.0
                )
            else:
                updates.set_task(
                    s, row, task, _STATUSES.get(state, ENDED), len(attempts), NONE, 0.0
                )
                if state == "ready" and (attempts or self._by_arrival or task in workflow.paused):
                    self._read_history(pool, workflow, task)
        if workflow.claims or (workflow.adjusted or workflow.submitted).preemptible:
            self._read_preemption(workflow, tasks)
        work = (workflow.unassigned_work, workflow.ready_work, workflow.unknown_work)
        updates.set_workflow(s, row, *work, workflow.bound, pool.served.get(workflow.group, NONE))

    def _read_preemption(self, workflow: Workflow, tasks: Iterable[int]) -> None:
        s, row = self.state, self.row_of[workflow.key]
        counts = s.arrays["tasks"]["preemptions"][s.workflows[row].first :]
        for task in tasks:
            counts[task] = workflow.preemptions(task)
            if (machine := self.loader.fleet.row_of.get(workflow.claims.get(task, ""))) is not None:
                updates.set_claim(s, row, task, machine)

    def _read_history(self, pool: Pool, workflow: Workflow, task: int) -> None:
        """Load when a task became ready, until when it must wait, and which machines it avoids."""
        s, attempts = self.state, workflow.attempts.get(task, ())
        row = s.tasks[s.workflows[self.row_of[workflow.key]].first + task]
        before = attempts[-1:] or _last_attempts_before(workflow, task)
        row.ready_at = max((a.ended_at or 0.0 for a in before), default=workflow.submitted_at)
        row.not_before = waiting.not_before(pool, workflow, task)
        declined = [attempt for attempt in attempts if attempt.state == "declined"]
        departed = [a for a in attempts[-1:] if a.reason == "rebalanced"]
        departed += waiting.setbacks(workflow, task)[::-1]
        if hosts := [self._host(pool, attempt) for attempt in declined + departed]:
            row.avoided, row.avoided_count = self._avoided, len(hosts)
            row.declined_count, row.first_tried = len(declined), attempts[0].number
            row.declined_until = waiting.declined_until(workflow, task)
            row.avoids_until = waiting.avoids_until(workflow, task)
            self._avoided += len(hosts)
            s.reserve("avoided", self._avoided + 1)[row.avoided : self._avoided] = hosts

    def _read_withdrawn(self, pool: Pool, id: str, opened: _Open) -> None:
        """Load an attempt that outlives its workflow as a workflow of one task, to hold room."""
        if id in self.row_of:
            updates.remove_workflow(self.state, self.row_of.pop(id), NONE)
        assignment = pool.assignments.get(id)
        if assignment is not None and assignment.is_withdrawn:
            packed = self.loader.pack(_ONE_TASK, _ONE_TASK.shape)
            packed.static_tasks["profile"] = self.loader.profile(
                Profile(resources=assignment.resources, holds=assignment.holds)
            )
            facts = (0.0, 0.0, *self.loader.controls(_ONE_TASK), NO_GROUP, 0)
            row = self.row_of[id] = self._add(packed, 0.0, facts)
            opened.append((assignment.number, row, 0, assignment))

    def _host(self, pool: Pool, attempt: Assignment) -> int:
        """The row of the machine that it ran on, unless that has been deleted since."""
        machine = pool.machines.get(attempt.machine)
        if machine is None or attempt.number < machine.first_assignment:
            return NONE
        return self.loader.fleet.row_of[attempt.machine]


def _health_of(machine: Machine) -> tuple[float, bool]:
    """Give the time of its next trial, and whether it counts as having failed."""
    trial_at = machine.set_aside_until
    return -inf if trial_at is None else trial_at, machine.is_set_aside or machine.last_task_failed


def _last_attempts_before(workflow: Workflow, task: int) -> list[Assignment]:
    """Its parents' last attempts. A parent that was ruled out has none."""
    return list(filter(None, map(workflow.last_attempt, workflow.task(task).parents)))
