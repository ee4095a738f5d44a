"""The actor's features and sizes, and where its tensors lie in one flat vector of weights."""

import math
from itertools import accumulate

import numpy as np

from flowtime_planner.tables.rows import Float32s, Row


class CandidateFeatures(Row):
    """Features of the task on one machine. `features.units` gives the two units of time."""

    wait: np.float32
    speed: np.float32
    lateness: np.float32
    delay: np.float32
    spare: np.float32
    slack_regret: np.float32
    lateness_of_spare: np.float32
    wait_in_pool: np.float32
    run_in_pool: np.float32
    delay_in_pool: np.float32
    is_idle: np.float32
    queue: np.float32
    utilisation: np.float32
    tier_idle: np.float32
    faster_idle: np.float32
    next_start_in_pool: np.float32
    is_rules_choice: np.float32
    waits: np.float32
    fetch: np.float32
    fetch_in_pool: np.float32
    kept: np.float32  # what the task's children would not have to fetch
    price: np.float32
    scarcity: np.float32
    share: np.float32  # the share of the machine that the task takes
    room_left: np.float32  # negative if the task does not fit yet
    machine_size: np.float32
    gives_way: np.float32  # 1 to let the next workflow go first; `rival_*` describe that one
    rival_work: np.float32
    rival_path: np.float32
    rival_spare: np.float32
    rival_runtime: np.float32
    rival_need: np.float32
    # Each group below is 0 outside its own situation: see `SITUATIONS`.
    new_departure: np.float32  # a departure is any candidate but `slack`'s choice
    new_regret: np.float32
    new_lateness: np.float32
    new_delay: np.float32
    new_wait: np.float32
    new_stake: np.float32
    new_gives_way: np.float32
    kind_departure: np.float32
    kind_regret: np.float32
    kind_speedup: np.float32  # over what the machine's speed would give
    guess_departure: np.float32
    guess_wait: np.float32
    guess_lateness: np.float32
    guess_gives_way: np.float32
    is_requested: np.float32  # These compare another size with the rule's: see `sizes`.
    is_tight: np.float32
    is_squeezed: np.float32
    size_crowding: np.float32
    size_urgency: np.float32
    size_starts: np.float32
    size_finish: np.float32
    size_delay: np.float32
    size_slowdown: np.float32
    size_risk: np.float32
    cores_freed: np.float32
    memory_freed: np.float32


class SharedFeatures(Row):
    """Features that are the same for every candidate."""

    runtime_in_pool: np.float32
    tail_in_pool: np.float32
    spare_in_pool: np.float32
    siblings: np.float32
    siblings_in_pool: np.float32
    children: np.float32
    critical_path_in_pool: np.float32
    unassigned_in_pool: np.float32
    load: np.float32
    idle_share: np.float32
    backlog_in_pool: np.float32
    all_unassigned_in_pool: np.float32
    live_workflows: np.float32
    slots: np.float32
    mean_speed: np.float32
    hold: np.float32
    capacities: np.float32
    need: np.float32
    choosiness: np.float32
    work_left_in_pool: np.float32
    inputs: np.float32
    held: np.float32
    waiting_workflows: np.float32
    ready_tasks: np.float32
    estimate_error: np.float32
    rival_fits: np.float32
    newness: np.float32  # 1 until the pool has seen enough to expect more arrivals
    new_load: np.float32
    has_kinds: np.float32
    is_guess: np.float32  # the task has no given runtime
    signal: np.float32
    spread: np.float32
    busy_cores: np.float32
    busy_memory: np.float32


class NodeFeatures(Row):
    """Features of one task in the graph. The focused task is the one being placed."""

    is_focus: np.float32
    is_assigned: np.float32
    is_ready: np.float32
    is_own: np.float32
    runtime: np.float32
    tail: np.float32
    finish: np.float32
    speed: np.float32
    is_finished: np.float32
    edge_bytes: np.float32  # on its one edge towards the focused task, as a time to move them
    is_here: np.float32  # it ran or runs on the candidate machine
    signal: np.float32  # This and the next two are 0 for a task with a given runtime.
    surprise: np.float32  # what it is expected to be, or is already
    spread: np.float32  # of its type's log runtimes about their estimates


