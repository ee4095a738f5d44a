"""Events, checkpoints and ended workflows as bytes: a format version, then MessagePack.

Records are arrays, so a new field goes last, with a default, and older data reads as it is. Any
other change needs a conversion in `migrate`. A release that stores anything new raises
`FORMAT_VERSION`, and older releases then refuse its data as newer. A test fails if a stored type
changes and the version does not.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import DecodeError, field, msgpack

from flowtime_core.errors import FlowtimeError
from flowtime_core.learning.health import Health
from flowtime_core.learning.runtimes import RuntimeBook
from flowtime_core.learning.sizes import UseBook
from flowtime_core.learning.speed import SpeedRecord
from flowtime_core.records.attempt import Assignment, Revocation, Usage
from flowtime_core.records.caller import Caller
from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_core.records.settings import PoolSettings
from flowtime_core.records.statistics import GroupUse, Totals, Traffic
from flowtime_core.records.stored import Stored
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.callers import all_unannounced, with_revocations
from flowtime_core.state.events import Event
from flowtime_core.state.journal import FINAL
from flowtime_core.state.machine import Machine, by_number
from flowtime_core.state.pool import Pool
from flowtime_core.state.tasks import admit
from flowtime_core.state.uptime import Uptime
from flowtime_core.storage import migrate, parts

FORMAT_VERSION = 3

T = TypeVar("T")


class UnreadableDataError(FlowtimeError):
    code = "unreadable_data"


class _StoredMachine(Stored):
    spec: MachineSpec
    state: MachineState
    number: int
    last_seen: float
    idle_since: float
    usage: Usage
    first_assignment: int
    health: Health | None
    speed_record: SpeedRecord
    up_from: int
    billed_from: float


class _Checkpoint(Stored):
    name: str
    configured: bool
    settings: PoolSettings
    now: float
    machines: list[_StoredMachine]
    workflows: list[Workflow]
    withdrawn: list[Assignment]  # attempts that are still stopping after their workflows ended
    totals: Totals
    traffic: Traffic
    runtimes: RuntimeBook
    unassigned_work: float
    unannounced: tuple[Revocation, ...]
    served: dict[str, int] = {}
    uses: UseBook = field(default_factory=UseBook)
    group_use: dict[str, GroupUse] = {}
    callers: dict[str, Caller] = {}
    uptime: Uptime = field(default_factory=Uptime)


_HEADER = bytes([FORMAT_VERSION])
# Redis takes no value of over 512 MB, which a workflow at the limits could pass uncompressed.
_COMPRESS_FROM = 2**26
_COMPRESS_ENDED_FROM = 2**14  # Ended workflows are kept for days, and seldom read.
_USUAL_SHRINKING = 8
_COMPRESSED = b"\xc1"  # It follows the version. MessagePack never starts with this byte.
_encode = msgpack.Encoder().encode
_EVENTS = msgpack.Decoder(list[Event])
_WORKFLOW = msgpack.Decoder(Workflow)
_CHECKPOINT = msgpack.Decoder(_Checkpoint)


def encode_events(events: Sequence[Event]) -> bytes:
    return _HEADER + _encode(events)


def decode_events(data: bytes) -> list[Event]:
    return _decode(_EVENTS, data, "list of events", migrate.events)


def encode_workflow(workflow: Workflow) -> bytes:
    if len(workflow.states) > parts.AT_ONCE:
        return _joined(list(parts.pieces(workflow)), _COMPRESS_ENDED_FROM)
    return _joined([_encode(workflow)], _COMPRESS_ENDED_FROM)


def decode_workflow(data: bytes) -> Workflow:
    return _decode(_WORKFLOW, data, "workflow", migrate.workflow)


def encode_checkpoint(pool: Pool) -> bytes:
    return _joined(list(parts.pieces(facts_of(pool))), _COMPRESS_FROM)


def decode_checkpoint(data: bytes) -> Pool:
    stored = _decode(_CHECKPOINT, data, "checkpoint", migrate.checkpoint)
    pool = Pool(stored.name)
    pool.timer_heap = None
    pool.configured, pool.settings, pool.now = stored.configured, stored.settings, stored.now
    pool.totals, pool.traffic, pool.runtimes = stored.totals, stored.traffic, stored.runtimes
    pool.unassigned_work, pool.callers = stored.unassigned_work, stored.callers
    pool.unannounced = with_revocations({}, stored.unannounced)
    pool.served, pool.group_use = stored.served, stored.group_use
    pool.uses, pool.uptime = stored.uses, stored.uptime
    for facts in stored.machines:
        machine = Machine(facts.spec, facts.state, facts.number, facts.last_seen)
        machine.idle_since, machine.first_assignment = facts.idle_since, facts.first_assignment
        machine.usage, machine.up_from = facts.usage, facts.up_from
        machine.health, machine.speed_record = facts.health, facts.speed_record
        machine.billed_from = facts.billed_from
        pool.machines[facts.spec.id] = machine
        pool.touch_doubts(facts.spec.id)
    still_open = stored.withdrawn
    for workflow in stored.workflows:
        admit(pool, workflow, FINAL)
        still_open += [tries[-1] for tries in workflow.attempts.values() if tries[-1].is_open]
    for assignment in sorted(still_open, key=by_number):
        pool.assignments[assignment.id] = assignment
        pool.holdings.count(assignment, 1)
        machine = pool.machines[assignment.machine]
        if assignment.started_at is None:
            machine.waiting.append(assignment)
        else:
            machine.seat(assignment)
    return pool


def facts_of(pool: Pool) -> _Checkpoint:
    """Gather what a checkpoint stores, without copying. Pools are equal when their facts are."""
    machines = sorted(pool.machines.values(), key=by_number)
    return _Checkpoint(
        pool.name,
        pool.configured,
        pool.settings,
        pool.now,
        [
            _StoredMachine(
                m.spec,
                m.state,
                m.number,
                m.last_seen,
                m.idle_since,
                m.usage,
                m.first_assignment,
                m.health,
                m.speed_record,
                m.up_from,
                m.billed_from,
            )
            for m in machines
        ],
        sorted(pool.workflows.values(), key=by_number),
        [a for machine in machines for a in machine.occupants if a.is_withdrawn],
        pool.totals,
        pool.traffic,
        pool.runtimes,
        pool.unassigned_work,
        all_unannounced(pool),
        pool.served,
        uses=pool.uses,
        group_use=pool.group_use,
        callers=pool.callers,
        uptime=pool.uptime,
    )


def plain_size(data: bytes) -> int:
    """About how many bytes a stored value has once it is decompressed."""
    return len(data) * (_USUAL_SHRINKING if data[1:2] == _COMPRESSED else 1)


def _joined(pieces: list[bytes], compress_from: int) -> bytes:
    if sum(map(len, pieces)) >= compress_from:
        packer = zlib.compressobj(level=1)
        pieces = [_COMPRESSED, *map(packer.compress, pieces), packer.flush()]
    return b"".join([_HEADER, *pieces])


def _decode(
    decoder: msgpack.Decoder[T], data: bytes, what: str, convert: Callable[[Any], None]
) -> T:
    version = data[0] if data else 0
    if version > FORMAT_VERSION:
        raise UnreadableDataError(
            f"a stored {what} has format version {version}, from a newer release; "
            f"this release reads up to {FORMAT_VERSION}"
        )
    if not version:
        raise UnreadableDataError(f"a stored {what} is damaged: it has no format version")
    try:
        if data[1:2] == _COMPRESSED:
            data = data[:1] + zlib.decompress(memoryview(data)[2:])
        if version == FORMAT_VERSION:
            return decoder.decode(memoryview(data)[1:])
        plain = msgpack.decode(memoryview(data)[1:])
        convert(plain)
        return decoder.decode(_encode(plain))
    except (DecodeError, AttributeError, LookupError, TypeError, ValueError, zlib.error) as error:
        raise UnreadableDataError(f"a stored {what} is damaged: {error}") from None
