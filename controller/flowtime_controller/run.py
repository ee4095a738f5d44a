"""One run of a workflow: what the pool has been told of it, and what its pods add to that.

Each method assumes that the changes it returns will be sent. When a call fails, every run is
thrown away and loaded again from the pool.
"""

import math
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import dropwhile
from typing import Any, Literal

import msgspec

from flowtime_client import Event
from flowtime_client.api.assignments import Assignment, EventType
from flowtime_client.api.workflows import WorkflowStatus
from flowtime_client.limits import fit_detail
from flowtime_client.registration import failure_of, is_registered, key_in
from flowtime_controller import argo_pods
from flowtime_controller.argo import ArgoWorkflow
from flowtime_controller.engines import Identity, named_parents
from flowtime_controller.names import number_in
from flowtime_controller.needs import requests_of, thousandths
from flowtime_controller.nodes import Nodes, machine_of
from flowtime_controller.objects import Pod
from flowtime_controller.sizes import can_be_lowered
from flowtime_core import limits
from flowtime_core.records.amounts import write_amounts
from flowtime_core.records.task import TaskSpec

State = Literal["waiting", "assigned", "running", "done"]

_STATES: dict[str, State] = {
    "blocked": "waiting",
    "ready": "waiting",
    "assigned": "assigned",
    "running": "running",
}
_FRESH_SECONDS = (
    3.0  # a pod's times are whole seconds, so news fresher than this is dated by its arrival
)


def booking_of(made: Assignment) -> Mapping[str, float] | None:
    return made.resources if made.requested and made.resources != made.requested else None


@dataclass
class Task:
    id: str
    state: State = "waiting"
    machine: str | None = None  # None too while it runs on a node that has not been seen
    parents: Sequence[str] = ()
    is_paused: bool | None = None  # None where it is not known
    pod: Pod | None = None  # its attempt now
    placement: dict[str, Any] | None = None  # the nodes that it may use, as last sent
    type: str | None = None
    runtime: float | None = None  # as its pod gave it
    requests: Counter[str] | None = None  # as last sent
    keeps_request: bool = False
    booking: Mapping[str, float] | None = None  # of its assignment, if that is below its request
    used: Mapping[str, float] | None = None  # by its pod, once that has ended
    is_cut: bool = False  # its pod was resized with no assignment, so its request is not its own
    assigned_at: float = 0.0
    expected_end: float = math.inf
    was_blocked: bool = True  # by a parent, when that was last checked
    was_tried: bool = False  # so if it waits with no pod, that attempt did not succeed
    is_settled: bool = False  # its engine has reported its end, though its pod may live on
    has_conditions: bool = False  # so its engine may start it before its parents have ended

    @property
    def blocks_children(self) -> bool:
        return not (self.state == "done" or self.is_settled)


