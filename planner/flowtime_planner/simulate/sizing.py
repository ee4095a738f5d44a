"""What a booking does to a task in `play`, and what the pool learns from the task's use.

The first follows the simulator's `bookings`, and the second the core's `learning.sizes`, which
gives the reasons. A test holds them equal.
"""

from math import ceil, isnan

from flowtime_core.learning.sizes import (
    CORES_MARGIN,
    CORES_PERCENTILE,
    HELD_FROM,
    HELD_IN_A_ROW,
    LEAST_CORES,
    MEMORY_MARGIN,
    MIB,
    OUTLIER,
    PEAK_GAPS,
    RECENT,
    REPORTS_FOR_TIGHT,
    REPORTS_KEPT,
    REPORTS_NEEDED,
    SPARE_MIB,
    TIGHT_MARGIN,
    TIGHT_SPARE_MIB,
)
from flowtime_core.records.amounts import ONE
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.rows import Table
from flowtime_planner.tables.state import CPU, MEMORY, NONE, SizeRow, State, TaskRow


@compiled
def slowdown(s: State, task: TaskRow) -> float:
    """How many times longer the task runs because it was booked fewer cores than it uses."""
    if _sizing(s, task) == NONE or isnan(task.true_cores):
        return 1.0
    booked = _booked_cores(s, task)
    wanted = min(task.true_cores, s.sizes[_sizing(s, task)].requested_cores)
    return wanted / booked if wanted > booked else 1.0


@compiled
def is_killed(s: State, task: TaskRow) -> bool:
    if _sizing(s, task) == NONE or isnan(task.true_peak):
        return False
    return min(task.true_peak, s.sizes[_sizing(s, task)].requested_bytes) > _booked_bytes(s, task)


@compiled
def was_held(s: State, task: TaskRow) -> bool:
    if _sizing(s, task) == NONE:
        return False
    booked = _booked_cores(s, task)
    is_cut = booked < s.sizes[_sizing(s, task)].requested_cores
    return is_cut and task.true_cores >= HELD_FROM * booked


@compiled
def learn(s: State, task: TaskRow, was_killed: bool) -> None:
    """Take what the task reports at its end, which is no more than it was booked."""
    row = _sizing(s, task)
    if row == NONE or (isnan(task.true_cores) and isnan(task.true_peak)):
        return
    known, cores, peaks = s.sizes[row], s.cores[row * REPORTS_KEPT :], s.peaks[row * REPORTS_KEPT :]
    known.runs, known.kills = known.runs + (not was_killed), known.kills + was_killed
    if not (was_killed or task.is_tight or isnan(task.true_cores)) and known.requested_cores:
        _learn_cores(s, task, known, cores)
    if not isnan(task.true_peak) and known.requested_bytes:
        booked = _booked_bytes(s, task)
        peak = min(task.true_peak, booked)
        if not was_killed or (known.peak_count and peak > _largest(s, peaks, known.peak_count, 1)):
            known.peak_count = _append(peaks, known.peak_count, peak)
        known.was_killed = was_killed or (known.was_killed and booked < known.requested_bytes)
    known.cpu = known.memory = known.tight_memory = 0
    if known.core_count >= REPORTS_NEEDED:
        busy = _busy_cores(s, cores, known.core_count)
        known.cpu = ceil(ONE * max(CORES_MARGIN * busy, LEAST_CORES))
    if known.peak_count >= REPORTS_NEEDED and not known.was_killed:
        peak = _peak(s, peaks, known.peak_count)
        known.memory = (ceil(MEMORY_MARGIN * peak / MIB) + SPARE_MIB) * MIB * ONE
        if known.peak_count >= REPORTS_FOR_TIGHT:
            third = _largest(s, peaks, known.peak_count, 3)
            most = TIGHT_MARGIN * peak + PEAK_GAPS * (peak - third)
            known.tight_memory = min((ceil(most / MIB) + TIGHT_SPARE_MIB) * MIB * ONE, known.memory)


@compiled
def _learn_cores(s: State, task: TaskRow, known: SizeRow, cores: Table[float]) -> None:
    booked = _booked_cores(s, task)
    if not was_held(s, task):
        known.held_in_a_row = 0
    elif not known.cpu or CORES_MARGIN * booked < HELD_FROM * (known.cpu / ONE):
        return
    else:
        known.held_in_a_row += 1
    known.core_count = _append(cores, known.core_count, min(task.true_cores, booked))
    if known.held_in_a_row == HELD_IN_A_ROW:
        known.core_count = known.held_in_a_row = 0


@compiled
def _busy_cores(s: State, cores: Table[float], count: int) -> float:
    usual = _largest(s, cores, count, count - (count * CORES_PERCENTILE - 1) // 100)
    recent = min(count, RECENT)
    return max(usual, _largest(s, cores[count - recent :], recent, recent - (recent - 1) // 2))


@compiled
def _peak(s: State, peaks: Table[float], count: int) -> float:
    largest = _largest(s, peaks, count, 1)
    if count <= RECENT or largest == _largest(s, peaks[count - RECENT :], RECENT, 1):
        return largest
    second = _largest(s, peaks, count, 2)
    return second if largest > OUTLIER * second else largest


@compiled
def _largest(s: State, amounts: Table[float], count: int, rank: int) -> float:
    """The amount that has this rank, where the largest has rank 1."""
    top = s.largest
    if rank > RECENT:
        return _select(top, amounts, count, count - rank)
    for at in range(count):
        place = min(at, rank)
        while place and top[place - 1] < amounts[at]:
            top[place] = top[place - 1]
            place -= 1
        top[place] = amounts[at]
    return top[rank - 1]


@compiled
def _select(scratch: Table[float], amounts: Table[float], count: int, place: int) -> float:
    """The amount that sorting would put at this place, by Hoare's quickselect."""
    for at in range(count):
        scratch[at] = amounts[at]
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = scratch[place], low, high
        while left <= right:
            while scratch[left] < pivot:
                left += 1
            while scratch[right] > pivot:
                right -= 1
            if left <= right:
                scratch[left], scratch[right] = scratch[right], scratch[left]
                left, right = left + 1, right - 1
        low, high = left if right < place else low, right if place < left else high
    return scratch[place]


@compiled
def _append(amounts: Table[float], count: int, amount: float) -> int:
    """Add an amount, drop the oldest if there is no room, and give the new count."""
    if count == REPORTS_KEPT:
        count -= 1
        for at in range(count):
            amounts[at] = amounts[at + 1]
    amounts[count] = amount
    return count + 1


@compiled
def _sizing(s: State, task: TaskRow) -> int:
    return s.profiles[task.first_profile].sizing


@compiled
def _booked_cores(s: State, task: TaskRow) -> float:
    if task.cpu < s.needs[s.profiles[task.profile].as_requested * s.pool.resources + CPU]:
        return task.cpu // s.pool.cpu_unit / ONE
    return s.sizes[_sizing(s, task)].requested_cores


@compiled
def _booked_bytes(s: State, task: TaskRow) -> float:
    if task.memory < s.needs[s.profiles[task.profile].as_requested * s.pool.resources + MEMORY]:
        return task.memory // s.pool.memory_unit / ONE
    return s.sizes[_sizing(s, task)].requested_bytes
