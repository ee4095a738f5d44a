"""The core's records as the API shows them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import structs

from flowtime_client.api import assignments, common, machines, pools, workflows
from flowtime_core.commands.policy import Considered
from flowtime_core.learning.health import Health
from flowtime_core.records.amounts import write_amounts
from flowtime_core.records.attempt import Assignment, Revocation
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.conditions import why_omitted
from flowtime_core.state.machine import Machine
from flowtime_core.state.pool import Pool
from flowtime_core.state.uptime import bill
from flowtime_core.state.waiting import demand, why_blocked, why_waiting
from flowtime_service.deadlines import lateness_of
from flowtime_service.forecasts import Ends, shown_fields
from flowtime_service.store.archive import Summary, time_of

_written = lru_cache(maxsize=1024)(write_amounts)  # A view is only encoded, so many may share one.


def pool_view(pool: Pool) -> pools.PoolStatus:
    totals = pool.totals
    ended = {"finished": totals.finished, "failed": totals.failed, "cancelled": totals.cancelled}
    counts = pools.Counts(
        machines=len(pool.machines),
        workflows={"running": len(pool.workflows), **ended},
        tasks={str(state): count for state, count in pool.task_counts.items()},
        open_assignments=len(pool.assignments),
        failures=dict(totals.failures),
    )
    return pools.PoolStatus(
        id=pool.name,
        **structs.asdict(pool.settings),
        held=dict(sorted(pool.holdings.held.items())),
        now=time_of(pool),
        counts=counts,
        mean_flowtime=totals.mean_flowtime,
        lower_bound=totals.mean_lower_bound,
        cost=totals.cost,
        bill=bill(pool.uptime, pool.machines.values(), time_of(pool)),
        demand=write_amounts(tuple(demand(pool).items())),
        requested_demand=write_amounts(tuple(demand(pool, as_requested=True).items())),
    )


def machine_view(machine: Machine) -> machines.MachineStatus:
    spec, health = machine.spec, machine.health or Health()
    fields = structs.asdict(spec)
    fields.update(
        capacity=None if spec.capacity is None else write_amounts(spec.capacity),
        occupied=write_amounts(spec.occupied),
        taints=list(spec.taints),
    )
    return machines.MachineStatus(
        **fields,
        free=None if spec.capacity is None else write_amounts(tuple(machine.free.items())),
        state=machine.state,
        open_assignments=len(machine.occupants) + len(machine.waiting),
        last_seen=machine.last_seen,
        health=machines.MachineHealth(health.state, health.reason, health.trial_at),
        measured_speed=machine.measured_speed,
    )


def assignment_view(
    assignment: Assignment, considered: list[Considered] | None = None
) -> assignments.Assignment:
    booked = _written(assignment.resources) if assignment.resources else {}
    shown = assignments.Assignment(
        assignment.id,
        assignment.workflow,
        assignment.task,
        assignment.attempt,
        assignment.machine,
        assignment.public_state if assignment.state == "stopping" else assignment.state,
        assignment.replaces if assignment.attempt > 1 else None,
        assignment.expected_start,
        assignment.expected_finish,
        assignment.policy,
        assignment.model,
        [assignments.Candidate(*one) for one in considered] if considered else [],
        booked,
        requested=_written(assignment.requested) if assignment.requested else booked,
        cause=assignment.cause,
        detail=assignment.detail or None,
    )
    # msgspec omits a float only if it is the default object itself, and not any other 0.0.
    return structs.replace(shown, fetch=assignment.fetch) if assignment.fetch else shown


def revoked_view(revocations: Iterable[Revocation]) -> list[common.Revocation]:
    return [common.Revocation(one.assignment, one.reason) for one in revocations]


def summary_view(pool: Pool, summary: Summary, ends: Ends) -> workflows.WorkflowSummary:
    live = pool.workflows.get(summary.id) if summary.state == "running" else None
    end = ends.get(summary.number) if live else None
    fields = structs.asdict(summary)
    del fields["number"], fields["archived_at"], fields["use"]
    if controls := fields.pop("controls"):
        fields |= structs.asdict(controls)
    lateness = lateness_of(pool, summary, ends)
    return workflows.WorkflowSummary(
        **fields,
        late=lateness == "late",
        at_risk=lateness == "at_risk",
        open=live is not None and live.is_open,
        **shown_fields(pool, end),
    )


def size_view(workflow: Workflow) -> workflows.WorkflowSize:
    is_open = workflow.is_open and workflow.state == "running"
    sizes = (len(workflow.states), workflow.edges)
    return workflows.WorkflowSize(workflow.id, workflow.state, is_open, *sizes)


def standing_attempt(workflow: Workflow, task: int) -> Assignment | None:
    """The task's last attempt, unless the task has been taken off that machine since."""
    attempt = workflow.last_attempt(task)
    is_standing = attempt is not None and attempt.state in (workflow.states[task], "stopping")
    return attempt if is_standing else None


def task_view(pool: Pool, workflow: Workflow, task: int) -> workflows.TaskStatus:
    attempt, attempts = standing_attempt(workflow, task), workflow.attempts.get(task, ())
    runtime, source = pool.runtime_of(workflow, task)
    reason, detail = _why(pool, workflow, task)
    written = structs.asdict(workflow.task_spec(task))
    own = {name: value for name, value in written.items() if value is not None}
    if not own["noop"]:
        own["runtime"] = attempt.runtime if attempt else runtime
    own["resources"] = write_amounts(workflow.request_of(task))
    return workflows.TaskStatus(
        **own,
        state=workflow.states[task],
        machine=attempt.machine or None if attempt else None,
        assignment=attempt.id if attempt else None,
        attempts=len(attempts),
        failures=workflow.failures(task),
        runtime_source=attempt.runtime_source if attempt else source,
        started_at=attempt.started_at if attempt and attempt.state != "assigned" else None,
        finished_at=attempt.ended_at if attempt else None,
        output_bytes=attempt.output_bytes if attempt else None,
        cost=sum((one.cost for one in attempts), 0.0),
        paused=reason == "paused",
        reason=reason,
        detail=detail,
        last_failure=_last_failure(attempts),
        used=attempts[-1].used.to_spec() if attempts and attempts[-1].used else {},
    )


def _last_failure(attempts: Sequence[Assignment]) -> workflows.Failure | None:
    for one in reversed(attempts):
        if one.state == "failed" or one.reason == "timeout":
            return workflows.Failure(one.id, one.machine or None, one.cause, one.detail)
    return None


def _why(pool: Pool, workflow: Workflow, task: int) -> tuple[str | None, str | None]:
    if task in workflow.omitted:
        return None, why_omitted(workflow, task)
    if workflow.states[task] == "blocked":
        return why_blocked(workflow, task, time_of(pool))
    if workflow.states[task] != "ready":
        return None, None
    reason, detail = why_waiting(pool, workflow, task, now=time_of(pool))
    return reason, "no call for assignments has taken it yet" if reason == "limit" else detail
