"""One machine's queue, and when its slots are expected to be free."""

from bisect import insort
from heapq import heapreplace
from operator import attrgetter

from flowtime_core.journal import Journal
from flowtime_core.records import Assignment, MachineState
from flowtime_core.specs import MachineSpec

# A longer queue has its plan shifted and not worked out again, so that a report costs the same.
LONGEST_EXACT_REPLAN = 16
USAGE_MEMORY = 0.9
OVERDUE_SHARE = 0.1

by_number = attrgetter("number")


class Machine:
    """`occupants` hold the slots, and `waiting` follow them. Both are in queue order."""

    __slots__ = (
        "idle_since",
        "last_seen",
        "number",
        "occupants",
        "plan",
        "spec",
        "state",
        "usage",
        "waiting",
    )

    def __init__(self, spec: MachineSpec, state: MachineState, number: int, now: float) -> None:
        self.spec = spec
        self.state = state
        self.number = number  # the order of registration, which breaks ties
        self.last_seen = now
        self.idle_since = 0.0  # when a slot was last given up
        self.occupants: list[Assignment] = []
        self.waiting: list[Assignment] = []
        self.plan: tuple[float, ...] = ()  # when each taken slot is free of the whole queue, sorted
        self.usage = (0.0, 0.0, now)  # fading sums of work and of slot time, and how far they reach

    @property
    def idle_slots(self) -> int:
        idle = self.spec.slots - len(self.occupants)
        return idle if idle > 0 else 0

    @property
    def utilisation(self) -> float:
        """The share of its slots' time that its recent assignments filled."""
        work, span, _ = self.usage
        return min(1.0, work / span) if span > 0 else 0.0

    def assignments(self) -> list[Assignment]:
        return self.occupants + self.waiting

    def free_times(self, now: float) -> list[float]:
        """When each taken slot is expected to be free, sorted, with overdue tasks given longer."""
        dues = [_revised_due(assignment, now) for assignment in self.occupants]
        if len(self.waiting) <= LONGEST_EXACT_REPLAN:
            return self._planned_after(dues)
        overrun = sum(due - a.due for due, a in zip(dues, self.occupants, strict=True))
        return [max(now, free + overrun / len(self.plan)) for free in self.plan]

    def enqueue(self, assignment: Assignment, now: float, undo: Journal) -> None:
        run = assignment.runtime / self.spec.speed
        if self.idle_slots:
            self._seat(assignment, now, undo)
            finish, plan = assignment.due, list(self.plan)
        else:
            undo.insert_sorted(self.waiting, assignment, by_number)
            finish, plan = self.plan[0] + run, list(self.plan[1:])
        insort(plan, finish)
        undo.set(self, "plan", tuple(plan))
        work, span, reach = self.usage
        span = USAGE_MEMORY * span + self.spec.slots * max(0.0, finish - reach)
        undo.set(self, "usage", (USAGE_MEMORY * work + run, span, max(reach, finish)))

    def start(self, assignment: Assignment, at: float, undo: Journal) -> None:
        """Take a reported start over the assumed one."""
        if assignment.started_at is not None:
            undo.remove_sorted(self.occupants, assignment, by_number)
            shift = at - assignment.started_at
        else:
            undo.remove_sorted(self.waiting, assignment, by_number)
            unseated = self._unseat_assumed(undo)
            shift = 0.0 if unseated is None else at - unseated
        self._seat(assignment, at, undo)
        self._replan(shift, undo)

    def release(self, assignment: Assignment, at: float, undo: Journal) -> None:
        if assignment.started_at is None:
            undo.remove_sorted(self.waiting, assignment, by_number)
            shift = -assignment.runtime / self.spec.speed
        else:
            undo.remove_sorted(self.occupants, assignment, by_number)
            undo.set(self, "idle_since", at)
            self._fill_slots(at, undo)
            shift = at - assignment.due
        self._replan(shift, undo)

    def resize(self, spec: MachineSpec, now: float, undo: Journal) -> None:
        """Take a new speed or number of slots. Tasks that have started keep their due times."""
        undo.set(self, "spec", spec)
        while len(self.occupants) > spec.slots and self._unseat_assumed(undo) is not None:
            pass
        self._fill_slots(now, undo)
        undo.set(self, "plan", tuple(self._planned_after([a.due for a in self.occupants])))

    def _seat(self, assignment: Assignment, at: float, undo: Journal) -> None:
        undo.insert_sorted(self.occupants, assignment, by_number)
        undo.set(assignment, "started_at", at)
        undo.set(assignment, "due", at + assignment.runtime / self.spec.speed)
        if assignment.speed != self.spec.speed:
            undo.set(assignment, "speed", self.spec.speed)

    def _unseat_assumed(self, undo: Journal) -> float | None:
        """Put back the last task that was only assumed to run, and give its assumed start."""
        for assignment in reversed(self.occupants):
            if assignment.state == "assigned":
                assumed_start = assignment.started_at
                undo.remove_sorted(self.occupants, assignment, by_number)
                undo.insert_sorted(self.waiting, assignment, by_number)
                undo.set(assignment, "started_at", None)
                return assumed_start
        return None

    def _fill_slots(self, at: float, undo: Journal) -> None:
        while self.waiting and self.idle_slots:
            first = self.waiting[0]
            undo.remove_sorted(self.waiting, first, by_number)
            self._seat(first, max(at, first.assigned_at), undo)

    def _replan(self, shift: float, undo: Journal) -> None:
        if len(self.waiting) <= LONGEST_EXACT_REPLAN:
            undo.set(self, "plan", tuple(self._planned_after([a.due for a in self.occupants])))
        elif shift:
            undo.set(self, "plan", tuple(free + shift / len(self.plan) for free in self.plan))

    def _planned_after(self, dues: list[float]) -> list[float]:
        # More tasks than slots may be reported running; then only the last to end free a slot.
        slots = sorted(dues)[-self.spec.slots :]
        for assignment in self.waiting:
            heapreplace(slots, slots[0] + assignment.runtime / self.spec.speed)
        slots.sort()
        return slots


def least_overrun(assignment: Assignment) -> float:
    return OVERDUE_SHARE * (assignment.runtime / assignment.speed)


def _revised_due(assignment: Assignment, now: float) -> float:
    """An overdue task needs a tenth of its estimate more, or as long again as it has overrun."""
    if assignment.due >= now:
        return assignment.due
    return now + max(least_overrun(assignment), now - assignment.due)
