"""Compares a pool's policy with the rules, `kube` and sizing, by simulating its latest arrivals.

A replay is made again when its workflows or its setup change, within a share of one core. It lists
its workflows, so that the page's mean flowtime can be over the same ones. Those that are still
running are played too, since they took room, but they do not count in the means.
"""

import time
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice
from statistics import fmean
from typing import cast
from weakref import WeakKeyDictionary
from zlib import crc32

from msgspec import Struct, msgpack, structs

from flowtime_core.commands.policy import Policy
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.settings import PoolSettings
from flowtime_core.records.workflow import Workflow
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.machine import by_number
from flowtime_core.state.pool import Pool
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.traces.history import as_estimated, as_measured, machines_up
from flowtime_model.scenario import Scenario
from flowtime_service.service import Service
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.turns import Turns
from flowtime_service.web.history import history_of
from flowtime_simulator.results import Result, lower_bound

LEAST_WORKFLOWS = 5

_MOST_TASKS = 4000
_MOST_RIVALS, _MOST_RIVAL_TASKS = 100, 1000
_MOST_MACHINES = 1000
_CORE_SHARE = 0.004
# The CPU seconds that may be spent ahead of that share. More is allowed for a new setup.
_AHEAD_SECONDS, _AHEAD_FOR_SETUP = 0.3, 3.0

_TOO_FEW = f"Policies are compared once {LEAST_WORKFLOWS} recent workflows have finished."
_TOO_LARGE = (
    f"The page replays up to {_MOST_TASKS:,} tasks on {_MOST_MACHINES:,} machines. "
    "For this pool, run flowtime compare on its trace."
)
_BEING_MADE = "The replay is being made."


class Finished(Struct):
    id: str
    flowtime: float
    lower_bound: float
    finished_at: float | None


class Outcome(Struct):
    policy: str
    role: str  # `own`, `rule`, `kube`, or `sized` for its own policy if `sizing` were on
    mean_flowtime: float
    by_rule: float  # the share of an actor's decisions that `slack` made for it


class Replay(Struct):
    outcomes: list[Outcome] = []
    lower_bound: float = 0.0
    finished: list[Finished] = []
    machines: int = 0
    rivals: int = 0  # the running workflows that were played beside them
    is_behind: bool = False  # More workflows have finished since.
    has_old_machines: bool = False  # They change too often for a replay after each change.
    why_none: str = ""


@dataclass
class _Latest:
    replay: Replay | None = None
    policy: Policy | None = None
    settings: PoolSettings | None = None
    setup: int = 0
    numbers: tuple[int, ...] = ()
    paid_off_at: float = 0.0  # when the share will have covered the time spent so far
    is_playing: bool = False


_latest: WeakKeyDictionary[Pool, _Latest] = WeakKeyDictionary()


def compared(recent: list[Workflow]) -> list[Workflow]:
    """Pick the finished workflows that a replay can take, or all if it can take too few."""
    finished = [one for one in recent if one.state == "finished" and one.states]
    fit = sum(tasks <= _MOST_TASKS for tasks in accumulate(len(one.states) for one in finished))
    return finished[:fit] if fit >= LEAST_WORKFLOWS else finished


def finished_of(workflows: list[Workflow]) -> list[Finished]:
    return [Finished(w.id, w.flowtime or 0, w.lower_bound or 0, w.finished_at) for w in workflows]


def setup_of(settings: PoolSettings, fleet: list[MachineSpec]) -> int:
    """Give a checksum of both. It leaves out `occupied`, which changes too often."""
    steady = [structs.replace(one, occupied=()) if one.occupied else one for one in fleet]
    return crc32(msgpack.encode((settings, steady)))


