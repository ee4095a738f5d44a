"""Finds a teacher to imitate, and collects its scores for the actor's candidates."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model, making_every_decision, read_model
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenarios
from flowtime_model.training.stages import Imitate
from flowtime_planner.policy import RULES, Planner
from flowtime_planner.schedule.decision import Decision, Observation
from flowtime_planner.simulate import rollout
from flowtime_planner.tables.rows import Float32s


class Example(NamedTuple):
    seen: Observation
    scores: Float32s  # the teacher's, for each candidate, free of the unit of time


def find_teacher(name: str) -> str | Model:
    if name in RULES:
        return name
    if not os.path.exists(name):
        raise InvalidInputError(
            f"the teacher {quoted(name, 300)} is neither a model file nor one of {', '.join(RULES)}"
        )
    return making_every_decision(read_model(Path(name)))


def examples_of(
    scenarios: Scenarios, teacher: str | Model, stage: Imitate, neighbours: int, seed: int
) -> list[Example]:
    planner: Planner = (
        RULES[teacher]
        if isinstance(teacher, str)
        else actor_of(replace(teacher, neighbours=neighbours))
    )
    s = rollout_of(scenarios.draw(seed)).start(planner)
    planner.set_up(s, neighbours)
    return [
        Example(each.observation(), each.scores if each.by_actor else _regrets(each))
        for each in islice(rollout.decisions(s), 0, stage.steps, stage.stride)
    ]


def _regrets(decision: Decision) -> Float32s:
    """How much worse than the best a rule finds each candidate, on the features' log scale."""
    offers, s = decision.offers[decision.candidates], decision.state
    regrets, finishes = offers["score"] - offers["score"].min(), offers["finish"]
    tied = regrets == 0  # often, for `est`, which then takes the first to finish
    regrets[tied] = finishes[tied] - finishes[tied].min()
    unit = (s.call.runtime + 0.001 * s.pool.typical_path) / s.pool.top_speed
    scaled: Float32s = np.log1p(10 * regrets / (unit or 1.0)).astype(np.float32)
    scaled[decision.state.arrays["own"]["gives_way"][: len(scaled)] > 0] = 1  # no rule does
    return scaled