class Run:
    def __init__(self, id: str) -> None:
        self.id = id
        self.key = key_in(id)
        self.tasks: dict[str, Task] = {}
        self.live: dict[str, Task] = {}  # by its pod's uid
        self.idle_since = time.monotonic()
        self.last_end: float | None = None
        self.submitted_at = time.time()
        self.argo: ArgoWorkflow | None = None
        self.graph_reads = 0
        self.is_abandoned = False  # its Workflow object was deleted before it succeeded
        self.submission: dict[str, Any] | None = None  # until the pool has the workflow
        # The pods that ended without saying how, and when, by task. Their engine is to report.
        self.unconfirmed: dict[str, tuple[Pod, float]] = {}
        self._unsent: dict[str, dict[str, Any]] = {}

    @classmethod
    def new(cls, identity: Identity, pod: Pod) -> "Run":
        """Start a run. Its id has a random suffix, since an engine may use a name again."""
        run = cls(f"{identity.key}@{secrets.token_hex(4)}")
        run.submission = {
            "open": identity.engine != "pod",
            "type": identity.workflow_type,
            "priority": pod.spec.priority,
            "group": pod.metadata.labels.get("flowtime.io/group") or None,
        }
        return run

    @classmethod
    def loaded(cls, workflow: WorkflowStatus) -> "Run":
        run = cls(workflow.id)
        run.catch_up(workflow)
        return run

    def catch_up(self, workflow: WorkflowStatus) -> None:
        """Take from the pool what others have done: new tasks, new parents, and ends."""
        self.submitted_at = workflow.submitted_at
        for found in workflow.tasks:
            state = _STATES.get(found.state, "done")
            if (task := self.tasks.get(found.id)) is None:
                task = self.tasks[found.id] = Task(found.id, state, found.machine)
                task.assigned_at, task.was_tried = time.monotonic(), found.attempts > 0
            task.is_settled, task.has_conditions = state == "done", bool(found.after)
            if task.pod is None:
                task.parents = found.parents
                if state == "done" or task.id in self.unconfirmed:
                    task.state = state
                if state != "running":
                    self.unconfirmed.pop(task.id, None)

    @property
    def engine(self) -> str:
        return self.key.split(":")[1]

    def add_graph(self, graph: Iterable[TaskSpec]) -> None:
        """Tasks that have no pod yet. They count in the plan, and are paused.

        Their conditions are dropped, because Argo decides which branches run and says so.
        """
        for read in graph:
            spec = msgspec.structs.replace(
                read, after=None, allow_failure=False, exit_handler=False
            )
            if spec.id not in self.tasks:
                task = self.tasks[spec.id] = Task(spec.id, parents=spec.parents, is_paused=True)
                task.type, task.runtime = spec.type, spec.runtime
                task.requests = thousandths({k: str(v) for k, v in (spec.resources or {}).items()})
                fields = {"max_attempts": limits.MAX_ATTEMPTS, "paused": True}
                self._unsent[spec.id] = msgspec.to_builtins(spec) | fields

    def adopt(self, pod: Pod, name: str, is_gone: bool) -> Task | None:
        """Attach a pod to its task. If that task has a pod or is done, the pod gets a new task."""
        second = f"{name}#{pod.uid[:8]}"
        task = self.tasks.get(second) or self.tasks.get(name)
        is_taken = task is not None and (task.pod is not None or task.state == "done")
        if pod.has_ended or is_gone:
            if is_taken or self._is_stale(pod, task):
                return None
        elif is_taken:
            name, task = second, None
        task = task or self.tasks.setdefault(name, Task(name))
        task.pod, self.live[pod.uid] = pod, task
        return task

    def _predates(self, pod: Pod) -> bool:
        """Whether the pod may be of an earlier run of this name."""
        return self._is_before(pod.metadata.creation_timestamp)

    def _is_before(self, moment: datetime | None) -> bool:
        return moment is not None and moment.timestamp() < self.submitted_at - _FRESH_SECONDS

    def _is_stale(self, ended: Pod, task: Task | None) -> bool:
        if task is None:
            return self._predates(ended)
        if task.state != "waiting":
            return task.id in self.unconfirmed
        # A run's own first pods predate it too, unless its engine has registered it.
        is_cleared = is_registered(self.id) and self._predates(ended)
        is_earlier = is_cleared or self._is_before(ended.ended_at)
        return is_earlier or (task.was_tried and not self._has_succeeded(ended))

    def describe(self, task: Task, identity: Identity, nodes: Nodes) -> None:
        """Give a task what its new pod says of it."""
        if (pod := task.pod) is None or task.state != "waiting":
            return
        if self.engine == "argo" or is_registered(self.id):  # so it has waited for the parents
            task.parents = [id for id in task.parents if not self.tasks[id].blocks_children]
        else:
            known = (self.tasks.get(id) for id in named_parents(pod) if id != task.id)
            task.parents = [one.id for one in known if one and (one.pod or one.state == "done")]
        notes, owner = pod.metadata.annotations, f"pod {pod.name}"
        runtime = number_in(notes, "flowtime.io/runtime", owner, 0, limits.MAX_RUNTIME)
        task.type, task.runtime = identity.type, runtime
        task.keeps_request, task.is_cut = not (pod.is_gated and can_be_lowered(pod)), False
        given = {"runtime": runtime, "type": identity.type}
        self._unsent.setdefault(task.id, {"id": task.id}).update(
            {field: value for field, value in given.items() if value is not None},
            parents=task.parents,
            keep_request=task.keeps_request,
        )
        # The engine owns retries, so the pool must never give a task up before it does.
        if not is_registered(self.id):
            attempts = 1 if self.engine == "pod" else limits.MAX_ATTEMPTS
            self._unsent[task.id]["max_attempts"] = attempts
        self._request(task, requests_of(pod))
        self.place(task, nodes)

    def _request(self, task: Task, requests: Counter[str]) -> None:
        task.requests = requests
        # To Kubernetes no requests mean 0, where a task with no `resources` would hold a cpu.
        resources = write_amounts(tuple(requests.items())) or {"cpu": 0}
        self._unsent.setdefault(task.id, {"id": task.id})["resources"] = resources

    def keep_request(self, task: Task) -> None:
        if task.state == "waiting" and not task.keeps_request:
            task.keeps_request = True
            self._unsent.setdefault(task.id, {"id": task.id})["keep_request"] = True

    def place(self, task: Task, nodes: Nodes) -> bool:
        """Tell the pool which nodes the pod may use, and return whether that has changed."""
        if task.pod is None or task.state != "waiting":
            return False
        before, task.placement = task.placement, nodes.placement(task.pod)
        if is_changed := task.placement != before:
            self._unsent.setdefault(task.id, {"id": task.id}).update(task.placement)
        return is_changed

    def awaits_parent(self, task: Task) -> bool:
        return any(self.tasks[id].blocks_children for id in task.parents)

    def assign(self, task: Task, made: Assignment) -> None:
        task.state, task.machine, task.assigned_at = "assigned", made.machine, time.monotonic()
        task.expected_end = made.expected_finish
        task.booking = booking_of(made)

    def set_paused(self, task: Task, is_paused: bool) -> None:
        if task.state == "waiting" and task.is_paused != is_paused:
            task.is_paused = is_paused
            self._unsent.setdefault(task.id, {"id": task.id})["paused"] = is_paused

    @property
    def has_changes(self) -> bool:
        return bool(self._unsent)

    def take_changes(self) -> list[dict[str, Any]]:
        changes, self._unsent = list(self._unsent.values()), {}
        return changes

    def follow(self, task: Task, is_gone: bool, nodes: Nodes) -> list[Event]:
        """Make the reports that bring the task's state in line with its pod's."""
        if (pod := task.pod) is None:
            return []
        machine = machine_of(pod.spec.node_name) if pod.spec.node_name else None
        known = machine if machine and nodes.name_of(machine) else None
        events = []
        if machine and (task.state != "running" or task.machine not in (machine, known)):
            is_unbooked = task.state == "waiting" and not (pod.has_ended or is_gone)
            if is_unbooked and task.requests and task.requests != requests_of(pod):
                task.is_cut = True
                self._request(task, requests_of(pod))
            if known is None:
                events += self.take_back(task)
            bound_at = _if_late(pod.bound_at)
            if bound_at or not pod.has_ended:  # or else it would seem to have taken no time
                events.append(self._event("started", task, machine, bound_at))
                task.state, task.machine = "running", known
        if pod.has_ended or is_gone:
            events += self._end(task, pod, machine)
        return events

    def _end(self, task: Task, pod: Pod, machine: str | None) -> list[Event]:
        del self.live[pod.uid]
        task.pod, task.was_tried = None, True
        ended_at = _if_late(pod.ended_at)
        used = None if task.is_cut else task.used
        self.idle_since = time.monotonic()
        self.last_end = max(self.last_end or 0, ended_at or time.time())
        outcome = pod.outcome
        if self._has_succeeded(pod):
            task.state = "done"
            if outcome and outcome.state == "skipped":
                return [self._event("skipped", task, machine, ended_at)]
            return [
                msgspec.structs.replace(self._event("finished", task, machine, ended_at), used=used)
            ]
        has_failed = outcome is not None and outcome.state == "failed"
        has_crashed = pod.status.phase == "Failed" and not pod.was_disrupted
        if has_failed or has_crashed or (pod.status.phase == "Failed" and pod.ran_out_of_memory):
            may_end_task = is_registered(self.id) and not self._predates(pod)
            is_final = may_end_task and outcome is not None and outcome.is_last_try
            task.state, task.is_paused = "done" if is_final else "waiting", None
            failure = msgspec.structs.replace(
                self._event("failed", task, machine, ended_at),
                # An exit code does not tell the task's fault from its node's, so it has no cause.
                cause="out_of_memory" if pod.ran_out_of_memory else "task" if has_failed else None,
                detail=fit_detail((outcome and outcome.detail) or pod.failure_detail),
                pause=self.engine != "pod" and not is_final,
                used=used,
            )
            return [failure]
        if pod.status.phase == "Succeeded" and outcome is None and task.state == "running":
            task.state, self.unconfirmed[task.id] = "done", (pod, time.monotonic())
            return []
        return self.take_back(task)

    def end_earlier_pod(self, task: Task, pod: Pod) -> list[Event]:
        """End the attempt before this pod's. If the engine has begun a new try, that one failed."""
        earlier = self.unconfirmed.pop(task.id, (pod, 0))[0].metadata.labels.get("try_number")
        events = self.take_back(task)
        if earlier is None or earlier == pod.metadata.labels.get("try_number"):
            return events
        fields: dict[str, Any] = {"cause": "task", "detail": failure_of(earlier), "pause": True}
        return [msgspec.structs.replace(event, type="failed", **fields) for event in events]

    def _has_succeeded(self, pod: Pod) -> bool:
        if outcome := pod.outcome:
            return outcome.state in ("finished", "skipped")
        if pod.is_registered and is_registered(self.id):
            return False  # Only its engine can tell.
        if pod.status.phase != "Failed":
            return pod.status.phase == "Succeeded"
        # A daemon may exit with any code when it is stopped, and then only its Workflow tells.
        step = pod.metadata.annotations.get(argo_pods.STEP_ANNOTATION, "")
        return argo_pods.was_only_stopped(pod) or bool(self.argo and self.argo.has_succeeded(step))

    def take_back(self, task: Task, may_return: bool = False) -> list[Event]:
        """Free the room that the task holds.

        If its pod never reached a node, it is `declined`. That is no loss, but it keeps the task
        off its machine for a while, so it is not for one that `may_return` there at once.
        """
        if task.state not in ("assigned", "running"):
            return []
        has_run = task.state == "running"
        task.state, task.machine, task.is_paused, task.booking = "waiting", None, None, None
        return [self._event("lost" if has_run or may_return else "declined", task)]

    def unused(self) -> list[str]:
        return [id for id, task in self.tasks.items() if task.state == "waiting" and not task.pod]

    def was_given_up(self, id: str) -> bool:
        """Whether an unused task failed for good.

        A retry is a later task of the same name, if it overlaps or if its label was cut.
        """
        name = id.partition("#")[0] if self.engine in ("airflow", "nextflow") else id
        later = dropwhile(lambda task: task.id != id, self.tasks.values())
        retries = (task for task in later if task.id.startswith(f"{name}#"))
        return self.tasks[id].was_tried and not any(task.state == "done" for task in retries)

    def skip(self, ids: Iterable[str]) -> list[Event]:
        tasks = [self.tasks[id] for id in ids]
        for task in tasks:
            task.state = "done"
        return [self._event("skipped", task, None, self.last_end) for task in tasks]

    def _event(
        self, type: EventType, task: Task, machine: str | None = None, at: float | None = None
    ) -> Event:
        return Event(type, workflow=self.id, task=task.id, machine=machine, occurred_at=at)


def _if_late(moment: datetime | None) -> float | None:
    return (
        moment.timestamp() if moment and time.time() - moment.timestamp() > _FRESH_SECONDS else None
    )
