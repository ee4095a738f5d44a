"""Carries out the pool's assignments, and takes back those that kube-scheduler does not."""

import time

from flowtime_controller.gates import Gates
from flowtime_controller.nodes import Nodes
from flowtime_controller.options import Options
from flowtime_controller.reports import Reports
from flowtime_controller.run import Task
from flowtime_controller.runs import Runs


class Dispatcher:
    def __init__(
        self, options: Options, runs: Runs, reports: Reports, nodes: Nodes, gates: Gates
    ) -> None:
        self._options, self._runs, self._reports = options, runs, reports
        self._nodes, self._gates = nodes, gates

    def send_changes(self) -> None:
        """Send the touched tasks. The pool may hand out only those whose pods we hold."""
        for run, task in self._runs.touched():
            run.set_paused(task, not self._is_held(task))
        self._runs.send_changes()

    def assign(self) -> None:
        reply = self._reports.send_and_assign()
        for made in reply.assignments:
            for run, task in self._runs.find(made.workflow, made.task):
                task.state, task.machine = "assigned", made.machine
                task.assigned_at = time.monotonic()
                self._is_held(task)
                self._runs.touch(run, task)
        for left in reply.waiting:
            for _, task in self._runs.find(left.workflow, left.task):
                if left.reason == "no_match" and task.pod:
                    self._gates.release(task.pod, why=f"it fits no machine: {left.detail}")

    def take_back_from_gone_nodes(self) -> None:
        """Deleting a machine charges its tasks a loss, so first take back those that never ran."""
        if not (gone := self._nodes.gone()):
            return
        for run in self._runs.by_key.values():
            for task in run.tasks.values():
                if task.state == "assigned" and task.machine in gone:
                    self._runs.take_back(run, task)
        self._reports.send_reopenings()

    def sweep(self) -> None:
        """Take back assignments whose pods were not bound in time, and recheck waiting pods."""
        now, options = time.monotonic(), self._options
        may_not_fit, self._nodes.have_changed = self._nodes.have_changed, False
        for run, task, pod in self._runs.with_pods():
            if task.state == "assigned":
                limit = options.refused_wait if pod.is_unschedulable else options.ignored_wait
                if now - task.assigned_at > limit:
                    self._runs.take_back(run, task)
            elif may_not_fit and task.state == "waiting":
                self._runs.touch(run, task)

    def _is_held(self, task: Task) -> bool:
        """Ungate the task's pod if it is due. Return whether only our gate still stops it."""
        if (pod := task.pod) is None or not self._gates.holds(pod):
            return False
        if task.state == "assigned":
            self._gates.release(pod, to=self._nodes.name_of(task.machine or ""))
        elif not self._nodes.fits(pod):
            self._gates.release(pod, why="it fits no node")
        return self._gates.holds(pod) and len(pod.spec.scheduling_gates) == 1
