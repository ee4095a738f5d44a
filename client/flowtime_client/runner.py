"""The loop of an orchestrator: report what happened, ask for assignments, and obey revocations.

An `Adapter` starts and stops attempts on some engine, and the `Runner` does all the talking to
Flowtime. Only the runner's thread changes the runner's state or calls the adapter, so an adapter
needs no locks. Other threads reach it through one queue, by `Attempt.report` and `Runner.call`.

Stopping takes two steps. The runner asks the adapter to stop an attempt, and the adapter reports
when the work has really ended. Flowtime keeps a started attempt's room until that report.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

from flowtime_client.api.assignments import (
    DEFAULT_LIMIT,
    MAX_REPORTS,
    Assignment,
    AssignReply,
    Event,
    EventType,
    Waiting,
)
from flowtime_client.limits import fit_detail
from flowtime_client.pool import Pool
from flowtime_client.transport import new_key

_log = logging.getLogger(__name__)

_SHORTEST_WAIT = 0.05  # seconds, so that a clock that is ahead of the pool's causes no busy loop


class Attempt:
    """One run of a task, from its assignment until Flowtime has been told of its end."""

    def __init__(self, assignment: Assignment, send: Callable[[Event], None]) -> None:
        self.assignment = assignment
        self.id = assignment.id
        self.stop_reason: str | None = None  # set just before `Adapter.stop` is called
        self.end: Event | None = None  # the final report, once the runner has seen it
        self._send = send

    def report(self, type: EventType, **fields: Any) -> None:
        """Tell Flowtime of the attempt's start or end, from any thread. `fields` are an `Event`'s.

        Reports after the first final one are ignored. An attempt that fails because it was stopped
        is reported as `lost`, so that neither the task nor the machine is blamed.
        """
        if type == "failed" and self.stop_reason is not None:
            type, fields = "lost", {"occurred_at": fields.get("occurred_at")}
        if detail := fields.get("detail"):  # a long one would have the whole request refused
            fields["detail"] = fit_detail(detail)
        if used := fields.get("used"):
            fields["used"] = self._measured(used)
        self._send(Event(type, self.id, **fields))

    def _measured(self, used: Mapping[str, float | None]) -> dict[str, float]:
        """Leave out what Flowtime would refuse, as that would lose the whole request's reports."""
        kept = {}
        for name, amount in used.items():
            if name in ("cpu", "memory") and amount is not None and 0 <= amount < inf:
                kept[name] = float(amount)
            else:
                _log.warning("attempt %s: left %r of %r out of `used`", self.id, amount, name)
        return kept


class Adapter(ABC):
    """Runs attempts for a `Runner`.

    Its methods are called on the runner's thread, and must not wait for the work. An exception
    from one of them ends `Runner.run`.
    """

    @abstractmethod
    def start(self, attempt: Attempt) -> None:
        """Start or queue the attempt on its machine, and have it reported when it ends."""

    @abstractmethod
    def stop(self, attempt: Attempt) -> None:
        """Begin to stop the attempt, and have it reported as `lost` once it has stopped.

        This is called at most once for an attempt, which may have ended a moment ago.
        """

    def ended(self, attempt: Attempt, outcome: str) -> None:  # noqa: B027
        """Flowtime has taken the final report. Use the result only if `outcome` is `applied`.

        This is called before any of the task's children is started.
        """

    def poll(self) -> bool:
        """Do periodic work, such as following machines.

        Return False while you have no workflow, and the runner skips its periodic call to Flowtime.
        """
        return True


