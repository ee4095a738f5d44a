"""A learning pool against a frozen one on the same trace. It fails if a target is missed.

Run as `OMP_NUM_THREADS=1 python -m benchmarks.learning.online`. The learning pool is the real
service, with its worker. The frozen pool and the rules never change, so they are simulated, which
the tests hold equal to a replay. Each run is saved as it ends, and is reused until the code
changes.
"""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from matplotlib.figure import Figure

from benchmarks.common.inputs import code_digest, require_reference_data
from benchmarks.common.runs import Benchmark, print_table
from benchmarks.learning.replay import Lived, live
from benchmarks.learning.workloads import changing_pool, paper_setting
from flowtime_core.state.fleet import Fleet
from flowtime_model.model_file import Model, fresh_weights, read_model
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_planner.tables.rows import Floats
from tests.shared_data import ROOT

WARM_UP = 0.25  # of the trace
END = 0.25  # the part of it that a pool ends with
LEAST_GAIN, MOST_LOSS, LEAST_GAP_CLOSED = 0.03, 0.005, 0.5


class Case(NamedTuple):
    name: str
    scenario: Callable[[int, int], Scenario] = changing_pool
    share: float = 1.0  # of the usual number of workflows
    online: Mapping[str, object] = {}
    poor: bool = False


CHANGING = Case("changing")
PAPER = Case("paper", paper_setting, share=0.5)
POOR = Case("poor-weights", share=0.5, poor=True)
CASES = (
    CHANGING,
    PAPER,
    POOR,
    Case("no-gradient-control", online={"gradient_control": False}),
    Case("one-critic-epoch", online={"critic_epochs": 1}),
    Case("with-evolution", online={"generations": 8}),
)


class Run(NamedTuple):
    case: Case
    seed: int
    workflows: int

    @property
    def scenario(self) -> Scenario:
        return self.case.scenario(round(self.workflows * self.case.share), self.seed)

    @property
    def start(self) -> Model:
        return Model(fresh_weights(self.seed)) if self.case.poor else read_model()

    @property
    def path(self) -> Path:
        name = f"{self.case.name}-{self.seed}-{self.workflows}.json"
        return ROOT / "runs" / "online" / code_digest() / name

    def make(self) -> None:
        lived = live(self.scenario, self.start if self.case.poor else None, self.case.online)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(msgspec.json.encode(lived))
        print(f"{self.case.name}, seed {self.seed}: done", file=sys.stderr)


class Outcome:
    """Each workflow's flowtime under each contender. Means leave out the warm-up."""

    def __init__(self, run: Run) -> None:
        scenario, benchmark = run.scenario, Benchmark(run.start)
        self.run, self.lived = run, msgspec.json.decode(run.path.read_bytes(), type=Lived)
        self.learning, self.frozen = np.array(self.lived.flowtimes), benchmark.actor(scenario)
        self.rules = {name: benchmark.rule(name, scenario) for name in RULES}
        fleet = Fleet((machine, True) for machine in scenario.fleet)
        self.bounds = np.array([fleet.lower_bound(workflow) for _, workflow in scenario.trace])
        self.best_rule = min(self.rules, key=lambda name: warm(self.rules[name]))
        self.gain = 1 - warm(self.learning) / warm(self.frozen)
        rivals = (ending(self.frozen), min(map(ending, self.rules.values())))
        self.end_gains = [1 - ending(self.learning) / rival for rival in rivals]
        self.whole_gain = 1 - self.learning.mean() / self.frozen.mean()

    @property
    def gap_closed(self) -> float:
        frozen = warm(self.frozen)
        return (frozen - warm(self.learning)) / (frozen - warm(self.rules["slack"]))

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


def misses(outcomes: Sequence[Outcome]) -> list[str]:
    found = []
    ends = [outcome.end_gains for outcome in outcomes if outcome.run.case == CHANGING]
    if ends and np.mean(ends, axis=0).min() < LEAST_GAIN:
        found.append(
            f"the changing pool ends under {LEAST_GAIN:.0%} below the frozen one or a rule"
        )
    for outcome in outcomes:
        case, name = outcome.run.case, f"{outcome.run.case.name}, seed {outcome.run.seed}"
        if case == PAPER and min(outcome.gain, outcome.whole_gain) < -MOST_LOSS:
            found.append(f"{name}: learning is more than {MOST_LOSS:.1%} behind")
        if case == POOR:
            print(f"{name}: {outcome.gap_closed:.1%} of the gap to slack is closed")
            if outcome.gap_closed < LEAST_GAP_CLOSED:
                found.append(f"{name}: less than half of the gap to slack is closed")
    return found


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
    options = parser.parse_args()
    cases = [case for case in CASES if case.name in (options.cases or [case.name])]
    if PAPER in cases:
        require_reference_data()
    runs = [Run(case, seed, options.workflows) for case in cases for seed in options.seeds]
    if not options.saved:
        with ProcessPoolExecutor(options.jobs) as executor:
            list(executor.map(Run.make, [run for run in runs if not run.path.exists()]))
    outcomes = [Outcome(run) for run in runs if run.path.exists()]
    unmade = [
        f"{run.case.name}, seed {run.seed}: no run of this code is saved"
        for run in runs
        if not run.path.exists()
    ]
    print_table(
        "Mean flowtime in seconds, after warm-up", COLUMNS, [outcome.row() for outcome in outcomes]
    )
    if changing := [outcome for outcome in outcomes if outcome.run.case == CHANGING]:
        draw(changing, options.plot)
    sys.exit("\n".join(unmade + misses(outcomes)) or None)


if __name__ == "__main__":
    main()
