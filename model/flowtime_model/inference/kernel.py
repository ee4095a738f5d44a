"""The actor's network in numba: the same sums as `flowtime_model.network`, which trains it.

A decision's pruned graphs share one table of nodes. The focused task comes first, once for each
candidate. Then come branches: a neighbour of the focused task, followed by its other neighbours.
Branch `b` is the rows from `bounds[b]` to `bounds[b + 1]`, counted from after the focused ones. The
first branches are the task's children, in every candidate's graph. The last are one for each
candidate, headed by the last task in its queue, and empty if it has none.
"""

import numpy as np

from flowtime_model.inference.compiled import compiled
from flowtime_model.inference.layout import (
    CANDIDATE_FEATURES,
    HIDDEN,
    NARROW,
    NODE_FEATURES,
    OFFSETS,
    SHARED_FEATURES,
    WIDTH,
    Float32s,
    Ints,
)
from flowtime_model.inference.simd import copy, multiply_add, relu, scale_add

(
    _SKIP,
    _FROM_CANDIDATE,
    _FROM_SHARED,
    _HIDDEN_BIAS,
    _MIDDLE,
    _MIDDLE_BIAS,
    _OUT,
    _OUT_BIAS,
    _FROM_GRAPH,
    _GAT1,
    _GAT1_ATTENTION,  # a node's part as a source, followed by its part as a target
    _,
    _GAT1_BIAS,
    _GAT2,
    _GAT2_ATTENTION,
    _,
    _GAT2_BIAS,
) = OFFSETS.values()

_ZERO, _ONE = np.float32(0.0), np.float32(1.0)
_ATTENTION_SLOPE = np.float32(0.2)
_AS_SOURCE, _AS_TARGET = WIDTH, WIDTH + 1  # a projected node's two attention terms follow it
SCRATCH_SHAPE = (3, HIDDEN)


@compiled(reorder_sums=True)
def _dot(weights: Float32s, at: int, values: Float32s) -> np.float32:
    """Every vector that is reduced to one number is `WIDTH` long."""
    total = _ZERO
    for i in range(WIDTH):  # an unsigned index needs no check for negatives, so this vectorises
        total += weights[np.uint64(at + i)] * values[i]
    return total


@compiled()
def score(
    weights: Float32s,
    own: Float32s,
    embeddings: Float32s,
    count: int,
    scratch: Float32s,
    scores: Float32s,
) -> None:
    """Score `count` candidates. With no rows in `embeddings`, the graph is left out."""
    base, hidden, narrow = scratch[0], scratch[1], scratch[2]
    copy(base, weights[_HIDDEN_BIAS:], HIDDEN)
    shared = own[0][CANDIDATE_FEATURES:]
    multiply_add(base, shared, weights[_FROM_SHARED:], SHARED_FEATURES, HIDDEN)
    for c in range(count):
        copy(hidden, base, HIDDEN)
        multiply_add(hidden, own[c], weights[_FROM_CANDIDATE:], CANDIDATE_FEATURES, HIDDEN)
        if len(embeddings):
            multiply_add(hidden, embeddings[c], weights[_FROM_GRAPH:], WIDTH, HIDDEN)
        relu(hidden, HIDDEN)
        copy(narrow, weights[_MIDDLE_BIAS:], NARROW)
        multiply_add(narrow, hidden, weights[_MIDDLE:], HIDDEN, NARROW)
        relu(narrow, NARROW)
        scores[c] = weights[_OUT_BIAS] + _dot(weights, _OUT, narrow) + _dot(weights, _SKIP, own[c])


@compiled(allocates=True)
def score_with_graph(
    weights: Float32s,
    own: Float32s,
    nodes: Float32s,
    bounds: Ints,
    branches: int,
    count: int,
    scores: Float32s,
) -> None:
    embeddings = _embed(weights, nodes, bounds, branches, count)
    score(weights, own, embeddings, count, np.empty(SCRATCH_SHAPE, np.float32), scores)


