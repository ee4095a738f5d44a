"""The actor's network in numba: the same sums as `flowtime_model.network`, which trains it.

A decision's pruned graphs share one table of nodes. The focused task comes first, once for each
candidate. Then come branches: a neighbour of the focused task, followed by its other neighbours.
Branch `b` is the rows from `bounds[b]` to `bounds[b + 1]`, counted from after the focused ones. The
first branches are the task's children, in every candidate's graph. The last are one for each
candidate, headed by the last task in its queue, and empty if it has none.
"""

import numpy as np

from flowtime_planner.actor.layout import (
    CANDIDATE_FEATURES,
    HIDDEN,
    NARROW,
    NODE_FEATURES,
    OFFSETS,
    PROJECTED,
    SHARED_FEATURES,
    WIDTH,
)
from flowtime_planner.actor.simd import clear, copy, dot, multiply_add, relu, scale_add
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.rows import Table
from flowtime_planner.tables.state import State

_SKIP, _FROM_CANDIDATE = OFFSETS["skip.weight"], OFFSETS["from_candidate.weight"]
_FROM_SHARED, _HIDDEN_BIAS = OFFSETS["from_shared.weight"], OFFSETS["from_shared.bias"]
_MIDDLE, _MIDDLE_BIAS = OFFSETS["middle.weight"], OFFSETS["middle.bias"]
_OUT, _OUT_BIAS = OFFSETS["out.weight"], OFFSETS["out.bias"]
_FROM_GRAPH = OFFSETS["from_graph.weight"]
_GAT1, _GAT1_BIAS = OFFSETS["gat1.lin.weight"], OFFSETS["gat1.bias"]
_GAT2, _GAT2_BIAS = OFFSETS["gat2.lin.weight"], OFFSETS["gat2.bias"]
# Each `att_src` is followed by its `att_dst`, so one offset finds both.
_GAT1_ATTENTION, _GAT2_ATTENTION = OFFSETS["gat1.att_src"], OFFSETS["gat2.att_src"]

_ZERO, _ONE = np.float32(0.0), np.float32(1.0)
_ATTENTION_SLOPE = np.float32(0.2)
_AS_SOURCE, _AS_TARGET = WIDTH, WIDTH + 1
_EMBEDDING, _GRAPH = 3 * HIDDEN, 3 * HIDDEN + WIDTH  # where these lie in `State.layers`

Vectors = Table[np.float32]


@compiled
def score(s: State) -> None:
    """Fill `s.scores`, one for each candidate."""
    weights, base, hidden, narrow = s.weights, s.layers, s.layers[HIDDEN:], s.layers[2 * HIDDEN :]
    copy(base, weights[_HIDDEN_BIAS:], HIDDEN)
    multiply_add(base, s.shared, weights[_FROM_SHARED:], SHARED_FEATURES, HIDDEN)
    if s.policy.reads_graph:
        for node in range(s.call.candidates + s.bounds[s.call.branches]):
            _project(s, node)
    for c in range(s.call.candidates):
        copy(hidden, base, HIDDEN)
        multiply_add(hidden, s.own[c], weights[_FROM_CANDIDATE:], CANDIDATE_FEATURES, HIDDEN)
        if s.policy.reads_graph:
            _embed(s, c)
            multiply_add(hidden, s.layers[_EMBEDDING:], weights[_FROM_GRAPH:], WIDTH, HIDDEN)
        relu(hidden, HIDDEN)
        copy(narrow, weights[_MIDDLE_BIAS:], NARROW)
        multiply_add(narrow, hidden, weights[_MIDDLE:], HIDDEN, NARROW)
        relu(narrow, NARROW)
        direct = dot(weights[_SKIP:], s.own[c], CANDIDATE_FEATURES)
        s.scores[c] = weights[_OUT_BIAS] + dot(weights[_OUT:], narrow, NARROW) + direct


@compiled
def _project(s: State, node: int) -> None:
    projected = s.layers[_GRAPH + node * PROJECTED :]
    clear(projected, WIDTH)
    multiply_add(projected, s.nodes[node], s.weights[_GAT1:], NODE_FEATURES, WIDTH)
    _add_attention_terms(s.weights[_GAT1_ATTENTION:], projected)


@compiled
def _embed(s: State, c: int) -> None:
    """Compute the focused task's embedding in one candidate's graph, through two GAT layers."""
    weights, count = s.weights, s.call.candidates
    children = s.call.branches - count
    for node in range(count, count + s.bounds[children] * s.pool.has_bandwidths):
        is_here = np.float32(s.hosts[node] == s.offers[s.candidates[c]].machine)
        if is_here != s.nodes[node].is_here:
            s.nodes[node].is_here = is_here
            _project(s, node)
    first = s.layers[_GRAPH:]
    inner = first[(count + s.bounds[s.call.branches]) * PROJECTED :]
    second = inner[(children + 2) * PROJECTED :]
    heads, sources = s.sources, s.sources[children + 2 :]
    heads[0], used = c, 1
    for place in range(children + 1):
        branch = place + c if place == children else place
        size = s.bounds[branch + 1] - s.bounds[branch]
        if size:
            for i in range(size):
                sources[i] = count + s.bounds[branch] + i
            sources[size], heads[used] = c, sources[0]
            _attend(weights[_GAT1_BIAS:], first, sources, size + 1, inner[used * PROJECTED :])
            used += 1
    _attend(weights[_GAT1_BIAS:], first, heads, used, inner)
    for node in range(used):
        sources[node], projected = node, second[node * PROJECTED :]
        clear(projected, WIDTH)
        multiply_add(projected, inner[node * PROJECTED :], weights[_GAT2:], WIDTH, WIDTH)
        _add_attention_terms(weights[_GAT2_ATTENTION:], projected)
    _attend(weights[_GAT2_BIAS:], second, sources, used, s.layers[_EMBEDDING:])


@compiled
def _add_attention_terms(attention: Vectors, projected: Vectors) -> None:
    projected[_AS_SOURCE] = dot(attention, projected, WIDTH)
    projected[_AS_TARGET] = dot(attention[WIDTH:], projected, WIDTH)


@compiled
def _attend(bias: Vectors, nodes: Vectors, sources: Table[int], count: int, out: Vectors) -> None:
    """Write one node's output, after ReLU, to `out`. The node is the first of its `sources`."""
    target, highest = nodes[sources[0] * PROJECTED + _AS_TARGET], np.float32(-np.inf)
    for i in range(count):
        highest = max(highest, _leaky(nodes[sources[i] * PROJECTED + _AS_SOURCE] + target))
    clear(out, WIDTH)
    total = _ZERO
    for i in range(count):
        source = nodes[sources[i] * PROJECTED :]
        share = np.exp(_leaky(source[_AS_SOURCE] + target) - highest)
        total += share
        scale_add(out, share, source, WIDTH)
    for j in range(WIDTH):
        out[j] = out[j] / total
    scale_add(out, _ONE, bias, WIDTH)
    relu(out, WIDTH)


@compiled
def _leaky(value: np.float32) -> np.float32:
    return max(value, _ATTENTION_SLOPE * value)
