"""Duelling DQN, with a replay buffer and a target network.

A candidate's advantage is minus the actor's score, so the service runs the result like any model.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from flowtime_model.model_file import Model
from flowtime_model.network import ActorNetwork, Batch, Graphs, batch_of, graphs_of
from flowtime_model.training.experience import Recording, Trajectory, record_drawn
from flowtime_model.training.learner import Figures, StageContext, State
from flowtime_model.training.optimiser import Optimiser
from flowtime_model.training.stages import Dqn
from flowtime_planner.actor.layout import CANDIDATE_FEATURES, SHARED_FEATURES
from flowtime_planner.tables.rows import Float32s

_VALUE_WIDTH = 64


class Transition(NamedTuple):
    graphs: Graphs
    action: int
    reward: float  # discounted, until `later`
    later: Graphs
    discount: float  # on the value of `later`, and 0 if the run ended first


def transitions_of(trajectory: Trajectory, discount: float, lookahead: int) -> Iterator[Transition]:
    steps, following = trajectory
    graphs = [graphs_of(step.seen) for step in (*steps, *([following] if following else []))]
    for at, step in enumerate(steps):
        ahead = steps[at : at + lookahead]
        reward = sum(discount**delay * later.reward for delay, later in enumerate(ahead))
        if at + len(ahead) < len(graphs):
            later, weight = graphs[at + len(ahead)], discount ** len(ahead)
        else:
            later, weight = graphs[at], 0.0
        yield Transition(graphs[at], step.action, reward, later, weight)


def targets_of(transitions: Sequence[Transition], later_scores: Tensor) -> Tensor:
    """The reward, plus the discounted best Q-value by the target network's `later_scores`."""
    rewards = torch.tensor([transition.reward for transition in transitions])
    discounts = torch.tensor([transition.discount for transition in transitions])
    return rewards - discounts * later_scores.amin(dim=1)


def shortfall_of(scores: Tensor, picks: Tensor, margin: float) -> Tensor:
    """How far, on average, each pick is from leading the other candidates by `margin`."""
    rivals = (scores - margin).scatter(1, picks, scores.gather(1, picks))
    return (scores.gather(1, picks) - rivals.amin(dim=1, keepdim=True)).mean()


class _Duelling(nn.Module):
    """Minus the Q-values. They vary far more between states than between one state's candidates,
    so a network of its own learns the state's value, and the actor only the differences."""

    def __init__(self, weights: Float32s) -> None:
        super().__init__()
        self.actor = ActorNetwork(weights)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.value = nn.Sequential(
                nn.Linear(CANDIDATE_FEATURES + SHARED_FEATURES, _VALUE_WIDTH),
                nn.ReLU(),
                nn.Linear(_VALUE_WIDTH, _VALUE_WIDTH),
                nn.ReLU(),
                nn.Linear(_VALUE_WIDTH, 1),
            )

    def forward(self, batch: Batch) -> Tensor:
        counts = batch.is_candidate.sum(dim=1)
        state = torch.segment_reduce(batch.own, "mean", lengths=counts)
        scores = self.actor(batch)
        costs: Tensor = scores - scores.amin(dim=1, keepdim=True) - self.value(state)
        return costs


class DeepQ:
    """Trains by DQN. A checkpoint stores the weights that filled the buffer, to refill it."""

    def __init__(self, start: Model, stage: Dqn, context: StageContext) -> None:
        self._start, self._stage, self._context = start, stage, context
        self._network, self._target = _Duelling(start.weights), _Duelling(start.weights)
        self._teacher = ActorNetwork(start.weights)
        self._optimiser = Optimiser("q", self._network, stage.learning_rate)
        self._buffer: deque[list[Transition]] = deque(maxlen=stage.buffer_rounds)
        self._explorers: deque[Float32s] = deque(maxlen=stage.buffer_rounds)
        # Candidates' values differ by less than one update's noise, which a mean takes out.
        self._average = start.weights.copy()

    @property
    def model(self) -> Model:
        return replace(self._start, weights=self._average.copy())

    def learn(self, round: int) -> Figures:
        stage, rng = self._stage, self._context.rng(round)
        self._explore(self._average.copy(), round)
        buffer, losses = list(chain(*self._buffer)), []
        for update in range(round * stage.updates, (round + 1) * stage.updates):
            if update % stage.target_every == 0:
                self._target.load_state_dict(self._network.state_dict())
            picks = rng.integers(len(buffer), size=stage.batch)
            losses.append(self._update([buffer[pick] for pick in picks]))
            share = 1 / min(update + 1, stage.averaged)
            self._average += np.float32(share) * (self._network.actor.weights() - self._average)
        return {"loss": float(np.mean(losses)), "epsilon": self._epsilon(round)}

    def state(self) -> State:
        target = parameters_to_vector(self._target.parameters()).detach().numpy()
        kept = {"target": target, "explorers": np.stack(self._explorers)}
        return self._optimiser.state() | kept | {"average": self._average.copy()}

    def restore(self, state: State, rounds_done: int) -> None:
        self._optimiser.restore(state)
        vector_to_parameters(torch.tensor(state["target"]), self._target.parameters())
        self._average = state["average"].copy()
        for round, weights in enumerate(state["explorers"], rounds_done - len(state["explorers"])):
            self._explore(weights.copy(), round)

    def _epsilon(self, round: int) -> float:
        least, rounds = self._stage.epsilon, self._stage.epsilon_rounds
        return least if round >= rounds else 1 - (1 - least) * round / rounds

    def _explore(self, weights: Float32s, round: int) -> None:
        context, stage = self._context, self._stage
        recording = Recording(stage.reward, context.objective, stage.steps, self._epsilon(round))
        model = replace(self._start, weights=weights, critic={})
        run = partial(record_drawn, context.scenarios, model, recording)
        trajectories = context.executor.map(run, context.seeds(round, stage.scenarios))
        transitions = (transitions_of(t, stage.discount, stage.lookahead) for t in trajectories)
        self._buffer.append(list(chain(*transitions)))
        self._explorers.append(weights)

    def _update(self, transitions: list[Transition]) -> float:
        with torch.no_grad():
            later_scores = self._target(batch_of([transition.later for transition in transitions]))
        batch = batch_of([transition.graphs for transition in transitions])
        scores = self._network(batch)
        actions = torch.tensor([[transition.action] for transition in transitions])
        values = -scores.gather(1, actions)[:, 0]
        loss = torch.nn.functional.huber_loss(values, targets_of(transitions, later_scores))
        if self._stage.margin:
            with torch.no_grad():
                picks = self._teacher(batch).argmin(dim=1, keepdim=True)
            loss = loss + shortfall_of(scores, picks, self._stage.margin)
        self._optimiser.descend(loss)
        return loss.item()
