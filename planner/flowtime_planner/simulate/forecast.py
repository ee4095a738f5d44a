"""Forecasts when live workflows will end, if nothing more arrives and estimates are right."""

from math import isnan

from flowtime_core.state.pool import Pool
from flowtime_planner.policy import Planner
from flowtime_planner.schedule import plan
from flowtime_planner.simulate import play, rollout
from flowtime_planner.tables.mirror import mirror_of
from flowtime_planner.tables.state import NONE


class Forecast:
    """Copies the pool's mirror, so that `ends` needs no pool and can run in another thread."""

    def __init__(self, pool: Pool, planner: Planner, now: float | None = None) -> None:
        mirror = mirror_of(pool)
        self._state = s = mirror.state.copy()
        self._ids = [workflow.id for workflow in rollout.make_playable(s, mirror)]
        planner.set_up(s)
        s.policy.explores = s.policy.pauses = s.policy.observes = False
        s.pool.now = max(pool.now, now or 0.0)
        s.make_room()

    def ends(self) -> dict[str, float]:
        """Return each workflow's end by id, leaving out any with a task that fits no machine."""
        s = self._state
        play.resume(s)
        plan.begin(s, play.CALL_LIMIT, NONE, NONE, False)
        rollout.advance(s)
        ends = zip(self._ids, s.arrays["ends"].tolist(), strict=False)
        return {id: end for id, end in ends if not isnan(end)}
