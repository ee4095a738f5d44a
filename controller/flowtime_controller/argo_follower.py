"""Gives each Argo run what its Workflow object says: its graph, and the steps that need no pod."""

import threading

from flowtime_controller.argo import ArgoWorkflow, read_graph, workflows_path
from flowtime_controller.cluster import Cluster
from flowtime_controller.options import Options
from flowtime_controller.reports import Reports
from flowtime_controller.run import Run
from flowtime_controller.runs import Runs
from flowtime_controller.watch import Watch

_GRAPH_READS = 3  # Argo stores the templates that a workflow refers to only after its first pods


class ArgoFollower:
    def __init__(
        self,
        cluster: Cluster,
        options: Options,
        runs: Runs,
        reports: Reports,
        wake: threading.Event,
    ) -> None:
        self._cluster, self._runs, self._reports = cluster, runs, reports
        self.watches = [
            Watch(cluster, workflows_path(namespace), ArgoWorkflow, wake)
            for namespace in list(options.namespaces) or [""]
        ]
        self._workflows: dict[str, ArgoWorkflow] = {}  # by key
        self._changed: set[str] = set()
        self._begun: set[str] = set()

    def take_changes(self) -> None:
        for workflow, is_gone in (change for watch in self.watches for change in watch.take()):
            key, run = workflow.key, self._runs.by_key.get(workflow.key)
            if not is_gone:
                self._workflows[key] = workflow
                self._changed.add(key)
            elif key in self._workflows and self._workflows[key].uid == workflow.uid:
                del self._workflows[key]
            if run:
                run.argo = self._workflows.get(key)
            if run and is_gone:
                run.is_abandoned = workflow.status.phase != "Succeeded"

    def reload(self) -> None:
        for run in self._runs.by_key.values():
            run.argo = self._workflows.get(run.key)
        self._changed.update(self._runs.by_key)

    def begin(self, run: Run, namespace: str, name: str) -> None:
        """Describe a run whose first pod has just come."""
        run.argo = self._workflows.get(run.key)
        self._read_graph(run, namespace, name)
        self._begun.add(run.key)

    def update_runs(self) -> None:
        changed, begun, self._changed, self._begun = self._changed, self._begun, set(), set()
        for run in filter(None, map(self._runs.by_key.get, changed | begun)):
            # After `argo retry`, a new pod may come before we hear that its workflow runs again.
            if (workflow := run.argo) is None or (workflow.has_ended and run.key in begun):
                continue
            if run.graph_reads < _GRAPH_READS and run.key not in begun:
                self._read_graph(run, workflow.metadata.namespace, workflow.metadata.name)
                for task in run.tasks.values():
                    self._runs.touch(run, task)
            self._reports.add(run.skip(workflow.needless(run.unused())))

    def _read_graph(self, run: Run, namespace: str, name: str) -> None:
        graph, family = read_graph(self._cluster, namespace, name)
        run.add_graph(graph)
        run.graph_reads = _GRAPH_READS if graph else run.graph_reads + 1
        if run.submission is not None:
            run.submission["type"] = run.submission["type"] or family
