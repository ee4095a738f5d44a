"""The rules against a separate implementation's figures, and the actor against the best of them.

Run as `OMP_NUM_THREADS=1 python -m benchmarks.flowtime.reference`. It fails if a target is missed.
"""

import csv
from collections.abc import Iterator, Mapping
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.common.runs import Benchmark, print_table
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

FOLDER = SHARED / "benchmarks"
COLUMNS = ("paper-heft listed", "heft listed", "est", "peft", "heft", "slack", "slack hold")
QUEUE_TOLERANCE, HOLD_TOLERANCE = 0.002, 0.03
MOST_ABOVE_SLACK, LEAST_BELOW_SLACK, BUSY_LOAD = 0.003, 0.06, 0.4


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


def _column(benchmark: Benchmark, row: Row, column: str) -> Floats:
    rule, *settings = column.split()
    return benchmark.rule(rule, row.scenario(*settings))


def _best_rule(benchmark: Benchmark, row: Row) -> str:
    return min(RULES, key=lambda rule: _column(benchmark, row, rule).mean())


def rule_rows(benchmark: Benchmark) -> Iterator[list[object]]:
    for row in expected_rows():
        means = {column: _column(benchmark, row, column).mean() for column in COLUMNS}
        cells = []
        for column, ours in (means | {"lower_bound": row.lower_bound}).items():
            expected = row.figures[column]
            miss = f"{column} on {row} is {ours:.2f}; the reference has {expected}"
            benchmark.expect(matches(column, ours, expected), miss)
            cells.append(f"{ours:,.1f} ({round(ours / expected - 1, 4) + 0:+.2%})")
        yield [row, f"{row.figures['load']:.2f}", *cells]


def compare_with_slack(benchmark: Benchmark, dispatch: Dispatch) -> list[tuple[Row, float]]:
    """Print the table, and give the share by which the actor is above `slack` on each row."""
    lines, gaps = [], []
    for row in expected_rows():
        rule = _best_rule(benchmark, row) if dispatch == "queue" else "slack"
        actor = benchmark.actor(row.scenario(dispatch))
        best = _column(benchmark, row, f"{rule} {dispatch}")
        gaps.append((row, actor.mean() / _column(benchmark, row, f"slack {dispatch}").mean() - 1))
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


def check_actor(benchmark: Benchmark) -> None:
    gaps = compare_with_slack(benchmark, "queue")
    for row, gap in gaps:
        miss = f"the actor is {gap:.2%} above slack on {row}; the limit is {MOST_ABOVE_SLACK:.1%}"
        benchmark.expect(gap <= MOST_ABOVE_SLACK, miss)
    busy = fmean(gap for row, gap in gaps if row.figures["load"] > BUSY_LOAD)
    summary = f"Above load {BUSY_LOAD}, the actor's mean gap to `slack` is {busy:+.2%}"
    print(f"{summary}.\n")
    benchmark.expect(
        busy <= -LEAST_BELOW_SLACK, f"{summary}; the target is {-LEAST_BELOW_SLACK:.1%}"
    )

    held = fmean(gap for _, gap in compare_with_slack(benchmark, "hold"))
    summary = f"Under `hold`, the actor's mean gap to `slack` is {held:+.2%}"
    print(f"{summary}.\n")
    benchmark.expect(held <= 0, f"{summary}; the target is 0 or less")


def authors_rows(benchmark: Benchmark) -> Iterator[list[object]]:
    for row in AUTHORS_ROWS:
        rule, actor = _best_rule(benchmark, row), benchmark.actor(row.scenario()).mean()
        limit = min(row.figures.values())
        miss = f"the actor has {actor:.1f} on the authors' {row}; it must be below {limit}"
        benchmark.expect(actor < limit, miss)
        theirs = [_column(benchmark, row, "paper-heft listed").mean(), row.figures["GOODRL"]]
        yield [row, *theirs, rule, _column(benchmark, row, rule).mean(), actor, row.lower_bound]


def main() -> None:
    benchmark = Benchmark.from_arguments(__doc__)
    print_table(
        "The rules' mean flowtime in seconds, and its distance from a separate implementation's.",
        ["Fleet, rate", "Load", *COLUMNS, "Lower bound"],
        rule_rows(benchmark),
    )
    check_actor(benchmark)
    theirs = ["paper-heft listed", "Released GOODRL"]
    print_table(
        "Mean flowtime in seconds on the GOODRL authors' traces of 300 workflows, under `queue`.",
        ["Fleet, rate", *theirs, "Best rule", "Its mean", "Actor", "Lower bound"],
        authors_rows(benchmark),
    )
    benchmark.finish()


if __name__ == "__main__":
    main()
