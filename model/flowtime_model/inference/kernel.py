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
    _,  # the attention vectors follow each layer's weights
    _,
    _GAT1_BIAS,
    _GAT2,
    _,  # the attention vectors follow each layer's weights
    _,
    _GAT2_BIAS,
) = OFFSETS.values()

_ZERO = np.float32(0.0)
_ATTENTION_SLOPE = np.float32(0.2)
_AS_SOURCE, _AS_TARGET = WIDTH, WIDTH + 1  # a projected node's two attention terms follow it
_BASE, _FIRST, _SECOND = range(3)
SCRATCH_SHAPE = (3, HIDDEN)


@compiled(inline=True)
def _dot(weights: Float32s, at: int, values: Float32s, row: int, first: int, n: int) -> np.float32:
    total = _ZERO
    for i in range(n):  # unsigned indexes need no check for negatives, so the loop vectorises
        total += weights[np.uint64(at + i)] * values[np.uint64(row), np.uint64(first + i)]
    return total


@compiled(reorder_sums=True)
def score(
    weights: Float32s,
    own: Float32s,
    embeddings: Float32s,
    count: int,
    scratch: Float32s,
    scores: Float32s,
) -> None:
    """Score `count` candidates. With no rows in `embeddings`, the graph is left out."""
    for j in range(HIDDEN):
        at = _FROM_SHARED + j * SHARED_FEATURES
        shared = _dot(weights, at, own, 0, CANDIDATE_FEATURES, SHARED_FEATURES)
        scratch[_BASE, j] = weights[_HIDDEN_BIAS + j] + shared
    for c in range(count):
        for j in range(HIDDEN):
            at = _FROM_CANDIDATE + j * CANDIDATE_FEATURES
            total = scratch[_BASE, j] + _dot(weights, at, own, c, 0, CANDIDATE_FEATURES)
            if len(embeddings):
                total += _dot(weights, _FROM_GRAPH + j * WIDTH, embeddings, c, 0, WIDTH)
            scratch[_FIRST, j] = max(total, _ZERO)
        for j in range(NARROW):
            total = _dot(weights, _MIDDLE + j * HIDDEN, scratch, _FIRST, 0, HIDDEN)
            scratch[_SECOND, j] = max(total + weights[_MIDDLE_BIAS + j], _ZERO)
        total = weights[_OUT_BIAS] + _dot(weights, _OUT, scratch, _SECOND, 0, NARROW)
        scores[c] = total + _dot(weights, _SKIP, own, c, 0, CANDIDATE_FEATURES)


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


@compiled(allocates=True, reorder_sums=True)
def _embed(weights: Float32s, nodes: Float32s, bounds: Ints, branches: int, count: int) -> Float32s:
    """The focused task's embedding in each candidate's graph, after two GAT layers."""
    node_count, children = count + bounds[branches], branches - count
    projected = np.empty((node_count, WIDTH + 2), np.float32)
    for node in range(node_count):
        _project(weights, _GAT1, NODE_FEATURES, nodes, node, projected)
    inner = np.empty((children + 2, WIDTH), np.float32)
    inner_projected = np.empty((children + 2, WIDTH + 2), np.float32)
    sources, heads = np.empty(node_count + 1, np.int64), np.empty(children + 2, np.int64)
    embeddings = np.empty((count, WIDTH), np.float32)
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
        for node in range(used):
            _project(weights, _GAT2, WIDTH, inner, node, inner_projected)
            sources[node] = node
        _attend(weights, _GAT2_BIAS, inner_projected, sources, used, embeddings, c)
    return embeddings


@compiled(inline=True)
def _project(
    weights: Float32s, layer: int, inputs: int, values: Float32s, node: int, projected: Float32s
) -> None:
    for j in range(WIDTH):
        projected[node, j] = _dot(weights, layer + j * inputs, values, node, 0, inputs)
    attention = layer + WIDTH * inputs
    projected[node, _AS_SOURCE] = _dot(weights, attention, projected, node, 0, WIDTH)
    projected[node, _AS_TARGET] = _dot(weights, attention + WIDTH, projected, node, 0, WIDTH)


@compiled(reorder_sums=True)
def _attend(
    weights: Float32s,
    bias: int,
    projected: Float32s,
    sources: Ints,
    count: int,
    out: Float32s,
    at: int,
) -> None:
    """One node's output, after ReLU. The node itself is the first of its `sources`."""
    target = projected[sources[0], _AS_TARGET]
    highest = np.float32(-np.inf)
    for i in range(count):
        highest = max(highest, _leaky(projected[sources[i], _AS_SOURCE] + target))
    row, total = np.uint64(at), _ZERO
    for j in range(WIDTH):
        out[row, j] = _ZERO
    for i in range(count):
        source = np.uint64(sources[i])
        share = np.exp(_leaky(projected[source, _AS_SOURCE] + target) - highest)
        total += share
        for j in range(WIDTH):
            out[row, j] += share * projected[source, j]
    for j in range(WIDTH):
        out[row, j] = max(out[row, j] / total + weights[np.uint64(bias + j)], _ZERO)


@compiled(inline=True)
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
