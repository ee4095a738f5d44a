import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.batch.bound import least_makespan
from flowtime_model.network import log_probabilities
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_model.training.branches import forks_in
from flowtime_model.training.dqn import shortfall_of, targets_of, transitions_of
from flowtime_model.training.experience import Recording, Trajectory, record
from flowtime_model.training.learner import softmax, temperature_for
from flowtime_model.training.ppo import advantages_of, clipped_loss, table_of
from flowtime_model.training.stages import Ppo
from tests.model.models import doubting_model
from tests.training.toys import FLEET, always_slowest, chain, fork, leaning_to_slow


def only_fork(objective="flowtime", **settings):
    rollout = rollout_of(Scenario([Arrival(0.0, chain(8.0))], FLEET))
    (found,) = forks_in(rollout, leaning_to_slow(), Ppo(**settings), objective, seed=0)
    return found


@pytest.mark.parametrize("objective", ["flowtime", "makespan"])
def test_a_branch_costs_what_its_candidate_does(objective):
    found = only_fork(objective)
    runs = np.array([2, 4, 8])[found.tried]
    assert found.costs == approx(np.tile(runs - runs.mean(), (3, 1)).T)


def test_without_dense_rewards_a_branch_pays_only_for_the_time_that_has_passed():
    found = only_fork(reward="completion")  # it stops after 4, 6 and 8 seconds
    paid = np.minimum(np.array([[2], [4], [8]])[found.tried], [4, 6, 8])
    assert found.costs == approx(paid - paid.mean(axis=0))


@pytest.mark.parametrize(("handover", "delays"), [(1, [6, 8, 6]), (0.6, [6, 2, 6]), (0, [0, 2, 6])])
def test_after_the_handover_the_rule_plays_a_branch_on(handover, delays):
    """The first task ends at 2, 4 or 8 s. On the second, only the actor loses 6 s."""
    rollout = rollout_of(Scenario([Arrival(0.0, chain(8.0, 8.0))], FLEET))
    found = forks_in(rollout, leaning_to_slow(), Ppo(handover=handover), "flowtime", seed=0)[0]
    at_four_seconds = np.array(delays)[found.tried]
    assert found.costs[:, 0] == approx(at_four_seconds - at_four_seconds.mean())


def test_sifting_leaves_out_choices_between_ways_to_wait_that_end_alike():
    # The slow machine is never worth taking, so most tasks wait beside it, call after call.
    fleet = [MachineSpec("slow", 0.01), *FLEET[1:]]
    rollout = rollout_of(Scenario([Arrival(0.0, fork(*range(20, 32)))], fleet, "hold"))

    def share_alike(sifted):
        model, ppo = replace(doubting_model(), temperature=5.0), Ppo(sifted=sifted, effort=10_000)
        runs = (forks_in(rollout, model, ppo, "makespan", seed) for seed in range(10))
        return np.mean([not found.costs.round(9).any() for run in runs for found in run])

    assert share_alike(sifted=True) < share_alike(sifted=False) / 2


def test_an_advantage_is_the_policys_mean_cost_less_the_candidates():
    table = table_of([[only_fork()._replace(tried=np.array([2, 0]), costs=np.eye(2, 3))]])
    policy, costs = np.float32([[0.2, 0.2, 0.6]]), np.float32([[1, 5, 0]])
    spread = math.sqrt((1**2 + 3**2) / 3)
    assert advantages_of(table, policy, costs)[0] * (spread + 0.05) == approx([-3, 0, 1])


def test_the_loss_clips_only_what_would_gain():
    scores = torch.tensor([[0.0, 0.0, math.inf]] * 2, requires_grad=True)
    old = torch.tensor([[0.25, 0.75, 0.0]] * 2)  # so the ratios are 2 and 2 / 3
    advantages = torch.tensor([[3.0, -1.0, 0.0], [-3.0, 1.0, 0.0]])
    loss, figures = clipped_loss(log_probabilities(scores, 1.0), old, advantages, 0.2)
    assert loss.item() == approx(-(0.75 * 1.2 - 0.75 * 0.8 - 0.75 * 2 + 0.75 * 2 / 3) / 2)
    assert figures == approx({"kl": 0.75 * math.log(1.5) - 0.25 * math.log(2), "clip_fraction": 1})
    loss.backward()
    assert scores.grad[:, 0].tolist() == approx([0, -0.5])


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
    assert least_makespan([Arrival(3.0, chain(8.0, 4.0))], FLEET) == 3
    assert least_makespan([Arrival(3.0, fork(*[4.0] * 12))], FLEET) == 8
