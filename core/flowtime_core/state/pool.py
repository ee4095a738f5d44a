"""A pool's state, which only `transitions.apply` changes.

A pool has facts, which a checkpoint stores, and indexes, which follow from the facts. The planner
keeps a copy of the pool, called the mirror. Each `touch_*` method notes in `changes` what the
mirror must read again, and drops the caches that the change makes wrong.
"""

from collections import Counter
from math import inf

from msgspec import Struct

from flowtime_core.errors import NotFoundError, quoted
from flowtime_core.learning.runtimes import RuntimeBook
from flowtime_core.learning.sizes import UseBook, UseKey
from flowtime_core.records.amounts import Requests
from flowtime_core.records.attempt import Assignment, Revocation, RuntimeSource, workflow_key_of
from flowtime_core.records.caller import Caller
from flowtime_core.records.settings import DEFAULTS
from flowtime_core.records.statistics import GroupUse, Totals, Traffic
from flowtime_core.records.task import Holds, Profile
from flowtime_core.records.workflow import TASK_STATES, TaskState, Workflow
from flowtime_core.state.fleet import Fleet
from flowtime_core.state.holdings import Holdings
from flowtime_core.state.machine import Machine, by_number
from flowtime_core.state.uptime import Uptime

# A copy is rebuilt once its stale entries pass twice the pool's size plus this many.
_MOST_STALE = 1024

Timer = tuple[float, int, int, str]  # when it is due, its workflow's number, its task, and the key
Retry = tuple[str, int]  # a workflow's key and a task's index
Unannounced = dict[str, tuple[Revocation, ...]]  # by a workflow's key, oldest first


class Changes(Struct):
    """What has changed, or been rolled back, since a planner last read the pool."""

    workflows: set[str] = set()  # the keys of those that were added, removed or ranked afresh
    extended: dict[str, set[int]] = {}  # the tasks that were added or replaced in the others
    tasks: dict[str, set[int]] = {}
    withdrawn: set[str] = set()  # assignments that outlive their workflows
    machines: set[str] = set()  # those whose spec or state changed
    queues: set[str] = set()
    groups: set[str] = set()  # those whose use changed
    types: set[str | None] = set()
    corrections: bool = False  # the correction of given runtimes changed for one of those types
    doubts: bool = False  # `Pool.doubted` changed
    sizes: set[UseKey] = set()


class Outlook(Struct):
    """A cache for explaining why tasks wait. Any change to a task or a machine drops it."""

    asked_at: float = -inf  # when a call for assignments handed out all that it could
    # Whether some machine could start such a task, with this booking.
    has_room: dict[tuple[Profile, Requests], bool] = {}
    no_slot: dict[tuple[Profile, Requests], str | None] = {}  # where it lacks only a slot
    lacks: dict[Holds, str | None] = {}  # who has what such a task lacks
    surplus: Counter[tuple[str | None, Requests]] | None = None  # see `Holdings.surplus`


class RetryTimes(Struct):
    """A cache of the times at which ready retries stop waiting, or stop avoiding machines."""

    heap: list[tuple[float, Retry]] = []
    unread: set[Retry] = set()  # those that are new or have changed
    dropped_until: float = inf  # Earlier times are not in the heap.


