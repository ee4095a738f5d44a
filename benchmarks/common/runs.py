"""Plays scenarios under a model or a rule, and saves the rules' runs for the next time."""

import argparse
import hashlib
import os
import sys
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.common.inputs import code_digest, require_reference_data
from flowtime_core.errors import FlowtimeError
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.workflows.detect import read_workflow_file
from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model, read_model
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import BASELINES, RULES
from flowtime_planner.tables.rows import Floats
from tests.shared_data import ROOT, SHARED

CACHE = ROOT / "runs" / "rule-flowtimes"


def paper_workflows() -> list[WorkflowSpec]:
    names = ("CyberShake_30", "Montage_25", "Inspiral_30", "Sipht_30")
    return [read_workflow_file(SHARED / "workflows/dax" / f"{name}.xml").spec for name in names]


def rule_flowtimes(rule: str, scenario: Scenario) -> Floats:
    result = run(scenario, (RULES | BASELINES)[rule])
    return _complete(np.array(result.flowtimes, float))


def actor_flowtimes(model: Model, scenario: Scenario) -> Floats:
    result = run(scenario, actor_of(model))
    if by_rule := result.deciders.get("slack"):
        if not model.left_to_rule:
            sys.exit("the model's scores are not finite, so `slack` answered for it")
        print(f"`slack` made {by_rule / result.decisions:.0%} of the decisions", file=sys.stderr)
    return _complete(np.array(result.flowtimes, float))


class Runs:
    def __init__(self, model: Model, recompute: bool = False, cache: Path = CACHE) -> None:
        self.model, self._recompute, self._cache = model, recompute, cache / code_digest()
        self._computed: set[Path] = set()

    @classmethod
    def from_arguments(cls, description: str | None) -> "Runs":
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--model", type=Path, help="weights in place of the shipped ones")
        parser.add_argument(
            "--recompute", action="store_true", help="run the rules again, and read no saved run"
        )
        options = parser.parse_args()
        require_reference_data()
        try:
            return cls(read_model(options.model), options.recompute)
        except FlowtimeError as error:
            parser.error(error.detail)

    def actor(self, scenario: Scenario) -> Floats:
        return actor_flowtimes(self.model, scenario)

    def rule(self, name: str, scenario: Scenario) -> Floats:
        path = self._cache / f"{name}-{_digest(scenario)}.npy"
        if path not in self._computed and (self._recompute or not path.exists()):
            self._cache.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.npy")
            np.save(partial, rule_flowtimes(name, scenario))
            partial.replace(path)
            self._computed.add(path)
        return np.load(path)


def _complete(flowtimes: Floats) -> Floats:
    if np.isnan(flowtimes).any():
        raise AssertionError("a workflow did not finish")
    return flowtimes


def _digest(scenario: Scenario) -> str:
    """Of all that is played, so that a changed trace or fleet never meets an old result."""
    workflows = {id(workflow): workflow for _, workflow in scenario.trace}
    numbers = {key: number for number, key in enumerate(workflows)}
    arrivals = [(at, numbers[id(workflow)]) for at, workflow in scenario.trace]
    content = msgspec.json.encode([list(workflows.values()), arrivals, *scenario[1:]])
    return hashlib.sha256(content).hexdigest()[:24]
