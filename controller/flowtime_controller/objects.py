"""The fields of pods and nodes that Flowtime reads. Skipping the rest saves time and memory."""

from datetime import datetime

from msgspec import Struct, field
from msgspec.structs import force_setattr

from flowtime_client.registration import GATE as GATE
from flowtime_client.registration import REGISTERED_LABEL, Outcome, read_outcome

Quantities = dict[str, str]


class Fields(Struct, rename="camel", frozen=True):
    pass


class Metadata(Fields, frozen=True):
    name: str
    uid: str
    creation_timestamp: datetime
    namespace: str = ""
    generate_name: str = ""
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Object(Fields, frozen=True):
    metadata: Metadata

    @property
    def uid(self) -> str:
        return self.metadata.uid


class Condition(Fields, frozen=True):
    type: str
    status: str
    reason: str = ""
    last_transition_time: datetime | None = None


class Taint(Fields, frozen=True):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Fields, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Fields, frozen=True):
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)


class Toleration(Fields, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Requirement(Fields, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Term(Fields, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class Terms(Fields, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class Preference(Fields, frozen=True):
    weight: int
    preference: Term = Term()


class NodeAffinity(Fields, frozen=True):
    preferred: tuple[Preference, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )
    required: Terms = field(default=Terms(), name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Fields, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class Resources(Fields, frozen=True):
    requests: Quantities = {}


class Variable(Fields, frozen=True):
    name: str
    value: str = ""


class Container(Fields, frozen=True):
    name: str = ""
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""
    env: tuple[Variable, ...] = ()

    def __post_init__(self) -> None:
        """Keep only Argo's template. Other variables take memory, and may hold secrets."""
        if self.env:
            force_setattr(self, "env", tuple(v for v in self.env if v.name == "ARGO_TEMPLATE"))


class Gate(Fields, frozen=True):
    name: str


class PodSpec(Fields, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = field(default_factory=Resources)
    overhead: Quantities = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    priority: int = 0
    preemption_policy: str = ""
    active_deadline_seconds: int | None = None
    restart_policy: str = "Always"
    scheduling_gates: tuple[Gate, ...] = ()


class Ended(Fields, frozen=True):
    started_at: datetime | None = None
    finished_at: datetime | None = None
    exit_code: int = 0
    reason: str = ""
    message: str = ""


class ContainerState(Fields, frozen=True):
    terminated: Ended | None = None


class ContainerStatus(Fields, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()


class PodStatus(Fields, frozen=True):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""
    qos_class: str = ""


class Pod(Object, frozen=True):
    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def name(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.metadata.namespace}/pods/{self.metadata.name}"

    @property
    def is_gated(self) -> bool:
        return Gate(GATE) in self.spec.scheduling_gates and not self.has_ended

    @property
    def has_ended(self) -> bool:
        """A deleted pod is never bound, though a finalizer, such as a Job's, may keep it."""
        is_dropped = self.metadata.deletion_timestamp is not None and not self.spec.node_name
        return is_dropped or self.status.phase in ("Succeeded", "Failed")

    @property
    def is_registered(self) -> bool:
        """Whether its engine registers its workflow. Exit code 0 then does not mean success."""
        return self.metadata.labels.get(REGISTERED_LABEL) == "true"

    @property
    def outcome(self) -> Outcome | None:
        outcomes = (read_outcome(end.message) for _, end in self._ends if self.is_registered)
        return next(filter(None, outcomes), None)

    @property
    def was_disrupted(self) -> bool:
        """Whether it was deleted, evicted or preempted, so that the task is not at fault."""
        target = self.condition("DisruptionTarget")
        return bool(self.metadata.deletion_timestamp or (target and target.status == "True"))

    @property
    def ran_out_of_memory(self) -> bool:
        """A container was killed for its memory, or the kubelet evicted the pod to free memory."""
        status = self.status
        if status.reason == "Evicted":  # only the message names the resource
            return "low on resource: memory" in status.message
        return any(end.reason == "OOMKilled" for _, end in self._ends)

    @property
    def failure_detail(self) -> str:
        """What Kubernetes says of a failed pod and of its containers that failed."""
        parts = [": ".join(filter(None, (self.status.reason, self.status.message.strip())))]
        for name, end in self._ends:
            if end.exit_code:
                how = f"{end.exit_code} ({end.reason or 'Error'})"
                parts.append(f"container {name} exited with {how}")
        return "; ".join([f"pod {self.name}", *filter(None, parts)])

    @property
    def _ends(self) -> list[tuple[str, Ended]]:
        containers = self.status.init_container_statuses + self.status.container_statuses
        return [(each.name, end) for each in containers if (end := each.state.terminated)]

    @property
    def is_unschedulable(self) -> bool:
        scheduled = self.condition("PodScheduled")
        return scheduled is not None and scheduled.reason == "Unschedulable"

    @property
    def bound_at(self) -> datetime | None:
        scheduled = self.condition("PodScheduled")
        return scheduled.last_transition_time if scheduled else None

    @property
    def ended_at(self) -> datetime | None:
        return max((end.finished_at for _, end in self._ends if end.finished_at), default=None)

    @property
    def seconds_run(self) -> float:
        """The longest that any of its containers ran, init containers aside."""
        ends = (each.state.terminated for each in self.status.container_statuses)
        runs = (e.finished_at - e.started_at for e in ends if e and e.started_at and e.finished_at)
        return max((run.total_seconds() for run in runs), default=0.0)

    def condition(self, type: str) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == type), None)
