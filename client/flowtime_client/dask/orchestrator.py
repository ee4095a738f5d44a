"""Run Dask graphs on a `dask.distributed` cluster, each task on the worker that Flowtime picks."""

import threading
import uuid
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

import distributed
from dask.delayed import delayed

from flowtime_client.dask.graph import Graph, Runtimes
from flowtime_client.dask.jobs import Job
from flowtime_client.dask.adapter import Loop
from flowtime_client.dask.workers import (
    Bandwidth,
    Speed,
    Workers,
    declared_speed,
    measured_bandwidth,
)
from flowtime_client.errors import ConflictError, FlowtimeError, InvalidInputError, quoted
from flowtime_client.pool import Pool

__all__ = ["DaskOrchestrator", "measured_bandwidth"]

_RETRY_DELAY = 0.5
_MAX_LOSSES = 4  # as under Dask's own scheduler
_NEW_POOL = (10, 5)  # the `retry_delay` and `max_losses` that a pool starts with


class DaskOrchestrator:
    """Makes a cluster's workers the machines of a pool, and its graphs the pool's workflows.

    It needs the pool to itself, and refuses one that is in use. `take_over` instead cancels the
    pool's workflows and deletes its machines, such as those that a crashed orchestrator left.
    `speed` gives a worker's speed from its entry in `cluster.scheduler_info()`, and `bandwidth`
    the bytes a second at which it fetches inputs: pass `measured_bandwidth` for Dask's own
    estimate. Without it, moving data counts as free.
    """

    def __init__(
        self,
        cluster: distributed.Client,
        pool: Pool,
        *,
        speed: Speed = declared_speed,
        bandwidth: Bandwidth | None = None,
        take_over: bool = False,
    ) -> None:
        _claim(pool, take_over)
        _let_it_heal(pool)
        workers = Workers(cluster, pool, speed, bandwidth)
        try:
            workers.sync()
        except Exception:
            workers.remove_all()
            raise
        self._cluster = cluster
        self._loop = Loop(cluster, pool, workers)
        self._lock = threading.Lock()  # no job may slip in once the loop has ended
        self._open: dict[Future[Any], Job] = {}  # by answer, until their results are released
        self._ended: Exception | None = None
        self._thread = threading.Thread(target=self._work, name="flowtime-dask", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def submit(self, collection: Any, *, runtimes: Runtimes | None = None) -> Future[Any]:
        """Start a Dask collection, or a list or dict of them, as one workflow.

        `runtimes` gives seconds at speed 1, by task key or by task name. Flowtime learns the rest.
        Cancelling the future cancels the workflow.
        """
        whole = delayed(collection)
        return self._start(Graph(whole.__dask_graph__(), whole.key, runtimes or {}, {}))

    def get(
        self, graph: Any, keys: Any, *, runtimes: Runtimes | None = None, **options: Any
    ) -> Any:
        """A Dask scheduler: `collection.compute(scheduler=orchestrator.get)`."""
        answer = self._start(Graph(graph, keys, runtimes or {}, options))
        try:
            return answer.result()
        finally:
            answer.cancel()  # does something only after an interrupt
            del answer  # or its error's traceback would keep it, and so the caller's graph

    def close(self) -> None:
        """Cancel what is unfinished and remove the machines. The pool keeps what it has learnt."""
        self._loop.inbox.put(self._loop.stop)
        self._thread.join()

    def _start(self, graph: Graph) -> Future[Any]:
        with self._lock:
            if self._ended:
                raise self._ended
            job = Job(f"dask-{uuid.uuid4().hex}", graph, self._cluster)
            self._open[job.answer] = job
        job.answer.add_done_callback(self._answered)
        self._loop.inbox.put(partial(self._loop.start, job))
        return job.answer

    def _answered(self, answer: Future[Any]) -> None:
        if answer.cancelled():
            answer.set_running_or_notify_cancel()  # or `wait` and `as_completed` never hear of it
            self._loop.inbox.put(lambda: self._loop.cancel(self._forget(answer)))
        else:
            self._forget(answer)

    def _forget(self, answer: Future[Any]) -> Job:
        with self._lock:
            return self._open.pop(answer)

    def _work(self) -> None:
        ended: Exception = FlowtimeError("the Dask orchestrator is closed", code="closed")
        try:
            self._loop.run()
        except Exception as error:
            ended = error
        with self._lock:
            self._ended = ended
            jobs = list(self._open.values())
        for job in jobs:
            job.fail(ended)


def _let_it_heal(pool: Pool) -> None:
    """Shorten a new pool's retry delay, or a task's exception would take 30 s to reach its caller.

    Values that the user chose are kept. There is no `task_timeout`, as Dask cannot stop a task.
    """
    status = pool.status()
    chosen = (status.retry_delay, status.max_losses)
    delay, losses = (None, None) if chosen == _NEW_POOL else chosen
    pool.configure(
        retry_delay=_RETRY_DELAY if delay is None else delay,
        max_losses=losses or _MAX_LOSSES,
        rebalance=True,
    )


def _claim(pool: Pool, take_over: bool) -> None:
    status = pool.status()
    if status.clock != "wall":
        raise InvalidInputError(f"pool {quoted(pool.id)} has a manual clock; Dask needs a wall one")
    if not (status.counts.machines or status.counts.workflows.get("running")):
        return
    if not take_over:
        raise ConflictError(
            f"pool {quoted(pool.id)} has machines or running workflows: give the Dask adapter "
            "a pool of its own, or pass take_over=True to remove them",
            code="pool_in_use",
        )
    for workflow in list(pool.workflows(state="running")):
        pool.cancel(workflow.id)
    for machine in list(pool.machines()):
        pool.delete_machine(machine.id)
