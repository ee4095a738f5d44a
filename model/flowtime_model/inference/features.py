"""Which machines the actor scores, and what it sees of each.

Every time is measured from now, in units of the task's own run on the fastest machine or of the
pool's typical critical path, and on a log scale. So one set of weights serves any fleet, unit of
time and uptime. A change here needs a new `FEATURE_VERSION`, and the old one kept.
"""

import numpy as np

from flowtime_core.fleet import IDLE_SLOTS, QUEUED, SLOTS, SPEED, UTILISATION, Floats
from flowtime_core.rules import FAST_MACHINE_WEIGHT, LATENESS_WEIGHT
from flowtime_model.inference.compiled import compiled
from flowtime_model.inference.layout import (
    CANDIDATE_FEATURES,
    MAX_CANDIDATES,
    Float32s,
    Ints,
)

# The task and its surroundings: floats at these places. Work is in seconds at speed 1.
Context = tuple[float, ...]
(
    NOW,
    TOP_SPEED,
    RUNTIME,
    TAIL,
    CHILDREN,
    EARLIEST_END,
    CRITICAL_PATH,
    READY_WORK,
    UNASSIGNED_WORK,
    TYPICAL_PATH,
    WORK_RATE,
    POOL_UNASSIGNED_WORK,
    LIVE_WORKFLOWS,
    HOLD,
) = range(14)

# A graph node before it is scaled: floats at these places. Unassigned, it has no finish or speed.
NODE_STATUS, NODE_IS_OWN, NODE_RUNTIME, NODE_TAIL, NODE_FINISH, NODE_SPEED = range(6)
NODE_FIELDS = 6
BLOCKED, READY, ASSIGNED, FOCUSED = range(4)

SLACK_REGRET = 5  # the feature whose lowest value is `slack`'s choice

# What a scan learns of each tier of speeds.
_ROW, _SLACK_SCORE, _SLOTS, _IDLE, _SOONEST, _SECOND = range(6)
TIER_FIELDS = 6


