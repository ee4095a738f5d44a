"""The actor's input for one decision, read from the live pool. Serving and training share it.

A candidate's graph is every unfinished task, with edges both ways between parent and child and
between neighbours in a machine's queue, and the focused task added to the candidate's queue. Two
GAT layers see two hops, so only those are built: see `kernel` for how they are laid out.
"""

import struct
from weakref import WeakKeyDictionary

import numpy as np
from msgspec import Struct

from flowtime_core.fleet import Fleet
from flowtime_core.machine import Machine
from flowtime_core.policy import Focus
from flowtime_core.records import Assignment, Workflow
from flowtime_model.inference import features
from flowtime_model.inference.features import NODE_FIELDS, Context
from flowtime_model.inference.layout import (
    MAX_CANDIDATES,
    NEIGHBOURS,
    NODE_FEATURES,
    OWN_FEATURES,
    Float32s,
    Ints,
)

_BLOCKED, _READY, _ASSIGNED = map(float, (features.BLOCKED, features.READY, features.ASSIGNED))
_TIERS: WeakKeyDictionary[Fleet, Ints] = WeakKeyDictionary()


class Observation(Struct, frozen=True):
    rows: list[int]  # the candidates, as rows of the fleet
    own: Float32s  # one row of features for each candidate
    nodes: Float32s
    bounds: Ints


def observe(focus: Focus, neighbours: int = NEIGHBOURS) -> Observation:
    """`neighbours` caps each node's parents and its children, by rank. At 0 there are no edges."""
    fleet, context = focus.fleet, context_of(focus)
    tier_of = _TIERS.get(fleet)
    if tier_of is None:
        tier_of = _TIERS[fleet] = features.tiers_of(fleet.speeds)
    tiers = np.empty((MAX_CANDIDATES, features.TIER_FIELDS))
    rows = np.empty(MAX_CANDIDATES, np.int64)
    own = np.empty((MAX_CANDIDATES, OWN_FEATURES), np.float32)
    count = features.describe(context, fleet.table, tier_of, focus.starts, tiers, rows, own)
    candidates: list[int] = rows.tolist()[:count]

    fields, bounds = _branches(focus, candidates, neighbours)
    others = np.frombuffer(struct.pack(f"{len(fields)}d", *fields))
    nodes = np.empty((count + bounds[-1], NODE_FEATURES), np.float32)
    features.describe_nodes(
        context, fleet.table, focus.starts, rows, count, others, bounds[-1], nodes
    )
    return Observation(candidates, own[:count], nodes, np.array(bounds))


def context_of(focus: Focus) -> Context:
    pool, workflow, top = focus.pool, focus.workflow, focus.fleet.top_speed
    shape, traffic = workflow.shape, pool.traffic
    return (
        pool.now,
        top,
        focus.runtime,
        shape.tails[focus.task],
        float(len(shape.children[focus.task])),
        workflow.earliest_end(top),
        shape.critical_path,
        workflow.ready_work,
        workflow.unassigned_work,
        traffic.critical_path,
        traffic.work_rate,
        pool.unassigned_work,
        float(len(pool.workflows)),
        1.0 if pool.settings.dispatch == "hold" else 0.0,
    )


def _branches(focus: Focus, rows: list[int], cap: int) -> tuple[list[float], list[int]]:
    workflow, task, shape = focus.workflow, focus.task, focus.workflow.shape
    fields: list[float] = []
    bounds = [0]
    for child in shape.children[task][:cap]:
        if workflow.states[child] == "blocked":
            near = (child, *shape.parents[child][:cap], *shape.children[child][:cap])
            add_tasks(fields, workflow, near, 1.0, task)
            bounds.append(len(fields) // NODE_FIELDS)
    machines = focus.fleet.machines
    for row in rows:
        if cap and machines[row].occupants:
            _add_queue_end(fields, focus, machines[row], cap)
        bounds.append(len(fields) // NODE_FIELDS)
    return fields, bounds


def _add_queue_end(fields: list[float], focus: Focus, machine: Machine, cap: int) -> None:
    queue = machine.occupants[-2:] + machine.waiting[-2:]
    last = queue[-1]
    owner = add_assignment(fields, focus, last)
    if len(queue) > 1:
        add_assignment(fields, focus, queue[-2])
    if owner is not None:
        is_own = 1.0 if owner is focus.workflow else 0.0
        add_tasks(fields, owner, owner.shape.children[last.index][:cap], is_own, -1)


def add_assignment(fields: list[float], focus: Focus, open: Assignment) -> Workflow | None:
    """Add an open assignment's node, and give its workflow unless that has ended."""
    owner = None if open.state == "cancelled" else focus.pool.workflows[open.workflow]
    tail = 0.0 if owner is None else owner.shape.tails[open.index]
    is_own = 1.0 if owner is focus.workflow else 0.0
    fields += (_ASSIGNED, is_own, open.runtime, tail, open.expected_finish, open.speed)
    return owner


def add_tasks(
    fields: list[float], workflow: Workflow, tasks: tuple[int, ...], is_own: float, but: int
) -> None:
    """Add a node for each of these tasks that has not ended, `but` one."""
    states, runtimes, tails = workflow.states, workflow.shape.runtimes, workflow.shape.tails
    for task in tasks:
        state = states[task]
        if state == "blocked":
            fields += (_BLOCKED, is_own, runtimes[task], tails[task], 0.0, 0.0)
        elif state == "ready":
            if task != but:
                fields += (_READY, is_own, runtimes[task], tails[task], 0.0, 0.0)
        elif state == "assigned" or state == "running":
            on = workflow.attempts[task][-1]
            fields += (_ASSIGNED, is_own, on.runtime, tails[task], on.expected_finish, on.speed)
