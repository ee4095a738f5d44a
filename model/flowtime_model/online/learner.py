"""Trains one pool's candidate model, and has the gate judge it."""

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from flowtime_core.state.pool import Pool
from flowtime_model.actor import actor_of
from flowtime_model.model_file import SHIPPED_VERSION, Model, making_every_decision
from flowtime_model.online import gate
from flowtime_model.online.evolution import LinearEvolution
from flowtime_model.online.playing import cost_of, rollout_from, watch
from flowtime_model.online.scenarios import ScenarioSplit
from flowtime_model.online.settings import OnlineSettings
from flowtime_model.online.slices import Slices
from flowtime_model.online.state import Progress, strip_prefix, with_prefix
from flowtime_model.training.branches import Fork, forks_in
from flowtime_model.training.learner import Figures, temperature_for
from flowtime_model.training.stages import Ppo
from flowtime_planner.actor.layout import reads_graph
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.rollout import Rollout
from flowtime_planner.tables.rows import Float32s

if TYPE_CHECKING:
    from flowtime_model.training.ppo import ProximalPolicy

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
_MOST_LIVE_TASKS = 20_000  # Copying more would take too long without a pause.


class Learner:
    """Updates `progress` in place, and resumes from `arrays` if an earlier learner saved any.

    Each public method is one step for `slices`.
    """

    def __init__(
        self,
        active: Model,
        version: str,
        shipped: Model,
        settings: OnlineSettings,
        progress: Progress,
        arrays: dict[str, Float32s],
        slices: Slices,
    ) -> None:
        self.progress = progress
        self._active, self._shipped = active, shipped
        self._settings, self._slices = settings, slices
        self._evolution = LinearEvolution(making_every_decision(active), slices)
        self._ppo: ProximalPolicy | None = None
        self._ppo_arrays: dict[str, Float32s] = {}
        self._window: list[list[Fork]] = []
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
        # Nothing fails in a simulation, so a machine that is set aside would soon be back in it.
        is_whole = not any(machine.is_set_aside for machine in pool.machines.values())
        is_small = sum(pool.task_counts.values()) <= _MOST_LIVE_TASKS
        live = rollout_from(split.training, seed, pool if is_whole and is_small else None)
        ppo = self._ppo = self._ppo or self._new_ppo(live)
        ppo.go_on_from(self._evolution.average)
        stage = replace(self._stage, steps=self._settings.window - sum(map(len, self._window)))
        forks = forks_in(live, ppo.explorer, stage, "flowtime", seed, self._slices.advance)
        self._window.append(forks)
        is_full = sum(map(len, self._window)) >= self._settings.window
        if not is_full and len(self._window) < _MOST_RUNS_IN_A_WINDOW:
            return None
        window, self._window = self._window, []
        figures = ppo.update(window, np.random.default_rng(seed))
        weights = ppo.model.weights
        self._evolution.weights += weights - self._evolution.average
        self._evolution.average = weights
        return figures

    def evolve(self, split: ScenarioSplit) -> None:
        """Run one generation of evolution strategies."""
        self._evolution.step(split.training)

    def judge(
        self, split: ScenarioSplit, name: str, was_behind: bool
    ) -> tuple[Model, gate.Verdict]:
        """End a round at the gate. A better candidate becomes the active model, called `name`."""
        progress, candidate = self.progress, self.candidate
        if (verdict := gate.fault_of(candidate)) is None:
            played = self._play(split, candidate)
            verdict = gate.judge(played, progress.rival, progress.rejections + 1, was_behind)
        critic = strip_prefix("ppo.critic", self.arrays()) or self._active.critic
        candidate = replace(
            candidate,
            recipe={"method": "online", "from": progress.rival},
            critic={name: tensor for name, tensor in critic.items() if ":" not in name},
        )
        progress.verdicts, progress.rejections = progress.verdicts + 1, progress.rejections + 1
        if verdict.promoted:
            self._activate(candidate, name)
            # PPO is made again, with the new model as its anchor.
            self._ppo, self._ppo_arrays = None, strip_prefix("ppo", self.arrays())
        elif verdict.gave_way:
            self._activate(self._shipped, SHIPPED_VERSION)
        if verdict.gave_way or verdict.clearly_worse:
            self._start_again()
        return candidate, verdict

    def review(self, split: ScenarioSplit, was_behind: bool) -> gate.Verdict:
        """Judge the active model on traffic that has changed, and forget the old traffic."""
        verdict = gate.review(self._play(split), self.progress.rival, was_behind)
        if verdict.gave_way:
            self._activate(self._shipped, SHIPPED_VERSION)
        self.progress.rejections = 0
        self._start_again()
        return verdict

    def _activate(self, model: Model, version: str) -> None:
        self._active, self.progress.rival, self.progress.rejections = model, version, 0

    def _play(self, split: ScenarioSplit, *candidate: Model) -> gate.Played:
        is_tuned, count = self.progress.rival != SHIPPED_VERSION, self._settings.gate_scenarios
        models = [self._active, *[self._shipped] * is_tuned, *candidate]
        planners, rows = [RULES["slack"], *map(actor_of, models)], []
        for number in range(count):
            rollout = rollout_from(split.gate, self.progress.verdicts * count + number)
            rows.append([cost_of(rollout, planner, self._slices) for planner in planners])
        slack, active, *others = zip(*rows, strict=True)
        return gate.Played(active, others.pop(0) if is_tuned else active, slack, *others)

    def _new_ppo(self, live: Rollout) -> "ProximalPolicy":
        from flowtime_model.training.optimiser import GradientControl
        from flowtime_model.training.ppo import ProximalPolicy

        if not self._ppo_arrays:  # a policy too sharp is never in doubt
            watched = watch(live, actor_of(self.candidate), self._slices)
            if scores := [decision.scores for decision in islice(watched, _DECISIONS_WATCHED)]:
                least = temperature_for(scores, self._stage.entropy)
                self.progress.temperature = max(self._active.temperature, least)
        settings = self._settings
        control = GradientControl(settings.gradient_limit) if settings.gradient_control else None
        anchor = replace(making_every_decision(self._active), temperature=self.progress.temperature)
        ppo = ProximalPolicy(anchor, self._stage, control=control, pause=self._slices.pause)
        if self._ppo_arrays:
            ppo.restore(self._ppo_arrays)
        return ppo

    def _start_again(self) -> None:
        generation = self._evolution.generation  # or it would try the same changes again
        self._evolution = LinearEvolution(making_every_decision(self._active), self._slices)
        self._evolution.generation = generation
        self.progress.temperature = self._active.temperature
        self._ppo, self._ppo_arrays, self._window = None, {}, []
