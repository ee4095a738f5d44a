"""A model as a policy."""

from pathlib import Path

from flowtime_model.model_file import SHIPPED_VERSION, Model, read_model
from flowtime_planner.policy import ActorPlanner


def actor_of(model: Model, version: str = "unnamed") -> ActorPlanner:
    return ActorPlanner(
        model.weights, version, model.temperature, model.neighbours, model.left_to_rule
    )


def load_actor(path: Path | None = None) -> ActorPlanner:
    """The actor in a model file, or the shipped one."""
    return actor_of(read_model(path), SHIPPED_VERSION if path is None else path.name)
