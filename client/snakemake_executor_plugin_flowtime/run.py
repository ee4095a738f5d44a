"""One Snakemake run as a Flowtime workflow.

Snakemake's thread sends a `Round` with `send`, and hears `News` back. The rest runs on the runner's
thread. A job goes through these steps:

1. Snakemake finds it ready, and sends an `Order`. Its task is unpaused.
2. Flowtime assigns the task, and the order's command runs on a worker.
3. The command exits, and Snakemake hears of that. The task still holds its room.
4. Snakemake checks the output, and sends a `Verdict` with the orders of the job's children.
5. Flowtime gets the report, and so can give the room to one of those children.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from flowtime_client.api.assignments import MAX_REPORTS, Assignment, Event
from flowtime_client.commands import Command, CommandAdapter, Outcome, Site
from flowtime_client.errors import FlowtimeError
from flowtime_client.runner import Attempt
from snakemake_executor_plugin_flowtime.booking import Amounts, fit, special
from snakemake_executor_plugin_flowtime.graph import Changes

_TASKS_PER_REQUEST = 2000
# This is for a task that an operator unpaused before Snakemake had found its job ready.
_NOT_READY = {"type": "failed", "cause": "task", "detail": "its job is not ready", "pause": True}

Verdict = Literal["finished", "again", "failed"]


class Order(NamedTuple):
    command: Command  # the cores that it may use are added as its last word
    request: Amounts
    priority: float


class News(NamedTuple):
    task: str
    # `cramped` ran out of memory and can be booked more. `given_up` has failed for good in
    # Flowtime. `withdrawn` was waiting when the run was halted.
    kind: Literal["finished", "failed", "cramped", "given_up", "withdrawn"]
    detail: str = ""


@dataclass
class Round:
    changes: Changes
    orders: dict[str, Order] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    is_halted: bool = False


class _Started(NamedTuple):
    attempt_id: str
    order: Order


class _Exit(NamedTuple):
    attempt: Attempt
    outcome: Outcome
    at: float


class Run(CommandAdapter):
    def __init__(
        self, site: Site, workflow: str, tell: Callable[[News], None], warn: Callable[[str], None]
    ) -> None:
        super().__init__(site, workflow)
        self._tell, self._warn = tell, warn
        self._capacities = self._read_capacities()
        self._waiting: dict[str, Order] = {}
        self._started: dict[str, _Started] = {}
        self._successors: dict[str, Attempt] = {}  # which wait for a revoked command to stop
        self._exits: dict[str, _Exit] = {}  # which await their verdicts
        self._reports: dict[str, dict[str, Any]] = {}  # until Flowtime has applied them
        self._offered: dict[str, Amounts] = {}  # the waiting tasks that are unpaused
        self._bookings: dict[str, Amounts] = {}  # of the waiting tasks
        self._raised: dict[str, tuple[float, float]] = {}  # memory that was too little, and more
        self._warnings: set[str] = set()
        self._is_halted = self._has_lost = self._will_offer = False

    def send(self, round: Round) -> None:
        self.runner.call(partial(self.apply, round))

    def end(self, unfinished: list[str]) -> None:
        """End the workflow as finished or failed, without these tasks, and then end `run`."""
        self.send(Round(Changes(ends=dict.fromkeys(unfinished, "skipped"), is_last=True)))
        self.runner.call(self.runner.close)

    def run(self) -> None:
        super().run()
        self._find_given_up()
        workflow = self.site.pool.workflow(self.workflow)
        if workflow.state == "cancelled" or self._waiting:
            why = f": {lapse}" if (lapse := self.lapse(workflow)) else ""
            raise FlowtimeError(f"workflow {self.workflow} is {workflow.state} in Flowtime{why}")

    def apply(self, round: Round) -> None:
        self._change(round.changes)
        self._is_halted = round.is_halted
        for task, verdict in round.verdicts.items():
            self._judge(task, verdict)
        self._waiting |= round.orders
        self._offer()

    def command(self, assignment: Assignment) -> Command:
        task = assignment.task
        order = self._waiting.pop(task)
        self._started[task] = _Started(assignment.id, order)
        cores = max(int(self._bookings.pop(task)["cpu"]), 1)
        self._offered.pop(task, None)
        if self._waiting.keys() - self._offered.keys():  # they may have waited for this one
            self._offer_soon()
        return order.command._replace(line=[*order.command.line, str(cores)])

    def start(self, attempt: Attempt) -> None:
        """A task whose worker has gone may be assigned again at any of the steps."""
        task = attempt.assignment.task
        if task in self._started:  # its command has yet to stop
            self._successors[task] = attempt
        elif task in self._exits:
            self._exits[task] = self._exits[task]._replace(attempt=attempt)
        elif task in self._offered:
            super().start(attempt)
        else:
            attempt.report(**self._reports.get(task, _NOT_READY))

    def command_exited(self, attempt: Attempt, outcome: Outcome) -> None:
        if outcome.state == "lost":
            attempt.report("lost")
            return
        task = attempt.assignment.task
        order = self._started.pop(task).order
        self._exits[task] = _Exit(attempt, outcome, outcome.ended_at or self.now())
        is_cramped = outcome.cause == "out_of_memory" and self._raise(attempt, order, outcome)
        self._tell(News(task, "cramped" if is_cramped else outcome.state, outcome.detail))

    def command_ended(self, assignment: Assignment, outcome: Outcome) -> None:
        task = assignment.task
        if outcome.state == "lost":
            self._has_lost = True
        else:
            self._reports.pop(task, None)
        if task in self._started and self._started[task].attempt_id == assignment.id:
            order = self._waiting[task] = self._started.pop(task).order
            self._offered[task] = self._bookings[task] = self._booking(task, order)
            if outcome.detail not in ("closed", "workflow_cancelled"):
                self._warn(f"Job {task} was interrupted, and waits again: {outcome.detail}.")
            if (successor := self._successors.pop(task, None)) and not successor.stop_reason:
                self.start(successor)
        if task in self._waiting:
            self._offer_soon()

    def poll(self) -> bool:
        super().poll()
        if self._has_lost:
            self._has_lost = False
            self._find_given_up()
        if (capacities := self._read_capacities()) != self._capacities:
            self._capacities = capacities
            self._bookings.clear()
            self._offer()
        for waiting in self.runner.waiting:
            if waiting.reason == "no_machine":
                self._warn_once("Waiting for a Dask worker.")
            elif waiting.reason == "no_match" and waiting.task in self._offered:
                self._warn_once(f"Waiting for a worker that can run a job: {waiting.detail}.")
        return True

    def _change(self, changes: Changes) -> None:
        for task in changes.tasks:
            if "resources" in task:
                task["resources"] = fit(task["resources"], self._capacities)
        self._add(changes.tasks)
        ends = [Event(how, workflow=self.workflow, task=id) for id, how in changes.ends.items()]
        for first in range(0, len(ends), MAX_REPORTS):
            self.site.pool.report(ends[first : first + MAX_REPORTS])
        if changes.is_last:
            self.add_tasks(open=False)

    def _add(self, tasks: list[dict[str, Any]]) -> None:
        for first in range(0, len(tasks), _TASKS_PER_REQUEST):
            self.add_tasks(tasks[first : first + _TASKS_PER_REQUEST])

    def _judge(self, task: str, verdict: Verdict) -> None:
        if task not in self._exits:  # Flowtime gave it up
            return
        attempt, outcome, at = self._exits.pop(task)
        report: dict[str, Any] = {"type": "finished", "used": outcome.used or None}
        if verdict != "finished":
            report |= {
                "type": "failed",
                "cause": outcome.cause or "task",
                "detail": outcome.detail or "Snakemake did not accept its output",
                "pause": verdict == "again",
            }
        self._reports[task] = report
        attempt.report(**report, occurred_at=at)

    def _offer_soon(self) -> None:
        """Wait until the reply in hand has been acted on, as it may assign more of the tasks."""
        if not self._will_offer:
            self._will_offer = True
            self.runner.call(self._offer)

    def _offer(self) -> None:
        """Unpause the waiting tasks that may start now, and pause the others."""
        self._will_offer = False
        busy = {attempt.assignment.task for attempt in self.runner.attempts.values()}
        waiting = {task: order for task, order in self._waiting.items() if task not in busy}
        for task in waiting.keys() - self._bookings.keys():
            self._bookings[task] = self._booking(task, waiting[task])
        offered = {} if self._is_halted else self._first_by_priority(waiting)
        self._add(
            [{"id": task, "paused": True} for task in self._offered.keys() - offered.keys()]
            + [
                {"id": task, "paused": False, "resources": booking}
                for task, booking in offered.items()
                if booking != self._offered.get(task)
            ]
        )
        self._offered = offered
        if self._is_halted:
            for task in waiting:
                self._drop(News(task, "withdrawn"))

    def _first_by_priority(self, waiting: Mapping[str, Order]) -> dict[str, Amounts]:
        """Flowtime's tasks have no priority, so a job stays paused while a higher one waits.

        A job that may be waiting for a GPU or the like keeps back only the jobs that need one too.
        """
        needs = {task: special(self._bookings[task]) for task in waiting}
        highest: dict[frozenset[str], float] = {}
        for task, order in waiting.items():
            highest[needs[task]] = max(order.priority, highest.get(needs[task], order.priority))
        return {
            task: self._bookings[task]
            for task, order in waiting.items()
            if all(order.priority >= top for names, top in highest.items() if names <= needs[task])
        }

    def _booking(self, task: str, order: Order) -> Amounts:
        memory = order.request["memory"]
        too_little, more = self._raised.get(task, (-1, 0))
        booking = fit(
            {**order.request, "memory": more if memory <= too_little else memory}, self._capacities
        )
        if booking["memory"] < memory:
            self._warn_once(
                f"A job asks for more memory than any worker has, and gets all of one's "
                f"{booking['memory'] / 1e6:,.0f} MB."
            )
        return booking

    def _raise(self, attempt: Attempt, order: Order, outcome: Outcome) -> bool:
        """Book more for a job that ran out of memory, and say whether that could be enough."""
        assignment, peak = attempt.assignment, outcome.used.get("memory", 0)
        booked = assignment.resources.get("memory", 0)
        if booked < assignment.requested.get("memory", 0):  # `sizing` had booked less
            return True
        wanted = {**order.request, "memory": max(2 * booked, 1.25 * peak)}
        more = fit(wanted, self._capacities)["memory"]
        self._raised[assignment.task] = (order.request["memory"], more)
        return more > max(booked, peak)

    def _find_given_up(self) -> None:
        """A task that loses its machine too often, or times out, fails without a report."""
        if not self._waiting:
            return
        for task in self.site.pool.workflow(self.workflow).tasks:
            if task.state == "failed" and task.id in self._waiting:
                self._drop(News(task.id, "given_up", "it lost its worker or timed out too often"))

    def _drop(self, news: News) -> None:
        for tasks in (self._waiting, self._offered, self._bookings):
            tasks.pop(news.task, None)
        self._tell(news)

    def _read_capacities(self) -> list[Amounts]:
        workers = self.site.workers.by_machine.values()
        distinct = {tuple(worker.capacity.items()) for worker in workers if worker.capacity}
        return [dict(capacity) for capacity in sorted(distinct)]

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._warn(text)
