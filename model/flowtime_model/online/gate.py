"""The gate: a candidate goes live only if it beats the active model in paired simulations.

The shipped model and `slack` play them too. A model that is behind the shipped one gives way to it,
and `slack` answers for a model that is clearly behind `slack`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from flowtime_model.model_file import (
    SHIPPED_VERSION,
    BadModelError,
    Model,
    decode_model,
    encode_model,
)
from flowtime_model.online.trial import check_answers

RISK = 0.05  # that any candidate which is no better replaces one active model

LEAST_BEHIND = 0.005  # of mean flowtime: a model that is nearer to `slack` than this is level


class Played(NamedTuple):
    """Each contender's cost in each scenario. A review has no candidate."""

    active: Sequence[float]
    shipped: Sequence[float]
    slack: Sequence[float]
    candidate: Sequence[float] = ()


class Comparison(NamedTuple):
    """Two models' mean flowtimes over the same scenarios."""

    old: float
    new: float
    error: float  # the standard error of `gain`
    runs: int

    @property
    def gain(self) -> float:
        return 1 - self.new / self.old if self.old else 0.0


class Verdict(NamedTuple):
    promoted: bool
    reason: str
    gain: float = 0.0  # the candidate's, over the active model
    gain_on_shipped: float | None = None
    clearly_worse: bool = False
    usable: bool = True  # whether the weights are fit to be stored at all
    gave_way: str | None = None  # why the shipped model takes the active one's place
    behind: str | None = None  # why `slack` answers for the model that is active after this


def compare(old: Sequence[float], new: Sequence[float]) -> Comparison:
    mean, spread = float(np.mean(old)), float(np.std(np.subtract(old, new), ddof=1))
    error = spread / math.sqrt(len(old)) / mean if mean else 0.0
    return Comparison(mean, float(np.mean(new)), error, len(old))


def margin(comparison: Comparison, attempt: int) -> float:
    """The gain that the `attempt`th candidate against one model must pass.

    Enough tries would get anything through a fixed test, so their risks shrink, and sum to `RISK`.
    """
    students_t = -stdtrit(comparison.runs - 1, RISK / (attempt * (attempt + 1)))
    return float(students_t) * comparison.error


def fault_of(candidate: Model) -> Verdict | None:
    try:
        check_answers(decode_model(encode_model(candidate)))
    except BadModelError as error:
        return Verdict(False, f"rejected: {error.detail}", clearly_worse=True, usable=False)
    return None


def judge(played: Played, active_version: str, attempt: int, was_behind: bool) -> Verdict:
    """The verdict at a round's end."""
    found = compare(played.active, played.candidate)
    needed, on_shipped = margin(found, attempt), compare(played.shipped, played.candidate)
    promoted = found.gain > needed and on_shipped.gain > 0
    others = "" if active_version == SHIPPED_VERSION else f"shipped gave {on_shipped.old:.5g} s, "
    reason = (
        f"{'promoted' if promoted else 'rejected'}: mean flowtime {found.new:.5g} s against "
        f"{found.old:.5g} s for {active_version}, in {found.runs} paired simulations; a gain of "
        f"{found.gain:.2%}, where attempt {attempt} needed over {needed:.2%}; "
        f"{others}slack gave {np.mean(played.slack):.5g} s"
    )
    active, gave_way = compare(played.shipped, played.active), None
    # If the candidate passed and is still refused, the shipped model is ahead of both.
    if not promoted and (found.gain > needed or active.gain < -margin(active, 1)):
        gave_way = _giving_way(active, "")
    winner = played.candidate if promoted else played.shipped if gave_way else played.active
    return Verdict(
        promoted,
        reason,
        found.gain,
        on_shipped.gain,
        clearly_worse=found.gain < -needed,
        gave_way=gave_way,
        behind=_behind(played.slack, winner, was_behind),
    )


def review(played: Played, active_version: str, was_behind: bool) -> Verdict:
    """The verdict just after traffic has changed.

    The active model earned its place on other traffic, so it gets no benefit of the doubt.
    """
    found = compare(played.shipped, played.active)
    gave_way = _giving_way(found, " when the traffic changed") if found.gain < 0 else None
    reason = (
        f"the traffic has changed: mean flowtime {found.new:.5g} s for {active_version}, in "
        f"{found.runs} paired simulations; shipped gave {found.old:.5g} s, "
        f"slack gave {np.mean(played.slack):.5g} s"
    )
    behind = _behind(played.slack, played.shipped if gave_way else played.active, was_behind)
    return Verdict(False, reason, gave_way=gave_way, behind=behind)


def _giving_way(found: Comparison, when: str) -> str:
    return (
        f"gave way to shipped{when}: mean flowtime {found.new:.5g} s against {found.old:.5g} s, "
        f"in {found.runs} paired simulations"
    )


def _behind(slack: Sequence[float], model: Sequence[float], was_behind: bool) -> str | None:
    found = compare(slack, model)
    doubt = margin(found, 1)
    if found.gain <= doubt if was_behind else found.gain < -max(doubt, LEAST_BEHIND):
        return (
            f"slack answers until a model beats it: its mean flowtime was {found.old:.5g} s "
            f"against {found.new:.5g} s for the active model, in {found.runs} paired simulations"
        )
    return None
