from typing import Any

import msgspec
from fastapi import Request, Response

from flowtime_client.api.common import RevokedReply, given_fields
from flowtime_client.api.machines import (
    Heartbeat,
    MachineChanges,
    MachinePage,
    MachineReply,
    MachineStatus,
)
from flowtime_core.errors import quoted
from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import read_amounts
from flowtime_core.state.machine import by_number
from flowtime_service.rest.calls import reply, write
from flowtime_service.rest.inputs import MachineId, PoolId, read_json, read_query
from flowtime_service.rest.openapi import LAST_GROUP, documented
from flowtime_service.rest.paging import page
from flowtime_service.rest.queries import PageQuery, WriteQuery
from flowtime_service.rest.router import PoolRouter
from flowtime_service.rights import needs
from flowtime_service.store.locked_pool import LockedPool, Reply
from flowtime_service.views import assignment_view, machine_view, revoked_view

router = PoolRouter(prefix="/v1/pools/{pool}/machines", tags=["machines"])

_EXAMPLES = {
    "Register": {"speed": 4, "slots": 2, "labels": {"gpu": "yes"}},
    "With a capacity and a price": {
        "speed": 1,
        "slots": None,
        "capacity": {"cpu": 16, "memory": "128Gi", "gpu": 2},
        "bandwidth": 125e6,
        "kind": "g5.4xlarge",
        "price": 1.6,
    },
    "Drain": {"state": "draining"},
    "Return to service": {"state": "up"},
}


@router.locked("GET", "")
@needs("read")
async def list_machines(locked: LockedPool, query: PageQuery) -> MachinePage:
    """The machines, in order of registration."""
    machines, next_cursor = page(locked.pool.machines.values(), by_number, int, query)
    return MachinePage([machine_view(machine) for machine in machines], next_cursor)


@router.put(
    "/{machine}",
    **documented(MachineReply, query=WriteQuery, body=MachineChanges, examples=_EXAMPLES),
)
@needs("admin")
async def put_machine(request: Request, pool: PoolId, machine: MachineId) -> Response:
    """Register a machine or change it. `draining` keeps its tasks; `down` gives them back."""
    query = read_query(request, WriteQuery)
    changes = _in_core_terms(machine, read_json(await request.body(), MachineChanges))

    async def decide(locked: LockedPool) -> Reply:
        transaction = locked.begin()
        changed = transaction.put_machine(machine, **_with_slots(locked, machine, changes))
        fields = msgspec.structs.asdict(machine_view(changed))
        return reply(MachineReply(**fields, revoked=revoked_view(transaction.revoked)))

    return await write(request, pool, query, decide)


@router.locked("GET", "/{machine}")
@needs("read")
async def get_machine(locked: LockedPool, machine: MachineId) -> MachineStatus:
    """One machine."""
    return machine_view(locked.pool.machine(machine))


@router.locked("DELETE", "/{machine}", group=LAST_GROUP)
@needs("admin", logged="delete machine")
async def delete_machine(locked: LockedPool, machine: MachineId) -> RevokedReply:
    """Remove a machine. Its tasks are ready again, and are charged no attempt."""
    transaction = locked.begin()
    transaction.delete_machine(machine)
    return RevokedReply(revoked_view(transaction.revoked))


@router.locked("POST", "/{machine}/heartbeat")
@needs("admin")
async def heartbeat(locked: LockedPool, machine: MachineId) -> Heartbeat:
    """Say that a machine is alive. This never undoes `draining` or `down`: a PUT does."""
    heard = locked.begin().heartbeat(machine)
    queue = sorted(heard.assignments(), key=by_number)
    return Heartbeat(heard.state, [assignment_view(one) for one in queue])


@router.locked("POST", "/{machine}/clear")
@needs("admin", logged="clear machine")
async def clear_machine(locked: LockedPool, machine: MachineId) -> MachineStatus:
    """Forget a machine's failures and its measured speed, as after a repair."""
    return machine_view(locked.begin().clear_machine(machine))


def _in_core_terms(machine: str, changes: MachineChanges) -> dict[str, Any]:
    owner, given = f"machine {quoted(machine)}", given_fields(changes)
    if given.get("capacity") is not None:
        given["capacity"] = read_amounts(f"{owner}: capacity", given["capacity"])
    if "occupied" in given:
        given["occupied"] = read_amounts(f"{owner}: occupied", given["occupied"] or {})
    if "taints" in given:
        given["taints"] = tuple(sorted(set(given["taints"] or ())))
    if "labels" in given:
        given["labels"] = given["labels"] or {}
    return given


def _with_slots(locked: LockedPool, machine: str, changes: dict[str, Any]) -> dict[str, Any]:
    """Cleared `slots` go back to one, or with a capacity to no limit."""
    if changes.get("slots", 1) is not None:
        return changes
    known = locked.pool.machines.get(machine)
    capacity = changes.get("capacity", known and known.spec.capacity)
    return changes | {"slots": 1 if capacity is None else MAX_SLOTS}
