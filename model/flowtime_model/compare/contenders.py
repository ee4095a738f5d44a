"""The policies under comparison, in a form that can be sent to another machine."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.policy import Policy
from flowtime_core.readers.text import shown
from flowtime_core.rules import PAPER_RULES, RULES
from flowtime_model.scenario import Scenario
from flowtime_simulator.fallbacks import WatchedPolicy
from flowtime_simulator.results import Result
from flowtime_simulator.simulation import simulate

if TYPE_CHECKING:
    from flowtime_model.model_file import Model

_RULES = RULES | PAPER_RULES
_NAMES = ("actor", *_RULES)


class Run(NamedTuple):
    result: Result
    stand_ins: frozenset[str]  # other policies that answered for this one


class Contender(NamedTuple):
    name: str
    model: "Model | None" = None  # a rule has none

    @property
    def is_rule(self) -> bool:
        return self.model is None

    def run(self, scenario: Scenario, keep_spans: bool = False) -> Run:
        """On the core: the rollout is faster, but has no failures and hides who answered."""
        trace, fleet, dispatch, order, bad_luck = scenario
        policy = WatchedPolicy(self._policy())
        result = simulate(trace, fleet, policy, dispatch, order, bad_luck, keep_spans=keep_spans)
        return Run(result, frozenset(policy.deciders - {self.name if self.is_rule else "actor"}))

    def _policy(self) -> Policy:
        if self.model is None:
            return _RULES[self.name]
        from flowtime_model.actor import Actor

        return Actor(self.model, self.name)


def contenders_of(policies: Sequence[str], model_files: Sequence[Path]) -> list[Contender]:
    """Those named, or else all that a pool can run. `slack` is always among them."""
    contenders = [
        _named(name) for name in dict.fromkeys([*(policies or ["actor", *RULES]), "slack"])
    ]
    for file in dict.fromkeys(model_files):
        name = f"./{file}" if str(file) in _NAMES else shown(file)
        contenders.append(Contender(name, _actor_weights(file)))
    return contenders


def _named(name: str) -> Contender:
    if name not in _NAMES:
        raise InvalidInputError(
            f"unknown policy {quoted(name)}: use {', '.join(_NAMES)}, or --model FILE"
        )
    return Contender(name, _actor_weights(None) if name == "actor" else None)


def _actor_weights(file: Path | None) -> "Model":
    from flowtime_model.model_file import read_model

    return replace(read_model(file), critic={})
