"""The controller's loop: report the cluster's changes, ask what to run, and ungate those pods."""

import logging
import math
import re
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait

from flowtime_client import Event, FlowtimeError, InvalidInputError, NotFoundError, Pool
from flowtime_client.api.assignments import Result
from flowtime_controller import argo
from flowtime_controller.cluster import Cluster
from flowtime_controller.engines import Identity, identify
from flowtime_controller.gates import Gates
from flowtime_controller.nodes import Nodes
from flowtime_controller.objects import Node, Pod
from flowtime_controller.options import Options
from flowtime_controller.run import Run, Task, key_in
from flowtime_controller.watch import Watch

log = logging.getLogger(__name__)

_is_own = re.compile(r"[a-z0-9-]+:[a-z]+:.*@[0-9a-f]{8}").fullmatch  # of a workflow's id
_SHORTEST_ROUND = 0.01  # changes come in bursts, and one call can carry them all
_LONGEST_STOP = 2.0
_NEW_PODS_IN_A_ROUND = 500
_REPORTS_IN_A_CALL = 5000
_ASSIGNMENTS_IN_A_CALL = 256
_GRAPH_READS = 3  # Argo stores the templates that a workflow refers to only after its first pods

_NewPod = tuple[Pod, bool, Identity]  # a pod that is no task's yet, and whether it is gone


class _OutOfStepError(Exception):
    """The pool has changed in a way that the controller did not ask for."""


