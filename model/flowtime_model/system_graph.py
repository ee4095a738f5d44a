"""The critic's input: a played pool's unfinished tasks as one graph, and sums over all of them.

Edges run both ways between parent and child, and between neighbours on a machine. A pool with more
tasks than the cap is seen outwards from the ends of its queues, so the sums say what that cannot.
Times are in units of the pool's typical critical path on its fastest machine.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowtime_planner.actor.features import scaled
from flowtime_planner.schedule import offers
from flowtime_planner.schedule.cost import WHOLE, duration
from flowtime_planner.tables.compiler import compile_entries, compiled, entry
from flowtime_planner.tables.rows import Float32s, Ints
from flowtime_planner.tables.state import ASSIGNED, BLOCKED, ENDED, NONE, READY, State, WorkflowRow

MAX_NODES = 256  # self-attention is quadratic
NODES = 48  # the usual cap
NODE_FEATURES = 8
AMOUNTS = 9  # the summary starts with these: what the pool still has to get through
SUMMARY_FEATURES = 2 * AMOUNTS + 6

_EDGES_A_NODE = 4


class SystemGraph(NamedTuple):
    nodes: Float32s  # the first stands for the pool, so that there always is one
    edges: NDArray[np.int64]  # one row for each pair of neighbours
    summary: Float32s


def system_graph(s: State, at: float, max_nodes: int = NODES) -> SystemGraph:
    """At a time from the state's last event to its next."""
    nodes = np.zeros(max_nodes * NODE_FEATURES, np.float32)
    edges = np.empty(2 * _EDGES_A_NODE * max_nodes, np.int64)
    summary = np.zeros(SUMMARY_FEATURES, np.float32)
    size, pairs = _describe(s, at, nodes, edges, summary)
    return SystemGraph(
        nodes.reshape(-1, NODE_FEATURES)[:size], edges.reshape(-1, 2)[:pairs], summary
    )


@entry
def time_unit(s: State) -> float:
    return max(s.pool.typical_path / s.pool.top_speed, 1e-30)


@compiled
def soonest_end(s: State, workflow: WorkflowRow, at: float) -> float:
    """The earliest that a workflow can end, given that its ready tasks have not begun."""
    longest = 0.0
    for row in range(workflow.first, workflow.first + workflow.task_count * (workflow.ready > 0)):
        if s.tasks[row].status == READY:
            longest = max(longest, s.tasks[row].runtime + s.tasks[row].tail)
    return max(offers.earliest_end(s, workflow), at + longest / s.pool.top_speed)


@entry
def _describe(
    s: State, at: float, nodes: Float32s, edges: Ints, summary: Float32s
) -> tuple[int, int]:
    _summarise(s, at, summary)
    rows = _gather(s, len(nodes) // NODE_FEATURES)
    unit, top, pairs = time_unit(s), s.pool.top_speed, 0
    nodes[0] = 1.0
    for place in range(1, len(rows)):
        task, node = s.tasks[rows[place]], nodes[place * NODE_FEATURES :]
        workflow, is_assigned = s.workflows[task.workflow], task.status == ASSIGNED
        node[1], node[2] = is_assigned, task.status == READY
        node[3], node[4] = scaled(10 * task.runtime / top / unit), scaled(task.tail / top / unit)
        node[5] = scaled((offers.earliest_end(s, workflow) - at) / unit)
        if is_assigned:
            node[6], node[7] = scaled((task.expected_finish - at) / unit), task.speed / top
        for link in range(-is_assigned, min(task.child_count, len(rows))):
            near = task.before if link < 0 else workflow.first + s.links[task.links + link].target
            if near != NONE and near in rows and 2 * pairs < len(edges):
                edges[2 * pairs], edges[2 * pairs + 1] = place, rows.index(near)
                pairs += 1
    return len(rows), pairs


@compiled
def _gather(s: State, cap: int) -> list[int]:
    """Each machine's last task, then their neighbours breadth first, and then any others."""
    rows = [NONE]
    for row in range(s.pool.machines):
        machine = s.machines[row]
        _include(s, rows, machine.last_queued if machine.queued else machine.last_occupant, cap)
    place = 1
    while place < len(rows) < cap:
        task = s.tasks[rows[place]]
        if task.status == ASSIGNED:
            _include(s, rows, task.before, cap)
        for link in range(task.links, task.links + min(task.child_count, cap)):
            _include(s, rows, s.workflows[task.workflow].first + s.links[link].target, cap)
        place += 1
    for at in range(s.pool.workflows):
        workflow = s.workflows[at]
        for row in range(workflow.task_count if workflow.is_live and len(rows) < cap else 0):
            _include(s, rows, workflow.first + row, cap)
    return rows


@compiled
def _include(s: State, rows: list[int], row: int, cap: int) -> None:
    if len(rows) < cap and row != NONE and s.tasks[row].status != ENDED and row not in rows:
        rows.append(row)


@compiled
def _summarise(s: State, at: float, summary: Float32s) -> None:
    """Work is counted as the time that the whole pool would take for it."""
    pool, unit = s.pool, time_unit(s)
    mean_speed = max(pool.speeds / max(pool.up, 1), 1e-30)
    left, paths, live = np.zeros(pool.workflows), np.zeros(pool.workflows), 0
    begun = on_fast = lasting = ready = work = 0.0
    for number in range(pool.workflows):
        workflow = s.workflows[number]
        if not workflow.is_live:
            continue
        for row in range(workflow.first, workflow.first + workflow.task_count):
            task = s.tasks[row]
            share = s.profiles[task.profile].weight / WHOLE / mean_speed / unit
            if task.status == ASSIGNED:
                seconds = max(task.due - at, 0.0) if task.is_running else duration(task, task.speed)
                held, fastness = seconds * task.speed * share, (task.speed / pool.top_speed) ** 2
                begun, on_fast = begun + held, on_fast + held * fastness
                lasting += held * fastness * min(max(task.due - at, 0.0) / unit, 4.0)
            elif task.status != ENDED:
                left[live] += task.runtime * share
                work += task.runtime
                ready += task.runtime * share * (task.status != BLOCKED)
        paths[live] = (soonest_end(s, workflow, at) - at) / unit
        live += 1
    # As if the pool were one machine that takes the workflow with the least work left first.
    waits = overruns = 0.0
    ahead = begun
    for number in np.argsort(left[:live]):
        ahead += left[number]
        waits, overruns = waits + ahead, overruns + max(ahead - paths[number], 0.0)
    crowd, unassigned = 1.0 + live, ahead - begun
    load = pool.work_rate * (unassigned * unit / work if work else 1 / max(pool.power, 1e-30))
    amounts = (1.0, unassigned, ready, begun, on_fast, lasting, paths.sum(), waits, overruns)
    for place in range(AMOUNTS):
        summary[place], summary[AMOUNTS + place] = amounts[place], scaled(4 * amounts[place])
    facts = summary[2 * AMOUNTS :]
    facts[0], facts[1], facts[2] = scaled(crowd), min(load, 1.5), mean_speed / pool.top_speed
    facts[3], facts[4], facts[5] = pool.hold, pool.has_capacities, scaled(float(pool.up))


compile_entries()
