"""Compares a pool's policy with the rules and `kube`, by simulating its latest arrivals."""

import time
from dataclasses import dataclass
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary

from msgspec import Struct

from flowtime_core.commands.policy import Policy
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.settings import PoolSettings
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.pool import Pool
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.traces.history import as_estimated, machines_up
from flowtime_model.scenario import Scenario
from flowtime_service.service import Service
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.turns import Turns
from flowtime_service.web.history import history_of
from flowtime_simulator.results import Result

LEAST_WORKFLOWS = 5

_MOST_TASKS = 2000
_MOST_MACHINES = 1000
_CORE_SHARE = 0.004
_QUICK_SECONDS = 0.3  # a pool's first replays may take this long before the share applies

_TOO_FEW = f"Policies are compared once {LEAST_WORKFLOWS} recent workflows have finished."
_TOO_LARGE = (
    f"The page replays up to {_MOST_TASKS:,} tasks on {_MOST_MACHINES:,} machines. "
    "For this pool, run flowtime compare on its trace."
)


class Outcome(Struct):
    policy: str
    role: str  # `own`, `rule` or `kube`
    mean_flowtime: float
    by_rule: float  # the share of an actor's decisions that `slack` made for it


class Replay(Struct):
    outcomes: list[Outcome] = []
    lower_bound: float = 0.0
    workflows: int = 0
    made_at: float = 0.0  # on the pool's clock
    why_none: str = ""


@dataclass
class _Latest:
    replay: Replay
    finished: int = -1
    seconds: float = 0.0
    next_at: float = 0.0
    is_playing: bool = False


_latest: WeakKeyDictionary[Pool, _Latest] = WeakKeyDictionary()


async def replay_of(service: Service, name: str) -> Replay:
    """Simulate outside the pool's lock, once more workflows finish and the CPU budget allows."""

    async def gather(locked: LockedPool) -> tuple[Pool, list[Workflow], list[MachineSpec], Policy]:
        locked.require_pool()
        recent = (await history_of(locked)).recent
        return (
            locked.pool,
            recent,
            machines_up(locked.pool),
            await service.policies.for_pool(locked.pool),
        )

    pool, recent, fleet, policy = await service.store.read(name, gather)
    latest = _latest.setdefault(pool, _Latest(Replay(why_none="The replay is being made.")))
    if latest.is_playing or latest.finished == pool.totals.finished:
        return latest.replay
    if time.monotonic() < latest.next_at:
        return latest.replay
    trace = _trace(recent)
    if sum(one.state == "finished" and bool(one.states) for one in recent) < LEAST_WORKFLOWS:
        return Replay(why_none=_TOO_FEW)
    if not fleet:
        return Replay(why_none="No machine is up.")
    if len(trace) < LEAST_WORKFLOWS or len(fleet) > _MOST_MACHINES:
        return Replay(why_none=_TOO_LARGE)
    finished, latest.is_playing = pool.totals.finished, True
    try:
        replay, seconds = await _play(service.turns, trace, fleet, policy, pool.settings)
    finally:
        latest.is_playing = False
    replay.made_at, latest.replay, latest.finished = pool.now, replay, finished
    latest.seconds += seconds
    if latest.seconds > _QUICK_SECONDS:
        latest.next_at = time.monotonic() + seconds / _CORE_SHARE
    return replay


def _trace(recent: list[Workflow]) -> list[Arrival]:
    trace, tasks = [], 0
    for workflow in recent:
        if workflow.state == "finished" and workflow.states:
            if (tasks := tasks + len(workflow.states)) > _MOST_TASKS:
                break
            trace.append(Arrival(workflow.submitted_at, as_estimated(workflow)))
    return sorted(trace, key=lambda arrival: arrival.at)


async def _play(
    turns: Turns,
    trace: list[Arrival],
    fleet: list[MachineSpec],
    own: Policy,
    settings: PoolSettings,
) -> tuple[Replay, float]:
    from flowtime_model.rollouts import run
    from flowtime_planner.policy import BASELINES, RULES, Planner

    scenario = Scenario(
        trace, fleet, settings.dispatch, settings.order, settings=settings.for_replay()
    )
    policies = RULES | {own.name: cast(Planner, own)}
    if any(machine.capacity is not None for machine in fleet):
        policies["kube"] = BASELINES["kube"]
    results, spent = {}, 0.0
    for name, policy in policies.items():
        results[name], seconds = await turns.take(partial(run, scenario, policy))
        spent += seconds
    if any(len(result.finished) < len(trace) for result in results.values()):
        replay = Replay(why_none="Some of the latest workflows suit no machine that is up now.")
    else:
        best = min(RULES, key=lambda name: results[name].mean_flowtime)
        roles = {best: "rule", own.name: "own", "kube": "kube"}
        outcomes = [
            Outcome(name, roles[name], one.mean_flowtime, 1 - _own_share(name, one))
            for name, one in results.items()
            if name in roles
        ]
        replay = Replay(outcomes, results[own.name].lower_bound, len(trace))
    return replay, spent


def _own_share(name: str, result: Result) -> float:
    return result.deciders.get(name, 0) / result.decisions
