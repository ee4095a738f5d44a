"""The commands. Each is checked against the pool, and gives events or a typed error.

One request is one transaction. Events take effect as they are made, so later commands see them.
After an error, a dry run or a failed append, the caller rolls back, latest transaction first:

    transaction = Transaction(pool, archive)
    transaction.set_clock(wall_time, at)
    receipts = transaction.receive(reports)
    placements = transaction.assign(policy, Request(limit=256))
    if transaction.changed:
        store(transaction.events, transaction.ended)
    else:
        transaction.rollback()
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from math import inf
from typing import Any

from msgspec import Struct

from flowtime_core import endings, events, limits, registry
from flowtime_core.errors import ConflictError, InvalidInputError, NotFoundError, quoted
from flowtime_core.growth import TaskChange, changed_tasks
from flowtime_core.journal import FINAL, Journal
from flowtime_core.machine import Machine, by_number
from flowtime_core.next_attempt import book_next_attempts, defer_requests, last_attempts_to_rebook
from flowtime_core.policy import Considered, Placement, Policy, Scope, Waiting
from flowtime_core.pool import Pool
from flowtime_core.records import (
    Assignment,
    MachineState,
    Revocation,
    Workflow,
    workflow_key_of,
)
from flowtime_core.reports import Receipt, take_reports
from flowtime_core.reports import Report as Report
from flowtime_core.rewind import TOLERANCE
from flowtime_core.specs import MachineSpec, WorkflowSpec
from flowtime_core.transitions import apply
from flowtime_core.verification import verify_move, verify_placement
from flowtime_core.waiting import WaitingReason, why_waiting

_NO_ARCHIVE: Mapping[str, Workflow] = {}


class Request(Struct, frozen=True):
    """A call for assignments."""

    limit: int = 256
    workflow: str | None = None
    task: str | None = None
    candidates: Sequence[str] | None = None
    explain: bool = False


class Transaction:
    """`archive` has, by key, the ended workflows that the request names.

    One that is `final` keeps no journal, and cannot be rolled back.
    """

    def __init__(
        self, pool: Pool, archive: Mapping[str, Workflow] = _NO_ARCHIVE, *, final: bool = False
    ) -> None:
        self.pool = pool
        self.events: list[events.Event] = []
        self.ended: list[Workflow] = []
        self.reopened: list[Workflow] = []  # as they were in the archive, which must drop them
        self.revoked: list[Revocation] = []  # what this request's reply must tell of
        self.to_rebook: list[Assignment] = []  # ended attempts, for `book_next_attempts`
        self._archive = archive
        self._undo = FINAL if final else Journal()
        self._last_call: tuple[Policy, Scope, bool] | None = None

    @property
    def changed(self) -> bool:
        """Whether there is anything to store: a wall clock's moving on is not worth storing."""
        if self.pool.settings.clock == "manual":
            return bool(self.events)
        return any(type(event) is not events.Tick for event in self.events)

    def rollback(self) -> None:
        if self.changed:
            self.pool.first_due = -inf
        self._undo.undo()
        self.events, self.ended, self.reopened, self.revoked = [], [], [], []
        self.to_rebook = []

    def set_clock(self, wall_time: float, at: float | None = None) -> None:
        """Call this first, or just after the `configure` that creates the pool."""
        pool = self.pool
        if pool.settings.clock == "wall":
            if at is not None:
                raise InvalidInputError(
                    f"pool {quoted(pool.name)} runs on the wall clock, so `at` is refused",
                    code="wall_clock",
                )
            if wall_time < pool.now - TOLERANCE:
                self.emit(events.Rewound(wall_time))
            at = max(wall_time, pool.now)
        elif at is None:
            return
        elif not 0 <= at <= limits.MAX_TIME:
            raise InvalidInputError(f"`at` is {at}; it must be from 0 to {limits.MAX_TIME:g}")
        elif at < pool.now:
            raise ConflictError(
                f"`at` is {at}, but the pool's clock is at {pool.now} and never goes back",
                code="clock_went_back",
            )
        if at != pool.now:
            self.emit(events.Tick(float(at)))

    def configure(self, changes: Mapping[str, object]) -> None:
        """Change the settings named. The first call on a pool creates it."""
        pool = self.pool
        settings = pool.settings.changed(changes)
        if pool.configured and settings.clock != pool.settings.clock:
            raise ConflictError(
                f"pool {quoted(pool.name)} has a {pool.settings.clock} clock, fixed at creation",
                code="clock_fixed",
            )
        if settings.dispatch == "queue" and (limited := pool.fleet.with_capacity):
            spec = pool.fleet.specs[limited.bit_length() - 1]
            raise ConflictError(
                f"`dispatch` cannot be `queue`: machine {quoted(spec and spec.id)} has a "
                "`capacity`, and such a machine has no queue",
                code="needs_hold",
            )
        if (settings.heartbeat_timeout or inf) < (pool.settings.heartbeat_timeout or inf):
            # Machines had no reason to send heartbeats so often until now.
            for machine in pool.machines:
                self.emit(events.Heartbeat(machine))
        if settings != pool.settings or not pool.configured:
            self.emit(events.Configured(settings))

    def put_machine(
        self,
        id: str,
        speed: float | None = None,
        slots: int | None = None,
        labels: Mapping[str, str] | None = None,
        state: MachineState | None = None,
        **others: Any,
    ) -> Machine:
        """Register a machine or change it. `others` are the rest of `MachineSpec`'s fields.

        What is left out keeps its value.
        """
        known = self.pool.machines.get(id)
        spec = registry.changed_spec(known, id, speed, slots, labels, others)
        return self.put_spec(spec, state or (known.state if known else "up"))

    def put_spec(self, spec: MachineSpec, state: MachineState) -> Machine:
        """Register a machine, or replace all that is said of it."""
        pool, known = self.pool, self.pool.machines.get(spec.id)
        spec.check()
        for long_gone in registry.make_way_for(pool, spec):
            self.emit(events.MachineRemoved(long_gone))
        if spec.capacity is not None and pool.settings.dispatch != "hold":
            self.configure({"dispatch": "hold"})
        if known is not None and state == "down":
            endings.revoke(self, known.assignments(), "machine_down")
        elif known is not None and spec.capacity is not None and known.waiting:
            endings.revoke(self, list(known.waiting), "no_queue")
        self.emit(events.MachinePut(spec, state))
        return pool.machines[spec.id]

    def delete_machine(self, id: str) -> None:
        endings.revoke(self, self.pool.machine(id).assignments(), "machine_deleted")
        self.emit(events.MachineRemoved(id))

    def clear_machine(self, id: str) -> Machine:
        """Forget the machine's failures and its measured speed, as after a repair."""
        machine = self.pool.machine(id)
        self.emit(events.MachineCleared(id))
        return machine

    def heartbeat(self, id: str) -> Machine:
        machine = self.pool.machine(id)
        self.emit(events.Heartbeat(id))
        return machine

    def expire_silent(self, awake_since: float = 0.0) -> None:
        """Mark silent machines `down`, and revoke tasks that have timed out.

        Time before the service was `awake_since` is not silence.
        """
        pool, now = self.pool, self.pool.now
        timeout = pool.settings.heartbeat_timeout
        if timeout is not None and now - awake_since > timeout:
            for machine in sorted(pool.machines.values(), key=by_number):
                if machine.state != "down" and now - machine.last_seen > timeout:
                    endings.revoke(self, machine.assignments(), "heartbeat_timeout")
                    self.emit(events.MachinePut(machine.spec, "down", is_heard=False))
        timeout = pool.settings.task_timeout
        if timeout is not None and now >= pool.next_timeout and now - awake_since >= timeout:
            running = [a for a in pool.assignments.values() if a.started_at is not None]
            pool.first_due = min((a.due for a in running if a.due + timeout > now), default=inf)
            endings.revoke(self, [a for a in running if a.due + timeout <= now], "timeout")

    def submit(
        self,
        id: str,
        key: str,
        spec: WorkflowSpec,
        *,
        is_open: bool = False,
        paused: Collection[str] = (),
    ) -> tuple[Workflow, bool]:
        """The workflow, and whether it is new. `key` is letters and digits, never used before."""
        limits.check_id("workflow", id)
        places = tuple(sorted(spec.index_of[task] for task in paused))
        if known := self.find_workflow(id):
            if not known.was_submitted_as(spec, is_open, places):
                raise ConflictError(
                    f"workflow {quoted(id)} exists with other content", code="workflow_exists"
                )
            return known, False
        if not (spec.ids or is_open):
            raise InvalidInputError("the workflow has no tasks", code="empty_workflow")
        self.emit(
            events.Submitted(id, key, spec, self.pool.runtimes.estimates(spec), is_open, places)
        )
        return self.pool.workflows[id], True

    def add_tasks(self, id: str, tasks: Sequence[TaskChange], *, close: bool = False) -> Workflow:
        """Add tasks, or change the fields given of those that wait. A repeat changes nothing.

        A task that is assigned or running may change its `resources`, for its next attempt.
        """
        workflow = self.workflow(id)
        tasks = defer_requests(self, workflow, tasks)
        if tasks and (changed := changed_tasks(self.pool, workflow, tasks)):
            self.emit(events.Extended(id, changed))
        if workflow.state != "running":
            return workflow
        for is_paused in (True, False):
            named = (
                workflow.places[task["id"]] for task in tasks if task.get("paused") is is_paused
            )
            waiting = (task for task in named if workflow.states[task] in ("blocked", "ready"))
            if places := tuple(task for task in waiting if (task in workflow.paused) != is_paused):
                self.emit(events.Paused(id, places, is_paused))
        if close and workflow.is_open:
            self.emit(events.Sealed(id))
        endings.end_if_over(self, workflow)
        return workflow

    def retry(self, id: str, changes: Sequence[TaskChange] = ()) -> Workflow:
        """Run an ended workflow's failed and cancelled tasks again, with these changes to them."""
        workflow = self.workflow(id)
        if workflow.state == "running" and "failed" in workflow.states:
            raise ConflictError(
                f"workflow {quoted(id)} is still running: wait for its end, or cancel it",
                code="workflow_running",
            )
        if workflow.state in ("running", "finished"):
            return self.add_tasks(id, changes)
        for attempts in workflow.attempts.values():
            if attempts[-1].id in self.pool.assignments:  # withdrawn, and never reported
                self.emit(events.Closed(attempts[-1].id, "revoked", self.pool.now))
        self.emit(events.Reopened(workflow))
        self.ended = [ended for ended in self.ended if ended is not workflow]
        self.reopened.append(workflow)
        self.to_rebook += last_attempts_to_rebook(workflow)
        book_next_attempts(self)
        return self.add_tasks(id, changes)

    def cancel(self, id: str) -> Workflow:
        """Cancel a workflow. One that has ended stays as it is."""
        workflow = self.workflow(id)
        if workflow.state == "running":
            endings.withdraw_all(self, workflow, "workflow_cancelled")
            endings.end(self, workflow, events.Ended(id, "cancelled", self.pool.now, None))
        return workflow

    def receive(self, reports: Sequence[Report]) -> list[Receipt]:
        """Each report's receipt, in the order given."""
        return take_reports(self, reports)

    def assign(self, policy: Policy, request: Request) -> list[Placement]:
        """Assign ready tasks. `revoked` gains what no earlier call for assignments has told of."""
        scope, settings = self._scope(request), self.pool.settings
        is_whole = scope.workflow is None and scope.candidates is None
        if settings.rebalance and settings.dispatch == "queue" and is_whole:
            moves = policy.moves(self.pool, scope.limit)
            endings.revoke(self, list(map(verify_move, moves)), "rebalanced")
        if self.pool.unannounced:
            self.revoked = list(dict.fromkeys(chain(self.pool.unannounced, self.revoked)))
            self.emit(events.Announced())
        self._last_call = None
        if scope.workflow is not None and scope.task is not None:
            state = scope.workflow.states[scope.task]
            if state in ("assigned", "running"):
                return [Placement(scope.workflow.attempts[scope.task][-1])]
            if state != "ready":
                raise ConflictError(
                    f"task {quoted(request.task)} is {state}, not ready", code="task_not_ready"
                )
        if not self.pool.task_counts["ready"]:
            return []
        placements: list[Placement] = []

        def record(proposal: events.Assigned, considered: list[Considered] | None) -> None:
            workflow = verify_placement(self.pool, scope, proposal)
            self.emit(proposal)
            placements.append(Placement(workflow.attempts[proposal.task][-1], considered))

        policy.plan(self.pool, scope, record)
        # The planner's copy skips its own assignments, but must learn when the next trials are due.
        for id in self.pool.doubted.intersection(one.assignment.machine for one in placements):
            self.pool.touch_doubts(id)
        self._last_call = (policy, scope, len(placements) == scope.limit)
        if is_whole and len(placements) < scope.limit:
            self.pool.outlook.asked_at = self.pool.now
        return placements

    def waiting(self) -> tuple[list[Waiting], int]:
        """Just after `assign`: the first of the tasks that it left ready, and how many it left."""
        if self._last_call is None or not self.pool.task_counts["ready"]:
            return [], 0
        policy, scope, limit_reached = self._last_call
        first, total = policy.first_ready(self.pool, scope)
        among = -1 if scope.candidates is None else self.pool.fleet.named(scope.candidates)
        listed = []
        known: dict[object, tuple[WaitingReason, str | None]] = {}
        for workflow, task, could_start in first:
            has_own_reason = task in workflow.attempts or task in workflow.paused
            case = (workflow.key, task) if has_own_reason else workflow.spec.profiles[task]
            if case not in known:
                known[case] = why_waiting(self.pool, workflow, task, among, was_asked=True)
            reason, detail = known[case]
            if reason == "busy" and limit_reached and could_start:
                reason = "limit"
            listed.append(Waiting(workflow.id, workflow.spec.ids[task], reason, detail))
        return listed, total

    def workflow(self, id: str) -> Workflow:
        if workflow := self.find_workflow(id):
            return workflow
        raise NotFoundError(
            f"pool {quoted(self.pool.name)} has no workflow {quoted(id)}", code="workflow_not_found"
        )

    def find_assignment(self, id: str) -> Assignment | None:
        """An assignment, open or not."""
        if id in self.pool.assignments:
            return self.pool.assignments[id]
        key = workflow_key_of(id)
        workflow = (
            self.pool.workflows_by_key.get(key)
            or self._archive.get(key)
            or next((w for w in self.ended if w.key == key), None)
        )
        return None if workflow is None else workflow.assignment(id)

    def emit(self, event: events.Event) -> None:
        apply(self.pool, event, self._undo)
        self.events.append(event)

    def find_workflow(self, id: str) -> Workflow | None:
        return self.pool.workflows.get(id) or next(
            (w for w in chain(self.ended, self._archive.values()) if w.id == id), None
        )

    def _scope(self, request: Request) -> Scope:
        workflow, task = None, None
        if request.workflow is not None:
            workflow = self.workflow(request.workflow)
        if request.task is not None:
            if workflow is None:
                raise InvalidInputError("`task` needs `workflow`, to say whose task it is")
            task = workflow.places.get(request.task)
            if task is None:
                raise NotFoundError(
                    f"workflow {quoted(workflow.id)} has no task {quoted(request.task)}",
                    code="task_not_found",
                )
        return Scope(request.limit, workflow, task, request.candidates, request.explain)
