"""Plays a drawn case against a pool with default settings, and watches for work left waiting.

The cluster knows the true runtimes and faults. It judges the pool by those alone, and never by
what the pool believes of a machine.
"""

import random
from heapq import heappop, heappush
from itertools import count
from math import inf, prod
from typing import NamedTuple

from flowtime_core.commands.assigning import Request
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.invariants import validate
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import next_change, not_before
from tests.core.random_pools import ARRIVALS_END, FAULTS_END, HOUR

_POLL = 60.0  # An orchestrator also asks now and then while tasks wait.
_DOUBTED_FOR = 2 * HOUR  # A machine still counts as failing this long after its fault has ended.


class Wait(NamedTuple):
    seconds: float
    longest_run: float  # of the tasks that ran meanwhile
    is_urgent: bool
    task: str
    until: float


class Idleness(NamedTuple):
    seconds: float
    machine: str
    until: float


class WatchedCluster:
    def __init__(self, case, policy):
        self.pool, self.flowtimes, self.waits = Pool("random"), {}, []
        self.worst_idleness = Idleness(0.0, "", 0.0)
        self._case, self._policy, self._luck = case, policy, random.Random(0)
        self._machines = {machine.id: machine for machine in case.fleet}
        self._now, self._alarm, self._agenda, self._order = 0.0, inf, [], count()
        self._running = {}  # by assignment: its machine and how long it runs
        self._waiting = {}  # by workflow and task: since when, and the longest run meanwhile
        self._failed_on = set()
        self._idleness = dict.fromkeys(self._machines, 0.0)
        self._wasted = set()  # the machines that are idle now beside overdue work

    def play(self):
        Transaction(self.pool).configure({"clock": "manual"})
        for machine in self._case.fleet:
            self._work().put_spec(machine, "up")
        for number, arrival in enumerate(self._case.arrivals):
            self._plan(arrival.at, self._submit, number)
        for fault in self._case.faults:
            if fault.kind == "down":
                self._plan(fault.start, self._put_machine, fault.machine)
                self._plan(fault.end, self._put_machine, fault.machine)
        while self._agenda and self._agenda[0][0] < 2 * ARRIVALS_END:
            at, _, happen, arguments = heappop(self._agenda)
            self._pass_time(at)
            happen(*arguments)
            self._ask()
            self._watch()
        for name in list(self._waiting):
            self._end_wait(name)
        validate(self.pool)
        return self

    def _plan(self, at, happen, *arguments):
        heappush(self._agenda, (at, next(self._order), happen, arguments))

    def _work(self):
        work = Transaction(self.pool, final=True)
        work.set_clock(0.0, self._now)
        return work

    def _sizes(self, kind, machine=None, type=None):
        """The sizes of the faults of this kind that apply now."""
        return [
            fault.size
            for fault in self._case.faults
            if fault.kind == kind
            and fault.start <= self._now < fault.end
            and fault.machine in (None, machine)
            and fault.type in (None, type)
        ]

    def _task(self, name):
        return self._case.arrivals[int(name[0])].tasks[name[1]]

    def _submit(self, number):
        arrival, tasks = self._case.arrivals[number], []
        for place, (type, runtime, parents) in enumerate(arrival.tasks):
            stated = runtime * prod(self._sizes("misstated", type=type.name))
            stated = None if self._sizes("unstated", type=type.name) else stated
            after = list(map(str, parents))
            tasks.append(
                TaskSpec(str(place), stated, type.name, after, type.requires, type.resources)
            )
        spec = build_workflow(tasks, priority=int(arrival.is_urgent))
        self._work().submit(str(number), f"k{number}", spec)

    def _put_machine(self, id):
        work = self._work()
        work.put_spec(self._machines[id], "down" if self._sizes("down", id) else "up")
        for revocation in work.revoked:
            del self._running[revocation.assignment]

    def _ask(self):
        for placement in self._work().assign(self._policy, Request(limit=10_000)):
            self._start(placement.assignment)

    def _start(self, assignment):
        name, machine = (assignment.workflow, assignment.index), assignment.machine
        task = self._task(name)
        assert self._machines[machine] in task.type.hosts, f"{name} does not fit {machine}"
        assert assignment.started_at == self._now, f"{name} was queued on {machine}"
        run = task.runtime / self._machines[machine].speed
        slowed = run * prod(self._sizes("slow", machine, task.type.name))
        run = min(slowed, run + max(FAULTS_END - self._now, 0))
        chance = max(self._sizes("failing", machine, task.type.name), default=0)
        if fails := self._luck.random() < chance:
            run = self._luck.choice([1, run * self._luck.random()])
            self._failed_on.add((name, machine))
        self._running[assignment.id], self._idleness[machine] = (machine, run), 0.0
        self._plan(self._now + run, self._end, assignment.id, "failed" if fails else "finished")

    def _end(self, assignment, outcome):
        if self._running.pop(assignment, None):
            work = self._work()
            work.receive([Report(outcome, assignment)])
            self.flowtimes |= {int(w.id): w.flowtime for w in work.ended if w.state == "finished"}

    def _pass_time(self, at):
        for machine in self._wasted:
            self._idleness[machine] += at - self._now
            idleness = Idleness(self._idleness[machine], machine, at)
            self.worst_idleness = max(self.worst_idleness, idleness)
        self._now = at

    def _watch(self):
        """Time each task that a sound machine could run, and set an alarm for the next call.

        A task may rightly wait for a better machine, so an idle machine counts as wasted only once
        it would have finished the task in the time that the task has waited.
        """
        hosts = {name: found for name in self._ready() if (found := self._sound_hosts(name))}
        for name in self._waiting.keys() - hosts.keys():
            self._end_wait(name)
        longest_run = max((run for _, run in self._running.values()), default=0.0)
        busy, self._wasted = {machine for machine, _ in self._running.values()}, set()
        for name, machines in hosts.items():
            since, longest = self._waiting.get(name, (self._now, 0.0))
            self._waiting[name] = (since, max(longest, longest_run))
            for machine in machines:
                would_have_ended = since + self._task(name).runtime / machine.speed
                if machine.id not in busy and would_have_ended <= self._now:
                    self._wasted.add(machine.id)
        again_at = min(next_change(self.pool), self._now + _POLL if hosts else inf)
        if again_at < inf and not self._now < self._alarm <= again_at:
            self._alarm = again_at
            self._plan(again_at, lambda: None)

    def _ready(self):
        for workflow in self.pool.workflows.values():
            for task, state in enumerate(workflow.states):
                if state == "ready" and not_before(self.pool, workflow, task) <= self._now:
                    yield workflow.id, task

    def _sound_hosts(self, name):
        failing = {
            fault.machine
            for fault in self._case.faults
            if fault.start <= self._now < fault.end + _DOUBTED_FOR * (fault.kind != "down")
        }
        return [
            machine
            for machine in self._task(name).type.hosts
            if machine.id not in failing and (name, machine.id) not in self._failed_on
        ]

    def _end_wait(self, name):
        since, longest_run = self._waiting.pop(name)
        is_urgent = self._case.arrivals[int(name[0])].is_urgent
        self.waits.append(Wait(self._now - since, longest_run, is_urgent, str(name), self._now))
