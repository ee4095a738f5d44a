"""The compiled planner, which makes every forecast and placement. No name here is public.

The planner works on a `State`: tables of tasks, workflows and machines. It is a cache of a pool,
which `mirror` loads and keeps up to date. Every decision follows from the pool's facts alone, so a
state that is loaded afresh decides the same as one that has followed every event.

`plan` is one call for assignments. It takes each ready task through four stages:

    sort     order.py                 which ready task is next
    filter   eligible.py, offers.py   which machines it may use, and when each could run it
    score    rules.py, actor/         which of those is best
    reserve  queues.py, timelines.py  book that machine, now or for when it has room

`policy` hands the proposals to the core, which checks and records them. Training, the gate and
`compare` skip the core and run a `Rollout`, which is an event loop around the same `plan`.

Importing `plan` or `play` compiles them. docs/planner.md has the rules for compiled code.
"""
