"""All forecasting and choosing, compiled. Internal: no name here is public.

The planner works on a `State`: tables of tasks, workflows and machines. It is a cache of a pool,
which `mirror` loads and keeps up to date, and all that it decides follows from the pool's facts.
So a state that is loaded afresh decides as one that has lived through every event.

`plan` is one call for assignments. It takes each ready task through four stages:

    sort     order.py                 which ready task is next
    filter   eligible.py, offers.py   which machines it may use, and when each could run it
    score    rules.py, actor/         which of those is best
    reserve  queues.py, timelines.py  book that machine, now or for when it has room

The service hands the proposals to the core, which checks and records them (`policy`). Training,
the gate and `compare` use `play` in its place: an event loop around the same `plan` (`rollout`).

Importing `plan`, `play` or anything that uses them compiles them, or loads them from the cache.
"""

__all__: list[str] = []
