"""The actor as a policy: it scores a few candidate machines, and takes or draws one."""

import hashlib
from pathlib import Path

import numpy as np

from flowtime_core.events import Sample
from flowtime_core.policy import Choice, Focus
from flowtime_core.pool import Pool
from flowtime_core.rules import RULES
from flowtime_core.specs import TaskSpec, build_workflow
from flowtime_core.transaction import Request, Transaction
from flowtime_model.inference import kernel
from flowtime_model.inference.layout import Float32s
from flowtime_model.inference.observation import Observation, observe
from flowtime_model.model_file import SHIPPED_VERSION, Model, read_model


class Actor:
    """Where its scores are not finite, `slack` answers, under its own name."""

    def __init__(self, model: Model, version: str) -> None:
        self.model = model
        self.version = version

    def choose(self, focus: Focus) -> Choice:
        return self.decide(focus, observe(focus, self.model.neighbours))

    def decide(self, focus: Focus, seen: Observation) -> Choice:
        scores, rows = self.scores(seen), seen.rows
        picked, sample = kernel.lowest(scores, len(rows)), None
        if picked < 0:
            return RULES["slack"].choose(focus)
        if focus.explore:
            chance = _chance(focus)
            picked, log_probability = kernel.draw(scores, len(rows), self.model.temperature, chance)
            machines = focus.fleet.machines
            sample = Sample(tuple([machines[row].spec.id for row in rows]), log_probability)
        return Choice(rows[picked], scores, rows, "actor", self.version, sample)

    def scores(self, seen: Observation) -> Float32s:
        """One for each candidate; lower is better."""
        count, bounds = len(seen.rows), seen.bounds
        scores = np.empty(count, np.float32)
        kernel.score_with_graph(
            self.model.weights, seen.own, seen.nodes, bounds, len(bounds) - 1, count, scores
        )
        return scores


def load_actor(path: Path | None = None) -> Actor:
    """The actor in a model file, or the shipped one, compiled and ready to answer."""
    actor = Actor(read_model(path), SHIPPED_VERSION if path is None else path.name)
    warm_up(actor)
    return actor


def warm_up(actor: Actor) -> None:
    """Make one decision, so that no user's request waits for the compiler."""
    transaction = Transaction(Pool("warm-up"))
    transaction.put_machine("machine", 1.0)
    transaction.submit("workflow", "key", build_workflow([TaskSpec("task", 1.0)]))
    transaction.assign(actor, Request())


def _chance(focus: Focus) -> float:
    """A number in [0, 1) that any process gives for this attempt at this task."""
    workflow, task = focus.workflow, focus.task
    name = f"{focus.pool.name} {workflow.id} {task} {len(workflow.attempts.get(task, ()))}"
    digest = hashlib.blake2b(name.encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48
