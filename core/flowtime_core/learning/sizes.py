"""How many cores and how much memory each type of task uses, and so what to book for it.

A type is learnt separately for each request, because a task that asks for more usually needs more.
Use above the request counts as the request, and no size is above it. The planner's
`simulate/sizing.py` learns by the same rules, and a test holds the two equal.
"""

from functools import cached_property
from math import ceil
from operator import add
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from flowtime_core.limits import MAX_AMOUNT
from flowtime_core.records.amounts import ONE, Requests
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.stored import Stored
from flowtime_core.records.use import Use, cores_and_bytes
from flowtime_core.state.journal import Journal

MAX_RECORDS = 2000
REPORTS_NEEDED = 3
REPORTS_KEPT = 200
RECENT = 5  # reports

MIB = 2**20
MEMORY_MARGIN = 1.2
SPARE_MIB = 100
OUTLIER = 1.5  # A peak this many times the next largest counts only while it is recent.

CORES_MARGIN = 1.1
CORES_PERCENTILE = 50
LEAST_CORES = 0.5
HELD_FROM = 0.95  # A task that used this share of its booked cores may have wanted more.
HELD_IN_A_ROW = 3  # So many such tasks make the type's cores be measured again, at the request.

# The actor may book less than a size: see the planner's `booking`.
REPORTS_FOR_TIGHT = 10
TIGHT_MARGIN = 1.02
TIGHT_SPARE_MIB = 32
PEAK_GAPS = 1.5  # Tight memory adds this many times the gap from the third peak to the largest.
LEAST_OF_A_SIZE = 0.3  # of its cores

KILLED_AFTER = 0.5  # A simulated task with too little memory fails after this share of its run.

# A type, with the cores and the bytes that its tasks request. Tasks with no type have the empty
# name, and are counted but never sized.
UseKey = tuple[str, float, float]
_CoresAndBytes = tuple[float, float]


class Size(NamedTuple):
    """The most that is booked, in thousandths. An amount of 0 leaves the request as it is."""

    cpu: int
    memory: int


class Tally(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """Sums over ended attempts. An attempt adds to a resource only if its use was reported."""

    runs: int = 0  # attempts that finished and reported some use
    kills: int = 0  # attempts that ran out of memory while booked less than their request
    requested_core_seconds: float = 0.0
    booked_core_seconds: float = 0.0
    used_core_seconds: float = 0.0  # It counts no more than was booked.
    requested_byte_seconds: float = 0.0
    booked_byte_seconds: float = 0.0
    used_byte_seconds: float = 0.0  # It counts the peak, as if that had lasted the whole run.

    @property
    def unused_core_hours(self) -> float:
        return (self.booked_core_seconds - self.used_core_seconds) / 3600

    @property
    def unused_byte_hours(self) -> float:
        return (self.booked_byte_seconds - self.used_byte_seconds) / 3600

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(add, astuple(self), astuple(other)))

    def after(
        self, ended: Assignment, requested: _CoresAndBytes, booked: _CoresAndBytes, is_kill: bool
    ) -> "Tally":
        used, began = ended.used or _UNKNOWN, ended.started_at
        cores, peak, seconds = used.cpu, used.memory, 0.0
        if began is not None and ended.ended_at is not None and ended.ended_at > began:
            seconds = ended.ended_at - began
        cores, cpu_seconds = (0.0, 0.0) if cores is None else (cores, seconds)
        peak, memory_seconds = (0.0, 0.0) if peak is None else (peak, seconds)
        return Tally(
            self.runs + (ended.state == "finished"),
            self.kills + is_kill,
            self.requested_core_seconds + cpu_seconds * requested[0],
            self.booked_core_seconds + cpu_seconds * booked[0],
            self.used_core_seconds + cpu_seconds * (cores if cores < booked[0] else booked[0]),
            self.requested_byte_seconds + memory_seconds * requested[1],
            self.booked_byte_seconds + memory_seconds * booked[1],
            self.used_byte_seconds + memory_seconds * (peak if peak < booked[1] else booked[1]),
        )


