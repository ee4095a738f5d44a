"""The types of requests and answers, with the input checks that REST and the command share."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from flowtime_dlt.errors import DltError

MB_PER_GB = 1000.0
DEFAULT_GFLOP_PER_GB = 100.0

MAX_CHILDREN = 100_000
MAX_CONFIGURATIONS = 10_000
MAX_BATCH_CHILDREN = 500_000
MAX_DOCUMENT_BYTES = 32 * 2**20
# No product or ratio of six such numbers overflows, so every answer is finite and positive.
SMALLEST, LARGEST = 1e-50, 1e50

_FAULTS_SHOWN = 5
_POSITIVE = f"a positive number, from {SMALLEST:g} to {LARGEST:g}"

Quantity = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=SMALLEST, le=LARGEST)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Child(_Request):
    """A processor that the root can send work to."""

    id: str | None = Field(
        default=None,
        min_length=1,
        max_length=256,
        description="Unique. Left out, it is `child-N`, counting from 1.",
    )
    gflops: Quantity = Field(description="Its computing speed.")
    link_mb_per_s: Quantity = Field(description="The speed of its link from the root.")


_EXAMPLE: dict[str, Any] = {
    "load_gb": 47,
    "root_gflops": 5,
    "children": [
        {"id": "rack", "gflops": 10, "link_mb_per_s": 100},
        {"id": "lab", "gflops": 5, "link_mb_per_s": 50},
        {"id": "edge", "gflops": 4, "link_mb_per_s": 40},
    ],
}


class Configuration(_Request):
    """A load that can be cut anywhere, the root that holds it, and the root's children."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    load_gb: Quantity = Field(description="The size of the load. 1 GB is 1,000 MB.")
    root_gflops: Annotated[float, Field(strict=True, allow_inf_nan=False, ge=0, le=LARGEST)] = (
        Field(description="The root's computing speed; 0 if it only stores the load.")
    )
    children: list[Child] = Field(default=[], max_length=MAX_CHILDREN, fail_fast=True)
    gflop_per_gb: Quantity = Field(
        default=DEFAULT_GFLOP_PER_GB, description="The computation that one GB needs."
    )
    order: Literal["optimal", "given"] = Field(
        default="optimal",
        description="`optimal` sends over the fastest link first. `given` keeps the order of "
        "`children`, and leaves out those that would delay the finish.",
    )

    @field_validator("root_gflops")
    @classmethod
    def _zero_or_a_quantity(cls, gflops: float) -> float:
        if 0 < gflops < SMALLEST:
            raise ValueError(f"must be 0 or {_POSITIVE}, not {gflops!r}")
        return abs(gflops)  # -0.0 would make a time of minus infinity

    @model_validator(mode="after")
    def _something_computes(self) -> Self:
        if not (self.root_gflops or self.children):
            raise ValueError("root_gflops is 0 and there are no children, so nothing computes")
        return self

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        seen: set[str] = set()
        for index, child in enumerate(self.children):
            if child.id in seen:
                raise ValueError(f"children[{index}].id {_short(child.id)} is used twice")
            if child.id is not None:
                seen.add(child.id)
        return self

    def child_ids(self) -> list[str]:
        """Each child's id: its own, or one made up that no other child has."""
        taken = {child.id for child in self.children}
        return [
            child.id or _unused(f"child-{number}", taken)
            for number, child in enumerate(self.children, start=1)
        ]


class Batch(_Request):
    """Many configurations, answered in the same order."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"configurations": [_EXAMPLE, {**_EXAMPLE, "root_gflops": 10}]}]
        }
    )

    configurations: list[Configuration] = Field(max_length=MAX_CONFIGURATIONS, fail_fast=True)
    schedules: bool = Field(
        default=False, strict=True, description="Add `children` and `send_order` to each result."
    )

    @model_validator(mode="after")
    def _children_fit(self) -> Self:
        total = sum(len(configuration.children) for configuration in self.configurations)
        if total > MAX_BATCH_CHILDREN:
            raise ValueError(
                f"configurations have {total:,} children in all; "
                f"the limit is {MAX_BATCH_CHILDREN:,}"
            )
        return self


class Share(BaseModel):
    """One child's part. Times are seconds from the start, and all 0 if it gets nothing."""

    id: str
    fraction: float
    send_start: float
    send_end: float
    finish: float


class Summary(BaseModel):
    """How long a configuration takes."""

    t_star: float = Field(description="The exact shortest time in seconds. This is the answer.")
    root_fraction: float = Field(description="The part of the load that the root keeps.")
    predicted_t_star: float = Field(description="The network's estimate, for the optimal order.")
    prediction_error: float = Field(
        description="The estimate over the optimal order's exact time, less 1: -0.5 is half of it."
    )
    prediction_in_range: bool = Field(
        description="False if the input is outside the ranges that the network was trained on. "
        "True does not mean that the estimate is close."
    )


class Answer(Summary):
    """How long a configuration takes, and who does what."""

    children: list[Share] = Field(description="In the order of the request.")
    send_order: list[str] = Field(description="The children that get work, first served first.")


class BatchAnswer(BaseModel):
    """One result for each configuration."""

    results: list[Answer | Summary]


_Model = TypeVar("_Model", bound=_Request)


def parse(model: type[_Model], document: bytes) -> _Model:
    """Read and check a JSON document."""
    try:
        return model.model_validate_json(decode(document))
    except ValidationError as error:
        raise _refusal(error) from None


def decode(document: bytes) -> str:
    """The text of a JSON document, in any of the encodings that JSON is saved in."""
    if len(document) > MAX_DOCUMENT_BYTES:
        raise DltError(f"the document is over the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB")
    try:
        return document.decode(json.detect_encoding(document))
    except UnicodeDecodeError as error:
        raise DltError(f"byte {error.start} is not {error.encoding}; save as UTF-8") from None


def _refusal(error: ValidationError) -> DltError:
    faults = [_describe(fault) for fault in error.errors(include_url=False)[:_FAULTS_SHOWN]]
    if error.error_count() > _FAULTS_SHOWN:
        faults.append(f"and {error.error_count() - _FAULTS_SHOWN:,} more")
    return DltError("; ".join(faults))


def _describe(fault: Mapping[str, Any]) -> str:
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{_short(step)[1:-1]}" for step in fault["loc"]
    )
    place = "".join(steps).removeprefix(".")
    return f"{place}: {_cause(fault)}" if place else _cause(fault)


def _cause(fault: Mapping[str, Any]) -> str:
    match fault["type"]:
        case "greater_than_equal" | "less_than_equal" | "finite_number" | "float_type":
            wanted = f"0 or {_POSITIVE}" if fault["loc"][-1] == "root_gflops" else _POSITIVE
            return f"must be {wanted}, not {_short(fault['input'])}"
        case "too_long":
            return f"must have at most {fault['ctx']['max_length']:,} items"
        case "extra_forbidden":
            return "unknown field"
        case "value_error":
            return str(fault["ctx"]["error"])
        case _:
            return str(fault["msg"])


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def _unused(name: str, taken: set[str | None]) -> str:
    while name in taken:
        name += "_"
    return name
