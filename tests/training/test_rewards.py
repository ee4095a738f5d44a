from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.model_file import BadModelError
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_model.training.costs import cost_so_far
from flowtime_model.training.experience import Recording, record
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.rollout import advance
from flowtime_simulator.disturbances import Disturbances
from tests.training.toys import BUSY, FLEET, always_slowest, chain, leaning_to_slow

TWO_STEPS = Scenario([Arrival(0.0, chain(4.0, 12.0))], FLEET)  # at its quickest, 4 s


def rewards_of(scenario, *settings):
    return [step.reward for step in record(scenario, always_slowest(), Recording(*settings), 0)[0]]


@pytest.mark.parametrize("objective", ["flowtime", "makespan"])
def test_dense_rewards_come_with_their_cause_and_the_papers_at_the_end(objective):
    assert rewards_of(TWO_STEPS, "dense", objective) == [-3 / 4, -9 / 4]
    assert rewards_of(TWO_STEPS, "completion", objective) == [0, -16 / 4]


@pytest.mark.parametrize("noise", [0.0, 0.6])
@pytest.mark.parametrize("reward", ["dense", "completion"])
@pytest.mark.parametrize("objective", ["flowtime", "makespan"])
def test_costs_sum_to_the_objective(objective, reward, noise):
    disturbances = Disturbances(noise=noise, seed=1)
    scenario = BUSY.split(200)[0].draw(3)._replace(disturbances=disturbances)
    rollout = rollout_of(scenario)
    played, s = rollout.play(RULES["est"]), rollout.start(RULES["est"])
    advance(s)
    total = cost_so_far(s, s.pool.now, reward, objective)
    told = [disturbances.as_submitted(n, spec) for n, (_, spec) in enumerate(scenario.trace)]
    least = sum(spec.shape.critical_path / 4 for spec in told) * (reward == "dense")
    if objective == "flowtime":
        assert total == approx(played.flowtimes.sum() - least)
    else:
        assert total == approx(scenario.trace[0].at + played.makespan)


def test_a_held_task_is_charged_while_it_waits():
    trace = [Arrival(0.0, chain(40.0))] * 2
    s = rollout_of(Scenario(trace, FLEET[2:], "hold")).start(RULES["slack"])
    advance(s, 3.0)
    assert cost_so_far(s, 3.0, "dense", "flowtime") == 3


def test_rewards_do_not_depend_on_the_unit_of_time():
    scaled = Scenario([Arrival(0.0, chain(4e3, 12e3))], FLEET)
    assert rewards_of(scaled) == approx(rewards_of(TWO_STEPS))


def test_workflows_that_take_no_time_cost_nothing():
    assert rewards_of(Scenario([Arrival(0.0, chain(0.0, 0.0))], FLEET)) == [0, 0]


def test_a_cut_off_keeps_the_next_state_and_every_reward_before_it():
    scenario, model = BUSY.split(100)[0].draw(2), leaning_to_slow()
    whole = record(scenario, model, Recording("completion"), 5)
    cut = record(scenario, model, Recording("completion", max_steps=30), 5)
    assert whole.following is None
    assert [step.reward for step in cut.steps] == [step.reward for step in whole.steps[:30]]
    assert np.array_equal(cut.following.seen.own, whole.steps[30].seen.own)


def test_scores_that_are_not_finite_stop_the_recording():
    broken = replace(always_slowest(), weights=always_slowest().weights + np.float32("nan"))
    with pytest.raises(BadModelError, match="not finite"):
        record(TWO_STEPS, broken, Recording(), 0)
