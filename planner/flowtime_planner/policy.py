"""The policies that the core calls. Each runs the compiled planner on the pool's mirror."""

from collections.abc import Iterable
from math import isnan

import numpy as np

from flowtime_core.commands.policy import MAX_WAITING_LISTED, Considered, Plan, Scope
from flowtime_core.records.amounts import Requests
from flowtime_core.records.attempt import Revocation
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.events import Assigned, Claimed
from flowtime_core.state.pool import Pool
from flowtime_planner import names
from flowtime_planner.actor import layout
from flowtime_planner.actor.layout import MAX_CANDIDATES
from flowtime_planner.schedule import plan, rebalance
from flowtime_planner.schedule.decision import Decision
from flowtime_planner.tables.mirror import Mirror, mirror_of
from flowtime_planner.tables.rows import Float32s
from flowtime_planner.tables.state import NONE, State


class Planner:
    """A policy that places tasks by one of the named rules."""

    version: str | None = None

    def __init__(self, rule: str) -> None:
        self.name = self.rule = rule
        self.by_arrival = rule == "kube"

    def set_up(self, s: State, neighbours: int = layout.NEIGHBOURS) -> None:
        """Configure the planner's tables for this policy."""
        s.policy.rule, s.policy.is_actor = names.RULE_CODES[self.rule], False
        s.policy.from_last_finish, s.policy.neighbours = self.rule in names.PAPER_RULES, neighbours
        for name in ("tiers", "candidates", "own", "scores"):
            s.reserve(name, MAX_CANDIDATES + 1)
        s.reserve("hosts", len(s.reserve("nodes", layout.most_nodes(neighbours))))
        s.reserve("bounds", neighbours + MAX_CANDIDATES + 1)
        s.reserve("bookings", 1 + layout.MAX_SIZES)
        s.reserve("sources", 3 * neighbours + 8)
        s.reserve("layers", layout.scratch_length(neighbours))

    def plan(self, pool: Pool, scope: Scope) -> Plan:
        rebalances = scope.may_stop and pool.settings.rebalance
        if rebalances and pool.settings.dispatch == "queue" and (stops := self._moves(pool, scope)):
            return Plan(stops=stops)
        has_ended = scope.workflow is not None and scope.workflow.state != "running"
        if has_ended or not pool.task_counts["ready"]:
            return Plan()
        mirror = self._begin(pool, scope, with_others=bool(scope.others))
        # Planning moves the mirror ahead of the pool, so it counts as out of date until the core
        # has applied the starts. After that, it need not read those starts again.
        changes, pool.changes = pool.changes, None
        s = mirror.state
        if not scope.may_stop:
            s.call.is_yet_to_preempt = False
        considered: dict[int, list[Considered]] = {}
        while (status := plan.plan(s)) != plan.DONE:
            if status == plan.NEEDS_ROOM:
                s.make_room()
            else:
                considered[int(s.call.placed)] = _explain(mirror)

        placed, stopped = plan.totals(s)
        starts = proposed = self._starts(pool, mirror, placed)
        left_for = None
        if scope.others and (caller := scope.workflow):
            own = _own_starts(proposed, caller.id, pool.now)
            left_for = next((one.workflow for one in proposed if one.workflow != caller.id), None)
            starts = [proposed[at] for at in own]
            considered = {place: considered[at] for place, at in enumerate(own) if at in considered}

        def resume_tracking() -> None:
            pool.changes = changes
            if len(starts) < len(proposed):  # The mirror has placements that the pool has not.
                for start in proposed:
                    pool.touch_task(pool.workflows[start.workflow].key, start.task)
                    pool.touch_doubts(start.machine)

        stops, claims = _preemptions(mirror) if stopped else ([], [])
        return Plan(starts, stops, considered, resume_tracking, claims, left_for)

    def _starts(self, pool: Pool, mirror: Mirror, placed: int) -> list[Assigned]:
        arrays, specs, starts = mirror.state.arrays, mirror.loader.fleet.specs, []
        proposals = arrays["proposals"][:placed].tolist()
        for (
            row,
            task,
            machine,
            start,
            finish,
            bound,
            fetch,
            run,
            price,
            cpu,
            memory,
            slowdown,
            weight,
            least_used,
            work,
            span,
            busy_until,
            constrained_work,
            by_actor,
        ) in proposals:
            workflow, spec = mirror.workflows[row], specs[machine]
            runtime, runtime_source = pool.runtime_of(workflow, task)
            policy, model = ("actor", self.version) if by_actor else (self.rule, None)
            kind_run = None if isnan(run) else run
            assert spec is not None
            default_cpu = (
                0 if spec.capacity is None or workflow.task(task).resources else spec.default_cpu
            )
            starts.append(
                Assigned(
                    workflow.id,
                    task,
                    spec.id,
                    runtime,
                    runtime_source,
                    start,
                    finish,
                    bound,
                    policy,
                    model,
                    (work, span, busy_until, constrained_work),
                    fetch,
                    kind_run,
                    price,
                    default_cpu,
                    booked=_booked(workflow, task, cpu, memory) if cpu or memory else None,
                    weight=weight,
                    least_used=least_used,
                    slowdown=slowdown or None,
                )
            )
        return starts

    def first_ready(self, pool: Pool, scope: Scope) -> tuple[list[tuple[Workflow, int, bool]], int]:
        if scope.workflow is not None and scope.workflow.state != "running":
            return [], 0
        mirror = self._begin(pool, scope)
        s = mirror.state
        rows = s.reserve("waiting", MAX_WAITING_LISTED)
        rows = rows[: plan.list_waiting(s, MAX_WAITING_LISTED)]
        owners = map(mirror.workflows.__getitem__, rows["workflow"].tolist())
        listed = list(zip(owners, rows["task"].tolist(), rows["could_start"].tolist(), strict=True))
        if scope.workflow is None:
            return listed, pool.task_counts["ready"]
        if scope.task is None:
            return listed, int(s.workflows[mirror.row_of[scope.workflow.key]].ready)
        return listed, len(listed)

    def prospects(self, pool: Pool) -> tuple[int, bool]:
        """Give the machines on which a ready task might start now, and whether one might preempt.

        The machines are a set of `Fleet`.
        """
        if not pool.task_counts["ready"]:
            return 0, False
        s = self._begin(pool, Scope(1)).state
        plan.find_useful_machines(s)
        useful = int.from_bytes(s.arrays["named"][: s.pool.words].tobytes(), "little")
        return useful, bool(s.call.is_yet_to_preempt)

    def _moves(self, pool: Pool, scope: Scope) -> list[Revocation]:
        """Stop the queued attempts that another machine would finish clearly sooner."""
        mirror = self._begin(pool, Scope(0))
        rows = mirror.state.reserve("waiting", scope.limit)
        found = rows[: rebalance.find_moves(mirror.state, scope.limit)].tolist()
        attempts = (mirror.workflows[row].attempts[task][-1] for row, task, _ in found)
        return [Revocation(attempt.id, "rebalanced") for attempt in attempts]

    def _begin(self, pool: Pool, scope: Scope, with_others: bool = False) -> Mirror:
        mirror = mirror_of(pool, self.by_arrival)
        s = mirror.state
        if mirror.set_up_for != (way := (self, scope.explain)):
            self.set_up(s)
            s.policy.pauses, mirror.set_up_for = scope.explain, way
        limit = min(scope.limit, pool.task_counts["ready"])
        s.reserve("proposals", (pool.task_counts["ready"] if with_others else limit) + 1)
        workflow = task = NONE
        if scope.workflow is not None:
            workflow = mirror.row_of[scope.workflow.key]
            if scope.task is not None:
                task = int(s.workflows[workflow].first) + scope.task
        if scope.candidates is not None:
            named = mirror.loader.words(pool.fleet.named(scope.candidates))
            s.arrays["named"][: len(named)] = named
        if with_others:
            is_present = s.arrays["workflows"]["is_present"]
            is_present.fill(False)
            is_present[[workflow, *(mirror.row_of[other.key] for other in scope.others)]] = True
            plan.begin_shared(s, limit, workflow, scope.candidates is not None)
        else:
            plan.begin(s, limit, workflow, task, scope.candidates is not None)
        return mirror


