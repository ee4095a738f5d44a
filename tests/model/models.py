from pathlib import Path

import numpy as np

from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model, read_model
from flowtime_planner.actor import layout


def random_model(seed=0, **fields):
    """Every weight matters in it, the graph's too."""
    weights = np.random.default_rng(seed).normal(0, 0.3, layout.WEIGHT_COUNT)
    return Model(weights.astype(np.float32), **fields)


def doubting_model():
    """A trained model that is in doubt even in a new pool, unlike the shipped one."""
    return read_model(Path(__file__).parent / "samples/version-2.safetensors")


def play(rollout, model, explore_seed=None):
    return rollout.play(actor_of(model), explore_seed=explore_seed)
