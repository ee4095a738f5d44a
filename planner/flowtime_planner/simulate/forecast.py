"""Forecasts when live workflows will end, if nothing more arrives or fails.

A workflow waits for its slowest branch, so playing each task at its mean would end too soon. The
pool is played several times, with runtimes that are drawn from what each type has taken.
"""

from collections.abc import Iterator
from math import isnan, log, log1p
from statistics import median
from typing import NamedTuple

import numpy as np

from flowtime_core.learning.runtimes import NO_TYPE, TypeRecord
from flowtime_core.learning.trend import spread_of
from flowtime_core.state.pool import Pool
from flowtime_planner.policy import Planner
from flowtime_planner.schedule import plan
from flowtime_planner.simulate import draws, play, rollout
from flowtime_planner.tables.mirror import Mirror, mirror_of
from flowtime_planner.tables.rows import Floats, Ints
from flowtime_planner.tables.state import ENDED, NONE

MOST_DRAWS = 32
LEAST_DRAWS = 4  # unless nothing is uncertain, when one is enough
TASKS_PLAYED = 64_000  # in all the draws of a forecast, as far as `LEAST_DRAWS` allows

_LEAST_MISSES = 8  # A given runtime is trusted until its type has shown how far it strays.
_LEAST_POINTS = 8
_MOST_PROFILES = 256  # Each call looks at every one, so beyond this, close requests are merged.


class Finish(NamedTuple):
    expected: float  # the median of the draws
    latest: float  # their 90th percentile
    guessed: int  # the tasks left that have no runtime, and whose types have never run


class Forecast:
    """Copies the pool's mirror, so that its methods need no pool and can run in another thread."""

    def __init__(self, pool: Pool, planner: Planner, now: float | None = None) -> None:
        mirror, book = mirror_of(pool), pool.runtimes
        if mirror.state.pool.profiles > _MOST_PROFILES:
            mirror = Mirror(pool, is_coarse=True)
        self._state = s = mirror.state.copy()
        self._ids = [workflow.id for workflow in rollout.make_playable(s, mirror)]
        self._rows = sorted(mirror.workflows, key=lambda row: mirror.workflows[row].number)
        self._records = [book.of(name or NO_TYPE) for name in mirror.loader.types]
        planner.set_up(s)
        s.policy.explores = s.policy.pauses = s.policy.observes = False
        s.pool.now = max(pool.now, now or 0.0)
        s.run.is_forecast, s.run.tail_slope = True, book.tail_slope
        s.make_room()
        self._steps, self._playing, self._is_interrupted = self._play(), s, False
        self._ends: Floats | None = None

    def play_on(self) -> bool:
        """Play until the last draw ends or `interrupt` is called. Give whether it has ended."""
        next(self._steps, None)
        self._is_interrupted = False
        return self._ends is not None

    def interrupt(self) -> None:
        """Make `play_on` return soon. Another thread may call this."""
        self._is_interrupted = self._playing.run.is_interrupted = True

    def finishes(self) -> dict[str, Finish]:
        """Return each workflow's finish by id, for the tasks that are known so far.

        A workflow is left out if one of its tasks fits no machine, or is ready and paused.
        """
        if not self._ids:
            return {}
        ends = self.draw()
        # This method puts a new draw below the percentile as often as it should, even with few.
        expected, latest = np.quantile(ends, [0.5, 0.9], axis=0, method="weibull").tolist()
        finishes = zip(self._ids, map(Finish, expected, latest, self._guessed()), strict=True)
        return {id: finish for id, finish in finishes if not isnan(finish.expected)}

    def ends(self) -> dict[str, float]:
        return {id: finish.expected for id, finish in self.finishes().items()}

    def draw(self) -> Floats:
        """Play the pool. Each draw gives a row, with the end of each workflow or NaN."""
        while self._ends is None:
            self.play_on()
        return self._ends

    def _play(self) -> Iterator[None]:
        left, _ = self._tasks_left()
        count = 1
        if self._load_samples(left):
            count = min(max(TASKS_PLAYED // len(left), LEAST_DRAWS), MOST_DRAWS)
        ends, s = np.empty((count, len(self._ids))), rollout.branch(self._state)
        self._playing = s
        for number in range(count):
            if number:
                s.become(self._state)
            s.run.draw = number
            play.resume(s)
            plan.begin(s, play.CALL_LIMIT, NONE, NONE, False)
            s.run.is_interrupted = self._is_interrupted
            while rollout.advance(s):
                s.run.is_interrupted = False
                yield
            ends[number] = s.arrays["ends"][: len(self._ids)]
        self._ends = ends

    def _tasks_left(self) -> tuple[Ints, Ints]:
        """Give the rows of the tasks that will yet run, and the place of each one's workflow."""
        workflows, tasks = self._state.arrays["workflows"], self._state.arrays["tasks"]
        first, counts = workflows["first"][self._rows], workflows["task_count"][self._rows]
        places = np.repeat(np.arange(len(counts)), counts)
        rows = np.arange(len(places)) + (first - (np.cumsum(counts) - counts))[places]
        is_left = (tasks["status"][rows] != ENDED) & ~tasks["is_skipped"][rows]
        return rows[is_left], places[is_left]

    def _guessed(self) -> list[int]:
        (left, places), arrays = self._tasks_left(), self._state.arrays
        is_unseen = np.isnan(arrays["types"]["runtime"][arrays["tasks"]["type"][left]])
        is_guessed = is_unseen & np.isnan(arrays["tasks"]["given"][left])
        counts: list[int] = np.bincount(places[is_guessed], minlength=len(self._ids)).tolist()
        return counts

    def _load_samples(self, left: Ints) -> bool:
        """Fill the samples that these tasks may draw from, and give whether any has a spread."""
        s, tasks = self._state, self._state.arrays["tasks"]
        types, is_missing = tasks["type"][left], np.isnan(tasks["given"][left])
        samples = {}
        for row in np.unique(types[~is_missing]).tolist():
            samples[draws.SAMPLES * row + draws.MISSES] = _misses(self._records[row])
        for row in np.unique(types[is_missing]).tolist():
            record = self._records[row]
            samples[draws.SAMPLES * row + draws.RUNS] = _log_runs(record)
            if record.history.trend.slope:
                samples[draws.SAMPLES * row + draws.RESIDUALS] = record.history.residuals()
        table = s.reserve("samples", draws.SAMPLES * len(self._records))
        values: list[float] = []
        for row, sample in samples.items():
            table[row] = len(values), len(sample)
            values += sample
        s.reserve("sample_values", len(values))[: len(values)] = values
        return bool(values)


def _misses(record: TypeRecord) -> list[float]:
    logs = [log(ratio) for ratio in record.misses]
    if len(logs) < _LEAST_MISSES:
        return []
    return spread_of(logs) or [median(logs)]  # Runs may all miss by the same ratio.


def _log_runs(record: TypeRecord) -> list[float]:
    """The history is longer, but it lacks the runs of workflows whose runtimes were all given."""
    logs = record.history.log_runs
    is_short = len(logs) < min(len(record.runs), _LEAST_POINTS)
    return spread_of([log1p(run) for run in record.runs] if is_short else logs)
