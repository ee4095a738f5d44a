"""Orders the ready tasks of a workflow whose ranks are revised as it runs.

Other workflows have a fixed order, and need only the bits in `State.ready`. These keep a treap: a
search tree by rank, which stays shallow because it is also a heap by a hash of each row.
"""

from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, State, TaskRow, WorkflowRow


@compiled
def row_of(s: State, task: TaskRow) -> int:
    first = s.workflows[task.workflow].first
    return first + s.tasks[first + task.position].by_position


@compiled
def following(s: State, workflow: WorkflowRow, row: int) -> int:
    """Give the ready task after this one, or the first if `row` is NONE."""
    at, found = workflow.ranking, NONE
    while at != NONE:
        if row == NONE or _precedes(s, row, at):
            at, found = s.tasks[at].higher, at
        else:
            at = s.tasks[at].lower
    return found


@compiled
def add(s: State, workflow: WorkflowRow, row: int) -> None:
    parent, is_lower, at = NONE, False, workflow.ranking
    while at != NONE and _hash(at) > _hash(row):
        parent, is_lower = at, _precedes(s, at, row)
        at = s.tasks[at].lower if is_lower else s.tasks[at].higher
    _link(s, workflow, parent, is_lower, row)
    # The subtree that it replaces is split into the tasks before it and those after it.
    before = after = row
    while at != NONE:
        if _precedes(s, at, row):
            _link(s, workflow, before, before != row, at)
            before, at = at, s.tasks[at].lower
        else:
            _link(s, workflow, after, after == row, at)
            after, at = at, s.tasks[at].higher
    _link(s, workflow, before, before != row, NONE)
    _link(s, workflow, after, after == row, NONE)


@compiled
def remove(s: State, workflow: WorkflowRow, row: int) -> None:
    parent, is_lower, at = NONE, False, workflow.ranking
    while at != row:
        parent, is_lower = at, _precedes(s, at, row)
        at = s.tasks[at].lower if is_lower else s.tasks[at].higher
    # Its two subtrees are merged in its place.
    before, after = s.tasks[row].higher, s.tasks[row].lower
    while before != NONE and after != NONE:
        if _hash(before) > _hash(after):
            _link(s, workflow, parent, is_lower, before)
            parent, is_lower, before = before, True, s.tasks[before].lower
        else:
            _link(s, workflow, parent, is_lower, after)
            parent, is_lower, after = after, False, s.tasks[after].higher
    _link(s, workflow, parent, is_lower, after if before == NONE else before)


@compiled
def _precedes(s: State, row: int, other: int) -> bool:
    a, b = s.tasks[row], s.tasks[other]
    return a.rank > b.rank if a.rank != b.rank else a.position < b.position


@compiled
def _link(s: State, workflow: WorkflowRow, parent: int, is_lower: bool, child: int) -> None:
    if parent == NONE:
        workflow.ranking = child
    elif is_lower:
        s.tasks[parent].lower = child
    else:
        s.tasks[parent].higher = child


@compiled
def _hash(row: int) -> int:
    mixed = row * 0x45D9F3B & 0xFFFFFFFF
    return (mixed ^ mixed >> 16) * 0x45D9F3B & 0xFFFFFFFF
