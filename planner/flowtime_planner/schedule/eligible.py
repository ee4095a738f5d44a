"""Finds which machines a task may use in this call, and whether any could take it now.

Sets of machines are bit sets. `allow` fills `s.allowed` from the task's profile, and preferences
then narrow it. A call ends early once no profile of a ready task is schedulable.
"""

from math import inf

from flowtime_planner.schedule import bundles, timelines
from flowtime_planner.tables.bits import set_bit
from flowtime_planner.tables.compiler import compiled, trailing_zeros
from flowtime_planner.tables.rows import Table
from flowtime_planner.tables.state import NONE, MachineRow, ProfileRow, State, TaskRow

_LARGEST = 2**62
_ROUNDING = 1.000001

# These are the tests that `_prefer_safer` can put to a machine.
_STEADY = 0  # it has stayed up since the task was first tried
_UNLIKE = 1  # it differs from the machines that the task has left
_PROVEN = 2  # its last task succeeded
_SLOWER = 3  # it is no faster than the mean


@compiled
def start_call(s: State) -> None:
    """Find the machines with room, and the profiles of ready tasks that they could take."""
    pool, call = s.pool, s.call
    call.version += 1
    if pool.has_capacities:
        _find_least_need(s)
    for word in range(pool.words):
        s.with_room[word] = s.reservable[word] = s.up[word]
    if pool.bundles:
        bundles.start_call(s)
        _find_room_by_bundles(s)
    elif pool.hold:
        for row in range(pool.machines):
            if not _has_room(s, s.machines[row], row):
                set_bit(s.with_room, row, False)
    if pool.has_failures:
        for row in range(pool.machines):
            _refresh_health(s, s.machines[row], row)
    call.schedulable = 0
    for at in range(pool.profiles):
        if s.profiles[at].ready:
            call.schedulable += 1
            s.profiles[at].may_wait, s.masks[s.profiles[at].mask].decided = True, 0
            refresh_profile(s, at)


@compiled
def refresh_machine(s: State, row: int) -> None:
    """Update the sets of machines after this one was given a task or reserved."""
    if s.pool.has_failures:
        _refresh_health(s, s.machines[row], row)
    if s.pool.bundles:
        bundles.refresh_machine(s, row)
    if s.pool.hold:
        s.call.version += 1
        if not _has_room(s, s.machines[row], row):
            set_bit(s.with_room, row, False)


@compiled
def refresh_profile(s: State, at: int) -> None:
    """Find the most work, at speed 1, that such a task could start now. -1 means none at all."""
    pool, profile = s.pool, s.profiles[at]
    longest, need = -1.0, s.needs[at * pool.resources :]
    allow(s, profile)
    for part in range(pool.bundles or pool.words):
        word = s.bundles[part].word if pool.bundles else part
        rows = s.allowed[word] & s.with_room[word]
        if pool.bundles and rows:
            rows &= s.bundles[part].members if bundles.may_fit(s, part, need) else 0
        while rows and longest < inf:
            row = 64 * word + trailing_zeros(rows)
            rows &= rows - 1
            machine = s.machines[row]
            seconds = timelines.longest_now(s, row, at) if machine.has_capacity else inf
            if seconds >= 0:
                longest = max(longest, seconds * machine.speed * _ROUNDING)
        if longest == inf:
            break
    profile.longest, profile.checked = longest, s.call.version
    if longest < 0:
        s.call.schedulable -= 1


@compiled
def add_with_room(s: State, at: int, machines: Table[int]) -> None:
    """Add every machine that could start such a task now, even if it is set aside."""
    members = s.mask_bits[s.profiles[at].mask * s.pool.words :]
    for word in range(s.pool.words):
        rows = members[word] & s.with_room[word] & ~machines[word]
        while rows:
            row = 64 * word + trailing_zeros(rows)
            rows &= rows - 1
            if not s.machines[row].has_capacity or timelines.longest_now(s, row, at) >= 0:
                set_bit(machines, row, True)


@compiled
def mark_unschedulable(s: State, profile: ProfileRow) -> None:
    """Place no more tasks of this profile in this call."""
    if profile.longest >= 0:
        profile.longest = -1.0
        s.call.schedulable -= 1


@compiled
def allow(s: State, profile: ProfileRow) -> None:
    """Set `s.allowed`. A machine that is set aside is in it only if there is no other."""
    members = s.mask_bits[profile.mask * s.pool.words :]
    for word in range(s.pool.words):
        s.allowed[word] = members[word] & s.named[word] if s.call.is_restricted else members[word]
    if s.pool.has_failures:
        prefer(s, s.not_set_aside)


