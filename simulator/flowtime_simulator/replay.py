"""Run a trace over HTTP, against a running service."""

import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from msgspec import convert

from flowtime_client import Client, Event, Pool, UnavailableError
from flowtime_client.errors import NotFoundError
from flowtime_core.commands.reports import Report
from flowtime_core.records.amounts import write_amounts
from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.traces.arrivals import Trace
from flowtime_simulator.disturbances import CALM, Disturbances
from flowtime_simulator.orchestrator import Reply, orchestrate
from flowtime_simulator.results import Result

_log = logging.getLogger(__name__)


def put_machine(
    pool: Pool, machine: MachineSpec, state: MachineState | None = None, at: float | None = None
) -> None:
    pool.put_machine(
        machine.id,
        speed=machine.speed,
        slots=machine.slots,
        labels=machine.labels,
        state=state,
        capacity=None if machine.capacity is None else write_amounts(machine.capacity),
        occupied=write_amounts(machine.occupied),
        bandwidth=machine.bandwidth,
        kind=machine.kind,
        price=machine.price,
        taints=machine.taints,
        at=at,
    )


def submit(pool: Pool, id: str, workflow: WorkflowSpec, at: float) -> None:
    pool.submit(
        msgspec.to_builtins(workflow.task_specs()),
        id=id,
        on_failure=workflow.on_failure,
        priority=workflow.priority,
        group=workflow.group,
        type=workflow.type,
        at=at,
    )


class RemoteScheduler:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def put_machine(self, at: float, machine: MachineSpec, state: MachineState) -> None:
        put_machine(self._pool, machine, state, at)

    def submit(self, at: float, id: str, workflow: WorkflowSpec) -> None:
        submit(self._pool, id, workflow, at)

    def assign(self, at: float, reports: Sequence[Report], limit: int) -> Reply:
        events = [convert(report, Event, from_attributes=True) for report in reports]
        reply = self._pool.assign(events, limit=limit, at=at)
        revoked = [revocation.assignment for revocation in reply.revoked]
        return Reply(reply.assignments, revoked, reply.ask_again_at)

    def running(self) -> list[str]:
        return [workflow.id for workflow in self._pool.workflows(state="running")]

    def has_finished(self, id: str) -> bool:
        try:
            return self._pool.workflow(id).state == "finished"
        except NotFoundError:  # it failed so long ago that the pool has dropped it
            return False


@contextmanager
def scratch_pool(client: Client, keep: bool = False) -> Iterator[Pool]:
    """A pool of a new name, which is removed afterwards, also after an error or an interrupt."""
    pool = client.pool(f"replay-{uuid.uuid4().hex[:16]}")
    pool.configure(clock="manual", learning=False)
    try:
        yield pool
    except UnavailableError:
        keep = True  # removing it would only wait out the retries a second time
        _log.warning("the pool %s is left in the service", pool.id)
        raise
    finally:
        if not keep:
            pool.delete(force=True)


def replay(
    trace: Trace,
    fleet: Sequence[MachineSpec],
    pool: Pool,
    disturbances: Disturbances = CALM,
    on_arrival: Callable[[], object] = lambda: None,
) -> Result:
    """Play the trace in an empty pool on a manual clock."""
    return orchestrate(trace, fleet, RemoteScheduler(pool), disturbances, on_arrival=on_arrival)
