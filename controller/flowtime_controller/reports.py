"""The reports that the pool has yet to hear, sent in as few calls as their order allows."""

from collections.abc import Iterable

from flowtime_client import Event, Pool
from flowtime_client.api.assignments import AssignReply, Result

_REPORTS_IN_A_CALL = 5000
_ASSIGNMENTS_IN_A_CALL = 256


class OutOfStepError(Exception):
    """The pool has changed in a way that the controller did not ask for."""


class Reports:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._events: list[Event] = []
        self.needs_assign = False  # the pool has changed since the last call for assignments

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            self._events.append(event)
            self.needs_assign |= event.type != "started"

    def clear(self) -> None:
        self._events.clear()

    def send(self, keep: int = 0) -> None:
        while len(self._events) > keep:
            _check(self._pool.report(self._take()).results)

    def send_reopenings(self) -> None:
        """Send reports that reopen tasks now, since only a waiting task can be changed."""
        if any(event.type in ("failed", "lost", "declined") for event in self._events):
            self.send()

    def send_and_assign(self) -> AssignReply:
        self.send(keep=_REPORTS_IN_A_CALL)
        reply = self._pool.assign(self._take(), limit=_ASSIGNMENTS_IN_A_CALL)
        self.needs_assign = len(reply.assignments) == _ASSIGNMENTS_IN_A_CALL
        _check(reply.results)
        # The controller stops no pod. A preempted task keeps its room in the pool until its pod
        # ends, as it does in the cluster, so the two are still in step.
        if reasons := [each.reason for each in reply.revoked if each.reason != "preempted"]:
            raise OutOfStepError(f"it withdrew a task: {reasons[0]}")
        return reply

    def _take(self) -> list[Event]:
        first, self._events = self._events[:_REPORTS_IN_A_CALL], self._events[_REPORTS_IN_A_CALL:]
        return first


def _check(results: Iterable[Result]) -> None:
    if any(result.outcome == "unknown" for result in results):
        raise OutOfStepError("it does not know a task")
