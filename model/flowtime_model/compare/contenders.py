"""The policies under comparison, in a form that can be sent to another machine."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.attempt import OBSERVED
from flowtime_formats.documents.text import shown
from flowtime_model.model_file import Model, read_model
from flowtime_model.scenario import Scenario
from flowtime_planner.names import POOL_RULES, RULE_CODES
from flowtime_simulator.results import Result

_NAMES = ("actor", *RULE_CODES)


class Contender(NamedTuple):
    name: str
    model: Model | None = None  # a rule has none

    @property
    def is_rule(self) -> bool:
        return self.model is None and not self.is_measured

    @property
    def is_measured(self) -> bool:
        """Whether it stands for what really happened, and so cannot be run."""
        return self.name == OBSERVED

    def run(self, scenario: Scenario, keep_spans: bool = False) -> Result:
        from flowtime_model import rollouts
        from flowtime_model.actor import actor_of
        from flowtime_planner.policy import BASELINES, RULES

        planner = (RULES | BASELINES)[self.name] if self.model is None else actor_of(self.model)
        return rollouts.run(scenario, planner, keep_spans)


def contenders_of(
    policies: Sequence[str], model_files: Sequence[Path], with_kube: bool = False
) -> list[Contender]:
    """Those named, or else all that a pool can run and perhaps `kube`.

    `slack` is always among them.
    """
    usual = ["actor", *POOL_RULES, *(["kube"] if with_kube else [])]
    contenders = [_named(name) for name in dict.fromkeys([*(policies or usual), "slack"])]
    for file in dict.fromkeys(model_files):
        name = f"./{file}" if str(file) in (*_NAMES, OBSERVED) else shown(file)
        contenders.append(Contender(name, replace(read_model(file), critic={})))
    return contenders


def _named(name: str) -> Contender:
    if name not in _NAMES:
        raise InvalidInputError(
            f"unknown policy {quoted(name)}: use {', '.join(_NAMES)}, or --model FILE"
        )
    return Contender(name, replace(read_model(), critic={}) if name == "actor" else None)
