"""Infers what each task of a Nextflow run waited for, from its process, its tag and the times.

A missing edge would let a replay start a task too early, so an edge in doubt is added. Only edges
between different samples are left out, which is what lets a replay differ from the real run.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

from flowtime_formats.history.edges import Edges

_WORD = re.compile(r"[^\W_]+")
_MOST_WORDS = 16

_Words = tuple[str, ...]


def connect_samples(edges: Edges, processes: Sequence[str], tags: Sequence[str]) -> int:
    """Add the edges. Return how many tasks follow everything, since their sample is not known."""
    samples_of = _samples_of(set(tags) - {""})
    by_sample: defaultdict[_Words, list[int]] = defaultdict(list)
    for task, tag in enumerate(tags):
        for sample in samples_of.get(tag, ()):
            by_sample[sample].append(task)
    is_passed_on, has_forerunner = [False] * len(tags), [False] * len(tags)
    for members in by_sample.values():
        if len(members) > 1:
            edges.connect(members, members)
            recurs = any(processes[task] != processes[members[0]] for task in members)
            first_freed = min(edges.frees[task] for task in members)
            for task in members:
                is_passed_on[task] |= recurs
                has_forerunner[task] |= recurs and first_freed <= task

    begins, ends, fed = _stages(edges, processes)
    # A process whose tasks all have one tag is no step of each sample, but a reference or a merge.
    kinds_of_tag = Counter(name for name, _ in set(zip(processes, tags, strict=True)))
    # Such a task, one with no tag, or the first with its tag may have taken its input from any.
    unknown = [
        task
        for task in edges.places
        if not tags[task]
        or kinds_of_tag[processes[task]] == 1
        or (processes[task] in fed and not has_forerunner[task])
    ]
    edges.connect(edges.places, unknown)
    # The output of such a task, or of one whose tag no other process has, may go to any sample.
    shared = {*unknown, *(task for task in edges.places if not is_passed_on[task])}
    # A process that began before anything had ended needs no other's output.
    first_end = min(edges.frees)
    others = sorted(set(edges.places).difference(unknown))
    takers = (task for task in others if begins[processes[task]] >= first_end)
    edges.connect(sorted(shared), takers)
    # A process may collect all the outputs of one that had ended before it began.
    frees, asks = [ends[name] for name in processes], [begins[name] for name in processes]
    edges.connect(edges.places, others, frees, asks)
    return len(unknown)


def _stages(
    edges: Edges, processes: Sequence[str]
) -> tuple[dict[str, int], dict[str, int], set[str]]:
    """Find the places at which each process began and ended, and the processes that may be fed.

    A process may be fed task by task if it began while another had given only part of its output.
    """
    begins: dict[str, int] = {}
    first_ends: dict[str, int] = {}
    ends: dict[str, int] = {}
    for task, (name, frees) in enumerate(zip(processes, edges.frees, strict=True)):
        begins.setdefault(name, task)
        first_ends[name] = min(first_ends.get(name, frees), frees)
        ends[name] = max(ends.get(name, frees), frees)
    changes = [0] * (len(processes) + 1)
    for name, end in ends.items():
        changes[first_ends[name]] += 1
        changes[end] -= 1
    under_way = list(accumulate(changes))
    return begins, ends, {name for name, place in begins.items() if under_way[place]}


def _samples_of(tags: Iterable[str]) -> dict[str, list[_Words]]:
    """A tag belongs to the shortest tags within it: `A_vs_B` to `A` and `B`, `A-lane1` to `A`."""
    words = {tag: tuple(_WORD.findall(tag)[:_MOST_WORDS]) for tag in tags}
    known = set(words.values())
    lengths = sorted(set(map(len, known)) - {0})
    within = {
        whole: {
            part
            for length in lengths
            if length < len(whole)
            for first in range(len(whole) - length + 1)
            if (part := whole[first : first + length]) in known
        }
        for whole in known
    }
    return {
        tag: sorted(part for part in within[whole] if not within[part]) or [whole]
        for tag, whole in words.items()
    }