class UseRecord(Struct, frozen=True, dict=True, array_like=True, forbid_unknown_fields=True):
    """What the tasks of one type and one request have used."""

    cores: tuple[float, ...] = ()  # the latest mean cores, oldest first
    peaks: tuple[float, ...] = ()  # the latest peak bytes, oldest first
    held_in_a_row: int = 0
    was_killed: bool = False  # Memory is not sized until a task has finished with its request.
    tally: Tally = Tally()

    @property
    def busy_cores(self) -> float | None:
        """The median of the cores, or the recent median if use has risen above that."""
        if not self.cores:
            return None
        usual = sorted(self.cores)[(len(self.cores) * CORES_PERCENTILE - 1) // 100]
        recent = sorted(self.cores[-RECENT:])
        return max(usual, recent[(len(recent) - 1) // 2])

    @property
    def peak(self) -> float | None:
        """The largest peak, or the next largest if that one stands alone and is not recent."""
        if len(self.peaks) <= RECENT:
            return max(self.peaks, default=None)
        second, largest = sorted(self.peaks)[-2:]
        is_outlier = largest > OUTLIER * second and largest not in self.peaks[-RECENT:]
        return second if is_outlier else largest

    @cached_property
    def size(self) -> Size:
        cpu = memory = 0
        if len(self.cores) >= REPORTS_NEEDED:
            cpu = ceil(ONE * max(CORES_MARGIN * (self.busy_cores or 0.0), LEAST_CORES))
        if len(self.peaks) >= REPORTS_NEEDED and not self.was_killed:
            memory = (ceil(MEMORY_MARGIN * (self.peak or 0.0) / MIB) + SPARE_MIB) * MIB * ONE
        return Size(cpu, memory)

    @property
    def tight_memory(self) -> int:
        """In thousandths, or 0. Its margin is small if the largest peaks lie close together."""
        if len(self.peaks) < REPORTS_FOR_TIGHT or not self.size.memory:
            return 0
        peak, third = self.peak or 0.0, sorted(self.peaks)[-3]
        most = TIGHT_MARGIN * peak + PEAK_GAPS * (peak - third)
        return min((ceil(most / MIB) + TIGHT_SPARE_MIB) * MIB * ONE, self.size.memory)

    def after(self, ended: Assignment, requested: _CoresAndBytes) -> "UseRecord":
        """Take an attempt that finished or failed, which requested these cores and bytes."""
        booked = requested if ended.requested is None else cores_and_bytes(ended.resources)
        used, is_finished = ended.used or _UNKNOWN, ended.state == "finished"
        cores, held, peaks, was_killed = self.cores, self.held_in_a_row, self.peaks, self.was_killed
        # Of tasks that were booked less than the size, only the frugal ones show what they need.
        if used.cpu is not None and is_finished and ended.slowdown is None:
            cores, held = self._cores_after(used.cpu, booked[0], requested[0])
        if used.memory is not None:
            peak = min(used.memory, requested[1] or MAX_AMOUNT)
            # A task that failed may not have reached its peak, so it can only raise the size.
            if is_finished or (peaks and peak > max(peaks)):
                peaks = _with(peaks, peak)
            was_killed &= not (is_finished and booked[1] == requested[1])
        is_kill = not is_finished and ended.outgrew_size
        tally = self.tally.after(ended, requested, booked, is_kill)
        return UseRecord(cores, peaks, held, was_killed or is_kill, tally)

    def _cores_after(
        self, used: float, booked: float, requested: float
    ) -> tuple[tuple[float, ...], int]:
        """A task that is held to its booking shows only that it needs at least that much."""
        held = 0
        if is_held(used, booked, requested):
            size = self.size.cpu / ONE
            if not size or CORES_MARGIN * max(used, booked) < HELD_FROM * size:
                return self.cores, self.held_in_a_row  # The size has leapt since it started.
            # A task that used clearly more than its booking was not held to it.
            held = self.held_in_a_row + 1 if HELD_FROM * used <= booked else 0
            if held == HELD_IN_A_ROW:
                return (), 0
        return _with(self.cores, min(used, requested or MAX_AMOUNT)), held


_UNKNOWN = Use()
_UNSEEN = UseRecord()


class UseBook(Stored):
    records: dict[UseKey, UseRecord] = {}
    forgotten: Tally = Tally()  # of the records that were dropped, so that no total ever falls

    def of(self, key: UseKey) -> UseRecord:
        return self.records.get(key, _UNSEEN)

    def total(self) -> Tally:
        return sum((record.tally for record in self.records.values()), self.forgotten)

    def sized(self, task_type: str | None, request: Requests) -> Requests:
        """Give the request, with its cpu and memory cut to the type's size."""
        if not task_type:
            return request
        size = self.of(use_key(task_type, request)).size
        most = {"cpu": size.cpu, "memory": size.memory}
        return tuple((name, min(amount, most.get(name) or amount)) for name, amount in request)

    def learn(self, key: UseKey, ended: Assignment, undo: Journal) -> None:
        old = self.records.get(key, _UNSEEN)
        if old is _UNSEEN and len(self.records) >= MAX_RECORDS:
            self._forget_the_rarest(undo)
        undo.put(self.records, key, old.after(ended, key[1:]))

    def _forget_the_rarest(self, undo: Journal) -> None:
        ranked = sorted(self.records.items(), key=lambda item: (-item[1].tally.runs, item[0]))
        dropped = (record.tally for _, record in ranked[MAX_RECORDS // 2 :])
        undo.set(self, "forgotten", sum(dropped, self.forgotten))
        undo.set(self, "records", dict(ranked[: MAX_RECORDS // 2]))


def use_key(task_type: str | None, request: Requests) -> UseKey:
    cores, memory = cores_and_bytes(request)
    return task_type or "", cores, memory


def is_held(used: float, booked: float, requested: float) -> bool:
    """Whether a task may have run slowly because it was booked fewer cores than it requested."""
    return booked < requested and used >= HELD_FROM * booked


def was_held(attempt: Assignment) -> bool:
    if attempt.requested is None or attempt.used is None or attempt.used.cpu is None:
        return False
    booked, requested = cores_and_bytes(attempt.resources), cores_and_bytes(attempt.requested)
    return is_held(attempt.used.cpu, booked[0], requested[0])


def _with(latest: tuple[float, ...], amount: float) -> tuple[float, ...]:
    return latest[1 - REPORTS_KEPT :] + (amount,)  # noqa: RUF005  (twice as fast as unpacking)
