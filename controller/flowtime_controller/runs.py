"""The controller's copy of the pool's workflows: it loads them, changes them and ends them."""

import logging
import re
import time
from collections.abc import Iterator
from concurrent.futures import Executor, wait

from flowtime_client import Event, InvalidInputError, Pool
from flowtime_client.registration import is_registered, key_in
from flowtime_controller.objects import Pod
from flowtime_controller.reports import OutOfStepError, Reports
from flowtime_controller.run import Run, Task, booking_of

log = logging.getLogger(__name__)

_is_own = re.compile(r"[a-z0-9-]+:[a-z]+:.*@[0-9a-fr][0-9a-f]{7}").fullmatch  # of a workflow's id
# Airflow retries after 300 s by default, and a failed task's pod may exit with 0.
_LINGER_FACTORS = {"airflow": 4}


class Runs:
    def __init__(self, pool: Pool, reports: Reports, threads: Executor) -> None:
        self._pool, self._reports, self._threads = pool, reports, threads
        self.by_key: dict[str, Run] = {}
        self.refused: set[str] = set()  # the keys of workflows that the pool would not take
        self.orphans: list[Pod] = []  # the pods of those workflows, until they are released
        self._touched: list[tuple[Run, Task]] = []

    def load(self) -> None:
        running = self._running()
        # A submission that was given up on may land all the same, and would hold room for good.
        latest = {key_in(id): id for id in sorted(running, key=is_registered)}.values()
        for id in set(running).difference(latest):
            self._pool.cancel(id)
        # A cancelled workflow's pods come back as a new workflow, and must not count twice.
        assignments = list(self._pool.assignments())
        withdrawn = (one for one in assignments if one.state == "cancelled")
        self._reports.clear()
        self._reports.add(Event("lost", a.id) for a in withdrawn if _is_own(a.workflow))
        self._reports.send()
        runs = map(Run.loaded, self._threads.map(self._pool.workflow, latest))
        self.by_key = {run.key: run for run in runs}
        for made in assignments:
            for run, task in self.find(made.workflow, made.task):
                if run.id == made.workflow:
                    task.booking, task.expected_end = booking_of(made), made.expected_finish
        self._touched = [(run, task) for run in self.by_key.values() for task in run.tasks.values()]

    def _running(self) -> list[str]:
        running = self._pool.workflows(state="running")
        return [workflow.id for workflow in running if _is_own(workflow.id)]

    def find(self, workflow: str, task: str) -> list[tuple[Run, Task]]:
        """Look a task up by the pool's ids. The list is empty if the task is not ours."""
        run = self.by_key.get(key_in(workflow))
        return [(run, run.tasks[task])] if run and task in run.tasks else []

    def with_pods(self) -> Iterator[tuple[Run, Task, Pod]]:
        for run in self.by_key.values():
            yield from ((run, task, task.pod) for task in run.live.values() if task.pod)

    def touch(self, run: Run, task: Task) -> None:
        """Have the task looked at again before the pool is next asked for assignments."""
        self._touched.append((run, task))

    def touched(self) -> list[tuple[Run, Task]]:
        return [(run, task) for run, task in self._touched if self.by_key.get(run.key) is run]

    def clear_touched(self) -> None:
        self._touched.clear()

    def take_back(self, run: Run, task: Task, may_return: bool = False) -> None:
        self._reports.add(run.take_back(task, may_return))
        self.touch(run, task)

    def send_changes(self) -> None:
        changed = {run.key: run for run, _ in self.touched() if run.has_changes}
        sends = [self._threads.submit(self._send, run) for run in changed.values()]
        self._reports.needs_assign |= bool(sends)
        for send in wait(sends).done:
            send.result()

    def _send(self, run: Run) -> None:
        try:
            if run.submission is None:
                self._pool.add_tasks(run.id, run.take_changes())
            else:
                self._pool.submit(run.take_changes(), id=run.id, **run.submission)
                run.submission = None
        except InvalidInputError as error:
            log.warning("workflow %s is left to kube-scheduler: %s", run.key, error)
            self.refused.add(run.key)
            del self.by_key[run.key]
            self.orphans.extend([task.pod for task in run.live.values() if task.pod])
            if run.submission is None:
                self._pool.report([e for task in run.tasks.values() for e in run.take_back(task)])
                self._pool.cancel(run.id)

    def close_idle(self, linger: float) -> None:
        """End the workflows that have no pod, and will get no more."""
        for run in [run for run in self.by_key.values() if not run.live]:
            if is_registered(run.id):  # Its engine ends it.
                continue
            idle, left = time.monotonic() - run.idle_since, run.unused()
            if workflow := run.argo:
                is_over, has_failed = workflow.has_ended, workflow.status.phase != "Succeeded"
            else:
                patience = linger * _LINGER_FACTORS.get(run.engine, 1)
                is_over = run.engine == "pod" or run.is_abandoned or idle > patience
                has_failed = run.is_abandoned or any(
                    run.engine == "pod" or run.was_given_up(id) for id in left
                )
            if not is_over:
                continue
            if has_failed:
                self._pool.cancel(run.id)
            elif run.engine != "pod":
                self._reports.add(run.skip(left))
                self._reports.send()
                self._pool.add_tasks(run.id, [], open=False)
            del self.by_key[run.key]

    def audit(self) -> None:
        """Compare the pool with our copy, since it does not announce changes that others make."""
        differing = set(self._running()) ^ {run.id for run in self.by_key.values()}
        if not all(map(is_registered, differing)):  # `Adoption` follows those.
            raise OutOfStepError("its workflows are not those of the cluster")
        for made in self._pool.assignments():
            if made.state == "cancelled" and _is_own(made.workflow):  # No observer is told of it.
                raise OutOfStepError("a workflow has ended with tasks that hold room")
            tasks = self.find(made.workflow, made.task)
            if made.state == "assigned" and any(task.state == "waiting" for _, task in tasks):
                raise OutOfStepError("it has given a task to another caller")
