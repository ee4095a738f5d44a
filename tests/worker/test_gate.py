"""What the gate lets through, and the simulations that it judges on."""

import math

import numpy as np
import pytest
from scipy import stats

from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_model.online import gate
from flowtime_model.online.learner import Learner
from flowtime_model.online.scenarios import ScenarioMaker
from flowtime_model.online.settings import OnlineSettings
from flowtime_model.online.state import Progress
from flowtime_model.rollouts import rollout_of
from flowtime_planner.policy import RULES
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.simulation import LocalScheduler
from tests.worker.parts import FLEET, SMALL, like_slack, pool_after, poor, traffic, with_weight

GOOD = like_slack()


def split_after(*arguments):
    return pool_after(*arguments)[1]


@pytest.fixture(scope="module")
def split():
    return split_after(traffic(60))


def judge(candidate, active, split, was_behind=False):
    played = [gate.play(split.gate.draw(seed), active, candidate) for seed in range(16)]
    return gate.judge(played, "v7", 1, was_behind)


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
    played = [[model + luck] * 2 + [100] for luck in (-0.1, 0.1) * 8]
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
    settings, progress = OnlineSettings(**SMALL), Progress()
    Learner(GOOD, "v1", settings, progress, {})
    astray = Learner(like_slack(sign=-1), "v1", settings, Progress(), {}).arrays()
    learner = Learner(GOOD, "v1", settings, progress, astray)

    *slices, (_, verdict) = (learner.judge(split, "v2", False) for _ in range(16))

    assert not any(slices) and not verdict.promoted
    assert (progress.rival, progress.rejections) == ("v1", 1)
    assert np.array_equal(learner.candidate.weights, GOOD.weights)


def test_the_gate_has_workflows_of_its_own_at_the_pools_load():
    trace = generate_trace(6, 60, seed=0, sizes=range(8, 13))
    split = split_after(trace)
    training, judging = ({past.measured for past in supply.workflows} for supply in split)
    assert (len(training), len(judging), len(training | judging)) == (40, 20, 60)

    def work_rate(*traces):
        work = sum(arrival.workflow.shape.total_runtime for one in traces for arrival in one)
        return work / sum(one[-1].at for one in traces)

    for supply in split:
        drawn = [supply.draw(seed).trace for seed in range(100)]
        assert work_rate(*drawn) == pytest.approx(work_rate(trace), rel=0.1)
    assert split.training.draw(1).trace[0].at != split.gate.draw(1).trace[0].at


def test_simulated_tasks_take_their_measured_time_while_the_actor_sees_the_estimate():
    trace = traffic(6)
    supply = split_after(trace, Disturbances(noise=0.5, missing=0.3)).training
    tasks = rollout_of(supply.draw(0)).state.arrays["static_tasks"]
    true = {round(run, 5) for _, workflow in trace for run in workflow.runtimes}
    assert {round(run, 5) for run in tasks["true_runtime"].tolist()} <= true
    assert (tasks["runtime"] != tasks["true_runtime"]).all()


def test_there_is_nothing_to_simulate_without_machines_that_can_run_the_workflows():
    scheduler = LocalScheduler(RULES["slack"])
    for name in "ab":
        scheduler.submit(0, name, build_workflow([TaskSpec("t", 1, requires={"gpu": "yes"})]))
    pool, maker = scheduler.pool, ScenarioMaker(100)
    assert maker.split(pool, list(pool.workflows.values())) is None
    scheduler.put_machine(0, FLEET[0], "up")
    assert maker.split(pool, list(pool.workflows.values())) is None
