"""A method for each route of a pool."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, TypeVar, Unpack

from msgspec import UNSET, UnsetType

from flowtime_client.api.assignments import (
    Assignment,
    AssignReply,
    Event,
    Placement,
    ReportReply,
)
from flowtime_client.api.common import Revocation, RevokedReply
from flowtime_client.api.machines import Heartbeat, MachineReply, MachineStatus
from flowtime_client.api.models import Models, UploadedModel
from flowtime_client.api.pools import PoolStatus
from flowtime_client.api.task_types import TaskType
from flowtime_client.api.usage import PoolUsage
from flowtime_client.api.workflows import (
    Controls,
    OnFailure,
    SubmitReply,
    TaskSpec,
    WorkflowSize,
    WorkflowStatus,
    WorkflowSummary,
)
from flowtime_client.limits import check_id
from flowtime_client.transport import Request, Transport, new_key, segment, without_none

T = TypeVar("T")


class WriteOptions(TypedDict, total=False):
    """The keyword arguments that every write accepts."""

    at: float | None  # the time, on a pool with a manual clock
    idempotency_key: str | None  # a new one unless given


class ControlOptions(WriteOptions, total=False):
    """The fields of `Controls`, as keyword arguments."""

    priority: int | None
    deadline: float | None
    max_running: int | None
    preemptible: bool | None
    lease: float | None


class Pool:
    """A set of machines and the workflows that share them. Get one from `Client.pool`."""

    def __init__(self, transport: Transport, pool_id: str) -> None:
        check_id("pool", pool_id)
        self.id = pool_id
        self._transport = transport
        self._path = f"/v1/pools/{pool_id}"

    def configure(
        self,
        *,
        at: float | None = None,
        idempotency_key: str | None = None,
        **settings: Any,
    ) -> PoolStatus:
        """Create the pool, or change the settings given. They are named as in `PoolStatus`."""
        write = WriteOptions(at=at, idempotency_key=idempotency_key)
        return self._write("PUT", "", PoolStatus, write, settings)

    def status(self) -> PoolStatus:
        return self._read("", PoolStatus)

    def delete(self, *, force: bool = False) -> None:
        """Remove the pool. One with open work needs `force`."""
        query = {"force": "true" if force else None}
        self._transport.send(Request("DELETE", self._path, query, key=new_key(), forgets_key=True))

    def put_machine(
        self,
        machine_id: str,
        *,
        speed: float | None = None,
        slots: int | None = None,
        labels: Mapping[str, str] | None = None,
        state: str | None = None,
        capacity: Mapping[str, float | str] | UnsetType | None = UNSET,
        occupied: Mapping[str, float | str] | UnsetType | None = UNSET,
        bandwidth: float | UnsetType | None = UNSET,
        kind: str | UnsetType | None = UNSET,
        price: float | UnsetType | None = UNSET,
        taints: Sequence[str] | UnsetType | None = UNSET,
        **write: Unpack[WriteOptions],
    ) -> MachineReply:
        """Register a machine, or change the fields given.

        None clears `capacity`, `occupied`, `bandwidth`, `kind`, `price` or `taints`.
        """
        body = without_none({"speed": speed, "slots": slots, "labels": labels, "state": state})
        clearable = {
            "capacity": capacity,
            "occupied": occupied,
            "bandwidth": bandwidth,
            "kind": kind,
            "price": price,
            "taints": taints,
        }
        body |= {name: value for name, value in clearable.items() if value is not UNSET}
        return self._write("PUT", _machine_path(machine_id), MachineReply, write, body)

    def machine(self, machine_id: str) -> MachineStatus:
        return self._read(_machine_path(machine_id), MachineStatus)

    def heartbeat(self, machine_id: str, *, at: float | None = None) -> Heartbeat:
        # A heartbeat is safe to repeat. With an idempotency key, it would push out older keys.
        request = Request("POST", f"{self._path}{_machine_path(machine_id)}/heartbeat", {"at": at})
        return self._transport.call(request, Heartbeat)

    def clear_machine(self, machine_id: str, **write: Unpack[WriteOptions]) -> MachineStatus:
        """Forget the machine's failures and its measured speed, as after a repair."""
        return self._write("POST", f"{_machine_path(machine_id)}/clear", MachineStatus, write)

    def machines(self) -> Iterator[MachineStatus]:
        return self._list("machines", MachineStatus)

    def delete_machine(self, machine_id: str, **write: Unpack[WriteOptions]) -> list[Revocation]:
        return self._write("DELETE", _machine_path(machine_id), RevokedReply, write).revoked

    def submit(
        self,
        tasks: Iterable[TaskSpec | Mapping[str, Any]] = (),
        *,
        id: str | None = None,
        on_failure: OnFailure | None = None,
        group: str | None = None,
        type: str | None = None,
        open: bool = False,
        **options: Unpack[ControlOptions],
    ) -> SubmitReply:
        """An `open` workflow takes more tasks by `add_tasks`, and does not end until closed."""
        controls, write = _split(options)
        fields = {"id": id, "on_failure": on_failure, **controls, "group": group, "type": type}
        body = without_none({**fields, "open": open or None, "tasks": list(tasks)})
        return self._write("POST", "/workflows", SubmitReply, write, body)

    def submit_file(
        self,
        content: bytes,
        *,
        id: str | None = None,
        group: str | None = None,
        **options: Unpack[ControlOptions],
    ) -> SubmitReply:
        """Submit the bytes of a file in any format that the service reads. Options override it."""
        controls, write = _split(options)
        query = {"id": id, "group": group, **controls}
        return self._write("POST", "/workflows", SubmitReply, write, content, query)

    def change_workflow(self, workflow_id: str, **options: Unpack[ControlOptions]) -> Controls:
        """Change the fields given of a live workflow. None clears a deadline, limit or lease."""
        controls, write = _split(options)
        return self._write("PATCH", _workflow_path(workflow_id), Controls, write, controls)

    def add_tasks(
        self,
        workflow_id: str,
        tasks: Iterable[TaskSpec | Mapping[str, Any]] = (),
        *,
        open: bool = True,
        **write: Unpack[WriteOptions],
    ) -> WorkflowSize:
        """Add tasks, or change the fields given of unassigned ones. `open=False` closes it.

        A `TaskSpec` sends only the fields that are not at their defaults. To clear a field, pass
        the task as a mapping.
        """
        body = {"tasks": list(tasks), "open": open}
        return self._write(
            "POST", f"{_workflow_path(workflow_id)}/tasks", WorkflowSize, write, body
        )

    def retry(
        self,
        workflow_id: str,
        tasks: Iterable[TaskSpec | Mapping[str, Any]] = (),
        **write: Unpack[WriteOptions],
    ) -> WorkflowSize:
        """Run an ended workflow's failed and cancelled tasks again, changed as by `add_tasks`."""
        body = without_none({"tasks": list(tasks) or None})
        return self._write(
            "POST", f"{_workflow_path(workflow_id)}/retry", WorkflowSize, write, body
        )

    def workflow(self, workflow_id: str) -> WorkflowStatus:
        """The workflow with all its tasks, however many pages they take."""
        request = Request("GET", self._path + _workflow_path(workflow_id))
        workflow, *rest = self._transport.pages(request, WorkflowStatus)
        workflow.tasks.extend(task for page in rest for task in page.tasks)
        return workflow

    def workflows(
        self, *, state: str | None = None, group: str | None = None
    ) -> Iterator[WorkflowSummary]:
        return self._list("workflows", WorkflowSummary, state=state, group=group)

    def cancel(self, workflow_id: str, **write: Unpack[WriteOptions]) -> list[Revocation]:
        return self._write("DELETE", _workflow_path(workflow_id), RevokedReply, write).revoked

    def assign(
        self,
        events: Iterable[Event] = (),
        *,
        limit: int | None = None,
        workflow: str | None = None,
        task: str | None = None,
        candidates: Sequence[str] | None = None,
        explain: bool = False,
        wait: float = 0.0,
        **write: Unpack[WriteOptions],
    ) -> AssignReply:
        """Apply `events`, then give machines to the ready tasks.

        With nothing to hand out or revoke, the service waits up to `wait` seconds, 30 at most.
        """
        body = _assign_body(events, limit, workflow, task, candidates, explain)
        body |= {"wait": wait} if wait else {}
        return self._write("POST", "/assignments", AssignReply, write, body, wait=wait)

    def dry_run(
        self,
        events: Iterable[Event] = (),
        *,
        limit: int | None = None,
        workflow: str | None = None,
        task: str | None = None,
        candidates: Sequence[str] | None = None,
        explain: bool = False,
        at: float | None = None,
    ) -> list[Placement]:
        """Where `assign` would put the ready tasks. Nothing is stored."""
        body = _assign_body(events, limit, workflow, task, candidates, explain) | {"dry_run": True}
        request = Request("POST", f"{self._path}/assignments", {"at": at}, body)
        return list(self._transport.call(request, AssignReply).assignments)

    def assignments(
        self, *, machine: str | None = None, workflow: str | None = None, group: str | None = None
    ) -> Iterator[Assignment]:
        """The open assignments in queue order: what an orchestrator needs after a restart."""
        return self._list(
            "assignments", Assignment, machine=machine, workflow=workflow, group=group
        )

    def assignment(self, assignment_id: str) -> Assignment:
        return self._read(f"/assignments/{segment(assignment_id)}", Assignment)

    def report(self, events: Iterable[Event], **write: Unpack[WriteOptions]) -> ReportReply:
        """Apply `events` without asking for assignments."""
        return self._write("POST", "/events", ReportReply, write, {"events": list(events)})

    def types(self) -> Iterator[TaskType]:
        """What each type of task requests, uses and would be booked, most wasteful first."""
        # Reports reorder the list. A page of this size holds every entry with unused hours.
        return self._list("types", TaskType, limit="2000")

    def graph(self, *, workflow: str | None = None, group: str | None = None) -> dict[str, Any]:
        """The running workflows' tasks and edges, from every page."""
        whole: dict[str, Any] = {"tasks": [], "precedence_edges": [], "machine_order_edges": []}
        request = Request("GET", f"{self._path}/graph", {"workflow": workflow, "group": group})
        for page in self._transport.pages(request, dict[str, Any]):
            for name, items in whole.items():
                items += page[name]
        return whole

    def trace(self, *, limit: int | None = None) -> dict[str, Any]:
        """The machines, and the latest `limit` workflows: 1,000 by default."""
        request = Request("GET", f"{self._path}/trace", {"limit": limit})
        return self._transport.call(request, dict[str, Any])

    def usage(
        self,
        *,
        since: float | None = None,
        until: float | None = None,
        last: float | None = None,
        group: str | None = None,
    ) -> PoolUsage:
        """What each group used between two times, or in the `last` seconds of the retention."""
        query = {"since": since, "until": until, "last": last, "group": group}
        return self._transport.call(Request("GET", f"{self._path}/usage", query), PoolUsage)

    def models(self) -> Models:
        return self._read("/models", Models)

    def upload_model(self, weights: bytes, **write: Unpack[WriteOptions]) -> str:
        """Store a model file's bytes, and give the version to activate."""
        return self._write("POST", "/models", UploadedModel, write, weights).version

    def download_model(self, version: str) -> bytes:
        request = Request("GET", f"{self._path}/models/{segment(version)}")
        return self._transport.send(request).content

    def activate_model(self, version: str, **write: Unpack[WriteOptions]) -> Models:
        """Make a version live, and pin it. `configure(pinned_model=None)` lifts the pin."""
        return self._write("POST", f"/models/{segment(version)}/activate", Models, write)

    def _read(self, path: str, reply_type: type[T]) -> T:
        return self._transport.call(Request("GET", self._path + path), reply_type)

    def _list(self, name: str, item_type: type[T], **query: str | None) -> Iterator[T]:
        return self._transport.items(Request("GET", f"{self._path}/{name}", query), name, item_type)

    def _write(
        self,
        method: str,
        path: str,
        reply_type: type[T],
        write: WriteOptions,
        body: Mapping[str, Any] | bytes | None = None,
        query: Mapping[str, Any] = {},
        wait: float = 0.0,
    ) -> T:
        if unknown := write.keys() - WriteOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        key = write.get("idempotency_key") or new_key()
        query = {**query, "at": write.get("at")}
        request = Request(method, self._path + path, query, body, key, wait=wait)
        return self._transport.call(request, reply_type)


def _split(options: ControlOptions) -> tuple[dict[str, Any], WriteOptions]:
    """Separate a workflow's controls from the options of the write itself."""
    rest: Any = dict(options)
    return {name: rest.pop(name) for name in Controls.__struct_fields__ if name in rest}, rest


def _assign_body(
    events: Iterable[Event],
    limit: int | None,
    workflow: str | None,
    task: str | None,
    candidates: Sequence[str] | None,
    explain: bool,
) -> dict[str, Any]:
    narrowed = {"limit": limit, "workflow": workflow, "task": task, "candidates": candidates}
    return without_none({"events": list(events) or None, "explain": explain or None, **narrowed})


def _machine_path(machine_id: str) -> str:
    check_id("machine", machine_id)
    return f"/machines/{machine_id}"


def _workflow_path(workflow_id: str) -> str:
    check_id("workflow", workflow_id)
    return f"/workflows/{workflow_id}"
