"""How far one policy's mean flowtime is from another's, and how sure that is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowtime_planner.tables.rows import Floats

CONFIDENCE = 0.95
MAX_BATCHES = 10
MIN_BATCH_SIZE = 20


class Gap(NamedTuple):
    """A gap as a share of the baseline's mean: -0.02 is 2% below. One sample gives no margin."""

    share: float
    margin: float | None

    def __str__(self) -> str:
        margin = "" if self.margin is None else f" ± {self.margin:.2%}"
        return f"{self.share:+.2%}{margin}"


def paired_gap(flowtimes: Sequence[Floats], baseline: Sequence[Floats]) -> Gap | None:
    """Estimate the gap from each trace's flowtimes. It is None if the baseline's sum is 0."""
    from scipy.special import stdtrit  # slow to import, and `--help` loads this module

    ours, theirs = (
        np.array([sample.sum() for sample in samples_of(traces)])
        for traces in (flowtimes, baseline)
    )
    if not theirs.sum():
        return None
    ratio = float(ours.sum() / theirs.sum())
    if len(ours) < 2:
        return Gap(ratio - 1, None)
    # The ratio estimator's error: a sample that is heavy for both policies adds nothing to it.
    error = np.std(ours - ratio * theirs, ddof=1) / math.sqrt(len(ours)) / theirs.mean()
    students_t = stdtrit(len(ours) - 1, (1 + CONFIDENCE) / 2)
    return Gap(ratio - 1, float(error * students_t))


def samples_of(traces: Sequence[Floats]) -> list[Floats]:
    """The parts that count as independent: whole traces, or long stretches of a single one.

    Workflows that arrive together wait in the same queues, so they are not independent.
    """
    if len(traces) > 1:
        return [trace for trace in traces if len(trace)]
    return np.array_split(traces[0], max(1, min(MAX_BATCHES, len(traces[0]) // MIN_BATCH_SIZE)))
