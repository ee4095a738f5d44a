"""The actor's sizes, and where each of its tensors lies in one flat vector of weights."""

import math
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

Float32s = NDArray[np.float32]
Ints = NDArray[np.int64]

FEATURE_VERSION = 1

MAX_CANDIDATES = 8
NEIGHBOURS = 3  # of each kind, for each node of a pruned graph

CANDIDATE_FEATURES = 16
SHARED_FEATURES = 16
OWN_FEATURES = CANDIDATE_FEATURES + SHARED_FEATURES
NODE_FEATURES = 8
WIDTH = 16  # of the GAT layers
HIDDEN = 32
NARROW = 16

# Named as in the torch module. The graph's part comes last, so that the rest is one slice.
TENSORS: dict[str, tuple[int, ...]] = {
    "skip.weight": (1, CANDIDATE_FEATURES),
    "from_candidate.weight": (HIDDEN, CANDIDATE_FEATURES),
    "from_shared.weight": (HIDDEN, SHARED_FEATURES),
    "from_shared.bias": (HIDDEN,),
    "middle.weight": (NARROW, HIDDEN),
    "middle.bias": (NARROW,),
    "out.weight": (1, NARROW),
    "out.bias": (1,),
    "from_graph.weight": (HIDDEN, WIDTH),
    "gat1.lin.weight": (WIDTH, NODE_FEATURES),
    "gat1.att_src": (1, 1, WIDTH),
    "gat1.att_dst": (1, 1, WIDTH),
    "gat1.bias": (WIDTH,),
    "gat2.lin.weight": (WIDTH, WIDTH),
    "gat2.att_src": (1, 1, WIDTH),
    "gat2.att_dst": (1, 1, WIDTH),
    "gat2.bias": (WIDTH,),
}
*_starts, WEIGHT_COUNT = accumulate(map(math.prod, TENSORS.values()), initial=0)
OFFSETS = dict(zip(TENSORS, _starts, strict=True))
HEAD_WEIGHTS = OFFSETS["from_graph.weight"]  # how many come before the graph's


def tensors_of(weights: Float32s) -> dict[str, Float32s]:
    """Views of the flat vector, by name. In it a matrix lies column by column, for the kernel."""
    return {
        name: weights[OFFSETS[name] : OFFSETS[name] + math.prod(shape)].reshape(shape, order="F")
        for name, shape in TENSORS.items()
    }


def flatten(tensors: dict[str, Float32s]) -> Float32s:
    return np.concatenate([tensors[name].ravel("F") for name in TENSORS], dtype=np.float32)


def reads_graph(weights: Float32s) -> bool:
    """Whether the graph's embedding reaches the score at all."""
    return bool(tensors_of(weights)["from_graph.weight"].any())