def tiers_of(speeds: Floats) -> Ints:
    """Each machine's tier, fastest first: one for each speed, merged where there are many."""
    distinct, place = np.unique(-speeds, return_inverse=True)
    return (place * min(MAX_CANDIDATES, len(distinct)) // len(distinct)).astype(np.int64)


@compiled()
def _scaled(ratio: float) -> np.float32:
    return np.float32(np.log(np.float32(1.0 + min(max(ratio, 0.0), 1e6))) * np.float32(0.5))


@compiled()
def _units(context: Context) -> tuple[float, float]:
    """The task's own time and a tenth of the pool's. Neither is 0, whatever the runtimes."""
    pool_unit = max(0.1 * context[TYPICAL_PATH] / context[TOP_SPEED], 1e-30)
    return context[RUNTIME] / context[TOP_SPEED] + 0.01 * pool_unit, pool_unit


@compiled()
def describe(
    context: Context,
    table: Floats,
    tier_of: Ints,
    starts: Floats,
    tiers: Floats,
    rows: Ints,
    own: Float32s,
) -> int:
    """Fill `rows` with each tier's best machine by `slack`, and `own` with their features.

    Gives how many there are. `table` is the fleet's, and `tiers` is scratch space.
    """
    best = np.inf
    for row in range(len(starts)):
        best = min(best, starts[row] + context[RUNTIME] / table[SPEED, row])
    end = max(context[EARLIEST_END], best + context[TAIL] / context[TOP_SPEED])
    lowest_score = _scan_tiers(context, table, tier_of, starts, best, end, tiers)
    _describe_shared(context, table, starts, best, end, own)

    count, faster_idle, faster_soonest = 0, 0.0, np.inf
    for tier in range(MAX_CANDIDATES):
        row = int(tiers[tier, _ROW])
        if row < 0:
            continue
        rows[count] = row
        _describe_machine(context, table, row, starts[row], best, end, own, count)
        unit, pool_unit = _units(context)
        # What the next task in need of such a machine finds, if this one takes it.
        finish = starts[row] + context[RUNTIME] / table[SPEED, row]
        next_start = min(faster_soonest, tiers[tier, _SECOND], finish)
        faster_idle += tiers[tier, _IDLE]
        own[count, SLACK_REGRET] = _scaled(10 * (tiers[tier, _SLACK_SCORE] - lowest_score) / unit)
        own[count, 13] = tiers[tier, _IDLE] / tiers[tier, _SLOTS]
        own[count, 14] = _scaled(min(faster_idle, 32.0))
        own[count, 15] = _scaled((next_start - context[NOW]) / pool_unit)
        faster_soonest = min(faster_soonest, tiers[tier, _SOONEST])
        for feature in range(CANDIDATE_FEATURES, own.shape[1]):
            own[count, feature] = own[0, feature]
        count += 1
    return count


@compiled()
def _scan_tiers(
    context: Context,
    table: Floats,
    tier_of: Ints,
    starts: Floats,
    best: float,
    end: float,
    tiers: Floats,
) -> float:
    for tier in range(MAX_CANDIDATES):
        tiers[tier, _ROW], tiers[tier, _SLOTS], tiers[tier, _IDLE] = -1.0, 0.0, 0.0
        tiers[tier, _SLACK_SCORE] = tiers[tier, _SOONEST] = tiers[tier, _SECOND] = np.inf
    tail, lowest = context[TAIL] / context[TOP_SPEED], np.inf
    for row in range(len(starts)):
        start, tier = starts[row], tier_of[row]
        if start == np.inf:
            continue
        run, share = context[RUNTIME] / table[SPEED, row], table[SPEED, row] / context[TOP_SPEED]
        score = max(start + run + tail - end, 0.0) + LATENESS_WEIGHT * (start + run - best)
        score += FAST_MACHINE_WEIGHT * run * (share * share)
        if score < tiers[tier, _SLACK_SCORE]:
            tiers[tier, _ROW], tiers[tier, _SLACK_SCORE] = row, score
            lowest = min(lowest, score)
        tiers[tier, _SLOTS] += table[SLOTS, row]
        tiers[tier, _IDLE] += table[IDLE_SLOTS, row]
        later = start if table[IDLE_SLOTS, row] > 1 else max(start, tiers[tier, _SOONEST])
        tiers[tier, _SECOND] = min(tiers[tier, _SECOND], later)
        tiers[tier, _SOONEST] = min(tiers[tier, _SOONEST], start)
    return lowest


@compiled()
def _describe_machine(
    context: Context,
    table: Floats,
    row: int,
    start: float,
    best: float,
    end: float,
    own: Float32s,
    at: int,
) -> None:
    unit, pool_unit = _units(context)
    wait, run = start - context[NOW], context[RUNTIME] / table[SPEED, row]
    tail = context[TAIL] / context[TOP_SPEED]
    delay = start + run + tail - end  # where negative, the slack left over
    own[at, 0] = _scaled(wait / unit)
    own[at, 1] = table[SPEED, row] / context[TOP_SPEED]
    own[at, 2] = _scaled((start + run - best) / unit)
    own[at, 3] = _scaled(delay / unit)
    own[at, 4] = _scaled(-delay / unit) * 0.5
    own[at, 6] = _scaled(4 * (start + run - best) / (max(end - tail - best, 0.0) + unit))
    own[at, 7] = _scaled(wait / pool_unit)
    own[at, 8] = _scaled(run / pool_unit)
    own[at, 9] = _scaled(delay / pool_unit)
    own[at, 10] = 1.0 if table[IDLE_SLOTS, row] else 0.0
    own[at, 11] = _scaled(min(table[QUEUED, row] / table[SLOTS, row], 16.0))
    own[at, 12] = table[UTILISATION, row]


@compiled()
def _describe_shared(
    context: Context, table: Floats, starts: Floats, best: float, end: float, own: Float32s
) -> None:
    """What is the same for every candidate, written to the first one's row."""
    whole_capacity = capacity = idle_capacity = backlog = slots = 0.0
    for row in range(len(starts)):
        power = table[SPEED, row] * table[SLOTS, row]
        whole_capacity += power
        if starts[row] < np.inf:
            capacity += power
            slots += table[SLOTS, row]
            idle_capacity += table[SPEED, row] * table[IDLE_SLOTS, row]
            backlog += power * (starts[row] - context[NOW])
    unit, pool_unit = _units(context)
    top, at = context[TOP_SPEED], CANDIDATE_FEATURES
    siblings = context[READY_WORK] - context[RUNTIME]
    own[0, at] = _scaled(context[RUNTIME] / top / pool_unit)
    own[0, at + 1] = _scaled(context[TAIL] / top / pool_unit)
    own[0, at + 2] = _scaled((end - best - context[TAIL] / top) / pool_unit)
    own[0, at + 3] = _scaled(siblings / top / unit) * 0.5
    own[0, at + 4] = _scaled(10 * siblings / capacity / pool_unit)
    own[0, at + 5] = _scaled(min(context[CHILDREN], 32.0))
    own[0, at + 6] = _scaled(context[CRITICAL_PATH] / top / pool_unit)
    own[0, at + 7] = _scaled(10 * context[UNASSIGNED_WORK] / capacity / pool_unit)
    own[0, at + 8] = min(context[WORK_RATE] / whole_capacity, 1.5)
    own[0, at + 9] = idle_capacity / capacity
    own[0, at + 10] = _scaled(backlog / capacity / pool_unit)
    own[0, at + 11] = _scaled(context[POOL_UNASSIGNED_WORK] / whole_capacity / pool_unit)
    own[0, at + 12] = _scaled(min(8 * context[LIVE_WORKFLOWS] / slots, 64.0))
    own[0, at + 13] = _scaled(min(slots, 256.0)) * 0.5
    own[0, at + 14] = capacity / slots / top
    own[0, at + 15] = context[HOLD]


@compiled()
def describe_nodes(
    context: Context,
    table: Floats,
    starts: Floats,
    rows: Ints,
    count: int,
    others: Floats,
    other_count: int,
    nodes: Float32s,
) -> None:
    """Fill `nodes` with the focused task on each of `count` candidates, and then the others."""
    for at in range(count):
        speed = table[SPEED, rows[at]]
        finish = starts[rows[at]] + context[RUNTIME] / speed
        node = (float(FOCUSED), 1.0, context[RUNTIME], context[TAIL], finish, speed)
        _describe_node(context, node, nodes, at)
    for other in range(other_count):
        at = other * NODE_FIELDS
        node = (
            others[at],
            others[at + 1],
            others[at + 2],
            others[at + 3],
            others[at + 4],
            others[at + 5],
        )
        _describe_node(context, node, nodes, count + other)


@compiled()
def _describe_node(context: Context, node: tuple[float, ...], nodes: Float32s, at: int) -> None:
    unit, top = _units(context)[0], context[TOP_SPEED]
    nodes[at, 0] = node[NODE_STATUS] == FOCUSED
    nodes[at, 1] = node[NODE_STATUS] == ASSIGNED
    nodes[at, 2] = node[NODE_STATUS] == READY
    nodes[at, 3] = node[NODE_IS_OWN]
    nodes[at, 4] = _scaled(node[NODE_RUNTIME] / top / unit) * 0.5
    nodes[at, 5] = _scaled(node[NODE_TAIL] / top / unit) * 0.5
    nodes[at, 6] = _scaled((node[NODE_FINISH] - context[NOW]) / unit) * 0.5
    nodes[at, 7] = min(node[NODE_SPEED] / top, 1.0)
