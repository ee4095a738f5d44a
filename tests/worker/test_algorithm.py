"""PPO from a pool's live state, with its warm-up and gradient control, and evolution."""

import math

import numpy as np
import pytest

from flowtime_model.online.state import decode_state, encode_state
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_model.training.optimiser import GradientControl
from flowtime_planner.actor.layout import tensors_of
from flowtime_planner.policy import RULES
from flowtime_simulator.simulation import LocalScheduler
from tests.model.models import play
from tests.worker.parts import FLEET, MIX, learn_a_window, learner_of, pool_after, poor, traffic


@pytest.fixture(scope="module")
def live():
    return pool_after(traffic(12))


def learner_with(**changes):
    return learner_of(poor(), **changes)


def test_gradient_control_has_a_fixed_limit_and_one_from_the_last_epoch():
    control = GradientControl(fixed_limit=10)
    assert [control.passes(norm) for norm in (1, 3, math.nan)] == [True, True, False]
    control.end_epoch()  # a mean of 2 and a deviation of 1
    assert [control.passes(norm) for norm in (3.1, 9)] == [False, False]
    control.end_epoch()  # nothing passed, so only the fixed limit is left
    assert [control.passes(norm) for norm in (9.9, 10.1)] == [True, False]


def test_the_critic_warms_up_alone_and_then_takes_more_steps_than_the_actor(live):
    learner = learner_with(gradient_control=False)
    assert "steps" not in learn_a_window(learner, *live)
    assert np.array_equal(learner.candidate.weights, poor().weights)
    assert learner.arrays()["ppo.critic.out.weight"].any()

    figures = learn_a_window(learner, *live)
    assert figures["critic_steps"] == 4 * figures["steps"] > figures["skipped"] == 0
    assert not np.array_equal(learner.candidate.weights, poor().weights)


def test_a_gradient_above_the_limit_changes_no_weight(live):
    learner = learner_with(gradient_limit=1e-9, critic_warm_up=0)
    figures = learn_a_window(learner, *live)
    assert figures["steps"] == 0 < figures["skipped"]
    assert np.array_equal(learner.candidate.weights, poor().weights)


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
def test_the_first_branches_are_from_the_pool_as_it_is(live, dispatch, monkeypatch):
    scheduler, started = LocalScheduler(RULES["slack"], dispatch), []
    for machine in FLEET:
        scheduler.put_machine(500, machine, "up")
    scheduler.submit(500, "running", MIX[0])
    scheduler.assign(500, [], 100)
    monkeypatch.setattr(
        "flowtime_model.online.learner.forks_in", lambda rollout, *_: started.append(rollout) or []
    )
    learner_with().branch(scheduler.pool, live[1])
    (rollout,) = started
    assert [workflow.id for workflow in rollout.live] == ["running"]
    assert rollout.state.run.running > 0
    assert rollout.state.arrivals[0].at >= 500
    assert rollout.state.pool.hold == (dispatch == "hold")


def test_ppo_alone_improves_a_poor_actor(live):
    learner = learner_with(window=32, critic_epochs=1)
    for _ in range(8):
        learn_a_window(learner, *live)

    rollout = rollout_of(Scenario(traffic(100, seed=9), FLEET))
    before, after = (play(rollout, model).flowtimes.mean() for model in (poor(), learner.candidate))
    assert after < 0.8 * before


def test_evolution_alone_improves_a_poor_actor_by_its_linear_layer(live):
    learner = learner_with()
    for _ in range(12):
        learner.evolve(live[1])

    rollout = rollout_of(Scenario(traffic(100, seed=9), FLEET))
    before, after = (play(rollout, model).flowtimes.mean() for model in (poor(), learner.candidate))
    assert after < 0.8 * before
    changed = tensors_of(learner.candidate.weights - poor().weights)
    assert [name for name, tensor in changed.items() if tensor.any()] == ["skip.weight"]


def test_a_restored_learner_goes_on_exactly_as_one_that_never_stopped(live):
    first = learner_with()
    for _ in range(3):
        learn_a_window(first, *live)
    stored = encode_state(first.progress, first.arrays())
    second = learner_of(poor(), state=decode_state(stored))

    for _ in range(2):
        assert learn_a_window(first, *live) == learn_a_window(second, *live)
    for learner in (first, second):
        learner.evolve(live[1])

    assert first.arrays().keys() == second.arrays().keys()
    assert all(np.array_equal(array, second.arrays()[n]) for n, array in first.arrays().items())
    assert "ppo.actor.out.weight:exp_avg" in first.arrays()
