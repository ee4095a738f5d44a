"""A cluster whose machines misbehave as a test says, played against a real pool."""

from heapq import heappop, heappush
from itertools import count
from math import inf

from flowtime_core.commands.assigning import Request
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.state.invariants import validate
from flowtime_core.state.waiting import next_change
from flowtime_core.storage import codec
from flowtime_planner.policy import RULES
from tests.core.pools import Driver


def on_time(made):
    return made.runtime, "finished"


class Cluster:
    """`behave` gives an assignment's seconds at speed 1, and how it ends.

    It ends as `finished`, `failed` or `down`, or fails with a cause. A machine that goes down is
    back after a minute.
    """

    def __init__(self, machines, behave=on_time, policy=RULES["slack"], **settings):
        self.pool = Driver(**settings).pool
        self.behave, self.policy = behave, policy
        self.attempts, self.workflows = [], []
        self._agenda, self._order, self._running = [], count(), set()
        for id, fields in machines.items():
            fields = fields if isinstance(fields, dict) else {"speed": fields}
            Transaction(self.pool).put_machine(id, **{"speed": 1, **fields})

    def submit(self, spec, at):
        def arrive(work):
            name = f"w{len(self.workflows)}"
            self.workflows.append(work.submit(name, name, spec)[0])

        self.at(at, arrive)

    def at(self, time, action):
        heappush(self._agenda, (time, next(self._order), action))

    def run(self, until=inf):
        while (time := min([next_change(self.pool), *(e[0] for e in self._agenda[:1])])) < until:
            work = Transaction(self.pool)
            work.set_clock(0.0, time)
            if self._agenda and self._agenda[0][0] == time:
                heappop(self._agenda)[2](work)
            self.attempts += [p.assignment for p in work.assign(self.policy, Request())]
            for made in list(self.pool.assignments.values()):
                if made.started_at is not None and made.id not in self._running:
                    self._start(made)
        validate(self.pool)
        reread = codec.decode_checkpoint(codec.encode_checkpoint(self.pool))
        assert codec.facts_of(reread) == codec.facts_of(self.pool)
        validate(reread)
        return self

    def on(self, machine, state=None):
        return [a for a in self.attempts if a.machine == machine and state in (None, a.state)]

    def health(self):
        states = {id: m.health and m.health.state for id, m in self.pool.machines.items()}
        return {id: state for id, state in states.items() if state not in (None, "healthy")}

    def speeds(self):
        return {id: m.measured_speed for id, m in self.pool.machines.items() if m.measured_speed}

    def _start(self, made):
        self._running.add(made.id)
        seconds, ending = self.behave(made)

        def end(work):
            if ending == "down":
                work.put_machine(made.machine, state="down")
                self.at(self.pool.now + 60, lambda w: w.put_machine(made.machine, state="up"))
            elif ending in ("finished", "failed"):
                work.receive([Report(ending, made.id)])
            else:
                work.receive([Report("failed", made.id, cause=ending)])

        self.at(self.pool.now + seconds / self.pool.machines[made.machine].spec.speed, end)
