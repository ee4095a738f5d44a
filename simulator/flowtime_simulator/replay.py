"""Run a trace over HTTP, against a running service."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
from msgspec import convert

from flowtime_client import Client, Event, Pool, UnavailableError
from flowtime_client.errors import NotFoundError
from flowtime_core.commands.reports import Report
from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.traces.pool_trace import machine_fields
from flowtime_formats.workflows.native import native_fields
from flowtime_simulator.orchestrator import Reply

_log = logging.getLogger(__name__)


class RemoteScheduler:
    """A `Scheduler` that is a pool of a running service."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def put_machine(
        self, at: float | None, machine: MachineSpec, state: MachineState | None
    ) -> None:
        fields = machine_fields(machine)
        self._pool.put_machine(fields.pop("id"), **fields, state=state, at=at)

    def submit(self, at: float, id: str, workflow: WorkflowSpec) -> None:
        # One caller asks for the whole pool, so nothing would renew a lease.
        fields = native_fields(workflow.with_options(lease=None))
        self._pool.submit(**msgspec.to_builtins(fields), id=id, at=at)

    def assign(self, at: float, reports: Sequence[Report], limit: int) -> Reply:
        events = [convert(report, Event, from_attributes=True) for report in reports]
        reply = self._pool.assign(events, limit=limit, at=at)
        revoked = [revocation.assignment for revocation in reply.revoked]
        return Reply(reply.assignments, revoked, reply.ask_again_at)

    def running(self) -> list[str]:
        return [workflow.id for workflow in self._pool.workflows(state="running")]

    def finished_at(self, id: str) -> float | None:
        try:
            workflow = self._pool.workflow(id)
        except NotFoundError:  # it failed so long ago that the pool has dropped it
            return None
        return workflow.finished_at if workflow.state == "finished" else None


@contextmanager
def scratch_pool(client: Client, keep: bool = False) -> Iterator[Pool]:
    """Make a pool with a new name. Remove it afterwards, even after an error or an interrupt."""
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
