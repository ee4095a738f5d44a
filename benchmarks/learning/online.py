"""A learning pool against a frozen one on the same trace.

The learning pool is the real service, with its worker. The frozen pool and the rules never change,
so they are simulated, which the tests hold equal to a replay. Each run is saved as it ends, and is
reused until the code changes.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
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
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_planner.tables.rows import Floats
from tests.shared_data import ROOT

checks = Checks("learning.online")

WARM_UP = 0.25  # of the trace
END = 0.25  # the part of it that a pool ends with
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
        lived = live(self.scenario)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(msgspec.json.encode(lived))
        print(f"{self.case.name}, seed {self.seed}: done", file=sys.stderr)


class Outcome:
    """Each workflow's flowtime under each contender. Means leave out the warm-up."""

    def __init__(self, run: Run) -> None:
        scenario, simulated = run.scenario, Runs(read_model())
        self.run, self.lived = run, msgspec.json.decode(run.path.read_bytes(), type=Lived)
        self.learning, self.frozen = np.array(self.lived.flowtimes), simulated.actor(scenario)
        self.rules = {name: simulated.rule(name, scenario) for name in RULES}
        fleet = Fleet((machine, True) for machine in scenario.fleet)
        self.bounds = np.array([fleet.lower_bound(workflow) for _, workflow in scenario.trace])
        self.best_rule = min(self.rules, key=lambda name: warm(self.rules[name]))
        self.gain = 1 - warm(self.learning) / warm(self.frozen)
        rivals = (ending(self.frozen), min(map(ending, self.rules.values())))
        self.end_gains = [1 - ending(self.learning) / rival for rival in rivals]
        self.whole_gain = 1 - self.learning.mean() / self.frozen.mean()

    def row(self) -> list[str]:
        best, counters = self.best_rule, self.lived.counters
        promoted, skipped = counters["verdicts_total promoted"], counters["skipped_steps_total"]
        return [
            f"{self.run.case.name}, {self.run.seed}",
            *(f"{warm(flowtimes):.1f}" for flowtimes in (self.learning, self.frozen)),
            f"{warm(self.rules[best]):.1f} ({best})",
            f"{warm(self.bounds):.1f}",
            f"{self.gain:.2%}",
            f"{self.whole_gain:.2%}",
            *(f"{gain:.2%}" for gain in self.end_gains),
            f"{self.lived.deciders.get('slack', 0) / sum(self.lived.deciders.values()):.0%}",
            f"{promoted:.0f} of {promoted + counters['verdicts_total rejected']:.0f}",
            f"{skipped:.0f} of {skipped + counters['updates_total actor']:.0f}",
        ]


COLUMNS = [
    *("Case, seed", "Learning", "Frozen", "Best rule", "Lower bound"),
    *("Gain", "With warm-up", "At the end", "On the best rule, at the end"),
    *("Answered by slack", "Promoted", "Steps skipped"),
]


def warm(flowtimes: Floats) -> float:
    return float(flowtimes[round(WARM_UP * len(flowtimes)) :].mean())


def ending(flowtimes: Floats) -> float:
    return float(flowtimes[-round(END * len(flowtimes)) :].mean())


def check(outcomes: Sequence[Outcome]) -> None:
    if ends := [outcome.end_gains for outcome in outcomes if outcome.run.case == CHANGING]:
        on_frozen, on_rule = np.mean(ends, axis=0)
        checks.hold("changing: mean gap to frozen in the last quarter", -on_frozen)
        checks.hold("changing: mean gap to the best rule in the last quarter", -on_rule)
    if quiet := [outcome for outcome in outcomes if outcome.run.case == PAPER]:
        checks.hold("paper: worst gap to frozen", -min(outcome.gain for outcome in quiet))
        loss = -min(outcome.whole_gain for outcome in quiet)
        checks.require(loss <= MOST_LOSS, f"paper: with the warm-up, learning is {loss:.1%} behind")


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
        at = outcome.lived.promotions
        axes.plot(at, [0] * len(at), "^", color="#0072b2", clip_on=False, label="promotion")
        axes.set(title=f"Seed {outcome.run.seed}", xlim=(0, count), ylim=(0, None))
    figure.supxlabel("Workflows so far. The rate and the mix change at the line", fontsize="medium")
    figure.supylabel(f"Mean flowtime of the last {width}, s", fontsize="medium")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workflows", type=int, default=1000)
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
        "Mean flowtime in seconds, after warm-up", COLUMNS, [outcome.row() for outcome in outcomes]
    )
    if changing := [outcome for outcome in outcomes if outcome.run.case == CHANGING]:
        draw(changing, options.plot)
    check(outcomes)
    checks.finish()


if __name__ == "__main__":
    main()
