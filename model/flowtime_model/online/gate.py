"""The gate: a candidate goes live only if it beats the active model in paired simulations.

`slack` plays them too. It answers for a model that is clearly behind it, until one beats it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from flowtime_model.actor import actor_of
from flowtime_model.model_file import BadModelError, Model, decode_model, encode_model
from flowtime_model.online.trial import check_answers
from flowtime_model.rollouts import cost_of, rollout_of
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES

RISK = 0.05  # that any candidate which is no better replaces one active model

LEAST_BEHIND = 0.005  # of mean flowtime: a model that is nearer to `slack` than this is level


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
    gain: float = 0.0
    clearly_worse: bool = False
    usable: bool = True  # whether the weights are fit to be stored at all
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


def play(scenario: Scenario, active: Model, candidate: Model) -> list[float]:
    """Play both models and `slack`. Give each one's mean flowtime plus its weighted price."""
    rollout = rollout_of(scenario)
    planners = actor_of(active), actor_of(candidate), RULES["slack"]
    return [cost_of(rollout, planner, "flowtime") for planner in planners]


def judge(
    played: Sequence[Sequence[float]], active_version: str, attempt: int, was_behind: bool
) -> Verdict:
    old, new, rule = zip(*played, strict=True)
    found = compare(old, new)
    needed = margin(found, attempt)
    promoted = found.gain > needed
    reason = (
        f"{'promoted' if promoted else 'rejected'}: mean flowtime {found.new:.5g} s against "
        f"{found.old:.5g} s for {active_version}, in {found.runs} paired simulations; a gain of "
        f"{found.gain:.2%}, where attempt {attempt} needed over {needed:.2%}; "
        f"slack gave {np.mean(rule):.5g} s"
    )
    versus = compare(rule, new if promoted else old)
    doubt, behind = margin(versus, 1), None
    if versus.gain <= doubt if was_behind else versus.gain < -max(doubt, LEAST_BEHIND):
        behind = (
            f"slack answers until a model beats it: its mean flowtime was {versus.old:.5g} s "
            f"against {versus.new:.5g} s for the active model, in {versus.runs} paired simulations"
        )
    return Verdict(promoted, reason, found.gain, found.gain < -needed, behind=behind)
