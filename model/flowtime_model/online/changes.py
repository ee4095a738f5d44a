"""Finds where a pool's traffic last changed, so that it is judged and trained on what came since.

A rank test compares the latest workflows with those before them, by their work, critical path,
number of tasks and the gaps between them. Ranks need no unit, and one giant does not sway them.
"""

from collections.abc import Sequence

import numpy as np

from flowtime_core.records.workflow import Workflow
from flowtime_planner.tables.rows import Floats

LEAST_WORKFLOWS = 15  # on each side of a change

_LEAST_DEVIATIONS = 4.5  # Steady traffic is tested again and again, so chance must be very rare.
_NOVELTY = 1.0  # standard errors, by which the shorter side lies beyond all of the longer one


def since_last_change(recent: Sequence[Workflow]) -> Sequence[Workflow]:
    """The workflows of `recent`, oldest first, from the last change on. All, if there is none."""
    # An open workflow is still growing, so it would look like a change to smaller ones.
    places = [at for at, workflow in enumerate(recent) if not workflow.is_open]
    closed = [recent[at] for at in places]
    gaps = np.diff([w.submitted_at for w in closed])
    sizes = [(w.paths.total_runtime, w.paths.critical_path, len(w.states)) for w in closed[1:]]
    first = last_change(np.column_stack([np.reshape(sizes, (-1, 3)), gaps]))
    return recent[places[first + 1] :] if first else recent


def last_change(facts: Floats) -> int:
    """The first row after the last change in any column, or 0."""
    first = 0
    while cut := _clearest_change(facts[first:]):
        first += cut
    return first


def _clearest_change(facts: Floats) -> int:
    count = len(facts)
    if count < 2 * LEAST_WORKFLOWS:
        return 0
    ranks = np.column_stack([_standard_ranks(column) for column in facts.T])
    sums = np.vstack([np.zeros(ranks.shape[1]), ranks.cumsum(axis=0)])
    cuts = np.arange(1, count)
    deviations = np.abs(sums[cuts]) / np.sqrt(cuts * (count - cuts) / count)[:, None]
    at, column = np.unravel_index(deviations.argmax(), deviations.shape)
    cut, length = int(cuts[at]), min(int(cuts[at]), count - int(cuts[at]))
    if deviations[at, column] < _LEAST_DEVIATIONS or length < LEAST_WORKFLOWS:
        return 0
    # Traffic that comes in batches, or by day and night, is one pattern and not many changes.
    means = (sums[length:, column] - sums[:-length, column]) / length
    earlier, later = means[: cut - length + 1], means[cut:]
    own, others = (earlier[0], later) if cut == length else (later[0], earlier)
    error = _NOVELTY / np.sqrt(length)
    return 0 if others.min() - error < own < others.max() + error else cut


def _standard_ranks(values: Floats) -> Floats:
    """Ranks with a mean of 0 and a deviation of 1. Values that differ only by rounding tie."""
    rounded = values.astype(np.float32)
    ordered = np.sort(rounded)
    ranks = ordered.searchsorted(rounded, "left") + ordered.searchsorted(rounded, "right")
    standard: Floats = (ranks - ranks.mean()) / (ranks.std() or 1.0)
    return standard
