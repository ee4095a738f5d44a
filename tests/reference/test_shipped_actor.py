"""The shipped weights on traces and workflows that they were not trained on."""

from statistics import fmean

import pytest

from benchmarks.common.runs import actor_flowtimes
from benchmarks.flowtime.reference import AUTHORS_ROWS, BUSY_LOAD, expected_rows
from flowtime_model.model_file import read_model
from tests.shared_data import needs_shared

pytestmark = needs_shared

MOST_ABOVE_SLACK = 0.003


@pytest.fixture(scope="module")
def gaps_to_slack():
    model = read_model()
    return [
        (row, actor_flowtimes(model, row.scenario()).mean() / row.figures["slack"] - 1)
        for row in expected_rows()
    ]


def test_it_is_nowhere_much_above_slack(gaps_to_slack):
    assert len(gaps_to_slack) == 9
    assert {str(row): gap for row, gap in gaps_to_slack if gap > MOST_ABOVE_SLACK} == {}


def test_it_beats_slack_on_the_busy_rows(gaps_to_slack):
    busy = [gap for row, gap in gaps_to_slack if row.figures["load"] > BUSY_LOAD]
    assert len(busy) == 5
    assert fmean(busy) <= -0.04  # another CPU's rounding can move a busy row by several percent


@pytest.mark.parametrize("row", AUTHORS_ROWS, ids=str)
def test_it_beats_the_released_goodrl(row):
    mean = actor_flowtimes(read_model(), row.scenario()).mean()
    assert row.lower_bound < mean < min(row.figures.values())
