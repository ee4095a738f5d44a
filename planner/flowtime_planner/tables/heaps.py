"""Binary min-heaps of `HeapEntry` rows, and of plain times."""

from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.rows import Table
from flowtime_planner.tables.state import HeapEntry


@compiled
def _precedes(a: HeapEntry, b: HeapEntry) -> bool:
    if a.priority != b.priority:
        return a.priority > b.priority
    if a.share != b.share:
        return a.share < b.share
    if a.served != b.served:
        return a.served < b.served
    if a.sort_key != b.sort_key:
        return a.sort_key < b.sort_key
    return a.number < b.number if a.number != b.number else a.tie < b.tie


@compiled
def new_entry(
    heap: Table[HeapEntry], size: int, key: float, number: int, tie: int, row: int
) -> HeapEntry:
    """Fill an entry for `push`. It lies past the heap's end, so the table needs two spare rows."""
    entry = heap[size + 1]
    entry.priority, entry.share, entry.served = 0, 0.0, 0
    entry.sort_key, entry.number, entry.tie, entry.row = key, number, tie, row
    return entry


@compiled
def push(heap: Table[HeapEntry], size: int, entry: HeapEntry) -> int:
    """Add the entry and return the heap's new size, as `pop` does too."""
    at = size
    while at and _precedes(entry, heap[(at - 1) >> 1]):
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at] = entry
    return size + 1


@compiled
def pop(heap: Table[HeapEntry], size: int) -> int:
    size -= 1
    last, at = heap[size], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _precedes(heap[child + 1], heap[child]):
            child += 1
        if not _precedes(heap[child], last):
            break
        heap[at] = heap[child]
        at = child
    heap[at] = last
    return size


@compiled
def sift_down(times: Table[float], size: int, at: int, time: float) -> None:
    """Replace the item at index `at` with `time`, and restore the heap's order below it."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and times[child + 1] < times[child]:
            child += 1
        if times[child] >= time:
            break
        times[at] = times[child]
        at = child
    times[at] = time