class ActorPlanner(Planner):
    """A policy that asks the actor. Where that has no answer, `slack` decides and is named."""

    def __init__(
        self,
        weights: Float32s,
        version: str,
        temperature: float = 1.0,
        neighbours: int = layout.NEIGHBOURS,
        left_to_rule: Iterable[str] = (),
    ) -> None:
        super().__init__("slack")
        if weights.shape != (layout.WEIGHT_COUNT,):
            raise ValueError(f"the actor has {layout.WEIGHT_COUNT} weights, not {weights.shape}")
        self.name, self.version = "actor", version
        self._weights = np.ascontiguousarray(weights, np.float32)
        self._temperature, self._neighbours = temperature, neighbours
        self._left_to_rule = sum({names.DECISION_KINDS[sort] for sort in left_to_rule})

    def set_up(self, s: State, neighbours: int = layout.NEIGHBOURS) -> None:
        super().set_up(s, self._neighbours)
        s.attach("weights", self._weights)
        s.policy.is_actor, s.policy.reads_graph = True, layout.reads_graph(self._weights)
        s.policy.temperature = self._temperature
        s.policy.chooses_sizes = layout.chooses_sizes(self._weights)
        s.policy.left_to_rule = self._left_to_rule


RULES = {name: Planner(name) for name in names.POOL_RULES}
BASELINES = {name: Planner(name) for name in names.RULE_CODES if name not in RULES}


