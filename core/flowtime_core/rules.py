"""The placement rules. The lowest score wins, and ties go to the machine registered first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flowtime_core.fleet import Floats
from flowtime_core.policy import Choice, Focus

LATENESS_WEIGHT = 0.1
FAST_MACHINE_WEIGHT = 0.3

Scorer = Callable[[Focus, Floats], tuple[Floats, int]]


class Rule(NamedTuple):
    name: str
    score: Scorer
    # The GOODRL paper's baselines score an idle machine from its last finish, and not from now.
    from_last_finish: bool = False

    def choose(self, focus: Focus) -> Choice:
        starts = focus.starts
        if self.from_last_finish:
            fleet = focus.fleet
            starts = np.where((fleet.idle_slots > 0) & np.isfinite(starts), fleet.free, starts)
        scores, row = self.score(focus, starts)
        return Choice(row, scores, None, self.name)


def _est(focus: Focus, starts: Floats) -> tuple[Floats, int]:
    soonest = np.where(starts == starts.min(), starts + focus.runtime / focus.fleet.speeds, np.inf)
    return starts, int(soonest.argmin())


def _heft(focus: Focus, starts: Floats) -> tuple[Floats, int]:
    return _lowest(starts + focus.runtime / focus.fleet.speeds)


def _peft(focus: Focus, starts: Floats) -> tuple[Floats, int]:
    speeds = focus.fleet.speeds
    to_exit = focus.workflow.shape.shortest_tails[focus.task]
    return _lowest(starts + focus.runtime / speeds + to_exit / speeds)


def _slack(focus: Focus, starts: Floats) -> tuple[Floats, int]:
    """Pay for delaying the workflow, a little for lateness, and for using up a fast machine."""
    speeds, top = focus.fleet.speeds, focus.fleet.top_speed
    runs = focus.runtime / speeds
    finishes = starts + runs
    best = float(finishes.min())
    tail = focus.workflow.shape.tails[focus.task] / top
    end = max(focus.workflow.earliest_end(top), best + tail)
    delays = np.maximum(finishes + tail - end, 0.0)
    share = speeds / top
    return _lowest(
        delays + LATENESS_WEIGHT * (finishes - best) + FAST_MACHINE_WEIGHT * runs * (share * share)
    )


def _lowest(scores: Floats) -> tuple[Floats, int]:
    return scores, int(scores.argmin())


RULES = {
    "slack": Rule("slack", _slack),
    "heft": Rule("heft", _heft),
    "peft": Rule("peft", _peft),
    "est": Rule("est", _est),
}
PAPER_RULES = {
    f"paper-{name}": Rule(f"paper-{name}", RULES[name].score, from_last_finish=True)
    for name in ("heft", "peft", "est")
}
