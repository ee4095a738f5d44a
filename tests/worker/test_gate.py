"""What the gate lets through, and which model gives way."""

import math

import numpy as np
import pytest
from scipy import stats

from flowtime_model.online import gate
from flowtime_model.online.state import Progress
from tests.worker.parts import learner_of, like_slack, pool_after, poor, traffic, with_weight

GOOD = like_slack()


@pytest.fixture(scope="module")
def split():
    return pool_after(traffic(60))[1]


def judge(candidate, active, split):
    state = Progress(rival="v7"), learner_of(candidate).arrays()
    return learner_of(active, "v7", state).judge(split, "v8", False)[1]


def costs(mean, luck=1.0):
    return [mean - luck, mean + luck] * 8


def test_a_better_candidate_passes_and_the_reason_has_the_figures(split):
    verdict = judge(GOOD, poor(), split)
    assert verdict.promoted
    assert verdict.reason.startswith("promoted: mean flowtime ")
    assert f"for v7, in 16 paired simulations; a gain of {verdict.gain:.2%}" in verdict.reason


def test_a_worse_candidate_is_refused(split):
    verdict = judge(like_slack(sign=-1), GOOD, split)
    assert (verdict.promoted, verdict.clearly_worse) == (False, True)
    assert verdict.reason.startswith("rejected: ")


def test_an_equal_candidate_is_refused(split):
    verdict = judge(GOOD, GOOD, split)
    assert (verdict.promoted, verdict.gain, verdict.clearly_worse) == (False, 0, False)


def test_slack_answers_for_a_model_that_is_clearly_behind_it(split):
    assert "slack answers until" in judge(poor(), poor(), split).behind
    assert judge(GOOD, poor(), split).behind is None


@pytest.mark.parametrize(
    ("model", "was_behind", "is_behind"),
    [
        (100, False, False),
        (100.4, False, False),
        (101, False, True),
        (100, True, True),
        (99, True, False),
    ],
)
def test_slack_goes_on_answering_until_a_model_beats_it(model, was_behind, is_behind):
    own = costs(model, luck=0.1)
    played = gate.Played(own, own, [100] * 16, own)
    assert bool(gate.judge(played, "v7", 1, was_behind).behind) == is_behind


@pytest.mark.parametrize("value", [math.nan, math.inf, 3e38])
def test_weights_that_give_no_scores_are_refused_though_slack_would_win_for_them(value):
    verdict = gate.fault_of(with_weight(GOOD, value))
    assert (verdict.promoted, verdict.usable) == (False, False)
    assert "not finite" in verdict.reason


def test_the_margin_is_students_t():
    for attempt, risk in ((1, 0.025), (9, 0.05 / 90)):
        margin = gate.margin(gate.Comparison(1, 1, error=1, runs=64), attempt)
        assert margin == pytest.approx(stats.t.isf(risk, 63), rel=1e-3)


def test_many_tries_seldom_get_a_candidate_through_that_is_no_better():
    rng = np.random.default_rng(0)

    def passes(attempt):
        found = gate.compare(*rng.normal(100, 5, (2, 32)))
        return found.gain > gate.margin(found, attempt)

    lucky = sum(any(map(passes, range(1, 31))) for _ in range(400))
    assert 0 < lucky < 400 * 0.075  # a fixed test at 95% would let four in five through


def test_a_candidate_that_is_clearly_worse_starts_again_from_the_active_model(split):
    state = Progress(rival="v1"), learner_of(like_slack(sign=-1)).arrays()
    learner = learner_of(GOOD, "v1", state)

    _, verdict = learner.judge(split, "v2", False)

    assert not verdict.promoted
    assert (learner.progress.rival, learner.progress.rejections) == ("v1", 1)
    assert np.array_equal(learner.candidate.weights, GOOD.weights)


@pytest.mark.parametrize(
    ("active", "candidate", "live"),
    [
        (95, 90, "candidate"),
        (110, 90, "candidate"),
        (95, 95, "active"),
        (100.1, 100.1, "active"),
        (110, 110, "shipped"),
        (110, 105, "shipped"),
    ],
)
def test_the_best_of_the_three_models_is_live_after_a_round(active, candidate, live):
    played = gate.Played(costs(active), [100] * 16, [104] * 16, costs(candidate))
    verdict = gate.judge(played, "v7", 1, False)
    assert (verdict.promoted, bool(verdict.gave_way)) == (live == "candidate", live == "shipped")
    assert verdict.gain_on_shipped == pytest.approx(1 - candidate / 100)
    assert verdict.behind is None  # `slack` is compared with the model that stays


@pytest.mark.parametrize(("active", "gives_way"), [(99.9, False), (100, False), (100.1, True)])
def test_after_a_change_a_model_gets_no_benefit_of_the_doubt(active, gives_way):
    played = gate.Played(costs(active), [100] * 16, [104] * 16)
    assert bool(gate.review(played, "v7", False).gave_way) == gives_way


def test_learning_starts_again_from_the_shipped_model_once_one_gives_way(split):
    learner = learner_of(poor(), "v1", shipped=GOOD)
    assert "gave way to shipped when the traffic changed" in learner.review(split, False).gave_way
    assert learner.progress.rival == "shipped"
    assert np.array_equal(learner.candidate.weights, GOOD.weights)
