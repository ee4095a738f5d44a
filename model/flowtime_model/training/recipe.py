"""A recipe: the settings of a whole run, and its stages in order."""

import io
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.documents.text import decode, located, read_bytes, shown
from flowtime_model.scenario import Objective
from flowtime_model.training.stages import KINDS, Count, Seed, Stage, kind_of

FORMAT_VERSION = 1
BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}

_MAX_CHARACTERS = 100_000
_MAX_STAGES = 100
_OF_THE_RUN = ("seed", "objective")  # evolution's settings have these too

T = TypeVar("T", "RunSettings", Stage)


@dataclass(frozen=True)
class RunSettings:
    seed: Seed = 0
    objective: Objective = "flowtime"
    # None keeps the starting model's.
    neighbours: Annotated[int, msgspec.Meta(ge=0, le=64)] | None = None
    like_slack: bool = False  # without a starting model, start from weights that decide as it does
    # The sorts of decision that the result leaves to `slack`. They are still trained on.
    left_to_rule: tuple[Literal["capacities", "data", "kinds", "prices", "scarcity"], ...] = ()
    tasks: Count = 4000  # about this many in each scenario
    validation_scenarios: Count = 32


@dataclass(frozen=True)
class Recipe:
    settings: RunSettings
    stages: Sequence[Stage]

    def changed(self, changes: Mapping[str, object]) -> "Recipe":
        """Apply each change to the run's settings, or else to every stage that has that setting."""
        settings, stages = self.settings, self.stages
        for name, value in in_current_names(changes).items():
            if name in _names(RunSettings):
                settings = _changed(settings, {name: value})
            elif any(hasattr(stage, name) for stage in stages):
                stages = [_changed(s, {name: value}) if hasattr(s, name) else s for s in stages]
            else:
                raise InvalidInputError(f"no stage of this recipe has a setting {quoted(name)}")
        return Recipe(settings, stages)


def read_recipe(name: str) -> Recipe:
    """A built-in recipe, or a TOML file."""
    path = BUILT_IN.get(name, Path(name))
    if not os.path.exists(path):
        raise InvalidInputError(
            f"the recipe {quoted(name, 300)} is neither a file nor one of {', '.join(BUILT_IN)}"
        )
    with located(shown(path)):
        text = io.StringIO(decode(read_bytes(path))[0], newline=None).read()  # any line ends
        if len(text) > _MAX_CHARACTERS:
            raise InvalidInputError(f"a recipe may have at most {_MAX_CHARACTERS:,} characters")
        try:
            table = tomllib.loads(text.removesuffix("\x1a"))
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"it is not TOML: {error}") from None
        if (version := table.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise InvalidInputError(f"its version is {quoted(version)}, not {FORMAT_VERSION}")
        stages = table.pop("stage", None)
        if not isinstance(stages, list) or not all(isinstance(stage, dict) for stage in stages):
            raise InvalidInputError("each stage must be a table under its own [[stage]] line")
        return Recipe(_changed(RunSettings(), table), _stages(stages))


def parse_stages(texts: Iterable[str]) -> list[Stage]:
    """Stages written like `evolve:rounds=100,graph=false`."""
    tables = []
    for text in texts:
        kind, _, pairs = text.partition(":")
        tables.append({**parse_pairs(filter(str.strip, pairs.split(","))), "kind": kind.strip()})
    return _stages(tables)


def parse_pairs(texts: Iterable[str]) -> dict[str, object]:
    pairs: dict[str, object] = {}
    for text in texts:
        name, equals, value = map(str.strip, text.partition("="))
        if not equals:
            raise InvalidInputError(f"{quoted(text)} must be written NAME=VALUE")
        pairs[name.replace("-", "_")] = value
    return pairs


def describe_stage(stage: Stage) -> dict[str, Any]:
    """The stage as a recipe's table."""
    settings = {name: value for name, value in asdict(stage).items() if name not in _OF_THE_RUN}
    return {"kind": kind_of(stage), **settings}


def in_current_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored recipes and checkpoints may say `prices_only` for `focus`."""
    renamed = dict(settings)
    if "prices_only" in renamed:
        renamed["focus"] = "prices" if renamed.pop("prices_only") in (True, "true") else "all"
    return renamed


def _stages(tables: Sequence[dict[str, Any]]) -> list[Stage]:
    if not 1 <= len(tables) <= _MAX_STAGES:
        raise InvalidInputError(f"a recipe must have 1 to {_MAX_STAGES} stages")
    stages = []
    for number, table in enumerate(tables, start=1):
        with located(f"stage {number}"):
            kind = table.pop("kind", None)
            if not isinstance(kind, str) or kind not in KINDS:
                raise InvalidInputError(f"its kind is {quoted(kind)}; use {', '.join(KINDS)}")
            stages.append(_changed(KINDS[kind](), table))
    return stages


def _names(kind: type[RunSettings] | type[Stage]) -> list[str]:
    return [f.name for f in fields(kind) if kind is RunSettings or f.name not in _OF_THE_RUN]


def _changed(settings: T, changes: Mapping[str, object]) -> T:
    names, types = _names(type(settings)), {f.name: f.type for f in fields(settings)}
    checked = {}
    for name, given in in_current_names(changes).items():
        if name not in names:
            raise InvalidInputError(f"unknown setting {quoted(name)}; use {', '.join(names)}")
        try:
            checked[name] = msgspec.convert(given, types[name], strict=not isinstance(given, str))
        except (ValueError, msgspec.ValidationError) as error:
            raise InvalidInputError(f"{name} is {quoted(given)}: {error}") from None
    return replace(settings, **checked)
