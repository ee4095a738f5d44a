"""The rules against two other implementations. A benchmark checks every figure."""

import csv

import pytest

from benchmarks.common.runs import rule_flowtimes
from benchmarks.flowtime.reference import (
    FOLDER,
    HOLD_TOLERANCE,
    QUEUE_TOLERANCE,
    Row,
    expected_rows,
)
from tests.shared_data import needs_shared

pytestmark = needs_shared


def row_named(name):
    return next(row for row in expected_rows() if str(row) == name)


@pytest.mark.parametrize("rule", ["paper-heft", "paper-peft", "heft"])
def test_each_flowtime_is_that_of_the_authors_simulator(rule):
    records = csv.DictReader((FOLDER / "authors-100-flowtimes.csv").read_text().splitlines())
    theirs = [float(record[rule]) for record in records]
    ours = rule_flowtimes(rule, Row("authors-100.csv", "6x4", {}).scenario("listed"))
    assert len(theirs) == 100
    assert ours.tolist() == pytest.approx(theirs, abs=1e-5)


@pytest.mark.parametrize(
    ("column", "name"),
    [
        ("paper-heft listed", "5x5, 5.4"),
        ("est", "6x4, 30"),
        ("peft", "6x4, 48"),
        ("heft", "5x5, 30"),
        ("slack", "6x4, 60"),
    ],
)
def test_queued_mean_flowtime(column, name):
    row, (rule, *settings) = row_named(name), column.split()
    mean = rule_flowtimes(rule, row.scenario(*settings)).mean()
    assert mean == pytest.approx(row.figures[column], rel=QUEUE_TOLERANCE)


def test_holding_tasks_back_on_the_busiest_row():
    row = max(expected_rows(), key=lambda row: row.figures["load"])
    mean = rule_flowtimes("slack", row.scenario("hold")).mean()
    assert row.lower_bound < mean <= row.figures["slack hold"] * (1 + HOLD_TOLERANCE)


def test_lower_bounds():
    rows = expected_rows()
    expected = [row.figures["lower_bound"] for row in rows]
    assert [row.lower_bound for row in rows] == pytest.approx(expected, abs=0.01)
