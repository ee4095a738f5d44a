"""Calls for assignments that wait until there is something to hand out or revoke.

While a pool has such polls, one blocking read of its stream tells this process of every commit. One
look at the pool then shows which polls could get something. Those ask in turns of 1, 2, 4 and so
on, with a new look after each turn. If a poll gets nothing, the others of its scope are skipped.

A poll for one workflow stores that it waits, so that every process leaves room for that workflow
and lets its lease stand.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextvars import Context
from math import inf
from typing import TYPE_CHECKING, NamedTuple, cast

import msgspec
from msgspec.structs import replace
from starlette.requests import Request

from flowtime_client.api.assignments import AssignReply, AssignRequest
from flowtime_core.commands.policy import Scope
from flowtime_core.errors import FlowtimeError
from flowtime_core.records.caller import Wait
from flowtime_core.state.events import Noted
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import next_change
from flowtime_service.large_work import off_loop, tasks_to_load
from flowtime_service.metrics.recorder import SECONDS_WAITED
from flowtime_service.policies import Policies
from flowtime_service.rest.protocol import MAY_HAVE_GONE
from flowtime_service.store.link import UnavailableError
from flowtime_service.store.locked_pool import LockedPool, Reply, Write
from flowtime_service.store.log import PoolLog, Position
from flowtime_service.store.pools import Store

if TYPE_CHECKING:
    from flowtime_planner.policy import Planner

Answer = Callable[[LockedPool], Awaitable[AssignReply]]

# A blocking read must end before the Redis connection times out. It also finds a deleted pool.
_BLOCK_SECONDS = 2.0
_MOST_BLOCKED_READS = 128  # each holds a connection, so further pools are checked now and then
_CHECK_SECONDS = 0.25
_LEAST_REST_SECONDS = 0.005
_REST_PER_SECOND = 4  # so that fruitless asking takes at most a fifth of the time
# A poll's later reply is stored under its idempotency key plus this suffix. No header can hold a
# line break, so that never collides with a client's own key.
_LATER = b"\nlater"
_ONLY_STOPPED = Reply(204, b"", is_final=False)


class _NothingYetError(FlowtimeError):
    """Ends a write with nothing stored, so that the idempotency key stays unused."""


class _Poll:
    """A waiting request. Its first write applied its events, and found nothing to hand out."""

    def __init__(
        self, body: AssignRequest, first: Write, empty: AssignReply, answer: Answer
    ) -> None:
        candidates = None if body.candidates is None else frozenset(body.candidates)
        self.scope: Hashable = (body.workflow, body.task, candidates, body.limit > 0)
        self.body, self.again_at = body, inf
        self.asking: asyncio.Future[Reply] | None = None  # a write that is under way or has replied
        self.over = asyncio.Event()
        self._first, self._results, self._answer = first, empty.results, answer

    def may_have_news(self, pool: Pool, useful: int, may_stop: bool) -> bool:
        """`useful` is the set of machines on which some ready task might start."""
        body, workflow = self.body, pool.workflows.get(self.body.workflow or "")
        if pool.unannounced and (workflow is None or workflow.key in pool.unannounced):
            return True
        if body.workflow is not None and workflow is None:
            return False
        if workflow is not None and body.task is not None:
            place = workflow.places.get(body.task)
            if place is None or workflow.states[place] != "ready":
                return True  # Another caller has taken it.
        elif may_stop and body.candidates is None:
            return True
        if useful and body.candidates is not None:
            useful &= pool.fleet.named(body.candidates)
        return bool(useful and body.limit) and (workflow is None or "ready" in workflow.states)

    def write(self, *, is_last: bool = False) -> Write:
        async def decide(locked: LockedPool) -> Reply:
            found = await self._answer(locked)
            if not (found.assignments or found.revoked or is_last):
                self.again_at = found.ask_again_at or inf
                if any(type(event) is Noted for event in locked.transaction.events):
                    return _ONLY_STOPPED  # It stopped others' tasks, which must be stored.
                raise _NothingYetError("there is nothing to hand out or revoke")
            return Reply(200, msgspec.json.encode(replace(found, results=self._results)))

        key = self._first.key and self._first.key + _LATER
        return Write(decide, key=key, fingerprint=self._first.fingerprint)

    async def ask(self, store: Store, pool: str) -> Reply:
        """Return a reply that hands out or revokes something, or raise `_NothingYetError`."""
        if (reply := await store.write(pool, self.write())) is _ONLY_STOPPED:
            raise _NothingYetError("there is nothing to hand out or revoke yet")
        return reply


class Polls:
    def __init__(self, store: Store, policies: Policies) -> None:
        self._store, self._policies = store, policies
        self._watches: dict[str, _Watch] = {}
        self._is_closed = False

    @property
    def waiting(self) -> int:
        return sum(len(watch.polls) for watch in self._watches.values())

    async def poll(
        self, request: Request, pool: str, body: AssignRequest, first: Write, answer: Answer
    ) -> Reply:
        """Run `first`. If its reply is empty, repeat `answer` until one is not, or time is up."""
        deadline = time.monotonic() + body.wait
        reply = await self._store.write(pool, first)
        found = msgspec.json.decode(reply.body, type=AssignReply)
        if found.assignments or found.revoked:
            return reply
        poll = _Poll(body, first, found, answer)
        if reply.replayed:  # the earlier request may have got something later
            with contextlib.suppress(_NothingYetError):
                return await poll.ask(self._store, pool)
        if MAY_HAVE_GONE in request.scope:
            return reply
        gone = asyncio.ensure_future(request.receive())  # it ends when the client does
        gone.add_done_callback(lambda _: poll.over.set())
        try:
            if not self._is_closed:
                began = time.monotonic()
                async with self._shown_as_waiting(pool, body, deadline - began):
                    await self._wait(pool, poll, deadline - time.monotonic())
                request.scope[SECONDS_WAITED] = time.monotonic() - began
            if poll.asking is not None:
                with contextlib.suppress(_NothingYetError):
                    return await poll.asking
            if gone.done():
                return reply
        finally:
            gone.cancel()
        return await self._store.write(pool, poll.write(is_last=True))

    def close(self) -> None:
        """Answer every poll now, and let no more wait."""
        self._is_closed = True
        for watch in self._watches.values():
            for poll in watch.polls:
                poll.over.set()

    @contextlib.asynccontextmanager
    async def _shown_as_waiting(
        self, pool: str, body: AssignRequest, seconds: float
    ) -> AsyncIterator[None]:
        """Store the wait's start and end. If a write fails, the poll's own calls tell of it."""
        workflow, wait = body.workflow, Wait(time.time() + seconds, body.limit > 0)

        async def store(is_waiting: bool) -> None:
            if workflow is None:
                return

            async def decide(locked: LockedPool) -> Reply:
                work = locked.begin()
                await locked.recall_workflow(workflow)
                work.set_waiting(workflow, wait, is_waiting)
                return Reply(200, b"")

            with contextlib.suppress(FlowtimeError):
                await self._store.write(pool, Write(decide))

        await store(True)
        try:
            yield
        finally:
            await store(False)

    async def _wait(self, pool: str, poll: _Poll, seconds: float) -> None:
        if self._is_closed:
            return
        if pool not in self._watches:
            blocks = sum(watch.blocks for watch in self._watches.values()) < _MOST_BLOCKED_READS
            self._watches[pool] = _Watch(self._store, self._policies, pool, blocks)
        watch = self._watches[pool]
        watch.polls[poll] = None
        watch.woken.set()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await poll.over.wait()
        finally:
            poll.over.set()
            del watch.polls[poll]
            if not watch.polls:
                self._watches.pop(pool).stop()


class _Look(NamedTuple):
    position: Position
    hopeful: list[_Poll]  # the oldest of each scope that may have news
    again_at: float


class _Watch:
    """The polls of one pool, in the order in which they came."""

    def __init__(self, store: Store, policies: Policies, pool: str, blocks: bool) -> None:
        self.polls: dict[_Poll, None] = {}
        self.woken = asyncio.Event()
        self.blocks = blocks
        self._store, self._policies, self._pool = store, policies, pool
        # The commit at which each scope last got nothing, and until when that holds.
        self._empty: dict[Hashable, tuple[Position, float]] = {}
        self._has_asked = asyncio.Event()
        self._tasks = [
            asyncio.create_task(work, context=Context()) for work in (self._follow(), self._serve())
        ]

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _follow(self) -> None:
        log = PoolLog(self._store.link, self._pool)
        while True:
            await self._has_asked.wait()
            position, began = self._store.position_of(self._pool), time.monotonic()
            with contextlib.suppress(UnavailableError):
                if not (self.blocks and await log.has_commit_after(position, _BLOCK_SECONDS)):
                    await asyncio.sleep(began + _CHECK_SECONDS - time.monotonic())
            self._has_asked.clear()
            self.woken.set()

    async def _serve(self) -> None:
        again_at = inf
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(again_at - time.time(), _BLOCK_SECONDS)):
                    await self.woken.wait()
            self.woken.clear()
            try:
                again_at, wasted = await self._ask_each()
            except Exception:  # each poll then asks once more by itself, and raises the error
                again_at, wasted = inf, 0.0
                for poll in self.polls:
                    poll.over.set()
            self._has_asked.set()
            await asyncio.sleep(max(_LEAST_REST_SECONDS, _REST_PER_SECOND * wasted))

    async def _ask_each(self) -> tuple[float, float]:
        """Return when to ask again if nothing is committed, and the seconds that gave nothing."""
        scopes = {poll.scope for poll in self.polls}
        self._empty = {scope: self._empty[scope] for scope in scopes & self._empty.keys()}
        wasted, size = 0.0, 1
        fruitless: set[Hashable] = set()
        while True:
            began, look = time.monotonic(), await self._look()
            turn = [poll for poll in look.hopeful if poll.scope not in fruitless][:size]
            if not turn:
                return look.again_at, wasted + time.monotonic() - began
            answered = await asyncio.gather(*map(self._ask, turn))  # They share one trip to Redis.
            wasted += (time.monotonic() - began) * answered.count(False) / len(turn)
            for poll, is_answered in zip(turn, answered, strict=True):
                if not is_answered:
                    fruitless.add(poll.scope)
                    self._empty[poll.scope] = look.position, poll.again_at
            size *= 2

    async def _look(self) -> _Look:
        """This is a write that stores nothing, so that it sees what the clock has made due."""
        looks = []

        async def decide(locked: LockedPool) -> Reply:
            pool = locked.begin().pool
            planner = cast("Planner", await self._policies.for_pool(pool))
            prospects = await off_loop(tasks_to_load(pool), planner.prospects, pool)
            looks.append(self._find_hopeful(pool, planner, *prospects))
            return Reply(200, b"")

        await self._store.write(self._pool, Write(decide, dry_run=True))
        return looks[-1]

    def _find_hopeful(self, pool: Pool, planner: "Planner", useful: int, may_stop: bool) -> _Look:
        settings, position = pool.settings, self._store.position_of(self._pool)
        may_stop |= bool(settings.rebalance and settings.dispatch == "queue" and pool.assignments)
        again_at, hopeful = next_change(pool), []
        oldest = {poll.scope: poll for poll in reversed(self.polls) if not poll.over.is_set()}
        for poll in self.polls:
            if oldest.get(poll.scope) is poll and poll.may_have_news(pool, useful, may_stop):
                asked_at, until = self._empty.get(poll.scope, (None, inf))
                if asked_at == position and pool.now < until:
                    again_at = min(again_at, until)
                else:
                    hopeful.append(poll)
        if useful and len(hopeful) > 1 and all(poll.body.workflow for poll in hopeful):
            # A call for one workflow leaves room for those ahead of it, so those ask first.
            first = reversed(list(enumerate(planner.first_ready(pool, Scope(1))[0])))
            places = {workflow.id: place for place, (workflow, _, _) in first}
            hopeful.sort(key=lambda poll: places.get(poll.body.workflow or "", inf))
        return _Look(position, hopeful, again_at if settings.clock == "wall" else inf)

    async def _ask(self, poll: _Poll) -> bool:
        """Ask for one poll, and say whether that ended it with a reply or a refusal."""
        if poll.over.is_set():  # Its caller left since its turn was listed.
            return True
        asking = poll.asking = asyncio.ensure_future(poll.ask(self._store, self._pool))
        await asyncio.wait([asking])  # unlike `await`, this does not cancel the write
        if isinstance(asking.exception(), _NothingYetError):
            poll.asking = None
            return False
        poll.over.set()
        return True
