"""Finds the pods that have been held for as long as they may be. It reads nothing but pods."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from flowtime_controller import argo_pods
from flowtime_controller.engines import identify, is_airflow_operator, named_parents
from flowtime_controller.names import number_in
from flowtime_controller.objects import Pod
from flowtime_controller.options import Options
from flowtime_core import limits

# By default, Airflow gives up after these many seconds on a pod that has not started.
_EXECUTOR_TIMEOUT, _OPERATOR_TIMEOUT = 600, 120
_TIME_TO_START = 60  # what a released pod is left, to be bound and to pull its image
_SHARE_OF_DEADLINE = 0.1  # a deadline includes the run itself, so the hold takes little of it

_TaskName = tuple[str, str]  # a workflow's key, and a task's id


@dataclass
class _Hold:
    pod: Pod
    task: _TaskName
    parents: list[_TaskName]
    own_limit: float | None
    engine_limit: float
    since: float  # when it was made, or when it last waited for a parent


class Holds:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._holds: dict[str, _Hold] = {}  # by uid

    def overdue(self, pods: Sequence[Pod]) -> Iterator[tuple[Pod, str]]:
        """Of all the pods that are given, yield those to release, each with the reason."""
        now = time.time()
        self._holds = {pod.uid: self._hold_of(pod) for pod in pods if not pod.has_ended}
        blocked = self._blocked()
        for hold in (each for each in self._holds.values() if each.pod.is_gated):
            if hold.task in blocked:
                hold.since = now
            limit = self._options.max_hold if hold.own_limit is None else hold.own_limit
            if now - hold.pod.metadata.creation_timestamp.timestamp() > hold.engine_limit:
                yield hold.pod, f"after {hold.engine_limit:g} s its engine's timeout is near"
            elif now - hold.since > limit:
                yield hold.pod, f"it was held for {limit:g} s"

    def _hold_of(self, pod: Pod) -> _Hold:
        if (known := self._holds.get(pod.uid)) and known.pod is pod:
            return known
        identity, own_limit, engine_limit = identify(pod), None, math.inf
        if pod.is_gated:
            notes, owner = pod.metadata.annotations, f"pod {pod.name}"
            own_limit = number_in(notes, "flowtime.io/max-hold", owner, 0, limits.MAX_RUNTIME)
            engine_limit = _engine_limit(pod) if own_limit is None else math.inf
        return _Hold(
            pod,
            (identity.key, identity.task),
            [(identity.key, parent) for parent in named_parents(pod) if parent != identity.task],
            own_limit,
            engine_limit,
            known.since if known else pod.metadata.creation_timestamp.timestamp(),
        )

    def _blocked(self) -> set[_TaskName]:
        """Find the tasks whose parents still have pods. Those of a cycle would wait for ever."""
        live = {hold.task for hold in self._holds.values()}
        waits: defaultdict[_TaskName, set[_TaskName]] = defaultdict(set)
        for hold in self._holds.values():
            if hold.pod.is_gated and (parents := live.intersection(hold.parents)):
                waits[hold.task] |= parents
        order, outside_cycles = TopologicalSorter(waits), set[_TaskName]()
        with suppress(CycleError):
            order.prepare()
        while ready := order.get_ready():
            outside_cycles.update(ready)
            order.done(*ready)
        return outside_cycles.intersection(waits)


def _engine_limit(pod: Pod) -> float:
    """Give the seconds from its making for which a pod can be held, before its engine gives up."""
    timeout, deadline = None, None
    if argo_pods.WORKFLOW_LABEL in pod.metadata.labels:
        # Argo lowers the pod's deadline to what is left of the step's `timeout` and the workflow's.
        timeout, deadline = argo_pods.pending_timeout(pod), pod.spec.active_deadline_seconds
    elif is_airflow_operator(pod):
        timeout = _OPERATOR_TIMEOUT
    elif "dag_id" in pod.metadata.annotations:
        timeout = _EXECUTOR_TIMEOUT
    return min(
        math.inf if timeout is None else max(timeout - _TIME_TO_START, timeout / 2),
        math.inf if deadline is None else deadline * _SHARE_OF_DEADLINE,
    )
