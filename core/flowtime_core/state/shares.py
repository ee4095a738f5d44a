"""Remembers how much of the pool each group has used lately.

The planner orders groups by these records, and its `schedule.shares` repeats the same sums.
"""

from math import expm1

from msgspec.structs import replace

from flowtime_core.records.attempt import OBSERVED, Assignment
from flowtime_core.records.statistics import GroupUse
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events
from flowtime_core.state.journal import Journal
from flowtime_core.state.pool import Pool

WHOLE = 2**40  # the weight of the whole pool, as in the planner's `cost`
MOST_RESTING = 1000  # groups with no live workflow that are remembered


def charge(
    pool: Pool, workflow: Workflow, attempt: Assignment, event: events.Assigned, undo: Journal
) -> None:
    """Count a new attempt towards its group's use, from now until `release`."""
    weight = _observed_weight(pool, workflow, attempt) if event.policy == OBSERVED else event.weight
    if not weight:
        return
    attempt.weight = weight
    if workflow.group not in pool.group_use:
        _forget_resting(pool, undo)
    use = _faded(pool, workflow.group)
    used = max(use.used, event.least_used)
    _put(pool, workflow.group, GroupUse(used, used, use.held + weight, pool.now), undo)


def release(pool: Pool, group: str, attempt: Assignment, undo: Journal) -> None:
    use = _faded(pool, group)
    _put(pool, group, replace(use, held=use.held - attempt.weight), undo)
    undo.set(attempt, "weight", 0)


def _observed_weight(pool: Pool, workflow: Workflow, attempt: Assignment) -> int:
    """The planner did not weigh this attempt, so its machine is taken to be of average size."""
    settings = pool.settings
    is_alone = not workflow.group and len(pool.group_sizes) == 1
    if is_alone or not settings.share_memory or settings.dispatch != "hold":
        return 0
    share = pool.machines[attempt.machine].spec.share_of(attempt.resources)
    return int(WHOLE * share / (pool.fleet.up.bit_count() or 1))


def _faded(pool: Pool, group: str) -> GroupUse:
    use, memory = pool.group_use.get(group) or GroupUse(at=pool.now), pool.settings.share_memory
    gone = -expm1((use.at - pool.now) / memory) if memory else 1.0
    used = use.used + (use.held / WHOLE * memory - use.used) * gone
    return GroupUse(used, use.used_when_served * (1 - gone), use.held, pool.now)


def _put(pool: Pool, group: str, use: GroupUse, undo: Journal) -> None:
    undo.put(pool.group_use, group, use)
    undo.now_and_on_undo(pool.touch_group, group)


def _forget_resting(pool: Pool, undo: Journal) -> None:
    """Half are forgotten at once, so that the sorting is rare."""
    if len(pool.group_use) < MOST_RESTING + len(pool.group_sizes):
        return
    resting = [(use.at, name) for name, use in pool.group_use.items()]
    resting = sorted(one for one in resting if one[1] not in pool.group_sizes)
    for _, group in resting[: -MOST_RESTING // 2]:
        undo.pop(pool.group_use, group)
        undo.now_and_on_undo(pool.touch_group, group)
