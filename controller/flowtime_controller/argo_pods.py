"""What Argo's pods say of their steps, and how Argo judges their ends."""

import re

import msgspec

from flowtime_controller.objects import Fields, Pod

WORKFLOW_LABEL = "workflows.argoproj.io/workflow"
STEP_ANNOTATION = "workflows.argoproj.io/node-name"

_STOPPED = (137, 143)  # the exit codes after SIGKILL and SIGTERM
_EXECUTOR = ("init", "wait", "supervisor")  # the names of Argo's own containers
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(rf"(\d{{1,18}}(?:\.\d{{0,18}})?|\.\d{{1,18}})({'|'.join(_UNITS)})")


class _Member(Fields, frozen=True):
    name: str = ""


class _ContainerSet(Fields, frozen=True):
    containers: tuple[_Member, ...] = ()


class _Template(Fields, frozen=True):
    daemon: bool = False
    pending_timeout: str = ""
    container_set: _ContainerSet = _ContainerSet()


def _template_of(pod: Pod) -> _Template:
    """Read the step's template. Argo moves a very large one to a ConfigMap, which is not read."""
    containers = pod.spec.init_containers + pod.spec.containers
    text = next((variable.value for each in containers for variable in each.env), "")
    try:
        return msgspec.json.decode(text, type=_Template)
    except (msgspec.DecodeError, RecursionError):
        return _Template()


def is_component(pod: Pod) -> bool:
    """Whether the pod is no step, but Argo's agent or its collector of artifacts."""
    return "workflows.argoproj.io/component" in pod.metadata.labels


def template_name(pod: Pod, workflow: str) -> str | None:
    """Argo names a pod by its workflow, its template and a hash."""
    found = re.fullmatch(r"-(.+)-\d+", pod.metadata.name.removeprefix(workflow))
    return found[1] if found else None


def pending_timeout(pod: Pod) -> float | None:
    """Give the seconds after which Argo fails a pod that has not started: 90 for `1m30s`."""
    parts = _DURATION_PART.findall(_template_of(pod).pending_timeout)
    return sum(float(number) * _UNITS[unit] for number, unit in parts) if parts else None


def was_only_stopped(pod: Pod) -> bool:
    """Whether a pod is `Failed` only because Argo stopped its sidecars, or it as a daemon."""
    status = pod.status
    if WORKFLOW_LABEL not in pod.metadata.labels or status.message or not status.container_statuses:
        return False
    template = _template_of(pod)
    main = {each.name for each in template.container_set.containers} or {"main"}
    for container in status.init_container_statuses + status.container_statuses:
        if (end := container.state.terminated) is None:
            return False
        if container.name in main:
            may_stop = template.daemon and end.reason != "OOMKilled" and not pod.was_disrupted
        else:
            may_stop = container.name not in _EXECUTOR
        if end.exit_code and not (may_stop and end.exit_code in _STOPPED):
            return False
    return True