class Pool:
    """A rollback may reorder the dictionaries: sort by `number` where order matters."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.configured = False
        self.settings = DEFAULTS
        self.now = 0.0
        self.machines: dict[str, Machine] = {}
        self.workflows: dict[str, Workflow] = {}  # the live ones
        self.totals = Totals()
        self.traffic = Traffic()
        self.runtimes = RuntimeBook()
        self.uses = UseBook()
        self.uptime = Uptime()
        self.unassigned_work = 0.0
        self.unannounced: Unannounced = {}
        self.callers: dict[str, Caller] = {}  # by a workflow's key
        self.served: dict[str, int] = {}  # the number of each live group's last assignment
        self.group_use: dict[str, GroupUse] = {}

        # Indexes, which follow from the facts above.
        self.workflows_by_key: dict[str, Workflow] = {}
        self.assignments: dict[str, Assignment] = {}  # the open ones
        self.task_counts: dict[TaskState, int] = dict.fromkeys(TASK_STATES, 0)  # in live workflows
        self.group_sizes: Counter[str] = Counter()
        # The ready tasks that are not paused, by their type and their request.
        self.ready_needs: Counter[tuple[str | None, Requests]] = Counter()
        self.retries: set[Retry] = set()  # the ready tasks that have been tried before
        self.retry_times = RetryTimes()
        self.doubted: set[str] = set()  # failing or slow machines, which get a task now and then
        self.first_due = -inf  # no running task is due before this
        self.holdings = Holdings()
        self.timer_heap: list[Timer] | None = []  # see `timers`; None until it is built again
        self._fleet: Fleet | None = None
        self._outlook: Outlook | None = None

        # A planner keeps its copy of the pool here. With no `changes`, that copy is out of date.
        self.mirror: object = None
        self.changes: Changes | None = None

    @property
    def fleet(self) -> Fleet:
        if self._fleet is None:
            machines = sorted(self.machines.values(), key=by_number)
            self._fleet = Fleet((machine.spec, machine.state == "up") for machine in machines)
        return self._fleet

    @property
    def outlook(self) -> Outlook:
        if self._outlook is None:
            self._outlook = Outlook()
        return self._outlook

    @property
    def has_open_work(self) -> bool:
        return bool(self.workflows or self.assignments)

    @property
    def next_timeout(self) -> float:
        """No task times out until after this."""
        timeout = self.settings.task_timeout
        return inf if timeout is None or not self.assignments else self.first_due + timeout

    def machine(self, id: str) -> Machine:
        if id not in self.machines:
            raise NotFoundError(
                f"pool {quoted(self.name)} has no machine {quoted(id)}", code="machine_not_found"
            )
        return self.machines[id]

    def runtime_of(self, workflow: Workflow, task: int) -> tuple[float, RuntimeSource]:
        """The task's runtime at speed 1, as best known now."""
        record = workflow.task(task)
        signal = workflow.signal_of(task) if workflow.signals else None
        return self.runtimes.estimate(record.type, record.nominal_runtime, signal)

    def touch_task(self, key: str, task: int) -> None:
        self._outlook = None
        if (changes := self.changes) is not None:
            if key in changes.tasks:
                changes.tasks[key].add(task)
            else:
                changes.tasks[key] = {task}

    def touch_queue(self, machine: str) -> None:
        self._outlook = None
        if self.changes is not None:
            self.changes.queues.add(machine)

    def touch_assignments(self, machine: str, assignments: list[Assignment]) -> None:
        self._outlook = None
        if (changes := self.changes) is not None:
            changes.queues.add(machine)
            for assignment in assignments:
                if assignment.is_withdrawn:
                    changes.withdrawn.add(assignment.id)
                else:
                    self.touch_task(workflow_key_of(assignment.id), assignment.index)

    def touch_workflow(self, key: str) -> None:
        self._outlook = None
        if (changes := self.changes) is not None:
            changes.workflows.add(key)
            if len(changes.workflows) > _MOST_STALE + 2 * len(self.workflows):
                self.changes = self.mirror = None

    def touch_extended(self, key: str, tasks: list[int]) -> None:
        if self.changes is not None:
            self.changes.extended.setdefault(key, set()).update(tasks)

    def touch_type(self, task_type: str | None, is_corrected: bool = False) -> None:
        if self.changes is not None:
            self.changes.types.add(task_type)
            self.changes.corrections |= is_corrected

    def touch_settings(self) -> None:
        self._outlook, self.retry_times = None, RetryTimes()

    def touch_retry(self, retry: Retry) -> None:
        """Call this after a task has entered or left `retries`, or when its times have changed."""
        unread = self.retry_times.unread
        (unread.add if retry in self.retries else unread.discard)(retry)

    def touch_size(self, key: UseKey) -> None:
        self._outlook = None
        if (changes := self.changes) is not None:
            changes.sizes.add(key)
            if len(changes.sizes) > _MOST_STALE + len(self.uses.records):
                self.changes = self.mirror = None

    def touch_group(self, group: str) -> None:
        if self.changes is not None:
            self.changes.groups.add(group)

    def touch_doubts(self, id: str) -> None:
        """Call this after a machine's health or measured speed has changed."""
        was_doubted = id in self.doubted
        if (machine := self.machines.get(id)) and machine.awaits_trial:
            self.doubted.add(id)
        else:
            self.doubted.discard(id)
        if self.changes is not None:
            self.changes.queues.add(id)
            self.changes.doubts |= was_doubted or id in self.doubted

    def touch_machine(self, id: str) -> None:
        self._outlook = None
        if (fleet := self._fleet) is None:
            return
        if machine := self.machines.get(id):
            fleet.put(machine.spec, machine.state == "up")
        elif id in fleet.row_of:
            fleet.remove(id)
        if len(fleet.specs) > _MOST_STALE + 2 * len(self.machines):
            self.forget_indexes()
        elif self.changes is not None:
            self.changes.machines.add(id)

    def forget_indexes(self) -> None:
        """Drop the caches, which are built again when they are next needed."""
        self._fleet = self._outlook = self.changes = self.timer_heap = None
        self.first_due, self.retry_times = -inf, RetryTimes()
