"""The routes of one pool, a method each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, TypeVar, Unpack

from msgspec import UNSET, UnsetType

from flowtime_client.ids import check_id
from flowtime_client.messages import (
    Assigned,
    Assignment,
    DryRun,
    Event,
    Extent,
    Heartbeat,
    Machine,
    Models,
    OnFailure,
    Placement,
    PoolStatus,
    Reported,
    Revocation,
    Revoked,
    Submitted,
    TaskSpec,
    UploadedModel,
    Workflow,
    WorkflowSummary,
)
from flowtime_client.transport import Request, Transport, new_key, segment, without_none

T = TypeVar("T")


class Write(TypedDict, total=False):
    """The keyword arguments that every write accepts."""

    at: float | None  # the time, on a pool with a manual clock
    idempotency_key: str | None  # a new one unless given


class Settings(TypedDict, total=False):
    policy: str
    dispatch: str
    order: str
    learning: bool
    pinned_model: str | None
    clock: str
    max_attempts: int
    heartbeat_timeout: float | None
    retention: float
    shares: Mapping[str, float]
    cost_weight: float
    machine_health: bool
    retry_delay: float | None
    max_losses: int | None
    task_timeout: float | None
    rebalance: bool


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
        **settings: Unpack[Settings],
    ) -> PoolStatus:
        """Create the pool, or change the settings given."""
        write = Write(at=at, idempotency_key=idempotency_key)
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
        **write: Unpack[Write],
    ) -> Machine:
        """Register a machine, or change the fields given. From `capacity` on, None clears one."""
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
        return self._write("PUT", _machine(machine_id), Machine, write, body)

    def machine(self, machine_id: str) -> Machine:
        return self._read(_machine(machine_id), Machine)

    def heartbeat(self, machine_id: str, *, at: float | None = None) -> Heartbeat:
        # Safe to repeat as it is, and a key each would crowd out the keys that matter.
        request = Request("POST", f"{self._path}{_machine(machine_id)}/heartbeat", {"at": at})
        return self._transport.call(request, Heartbeat)

    def clear_machine(self, machine_id: str, **write: Unpack[Write]) -> Machine:
        """Forget the machine's failures and its measured speed, as after a repair."""
        return self._write("POST", f"{_machine(machine_id)}/clear", Machine, write)

    def machines(self) -> Iterator[Machine]:
        return self._list("machines", Machine)

    def delete_machine(self, machine_id: str, **write: Unpack[Write]) -> list[Revocation]:
        return self._write("DELETE", _machine(machine_id), Revoked, write).revoked

    def submit(
        self,
        tasks: Iterable[TaskSpec | Mapping[str, Any]] = (),
        *,
        id: str | None = None,
        on_failure: OnFailure | None = None,
        priority: int | None = None,
        group: str | None = None,
        type: str | None = None,
        open: bool = False,
        **write: Unpack[Write],
    ) -> Submitted:
        """An `open` workflow takes more tasks by `add_tasks`, and does not end until closed."""
        options = {"id": id, "on_failure": on_failure, "priority": priority, "group": group}
        body = without_none({**options, "type": type, "open": open or None, "tasks": list(tasks)})
        return self._write("POST", "/workflows", Submitted, write, body)

    def submit_file(
        self, content: bytes, *, id: str | None = None, **write: Unpack[Write]
    ) -> Submitted:
        """Submit the bytes of a workflow file, in any format that the service reads."""
        return self._write("POST", "/workflows", Submitted, write, content, {"id": id})

    def add_tasks(
        self,
        workflow_id: str,
        tasks: Iterable[TaskSpec | Mapping[str, Any]] = (),
        *,
        open: bool = True,
        **write: Unpack[Write],
    ) -> Extent:
        """Add tasks, or change the fields given of unassigned ones. `open=False` closes it.

        A `TaskSpec` gives the fields that are not at their defaults: clear one with a mapping.
        """
        body = {"tasks": list(tasks), "open": open}
        return self._write("POST", f"{_workflow(workflow_id)}/tasks", Extent, write, body)

    def retry(
        self,
        workflow_id: str,
        tasks: Iterable[TaskSpec | Mapping[str, Any]] = (),
        **write: Unpack[Write],
    ) -> Extent:
        """Run an ended workflow's failed and cancelled tasks again, changed as by `add_tasks`."""
        body = without_none({"tasks": list(tasks) or None})
        return self._write("POST", f"{_workflow(workflow_id)}/retry", Extent, write, body)

    def workflow(self, workflow_id: str) -> Workflow:
        """The workflow with all its tasks, however many pages they take."""
        request = Request("GET", self._path + _workflow(workflow_id))
        workflow, *rest = self._transport.pages(request, Workflow)
        workflow.tasks.extend(task for page in rest for task in page.tasks)
        return workflow

    def workflows(self, *, state: str | None = None) -> Iterator[WorkflowSummary]:
        return self._list("workflows", WorkflowSummary, state=state)

    def cancel(self, workflow_id: str, **write: Unpack[Write]) -> list[Revocation]:
        return self._write("DELETE", _workflow(workflow_id), Revoked, write).revoked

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
        **write: Unpack[Write],
    ) -> Assigned:
        """Apply `events`, then give machines to the ready tasks.

        With nothing to hand out or revoke, the service waits up to `wait` seconds, 30 at most.
        """
        body = _assign_body(events, limit, workflow, task, candidates, explain)
        body |= {"wait": wait} if wait else {}
        return self._write("POST", "/assignments", Assigned, write, body, wait=wait)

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
        return self._transport.call(request, DryRun).assignments

    def assignments(
        self, *, machine: str | None = None, workflow: str | None = None
    ) -> Iterator[Assignment]:
        """The open assignments in queue order: what an orchestrator needs after a restart."""
        return self._list("assignments", Assignment, machine=machine, workflow=workflow)

    def assignment(self, assignment_id: str) -> Assignment:
        return self._read(f"/assignments/{segment(assignment_id)}", Assignment)

    def report(self, events: Iterable[Event], **write: Unpack[Write]) -> Reported:
        """Apply `events` without asking for assignments."""
        return self._write("POST", "/events", Reported, write, {"events": list(events)})

    def graph(self, *, workflow: str | None = None) -> dict[str, Any]:
        """The running workflows' tasks and edges, from every page."""
        whole: dict[str, Any] = {"tasks": [], "precedence_edges": [], "machine_order_edges": []}
        request = Request("GET", f"{self._path}/graph", {"workflow": workflow})
        for page in self._transport.pages(request, dict[str, Any]):
            for name, items in whole.items():
                items += page[name]
        return whole

    def trace(self, *, limit: int | None = None) -> dict[str, Any]:
        """The machines, and the latest `limit` workflows: 1,000 by default."""
        request = Request("GET", f"{self._path}/trace", {"limit": limit})
        return self._transport.call(request, dict[str, Any])

    def models(self) -> Models:
        return self._read("/models", Models)

    def upload_model(self, weights: bytes, **write: Unpack[Write]) -> str:
        """Store a model file's bytes, and give the version to activate."""
        return self._write("POST", "/models", UploadedModel, write, weights).version

    def download_model(self, version: str) -> bytes:
        request = Request("GET", f"{self._path}/models/{segment(version)}")
        return self._transport.send(request).content

    def activate_model(self, version: str, **write: Unpack[Write]) -> Models:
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
        write: Write,
        body: Mapping[str, Any] | bytes | None = None,
        query: Mapping[str, Any] = {},
        wait: float = 0.0,
    ) -> T:
        if unknown := write.keys() - Write.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        key = write.get("idempotency_key") or new_key()
        query = {**query, "at": write.get("at")}
        request = Request(method, self._path + path, query, body, key, wait=wait)
        return self._transport.call(request, reply_type)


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


def _machine(machine_id: str) -> str:
    check_id("machine", machine_id)
    return f"/machines/{machine_id}"


def _workflow(workflow_id: str) -> str:
    check_id("workflow", workflow_id)
    return f"/workflows/{workflow_id}"
