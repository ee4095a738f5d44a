from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from flowtime_client.api.common import Body, RevokedReply, given_fields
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
from flowtime_service.rest.calls import read, reply, write
from flowtime_service.rest.inputs import MachineId, PoolId, read_json, read_query
from flowtime_service.rest.openapi import documented
from flowtime_service.rest.paging import page
from flowtime_service.rest.queries import NoQuery, PageQuery, WriteQuery
from flowtime_service.store.turn import Reply, Turn
from flowtime_service.views import assignment_view, machine_view, revoked_view

router = APIRouter(prefix="/v1/pools/{pool}/machines", tags=["machines"])

_EXAMPLES = {
    "Register": {"speed": 4, "slots": 2, "labels": {"gpu": "yes"}},
    "With a capacity and a price": {
        "speed": 1,
        "capacity": {"cpu": 16, "memory": "128Gi", "gpu": 2},
        "bandwidth": 125e6,
        "kind": "g5.4xlarge",
        "price": 1.6,
        "taints": ["gpu"],
    },
    "Drain": {"state": "draining"},
}


@router.get("", **documented(MachinePage, query=PageQuery))
async def list_machines(request: Request, pool: PoolId) -> Response:
    """The machines, in order of registration."""
    query = read_query(request, PageQuery)

    async def view(turn: Turn) -> MachinePage:
        machines, next_cursor = page(turn.pool.machines.values(), by_number, int, query)
        return MachinePage([machine_view(machine) for machine in machines], next_cursor)

    return await read(request, pool, view)


@router.put(
    "/{machine}",
    **documented(MachineReply, query=WriteQuery, body=MachineChanges, examples=_EXAMPLES),
)
async def put_machine(request: Request, pool: PoolId, machine: MachineId) -> Response:
    """Register a machine or change it. `draining` keeps its tasks; `down` gives them back."""
    query = read_query(request, WriteQuery)
    changes = _in_core_terms(machine, read_json(await request.body(), MachineChanges))

    async def decide(turn: Turn) -> Reply:
        transaction = turn.begin()
        changed = transaction.put_machine(machine, **_with_slots(turn, machine, changes))
        fields = msgspec.structs.asdict(machine_view(changed))
        return reply(MachineReply(**fields, revoked=revoked_view(transaction.revoked)))

    return await write(request, pool, query, decide)


@router.get("/{machine}", **documented(MachineStatus))
async def get_machine(request: Request, pool: PoolId, machine: MachineId) -> Response:
    """One machine."""
    read_query(request, NoQuery)

    async def view(turn: Turn) -> MachineStatus:
        return machine_view(turn.pool.machine(machine))

    return await read(request, pool, view)


@router.delete("/{machine}", **documented(RevokedReply, query=WriteQuery))
async def delete_machine(request: Request, pool: PoolId, machine: MachineId) -> Response:
    """Remove a machine. Its tasks are ready again, and are charged no attempt."""
    query = read_query(request, WriteQuery)

    async def decide(turn: Turn) -> Reply:
        transaction = turn.begin()
        transaction.delete_machine(machine)
        return reply(RevokedReply(revoked_view(transaction.revoked)))

    return await write(request, pool, query, decide)


@router.post("/{machine}/heartbeat", **documented(Heartbeat, query=WriteQuery))
async def heartbeat(request: Request, pool: PoolId, machine: MachineId) -> Response:
    """Say that a machine is alive. This never undoes `draining` or `down`: a PUT does."""
    query = read_query(request, WriteQuery)
    read_json(await request.body(), Body)

    async def decide(turn: Turn) -> Reply:
        heard = turn.begin().heartbeat(machine)
        queue = sorted(heard.assignments(), key=by_number)
        return reply(Heartbeat(heard.state, [assignment_view(one) for one in queue]))

    return await write(request, pool, query, decide)


@router.post("/{machine}/clear", **documented(MachineStatus, query=WriteQuery))
async def clear_machine(request: Request, pool: PoolId, machine: MachineId) -> Response:
    """Forget a machine's failures and its measured speed, as after a repair."""
    query = read_query(request, WriteQuery)
    read_json(await request.body(), Body)

    async def decide(turn: Turn) -> Reply:
        return reply(machine_view(turn.begin().clear_machine(machine)))

    return await write(request, pool, query, decide)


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


def _with_slots(turn: Turn, machine: str, changes: dict[str, Any]) -> dict[str, Any]:
    """Cleared `slots` go back to one, or with a capacity to no limit."""
    if changes.get("slots", 1) is not None:
        return changes
    known = turn.pool.machines.get(machine)
    capacity = changes.get("capacity", known and known.spec.capacity)
    return changes | {"slots": 1 if capacity is None else MAX_SLOTS}
