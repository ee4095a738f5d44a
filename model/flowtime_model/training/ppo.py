"""PPO with advantages that are measured on branches. `flowtime train` and the worker both run it.

A branch costs what it has been charged when it stops, plus the critic's value of the state that it
leaves. The clipped loss is summed over the candidates that were tried.

The critic learns from the same branches: how their costs differ from the first stop to the last.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowtime_model.critic import Critic, system_batch
from flowtime_model.model_file import Model
from flowtime_model.network import (
    ActorNetwork,
    batch_of,
    graphs_of,
    log_probabilities,
    mean_entropy,
)
from flowtime_model.training.branches import MOST_BRANCHES, STOPS, Fork
from flowtime_model.training.learner import Figures, State, softmax
from flowtime_model.training.optimiser import GradientControl, Optimiser, minibatches
from flowtime_model.training.stages import Ppo
from flowtime_planner.actor import layout
from flowtime_planner.tables.rows import Float32s, Floats, Ints


class Table(NamedTuple):
    """Forks side by side, with a column for each branch."""

    forks: Sequence[Fork]
    run: Ints  # which run each is from
    is_branch: Tensor
    costs: Tensor  # forks by branches by stops
    units: Tensor


def table_of(runs: Sequence[Sequence[Fork]]) -> Table:
    """Stack the runs' forks. Each run's costs are scaled by their spread, which grows with load."""
    forks, run = list(chain(*runs)), np.repeat(np.arange(len(runs)), list(map(len, runs)))
    is_branch = np.arange(MOST_BRANCHES) < np.array([[len(fork.tried)] for fork in forks])
    costs = np.zeros((*is_branch.shape, len(STOPS)))
    costs[is_branch] = np.concatenate([fork.costs for fork in forks])
    units = np.array([fork.units for fork in forks])[:, None]
    scales = _spread_by_run(costs[..., -1], run)[..., None] + 0.001 * units + 1e-30
    scaled = (torch.from_numpy(part / scales).float() for part in (costs, units))
    return Table(forks, run, torch.from_numpy(is_branch), *scaled)


def clipped_loss(
    log_policy: Tensor, old_policy: Tensor, advantages: Tensor, clip: float
) -> tuple[Tensor, Figures]:
    """Compute PPO's loss from a column for each candidate. An untried one has no advantage."""
    ratios = log_policy.exp() / old_policy.clamp(min=1e-12)
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
    divergence = torch.xlogy(old_policy, old_policy) - old_policy * log_policy
    figures = {"kl": divergence, "clip_fraction": old_policy * ((ratios - 1).abs() > clip)}
    means = {name: figure.sum(dim=1).mean().item() for name, figure in figures.items()}
    return -(old_policy * gains).sum(dim=1).mean(), means


