"""The thread that connects a pool to a Dask cluster. Only it changes the adapter's state."""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from traceback import format_exception_only
from typing import Any, Literal, NamedTuple

import distributed
from dask.typing import Key
from dask.utils import key_split
from msgspec.structs import replace

from flowtime_client.api.assignments import Assignment, AssignReply, Event
from flowtime_client.api.pools import PoolStatus
from flowtime_client.dask.jobs import Job
from flowtime_client.dask.workers import Workers
from flowtime_client.errors import ConflictError, FlowtimeError, NotFoundError, ServiceError, quoted
from flowtime_client.limits import fit_detail
from flowtime_client.pool import Pool

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_BATCH = 256


class Attempt(NamedTuple):
    job: Job
    key: Key
    machine: str
    result: distributed.Future[Any]


class Loop:
    def __init__(self, cluster: distributed.Client, pool: Pool, workers: Workers) -> None:
        self.inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._cluster = cluster
        self._pool = pool
        self._workers = workers
        self._tag = uuid.uuid4().hex  # in the key of every Dask task that this loop makes
        self._sequence = count()
        self._jobs: dict[str, Job] = {}
        self._attempts: dict[str, Attempt] = {}  # by assignment, in the order handed out
        self._reports: list[Event] = []
        self._deliveries = ThreadPoolExecutor(thread_name_prefix="flowtime-dask-results")
        self._next_poll = 0.0
        self._stopping = False

    def run(self) -> None:
        """Work until `stop`, then leave the pool with no machine and no open workflow."""
        try:
            more = False
            while not self._stopping:
                self._take_messages(wait=not more)
                more = self._exchange()
                if time.monotonic() >= self._next_poll:
                    more |= self._poll()
            for job in list(self._jobs.values()):
                job.answer.cancel()
                self.cancel(job)
            self._deliveries.shutdown()
            self._workers.remove_all()
        finally:
            self._deliveries.shutdown(wait=False)
            for assignment in list(self._attempts):
                self._drop(assignment)

    def stop(self) -> None:
        self._stopping = True

    def start(self, job: Job) -> None:
        if not job.unfinished:
            self._deliveries.submit(job.deliver)
            return
        graph = job.graph
        if graph.resources and not self._workers.with_capacities:
            self._workers.with_capacities = True
            self._poll()
        try:
            self._pool.submit(
                graph.tasks, id=job.workflow, on_failure="cancel", priority=graph.priority
            )
        except ServiceError:
            raise
        except FlowtimeError as refusal:
            job.fail(refusal)
        else:
            self._jobs[job.workflow] = job

    def cancel(self, job: Job) -> None:
        """Cancel a job's workflow. Tasks that Flowtime counts as running may still finish."""
        if self._jobs.pop(job.workflow, None) is None:
            return
        job.release()
        still_open = set()
        with suppress(NotFoundError, ConflictError):
            self._pool.cancel(job.workflow)
        with suppress(NotFoundError):
            still_open = {each.id for each in self._pool.assignments(workflow=job.workflow)}
        for assignment, attempt in list(self._attempts.items()):
            if attempt.job is job and assignment not in still_open:
                self._drop(assignment)

    def _take_messages(self, wait: bool) -> None:
        with suppress(Empty):
            self.inbox.get(wait, timeout=max(0, self._next_poll - time.monotonic()))()
            for _ in range(_BATCH):
                self.inbox.get_nowait()()

    def _exchange(self) -> bool:
        """Report what has ended and run what is assigned. True if there is more to ask for."""
        if not (self._jobs or self._reports):
            return False
        reports, self._reports = self._reports, []
        reply = self._pool.assign(self._with_sizes(reports), limit=_BATCH)
        self._settle(reports, reply)
        self._warn_of_unmatched(reply)
        for assignment in reply.assignments:
            self._run(assignment)
        return len(reply.assignments) == _BATCH or bool(self._reports)

    def _with_sizes(self, reports: list[Event]) -> list[Event]:
        """Only Dask's scheduler knows the results' sizes. One question covers all the reports."""
        keys = {
            report.assignment: attempt.result.key
            for report in reports
            if report.type == "finished"
            and (attempt := self._attempts.get(report.assignment or ""))
        }
        sizes: dict[Key | None, int] = {}
        with suppress(KeyError):  # Dask has forgotten one, as it does when it is restarted
            sizes = self._cluster.nbytes(list(keys.values()), summary=False) if keys else {}
        return [
            replace(report, output_bytes=size)
            if (size := sizes.get(keys.get(report.assignment), -1)) >= 0
            else report
            for report in reports
        ]

    def _warn_of_unmatched(self, reply: AssignReply) -> None:
        for waiting in reply.waiting:
            job = self._jobs.get(waiting.workflow)
            if job and waiting.reason == "no_match" and not job.warned:
                job.warned, key = True, job.graph.key_of[waiting.task]
                logger.warning("%s waits for another Dask worker: %s", quoted(key), waiting.detail)

    def _settle(self, reports: list[Event], reply: AssignReply) -> None:
        for report, result in zip(reports, reply.results, strict=True):
            attempt = self._attempts.pop(report.assignment or "", None)
            if attempt is None:
                continue
            job = attempt.job
            if report.type == "failed":
                self._next_poll = 0.0  # it may have been the last attempt
            if (report.type, result.outcome) != ("finished", "applied") or (
                job.workflow not in self._jobs
            ):
                attempt.result.release()
                continue
            job.finish(attempt.key, attempt.result)
            if not job.unfinished:
                self._deliveries.submit(self._jobs.pop(job.workflow).deliver)
        for revocation in reply.revoked:
            self._drop(revocation.assignment)

    def _run(self, assignment: Assignment) -> None:
        if assignment.replaces:
            self._drop(assignment.replaces)
        job = self._jobs.get(assignment.workflow)
        worker = self._workers.by_machine.get(assignment.machine)
        if job is None or worker is None:
            raise ConflictError(
                f"workflow {quoted(assignment.workflow)} or machine {quoted(assignment.machine)} "
                f"is not the Dask adapter's: it needs the pool {quoted(self._pool.id)} to itself"
            )
        key, number = job.graph.key_of[assignment.task], next(self._sequence)
        try:
            result = self._cluster.submit(
                partial(job.graph.nodes[key]),  # wrapped, as Dask takes no task for a function
                job.inputs(key),
                key=f"{key_split(key)}-{self._tag}-{number}",
                workers=[worker.address],
                resources=job.graph.resources.get(key),  # they hold too if Dask must recompute it
                priority=-number,  # first in, first out, as Flowtime expects of a machine
            )
        except Exception as error:  # such as a task that cannot be pickled
            job.error = error
            self._reports.append(_failure(assignment.id, error))
            return
        self._attempts[assignment.id] = Attempt(job, key, assignment.machine, result)
        result.add_done_callback(lambda _: self.inbox.put(partial(self._ended, assignment.id)))

    def _ended(self, assignment: str) -> None:
        if (attempt := self._attempts.get(assignment)) is None:
            return
        if attempt.result.cancelled():
            attempt.job.error = CancelledError(f"Dask cancelled {quoted(attempt.key)}")
        elif attempt.result.status == "error":
            attempt.job.error = attempt.result.exception().with_traceback(
                attempt.result.traceback()
            )
        else:
            self._reports.append(Event("finished", assignment))
            return
        self._reports.append(_failure(assignment, attempt.job.error))

    def _drop(self, assignment: str) -> None:
        if attempt := self._attempts.pop(assignment, None):
            attempt.result.release()

    def _poll(self) -> bool:
        """Follow the cluster's workers and the pool's workflows. True if the machines changed."""
        self._next_poll = time.monotonic() + _POLL_SECONDS
        before = dict(self._workers.by_machine)
        for machine, worker in self._workers.sync().items():
            logger.warning("Dask worker %s is gone: its tasks go back to Flowtime", worker.address)
            self._recover(machine, worker.address)
        status = self._pool.status()
        if status.heartbeat_timeout or status.counts.machines < len(self._workers.by_machine):
            self._workers.heartbeat()
        if status.counts.workflows.get("running", 0) != len(self._jobs):
            self._end_stopped_jobs(status)
        return self._workers.by_machine != before

    def _recover(self, machine: str, address: str) -> None:
        lost = {name: each for name, each in self._attempts.items() if each.machine == machine}
        self._workers.unpin(address, self._tag, but={each.result.key for each in lost.values()})
        for assignment in lost:
            self._drop(assignment)

    def _end_stopped_jobs(self, status: PoolStatus) -> None:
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


def _failure(assignment: str, error: BaseException) -> Event:
    """A worker that died may be its machine's fault. Any other error is not."""
    cause: Literal["task"] | None = None if isinstance(error, distributed.KilledWorker) else "task"
    detail = fit_detail("".join(format_exception_only(error)).strip())
    return Event("failed", assignment, cause=cause, detail=detail)
