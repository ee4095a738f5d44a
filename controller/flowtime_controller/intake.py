"""Sorts the pods that changed: a known task's, a new task's, or one that only takes room."""

from flowtime_controller.adoption import Adoption, NewPod
from flowtime_controller.argo_follower import ArgoFollower
from flowtime_controller.argo_pods import is_component
from flowtime_controller.engines import Identity, identify
from flowtime_controller.gates import Gates
from flowtime_controller.nodes import Nodes
from flowtime_controller.objects import Pod
from flowtime_controller.options import Options
from flowtime_controller.reports import Reports
from flowtime_controller.run import Run, Task
from flowtime_controller.runs import Runs
from flowtime_controller.sizes import Sizes
from flowtime_controller.usage import Usage
from flowtime_controller.watch import Watch

_NEW_PODS_IN_A_ROUND = 500

Adopted = tuple[Run, Task, bool]  # a task with a new pod, and whether that pod is gone


class Intake:
    def __init__(
        self,
        watch: Watch[Pod],
        options: Options,
        runs: Runs,
        reports: Reports,
        nodes: Nodes,
        gates: Gates,
        sizes: Sizes,
        argo: ArgoFollower,
        usage: Usage,
        adoption: Adoption,
    ) -> None:
        self._watch, self._options, self._runs, self._reports = watch, options, runs, reports
        self._nodes, self._gates, self._argo, self._usage = nodes, gates, argo, usage
        self._sizes, self._adoption = sizes, adoption
        self._pods: dict[str, tuple[Pod, bool]] = {}  # yet to be looked at, and whether gone
        self._ended: dict[str, tuple[Pod, bool]] = {}  # whose end the pool may not have heard

    @property
    def has_backlog(self) -> bool:
        return bool(self._pods or self._runs.orphans)

    def reload(self) -> None:
        """Have every pod looked at again."""
        self.take_changes()
        self._pods = self._ended | self._pods | {p.uid: (p, False) for p in self._watch.all()}

    def take_changes(self) -> None:
        # A pod that was put aside is read again, as its deletion may have been taken already.
        aside = [*self._adoption.kept_back, *(pod.uid for pod in self._runs.orphans)]
        self._pods |= {uid: (pod, False) for uid in aside if (pod := self._watch.get(uid))}
        self._runs.orphans.clear()
        self._pods |= {pod.uid: (pod, is_gone) for pod, is_gone in self._watch.take()}

    def sort(self) -> list[Adopted]:
        admitted = self._adoption.admit(self._follow_known_pods())
        for pod in self._adoption.unclaimed():
            self._gates.release(pod, why="its engine has no running workflow for it")
        return self._adopt(admitted)

    def follow_adopted(self, adopted: list[Adopted]) -> None:
        """Report on the new pods. This must wait until the pool has their tasks."""
        for run, task, is_gone in adopted:
            if run.key in self._runs.by_key:
                self._follow(run, task, is_gone)
        for run, task in self._runs.touched():
            if task.pod is None and task.id not in run.unconfirmed:  # its pod went unwatched
                self._reports.add(run.take_back(task))

    def _follow(self, run: Run, task: Task, is_gone: bool) -> None:
        if task.pod and task.pod.has_ended:
            task.used = self._usage.of(task.pod)
            if task.is_cut and task.pod.ran_out_of_memory:
                self._sizes.note_too_small(task.pod, task.type)
        self._reports.add(run.follow(task, is_gone, self._nodes))

    def forget_ended(self) -> None:
        """Drop the deleted pods, once the pool has heard of their ends."""
        self._ended.clear()

    def forget_refusals(self) -> None:
        """Let a refused workflow's name be used again, once all its pods have ended."""
        if self._runs.refused:
            self._runs.refused &= {identify(p).key for p in self._watch.all() if not p.has_ended}

    def _follow_known_pods(self) -> list[NewPod]:
        later = {}
        new_pods: list[NewPod] = []
        for uid, (pod, is_gone) in self._pods.items():
            identity, is_over = identify(pod), is_gone or pod.has_ended
            run = self._runs.by_key.get(identity.key)
            if is_gone or not pod.is_gated:
                self._gates.forget(pod)
            if is_gone and run:
                self._ended[uid] = (pod, is_gone)
            is_task, task = self._is_task(pod, identity, is_over), run and run.live.get(uid)
            self._nodes.note_pod(pod, bool(pod.spec.node_name) and not (is_over or task))
            self._nodes.residents.note(pod, is_over)
            if run and task:
                before, task.pod = task.pod, pod
                if pod.is_gated and before and before.spec != pod.spec:
                    run.place(task, self._nodes)
                self._follow(run, task, is_gone)
                self._runs.touch(run, task)
            elif is_task and not run and len(new_pods) >= _NEW_PODS_IN_A_ROUND:
                later[uid] = (pod, is_gone)
            elif is_task:
                new_pods.append((pod, is_gone, identity))
            elif identity.key in self._runs.refused:
                self._gates.release(pod, why="the pool refused its workflow")
            elif is_component(pod) and self._options.covers(pod) and not is_over:
                self._gates.release(pod, why="it is Argo's own, and no step")
        self._pods = later
        return new_pods

    def _is_task(self, pod: Pod, identity: Identity, is_over: bool) -> bool:
        if not self._options.covers(pod) or is_component(pod) or identity.key in self._runs.refused:
            return False
        if identity.key in self._runs.by_key or is_over:
            return identity.key in self._runs.by_key
        can_end = pod.spec.restart_policy != "Always"
        return pod.is_gated or (can_end and (identity.engine != "pod" or self._options.observe))

    def _adopt(self, pods: list[NewPod]) -> list[Adopted]:
        adopted = []
        for pod, is_gone, identity in sorted(pods, key=_claim):
            if not (run := self._runs.by_key.get(identity.key)):
                if is_gone or pod.has_ended:  # Its engine has just ended its workflow.
                    continue
                run = self._runs.by_key[identity.key] = Run.new(identity, pod)
                if identity.engine == "argo":
                    self._argo.begin(run, pod.metadata.namespace, identity.run_name)
            if task := run.adopt(pod, identity.task, is_gone):
                self._nodes.note_pod(pod, is_foreign=False)
                adopted.append((run, task, is_gone, identity))
        for run, task, _, identity in adopted:  # only now is it known which parents have pods
            is_unbound = task.pod and not task.pod.spec.node_name
            if task.state == "running" and task.pod and (is_unbound or task.id in run.unconfirmed):
                self._reports.add(run.end_earlier_pod(task, task.pod))
            run.describe(task, identity, self._nodes)
            self._runs.touch(run, task)
        return [(run, task, is_gone) for run, task, is_gone, _ in adopted]


def _claim(entry: NewPod) -> tuple[bool, bool, float]:
    """Sort a task's pods: live ones first, then one that succeeded, then the latest."""
    pod, is_gone, _ = entry
    made = pod.metadata.creation_timestamp.timestamp()
    if is_gone or pod.has_ended:
        return True, pod.status.phase != "Succeeded", -made
    return False, not pod.spec.node_name, made