def _own_starts(proposed: list[Assigned], workflow: str, now: float) -> list[int]:
    """Find a workflow's starts, up to the first that would take another's place in a queue."""
    own, left_to_others = [], set()
    for at, start in enumerate(proposed):
        if start.workflow != workflow:
            left_to_others.add(start.machine)
        elif start.expected_start > now and start.machine in left_to_others:
            break
        else:
            own.append(at)
    return own


def _preemptions(mirror: Mirror) -> tuple[list[Revocation], list[Claimed]]:
    s, workflows, stops, claims = mirror.state, mirror.workflows, [], {}
    for row, task, for_row, for_task in s.arrays["stops"][: s.call.stops].tolist():
        attempt = workflows[row].attempts[task][-1]
        stops.append(Revocation(attempt.id, "preempted"))
        claims[for_row, for_task] = Claimed(workflows[for_row].id, for_task, attempt.machine)
    return stops, list(claims.values())


def _booked(workflow: Workflow, task: int, cpu: int, memory: int) -> Requests:
    cut = {"cpu": cpu, "memory": memory}
    return tuple((name, cut.get(name) or amount) for name, amount in workflow.task(task).resources)


def _id(spec: MachineSpec | None) -> str:
    return "" if spec is None else spec.id


def _explain(mirror: Mirror) -> list[Considered]:
    """List the machines that the paused decision scored, best first."""
    s, decision = mirror.state, Decision(mirror.state)
    offers, terms = decision.offers.tolist(), decision.slack_terms()
    scores = dict(enumerate(decision.offers["score"].tolist()))
    if decision.by_actor:
        scored = zip(decision.candidates.tolist(), decision.scores.tolist(), strict=True)
        scores = {at: score for c, (at, score) in enumerate(scored) if not s.own[c].gives_way}
    considered = []
    for at, score in scores.items():
        row, start, fetch, run, finish, _ = offers[at]
        machine, cost = _id(mirror.loader.fleet.specs[row]), plan.price(s, row) * (fetch + run)
        considered.append(Considered(machine, score, start, finish, fetch, cost, terms[at]))
    best: dict[str, Considered] = {}  # A machine may have been scored at several sizes.
    for one in sorted(considered, key=lambda one: (one.score, one.expected_finish)):
        best.setdefault(one.machine, one)
    return list(best.values())
