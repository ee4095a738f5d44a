"""One machine's running and queued attempts, and the resources that they take.

An orchestrator need not report starts. So an attempt is assumed to start when it reaches a free
slot, and the end of one attempt starts the next in the queue. A reported start overrides that: if
the machine is full, the latest assumed starts go back to the queue. A machine with a capacity has
no queue, so its attempts are assumed to start at once.
"""

from bisect import bisect_left, insort
from operator import attrgetter

from flowtime_core.learning.health import ANY, Health
from flowtime_core.learning.speed import AS_DECLARED
from flowtime_core.limits import MAX_SPEED, MIN_SPEED
from flowtime_core.records.amounts import PARTS, Requests
from flowtime_core.records.attempt import Assignment, Usage
from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_core.records.task import Task
from flowtime_core.state.journal import Journal

by_number = attrgetter("number")


class Machine:
    """`occupants` have the slots, and `waiting` are queued. Both are in order of assignment.

    A method that changes the queue returns the other attempts that it moved in or out.
    """

    __slots__ = (
        "billed_from",
        "first_assignment",
        "health",
        "held_parts",
        "idle_since",
        "last_seen",
        "number",
        "occupants",
        "spec",
        "speed_record",
        "state",
        "up_from",
        "usage",
        "waiting",
    )

    def __init__(self, spec: MachineSpec, state: MachineState, number: int, now: float) -> None:
        self.spec = spec
        self.state = state
        self.number = number  # the order of registration, which breaks ties
        self.first_assignment = 0  # Earlier assignments ran on a deleted machine of this name.
        self.up_from = 0  # the number of the pool's first assignment since it last came up
        self.last_seen = now
        self.billed_from = now  # The pool has settled its price up to this time.
        self.idle_since = 0.0  # when a slot was last given up
        self.occupants: list[Assignment] = []
        self.waiting: list[Assignment] = []
        self.held_parts: dict[str, int] = {}  # the occupants' resources
        self.usage: Usage = (0.0, 0.0, now, 0.0)
        self.health: Health | None = None  # None while no failure counts against it
        self.speed_record = AS_DECLARED

    @property
    def measured_speed(self) -> float | None:
        """This is None until the speed is clearly not the declared one."""
        if self.speed_record.slowness == 1:
            return None
        return min(max(self.spec.speed / self.speed_record.slowness, MIN_SPEED), MAX_SPEED)

    @property
    def speed(self) -> float:
        """The speed that plans use: the measured one if there is one, or else the declared one."""
        return self.spec.speed if self.speed_record.slowness == 1 else self.measured_speed or 0.0

    @property
    def set_aside_until(self) -> float | None:
        """The time of its next trial, if it is set aside for all tasks and not only for some."""
        return self.health.trial_at if self.health and ANY in self.health.failing else None

    @property
    def is_set_aside(self) -> bool:
        return self.set_aside_until is not None

    @property
    def last_task_failed(self) -> bool:
        return self.health is not None and self.health.last_task_failed

    @property
    def awaits_trial(self) -> bool:
        """Whether it is avoided for some or all tasks, or has been measured as slow."""
        is_avoided = self.health is not None and self.health.trial_at is not None
        return is_avoided or self.speed_record.slowness > 1

    @property
    def idle_slots(self) -> int:
        idle = self.spec.slots - len(self.occupants)
        return idle if idle > 0 else 0

    @property
    def held(self) -> dict[str, int]:
        """What the occupants hold of each resource, rounded up to thousandths."""
        return {name: -(-held // PARTS) for name, held in self.held_parts.items()}

    @property
    def free(self) -> dict[str, int]:
        """What is left of each resource in its capacity, rounded down to thousandths."""
        held, usable = self.held_parts, self.spec.usable_parts.items()
        return {name: max(0, whole - held.get(name, 0)) // PARTS for name, whole in usable}

    def has_room(self, resources: Requests) -> bool:
        """Whether a task that asks for these resources could start here now."""
        spec, held = self.spec, self.held_parts
        if len(self.occupants) >= spec.slots:
            return False
        if spec.capacity is not None:
            usable = spec.usable_parts
            for name, need in resources or spec.held_by(resources):
                if int(need * PARTS) > max(0, usable.get(name, 0) - held.get(name, 0)):
                    return False
        return True

    def terms_for(self, task: Task) -> tuple[float | None, float]:
        """Return the task's runtime on this kind of machine, if given, and its price per second."""
        return dict(task.runtimes).get(self.spec.kind or ""), self.spec.price_of(task.resources)

    def assignments(self) -> list[Assignment]:
        return self.occupants + self.waiting

    def enqueue(self, assignment: Assignment, now: float, undo: Journal) -> None:
        if self.spec.capacity is not None or len(self.occupants) < self.spec.slots:
            self._occupy(assignment, now, undo)
        else:
            undo.insert_sorted(self.waiting, assignment, by_number)

    def start(self, assignment: Assignment, at: float, undo: Journal) -> list[Assignment]:
        """Record a reported start, which replaces any assumed one."""
        if assignment.started_at is not None:
            self._vacate(assignment, undo)
        else:
            undo.remove_sorted(self.waiting, assignment, by_number)
        moved = self._requeue_assumed(self.spec.slots - 1, undo)
        self._occupy(assignment, at, undo)
        return moved

    def release(self, assignment: Assignment, at: float, undo: Journal) -> list[Assignment]:
        if assignment.started_at is None:
            undo.remove_sorted(self.waiting, assignment, by_number)
            return []
        self._vacate(assignment, undo)
        undo.add((setattr, self, "idle_since", self.idle_since))
        self.idle_since = at
        return self._fill_slots(at, undo) if self.waiting else []

    def resize(self, spec: MachineSpec, now: float, undo: Journal) -> list[Assignment]:
        """Apply a new speed or number of slots. Tasks that have started keep their due times."""
        undo.set(self, "spec", spec)
        return self._requeue_assumed(spec.slots, undo) + self._fill_slots(now, undo)

    def seat(self, assignment: Assignment) -> None:
        """Add an occupant, with no undo."""
        occupants = self.occupants
        if occupants and occupants[-1].number > assignment.number:
            insort(occupants, assignment, key=by_number)
        else:
            occupants.append(assignment)
        held = self.held_parts
        for name, amount in assignment.resources:
            if more := int(amount * PARTS):
                held[name] = held.get(name, 0) + more

    def _unseat(self, assignment: Assignment) -> None:
        del self.occupants[bisect_left(self.occupants, assignment.number, key=by_number)]
        held = self.held_parts
        for name, amount in assignment.resources:
            if left := held.get(name, 0) - int(amount * PARTS):
                held[name] = left
            else:
                held.pop(name, None)

    def _occupy(self, assignment: Assignment, at: float, undo: Journal) -> None:
        before = assignment.speed, assignment.started_at, assignment.due
        undo.add((Machine._undo_occupy, self, assignment, *before))
        assignment.speed, assignment.started_at = self.speed, at
        assignment.due = at + assignment.duration
        self.seat(assignment)

    def _undo_occupy(self, one: Assignment, speed: float, start: float | None, due: float) -> None:
        self._unseat(one)
        one.speed, one.started_at, one.due = speed, start, due

    def _vacate(self, assignment: Assignment, undo: Journal) -> None:
        undo.add((Machine.seat, self, assignment))
        self._unseat(assignment)

    def _requeue_assumed(self, most: int, undo: Journal) -> list[Assignment]:
        """Requeue the latest attempts with an assumed start, until `most` occupants remain."""
        excess = len(self.occupants) - most
        if excess <= 0 or self.spec.capacity is not None:
            return []
        assumed = [a for a in self.occupants if a.state == "assigned"][-excess:]
        for assignment in assumed:
            self._vacate(assignment, undo)
            undo.insert_sorted(self.waiting, assignment, by_number)
            undo.set(assignment, "started_at", None)
        return assumed

    def _fill_slots(self, at: float, undo: Journal) -> list[Assignment]:
        started = self.waiting[: self.idle_slots]
        for first in started:
            undo.remove_sorted(self.waiting, first, by_number)
            self._occupy(first, max(at, first.assigned_at), undo)
        return started
