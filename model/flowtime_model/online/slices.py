"""Runs a long step of learning a slice at a time, so that no pool holds the worker for long.

The step has a thread of its own, which stands still between slices. So the step needs no way to
save its place, and the pool that it reads may change between two calls of `pause`.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from math import inf
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowtime_planner.tables.state import State

SLICE_SECONDS = 0.5  # of CPU, after which a slice ends at the next pause


class _AbandonedError(Exception):
    """Unwinds a step whose result is no longer wanted."""


class Slices:
    """A step calls `pause` often, and plays with `advance`. Outside a step, neither ever waits."""

    def __init__(self) -> None:
        self._step: Future[Any] | None = None
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        self._is_over = self._is_abandoned = False
        self._playing: State | None = None
        self._lock = threading.Lock()  # so that only a state that is being played is interrupted

    def run(self, step: Callable[[], Any]) -> Future[Any] | None:
        """Go on with the unfinished step, or else begin `step`. Give its outcome once it ends."""
        self._is_over, ends = False, time.process_time() + SLICE_SECONDS
        if self._step is None:
            self._step = Future()
            threading.Thread(target=self._work, args=(step, self._step), daemon=True).start()
        else:
            self._go.release()
        while not self._stopped.acquire(timeout=SLICE_SECONDS / 10):
            if time.process_time() > ends:
                with self._lock:
                    self._is_over = True
                    if self._playing is not None:
                        self._playing.run.is_interrupted = True
        if not self._step.done():
            return None
        ended, self._step, self._is_over = self._step, None, False
        return ended

    def abandon(self) -> None:
        """Drop the unfinished step, if there is one."""
        if self._step is not None:
            self._is_abandoned = True
            self._go.release()
            self._stopped.acquire()
            self._step, self._is_over, self._is_abandoned = None, False, False

    def pause(self) -> None:
        """Wait for the next slice, if this one's time is over."""
        if self._is_over:
            self._stopped.release()
            self._go.acquire()
            if self._is_abandoned:
                raise _AbandonedError

    def advance(self, s: "State", until: float = inf) -> bool:
        """Do what `rollout.advance` does, with a pause wherever a slice ends."""
        from flowtime_planner.simulate.rollout import advance

        if s.policy.pauses:  # It returns at its next decision.
            self.pause()
            return advance(s, until)
        while True:
            self.pause()
            with self._lock:
                self._playing, s.run.is_interrupted = s, self._is_over
            try:
                if not advance(s, until):
                    return False
            finally:
                with self._lock:
                    self._playing, s.run.is_interrupted = None, False

    def _work(self, step: Callable[[], Any], outcome: Future[Any]) -> None:
        try:
            outcome.set_result(step())
        except BaseException as error:
            outcome.set_exception(error)
        self._stopped.release()
