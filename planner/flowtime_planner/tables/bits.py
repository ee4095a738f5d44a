"""Sets of small numbers, as one bit each in a table of words."""

from flowtime_planner.tables.compiler import compiled, trailing_zeros
from flowtime_planner.tables.rows import Table


@compiled
def has_bit(words: Table[int], at: int) -> bool:
    return (words[at >> 6] >> (at & 63)) & 1 != 0


@compiled
def set_bit(words: Table[int], at: int, on: bool) -> None:
    words[at >> 6] = words[at >> 6] & ~(1 << (at & 63)) | (1 if on else 0) << (at & 63)


@compiled
def next_bit(words: Table[int], at: int, end: int) -> int:
    """Return the first member that is at least `at` and below `end`, or else `end`."""
    while at < end:
        word = words[at >> 6] >> (at & 63)
        if word:
            return min(at + int(trailing_zeros(word)), end)
        at = (at | 63) + 1
    return end
