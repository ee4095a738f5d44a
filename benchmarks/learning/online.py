"""A learning pool against a frozen one on the same trace.

The learning pool is the real service, and its worker has the default settings. The frozen pool and
the rules never change, so they are simulated, which the tests hold equal to a replay. Each run is
saved as it ends, and is reused until the code changes.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from matplotlib.figure import Figure

from benchmarks.common.checks import Checks
from benchmarks.common.inputs import code_digest, require_reference_data
from benchmarks.common.runs import Runs
from benchmarks.common.tables import print_table
from benchmarks.learning.replay import Lived, live
from benchmarks.learning.workloads import changing_pool, paper_setting
from flowtime_core.state.fleet import Fleet
from flowtime_model.model_file import read_model
from flowtime_model.online.settings import OnlineSettings
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_planner.tables.rows import Floats
from tests.shared_data import ROOT

checks = Checks("learning.online")

END = 0.25  # the part of the trace that a pool ends with
STRETCH = 200  # workflows in a row
LEAST_GAIN = 0.02  # where the traffic changes, over the whole trace
MOST_BEHIND = 0.05  # the frozen actor, over any stretch
MOST_LOSS = 0.005  # on a quiet pool, over the whole trace


class Case(NamedTuple):
    name: str
    scenario: Callable[[int, int], Scenario] = changing_pool
    share: float = 1.0  # of the usual number of workflows


CHANGING = Case("changing")
PAPER = Case("paper", paper_setting, share=0.5)
CASES = (CHANGING, PAPER)


class Run(NamedTuple):
    case: Case
    seed: int
    workflows: int

    @property
    def scenario(self) -> Scenario:
        return self.case.scenario(round(self.workflows * self.case.share), self.seed)

    @property
    def path(self) -> Path:
        name = f"{self.case.name}-{self.seed}-{self.workflows}.json"
        return ROOT / "runs" / "online" / code_digest() / name

    def make(self) -> None:
        lived = live(self.scenario, f"{self.case.name}-{self.seed}", OnlineSettings())
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(msgspec.json.encode(lived))
        print(f"{self.case.name}, seed {self.seed}: done", file=sys.stderr)


class Outcome:
    """Each workflow's flowtime under each contender. A gap is a share of the frozen actor's."""

    def __init__(self, run: Run) -> None:
        scenario, simulated = run.scenario, Runs(read_model())
        self.run, self.lived = run, msgspec.json.decode(run.path.read_bytes(), type=Lived)
        self.learning, self.frozen = np.array(self.lived.flowtimes), simulated.actor(scenario)
        self.rules = {name: simulated.rule(name, scenario) for name in RULES}
        fleet = Fleet((machine, True) for machine in scenario.fleet)
        self.bounds = np.array([fleet.lower_bound(workflow) for _, workflow in scenario.trace])
        self.best_rule = min(self.rules, key=lambda name: self.rules[name].mean())
        self.gap = float(self.learning.mean() / self.frozen.mean() - 1)
        self.worst_gap = float(self._gaps(STRETCH).max())
        self.end_gap = float(self._gaps(round(END * len(self.frozen)))[-1])

    def row(self) -> list[str]:
        best, counters = self.best_rule, self.lived.counters
        promoted = counters["verdicts_total promoted"]
        return [
            f"{self.run.case.name}, {self.run.seed}",
            *(f"{flowtimes.mean():.1f}" for flowtimes in (self.learning, self.frozen)),
            f"{self.rules[best].mean():.1f} ({best})",
            f"{self.bounds.mean():.1f}",
            *(f"{gap:+.1%}" for gap in (self.gap, self.worst_gap, self.end_gap)),
            f"{self.lived.deciders.get('slack', 0) / sum(self.lived.deciders.values()):.0%}",
            f"{promoted:.0f} of {promoted + counters['verdicts_total rejected']:.0f}",
            f"{counters['given_way_total']:.0f} ({counters['reviews_total']:.0f})",
            f"{sum(self.lived.slices):.0f}",
        ]

    def _gaps(self, length: int) -> Floats:
        """For each stretch of this many workflows."""
        ones = np.ones(min(length, len(self.frozen)))
        learning, frozen = (
            np.convolve(each, ones, "valid") for each in (self.learning, self.frozen)
        )
        return learning / frozen - 1


COLUMNS = [
    *("Case, seed", "Learning", "Frozen", "Best rule", "Lower bound"),
    *("Against frozen", f"Worst {STRETCH}", "Last quarter"),
    *("Answered by slack", "Promoted", "Gave way (reviews)", "Worker's CPU"),
]


def check(outcomes: Sequence[Outcome]) -> None:
    if changing := [outcome.gap for outcome in outcomes if outcome.run.case == CHANGING]:
        gain = -float(np.mean(changing))
        checks.require(gain >= LEAST_GAIN, f"changing: the mean gain on frozen is {gain:.1%}")
    for outcome in outcomes:
        name, worst = f"{outcome.run.case.name}, seed {outcome.run.seed}", outcome.worst_gap
        checks.require(worst < MOST_BEHIND, f"{name}: a stretch is {worst:.1%} behind frozen")
        if outcome.run.case == PAPER:
            checks.require(outcome.gap <= MOST_LOSS, f"{name}: {outcome.gap:.1%} behind frozen")


def draw(outcomes: Sequence[Outcome], path: Path) -> None:
    figure = Figure(figsize=(4 * len(outcomes), 3.6), layout="constrained")
    for axes, outcome in zip(
        figure.subplots(1, len(outcomes), squeeze=False)[0], outcomes, strict=True
    ):
        count, width = len(outcome.learning), len(outcome.learning) // 10
        for label, flowtimes, colour, style in (
            ("learning", outcome.learning, "#0072b2", "-"),
            ("frozen", outcome.frozen, "#e69f00", "-"),
            ("best rule", outcome.rules[outcome.best_rule], "#777777", "-"),
            ("lower bound", outcome.bounds, "black", ":"),
        ):
            means = np.convolve(flowtimes, np.ones(width) / width, "valid")
            axes.plot(range(width, count + 1), means, style, color=colour, label=label)
        axes.axvline(count / 2, color="black", linewidth=0.6)
        at = [n for n, (a, b) in enumerate(pairwise(outcome.lived.active), 1) if a != b]
        axes.plot(at, [0] * len(at), "^", color="#0072b2", clip_on=False, label="new model")
        axes.set(title=f"Seed {outcome.run.seed}", xlim=(0, count), ylim=(0, None))
    figure.supxlabel("Workflows so far. The rate and the mix change at the line", fontsize="medium")
    figure.supylabel(f"Mean flowtime of the last {width}, s", fontsize="medium")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workflows", type=int, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--cases", nargs="+", choices=[case.name for case in CASES])
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--saved", action="store_true", help="report the saved runs, and make none")
    parser.add_argument("--plot", type=Path, default=ROOT / "runs" / "online.png")
    options = checks.parse(parser, "cases", "jobs", "saved", "plot")
    cases = [case for case in CASES if case.name in (options.cases or [case.name])]
    if PAPER in cases:
        require_reference_data()
    runs = [Run(case, seed, options.workflows) for case in cases for seed in options.seeds]
    if not options.saved:
        with ProcessPoolExecutor(options.jobs) as executor:
            list(executor.map(Run.make, [run for run in runs if not run.path.exists()]))
    outcomes = [Outcome(run) for run in runs if run.path.exists()]
    for run in runs:
        name = f"{run.case.name}, seed {run.seed}"
        checks.require(run.path.exists(), f"{name}: no run of this code is saved")
    print_table(
        "Mean flowtime in seconds, over the whole trace",
        COLUMNS,
        [outcome.row() for outcome in outcomes],
    )
    if changing := [outcome for outcome in outcomes if outcome.run.case == CHANGING]:
        draw(changing, options.plot)
    check(outcomes)
    checks.finish()


if __name__ == "__main__":
    main()
