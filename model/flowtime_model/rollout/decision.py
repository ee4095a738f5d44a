"""One decision in the compiled rollout. It gathers what `observation` does, from the arrays."""

from typing import NamedTuple

import numpy as np

from flowtime_core.fleet import SPEED, Floats
from flowtime_model.inference import features, kernel, layout
from flowtime_model.inference.compiled import compiled
from flowtime_model.inference.features import ASSIGNED, NODE_FIELDS, Context
from flowtime_model.inference.layout import MAX_CANDIDATES, Float32s, Ints
from flowtime_model.model_file import Model
from flowtime_model.rollout.world import FINISHED, NONE, World


class Brain(NamedTuple):
    """A model, and room for its sums."""

    weights: Float32s
    neighbours: int
    reads_graph: bool
    temperature: float
    chances: Floats  # one for each task when exploring, else none
    starts: Floats
    tiers: Floats
    rows: Ints
    own: Float32s
    others: Floats
    bounds: Ints
    nodes: Float32s
    no_embeddings: Float32s
    scratch: Float32s
    scores: Float32s


def build_brain(model: Model, machines: int, chances: Floats) -> Brain:
    cap = model.neighbours
    most_nodes = cap * (1 + 2 * cap) + MAX_CANDIDATES * (3 + cap)
    return Brain(
        model.weights,
        cap,
        layout.reads_graph(model.weights),
        model.temperature,
        chances,
        np.empty(machines),
        np.empty((MAX_CANDIDATES, features.TIER_FIELDS)),
        np.empty(MAX_CANDIDATES, np.int64),
        np.empty((MAX_CANDIDATES, layout.OWN_FEATURES), np.float32),
        np.empty(most_nodes * NODE_FIELDS),
        np.zeros(cap + MAX_CANDIDATES + 1, np.int64),
        np.empty((most_nodes, layout.NODE_FEATURES), np.float32),
        np.empty((0, layout.WIDTH), np.float32),
        np.empty(kernel.SCRATCH_SHAPE, np.float32),
        np.empty(MAX_CANDIDATES, np.float32),
    )


@compiled()
def choose(world: World, brain: Brain, context: Context, number: int) -> int:
    """The machine for this task, among those with a finite time in `brain.starts`."""
    table, rows, starts = world.table, brain.rows, brain.starts
    count = features.describe(context, table, world.tier_of, starts, brain.tiers, rows, brain.own)
    if brain.reads_graph:
        branches = _gather(world, brain, number, count)
        others = brain.bounds[branches]
        features.describe_nodes(
            context, table, starts, rows, count, brain.others, others, brain.nodes
        )
        kernel.score_with_graph(
            brain.weights, brain.own, brain.nodes, brain.bounds, branches, count, brain.scores
        )
    else:
        kernel.score(
            brain.weights, brain.own, brain.no_embeddings, count, brain.scratch, brain.scores
        )
    picked = kernel.lowest(brain.scores, count)
    if picked < 0:
        for candidate in range(count):
            brain.scores[candidate] = brain.own[candidate, features.SLACK_REGRET]
        picked = kernel.lowest(brain.scores, count)
    elif len(brain.chances):
        picked = kernel.draw(brain.scores, count, brain.temperature, brain.chances[number])[0]
    return int(rows[picked])


@compiled()
def _gather(world: World, brain: Brain, number: int, count: int) -> int:
    """Fill the brain's `others` and `bounds`, and give the number of branches."""
    task, cap = world.tasks[number], brain.neighbours
    workflow = world.workflows[task.workflow]
    size = branches = 0
    for link in range(min(cap, task.child_count)):
        head = workflow.first + world.links[workflow.links + task.children + link]
        child = world.tasks[head]
        size = _add_node(world, brain, number, head, size)
        size = _add_linked(world, brain, number, head, child.parents, child.parent_count, size)
        size = _add_linked(world, brain, number, head, child.children, child.child_count, size)
        branches += 1
        brain.bounds[branches] = size
    for candidate in range(count):
        head = world.hosts[brain.rows[candidate]].last
        if cap and head != NONE:
            last = world.tasks[head]
            size = _add_node(world, brain, number, head, size)
            if last.before != NONE:
                size = _add_node(world, brain, number, last.before, size)
            size = _add_linked(world, brain, number, head, last.children, last.child_count, size)
        branches += 1
        brain.bounds[branches] = size
    return branches


@compiled()
def _add_linked(
    world: World, brain: Brain, focused: int, head: int, first: int, count: int, size: int
) -> int:
    workflow = world.workflows[world.tasks[head].workflow]
    for link in range(first, first + min(brain.neighbours, count)):
        near = workflow.first + world.links[workflow.links + link]
        if near != focused and world.tasks[near].status != FINISHED:
            size = _add_node(world, brain, focused, near, size)
    return size


@compiled()
def _add_node(world: World, brain: Brain, focused: int, number: int, size: int) -> int:
    task, node, at = world.tasks[number], brain.others, size * NODE_FIELDS
    node[at + features.NODE_STATUS] = task.status
    node[at + features.NODE_IS_OWN] = task.workflow == world.tasks[focused].workflow
    node[at + features.NODE_RUNTIME] = task.runtime
    node[at + features.NODE_TAIL] = task.tail
    node[at + features.NODE_FINISH] = task.expected_finish
    speed = world.table[SPEED, task.host] if task.status == ASSIGNED else 0.0
    node[at + features.NODE_SPEED] = speed
    return size + 1
