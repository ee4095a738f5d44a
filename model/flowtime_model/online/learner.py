"""Trains one pool's candidate model and judges it, in slices that are each one simulation long."""

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from flowtime_core.state.pool import Pool
from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model, making_every_decision
from flowtime_model.online import gate
from flowtime_model.online.scenarios import ScenarioSplit
from flowtime_model.online.settings import OnlineSettings
from flowtime_model.online.state import Progress, strip_prefix, with_prefix
from flowtime_model.rollouts import future_workflows
from flowtime_model.training.branches import Fork, forks_in
from flowtime_model.training.evolution import Evolution
from flowtime_model.training.learner import Figures, temperature_for
from flowtime_model.training.stages import Evolve, Ppo
from flowtime_planner.actor.layout import reads_graph
from flowtime_planner.simulate import rollout
from flowtime_planner.tables.rows import Float32s

if TYPE_CHECKING:
    from flowtime_model.training.ppo import ProximalPolicy

# Longer steps and a shorter memory than offline: the pool changes, and the gate catches a misstep.
_EVOLUTION = Evolve(learning_rate=0.03, averaged=4, graph=False)
# What is left to learn on one pool pays off late, in choices that the actor finds unlikely.
_PPO = Ppo(
    effort=300,
    horizon=3.0,
    handover=0.0,
    sifted=True,
    entropy=0.75,
    anchor=0.005,
    decay=1.0,
    epochs=3,
    averaged=5,
    max_kl=1.0,
    critic_nodes=8,
)
_MOST_RUNS_IN_A_WINDOW = 16
_DECISIONS_WATCHED = 2000


class Learner:
    """Updates `progress` in place, and resumes from `arrays` if an earlier learner saved any."""

    def __init__(
        self,
        active: Model,
        version: str,
        settings: OnlineSettings,
        progress: Progress,
        arrays: dict[str, Float32s],
    ) -> None:
        self.progress = progress
        self._active, self._settings = active, settings
        self._evolution = Evolution(making_every_decision(active), _EVOLUTION)  # holds the weights
        self._ppo: ProximalPolicy | None = None
        self._ppo_arrays: dict[str, Float32s] = {}
        self._window: list[list[Fork]] = []
        self._judged: list[list[float]] = []
        self._stage = replace(
            _PPO,
            steps=settings.window,
            discount=settings.discount,
            batch=settings.batch,
            clip=settings.clip,
            entropy_weight=settings.entropy_weight,
            learning_rate=settings.actor_learning_rate,
            critic_learning_rate=settings.critic_learning_rate,
            critic_epochs=settings.critic_epochs * _PPO.epochs,
            warm_up=settings.critic_warm_up,
            graph=reads_graph(active.weights),
        )
        if not arrays or progress.rival != version:
            progress.rival, progress.rejections = version, 0
            progress.temperature = active.temperature
        elif len(arrays["evolution.weights"]) == len(active.weights):  # else the inputs differ
            self._evolution.restore(strip_prefix("evolution", arrays))
            self._ppo_arrays = strip_prefix("ppo", arrays)

    @property
    def candidate(self) -> Model:
        return replace(self._evolution.model, temperature=self.progress.temperature)

    def arrays(self) -> dict[str, Float32s]:
        ppo = self._ppo_arrays if self._ppo is None else self._ppo.state()
        return with_prefix("evolution", self._evolution.state()) | with_prefix("ppo", ppo)

    def branch(self, pool: Pool, split: ScenarioSplit) -> Figures | None:
        """Simulate from the pool's state, with branches. Once a window is full, learn from it."""
        seed = self.progress.runs = self.progress.runs + 1
        live = rollout.Rollout(pool, future_workflows(split.training.draw(seed), delay=pool.now))
        ppo = self._ppo = self._ppo or self._new_ppo(live)
        ppo.go_on_from(self._evolution.average)
        self._window.append(forks_in(live, ppo.explorer, self._stage, "flowtime", seed))
        is_full = sum(map(len, self._window)) >= self._settings.window
        if not is_full and len(self._window) < _MOST_RUNS_IN_A_WINDOW:
            return None
        figures, self._window = ppo.update(self._window, np.random.default_rng(seed)), []
        weights = ppo.model.weights
        self._evolution.weights += weights - self._evolution.average
        self._evolution.average = weights
        return figures

    def evolve(self, split: ScenarioSplit) -> None:
        """Run one generation of evolution strategies."""
        self._evolution.step(split.training)

    def judge(
        self, split: ScenarioSplit, name: str, was_behind: bool
    ) -> tuple[Model, gate.Verdict] | None:
        """Play one of the gate's scenarios. After the last, a better candidate becomes `name`."""
        progress, count, candidate = self.progress, self._settings.gate_scenarios, self.candidate
        if self._judged or (verdict := gate.fault_of(candidate)) is None:
            scenario = split.gate.draw(progress.verdicts * count + len(self._judged))
            self._judged.append(gate.play(scenario, self._active, candidate))
            if len(self._judged) < count:
                return None
            verdict = gate.judge(self._judged, progress.rival, progress.rejections + 1, was_behind)
        critic = strip_prefix("ppo.critic", self.arrays()) or self._active.critic
        candidate = replace(
            candidate,
            recipe={"method": "online", "from": progress.rival},
            critic={name: tensor for name, tensor in critic.items() if ":" not in name},
        )
        progress.verdicts, self._judged = progress.verdicts + 1, []
        if verdict.promoted:
            self._active, progress.rival, progress.rejections = candidate, name, 0
            self._ppo, self._ppo_arrays = (
                None,
                strip_prefix("ppo", self.arrays()),
            )  # for a new anchor
        else:
            progress.rejections += 1
        self._evolution.forget_directions()  # the next round fits them to the pool as it is then
        if verdict.clearly_worse:
            self._start_again()
        return candidate, verdict

    def _new_ppo(self, live: rollout.Rollout) -> "ProximalPolicy":
        from flowtime_model.training.optimiser import GradientControl
        from flowtime_model.training.ppo import ProximalPolicy

        if not self._ppo_arrays:  # a policy too sharp is never in doubt
            watched = rollout.decisions(live.start(actor_of(self.candidate)))
            if scores := [decision.scores for decision in islice(watched, _DECISIONS_WATCHED)]:
                least = temperature_for(scores, self._stage.entropy)
                self.progress.temperature = max(self._active.temperature, least)
        settings = self._settings
        control = GradientControl(settings.gradient_limit) if settings.gradient_control else None
        anchor = replace(making_every_decision(self._active), temperature=self.progress.temperature)
        ppo = ProximalPolicy(anchor, self._stage, control=control)
        if self._ppo_arrays:
            ppo.restore(self._ppo_arrays)
        return ppo

    def _start_again(self) -> None:
        generation = self._evolution.generation  # or it would try the same changes again
        self._evolution = Evolution(making_every_decision(self._active), _EVOLUTION)
        self._evolution.generation = generation
        self.progress.temperature = self._active.temperature
        self._ppo, self._ppo_arrays = None, {}