class Runner:
    """Runs a pool's tasks through an adapter, or only those of one `workflow`.

    It asks for assignments as soon as anything is reported, and at least every `interval` seconds.
    Asking for a `workflow` keeps its place in the pool's order, and renews its lease in time.
    Only `call` and `close` may be used from other threads.
    """

    def __init__(
        self, pool: Pool, adapter: Adapter, *, workflow: str | None = None, interval: float = 1.0
    ) -> None:
        self.attempts: dict[str, Attempt] = {}  # by id, until their ends have reached Flowtime
        self.waiting: list[Waiting] = []  # from the latest reply
        self.ask_again_at = inf  # when a timer ends or the lease is due, on the pool's clock
        self._pool, self._adapter = pool, adapter
        self._workflow, self._interval = workflow, interval
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._events: list[Event] = []
        self._unanswered: tuple[list[Event], Callable[[], AssignReply]] | None = None
        self._is_closing = False

    def run(self) -> None:
        """Work until `close` is called or the runner's workflow ends, and all attempts have ended.

        On an exception, the adapter is told to stop every attempt, but nothing is waited for.
        """
        try:
            self._loop()
        except BaseException:
            self._stop_all()
            raise

    def step(self, at: float | None = None) -> None:
        """Send the reports so far, and act on the replies. This is for a loop of your own, such as
        one on a manual clock. After an `UnavailableError`, the next step repeats the request."""
        ask_again = True
        while ask_again:
            self._read_inbox(timeout=0)
            ask_again = self._unanswered is not None
            ask_again |= len(self._exchange(at).assignments) == DEFAULT_LIMIT or bool(self._events)

    def resume(self) -> None:
        """Start the assignments that an earlier runner left open, and whose work died with it."""
        for assignment in list(self._pool.assignments(workflow=self._workflow)):
            if assignment.id in self.attempts:
                continue
            if assignment.state in ("assigned", "running"):
                self._start(assignment)
            else:  # it was revoked, and keeps its room until it is reported
                self._events.append(Event("lost", assignment.id))

    def stop(self, attempt_id: str, reason: str) -> None:
        """Stop an attempt, unless it is unknown, has ended or is already stopping."""
        attempt = self.attempts.get(attempt_id)
        if attempt and attempt.end is None and attempt.stop_reason is None:
            attempt.stop_reason = reason
            self._adapter.stop(attempt)

    def call(self, function: Callable[[], object] = lambda: None) -> None:
        """Run `function` on the runner's thread, and then ask for assignments at once."""
        self._inbox.put(function)

    def close(self) -> None:
        """Take no more assignments and stop every attempt. `run` returns once they have stopped."""
        self._is_closing = True
        self.call()

    def _loop(self) -> None:
        next_poll = next_ask = time.monotonic()
        while True:
            should_ask = self._read_inbox(timeout=min(next_poll, next_ask) - time.monotonic())
            should_ask |= time.monotonic() >= next_ask
            if time.monotonic() >= next_poll:
                should_ask |= self._adapter.poll() or bool(self.attempts or self._workflow)
                next_poll = time.monotonic() + self._interval
            if self._is_closing:
                self._stop_all()
                if not (self.attempts or self._events or self._unanswered):
                    return
            if should_ask:
                reply = self._exchange(at=None)
                if self._is_done(reply):
                    return
                next_ask = time.monotonic() + self._seconds_until_due(reply)

    def _is_done(self, reply: AssignReply) -> bool:
        if self.attempts or self._events:
            return False
        if self._is_closing:
            return True
        if self._workflow is None or reply.waiting_total:
            return False
        return self._pool.workflow(self._workflow).state != "running"

    def _seconds_until_due(self, reply: AssignReply) -> float:
        """How soon a full reply, a timer or the lease needs another call."""
        if len(reply.assignments) == DEFAULT_LIMIT or self._events:
            return 0.0
        seconds = self.ask_again_at - time.time()
        # A time far in the past comes from a manual clock, so only the periodic call applies.
        return max(seconds, _SHORTEST_WAIT) if seconds > -self._interval else inf

    def _read_inbox(self, timeout: float) -> bool:
        """Wait for a message, and run it and those behind it. Return whether there was any."""
        try:
            message = self._inbox.get(timeout=max(timeout, 0))
        except Empty:
            return False
        message()
        for _ in range(MAX_REPORTS):  # bounded, so that a flood cannot delay the reports for ever
            if self._inbox.empty():
                break
            self._inbox.get()()
        return True

    def _exchange(self, at: float | None) -> AssignReply:
        """Make one call to Flowtime, and act on its reply."""
        if self._unanswered is None:
            events, self._events = self._events[:MAX_REPORTS], self._events[MAX_REPORTS:]
            limit = 0 if self._is_closing else DEFAULT_LIMIT
            ask = partial(self._pool.assign, events, limit=limit, workflow=self._workflow, at=at)
            # A repeat has the same key, so a reply that was lost loses no assignment.
            self._unanswered = events, partial(ask, idempotency_key=new_key())
        events, send = self._unanswered
        reply = send()
        self._unanswered, self.waiting = None, reply.waiting
        self.ask_again_at = inf if reply.ask_again_at is None else reply.ask_again_at

        for event, result in zip(events, reply.results, strict=True):
            if event.type != "started" and event.assignment in self.attempts:
                self._adapter.ended(self.attempts.pop(event.assignment), result.outcome)
        revoked = {one.assignment: one.reason for one in reply.revoked}
        for attempt_id, reason in revoked.items():
            self.stop(attempt_id, reason)
        for assignment in reply.assignments:
            if assignment.replaces:  # its revocation may have gone to another caller
                self.stop(assignment.replaces, "replaced")
            if assignment.id not in revoked:
                self._start(assignment)
        return reply

    def _start(self, assignment: Assignment) -> None:
        attempt = Attempt(assignment, lambda event: self.call(partial(self._record, event)))
        self._adapter.start(attempt)
        self.attempts[attempt.id] = attempt

    def _record(self, event: Event) -> None:
        attempt = self.attempts.get(event.assignment or "")
        if attempt and attempt.end is None:
            self._events.append(event)
            if event.type != "started":
                attempt.end = event

    def _stop_all(self) -> None:
        for attempt_id in list(self.attempts):
            self.stop(attempt_id, "closed")