class Controller:
    def __init__(self, cluster: Cluster, pool: Pool, options: Options) -> None:
        self._cluster, self._pool, self._options = cluster, pool, options
        self._wake, self._is_stopped = threading.Event(), threading.Event()
        jobs = [self._loop] if options.observe else [self._loop, self._release_overdue]
        self._jobs = [threading.Thread(target=job, daemon=True) for job in jobs]
        self._node_watch = Watch(cluster, "/api/v1/nodes", Node, self._wake)
        self._pod_watch = Watch(cluster, "/api/v1/pods", Pod, self._wake)  # any may take room
        self._argo_watches = [
            Watch(cluster, argo.workflows_path(namespace), argo.ArgoWorkflow, self._wake)
            for namespace in list(options.namespaces) or [""]
        ]
        self._gates = Gates(cluster, options)
        self._nodes = Nodes()
        self._threads = ThreadPoolExecutor(8)
        self._argo: dict[str, argo.ArgoWorkflow] = {}  # by key, as are the next two
        self._runs: dict[str, Run] = {}
        self._refused: set[str] = set()
        self._pods: dict[str, tuple[Pod, bool]] = {}  # yet to be looked at, and whether gone
        self._ended: dict[str, tuple[Pod, bool]] = {}  # whose end the pool may not have heard
        self._touched: list[tuple[Run, Task]] = []
        self._events: list[Event] = []  # yet to be reported
        self._swept_at = self._audited_at = 0.0
        self._needs_assign = False  # for the pool, since the last call for assignments
        self.round_began_at = time.monotonic()

    def __enter__(self) -> None:
        self._node_watch.start()
        self._pod_watch.start()
        for watch in self._argo_watches:
            watch.start(optional=True)
        for job in self._jobs:
            job.start()

    def __exit__(self, *exception: object) -> None:
        self._is_stopped.set()
        self._wake.set()
        for job in self._jobs:
            job.join(_LONGEST_STOP)
        self._gates.stop()
        self._node_watch.stop()
        self._pod_watch.stop()
        for watch in self._argo_watches:
            watch.stop()

    def _release_overdue(self) -> None:
        """Ungate overdue pods. This has its own thread, since the loop may wait for Flowtime."""
        while not self._is_stopped.wait(self._options.tick / 2):
            self._gates.sweep([p for p in self._pod_watch.all() if p.is_gated and self._is_ours(p)])

    def _is_ours(self, pod: Pod) -> bool:
        return not self._options.namespaces or pod.metadata.namespace in self._options.namespaces

    def _loop(self) -> None:
        is_loaded, pause = False, 0.0
        while not self._is_stopped.wait(pause):
            self.round_began_at = time.monotonic()
            self._gates.asked_at = min(self._gates.asked_at, self.round_began_at)
            self._wake.clear()
            try:
                if not is_loaded:
                    self._load()
                self._round()
            except _OutOfStepError as error:
                log.info("reading the pool again: %s", error)
                is_loaded, pause = False, self._options.tick / 10
            except Exception as error:
                log.warning("%s", error, exc_info=not isinstance(error, FlowtimeError))
                is_loaded, pause = False, self._options.tick
            else:
                is_loaded, self._gates.asked_at = True, math.inf
                if not (self._pods or self._needs_assign):
                    self._wake.wait(self._options.tick)
                pause = self.round_began_at + _SHORTEST_ROUND - time.monotonic()

    def _load(self) -> None:
        """Rebuild all state from the pool and the cluster. Every recovery is such a reload."""
        self._configure()
        self._nodes.reload(self._pool)
        running = self._running()
        # A submission that was given up on may land all the same, and would hold room for good.
        latest = {key_in(id): id for id in running}.values()
        for id in set(running).difference(latest):
            self._pool.cancel(id)
        # A cancelled workflow's pods come back as a new workflow, and must not count twice.
        withdrawn = (one for one in self._pool.assignments() if one.state == "cancelled")
        self._events = [Event("lost", a.id) for a in withdrawn if _is_own(a.workflow)]
        self._report()
        runs = map(Run.loaded, self._threads.map(self._pool.workflow, latest))
        self._runs = {run.key: run for run in runs}
        self._touched = [(run, task) for run in self._runs.values() for task in run.tasks.values()]
        self._take_pods()
        self._pods = self._ended | self._pods | {p.uid: (p, False) for p in self._pod_watch.all()}
        self._audited_at, self._needs_assign = time.monotonic(), True
        log.info("pool %s has %d of this cluster's workflows", self._pool.id, len(self._runs))

    def _configure(self) -> None:
        """Set the pool up. A new one gets no backoff or loss limit, as the engine owns retries."""
        try:
            self._pool.status()
        except NotFoundError:
            self._pool.configure(retry_delay=None, max_losses=None)
        self._pool.configure(dispatch="hold")

    def _running(self) -> list[str]:
        running = self._pool.workflows(state="running")
        return [workflow.id for workflow in running if _is_own(workflow.id)]

    def _take_pods(self) -> None:
        self._pods |= {pod.uid: (pod, is_gone) for pod, is_gone in self._pod_watch.take()}

    def _round(self) -> None:
        self._take_pods()
        for node, is_gone in self._node_watch.take():
            self._nodes.note(node, is_gone)
        adopted = self._adopt(self._follow_known_pods())
        self._take_back_from_gone_nodes()
        revoked = self._nodes.send(self._pool, self._threads)
        if any(revoked):
            raise _OutOfStepError("a node went away with tasks on it")
        self._needs_assign |= bool(revoked)
        if is_sweeping := time.monotonic() - self._swept_at >= self._options.tick:
            self._sweep()
        self._report_reopenings()
        self._follow_argo()
        self._send_changes()
        for run, task, is_gone in adopted:
            if run.key in self._runs:
                self._events += run.follow(task, is_gone, self._nodes)
        for run, task in self._touched:
            if task.pod is None and run.key in self._runs:  # its pod went while nobody watched
                self._events += run.take_back(task)
        self._report_reopenings()
        self._send_changes()
        self._touched.clear()
        self._needs_assign |= is_sweeping or any(event.type != "started" for event in self._events)
        if self._needs_assign and not self._options.observe:
            self._assign()
        else:
            self._needs_assign = False
            self._report()
        self._ended.clear()
        if is_sweeping:
            self._close_idle_runs()
            self._audit()

    def _take_back_from_gone_nodes(self) -> None:
        """Deleting a machine charges its tasks a loss, so first take back those that never ran."""
        if not (gone := self._nodes.gone()):
            return
        for run in self._runs.values():
            for task in run.tasks.values():
                if task.state == "assigned" and task.machine in gone:
                    self._events += run.take_back(task)
                    self._touched.append((run, task))
        self._report_reopenings()

    def _follow_known_pods(self) -> list[_NewPod]:
        later = {}
        new_pods: list[_NewPod] = []
        for uid, (pod, is_gone) in self._pods.items():
            identity, is_over = identify(pod), is_gone or pod.has_ended
            run = self._runs.get(identity.key)
            if is_gone or not pod.is_gated:
                self._gates.forget(pod)
            if is_gone and run:
                self._ended[uid] = (pod, is_gone)
            is_task = self._is_task(pod, identity, is_over)
            self._nodes.note_pod(pod, bool(pod.spec.node_name) and not (is_over or is_task))
            if run and (task := run.live.get(uid)):
                before, task.pod = task.pod, pod
                if pod.is_gated and before and before.spec != pod.spec:
                    run.place(task, self._nodes)
                self._events += run.follow(task, is_gone, self._nodes)
                self._touched.append((run, task))
            elif is_task and not run and len(new_pods) >= _NEW_PODS_IN_A_ROUND:
                later[uid] = (pod, is_gone)
            elif is_task:
                new_pods.append((pod, is_gone, identity))
            elif identity.key in self._refused:
                self._release(pod, "the pool refused its workflow")
        self._pods = later
        return new_pods

    def _is_task(self, pod: Pod, identity: Identity, is_over: bool) -> bool:
        if not self._is_ours(pod) or identity.key in self._refused:
            return False
        if identity.key in self._runs or is_over:
            return identity.key in self._runs
        can_end = pod.spec.restart_policy != "Always"
        return pod.is_gated or (can_end and (identity.engine != "pod" or self._options.observe))

    def _adopt(self, pods: list[_NewPod]) -> list[tuple[Run, Task, bool]]:
        def claim(entry: _NewPod) -> tuple[bool, bool, float]:
            """Sort a task's pods: live ones first, then one that succeeded, then the latest."""
            pod, is_gone, _ = entry
            made = pod.metadata.creation_timestamp.timestamp()
            if is_gone or pod.has_ended:
                return True, pod.status.phase != "Succeeded", -made
            return False, not pod.spec.node_name, made

        adopted = []
        for pod, is_gone, identity in sorted(pods, key=claim):
            if not (run := self._runs.get(identity.key)):
                run = self._runs[identity.key] = Run.new(identity, pod)
                if identity.engine == "argo":
                    self._read_graph(run, pod.metadata.namespace, identity.run_name)
            if task := run.adopt(pod, identity.task, is_gone):
                adopted.append((run, task, is_gone, identity))
        for run, task, _, identity in adopted:  # only now is it known which parents have pods
            if task.state == "running" and task.pod and not task.pod.spec.node_name:
                self._events += run.take_back(task)  # that was an earlier pod
            run.describe(task, identity, self._nodes)
            self._touched.append((run, task))
        return [(run, task, is_gone) for run, task, is_gone, _ in adopted]

    def _read_graph(self, run: Run, namespace: str, name: str) -> None:
        graph, family = argo.read_graph(self._cluster, namespace, name)
        run.add_graph(graph)
        run.graph_reads = _GRAPH_READS if graph else run.graph_reads + 1
        if run.submission is not None:
            run.submission["type"] = run.submission["type"] or family

    def _follow_argo(self) -> None:
        for workflow, is_gone in (change for w in self._argo_watches for change in w.take()):
            if is_gone:
                if workflow.key in self._argo and self._argo[workflow.key].uid == workflow.uid:
                    del self._argo[workflow.key]
                if run := self._runs.get(workflow.key):
                    run.is_abandoned = workflow.status.phase != "Succeeded"
                continue
            self._argo[workflow.key] = workflow
            if run := self._runs.get(workflow.key):
                if run.graph_reads < _GRAPH_READS:
                    self._read_graph(run, workflow.metadata.namespace, workflow.metadata.name)
                    self._touched += [(run, task) for task in run.tasks.values()]
                self._events += run.skip(workflow.skipped(run.unused()))

    def _sweep(self) -> None:
        """Take back assignments whose pods were not bound in time, and recheck waiting pods."""
        self._swept_at, options = time.monotonic(), self._options
        may_not_fit, self._nodes.have_changed = self._nodes.have_changed, False
        for run in self._runs.values():
            for task in run.live.values():
                if task.state == "assigned" and (pod := task.pod):
                    limit = options.refused_wait if pod.is_unschedulable else options.ignored_wait
                    if self._swept_at - task.assigned_at > limit:
                        self._events += run.take_back(task)
                        self._touched.append((run, task))
                elif may_not_fit and task.state == "waiting":
                    self._touched.append((run, task))

    def _send_changes(self) -> None:
        runs = {}
        for run, task in self._touched:
            if self._runs.get(run.key) is run:
                runs[run.key] = run
                run.set_paused(task, not self._is_held(task))
        sends = [self._threads.submit(self._send, r) for r in runs.values() if r.has_changes]
        self._needs_assign |= bool(sends)
        for send in wait(sends).done:
            send.result()

    def _is_held(self, task: Task) -> bool:
        """Ungate the task's pod if it is due. Return whether only our gate still stops it."""
        if self._options.observe or (pod := task.pod) is None or not self._gates.holds(pod):
            return False
        if task.state == "assigned":
            self._gates.release(pod, to=self._nodes.name_of(task.machine or ""))
        elif not self._nodes.fits(pod):
            self._release(pod, "it fits no node")
        return self._gates.holds(pod) and len(pod.spec.scheduling_gates) == 1

    def _release(self, pod: Pod, why: str) -> None:
        if not self._options.observe:
            self._gates.release(pod, why=why)

    def _send(self, run: Run) -> None:
        try:
            if run.submission is None:
                self._pool.add_tasks(run.id, run.take_changes())
            else:
                self._pool.submit(run.take_changes(), id=run.id, **run.submission)
                run.submission = None
        except InvalidInputError as error:
            log.warning("workflow %s is left to kube-scheduler: %s", run.key, error)
            self._refused.add(run.key)
            del self._runs[run.key]
            self._pods |= {p.uid: (p, False) for task in run.live.values() if (p := task.pod)}
            if run.submission is None:
                self._pool.report([e for task in run.tasks.values() for e in run.take_back(task)])
                self._pool.cancel(run.id)

    def _report_reopenings(self) -> None:
        """Send reports that reopen tasks now, since only a waiting task can be changed."""
        if any(event.type in ("failed", "lost", "declined") for event in self._events):
            self._needs_assign = True
            self._report()

    def _report(self, keep: int = 0) -> None:
        while len(self._events) > keep:
            self._check(self._pool.report(self._take_events()).results)

    def _take_events(self) -> list[Event]:
        first, self._events = self._events[:_REPORTS_IN_A_CALL], self._events[_REPORTS_IN_A_CALL:]
        return first

    def _check(self, results: Iterable[Result]) -> None:
        if any(result.outcome == "unknown" for result in results):
            raise _OutOfStepError("it does not know a task")

    def _assign(self) -> None:
        self._report(keep=_REPORTS_IN_A_CALL)
        reply = self._pool.assign(self._take_events(), limit=_ASSIGNMENTS_IN_A_CALL)
        self._needs_assign = len(reply.assignments) == _ASSIGNMENTS_IN_A_CALL
        self._check(reply.results)
        if reply.revoked:
            raise _OutOfStepError(f"it withdrew a task: {reply.revoked[0].reason}")
        for made in reply.assignments:
            for run, task in self._task(made.workflow, made.task):
                task.state, task.machine = "assigned", made.machine
                task.assigned_at = time.monotonic()
                self._is_held(task)
                self._touched.append((run, task))
        for left in reply.waiting:
            for _, task in self._task(left.workflow, left.task):
                if left.reason == "no_match" and task.pod:
                    self._release(task.pod, f"it fits no machine: {left.detail}")

    def _task(self, workflow: str, task: str) -> Iterable[tuple[Run, Task]]:
        run = self._runs.get(key_in(workflow))
        return [(run, run.tasks[task])] if run and task in run.tasks else []

    def _close_idle_runs(self) -> None:
        for run in [run for run in self._runs.values() if not run.live]:
            idle, left = time.monotonic() - run.idle_since, run.unused()
            if workflow := self._argo.get(run.key):
                is_over, has_failed = workflow.has_ended, workflow.status.phase != "Succeeded"
            else:
                is_over = run.engine == "pod" or run.is_abandoned or idle > self._options.linger
                has_failed = run.is_abandoned or any(
                    run.engine == "pod" or run.was_given_up(id) for id in left
                )
            if not is_over:
                continue
            if has_failed:
                self._pool.cancel(run.id)
            elif run.engine != "pod":
                self._events += run.skip(left)
                self._report()
                self._pool.add_tasks(run.id, [], open=False)
            del self._runs[run.key]

    def _audit(self) -> None:
        """Compare the pool with our copy, since it does not announce changes that others make."""
        if time.monotonic() - self._audited_at < self._options.audit_every:
            return
        self._audited_at = time.monotonic()
        if self._refused:
            self._refused &= {identify(p).key for p in self._pod_watch.all() if not p.has_ended}
        if set(self._running()) != {run.id for run in self._runs.values()}:
            raise _OutOfStepError("its workflows are not those of the cluster")
        for made in self._pool.assignments():
            tasks = self._task(made.workflow, made.task)
            if made.state == "assigned" and any(task.state == "waiting" for _, task in tasks):
                raise _OutOfStepError("it has given a task to another caller")
