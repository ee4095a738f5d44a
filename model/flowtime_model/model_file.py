"""A model as it is stored: safetensors, with what made it in the metadata."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.documents.text import writing
from flowtime_planner.actor import layout
from flowtime_planner.names import DECISION_KINDS
from flowtime_planner.tables.rows import Float32s

FORMAT_VERSION = 2
MAX_MODEL_BYTES = 16 * 2**20
SHIPPED_VERSION = "shipped"
SHIPPED_FILE = Path(__file__).parent / "weights" / "shipped.safetensors"

_METADATA_KEY = "flowtime"
_CRITIC = "critic."
_MAX_NEIGHBOURS = 64
# These were set from a few trials on generated pipelines, in which no one of them mattered much.
_FIRST_SIZE_WEIGHTS = {
    "is_requested": 2.0,
    "is_tight": -1.0,
    "is_squeezed": 1.0,
    "size_starts": -4.5,
    "size_finish": 2.0,
    "size_delay": 6.0,
    "size_slowdown": 1.0,
    "cores_freed": -6.0,
    "memory_freed": -8.0,
}
_UNKNOWN_TO_FORMAT_1 = ["capacities", "data", "kinds", "prices"]
# A file of format 1 names no features. It has these, which stay first in the layout's lists.
_FORMAT_1_FEATURES = {
    part: layout.FEATURES[part][:count]
    for part, count in (("candidate", 16), ("shared", 16), ("node", 8))
}


class BadModelError(InvalidInputError):
    code = "invalid_model"


@dataclass(frozen=True, eq=False)
class Model:
    weights: Float32s  # the actor's, laid out as the planner's `layout` says
    temperature: float = 1.0  # an exploring actor draws from softmax(-score / temperature)
    neighbours: int = layout.NEIGHBOURS
    recipe: Mapping[str, Any] = field(default_factory=dict)  # with the seed
    critic: Mapping[str, Float32s] = field(default_factory=dict)
    left_to_rule: Sequence[str] = ()  # the sorts of decision that `slack` makes for it


def encode_model(model: Model) -> bytes:
    tensors = layout.tensors_of(model.weights)
    tensors |= {_CRITIC + name: tensor for name, tensor in model.critic.items()}
    about = {
        "format_version": FORMAT_VERSION,
        "features": layout.FEATURES,
        "candidates": "varied",
        "left_to_rule": list(model.left_to_rule),
        "temperature": model.temperature,
        "neighbours": model.neighbours,
        "recipe": dict(model.recipe),
    }
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    # One key, because safetensors writes several in an order of its own.
    return bytes(safetensors.numpy.save(tensors, {_METADATA_KEY: json.dumps(about)}))


def decode_model(data: bytes) -> Model:
    """Decode a model, and check that it fits this release's network and its weights are finite."""
    if len(data) > MAX_MODEL_BYTES:
        raise BadModelError(f"a model may have at most {MAX_MODEL_BYTES // 2**20} MiB")
    try:
        tensors = safetensors.numpy.load(data)
        metadata = _metadata(data)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise BadModelError(f"not a safetensors file of float32 weights: {error}") from None
    about = _about(metadata)
    features = _features(about)
    _check_tensors(tensors, features)
    tensors |= _in_our_columns(tensors, features)
    if about["candidates"] == "speeds":
        # Such a model never learnt to give way to another workflow, so that choice gets a penalty.
        tensors["skip.weight"][0, layout.GIVES_WAY] = about["temperature"]
    critic = {n.removeprefix(_CRITIC): t for n, t in tensors.items() if n.startswith(_CRITIC)}
    facts = float(about["temperature"]), about["neighbours"], about["recipe"]
    return Model(layout.flatten(tensors), *facts, critic, tuple(about["left_to_rule"]))


def has_current_features(data: bytes) -> bool:
    """Whether a valid model file was written for the inputs that the network has now."""
    stored = _features(_about(_metadata(data)))
    return all(tuple(stored[part]) == tuple(names) for part, names in layout.FEATURES.items())


def read_model(path: Path | None = None) -> Model:
    """The model in a file, or the shipped one, which also goes by its version's name."""
    if path is None or str(path) == SHIPPED_VERSION:
        path = SHIPPED_FILE
    try:
        with path.open("rb") as file:
            return decode_model(file.read(MAX_MODEL_BYTES + 1))
    except OSError as error:
        raise BadModelError(f"cannot read model {path}: {error.strerror}") from None
    except BadModelError as error:
        raise BadModelError(f"model {path}: {error.detail}") from None


def write_model(path: Path, model: Model) -> None:
    with writing(path):
        replace_file(path, encode_model(model))


