"""One request's commands, which are stored together or rolled back together.

A command checks its input against the pool, and then emits events or raises a typed error. An event
takes effect at once, so later commands see it. After an error, a dry run or a failed append, the
caller rolls back, starting with the latest transaction:

    transaction = Transaction(pool, archive)
    transaction.set_clock(wall_time, at)
    receipts = transaction.receive(reports)
    placements = transaction.assign(policy, Request(limit=256))
    if transaction.changed:
        store(transaction.events, transaction.ended)
    else:
        transaction.rollback()
"""

from math import inf

from flowtime_core.commands import (
    assigning,
    callers,
    endings,
    machines,
    reports,
    settings,
    workflows,
)
from flowtime_core.commands.context import Context
from flowtime_core.commands.policy import Placement, Policy, Scope, Waiting
from flowtime_core.state import events
from flowtime_core.state.waiting import next_change


class Transaction(Context):
    """Each command is a function that takes a `Context`. This class offers them as methods."""

    set_clock = settings.set_clock
    configure = settings.configure

    put_machine = machines.put_machine
    put_spec = machines.put_spec
    delete_machine = machines.delete_machine
    clear_machine = machines.clear_machine
    heartbeat = machines.heartbeat
    expire_silent = machines.expire_silent

    submit = workflows.submit
    add_tasks = workflows.add_tasks
    adjust = workflows.adjust
    retry = workflows.retry
    cancel = workflows.cancel

    set_waiting = callers.set_waiting
    expire_leases = callers.expire_leases

    finish_noops = endings.finish_noops

    receive = reports.receive

    _last_call: tuple[Policy, Scope, bool] | None = None

    def assign(self, policy: Policy, request: assigning.Request) -> list[Placement]:
        scope = assigning.scope_of(self, request)
        placements = assigning.assign(self, policy, scope)
        self._last_call = (policy, scope, len(placements) == scope.limit)
        return placements

    def waiting(self) -> tuple[list[Waiting], int]:
        """List the first tasks that the last `assign` left ready, and count them all."""
        if self._last_call is None or not self.pool.task_counts["ready"]:
            return [], 0
        policy, scope, limit_reached = self._last_call
        return assigning.list_waiting(self.pool, policy, scope, limit_reached, self.left_for)

    def ask_again_at(self, has_waiting: bool) -> float:
        """Give the time at which to repeat the last `assign`, if nothing else happens first."""
        due = next_change(self.pool)
        if self._last_call is None or (scope := self._last_call[1]).workflow is None:
            return due
        return min(
            due, callers.next_call(self, scope.workflow, scope.others if has_waiting else ())
        )

    @property
    def changed(self) -> bool:
        """Whether there is anything to store. A wall clock's tick alone is not worth storing."""
        if self.pool.settings.clock == "manual":
            return bool(self.events)
        return any(type(event) is not events.Tick for event in self.events)

    def rollback(self) -> None:
        if self.changed:
            self.pool.first_due = -inf
        self._undo.undo()
        self.events, self.ended, self.reopened, self.revoked = [], [], [], []
        self.to_rebook = []
