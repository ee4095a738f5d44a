"""Run a recipe's stages in order, and take up where an earlier run in the same folder stopped."""

import hashlib
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from flowtime_core.errors import ConflictError, InvalidInputError
from flowtime_formats.documents.text import shown
from flowtime_model.model_file import Model, fresh_weights, weights_like_slack
from flowtime_model.scenario import Focus
from flowtime_model.training.curve import draw_curve
from flowtime_model.training.learner import Learner, StageContext
from flowtime_model.training.learners import learner_for
from flowtime_model.training.recipe import Recipe, RunSettings, describe_stage, in_current_names
from flowtime_model.training.run_folder import Checkpoint, Row, RunFolder
from flowtime_model.training.stages import Dqn, Evolve, Imitate, Ppo, Stage, kind_of
from flowtime_model.training.teachers import find_teacher
from flowtime_model.training.validation import Validation
from flowtime_model.training.workloads import Workload

_FREE_TO_CHANGE = ("rounds", "validate_every", "validation_scenarios", "left_to_rule")
_MORE_BURSTS = 10  # times as many are validated on, since each is so short
_SECONDS_BETWEEN_SAVES = 5.0
_SECONDS_BETWEEN_CURVES = 60.0


class Run:
    """One training run. `report` is called with each row of the log as it is written."""

    def __init__(
        self,
        recipe: Recipe,
        workload: Workload,
        start: Model | None,
        folder: RunFolder,
        executor: Executor,
        report: Callable[[Row], object] = lambda row: None,
    ) -> None:
        settings = recipe.settings
        self._recipe, self._folder, self._executor, self._report = recipe, folder, executor, report
        workload.check()
        workload = replace(workload, at_once=settings.objective == "makespan")
        self._workload = workload
        self._validations: dict[Focus, Validation] = {}
        self._focus_on("all")
        first_weights = weights_like_slack if settings.like_slack else fresh_weights
        self._start = start or Model(first_weights(settings.seed))
        if settings.neighbours is not None:
            self._start = replace(self._start, neighbours=settings.neighbours)
        self._about = asdict(settings) | workload.describe()
        self._about |= {"neighbours": self._start.neighbours, "from": _digest(start)}
        self._history = {"from_recipe": dict(start.recipe)} if start else {}
        self._began = self._drawn_at = 0.0

    def train(self, restart: bool = False) -> Model:
        """Run the stages. With `restart`, saved work that does not fit the recipe is discarded."""
        for stage in self._recipe.stages:
            if isinstance(stage, Imitate):
                find_teacher(stage.teacher)
        with self._folder.locked():
            self._keep_what_fits(restart)
            model, done = self._start, []
            for number, stage in enumerate(self._recipe.stages, start=1):
                result = self._run_stage(number, stage, model)
                outcome = {"rounds": result.rounds, "kept_round": result.kept_round}
                done.append(describe_stage(stage) | outcome | {"validation": result.kept_cost})
                recipe = self._about | {"stages": done.copy()} | self._history
                model = replace(result.kept, recipe=recipe)
                self._folder.save_result(number, kind_of(stage), model)
            self._draw_curve()
            return replace(
                model, left_to_rule=self._recipe.settings.left_to_rule or model.left_to_rule
            )

    def _focus_on(self, focus: Focus) -> None:
        """Generated scenarios are of the stage's sort, for training and for validation."""
        settings = self._recipe.settings
        self._scenarios, held_out = self._workload.split(settings.tasks, focus)
        count = settings.validation_scenarios * (_MORE_BURSTS if focus == "bursts" else 1)
        fresh = Validation(held_out, count, settings.objective, self._executor)
        self.validation = self._validations.setdefault(focus, fresh)

    def _identity(self, stage: Stage) -> dict[str, Any]:
        settings = self._about | describe_stage(stage)
        return {name: value for name, value in settings.items() if name not in _FREE_TO_CHANGE}

    def _keep_what_fits(self, restart: bool) -> None:
        folder, fitting, misfit = self._folder, 0, None
        begun = folder.stages_begun()
        for number, stage in enumerate(self._recipe.stages[:begun], start=1):
            try:
                saved = folder.load(number)
            except InvalidInputError:
                if restart:
                    break
                raise
            assert saved is not None
            # A setting that is newer than the checkpoint has its default there.
            defaults = asdict(RunSettings()) | describe_stage(type(stage)())
            if misfit := _difference(
                defaults | in_current_names(saved.identity), self._identity(stage)
            ):
                misfit = f"its stage {number} was run with {misfit}"
                break
            fitting = number
            if number < begun and stage.rounds > saved.rounds:
                misfit = f"its stage {number + 1} began after {saved.rounds} rounds of the last"
                break
        if fitting < begun and not restart:
            raise ConflictError(
                f"{shown(folder.path)} holds another run: {misfit or 'it has more stages'}. "
                "Give another --run-dir, or --restart to discard what does not fit"
            )
        folder.forget_after(fitting)
        last = folder.load(fitting)
        folder.rewind_log(fitting, last.rounds if last else 0)
        rows = folder.rows()
        self._began = time.monotonic() - (rows[-1]["seconds"] if rows else 0.0)

    def _run_stage(self, number: int, stage: Stage, start: Model) -> Checkpoint:
        progress = self._folder.load(number) or Checkpoint(self._identity(stage), start)
        if (progress.finished or not progress.state) and progress.rounds >= stage.rounds:
            return progress
        self._focus_on(stage.focus if isinstance(stage, Ppo) else "all")
        # Without the optimiser's state, the stage goes on from the model that it has kept.
        learner = learner_for(
            stage, start if progress.state else progress.kept, self._context(number)
        )
        if progress.state:
            learner.restore(progress.state, progress.rounds)
        if progress.rounds:
            if progress.kept_cost is not None:  # the validation scenarios may be others now
                progress.kept_cost = self.validation.cost(progress.kept)
        elif isinstance(stage, Evolve | Ppo | Dqn):  # these must beat the model they were given
            self._log(number, stage, 0, self._validate(stage, learner, progress))
        if progress.rounds >= stage.rounds:  # it was shortened
            self._log(number, stage, progress.rounds, self._validate(stage, learner, progress))
        progress.identity, progress.finished = self._identity(stage), False
        self._learn(number, stage, learner, progress)
        progress.kept = replace(progress.kept, critic=learner.model.critic)
        progress.finished, progress.state = True, learner.state()
        self._folder.save(number, progress)
        return progress

    def _learn(self, number: int, stage: Stage, learner: Learner, progress: Checkpoint) -> None:
        saved_at = time.monotonic()
        while progress.rounds < stage.rounds:
            figures: Row = dict(learner.learn(progress.rounds))
            progress.rounds += 1
            state = learner.state()
            if not all(np.isfinite(array).all() for array in state.values()):
                raise InvalidInputError(f"stage {number} diverged; lower its learning rate")
            if progress.rounds % stage.validate_every == 0 or progress.rounds == stage.rounds:
                figures |= self._validate(stage, learner, progress)
            self._log(number, stage, progress.rounds, figures)
            if "validation" in figures or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                progress.state, saved_at = state, time.monotonic()
                self._folder.save(number, progress)

    def _validate(self, stage: Stage, learner: Learner, progress: Checkpoint) -> Row:
        model = learner.model
        cost = self.validation.cost(model)
        if stage.keep == "last" or progress.kept_cost is None or cost < progress.kept_cost:
            progress.kept, progress.kept_round, progress.kept_cost = model, progress.rounds, cost
        return {"validation": cost, **self.validation.baselines, "kept_round": progress.kept_round}

    def _context(self, number: int) -> StageContext:
        settings = self._recipe.settings
        seed = int(np.random.default_rng([settings.seed, number]).integers(1, 2**30))
        return StageContext(
            self._scenarios, self.validation, settings.objective, self._executor, seed
        )

    def _log(self, number: int, stage: Stage, rounds: int, figures: Row) -> None:
        now = time.monotonic()
        place = {"stage": number, "kind": kind_of(stage), "round": rounds, "rounds": stage.rounds}
        row = place | {"seconds": round(now - self._began, 1)} | figures
        self._folder.log(row)
        self._report(row)
        if "validation" in row and now - max(self._drawn_at, self._began) > _SECONDS_BETWEEN_CURVES:
            self._draw_curve()

    def _draw_curve(self) -> None:
        rows = self._folder.rows()
        if any("validation" in row for row in rows):
            curve = draw_curve(rows, self._recipe.settings.objective)
            self._folder.replace(self._folder.curve, curve)
        self._drawn_at = time.monotonic()


def _difference(saved: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    for name, value in wanted.items():
        if saved.get(name, value) != value:
            return f"{name} = {saved[name]!r}, not {value!r}"
    return None


def _digest(model: Model | None) -> str | None:
    return None if model is None else hashlib.sha256(model.weights.tobytes()).hexdigest()[:12]
