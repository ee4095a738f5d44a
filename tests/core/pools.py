"""A pool on a manual clock, driven one command at a time and validated after each."""

from flowtime_core.commands.assigning import Request
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.invariants import validate
from flowtime_core.state.pool import Pool
from flowtime_planner.policy import RULES


def workflow(on_failure="continue", **tasks):
    """Each task is its runtime, or (runtime, parents...)."""
    described = {id: task if isinstance(task, tuple) else (task,) for id, task in tasks.items()}
    specs = [
        TaskSpec(id, runtime, parents=parents) for id, (runtime, *parents) in described.items()
    ]
    return build_workflow(specs, on_failure)


def independent(count, runtime=10.0, **fields):
    return build_workflow([TaskSpec(f"t{n}", runtime, **fields) for n in range(count)])


class Driver:
    def __init__(self, machines=None, policy=None, **settings):
        self.pool = Pool("test")
        self.policy = policy or RULES["heft"]
        self.archive = {}
        self.do("configure", {"clock": "manual", "learning": False, **settings})
        for id, speed in (machines or {}).items():
            self.do("put_machine", id, speed)

    def do(self, command, *arguments, at=None, **named):
        self.last = Transaction(self.pool, self.archive)
        if at is not None:
            self.last.set_clock(0.0, at)
            if self.pool.settings.task_timeout:
                self.last.expire_silent()
        answer = getattr(self.last, command)(*arguments, **named)
        for reopened in self.last.reopened:
            del self.archive[reopened.key]
        self.archive |= {ended.key: ended for ended in self.last.ended}
        validate(self.pool)
        return answer

    def submit(self, spec, id="w", at=None, **options):
        return self.do("submit", id, f"key{self.pool.totals.submitted}", spec, at=at, **options)[0]

    def assign(self, at=None, **request):
        placements = self.do("assign", self.policy, Request(**request), at=at)
        return [placement.assignment for placement in placements]

    def do_each(self, command, calls):
        for arguments in calls:
            getattr(Transaction(self.pool), command)(*arguments)

    def report(self, type, assignment, at=None, **fields):
        return self.do("receive", [Report(type, assignment.id, **fields)], at=at)[0].outcome

    @property
    def revoked(self):
        return [(revocation.assignment, revocation.reason) for revocation in self.last.revoked]