async def replay_of(service: Service, name: str) -> Replay:
    """Simulate outside the pool's lock. A new policy, model or setting never has to wait."""

    async def gather(
        locked: LockedPool,
    ) -> tuple[Pool, list[Workflow], list[Arrival], list[MachineSpec], Policy]:
        locked.require_pool()
        pool, workflows = locked.pool, compared((await history_of(locked)).recent)
        policy = await service.policies.for_pool(pool)
        return pool, workflows, _rivals(pool, workflows), machines_up(pool), policy

    pool, workflows, rivals, fleet, policy = await service.store.read(name, gather)
    settings = pool.settings
    if len(workflows) < LEAST_WORKFLOWS:
        return Replay(why_none=_TOO_FEW)
    if not fleet:
        return Replay(why_none="No machine is up.")
    if sum(len(one.states) for one in workflows) > _MOST_TASKS or len(fleet) > _MOST_MACHINES:
        return Replay(why_none=_TOO_LARGE)
    latest, numbers = _latest.setdefault(pool, _Latest()), tuple(w.number for w in workflows)
    setup = setup_of(settings, fleet)
    if latest.replay is not None and latest.policy is policy and latest.settings == settings:
        is_behind, is_old = latest.numbers != numbers, latest.setup != setup
        ahead = (latest.paid_off_at - time.monotonic()) * _CORE_SHARE
        must_wait = latest.is_playing or ahead > (_AHEAD_FOR_SETUP if is_old else _AHEAD_SECONDS)
        if must_wait or not (is_behind or is_old):
            return structs.replace(latest.replay, is_behind=is_behind, has_old_machines=is_old)
    if latest.is_playing:
        return Replay(why_none=_BEING_MADE)
    latest.is_playing = True
    try:
        replay, seconds = await _play(service.turns, workflows, rivals, fleet, policy, settings)
    finally:
        latest.is_playing = False
    if (
        latest.replay is not None
    ):  # The first also loads compiled code, which would hold up the next.
        latest.paid_off_at = max(latest.paid_off_at, time.monotonic()) + seconds / _CORE_SHARE
    latest.replay, latest.numbers = replay, numbers
    latest.policy, latest.settings, latest.setup = policy, settings, setup
    return replay


def _rivals(pool: Pool, finished: list[Workflow]) -> list[Arrival]:
    """Take the oldest running workflows that came before the last of these ended."""
    until = max((one.finished_at or 0.0 for one in finished), default=0.0)
    rivals, room = [], _MOST_RIVAL_TASKS
    for one in islice(pool.workflows.values(), _MOST_RIVALS):
        if one.submitted_at < until and one.attempts and len(one.states) <= room:
            rivals.append(Arrival(one.submitted_at, as_estimated(one)))
            room -= len(one.states)
    return rivals


def _as_run(workflow: Workflow) -> WorkflowSpec:
    """Give the workflow with what its tasks used, and measured runtimes if it came with none."""
    spec = as_measured(workflow) if workflow.may_lack_runtimes else workflow.spec
    attempts = map(workflow.last_attempt, range(len(workflow.states)))
    used = [attempt.used if attempt else None for attempt in attempts]
    return spec.with_column("used", used) if any(used) else spec


async def _play(
    turns: Turns,
    workflows: list[Workflow],
    rivals: list[Arrival],
    fleet: list[MachineSpec],
    own: Policy,
    settings: PoolSettings,
) -> tuple[Replay, float]:
    from flowtime_model.rollouts import run
    from flowtime_planner.policy import BASELINES, RULES, Planner

    def arrivals() -> list[Arrival]:
        return [Arrival(w.submitted_at, _as_run(w)) for w in sorted(workflows, key=by_number)]

    counted, spent = await turns.take(arrivals)
    played = sorted(enumerate([*counted, *rivals]), key=lambda pair: pair[1].at)
    trace = [arrival for _, arrival in played]
    places = [place for place, (index, _) in enumerate(played) if index < len(counted)]
    runs = {name: (rule, settings.sizing) for name, rule in RULES.items()}
    runs[own.name] = cast(Planner, own), settings.sizing
    if any(machine.capacity is not None for machine in fleet):
        runs["kube"] = BASELINES["kube"], False
        if not settings.sizing and any(spec.has_use for _, spec in trace):
            runs["sized"] = cast(Planner, own), True
    results = {}
    for name, (policy, sizing) in runs.items():
        others = settings.for_replay() | {"sizing": sizing}
        scenario = Scenario(trace, fleet, settings.dispatch, settings.order, settings=others)
        results[name], seconds = await turns.take(partial(run, scenario, policy))
        spent += seconds
    if any(result.flowtimes[place] is None for result in results.values() for place in places):
        return Replay(
            why_none="Some of the latest workflows suit no machine that is up now."
        ), spent
    means = {
        name: fmean(r.flowtimes[place] or 0.0 for place in places) for name, r in results.items()
    }
    best = min(RULES, key=means.__getitem__)
    roles = {best: "rule", own.name: "own", "kube": "kube", "sized": "sized"}
    outcomes = []
    for name, result in results.items():
        if name in roles:
            decider = runs[name][0].name
            by_rule = 1 - _own_share(decider, result)
            outcomes.append(Outcome(decider, roles[name], means[name], by_rule))
    bound = lower_bound(counted, fleet)
    return Replay(outcomes, bound, finished_of(workflows), len(fleet), len(rivals)), spent


def _own_share(name: str, result: Result) -> float:
    return result.deciders.get(name, 0) / result.decisions if result.decisions else 1.0