def replace_file(path: Path, content: bytes) -> None:
    """Replace a file atomically, so that an interruption leaves the old one."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _metadata(data: bytes) -> dict[str, str]:
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return header.get("__metadata__") or {}


def _about(metadata: dict[str, str]) -> dict[str, Any]:
    try:
        about = dict(json.loads(metadata[_METADATA_KEY]))
    except (KeyError, RecursionError, TypeError, ValueError):
        raise BadModelError("not a Flowtime model: it has no `flowtime` metadata") from None
    version = about.get("format_version")
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise BadModelError(
            f"its format_version is {quoted(version)}; this release reads 1 to {FORMAT_VERSION}"
        )
    temperature, neighbours = about.get("temperature"), about.get("neighbours")
    if not isinstance(temperature, int | float) or not 1e-12 <= temperature <= 1e12:
        raise BadModelError(f"its temperature {quoted(temperature)} is not a positive number")
    if not isinstance(neighbours, int) or not 0 <= neighbours <= _MAX_NEIGHBOURS:
        raise BadModelError(f"its neighbours {quoted(neighbours)} is not 0 to {_MAX_NEIGHBOURS}")
    if about.setdefault("candidates", "speeds") not in ("speeds", "varied"):
        raise BadModelError(
            f"its candidates {quoted(about['candidates'])} are not speeds or varied"
        )
    sorts = about.setdefault("left_to_rule", _UNKNOWN_TO_FORMAT_1 if version == 1 else [])
    if not isinstance(sorts, list) or any(sort not in list(DECISION_KINDS) for sort in sorts):
        known = ", ".join(DECISION_KINDS)
        raise BadModelError(f"its left_to_rule {quoted(sorts)} is not a list of {known}")
    if not isinstance(about.get("recipe"), dict):
        raise BadModelError("it does not record its recipe")
    return about


def _features(about: dict[str, Any]) -> Mapping[str, Sequence[str]]:
    """The name of each column of its input tensors."""
    if about["format_version"] == 1:
        if (version := about.get("feature_version")) != 1:
            raise BadModelError(f"its feature_version is {quoted(version)}; format 1 has only 1")
        return _FORMAT_1_FEATURES
    try:
        features = msgspec.convert(about.get("features"), dict[str, list[str]])
    except msgspec.ValidationError as error:
        raise BadModelError(f"it does not name its features: {error}") from None
    for part, names in features.items():
        if unknown := [name for name in names if name not in layout.FEATURES.get(part, ())]:
            raise BadModelError(
                f"it uses the {quoted(part)} feature {quoted(unknown[0])}, "
                "which this release does not have"
            )
        if len(set(names)) < len(names):
            raise BadModelError(f"it names a {quoted(part)} feature twice")
    return {part: features.get(part, []) for part in layout.FEATURES}


def _in_our_columns(
    tensors: dict[str, Float32s], features: Mapping[str, Sequence[str]]
) -> dict[str, Float32s]:
    """Reorder the input columns. A feature that the file lacks gets a weight of zero."""
    padded = {name: np.zeros(layout.TENSORS[name], np.float32) for name in layout.INPUTS}
    for name, part in layout.INPUTS.items():
        padded[name][:, list(map(layout.FEATURES[part].index, features[part]))] = tensors[name]
    return padded


def _check_tensors(tensors: dict[str, Float32s], features: Mapping[str, Sequence[str]]) -> None:
    for name, ours in layout.TENSORS.items():
        shape = (ours[0], len(features[layout.INPUTS[name]])) if name in layout.INPUTS else ours
        if name not in tensors:
            raise BadModelError(f"it lacks the tensor {name}")
        if tensors[name].shape != shape:
            raise BadModelError(f"its tensor {name} has shape {tensors[name].shape}, not {shape}")
    for name, tensor in tensors.items():
        if name not in layout.TENSORS and not name.startswith(_CRITIC):
            raise BadModelError(f"it has an unknown tensor {quoted(name)}")
        if tensor.dtype != np.float32:
            raise BadModelError(f"its tensor {quoted(name)} is {tensor.dtype}, not float32")
        if not np.isfinite(tensor).all():
            raise BadModelError(f"its tensor {quoted(name)} has a value that is not finite")


def making_every_decision(model: Model) -> Model:
    """The model with no decision left to `slack`, so that training can improve all of them."""
    return replace(model, left_to_rule=())


def weights_like_slack(seed: int) -> Float32s:
    """Make weights that decide as `slack` does, and are unsure where its scores are close."""
    weights = fresh_weights(seed)
    tensors, column = layout.tensors_of(weights), layout.FEATURES["candidate"].index
    tensors["out.weight"][:] = 0
    for name, weight in (("slack_regret", 2.5), ("is_rules_choice", -0.3), ("gives_way", 1.0)):
        tensors["skip.weight"][0, column(name)] = weight
    return weights


def with_first_size_weights(weights: Float32s) -> Float32s:
    """Let weights choose sizes. At first they weigh the room freed against the time lost."""
    weights = weights.copy()
    skip, column = layout.tensors_of(weights)["skip.weight"][0], layout.FEATURES["candidate"].index
    for name, weight in _FIRST_SIZE_WEIGHTS.items():
        skip[column(name)] = weight
    return weights


def fresh_weights(seed: int) -> Float32s:
    """Random weights to start learning from. The graph adds nothing until it is trained."""
    rng = np.random.default_rng(seed)
    weights = np.zeros(layout.WEIGHT_COUNT, np.float32)
    for name, tensor in layout.tensors_of(weights).items():
        if not name.endswith("bias") and name not in ("skip.weight", "from_graph.weight"):
            tensor[...] = rng.standard_normal(tensor.shape) / math.sqrt(tensor.shape[-1])
    return weights
