"""A simulated cluster and its orchestrator. It plays a trace against any `Scheduler`.

It knows the true runtimes, runs each machine's tasks first in, first out, and asks for assignments
after each arrival, report and machine change. A task with no runtime in its file takes no time.
A task first fetches the bytes of its parents that ran elsewhere, and then runs.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from flowtime_core.commands.reports import Report
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.amounts import Requests, read_requests
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.fleet import Fleet
from flowtime_formats.traces.arrivals import Trace
from flowtime_formats.traces.roster import Change, Roster
from flowtime_simulator.bookings import Effect, effect_of
from flowtime_simulator.departures import Departures
from flowtime_simulator.disturbances import CALM, FAILS_WITHIN, Defect, Disturbances
from flowtime_simulator.results import Cause, Result, Span, lower_bound_of_finished

if TYPE_CHECKING:
    from flowtime_client.api.assignments import Assignment as ApiAssignment

ASSIGNMENTS_PER_CALL = 256

# At one instant, tasks end (one by one, as listed), then machines change, then workflows arrive.
_TASK_ENDS, _MACHINE_CHANGES, _WORKFLOW_ARRIVES, _ALARM = range(4)


class Reply(Struct, frozen=True):
    assignments: "Sequence[Assignment | ApiAssignment]"
    revoked: Sequence[str]  # assignments' ids
    ask_again_at: float | None = None  # when a backoff or a timeout is due


class Scheduler(Protocol):
    """An empty pool on a manual clock. `at` is the time of the call."""

    def put_machine(self, at: float, machine: MachineSpec, state: MachineState) -> None: ...

    def submit(self, at: float, id: str, workflow: WorkflowSpec) -> None: ...

    def assign(self, at: float, reports: Sequence[Report], limit: int) -> Reply: ...

    def running(self) -> Iterable[str]:
        """List the ids of the workflows that have not ended."""

    def finished_at(self, id: str) -> float | None:
        """Say when a workflow finished. With conditions or `noop` tasks, only the pool knows."""


class _Host:
    def __init__(self, spec: MachineSpec, defect: Defect | None) -> None:
        self.spec, self.defect = spec, defect
        self.running: dict[str, _Job] = {}
        self.queue: deque[_Job] = deque()
        self.state: MachineState = "down"  # as the scheduler was told
        self.planned: MachineState = "down"  # as the trace has it
        self.is_lost = False
        self.changes: list[Change] = []


class _Job(Struct, frozen=True):
    id: str
    host: _Host
    workflow: int
    task: int
    attempt: int
    booking: Requests
    effect: Effect


class Orchestrator:
    def __init__(
        self,
        trace: Trace,
        fleet: Sequence[MachineSpec],
        scheduler: Scheduler,
        disturbances: Disturbances = CALM,
        *,
        keep_spans: bool = False,
        on_arrival: Callable[[], object] = lambda: None,
    ) -> None:
        if not trace or not fleet:
            raise InvalidInputError("a run needs at least one workflow and one machine")
        self._trace, self._fleet = trace, fleet
        self._scheduler, self._disturbances = scheduler, disturbances
        self._keep_spans, self._on_arrival = keep_spans, on_arrival
        defects = disturbances.defects(len(fleet))
        self._is_calm = not (defects or disturbances.failure_rate)
        self._hosts = {m.id: _Host(m, defects.get(n)) for n, m in enumerate(fleet)}
        self._roster = disturbances.roster or Roster(fleet)
        self._departures = Departures(trace, self._roster) if self._roster.changes else None
        self._leaving: dict[str, _Host] = {}
        self._alarm, self._asked_at, self._order = inf, -inf, count()
        self._open: dict[str, _Job] = {}
        self._started: dict[str, float] = {}  # of the jobs that run
        self._tasks_left = [len(arrival.workflow.ids) for arrival in trace]
        self._flowtimes: list[float | None] = [None] * len(trace)
        self._unsettled: set[int] = set()  # the workflows whose end the scheduler must tell
        self._spans: list[Span] = []
        self._finished_on: dict[int, dict[int, _Host]] = {}  # for workflows that move data
        self._deciders = Counter[str]()
        self._cost, self._kills = 0.0, 0
        self._now = self._began = self._last_end = min(arrival.at for arrival in trace)
        self._agenda = self._known_in_advance()

    def run(self) -> Result:
        started = time.perf_counter()
        for host in self._hosts.values():
            if host.spec.id not in self._roster.changes:
                host.planned = "up"
                self._put(host, "up")
        while self._agenda:
            self._now, _, _, happen, arguments = heappop(self._agenda)
            happen(*arguments)
            if self._leaving and not self._has_changes_due():
                self._let_go()
        self._settle()
        came = [host for host in self._hosts.values() if host.changes]
        as_played = Roster([host.spec for host in came], {h.spec.id: h.changes for h in came})
        return Result(
            flowtimes=self._flowtimes,
            makespan=self._last_end - self._began,
            lower_bound=lower_bound_of_finished(self._trace, self._fleet, self._flowtimes),
            deciders=dict(self._deciders),
            cost=self._cost,
            kills=self._kills,
            bill=as_played.bill(self._began, self._last_end),
            seconds=time.perf_counter() - started,
            spans=self._spans,
            causes=self._causes() if None in self._flowtimes else {},
        )

    def _causes(self) -> dict[int, Cause]:
        """Say why each workflow did not finish. One still running is hung, or fits no machine."""
        fleet = Fleet((machine, True) for machine in self._fleet)
        causes: dict[int, Cause] = {n: "failed" for n, t in enumerate(self._flowtimes) if t is None}
        for number in self._running():
            profiles = set(self._trace[number].workflow.profiles)
            is_hung = self._open and all(map(fleet.eligible, profiles))
            causes[number] = "hung" if is_hung else "no_match"
        return causes

    def _running(self) -> set[int]:
        return {int(id[1:]) for id in self._scheduler.running()}

    def _known_in_advance(self) -> list[tuple[Any, ...]]:
        order = self._order
        agenda: list[tuple[Any, ...]] = [
            (arrival.at, _WORKFLOW_ARRIVES, next(order), self._arrive, (number,))
            for number, arrival in enumerate(self._trace)
        ]
        slowest = min(machine.speed for machine in self._fleet)
        horizon = max(at + workflow.shape.critical_path / slowest for at, workflow in self._trace)
        for at, machine in self._disturbances.outages(len(self._fleet), self._began, horizon):
            host = self._hosts[self._fleet[machine].id]
            for when, is_lost in ((at, True), (at + self._disturbances.downtime, False)):
                agenda.append((when, _MACHINE_CHANGES, next(order), self._lose, (host, is_lost)))
        for id, changes in self._roster.changes.items():
            for change in changes:
                when, what = max(change.at, self._began), (self._hosts[id], change)
                agenda.append((when, _MACHINE_CHANGES, next(order), self._follow, what))
        heapify(agenda)
        return agenda

    def _arrive(self, number: int) -> None:
        workflow = self._disturbances.as_submitted(number, self._trace[number].workflow)
        self._scheduler.submit(self._now, f"w{number}", workflow)
        if self._departures:
            self._departures.note_arrival(number)
        self._ask([])
        if workflow.has_conditions or workflow.noops:
            self._unsettled.add(number)
            self._ask_if_finished(number)
        self._on_arrival()

    def _lose(self, host: _Host, is_lost: bool) -> None:
        host.is_lost = is_lost
        self._change(host, "down" if is_lost else host.planned)

    def _follow(self, host: _Host, change: Change) -> None:
        """Make a change that the trace records. One that is in good order waits for `_let_go`."""
        host.planned = change.state
        if self._departures:
            self._departures.note_machine(host.spec, change.state == "up")
        if change.state == "up" or change.abrupt or host.state == "down":
            self._leaving.pop(host.spec.id, None)
            self._change(host, "down" if host.is_lost else change.state)
        else:
            self._leaving[host.spec.id] = host

    def _has_changes_due(self) -> bool:
        return bool(self._agenda) and self._agenda[0][:2] == (self._now, _MACHINE_CHANGES)

    def _let_go(self) -> None:
        """Drain the machines that are to leave, and take down those that are empty."""
        assert self._departures
        leaving = [host for host in self._leaving.values() if not host.is_lost]
        needed = self._departures.needed([host.spec for host in leaving], self._now, self._running)
        for host in leaving:
            state = "up" if host.spec.id in needed else "draining" if host.running else host.planned
            if state != host.state:
                self._put(host, state)
                if state == "up":
                    self._ask([])
            if state == "down":
                del self._leaving[host.spec.id]

    def _change(self, host: _Host, state: MachineState) -> None:
        if state == host.state:
            return
        if state == "down":
            for job in (*host.running.values(), *host.queue):
                self._close(job.id)
                self._vacate(job)
            host.queue.clear()
        self._put(host, state)
        self._ask([])

    def _put(self, host: _Host, state: MachineState) -> None:
        host.state = state
        host.changes.append(Change(self._now, state))
        self._scheduler.put_machine(self._now, host.spec, state)

    def _close(self, id: str, is_done: bool = False) -> _Job | None:
        job = self._open.pop(id, None)
        if job and self._departures and not is_done:
            self._departures.note_task(job.workflow, job.task, 1)
        return job

    def _end(self, job: _Job, report: Report) -> None:
        if self._close(job.id, report.type == "finished") is None:
            return
        self._last_end, workflow = self._now, self._trace[job.workflow].workflow
        if self._keep_spans:
            start = self._started[job.id]
            self._spans.append(Span(job.host.spec.id, job.workflow, job.task, start, self._now))
        if report.type != "finished":
            self._kills += report.cause == "out_of_memory"
        else:
            self._tasks_left[job.workflow] -= 1
            if workflow.moves_data:
                self._finished_on.setdefault(job.workflow, {})[job.task] = job.host
            if not self._tasks_left[job.workflow]:
                self._finished_on.pop(job.workflow, None)
                self._flowtimes[job.workflow] = self._now - self._trace[job.workflow].at
        self._vacate(job)
        if job.host.queue:
            self._start_next(job.host)
        self._ask([report])
        if job.workflow in self._unsettled and all(
            other.workflow != job.workflow for other in self._open.values()
        ):
            self._ask_if_finished(job.workflow)

    def _wake(self) -> None:
        """A timer is due. Another event at this instant may have asked already."""
        if self._asked_at != self._now:
            self._ask([])
        self._settle()

    def _settle(self) -> None:
        if self._unsettled:
            running = self._running()
            for number in self._unsettled - running:
                self._ask_if_finished(number)
            self._unsettled &= running

    def _ask_if_finished(self, number: int) -> None:
        if (at := self._scheduler.finished_at(f"w{number}")) is not None:
            self._unsettled.remove(number)
            self._flowtimes[number] = at - self._trace[number].at
            self._last_end = max(self._last_end, at)

    def _ask(self, reports: list[Report]) -> None:
        self._asked_at = self._now
        while True:
            reply = self._scheduler.assign(self._now, reports, ASSIGNMENTS_PER_CALL)
            assignments, again_at = reply.assignments, reply.ask_again_at
            reports = self._stop(reply.revoked) if reply.revoked else []
            for assignment in assignments:
                self._take(assignment)
            if not reports and len(assignments) < ASSIGNMENTS_PER_CALL:
                break
        if again_at is not None and not self._now < self._alarm <= again_at:
            self._alarm = again_at
            heappush(self._agenda, (again_at, _ALARM, next(self._order), self._wake, ()))

    def _stop(self, revoked: Sequence[str]) -> list[Report]:
        """Drop these jobs, and give the reports that free the slots of those that ran."""
        jobs = list(filter(None, map(self._close, revoked)))
        reports = [Report("lost", job.id) for job in jobs if self._vacate(job)]
        for job in jobs:
            self._start_next(job.host)
        return reports

    def _vacate(self, job: _Job) -> bool:
        """Free the job's slot and add its cost. Return False if the job had not started."""
        if job.host.running.pop(job.id, None) is None:
            return False
        held, machine = self._now - self._started.pop(job.id), job.host.spec
        if machine.price:
            self._cost += held * machine.price_of(job.booking)
        return True

    def _take(self, assignment: "Assignment | ApiAssignment") -> None:
        number, host = int(assignment.workflow[1:]), self._hosts[assignment.machine]
        workflow, booking = self._trace[number].workflow, assignment.resources
        task = workflow.index_of[assignment.task]
        if isinstance(booking, dict):  # The API gives plain numbers.
            booking = read_requests(assignment.id, booking)
        effect = effect_of(workflow.tasks[task], booking)
        job = self._open[assignment.id] = _Job(
            assignment.id, host, number, task, assignment.attempt, booking, effect
        )
        self._deciders[assignment.policy] += 1
        if self._departures:
            self._departures.note_task(number, task, -1)
        host.queue.append(job)
        if len(host.running) < host.spec.slots:
            self._start_next(host)

    def _start_next(self, host: _Host) -> None:
        while host.queue and len(host.running) < host.spec.slots:
            job = host.queue.popleft()
            if job.id not in self._open:
                continue
            host.running[job.id], self._started[job.id] = job, self._now
            run = self._duration(job)
            if self._is_calm and not job.effect.killed_after:
                report = Report("finished", job.id, used=job.effect.used)
            elif host.defect == "hung":
                continue
            else:
                run, report = self._disturbed(job, run)
            order = (job.workflow, job.task, job.attempt)
            heappush(self._agenda, (self._now + run, _TASK_ENDS, order, self._end, (job, report)))

    def _disturbed(self, job: _Job, run: float) -> tuple[float, Report]:
        """Say after how long, and how, a job ends where it may fail or be slowed."""
        share = self._disturbances.fails_after(job.workflow, job.task, job.attempt)
        defect, killed_after, used = job.host.defect, job.effect.killed_after, job.effect.used
        if defect == "broken":
            return min(run, FAILS_WITHIN), Report("failed", job.id)
        if defect == "slow":
            run *= self._disturbances.slowdown
        if killed_after and (share is None or killed_after < share):
            return run * killed_after, Report("failed", job.id, cause="out_of_memory", used=used)
        if share is None:
            return run, Report("finished", job.id, used=used)
        return run * share, Report("failed", job.id)

    def _duration(self, job: _Job) -> float:
        workflow, machine = self._trace[job.workflow].workflow, job.host.spec
        run = workflow.shape.runtimes[job.task] / machine.speed
        task = workflow.tasks[job.task]
        if task.runtimes and machine.kind is not None:
            run = dict(task.runtimes).get(machine.kind, run)
        run *= job.effect.slowdown
        if not (task.input_bytes and machine.bandwidth):
            return run
        inputs = zip(task.parents, task.input_bytes, strict=True)
        hosts = self._finished_on.get(job.workflow, {})
        remote = sum(size or 0.0 for parent, size in inputs if hosts.get(parent) is not job.host)
        return remote / machine.bandwidth + run
