"""Imitation: the actor learns how a teacher ranks the candidates, on the teacher's own runs."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
import torch

from flowtime_model.model_file import Model, making_every_decision
from flowtime_model.network import (
    ActorNetwork,
    batch_of,
    graphs_of,
    log_probabilities,
    mean_entropy,
)
from flowtime_model.training.learner import Figures, StageContext, State, softmax, temperature_for
from flowtime_model.training.optimiser import Optimiser, minibatches
from flowtime_model.training.stages import Imitate
from flowtime_model.training.teachers import Example, examples_of, find_teacher


class Imitation:
    def __init__(self, start: Model, stage: Imitate, context: StageContext) -> None:
        self._start, self._stage, self._context = making_every_decision(start), stage, context
        self._teacher = find_teacher(stage.teacher)
        self._network = ActorNetwork(start.weights)
        self._network.learn_graph(stage.graph)
        self._optimiser = Optimiser("actor", self._network, stage.learning_rate)

    @property
    def model(self) -> Model:
        return replace(self._start, weights=self._network.weights(), temperature=1.0)

    def learn(self, round: int) -> Figures:
        examples = self._first_examples if round == 0 else self._examples(round)
        graphs = [graphs_of(example.seen) for example in examples]
        labels = torch.from_numpy(softmax([example.scores for example in examples], self._softness))
        rng = self._context.rng(round)
        for _ in range(self._stage.epochs):
            figures = []
            for picks in minibatches(len(graphs), self._stage.batch, rng):
                scores = self._network(batch_of([graphs[pick] for pick in picks]))
                log_policy, wanted = log_probabilities(scores, 1.0), labels[picks]
                loss = -(wanted * log_policy).sum(dim=1).mean()
                self._optimiser.descend(loss)
                agreed = (log_policy.argmax(dim=1) == wanted.argmax(dim=1)).float().mean()
                figures.append((loss.item(), agreed.item(), mean_entropy(log_policy).item()))
        means = np.mean(figures, axis=0).tolist()
        return dict(zip(("loss", "agreement", "entropy"), means, strict=True))

    def state(self) -> State:
        return self._optimiser.state()

    def restore(self, state: State, rounds_done: int) -> None:
        self._optimiser.restore(state)

    @cached_property
    def _softness(self) -> float:
        scores = [example.scores for example in self._first_examples]
        return temperature_for(scores, self._stage.entropy)

    @cached_property
    def _first_examples(self) -> list[Example]:
        return self._examples(0)

    def _examples(self, round: int) -> list[Example]:
        context, stage = self._context, self._stage
        gather = partial(
            examples_of, context.scenarios, self._teacher, stage, self._start.neighbours
        )
        return list(chain(*context.executor.map(gather, context.seeds(round, stage.scenarios))))