@compiled
def avoid_failures(s: State, task: TaskRow) -> None:
    """Keep a retried task off the machines that it left. The core's `waiting` says for how long."""
    pool, avoided = s.pool, s.avoided[task.avoided :]
    if pool.now < task.declined_until:
        _leave_out(s.allowed, avoided, task.declined_count)
    if pool.hold and pool.now >= task.avoids_until:
        return
    left = avoided[task.declined_count :]
    for count in (task.avoided_count - task.declined_count, 1):  # avoid all, or else the last
        for word in range(pool.words):
            s.narrowed[word] = -1
        _leave_out(s.narrowed, left, min(count, task.avoided_count - task.declined_count))
        if prefer(s, s.narrowed):
            break
    if pool.has_failures:
        prefer(s, s.last_succeeded)
    if task.avoided_count - task.declined_count > 1:
        _prefer_safer(s, task, left)


@compiled
def _prefer_safer(s: State, task: TaskRow, left: Table[int]) -> None:
    """After two bad machines, the policy's next choice may share their fault, so prefer others."""
    for test in (_STEADY, _UNLIKE, _PROVEN, _SLOWER):
        for word in range(s.pool.words):
            s.narrowed[word], rows = 0, s.allowed[word] & s.with_room[word]
            while rows:
                row = 64 * word + trailing_zeros(rows)
                rows &= rows - 1
                if _passes(s, task, left, s.machines[row], test):
                    set_bit(s.narrowed, row, True)
        if prefer(s, s.narrowed) and test == _PROVEN:
            return


@compiled
def _passes(s: State, task: TaskRow, left: Table[int], machine: MachineRow, test: int) -> bool:
    if test == _STEADY:
        return machine.up_from <= task.first_tried
    if test == _PROVEN:
        return machine.idle_since > 0 and not machine.has_failed
    if test == _SLOWER:
        return machine.speed * s.pool.up <= s.pool.speeds
    for at in range(task.avoided_count - task.declined_count):
        if left[at] != NONE:
            other = s.machines[left[at]]
            is_alike = other.kind == machine.kind and other.price == machine.price
            if is_alike and other.speed == machine.speed:
                return False
    return True


@compiled
def _leave_out(machines: Table[int], rows: Table[int], count: int) -> None:
    for at in range(count):
        if rows[at] != NONE:
            set_bit(machines, rows[at], False)


@compiled
def prefer(s: State, preferred: Table[int]) -> bool:
    """Narrow `s.allowed` to these machines unless that leaves none, and return whether it did."""
    found = allows_any(s, preferred)
    if found:
        for word in range(s.pool.words):
            s.allowed[word] &= preferred[word]
    return found


@compiled
def _refresh_health(s: State, machine: MachineRow, row: int) -> None:
    """A machine that is set aside becomes usable again at the time of its trial."""
    set_bit(s.not_set_aside, row, s.pool.now >= machine.trial_at)
    set_bit(s.last_succeeded, row, not machine.has_failed)


@compiled
def allows_any(s: State, machines: Table[int]) -> bool:
    found = 0
    for word in range(s.pool.words):
        found |= s.allowed[word] & machines[word]
    return found != 0


@compiled
def _find_room_by_bundles(s: State) -> None:
    for at in range(s.pool.bundles):
        word, rows = s.bundles[at].word, s.bundles[at].members
        if not bundles.may_fit(s, at, s.least_need):
            s.with_room[word] &= ~rows
        elif not bundles.all_fit(s, at, s.least_need):
            while rows:
                row = 64 * word + trailing_zeros(rows)
                rows &= rows - 1
                set_bit(s.with_room, row, _has_room(s, s.machines[row], row))


@compiled
def _has_room(s: State, machine: MachineRow, row: int) -> bool:
    if not machine.has_capacity:
        return machine.occupants < machine.slots
    return timelines.fits(s.least_need, 0, s.free[row * s.pool.resources :], s.pool.resources)


@compiled
def _find_least_need(s: State) -> None:
    count = s.pool.resources
    for resource in range(count):
        s.least_need[resource] = _LARGEST
    for at in range(s.pool.profiles):
        if s.profiles[at].ready:
            for resource in range(count):
                s.least_need[resource] = min(s.least_need[resource], s.needs[at * count + resource])
