"""The candidates' graphs, as `s.nodes` and `s.bounds`: see `kernel` for how they are laid out.

A candidate's graph is every unfinished task, with edges both ways between parent and child and
between neighbours in a machine's queue, and the focused task added to the candidate's queue. Two
GAT layers see two hops, so only those are built, with the first `neighbours` of each kind by rank.

Where data has to move, a child's finished parents are in it too, each node has the bytes on its
edge, and the kernel marks those that are on the candidate machine.
"""

from math import isnan, log1p

import numpy as np

from flowtime_planner.actor.features import scaled, signal_of, spread_of, units
from flowtime_planner.actor.layout import NodeFeatures
from flowtime_planner.schedule import cost
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import ASSIGNED, BLOCKED, ENDED, NONE, READY, State, TaskRow


@compiled
def gather(s: State, task: TaskRow) -> None:
    count, cap, first = s.call.candidates, s.policy.neighbours, s.workflows[task.workflow].first
    for c in range(count):
        offer, node = s.offers[s.candidates[c]], s.nodes[c]
        node.is_focus = node.is_own = np.float32(1.0)
        node.is_assigned = node.is_ready = node.is_finished = np.float32(0.0)
        node.edge_bytes = node.is_here = np.float32(0.0)
        s.hosts[c] = NONE
        speed = s.machines[offer.machine].speed
        _describe(s, node, s.call.runtime, task.tail, offer.finish, speed)
        _describe_guess(s, node, task)
    size, branches = count, 0
    for link in range(task.links, task.links + min(cap, task.child_count)):
        head = first + s.links[link].target
        child = s.tasks[head]
        if child.status == BLOCKED:
            size = _add(s, head, size)
            if s.pool.has_bandwidths:
                _mark_edge(s, size - 1, cost.edge_bytes(s.links[link], task))
                size = _add_with_data(s, child, size)
            else:
                size = _add_linked(s, child, child.child_count, child.parent_count, size)
            size = _add_linked(s, child, 0, child.child_count, size)
            branches += 1
            s.bounds[branches] = size - count
    for c in range(count):
        machine = s.machines[s.offers[s.candidates[c]].machine]
        if cap and machine.occupants:
            head = machine.last_queued if machine.queued else machine.last_occupant
            second = machine.last_occupant if machine.queued == 1 else s.tasks[head].before
            size = _add(s, head, size)
            if second != NONE:
                size = _add(s, second, size)
            size = _add_linked(s, s.tasks[head], 0, s.tasks[head].child_count, size)
        branches += 1
        s.bounds[branches] = size - count
    s.call.branches = branches


@compiled
def _add_linked(s: State, task: TaskRow, skipped: int, count: int, size: int) -> int:
    links, first = s.links[task.links + skipped :], s.workflows[task.workflow].first
    for link in range(min(s.policy.neighbours, count)):
        near = first + links[link].target
        if near != s.call.task and s.tasks[near].status != ENDED:
            size = _add(s, near, size)
    return size


@compiled
def _add_with_data(s: State, child: TaskRow, size: int) -> int:
    """Add the child's other parents, with their edges' bytes and their machines."""
    links, first = s.links[child.links + child.child_count :], s.workflows[child.workflow].first
    for link in range(min(s.policy.neighbours, child.parent_count)):
        near = first + links[link].target
        amount = cost.edge_bytes(links[link], s.tasks[near])
        if near != s.call.task and (amount or s.tasks[near].status != ENDED):
            size = _add(s, near, size)
            _mark_edge(s, size - 1, amount)
            s.hosts[size - 1] = s.tasks[near].machine
    return size


@compiled
def _mark_edge(s: State, node: int, amount: float) -> None:
    bandwidth = s.machines[s.offers[s.call.choice].machine].bandwidth
    s.nodes[node].edge_bytes = scaled(amount / bandwidth / units(s)[0])


@compiled
def _add(s: State, row: int, size: int) -> int:
    task, node = s.tasks[row], s.nodes[size]
    node.is_focus = node.edge_bytes = node.is_here = np.float32(0.0)
    node.is_finished, s.hosts[size] = np.float32(task.status == ENDED), NONE
    node.is_assigned = np.float32(task.status == ASSIGNED)
    node.is_ready = np.float32(task.status == READY)
    node.is_own = np.float32(task.workflow == s.tasks[s.call.task].workflow)
    if task.status == ASSIGNED:
        _describe(s, node, task.estimate, task.tail, task.expected_finish, task.speed)
    elif task.status == ENDED:
        _describe(s, node, 0.0, 0.0, 0.0, 0.0)
    else:
        _describe(s, node, task.runtime, task.tail, 0.0, 0.0)
    _describe_guess(s, node, task)
    return size + 1


@compiled
def _describe_guess(s: State, node: NodeFeatures, task: TaskRow) -> None:
    """What is known of a task with no given runtime, beyond its estimate."""
    node.signal = node.surprise = node.spread = np.float32(0.0)
    if not isnan(task.given) or task.status == ENDED:
        return
    trend, run = s.trends[task.type], task.runtime
    if task.status != BLOCKED:
        node.signal, run = signal_of(task), cost.estimate(s, task)
    if task.status == ASSIGNED:
        overrun = max(s.pool.now - task.due, 0.0) if task.is_running else 0.0
        run = task.estimate + overrun * task.speed
    if trend.high > trend.low:
        node.surprise = np.float32(0.5 * min(max(log1p(run) - trend.log_mean, -4.0), 4.0))
    node.spread = spread_of(s, task)


@compiled
def _describe(
    s: State, node: NodeFeatures, runtime: float, tail: float, finish: float, speed: float
) -> None:
    unit, top = units(s)[0], s.pool.top_speed
    node.runtime = np.float32(scaled(runtime / top / unit) * 0.5)
    node.tail = np.float32(scaled(tail / top / unit) * 0.5)
    node.finish = np.float32(scaled((finish - s.pool.now) / unit) * 0.5)
    node.speed = np.float32(min(speed / top, 1.0))
