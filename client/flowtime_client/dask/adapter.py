"""Runs a pool's attempts as Dask tasks. Everything here happens on the runner's thread."""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from traceback import format_exception_only
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import distributed
from dask.task_spec import GraphNode
from dask.typing import Key
from dask.utils import key_split
from distributed.sizeof import safe_sizeof

from flowtime_client.api.pools import PoolStatus
from flowtime_client.dask.jobs import Job
from flowtime_client.dask.workers import Workers
from flowtime_client.errors import ConflictError, FlowtimeError, NotFoundError, ServiceError, quoted
from flowtime_client.pool import Pool
from flowtime_client.runner import Adapter, Attempt, Runner

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


@dataclass
class Measure:
    sent_at: float = field(default_factory=time.monotonic)
    seconds: float = 0.0  # that the task's own function took
    size: int | None = None  # of its result


class DaskTask(NamedTuple):
    attempt: Attempt
    job: Job
    key: Key  # in the job's graph
    future: distributed.Future[Any]
    measure: Measure


class DaskAdapter(Adapter):
    def __init__(self, cluster: distributed.Client, pool: Pool, workers: Workers) -> None:
        self.runner = Runner(pool, self, interval=_POLL_SECONDS)
        self._cluster, self._pool, self._workers = cluster, pool, workers
        self._tag = uuid.uuid4().hex  # in the key of every Dask task that this adapter makes
        self._sequence = count()
        self._jobs: dict[str, Job] = {}  # by workflow
        self._tasks: dict[str, DaskTask] = {}  # by attempt
        self._measures = WeakValueDictionary[str, Measure]()  # those of `_tasks`, for Dask's thread
        self._topic = f"flowtime-{pool.id}"
        self._spent: list[distributed.Future[Any]] = []  # results that nothing more will read
        self._deliveries = ThreadPoolExecutor(thread_name_prefix="flowtime-dask-results")

    def run(self) -> None:
        """Work until `close`, then leave the pool with no machine and no running workflow."""
        try:
            self._cluster.subscribe_topic(self._topic, self._on_measure)
            self.runner.run()
            self._cancel_jobs()  # any that were submitted while it closed
            self._deliveries.shutdown()
            self._workers.remove_all()
        finally:
            self._deliveries.shutdown(wait=False)
            self._release_spent()
            while self._tasks:
                self._tasks.popitem()[1].future.release()
            if self._cluster.status == "running":
                self._cluster.unsubscribe_topic(self._topic)

    def close(self) -> None:
        self._cancel_jobs()
        self.runner.close()

    def submit(self, job: Job) -> None:
        if not job.unfinished:
            self._deliveries.submit(job.deliver)
            return
        graph = job.graph
        if graph.resources and not self._workers.with_capacities:
            self._workers.with_capacities = True
            self.poll()
        try:
            self._pool.submit(
                job.sizes.first_tasks(),
                id=job.workflow,
                on_failure="cancel",
                priority=graph.priority,
            )
        except ServiceError:
            raise
        except FlowtimeError as refusal:
            job.fail(refusal)
        else:
            self._jobs[job.workflow] = job

    def cancel(self, job: Job) -> None:
        if self._jobs.pop(job.workflow, None) is None:
            return
        job.release()
        with suppress(NotFoundError, ConflictError):
            self._pool.cancel(job.workflow)
        for task in [task for task in self._tasks.values() if task.job is job]:
            self.runner.stop(task.attempt.id, "workflow_cancelled")

    def start(self, attempt: Attempt) -> None:
        assignment = attempt.assignment
        job = self._jobs.get(assignment.workflow)
        worker = self._workers.by_machine.get(assignment.machine)
        if job is None or worker is None:
            raise ConflictError(
                f"workflow {quoted(assignment.workflow)} or machine {quoted(assignment.machine)} "
                f"is not the Dask adapter's: it needs the pool {quoted(self._pool.id)} to itself"
            )
        key, number = job.graph.key_of[assignment.task], next(self._sequence)
        self._measures[attempt.id] = measure = Measure()
        try:
            future = self._cluster.submit(
                _measured(job.graph.nodes[key], self._topic, attempt.id),
                job.inputs(key),
                key=f"{key_split(key)}-{self._tag}-{number}",
                workers=[worker.address],
                resources=job.graph.resources.get(key),  # for when Dask must recompute the result
                priority=-number,  # first in, first out, as Flowtime expects of a machine
            )
        except Exception as error:  # such as a task that cannot be pickled
            _report_failure(attempt, job, error)
            return
        self._tasks[attempt.id] = DaskTask(attempt, job, key, future, measure)
        future.add_done_callback(lambda _: self.runner.call(partial(self._on_done, attempt.id)))

    def stop(self, attempt: Attempt) -> None:
        """Dask drops a queued task. It cannot interrupt a running one, and does not say when a
        released one ends, so the attempt is reported at once."""
        if task := self._tasks.pop(attempt.id, None):
            task.future.release()
        attempt.report("lost")

    def ended(self, attempt: Attempt, outcome: str) -> None:
        end = attempt.end.type if attempt.end else None
        if end == "failed":
            self.runner.call(self.poll)  # the workflow may have failed with it
        if (task := self._tasks.pop(attempt.id, None)) is None:
            return
        job = task.job
        if (end, outcome) != ("finished", "applied") or job.workflow not in self._jobs:
            task.future.release()
            return
        if spent := job.finish(task.key, task.future):
            # Dask's client waits 10 ms after each message, so the next tasks are sent first.
            if not self._spent:
                self.runner.call(self._release_spent)
            self._spent += spent
        if not job.unfinished:
            self._deliveries.submit(self._jobs.pop(job.workflow).deliver)

    def poll(self) -> bool:
        """Follow the cluster's workers and the pool's workflows."""
        for machine, worker in self._workers.sync().items():
            logger.warning("Dask worker %s is gone: its tasks go back to Flowtime", worker.address)
            lost = [t for t in self._tasks.values() if t.attempt.assignment.machine == machine]
            self._workers.unpin(worker.address, self._tag, {task.future.key for task in lost})
            for task in lost:
                self.runner.stop(task.attempt.id, "machine_deleted")
        status = self._pool.status()
        if status.heartbeat_timeout or status.counts.machines < len(self._workers.by_machine):
            self._workers.heartbeat()
        if status.counts.workflows.get("running", 0) != len(self._jobs):
            self._fail_ended_jobs(status)
        for waiting in self.runner.waiting:
            job = self._jobs.get(waiting.workflow)
            if job and waiting.reason == "no_match" and not job.warned:
                job.warned, key = True, job.graph.key_of[waiting.task]
                logger.warning("%s waits for another Dask worker: %s", quoted(key), waiting.detail)
        return bool(self._jobs)

    def _on_done(self, attempt_id: str) -> None:
        if (task := self._tasks.get(attempt_id)) is None:
            return
        if task.future.cancelled():
            error = CancelledError(f"Dask cancelled {quoted(task.key)}")
            _report_failure(task.attempt, task.job, error)
        elif task.future.status == "error":
            error = task.future.exception().with_traceback(task.future.traceback())
            _report_failure(task.attempt, task.job, error)
        else:
            self._report_finish(task)

    def _on_measure(self, event: tuple[float, tuple[str, float, int]]) -> None:
        """Dask calls this on its own thread, before it tells of the task's end."""
        attempt_id, seconds, size = event[1]
        if measure := self._measures.get(attempt_id):
            measure.seconds, measure.size = seconds, size

    def _report_finish(self, task: DaskTask) -> None:
        measure, job = task.measure, task.job
        if measure.size is not None and (changes := job.sizes.learn(task.key, measure.size)):
            with suppress(NotFoundError, ConflictError):  # the workflow has ended
                self._pool.add_tasks(job.workflow, changes)
        # An input may have come faster than expected, or been there already as a copy.
        fetch = task.attempt.assignment.fetch
        fetch = min(fetch, max(0.0, time.monotonic() - measure.sent_at - measure.seconds))
        task.attempt.report("finished", output_bytes=measure.size, fetch=fetch)

    def _release_spent(self) -> None:
        while self._spent:
            self._spent.pop().release()

    def _cancel_jobs(self) -> None:
        for job in list(self._jobs.values()):
            job.answer.cancel()
            self.cancel(job)

    def _fail_ended_jobs(self, status: PoolStatus) -> None:
        """Give the callers an error for each workflow that failed or was cancelled in Flowtime."""
        for job in list(self._jobs.values()):
            try:
                workflow = self._pool.workflow(job.workflow)
                state, tasks = workflow.state, workflow.tasks
            except NotFoundError:  # it ended, in a pool with a short retention
                state, tasks = "failed", []
            for task in tasks:
                allowed = task.max_attempts or status.max_attempts
                if task.state == "failed" and task.failures < allowed:
                    key = quoted(job.graph.key_of[task.id])
                    detail = f"{status.max_losses} workers died while they ran {key}"
                    job.error = FlowtimeError(detail, code="killed_workers")
            if state != "running":
                cancelled = CancelledError(f"workflow {job.workflow} was cancelled in Flowtime")
                job.fail(job.error if state == "failed" and job.error else cancelled)
                self.cancel(job)


def _measured(node: GraphNode, topic: str, attempt_id: str) -> Callable[[Any], Any]:
    """A nested function is pickled by value, so the workers need no Flowtime installed."""

    def run(inputs: Any) -> Any:
        began = time.perf_counter()
        result = node(inputs)
        seconds = time.perf_counter() - began
        distributed.get_worker().log_event(topic, (attempt_id, seconds, safe_sizeof(result, 0)))
        return result

    return run


def _report_failure(attempt: Attempt, job: Job, error: BaseException) -> None:
    """A worker that died may be its machine's fault. Any other error is not."""
    job.error = error
    cause = None if isinstance(error, distributed.KilledWorker) else "task"
    attempt.report("failed", cause=cause, detail="".join(format_exception_only(error)).strip())
