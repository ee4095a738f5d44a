"""A pool's machines and recent workflows in one JSON file, which is both a fleet and a trace."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.readers.json_document import convert, parse_json
from flowtime_core.readers.native import NativeTask, build_native, native_fields
from flowtime_core.readers.text import located
from flowtime_core.specs import MachineSpec, OnFailure, WorkflowSpec
from flowtime_simulator.workload import Arrival, Trace

_VERSION = 1
_OBJECT = re.compile(r'\s*+\{\s*+"')


class _Machine(Struct):
    id: str
    speed: float
    slots: int = 1
    labels: dict[str, str] = {}


class _Workflow(Struct):
    arrival: float
    tasks: list[NativeTask]
    on_failure: OnFailure = "continue"


class _Fleet(Struct):
    machines: list[_Machine]


class _Trace(Struct):
    workflows: list[_Workflow]


def encode_pool_trace(machines: Sequence[MachineSpec], arrivals: Trace) -> bytes:
    return msgspec.json.encode(
        {
            "version": _VERSION,
            "machines": [msgspec.structs.asdict(machine) for machine in machines],
            "workflows": [{"arrival": at, **native_fields(spec)} for at, spec in arrivals],
        }
    )


def is_pool_trace(text: str) -> bool:
    """Whether the text is meant as one: no table starts like a JSON object."""
    return _OBJECT.match(text) is not None


def decode_machines(text: str) -> list[MachineSpec]:
    machines = convert(_document(text), _Fleet).machines
    if not machines:
        raise InvalidInputError("the pool had no machines")
    return [MachineSpec(*msgspec.structs.astuple(machine)) for machine in machines]


def decode_arrivals(text: str) -> list[Arrival]:
    workflows = convert(_document(text), _Trace).workflows
    if not workflows:
        raise InvalidInputError("the pool had no workflows")
    arrivals = []
    distinct: dict[WorkflowSpec, WorkflowSpec] = {}
    for index, workflow in enumerate(workflows):
        with located(f"workflows[{index}]"):
            if not 0 <= workflow.arrival <= limits.MAX_TIME:
                raise InvalidInputError(
                    f"arrival {workflow.arrival} must be from 0 to {limits.MAX_TIME:g} seconds"
                )
            spec = build_native(workflow.tasks, workflow.on_failure)
        arrivals.append(Arrival(workflow.arrival, distinct.setdefault(spec, spec)))
    return arrivals


def _document(text: str) -> dict[str, Any]:
    document: dict[str, Any] = parse_json(text)
    if not {"version", "machines", "workflows"} <= document.keys():
        raise InvalidInputError(
            "this JSON is not a pool's trace, which has 'version', 'machines' and 'workflows'; "
            "give a CSV file, or the reply of GET /v1/pools/POOL/trace",
            code="unknown_format",
        )
    if document["version"] != _VERSION:
        raise InvalidInputError(
            f"the trace has version {quoted(document['version'])}, "
            f"and this release of Flowtime reads version {_VERSION}",
            code="unknown_format",
        )
    return document
