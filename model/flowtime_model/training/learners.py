"""The learner for each kind of stage. Torch is imported only by the kinds that need it."""

from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model, making_every_decision, with_first_size_weights
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Objective, Scenario, Scenarios
from flowtime_model.training.branches import Fork, forks_in
from flowtime_model.training.calibration import Calibration
from flowtime_model.training.evolution import Evolution
from flowtime_model.training.experience import watch
from flowtime_model.training.learner import Figures, Learner, StageContext, State, temperature_for
from flowtime_model.training.stages import Calibrate, Dqn, Evolve, Imitate, Ppo, Stage
from flowtime_model.training.workloads import on_few_machines
from flowtime_planner.actor import layout
from flowtime_planner.tables.rows import Float32s

_MOST_WATCHED = 5000  # decisions in a scenario
_SETTINGS_NEEDED = {"prices": "cost_weight", "sizes": "sizing"}


def learner_for(stage: Stage, start: Model, context: StageContext) -> Learner:
    if isinstance(stage, Evolve):
        return _Evolving(start, stage, context)
    if isinstance(stage, Calibrate):
        return Calibration(start, stage, context)

    import torch

    from flowtime_model.training.dqn import DeepQ
    from flowtime_model.training.imitation import Imitation

    torch.set_num_threads(1)  # more is no faster at this size, and changes how sums round
    if isinstance(stage, Imitate):
        return Imitation(start, stage, context)
    if isinstance(stage, Ppo):
        return _Branching(start, stage, context)
    assert isinstance(stage, Dqn)
    return DeepQ(start, stage, context)


class _Branching:
    def __init__(self, start: Model, stage: Ppo, context: StageContext) -> None:
        from flowtime_model.training.ppo import ProximalPolicy

        self._stage, self._context, start = stage, context, making_every_decision(start)
        self._temperature = start.temperature
        if stage.focus == "sizes" and not layout.chooses_sizes(start.weights):
            start = replace(start, weights=with_first_size_weights(start.weights))
        if stage.entropy:  # a policy too sharp is never in doubt
            # Many short runs, since a fleet's number of speeds decides much of the entropy.
            drawn = map(context.scenarios.draw, context.seeds(0, 4 * stage.scenarios))
            scores = [each for one in drawn for each in _usual_scores(one, start, stage)]
            start = replace(start, temperature=temperature_for(scores, stage.entropy))
        self._ppo = ProximalPolicy(start, stage, context.seed)

    @property
    def model(self) -> Model:
        if self._stage.focus in layout.SITUATIONS:  # The temperature serves the others too.
            return replace(self._ppo.model, temperature=self._temperature)
        return self._ppo.model

    def learn(self, round: int) -> Figures:
        context, stage = self._context, self._stage
        gather = partial(_forks, context.scenarios, self._ppo.explorer, stage, context.objective)
        runs = list(context.executor.map(gather, context.seeds(round, stage.scenarios)))
        if stage.focus == "bursts":  # One burst has too few forks to scale their costs by.
            runs = [list(chain(*runs))]
        return self._ppo.update(runs, context.rng(round))

    def state(self) -> State:
        return self._ppo.state()

    def restore(self, state: State, rounds_done: int) -> None:
        self._ppo.restore(state)


def _usual_scores(scenario: Scenario, model: Model, stage: Ppo) -> list[Float32s]:
    """Score a few decisions from when the pool is no longer new, as a model is far surer before."""
    count, early, later = stage.steps // 4 + 1, list[Float32s](), list[Float32s]()
    for decision in watch(scenario, actor_of(model), _MOST_WATCHED):
        (early if decision.state.shared.newness else later).append(decision.scores)
        if len(later) == count:
            break
    return later or early[:count]


def _forks(
    scenarios: Scenarios, model: Model, stage: Ppo, objective: Objective, seed: int
) -> list[Fork]:
    scenario, rng = scenarios.draw(seed), np.random.default_rng([seed, 2])
    if (setting := _SETTINGS_NEEDED.get(stage.focus)) and not scenario.settings.get(setting):
        return []
    if rng.random() < stage.shrunk:
        scenario = on_few_machines(scenario, rng)
    return forks_in(rollout_of(scenario), model, stage, objective, seed)


class _Evolving(Evolution):
    def __init__(self, start: Model, stage: Evolve, context: StageContext) -> None:
        settings = replace(stage, objective=context.objective, seed=context.seed)
        super().__init__(start, settings, context.executor)
        self._scenarios = context.scenarios

    def learn(self, round: int) -> Figures:
        return {"spread": self.step(self._scenarios)}