FEATURES = {
    "candidate": tuple(CandidateFeatures.__annotations__),
    "shared": tuple(SharedFeatures.__annotations__),
    "node": tuple(NodeFeatures.__annotations__),
}
# The tensors that have a column for each feature.
INPUTS = {
    "skip.weight": "candidate",
    "from_candidate.weight": "candidate",
    "from_shared.weight": "shared",
    "gat1.lin.weight": "node",
}


def _run_of(part: str, first: str, last: str) -> tuple[str, ...]:
    return FEATURES[part][FEATURES[part].index(first) : FEATURES[part].index(last) + 1]


# The features that are 0 outside one situation. Training only their weights changes no other.
SITUATIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "prices": {"candidate": ("price",)},
    "bursts": {
        "candidate": _run_of("candidate", "new_departure", "new_gives_way"),
        "shared": ("newness", "new_load"),
    },
    "kinds": {
        "candidate": _run_of("candidate", "kind_departure", "kind_speedup"),
        "shared": ("has_kinds",),
    },
    "guesses": {
        "candidate": _run_of("candidate", "guess_departure", "guess_gives_way"),
        "shared": ("is_guess", "signal", "spread"),
        "node": ("signal", "surprise", "spread"),
    },
    "sizes": {
        "candidate": _run_of("candidate", "is_requested", "memory_freed"),
        "shared": ("busy_cores", "busy_memory"),
    },
}
_SIZE_COLUMNS = [FEATURES["candidate"].index(name) for name in SITUATIONS["sizes"]["candidate"]]
SLACK_REGRET = FEATURES["candidate"].index("slack_regret")  # lowest for `slack`'s own choice
GIVES_WAY = FEATURES["candidate"].index("gives_way")
IS_RULES_CHOICE = FEATURES["candidate"].index("is_rules_choice")
NEWNESS = len(FEATURES["candidate"]) + FEATURES["shared"].index("newness")
IS_HERE = FEATURES["node"].index("is_here")

MAX_TIERS = 8
MAX_MACHINES = 11  # among the candidates
MAX_SIZES = 3  # other than the rule's
MAX_CANDIDATES = MAX_MACHINES + MAX_SIZES + 1  # and giving way
NEIGHBOURS = 3  # of each kind, for each node of a pruned graph

CANDIDATE_FEATURES, SHARED_FEATURES, NODE_FEATURES = map(len, FEATURES.values())
OWN_FEATURES = CANDIDATE_FEATURES + SHARED_FEATURES
WIDTH = 16  # of the GAT layers
HIDDEN = 32
NARROW = 16
PROJECTED = WIDTH + 2  # a node's two attention terms follow its projection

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


def most_nodes(neighbours: int) -> int:
    """Return the most nodes that the pruned graphs of one decision can have."""
    return neighbours * (1 + 2 * neighbours) + MAX_CANDIDATES * (3 + neighbours)


def scratch_length(neighbours: int) -> int:
    """Return how many floats of working space the kernel needs."""
    return 3 * HIDDEN + WIDTH + PROJECTED * (most_nodes(neighbours) + 2 * (neighbours + 2))


def tensors_of(weights: Float32s) -> dict[str, Float32s]:
    """Return named views of the flat vector, which stores each matrix column by column."""
    return {
        name: weights[OFFSETS[name] : OFFSETS[name] + math.prod(shape)].reshape(shape, order="F")
        for name, shape in TENSORS.items()
    }


def flatten(tensors: dict[str, Float32s]) -> Float32s:
    return np.concatenate([tensors[name].ravel("F") for name in TENSORS], dtype=np.float32)


def reads_graph(weights: Float32s) -> bool:
    """Whether the graph's embedding reaches the score at all."""
    return bool(tensors_of(weights)["from_graph.weight"].any())


def chooses_sizes(weights: Float32s) -> bool:
    """Whether the weights tell sizes apart. If not, they are offered only the rule's."""
    return bool(tensors_of(weights)["skip.weight"][0, _SIZE_COLUMNS].any())
