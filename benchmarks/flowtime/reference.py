"""The rules against a separate implementation's figures, and the actor against the best of them."""

import csv
from collections.abc import Iterator, Mapping
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.common.checks import Checks
from benchmarks.common.runs import Runs
from benchmarks.common.tables import print_table
from flowtime_core.records.settings import Dispatch, Order
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Trace
from flowtime_formats.traces.files import read_trace
from flowtime_model.compare.intervals import paired_gap
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_planner.tables.rows import Floats
from flowtime_simulator.results import lower_bound
from tests.shared_data import SHARED

checks = Checks("flowtime.reference")

FOLDER = SHARED / "benchmarks"
COLUMNS = ("paper-heft listed", "heft listed", "est", "peft", "heft", "slack", "slack hold")
QUEUE_TOLERANCE, HOLD_TOLERANCE = 0.002, 0.03
BUSY_LOAD = 0.4


class Row(NamedTuple):
    trace: str
    fleet: str
    figures: Mapping[str, float]

    def __str__(self) -> str:
        return f"{self.fleet}, {self.trace.removesuffix('.csv').rpartition('-')[2]}"

    def scenario(self, *settings: str) -> Scenario:
        dispatch: Dispatch = "hold" if "hold" in settings else "queue"
        order: Order = "listed" if "listed" in settings else "rank"
        return Scenario(_trace(self.trace), read_fleet(self.fleet), dispatch, order)

    @property
    def lower_bound(self) -> float:
        return lower_bound(*self.scenario()[:2])


# The GOODRL authors' traces, and their released actor's mean flowtime in their own simulator.
AUTHORS_ROWS = (
    Row("authors-300-rate-5.4.csv", "5x5", {"GOODRL": 391.0}),
    Row("authors-300-rate-9.csv", "6x4", {"GOODRL": 275.0, "at most": 261.0}),
    Row("authors-300-rate-48.csv", "6x4", {"GOODRL": 477.5}),
)


def expected_rows() -> list[Row]:
    records = csv.DictReader((FOLDER / "expected.csv").read_text().splitlines())
    return [
        Row(record.pop("trace"), record.pop("fleet"), {k: float(v) for k, v in record.items()})
        for record in records
    ]


def matches(column: str, ours: float, expected: float) -> bool:
    """The reference's `hold` has no ageing, so ours need only be near it, or below."""
    if "hold" in column:
        return ours <= expected * (1 + HOLD_TOLERANCE)
    return abs(ours / expected - 1) <= QUEUE_TOLERANCE


@cache
def _trace(name: str) -> Trace:
    return read_trace(FOLDER / "traces" / name)


def _column(runs: Runs, row: Row, column: str) -> Floats:
    rule, *settings = column.split()
    return runs.rule(rule, row.scenario(*settings))


def _best_rule(runs: Runs, row: Row) -> str:
    return min(RULES, key=lambda rule: _column(runs, row, rule).mean())


def rule_rows(runs: Runs) -> Iterator[list[object]]:
    for row in expected_rows():
        means = {column: _column(runs, row, column).mean() for column in COLUMNS}
        cells = []
        for column, ours in (means | {"lower_bound": row.lower_bound}).items():
            expected = row.figures[column]
            miss = f"{column} on {row} is {ours:.2f}; the reference has {expected}"
            checks.require(matches(column, ours, expected), miss)
            cells.append(f"{ours:,.1f} ({round(ours / expected - 1, 4) + 0:+.2%})")
        yield [row, f"{row.figures['load']:.2f}", *cells]


def compare_with_slack(runs: Runs, dispatch: Dispatch) -> list[tuple[Row, float]]:
    """Print the table, and give the share by which the actor is above `slack` on each row."""
    lines, gaps = [], []
    for row in expected_rows():
        rule = _best_rule(runs, row) if dispatch == "queue" else "slack"
        actor = runs.actor(row.scenario(dispatch))
        best = _column(runs, row, f"{rule} {dispatch}")
        gaps.append((row, actor.mean() / _column(runs, row, f"slack {dispatch}").mean() - 1))
        means = [row.lower_bound, rule, best.mean(), actor.mean(), paired_gap([actor], [best])]
        tails = [
            f"{np.percentile(best, share):,.0f} / {np.percentile(actor, share):,.0f}"
            for share in (95, 100)
        ]
        lines.append([row, f"{row.figures['load']:.2f}", *means, *tails])
    header = ["Fleet, rate", "Load", "Lower bound", "Best rule", "Its mean", "Actor", "Gap"]
    print_table(
        f"Flowtime in seconds under `{dispatch}`, 2,000 workflows a row. "
        "The gap's 95% interval is from ten batches of consecutive workflows."
        + (" Of the rules, only `slack` is run." if dispatch == "hold" else ""),
        [*header, "95th percentile, rule / actor", "Worst, rule / actor"],
        lines,
    )
    return gaps


def check_actor(runs: Runs) -> None:
    gaps = compare_with_slack(runs, "queue")
    checks.hold("worst gap to slack under queue", max(gap for _, gap in gaps))
    busy = [gap for row, gap in gaps if row.figures["load"] > BUSY_LOAD]
    checks.hold("mean gap to slack on busy rows", fmean(busy))
    held = compare_with_slack(runs, "hold")
    checks.hold("mean gap to slack under hold", fmean(gap for _, gap in held))


def authors_rows(runs: Runs) -> Iterator[list[object]]:
    for row in AUTHORS_ROWS:
        rule, actor = _best_rule(runs, row), runs.actor(row.scenario()).mean()
        checks.hold(f"flowtime on the authors' {row}", actor)
        theirs = [_column(runs, row, "paper-heft listed").mean(), row.figures["GOODRL"]]
        yield [row, *theirs, rule, _column(runs, row, rule).mean(), actor, row.lower_bound]


def main() -> None:
    runs = Runs.from_arguments(__doc__)
    print_table(
        "The rules' mean flowtime in seconds, and its distance from a separate implementation's.",
        ["Fleet, rate", "Load", *COLUMNS, "Lower bound"],
        rule_rows(runs),
    )
    check_actor(runs)
    theirs = ["paper-heft listed", "Released GOODRL"]
    print_table(
        "Mean flowtime in seconds on the GOODRL authors' traces of 300 workflows, under `queue`.",
        ["Fleet, rate", *theirs, "Best rule", "Its mean", "Actor", "Lower bound"],
        authors_rows(runs),
    )
    checks.finish()


if __name__ == "__main__":
    main()
