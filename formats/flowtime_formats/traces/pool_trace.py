"""A pool's machines and recent workflows in one JSON file, which is both a fleet and a trace."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import inf
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.amounts import read_amounts, write_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.settings import Limits
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.documents.json_document import convert, parse_json
from flowtime_formats.documents.text import located
from flowtime_formats.traces.arrivals import Arrival, Observed, Seconds, Trace
from flowtime_formats.traces.roster import Change, Roster
from flowtime_formats.workflows.native import NativeWorkflow, convert_native, native_fields

_NEWEST_VERSION = 3
_OBJECT = re.compile(r'\s*+\{\s*+"')


class TraceMachine(Struct):
    id: str
    speed: float
    slots: int | None = None
    labels: dict[str, str] = {}
    capacity: dict[str, int | float | str] | None = None
    occupied: dict[str, int | float | str] = {}
    bandwidth: float | None = None
    kind: str | None = None
    price: float | None = None
    taints: list[str] = []
    changes: Annotated[
        list[Change], Meta(description="When it came and went. Without any, it was always up.")
    ] = []

    def spec(self) -> MachineSpec:
        owner = f"machine {quoted(self.id)}"
        usual_slots = 1 if self.capacity is None else limits.MAX_SLOTS
        converted: dict[str, Any] = {
            "slots": usual_slots if self.slots is None else self.slots,
            "capacity": None if self.capacity is None else read_amounts(owner, self.capacity),
            "occupied": read_amounts(owner, self.occupied),
            "taints": tuple(sorted(set(self.taints))),
        }
        fields = asdict(self) | converted
        del fields["changes"]
        return MachineSpec(**fields)


class _ArrivingWorkflow(NativeWorkflow, frozen=True, kw_only=True):
    arrival: float


class TraceWorkflow(_ArrivingWorkflow, frozen=True, kw_only=True):
    ended: Annotated[
        float | None, Meta(description="When it really finished. Only where machines have changes.")
    ] = None
    observed: Annotated[
        Observed | None, Meta(description="Only where another scheduler placed some task.")
    ] = None


class PoolTrace(Struct):
    """Save it as a file: `simulate` and `compare` take it as both the trace and the fleet."""

    version: int
    machines: list[TraceMachine]
    workflows: list[TraceWorkflow]
    limits: Limits = {}


class _Limits(Struct):
    limits: Limits = {}


class _Fleet(Struct):
    machines: list[TraceMachine]


class _Trace(Struct):
    workflows: list[dict[str, Any]]


class _Outcome(Struct):
    observed: Observed | None = None


class _Ending(Struct):
    arrival: Seconds
    ended: Seconds | None = None


class _Endings(Struct):
    workflows: list[_Ending]


class _Outcomes(Struct):
    workflows: list[_Outcome]


def encode_pool_trace(
    machines: Sequence[MachineSpec],
    arrivals: Trace,
    observed: Sequence[Observed] = (),
    pool_limits: Mapping[str, int] = {},
    changes: Mapping[str, Sequence[Change]] = {},
    ends: Sequence[float | None] = (),
) -> bytes:
    fleet = [
        _without_empty(machine_fields(one) | {"changes": changes.get(one.id)}) for one in machines
    ]
    workflows = [{"arrival": at, **native_fields(spec)} for at, spec in arrivals]
    for workflow, outcome in zip(workflows, observed, strict=False):
        workflow["observed"] = outcome
    for workflow, end in zip(workflows, ends if changes else (), strict=False):
        workflow["ended"] = end
    trace = {"version": _NEWEST_VERSION, "machines": fleet, "workflows": workflows}
    return msgspec.json.encode({**trace, "limits": pool_limits} if pool_limits else trace)


def is_pool_trace(text: str) -> bool:
    """Tell a pool's trace from a CSV file, which never starts like a JSON object."""
    return _OBJECT.match(text) is not None


def decode_roster(text: str) -> Roster:
    document = _document(text)
    machines = convert(document, _Fleet).machines
    if not machines:
        raise InvalidInputError("the pool had no machines")
    for index, machine in enumerate(machines):
        if any(first.at >= second.at for first, second in pairwise(machine.changes)):
            raise InvalidInputError(f"machines[{index}]: each change must be later than the last")
    changes = {machine.id: machine.changes for machine in machines if machine.changes}
    ends: dict[float, float] = {}
    for one in convert(document, _Endings).workflows if changes else ():
        end = inf if one.ended is None else one.ended
        ends[one.arrival] = max(end, ends.get(one.arrival, end))
    return Roster([machine.spec() for machine in machines], changes, ends)


def decode_arrivals(text: str) -> list[Arrival]:
    workflows = convert(_document(text), _Trace).workflows
    if not workflows:
        raise InvalidInputError("the pool had no workflows")
    arrivals = []
    distinct: dict[WorkflowSpec, WorkflowSpec] = {}
    for index, fields in enumerate(workflows):
        with located(f"workflows[{index}]"):
            workflow = convert_native(fields, _ArrivingWorkflow)
            if not 0 <= workflow.arrival <= limits.MAX_TIME:
                raise InvalidInputError(
                    f"arrival {workflow.arrival} must be from 0 to {limits.MAX_TIME:g} seconds"
                )
            spec = workflow.spec()
        arrivals.append(Arrival(workflow.arrival, distinct.setdefault(spec, spec)))
    return arrivals


def decode_limits(text: str) -> dict[str, int]:
    return convert(_document(text), _Limits).limits


def decode_observed(text: str) -> list[Observed]:
    """Read what was observed of each workflow. The list is empty if nothing was observed."""
    outcomes = [each.observed for each in convert(_document(text), _Outcomes).workflows]
    if any(outcomes) and None in outcomes:
        raise InvalidInputError(
            f"workflows[{outcomes.index(None)}] has no 'observed', though others have; "
            "what was measured would not be of the same load"
        )
    return list(filter(None, outcomes))


def _document(text: str) -> dict[str, Any]:
    document: dict[str, Any] = parse_json(text)
    if not {"version", "machines", "workflows"} <= document.keys():
        raise InvalidInputError(
            "this JSON is not a pool's trace, which has 'version', 'machines' and 'workflows'; "
            "give a CSV file, or the reply of GET /v1/pools/POOL/trace",
            code="unknown_format",
        )
    if (version := document["version"]) not in range(1, _NEWEST_VERSION + 1):
        is_newer = isinstance(version, int) and version > _NEWEST_VERSION
        raise InvalidInputError(
            f"the trace has version {quoted(version)}"
            f"{', from a newer release of Flowtime' if is_newer else ''}; "
            f"this release reads versions 1 to {_NEWEST_VERSION}",
            code="unknown_format",
        )
    return document


def machine_fields(machine: MachineSpec) -> dict[str, Any]:
    """Give a machine's fields as a trace and the API write them."""
    capacity = None if machine.capacity is None else write_amounts(machine.capacity)
    return asdict(machine) | {"capacity": capacity, "occupied": write_amounts(machine.occupied)}


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    fields |= {name: fields[name] or None for name in ("occupied", "taints")}
    return {name: value for name, value in fields.items() if value is not None}
