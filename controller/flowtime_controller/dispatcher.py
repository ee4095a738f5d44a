"""Carries out the pool's assignments, and takes back those that kube-scheduler does not."""

import math
import time
from collections.abc import Iterator
from itertools import chain

from flowtime_controller.backlog import Coming, Waiter, coming, long_waiters
from flowtime_controller.gates import Gates
from flowtime_controller.needs import Choice, room_for
from flowtime_controller.nodes import Nodes
from flowtime_controller.objects import Pod
from flowtime_controller.options import Options
from flowtime_controller.reports import Reports
from flowtime_controller.run import Run, Task
from flowtime_controller.runs import Runs
from flowtime_controller.sizes import Sizes, lowered


class Dispatcher:
    def __init__(
        self,
        options: Options,
        runs: Runs,
        reports: Reports,
        nodes: Nodes,
        gates: Gates,
        sizes: Sizes,
    ) -> None:
        self._options, self._runs, self._reports = options, runs, reports
        self._nodes, self._gates, self._sizes = nodes, gates, sizes

    def send_changes(self) -> None:
        """Send the touched tasks. The pool may hand out only those whose pods we hold."""
        for run, task in self._runs.touched():
            self._release_if_due(run, task)
            if task.pod and self._gates.holds(task.pod) and self._sizes.is_refused(task.pod):
                run.keep_request(task)
            run.set_paused(task, not (task.pod and self._gates.holds_alone(task.pod)))
        self._runs.send_changes()

    def assign(self) -> None:
        reply = self._reports.send_and_assign()
        assigned = []
        for made in reply.assignments:
            for run, task in self._runs.find(made.workflow, made.task):
                run.assign(task, made)
                if task.pod and (node := self._nodes.name_of(made.machine)):
                    self._nodes.residents.put(lowered(task.pod, task.booking or {}), node)
                assigned.append((run, task))
        for run, task in assigned:  # only now is it known where room is left for preferences
            self._release_if_due(run, task)
            self._runs.touch(run, task)
        for left in reply.waiting:
            for _, task in self._runs.find(left.workflow, left.task):
                if left.reason == "no_match" and task.pod:
                    self._gates.release(task.pod, why=f"it fits no machine: {left.detail}")

    def _release_if_due(self, run: Run, task: Task) -> None:
        if (pod := task.pod) is None or not self._gates.holds(pod):
            return
        if task.state == "assigned":
            if not self._is_overbooked(task, pod):
                sized = lowered(pod, task.booking or {})
                self._gates.release(
                    pod, to=self._nodes.send_to(sized, task.machine or ""), sized=sized
                )
        elif not run.awaits_parent(task) and not self._nodes.fits(pod):
            self._gates.release(pod, why="it fits no node")

    def _is_overbooked(self, task: Task, pod: Pod) -> bool:
        """Whether a held pod was given room for a size that it cannot be given."""
        return bool(task.booking) and self._gates.holds(pod) and self._sizes.is_refused(pod)

    def held(self) -> list[tuple[Task, Pod]]:
        """List the pods that wait only for room, by priority and then age."""
        held = [
            (task, pod)
            for run, task, pod in self._runs.with_pods()
            if task.state == "waiting"
            and self._gates.holds_alone(pod)
            and not run.awaits_parent(task)
        ]
        return sorted(held, key=lambda h: (-h[1].spec.priority, h[1].metadata.creation_timestamp))

    def size(self, held: list[tuple[Task, Pod]]) -> None:
        """Note which held pods may be sized, for their placeholders and for those held too long."""
        if any(run.live for run in self._runs.by_key.values()):
            self._sizes.refresh()
        # A size may be to blame for an earlier attempt's failure.
        self._sizes.sizable = {
            p.uid: t.type for t, p in held if not (t.keeps_request or t.was_tried)
        }

    def backlog(self, held: list[tuple[Task, Pod]]) -> Iterator[Pod]:
        """Yield the pods that a new node would start sooner, each as it would be booked."""
        horizon, ahead = self._options.node_start, list[Coming]()
        for run in self._runs.by_key.values() if self._options.look_ahead else ():
            ahead += coming(run, self._runtime_of, horizon)
        if not (held or ahead):
            return
        waiters = chain(
            (Waiter(pod, self._sizes.of_held(pod), self._runtime_of(task)) for task, pod in held),
            (
                Waiter(pod, self._sizes.expected(pod, task.type), self._runtime_of(task), ready_in)
                for task, pod, ready_in in sorted(ahead, key=lambda each: each.ready_in)
            ),
        )
        placed = ((pod, task.expected_end) for _, task, pod in self._runs.with_pods())
        for pod, sized, _, _ in long_waiters(self._nodes, placed, waiters, horizon):
            # The pool uses only nodes that could hold the request, so a smaller one must not come.
            yield sized if sized is pod or self._nodes.could_all_hold(pod) else pod

    def _runtime_of(self, task: Task) -> float:
        """Estimate a waiting task's runtime. It is infinite if nothing is known."""
        return (
            self._sizes.runtimes.get(task.type, math.inf) if task.runtime is None else task.runtime
        )

    def release_preemptors(self, held: list[tuple[Task, Pod]]) -> None:
        """Release the pods for which kube-scheduler could make room, since the pool has none."""
        if not held:
            return
        own = (pod.spec.priority for *_, pod in self._runs.with_pods() if pod.spec.node_name)
        lowest, hopeless = min([self._nodes.residents.lowest_priority(), *own]), set[object]()
        for _, pod in held:
            if pod.spec.priority <= lowest or pod.spec.preemption_policy == "Never":
                continue
            kind = (Choice.of(pod), frozenset(room_for(pod).items()))
            if kind not in hopeless and (node := self._nodes.to_preempt_on(pod)):
                self._nodes.residents.put(pod, node)  # so that no other counts on the same victims
                self._gates.release(pod, why="it may preempt pods of a lower priority")
            else:
                hopeless.add(kind)

    def follow_nodes(self) -> None:
        """Tell the pool again which nodes each held pod may use, if that may have changed.

        A pod may also be seen on a node before that node is, and holds no room there until now.
        """
        if self._nodes.take_relabelled():
            for run, task, pod in self._runs.with_pods():
                if pod.is_gated and run.place(task, self._nodes):
                    self._runs.touch(run, task)
                elif task.state == "running" and task.machine is None and not pod.has_ended:
                    self._reports.add(run.follow(task, False, self._nodes))

    def take_back_from_gone_nodes(self) -> None:
        """Deleting a machine charges its tasks a loss, so first take back those that never ran."""
        if not (gone := self._nodes.gone()):
            return
        for run in self._runs.by_key.values():
            for task in run.tasks.values():
                if task.state == "assigned" and task.machine in gone:
                    self._take_back(run, task)
        self._reports.send_reopenings()

    def sweep(self) -> None:
        """Take back assignments whose pods were not bound in time, and recheck waiting pods."""
        now, options = time.monotonic(), self._options
        may_not_fit, self._nodes.have_changed = self._nodes.have_changed, False
        for run, task, pod in self._runs.with_pods():
            if task.state == "assigned":
                is_refused = (
                    pod.is_unschedulable and pod.uid not in self._nodes.residents.preemptors
                )
                limit = options.refused_wait if is_refused else options.ignored_wait
                is_overbooked = self._is_overbooked(task, pod)
                if is_overbooked or now - task.assigned_at > limit:
                    self._take_back(run, task, may_return=is_overbooked)
            elif task.state == "waiting":
                if _keeps_our_nomination(pod):
                    self._gates.nominate(pod, None)
                was_blocked, task.was_blocked = task.was_blocked, run.awaits_parent(task)
                if may_not_fit or (was_blocked and not task.was_blocked):
                    self._runs.touch(run, task)

    def _take_back(self, run: Run, task: Task, may_return: bool = False) -> None:
        """Free a task's room. A nomination would keep it, and hide the pod from autoscalers."""
        residents, pod = self._nodes.residents, task.pod
        if pod and not pod.spec.node_name and not residents.is_making_room(pod):
            residents.remove(pod)
            if pod.status.nominated_node_name:
                self._gates.nominate(pod, None)  # this waits, as the next pod needs the room
        self._runs.take_back(run, task, may_return)


def _keeps_our_nomination(pod: Pod) -> bool:
    """A nomination may land after its pod was taken back, or the call to clear it may fail.

    kube-scheduler clears it itself, unless the pod may not preempt.
    """
    is_stuck = pod.is_unschedulable and pod.spec.preemption_policy == "Never"
    return is_stuck and bool(pod.status.nominated_node_name)