@compiled(allocates=True)
def _embed(weights: Float32s, nodes: Float32s, bounds: Ints, branches: int, count: int) -> Float32s:
    """The focused task's embedding in each candidate's graph, after two GAT layers."""
    node_count, children = count + bounds[branches], branches - count
    projected = np.empty((node_count, WIDTH + 2), np.float32)
    inner = np.empty((children + 2, WIDTH), np.float32)
    inner_projected = np.empty((children + 2, WIDTH + 2), np.float32)
    sources, heads = np.empty(node_count + 1, np.int64), np.empty(children + 2, np.int64)
    embeddings = np.empty((count, WIDTH), np.float32)
    _project_first(weights, nodes, node_count, projected)
    for c in range(count):
        heads[0], used = c, 1
        for branch in range(children + 1):
            branch += c if branch == children else 0
            size = bounds[branch + 1] - bounds[branch]
            if size:
                for i in range(size):
                    sources[i] = count + bounds[branch] + i
                sources[size], heads[used] = c, sources[0]
                _attend(weights, _GAT1_BIAS, projected, sources, size + 1, inner, used)
                used += 1
        _attend(weights, _GAT1_BIAS, projected, heads, used, inner, 0)
        _project_second(weights, inner, used, inner_projected)
        for node in range(used):
            sources[node] = node
        _attend(weights, _GAT2_BIAS, inner_projected, sources, used, embeddings, c)
    return embeddings


@compiled()
def _project_first(weights: Float32s, nodes: Float32s, count: int, projected: Float32s) -> None:
    for node in range(count):
        _clear(projected[node])
        multiply_add(projected[node], nodes[node], weights[_GAT1:], NODE_FEATURES, WIDTH)
        _add_attention_terms(weights, _GAT1_ATTENTION, projected[node])


@compiled()
def _project_second(weights: Float32s, inner: Float32s, count: int, projected: Float32s) -> None:
    for node in range(count):
        _clear(projected[node])
        multiply_add(projected[node], inner[node], weights[_GAT2:], WIDTH, WIDTH)
        _add_attention_terms(weights, _GAT2_ATTENTION, projected[node])


@compiled()
def _add_attention_terms(weights: Float32s, at: int, projected: Float32s) -> None:
    projected[_AS_SOURCE] = _dot(weights, at, projected)
    projected[_AS_TARGET] = _dot(weights, at + WIDTH, projected)


@compiled()
def _attend(
    weights: Float32s,
    bias: int,
    projected: Float32s,
    sources: Ints,
    count: int,
    outputs: Float32s,
    at: int,
) -> None:
    """One node's output, after ReLU. The node itself is the first of its `sources`."""
    target, out = projected[sources[0], _AS_TARGET], outputs[at]
    highest = np.float32(-np.inf)
    for i in range(count):
        highest = max(highest, _leaky(projected[sources[i], _AS_SOURCE] + target))
    _clear(out)
    total = _ZERO
    for i in range(count):
        source = projected[sources[i]]
        share = np.exp(_leaky(source[_AS_SOURCE] + target) - highest)
        total += share
        scale_add(out, share, source, WIDTH)
    for j in range(WIDTH):
        out[j] = out[j] / total
    scale_add(out, _ONE, weights[bias:], WIDTH)
    relu(out, WIDTH)


@compiled()
def _clear(vector: Float32s) -> None:
    for j in range(WIDTH):
        vector[j] = _ZERO


@compiled()
def _leaky(value: np.float32) -> np.float32:
    return max(value, _ATTENTION_SLOPE * value)


@compiled()
def lowest(scores: Float32s, count: int) -> int:
    """The best candidate, or -1 if any score is not finite."""
    best = 0
    for c in range(count):
        if not np.isfinite(scores[c]):
            return -1
        if scores[c] < scores[best]:
            best = c
    return best


@compiled()
def draw(scores: Float32s, count: int, temperature: float, chance: float) -> tuple[int, float]:
    """The candidate that `chance`, in [0, 1), picks from the softmax, and its log-probability."""
    picked = lowest(scores, count)
    best, total = np.float64(scores[picked]), 0.0
    for c in range(count):
        total += np.exp((best - scores[c]) / temperature)
    left = chance * total
    for c in range(count):
        left -= np.exp((best - scores[c]) / temperature)
        if left < 0:
            picked = c
            break
    return picked, (best - scores[picked]) / temperature - np.log(total)
