"""A call for assignments: the core asks a policy for a plan, verifies it, and carries it out.

A plan's starts come first. Each is verified against the pool as the earlier ones left it, so no
start can count on room that the same plan frees. Then come the stops. An attempt that may be
running keeps its room until its end is reported. A queued attempt ends at once, and the policy is
then asked for a second plan, so that those tasks can be placed again in the same call.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from flowtime_core.commands import callers, endings
from flowtime_core.commands.context import Context
from flowtime_core.commands.policy import Placement, Plan, Policy, Scope, Waiting
from flowtime_core.commands.verification import verify_claim, verify_start, verify_stops
from flowtime_core.errors import ConflictError, InvalidInputError, NotFoundError, quoted
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.task import Profile
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import WaitingReason, why_waiting


class Request(Struct, frozen=True):
    """A call for assignments."""

    limit: int = 256
    workflow: str | None = None
    task: str | None = None
    candidates: Sequence[str] | None = None
    explain: bool = False


def assign(context: Context, policy: Policy, scope: Scope) -> list[Placement]:
    """Assign ready tasks, and add to `context.revoked` what no earlier call has announced."""
    pool, workflow, task = context.pool, scope.workflow, scope.task
    placements: list[Placement] = []
    if workflow is not None:
        callers.note_asked(context, workflow, wants_room=scope.limit > 0)
    if workflow is not None and task is not None and workflow.states[task] != "ready":
        placements.append(Placement(_current_attempt(workflow, task)))
    elif pool.task_counts["ready"] or (scope.may_stop and pool.settings.rebalance):
        plan = policy.plan(pool, scope)
        placements = _carry_out(context, scope, plan)
        if plan.stops and any(stop.assignment not in pool.assignments for stop in plan.stops):
            rest = replace(scope, limit=scope.limit - len(placements), may_stop=False)
            placements += _carry_out(context, rest, policy.plan(pool, rest))
        if workflow is None and scope.candidates is None and len(placements) < scope.limit:
            pool.outlook.asked_at = pool.now
    if pool.unannounced:
        callers.announce(context, workflow)
    return placements


def _carry_out(context: Context, scope: Scope, plan: Plan) -> list[Placement]:
    """Verify and apply a plan. Nothing else lets a policy change the pool."""
    pool, placements, context.left_for = context.pool, [], plan.left_for
    for index, start in enumerate(plan.starts):
        workflow = verify_start(pool, scope, start)
        context.emit(start)
        placements.append(Placement(workflow.attempts[start.task][-1], plan.considered.get(index)))
    if plan.after_starts is not None:
        plan.after_starts()
    if pool.doubted:
        # A start on a failing or slow machine is a trial, and moves the time of the next one.
        # The planner does not read its own starts back, so it must be told of that.
        for id in pool.doubted.intersection(start.machine for start in plan.starts):
            pool.touch_doubts(id)
    if plan.stops:
        verify_stops(pool, scope, plan.stops)
        endings.stop(context, plan.stops)
    for claim in plan.claims:
        verify_claim(pool, claim)
        context.emit(claim)
    return placements


def _current_attempt(workflow: Workflow, task: int) -> Assignment:
    """A call for a task that is already assigned gets the same assignment again."""
    attempt = workflow.last_attempt(task)
    if attempt is not None and attempt.state in ("assigned", "running"):
        return attempt
    is_stopping = attempt is not None and workflow.states[task] == "running"
    state = "stopping" if is_stopping else workflow.states[task]
    raise ConflictError(
        f"task {quoted(workflow.task(task).id)} is {state}, not ready", code="task_not_ready"
    )


def list_waiting(
    pool: Pool, policy: Policy, scope: Scope, limit_reached: bool, left_for: str | None
) -> tuple[list[Waiting], int]:
    """List the first tasks that a call left ready, with their reasons, and count them all."""
    if scope.workflow and scope.task is not None and scope.workflow.states[scope.task] != "ready":
        return [], 0
    first, total = policy.first_ready(pool, scope)
    # This is a set of machines as bits, in which -1 means all of them.
    among = -1 if scope.candidates is None else pool.fleet.named(scope.candidates)
    listed: list[Waiting] = []
    # This loop runs a hundred times in most calls. Tasks with one profile wait for one reason, and
    # neighbours in the list mostly share both their workflow and their profile.
    by_profile: dict[Profile, tuple[WaitingReason, str | None]] = {}
    last_workflow = last_profile = None
    for workflow, task, could_start in first:
        if workflow is not last_workflow:
            last_workflow, spec, attempts = workflow, workflow.submitted, workflow.attempts
            id, task_ids, profiles = workflow.id, spec.ids, spec.profiles
            is_plain = not (workflow.added or workflow.paused or workflow.claims)
            is_full = (workflow.adjusted or spec).max_running and pool.holdings.is_full(workflow)
        if is_plain or task not in workflow.added:
            task_id, profile = task_ids[task], profiles[task]
        else:
            task_id, profile = workflow.task(task).id, workflow.profile_of(task)
        is_special = not is_plain and (task in workflow.paused or task in workflow.claims)
        if is_full or is_special or task in attempts:
            reason, detail = why_waiting(pool, workflow, task, among, was_asked=True)
        else:
            if profile is not last_profile:
                last_profile = profile
                if profile not in by_profile:
                    by_profile[profile] = why_waiting(pool, workflow, task, among, was_asked=True)
                shared = by_profile[profile]
            reason, detail = shared
        if could_start and limit_reached:
            limits = pool.settings.limits
            if reason == "busy":
                reason = "limit"
            elif reason == "holds" and not pool.holdings.lacking(profile.holds, limits):
                reason, detail = "limit", None
        elif left_for and could_start and reason in ("busy", "limit"):
            reason, detail = "busy", f"room is left for workflow {quoted(left_for)}, which is ahead"
        listed.append((id, task_id, reason, detail))
    return listed, total


def scope_of(context: Context, request: Request) -> Scope:
    workflow, task = None, None
    if request.workflow is not None:
        workflow = context.workflow(request.workflow)
    if request.task is not None:
        if workflow is None:
            raise InvalidInputError("`task` needs `workflow`, to say whose task it is")
        task = workflow.places.get(request.task)
        if task is None:
            raise NotFoundError(
                f"workflow {quoted(workflow.id)} has no task {quoted(request.task)}",
                code="task_not_found",
            )
    may_stop = task is None and request.candidates is None
    others = (
        [] if workflow is None or task is not None else callers.present_others(context, workflow)
    )
    return Scope(
        request.limit, workflow, task, request.candidates, request.explain, may_stop, others
    )
