"""Adopts the workflows that engines register, and keeps up with the engines' changes to them.

Such an engine gives the graph, reports on the tasks that have no pod, and ends the workflow. Its
pods may come a moment before it has told the pool of them, so they are kept back for that moment.
They never start a workflow of their own, since they may also outlive the one that was registered.
"""

import math
import time
from collections import defaultdict
from functools import cache

from flowtime_client import NotFoundError, Pool
from flowtime_client.registration import is_registered, key_in
from flowtime_controller.engines import Identity, identify, is_airflow_operator
from flowtime_controller.objects import Pod
from flowtime_controller.options import Options
from flowtime_controller.reports import OutOfStepError
from flowtime_controller.run import Run
from flowtime_controller.runs import Runs

NewPod = tuple[Pod, bool, Identity]  # a pod that is no task's yet, and whether it is gone

# These are multiples of `engine_wait`.
_WORKFLOW_WAIT = 3  # for the engine to register a workflow
_PARENT_WAIT = 3  # for a parent's pod to end, or for the engine to report its end after 10 s
_EARLIER_TRY_WAIT = 4  # for the pod of a task's earlier try to end
_OUTCOME_WAIT = 6  # for the engine to say how a task ended, when its pod did not


class Adoption:
    def __init__(self, pool: Pool, options: Options, runs: Runs) -> None:
        self._pool, self._options, self._runs = pool, options, runs
        self.kept_back: dict[str, Pod] = {}  # by uid, to be offered again
        self._seen_at: dict[str, float] = {}  # when each of those first came
        self._unregistered: dict[str, float] = {}  # the keys given up on, and when last seen
        self._read_at = self._swept_at = 0.0

    def admit(self, pods: list[NewPod]) -> list[NewPod]:
        """Bring these pods' registered workflows up to date, and give the pods that can go on."""
        now, by_key = time.monotonic(), defaultdict[str, list[Pod]](list)
        for pod, _, identity in pods:
            run = self._runs.by_key.get(identity.key)
            if is_registered(run.id) if run else pod.is_registered:
                by_key[identity.key].append(pod)
        are_new = any(pod.uid not in self._seen_at for some in by_key.values() for pod in some)
        if by_key and (are_new or now - self._read_at > self._options.tick / 4):
            self._read_at = now
            self._read(by_key)
        self.kept_back = {
            pod.uid: pod
            for pod, is_gone, identity in pods
            if identity.key in by_key
            and not (is_gone or pod.has_ended)
            and now - self._seen_at.get(pod.uid, now) < self._patience(pod, identity)
        }
        self._seen_at = {uid: self._seen_at.get(uid, now) for uid in self.kept_back}
        return [entry for entry in pods if entry[0].uid not in self.kept_back]

    def unclaimed(self) -> list[Pod]:
        """List the pods whose workflows have not come in time. Their later pods do not wait."""
        now, wait, late = time.monotonic(), self._options.engine_wait * _WORKFLOW_WAIT, []
        self._unregistered = {
            key: at
            for key, at in self._unregistered.items()
            if key not in self._runs.by_key and now - at < self._options.linger
        }
        for uid, pod in self.kept_back.items():
            key, is_late = identify(pod).key, now - self._seen_at[uid] >= wait
            if key not in self._runs.by_key and (is_late or key in self._unregistered):
                self._unregistered[key] = now
                late.append(pod)
        return late

    def _patience(self, pod: Pod, identity: Identity) -> float:
        """Give the seconds for which a pod may be kept back: 0 once its task is ready for it."""
        run, wait = self._runs.by_key.get(identity.key), self._options.engine_wait
        if not pod.is_registered:
            return 0
        if run is None:
            return math.inf
        if (task := run.tasks.get(identity.task)) is None:
            return wait
        if task.pod and not is_airflow_operator(task.pod):
            return wait * _EARLIER_TRY_WAIT
        if task.state == "done" and task.id in run.unconfirmed:
            return math.inf  # The next reading tells whether it is done.
        if run.awaits_parent(task):
            return wait if task.has_conditions else wait * _PARENT_WAIT
        return wait if task.state == "done" else 0

    def _read(self, by_key: dict[str, list[Pod]]) -> None:
        registered = cache(self._registered)
        for key, pods in by_key.items():
            if (run := self._runs.by_key.get(key)) and not self._refresh(run, pods):
                self._drop(run)
            id = None if key in self._runs.by_key else registered().get(key)
            if id and self._refresh(found := Run(id), pods):
                self._runs.by_key[key] = found

    def _registered(self) -> dict[str, str]:
        """Give the latest running workflow that an engine has registered under each key."""
        running = self._pool.workflows(state="running")
        return {key_in(each.id): each.id for each in running if is_registered(each.id)}

    def _refresh(self, run: Run, pods: list[Pod]) -> bool:
        """Read the engine's changes to a workflow, and return whether it is still running."""
        try:
            workflow = self._pool.workflow(run.id)
        except NotFoundError:
            return False
        if workflow.state != "running":
            return False
        run.catch_up(workflow)
        # The engine registers its workflow before it knows the priority that its pods will get.
        if pods and pods[0].spec.priority and not workflow.priority:
            self._pool.change_workflow(run.id, priority=pods[0].spec.priority)
        return True

    def _drop(self, run: Run) -> None:
        if run.live:
            raise OutOfStepError("an engine has ended a workflow that still has pods")
        del self._runs.by_key[run.key]

    def sweep(self) -> None:
        """Follow the engines' ends and new starts, and free the room of unconfirmed tasks."""
        now, wait = time.monotonic(), self._options.engine_wait
        if now - self._swept_at < wait:
            return
        self._swept_at = now
        has_adopted = any(is_registered(run.id) for run in self._runs.by_key.values())
        if not (has_adopted or any(pod.is_registered for *_, pod in self._runs.with_pods())):
            return
        registered = self._registered()
        for key, run in list(self._runs.by_key.items()):
            if registered.get(key) == run.id:
                self._free_unconfirmed(run, ended_before=now - wait * _OUTCOME_WAIT)
            elif is_registered(run.id):
                self._drop(run)
            elif key in registered:
                raise OutOfStepError("an engine has registered a workflow after its first pod")

    def _free_unconfirmed(self, run: Run, ended_before: float) -> None:
        late = [id for id, (_, at) in run.unconfirmed.items() if at < ended_before]
        if late and self._refresh(run, []):
            for id in run.unconfirmed.keys() & late:
                del run.unconfirmed[id]
                self._runs.take_back(run, run.tasks[id])
