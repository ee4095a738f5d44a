"""Runs one workflow's attempts as commands on Dask workers."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import distributed
import msgspec

from flowtime_client.api.assignments import Assignment
from flowtime_client.api.workflows import SubmitReply, TaskSpec, WorkflowSize, WorkflowStatus
from flowtime_client.commands import on_worker
from flowtime_client.commands.command import Command, Outcome
from flowtime_client.commands.site import CLUSTER_LABEL, Site
from flowtime_client.errors import ConflictError, NotFoundError
from flowtime_client.runner import Adapter, Attempt, Runner

cloudpickle.register_pickle_by_value(on_worker)

_LEASE_SECONDS = 30.0
_SUSPENDED_SECONDS = 3600.0  # the lease after Ctrl-Z, which must still end if the run is killed
_ASK_SECONDS = 0.25  # room that another run leaves is idle until this one asks
_STOP_SECONDS = 10.0  # for a worker to say that a command has stopped

Task = TaskSpec | Mapping[str, Any]


class _Running(NamedTuple):
    attempt: Attempt
    address: str
    future: distributed.Future[Any]
    began: float  # on the pool's clock


class CommandAdapter(Adapter):
    """An engine subclasses this, gives each task's `command`, and calls `submit` and `run`.

    The `command` methods and `poll` are called on the runner's thread, and must not block.
    """

    def __init__(self, site: Site, workflow: str) -> None:
        self.site, self.workflow = site, workflow
        self.runner = Runner(site.pool, self, workflow=workflow, interval=_ASK_SECONDS)
        self._submitted: set[str] = set()
        self._running: dict[str, _Running] = {}  # by attempt
        self._outcomes: dict[str, Outcome] = {}  # by attempt, until Flowtime has taken them
        # A thread is made only when all others are busy, and a stop must not wait for another.
        self._waiters = ThreadPoolExecutor(1024, thread_name_prefix="flowtime-commands")
        self._clock_offset = site.pool.status().now - time.time()
        self._polled_at = self._resumed_at = self.now()
        self._silence = 0.0  # the longest between two polls, since the workflow last had work
        self._lease, self._must_suspend = _LEASE_SECONDS, False

    @abstractmethod
    def command(self, assignment: Assignment) -> Command | None:
        """The task's command. With None, you run the attempt yourself, and report its end."""

    def command_exited(self, attempt: Attempt, outcome: Outcome) -> None:
        """Report the command's end. Its room stays booked for as long as a subclass delays that."""
        fields: dict[str, Any] = {"used": outcome.used or None, "occurred_at": outcome.ended_at}
        if outcome.state == "failed":
            fields |= {"cause": outcome.cause, "detail": outcome.detail}
        attempt.report(outcome.state, **fields)

    def command_ended(self, assignment: Assignment, outcome: Outcome) -> None:
        """Flowtime has taken the attempt's final report, and none of its children has started."""

    def submit(self, tasks: Iterable[Task], **options: Any) -> SubmitReply:
        """Submit the workflow, with the options of `Pool.submit`."""
        options["lease"] = self._lease = options.get("lease") or _LEASE_SECONDS
        return self.site.pool.submit(map(self._for_site, tasks), id=self.workflow, **options)

    def add_tasks(self, tasks: Iterable[Task] = (), *, open: bool = True) -> WorkflowSize:
        """Like `Pool.add_tasks`. Any thread may call it."""
        size = self.site.pool.add_tasks(self.workflow, map(self._for_site, tasks), open=open)
        self.runner.call()
        return size

    def run(self) -> None:
        """Work until the workflow has ended or `cancel` is called, and no command runs."""
        try:
            self.runner.run()
        finally:
            self._note_silence()
            for attempt_id in list(self._running):
                self._release(attempt_id)
            self._waiters.shutdown()

    def cancel(self) -> None:
        """Stop every command and cancel the workflow, from any thread or a signal handler."""
        self.runner.call(self._cancel)

    @contextmanager
    def suspendable(self) -> Iterator[None]:
        """Let the workflow outlast Ctrl-Z. Its commands go on meanwhile, and keep their room."""
        if threading.current_thread() is not threading.main_thread():  # which alone gets signals
            yield
            return

        def on_signal(number: int, _: object) -> None:
            self._must_suspend = number == signal.SIGTSTP  # `fg` may come before it has stopped
            self.runner.call(self._suspend)

        before = {one: signal.signal(one, on_signal) for one in (signal.SIGTSTP, signal.SIGCONT)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def lapse(self, workflow: WorkflowStatus) -> str | None:
        """Say so if the workflow was cancelled because this run fell silent."""
        is_silent = workflow.lease is not None and self._silence > workflow.lease
        if workflow.state != "cancelled" or workflow.ended_by or not is_silent:
            return None
        return (
            f"the run was suspended or cut off for {self._silence:,.0f} s, "
            f"and so its lease of {workflow.lease:g} s ran out"
        )

    def now(self) -> float:
        """The time on the pool's clock."""
        return time.time() + self._clock_offset

    def start(self, attempt: Attempt) -> None:
        self._silence = 0.0
        assignment, workers = attempt.assignment, self.site.workers
        if assignment.machine not in workers.by_machine:  # another run has registered it
            workers.sync()
        if (worker := workers.by_machine.get(assignment.machine)) is None:
            workers.delete(assignment.machine)
            attempt.report("lost")
            return
        attempt.report("started")
        if (command := self.command(assignment)) is None:
            return
        line = command.line
        job = partial(
            on_worker.run_command,
            ["/bin/sh", "-c", line] if isinstance(line, str) else list(map(str, line)),
            os.path.abspath(command.log),
            os.path.abspath(command.cwd or os.curdir),
            dict(command.env),
            assignment.resources.get("memory", 0.0),
            command.memory_limit,
            (worker.capacity or {}).get("memory") or sys.maxsize,
        )
        key = f"command-{uuid.uuid4().hex}"
        future = self.site.cluster.submit(_by_value(job), key=key, workers=[worker.address])
        self._running[attempt.id] = running = _Running(attempt, worker.address, future, self.now())
        future.add_done_callback(lambda _: self.runner.call(partial(self._on_done, running)))

    def stop(self, attempt: Attempt) -> None:
        if attempt.id in self._running:
            self._release(attempt.id)
        else:
            attempt.report("lost")

    def ended(self, attempt: Attempt, outcome: str) -> None:
        assert attempt.end
        state: Any = attempt.end.type if outcome == "applied" else "lost"
        result = self._outcomes.pop(attempt.id, None)
        if result is None or result.state != state:
            result = Outcome(state, detail=attempt.stop_reason or attempt.end.detail or "")
        self.command_ended(attempt.assignment, result)

    def poll(self) -> bool:
        self._note_silence()
        workers = self.site.workers
        workers.follow()
        for running in list(self._running.values()):
            if running.attempt.assignment.machine not in workers.by_machine:
                self.runner.stop(running.attempt.id, "machine_deleted")
        return True

    def _for_site(self, task: Task) -> dict[str, Any]:
        """Keep a task to this cluster's workers, and give it a core unless it says otherwise."""
        fields = dict(msgspec.to_builtins(task) if isinstance(task, TaskSpec) else task)
        is_new = fields["id"] not in self._submitted
        self._submitted.add(fields["id"])
        if fields.get("noop"):
            return fields
        if is_new or "requires" in fields:
            fields["requires"] = {
                **fields.get("requires", {}),
                CLUSTER_LABEL: self.site.workers.label,
            }
        if is_new or "resources" in fields:
            fields["resources"] = {"cpu": 1, **fields.get("resources", {})}
        return fields

    def _note_silence(self) -> None:
        now = self.now()
        self._silence, self._polled_at = max(self._silence, now - self._polled_at), now

    def _suspend(self) -> None:
        if not self._must_suspend:
            return
        change = partial(self.site.pool.change_workflow, self.workflow)
        with suppress(NotFoundError, ConflictError):  # it has ended
            change(lease=max(self._lease, _SUSPENDED_SECONDS))
        if self._must_suspend:
            self._must_suspend = False
            signal.raise_signal(signal.SIGSTOP)  # this returns after `fg` or `bg`
        self._resumed_at = self.now()
        with suppress(NotFoundError, ConflictError):
            change(lease=self._lease)
            self._polled_at = self._resumed_at

    def _cancel(self) -> None:
        self._silence, self._polled_at = 0.0, self.now()
        self.runner.close()
        for attempt_id in list(self.runner.attempts):  # first, in case the service is away
            self.runner.stop(attempt_id, "workflow_cancelled")
        with suppress(NotFoundError, ConflictError):
            self.site.pool.cancel(self.workflow)

    def _on_done(self, running: _Running) -> None:
        if running.attempt.id in self._running:
            self._waiters.submit(self._fetch, running)

    def _fetch(self, running: _Running) -> None:
        """Get a result off the runner's thread, as that blocks if its worker has just died."""
        try:
            outcome = Outcome(**running.future.result())
        except (distributed.KilledWorker, distributed.CancelledError):
            outcome = Outcome("lost", detail="Dask lost it")
        except Exception as error:
            outcome = Outcome("failed", detail=f"its worker could not run it: {error!r}")
        self.runner.call(partial(self._report, running, outcome))

    def _report(self, running: _Running, outcome: Outcome) -> None:
        attempt = running.attempt
        if self._running.pop(attempt.id, None) is None:
            return
        running.future.release()
        if running.began < self._resumed_at:  # the time of a suspension must not be learnt
            outcome = outcome._replace(ended_at=running.began + outcome.seconds)
        self._outcomes[attempt.id] = outcome
        self.command_exited(attempt, outcome)

    def _release(self, attempt_id: str) -> None:
        """The worker stops a command whose future is released. Its room is free only after that."""
        running = self._running.pop(attempt_id)
        running.future.release()
        self._waiters.submit(self._confirm_stop, running)

    def _confirm_stop(self, running: _Running) -> None:
        cluster, key = self.site.cluster, running.future.key
        ask = partial(cluster.run, on_worker.wait_for_end, key=key, workers=[running.address])
        if running.attempt.assignment.machine in self.site.workers.by_machine:
            with suppress(Exception):  # the worker or the scheduler is gone, which stops it too
                cluster.sync(ask, callback_timeout=_STOP_SECONDS)
        running.attempt.report("lost")


def _by_value(job: Callable[[], Any]) -> Callable[[], Any]:
    """Dask turns to cloudpickle, which sends `on_worker` by value, only for a nested function."""
    return lambda: job()