class ProximalPolicy:
    """Trains the actor and the critic separately. `control` may refuse an actor's step.

    `pause` is called before each batch.
    """

    def __init__(
        self,
        start: Model,
        ppo: Ppo,
        seed: int = 0,
        control: GradientControl | None = None,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self._start, self._ppo, self._control, self._pause = start, ppo, control, pause
        self._actor, self._critic = ActorNetwork(start.weights), Critic(start.critic, seed)
        self._anchor = ActorNetwork(start.weights).requires_grad_(False) if ppo.anchor else None
        self._reads_graph = ppo.graph or layout.reads_graph(start.weights)
        self._actor.learn_graph(ppo.graph)
        if ppo.focus in layout.SITUATIONS:
            self._actor.learn_only(ppo.focus)
        self._actor_optimiser = Optimiser("actor", self._actor, ppo.learning_rate)
        self._critic_optimiser = Optimiser("critic", self._critic, ppo.critic_learning_rate)
        self._average = start.weights.copy()
        self.updates = 0

    @property
    def explorer(self) -> Model:
        """The model that must play the forks for the next update."""
        return replace(self._start, weights=self._actor.weights(), critic={})

    @property
    def model(self) -> Model:
        # A critic that has met only one situation would mislead in the others.
        is_narrow = self._ppo.focus in layout.SITUATIONS
        critic = self._start.critic if is_narrow else self._critic.weights()
        return replace(self._start, weights=self._average.copy(), critic=critic)

    def update(self, runs: Sequence[Sequence[Fork]], rng: np.random.Generator) -> Figures:
        self.updates += 1
        if not any(runs):
            return {"forks": 0}
        table, ppo = table_of(runs), self._ppo
        figures = {"forks": float(len(table.forks))}
        for optimiser in (self._actor_optimiser, self._critic_optimiser) * (ppo.halved_after > 0):
            optimiser.slow_to(1 / (1 + self.updates / ppo.halved_after))
        values = torch.zeros_like(table.costs)
        if table.forks[0].left and ppo.discount:
            with torch.no_grad():  # before it learns from these, or it would echo their noise
                parts = np.array_split(np.arange(len(values)), len(values) // ppo.batch + 1)
                values = torch.cat([self._values(table, picks) for picks in parts if len(picks)])
            figures |= self._train_critic(table, values, rng)
        if self.updates > ppo.warm_up:
            fading = ppo.decay ** torch.arange(len(STOPS))
            costs = (table.costs + ppo.discount * values) @ (fading / fading.sum())
            figures |= self._train_actor(table, costs, rng)
            share = 1 / min(self.updates - ppo.warm_up, ppo.averaged)
            self._average += np.float32(share) * (self._actor.weights() - self._average)
        return figures

    def go_on_from(self, weights: Float32s) -> None:
        if not np.array_equal(weights, self._average):
            self._actor.load_weights(weights)
            self._average = weights.copy()

    def state(self) -> State:
        own = {"average": self._average.copy(), "updates": np.array([self.updates], np.float32)}
        if self._control:
            own["limit"] = np.array([self._control.moving_limit], np.float32)
        return own | self._actor_optimiser.state() | self._critic_optimiser.state()

    def restore(self, saved: State) -> None:
        self._actor_optimiser.restore(saved)
        self._critic_optimiser.restore(saved)
        self._average, self.updates = saved["average"].copy(), int(saved["updates"][0])
        if self._control and "limit" in saved:
            self._control.moving_limit = float(saved["limit"][0])

    def _values(self, table: Table, picks: Ints) -> Tensor:
        """How much more than the mean of its fork each branch has yet to pay, at each stop."""
        self._pause()
        graphs = [graph for pick in picks for graph in table.forks[pick].left]
        is_branch = table.is_branch[picks][..., None]
        values = torch.zeros(len(picks), MOST_BRANCHES, len(STOPS))
        values = values.masked_scatter(is_branch, self._critic(system_batch(graphs)))
        mean = values.sum(dim=1, keepdim=True) / is_branch.sum(dim=1, keepdim=True)
        return (values - mean) * is_branch * table.units[picks]

    def _train_critic(self, table: Table, values: Tensor, rng: np.random.Generator) -> Figures:
        last = table.costs[..., -1:] + self._ppo.discount * values[..., -1:]
        wanted, losses, steps = last - table.costs[..., :-1], [], 0
        for picks in self._batches(table, self._ppo.critic_epochs, rng):
            loss = torch.nn.functional.huber_loss(
                self._values(table, picks)[..., :-1], wanted[picks]
            )
            steps += self._critic_optimiser.descend(loss)
            losses.append(loss.item())
        missed = (wanted - values[..., :-1]).square().sum() / wanted.square().sum().clamp(min=1e-12)
        mean = float(np.mean(losses))
        return {"critic_loss": mean, "explained_variance": 1 - missed.item(), "critic_steps": steps}

    def _train_actor(self, table: Table, costs: Tensor, rng: np.random.Generator) -> Figures:
        ppo, forks, temperature = self._ppo, table.forks, self._start.temperature
        old = softmax([fork.scores for fork in forks], temperature)
        feared = with_caution(forks, costs.numpy(), ppo.caution)
        advantages = torch.from_numpy(advantages_of(table, old, feared))
        graphs = [graphs_of(fork.seen) for fork in forks] if self._reads_graph else []

        def policy_of(network: ActorNetwork, picks: Ints) -> Tensor:
            self._pause()
            if graphs:
                scores = network(batch_of([graphs[pick] for pick in picks]))
            else:
                scores = network.without_graph([forks[pick].seen.own for pick in picks])
            return log_probabilities(scores, temperature)

        anchored = policy_of(self._anchor, np.arange(len(forks))) if self._anchor else None
        steps = skipped = 0
        for _ in range(ppo.epochs):
            rows = []
            for picks in self._batches(table, 1, rng):
                log_policy = policy_of(self._actor, picks)
                entropy, was = mean_entropy(log_policy), torch.from_numpy(old[picks])
                loss, figures = clipped_loss(log_policy, was, advantages[picks], ppo.clip)
                loss = loss - ppo.entropy_weight * entropy
                if anchored is not None:  # where branches say little, noise would decide
                    drift = (log_policy.exp() * (log_policy - anchored[picks])).sum(dim=1).mean()
                    loss, figures["drift"] = loss + ppo.anchor * drift, drift.item()
                taken = self._actor_optimiser.descend(loss, self._control)
                steps, skipped = steps + taken, skipped + (not taken)
                rows.append(figures | {"entropy": entropy.item(), "loss": loss.item()})
            if self._control:
                self._control.end_epoch()
            means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
            if means["kl"] > ppo.max_kl:
                break
        return means | {"steps": steps, "skipped": skipped}

    def _batches(self, table: Table, epochs: int, rng: np.random.Generator) -> Iterator[Ints]:
        for _ in range(epochs):
            yield from minibatches(len(table.forks), self._ppo.batch, rng)


def with_caution(forks: Sequence[Fork], costs: Float32s, caution: float) -> Float32s:
    """In a new pool, charge a branch more for what it loses against `slack`'s choice.

    A few workflows have no long run in which a rare large loss is made up for.
    """
    feared = costs.copy()
    for fork, row in zip(forks, feared, strict=True):
        own = fork.seen.own[fork.tried]
        if caution and own[0, layout.NEWNESS] and own[:, layout.IS_RULES_CHOICE].any():
            losses = row[: len(own)] - row[own[:, layout.IS_RULES_CHOICE].argmax()]
            row[: len(own)] += caution * own[0, layout.NEWNESS] * losses.clip(min=0)
    return feared


def advantages_of(table: Table, policy: Float32s, costs: Float32s) -> Float32s:
    """For each candidate that was tried, the policy's mean cost less its own."""
    rows, is_branch = np.nonzero(table.is_branch.numpy())[0], table.is_branch.numpy()
    tried = np.concatenate([fork.tried for fork in table.forks])
    chances = np.zeros_like(costs)
    chances[is_branch] = policy[rows, tried]
    mean = (chances * costs).sum(axis=1, keepdims=True) / chances.sum(axis=1, keepdims=True)
    gains = (mean - costs) * is_branch
    advantages = np.zeros_like(policy)
    advantages[rows, tried] = (gains / (_spread_by_run(gains, table.run) + 0.05))[is_branch]
    return advantages


def _spread_by_run(values: Floats | Float32s, run: Ints) -> Floats:
    """For each row, the root of the mean square of all the rows of its run."""
    squares = np.bincount(run, np.square(values).mean(axis=1)) / np.bincount(run).clip(min=1)
    spreads: Floats = np.sqrt(squares)[run, None]
    return spreads
