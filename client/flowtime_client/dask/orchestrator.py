"""The caller's side of the Dask adapter: it takes graphs, and returns futures of their results."""

import threading
import uuid
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

import distributed
from dask.delayed import delayed

from flowtime_client.dask.adapter import DaskAdapter
from flowtime_client.dask.graph import Graph, Runtimes
from flowtime_client.dask.jobs import Job
from flowtime_client.dask.result_sizes import SeenSizes
from flowtime_client.dask.workers import (
    Bandwidth,
    Speed,
    Workers,
    declared_speed,
    measured_bandwidth,
)
from flowtime_client.errors import ConflictError, FlowtimeError, InvalidInputError, quoted
from flowtime_client.pool import Pool

_RETRY_DELAY = 0.5
_MAX_LOSSES = 4  # as under Dask's own scheduler
_NEW_POOL = (10, 5)  # the `retry_delay` and `max_losses` that a pool starts with
_RUNTIME = 0.5  # as Dask's own scheduler guesses
_NEW_POOL_RUNTIME = 60


class DaskOrchestrator:
    """Makes a cluster's workers the machines of a pool, and its graphs the pool's workflows.

    It needs the pool to itself, and refuses one that is in use. `take_over` instead cancels the
    pool's workflows and deletes its machines, such as those that a crashed orchestrator left.
    `speed` gives a worker's speed from its entry in `cluster.scheduler_info()`, and `bandwidth`
    the bytes a second at which it fetches inputs. With None, moving data counts as free.
    """

    def __init__(
        self,
        cluster: distributed.Client,
        pool: Pool,
        *,
        speed: Speed = declared_speed,
        bandwidth: Bandwidth | None = measured_bandwidth,
        take_over: bool = False,
    ) -> None:
        _claim(pool, take_over)
        _configure(pool)
        workers = Workers(cluster, pool, speed, bandwidth)
        try:
            workers.sync()
        except Exception:
            workers.remove_all()
            raise
        self._cluster = cluster
        self._seen = SeenSizes()
        self._adapter = DaskAdapter(cluster, pool, workers)
        self._lock = threading.Lock()  # keeps a job from being added after the runner has ended
        self._open_jobs: dict[Future[Any], Job] = {}  # by the future that the caller has
        self._end_error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="flowtime-dask", daemon=True)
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
            answer.cancel()  # this has an effect only after an interrupt
            del answer  # an error's traceback would otherwise keep the caller's graph alive

    def close(self) -> None:
        """Cancel what is unfinished and remove the machines. The pool keeps what it has learnt."""
        self._adapter.runner.call(self._adapter.close)
        self._thread.join()

    def _start(self, graph: Graph) -> Future[Any]:
        with self._lock:
            if self._end_error:
                raise self._end_error
            job = Job(f"dask-{uuid.uuid4().hex}", graph, self._cluster, self._seen)
            self._open_jobs[job.answer] = job
        job.answer.add_done_callback(self._on_answer)
        self._adapter.runner.call(partial(self._adapter.submit, job))
        return job.answer

    def _on_answer(self, answer: Future[Any]) -> None:
        if answer.cancelled():
            answer.set_running_or_notify_cancel()  # this wakes `wait` and `as_completed`
            self._adapter.runner.call(lambda: self._adapter.cancel(self._forget(answer)))
        else:
            self._forget(answer)

    def _forget(self, answer: Future[Any]) -> Job:
        with self._lock:
            return self._open_jobs.pop(answer)

    def _run(self) -> None:
        ended: Exception = FlowtimeError("the Dask orchestrator is closed", code="closed")
        try:
            self._adapter.run()
        except Exception as error:
            ended = error
        with self._lock:
            self._end_error = ended
            jobs = list(self._open_jobs.values())
        for job in jobs:
            job.fail(ended)


def _configure(pool: Pool) -> None:
    """Shorten a new pool's retry delay, or a task's exception would take 30 s to reach its caller.

    Shorten its `default_runtime` too, or the first graph would wait behind every later one.
    Values that the user chose are kept. There is no `task_timeout`, as Dask cannot stop a task.
    """
    status = pool.status()
    chosen = (status.retry_delay, status.max_losses)
    guess = status.default_runtime
    delay, losses = (None, None) if chosen == _NEW_POOL else chosen
    pool.configure(
        retry_delay=_RETRY_DELAY if delay is None else delay,
        max_losses=losses or _MAX_LOSSES,
        rebalance=True,
        default_runtime=_RUNTIME if guess == _NEW_POOL_RUNTIME else guess,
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
