import math

import numpy as np
import pytest
import torch
from pytest import approx

from flowtime_model.network import log_probabilities
from flowtime_model.scenario import Scenario
from flowtime_model.training.dqn import shortfall_of, targets_of, transitions_of
from flowtime_model.training.experience import Recording, Trajectory, record
from flowtime_model.training.learner import softmax, temperature_for
from flowtime_model.training.losses import actor_loss, critic_loss
from flowtime_model.training.returns import advantages_of, discounted_returns, explained_variance
from flowtime_model.training.validation import least_makespan
from flowtime_simulator.workload import Arrival
from tests.training.toys import FLEET, always_slowest, chain, fork


def test_returns_bootstrap_at_a_cut_off():
    assert discounted_returns([1, 2, 4], 0.0, 0.5).tolist() == [3, 4, 4]
    assert discounted_returns([1, 2, 4], 8.0, 0.5).tolist() == [4, 6, 8]


@pytest.mark.parametrize(
    ("decay", "expected"), [(1.0, [2, 2, 7]), (0.0, [1, -1.5, 7]), (0.5, [1.0625, 0.25, 7])]
)
def test_advantages(decay, expected):
    assert advantages_of([1, 2, 4], [2, 4, 1], 8.0, 0.5, decay).tolist() == expected


def test_explained_variance():
    returns = np.array([0.0, 4.0])
    assert explained_variance(returns + 5, returns) == 1
    assert explained_variance(np.array([1.0, 3.0]), returns) == 0.75
    assert explained_variance(np.zeros(2), returns) == 0
    assert explained_variance(returns, np.ones(2)) == 0


def test_the_actor_loss_clips_only_what_would_gain():
    scores = torch.tensor([[0.0, 0.0, math.inf]] * 3, requires_grad=True)
    old = torch.tensor([0.25, 0.25, 0.5]).log()  # so the ratios are 2, 2 and 1
    advantages = torch.tensor([1.0, -1.0, 2.0])
    result = actor_loss(log_probabilities(scores, 1.0), torch.zeros(3).long(), old, advantages)
    assert result.loss.item() == approx(-(1.2 - 2 + 2) / 3)
    assert result.kl == approx(2 * (1 - math.log(2)) / 3)
    assert (result.clip_fraction, result.entropy) == approx((2 / 3, math.log(2)))
    result.loss.backward()
    assert scores.grad[:, 0].tolist() == approx([0, -1 / 3, 1 / 3])


def test_the_critic_loss_is_linear_for_large_errors():
    assert critic_loss(torch.zeros(2), torch.tensor([0.5, 3.0])).item() == (0.125 + 2.5) / 2


@pytest.mark.parametrize(
    ("cut_off", "lookahead", "expected"),
    [
        (True, 1, [1 + 0.5 * 10, 2 + 0.5 * 20, 4 + 0.5 * 40]),
        (False, 1, [1 + 0.5 * 10, 2 + 0.5 * 20, 4]),
        (True, 2, [2 + 0.25 * 20, 4 + 0.25 * 40, 4 + 0.5 * 40]),
        (False, 2, [2 + 0.25 * 20, 4, 4]),
    ],
)
def test_dqn_targets(cut_off, lookahead, expected):
    scenario = Scenario([Arrival(0.0, chain(1.0, 2.0, 3.0, 4.0))], FLEET)
    steps = record(scenario, always_slowest(), Recording(), 0).steps
    for step, reward in zip(steps, (1.0, 2.0, 4.0, 99.0), strict=True):
        step.reward = reward
    best_q = {id(step.seen.own): q for step, q in zip(steps, (5, 10, 20, 40), strict=True)}
    trajectory = Trajectory(steps[:3], steps[3] if cut_off else None)
    transitions = list(transitions_of(trajectory, 0.5, lookahead))
    later_scores = torch.tensor([[0.0, -best_q[id(t.later.own)], math.inf] for t in transitions])
    assert targets_of(transitions, later_scores).tolist() == expected


def test_the_shortfall_of_a_teachers_pick():
    scores = torch.tensor([[1.0, 3.0, math.inf], [1.0, 1.25, 9.0], [4.0, 2.0, math.inf]])
    assert shortfall_of(scores, torch.tensor([[0]] * 3), 0.5) == approx((0 + 0.25 + 2.5) / 3)


def test_a_temperature_gives_the_entropy_asked_for():
    scores = [np.array([5.0, 5.0 + 2 * math.log(3)], np.float32)]
    temperature = temperature_for(scores, -0.75 * math.log(0.75) - 0.25 * math.log(0.25))
    assert temperature == approx(2, rel=1e-3)
    assert softmax(scores, temperature)[0, :3].tolist() == approx([0.75, 0.25, 0], abs=1e-3)


def test_the_least_makespan_is_the_longer_of_the_path_and_the_work():
    assert least_makespan(Scenario([Arrival(3.0, chain(8.0, 4.0))], FLEET)) == 3
    assert least_makespan(Scenario([Arrival(3.0, fork(*[4.0] * 12))], FLEET)) == 8
