"""Turns names into row numbers, and machines and workflows into rows."""

from collections.abc import Collection, Iterable
from itertools import chain, groupby, repeat
from math import ceil, inf, log2, nan
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple, replace
from numpy.typing import NDArray

from flowtime_core.learning.health import special_needs
from flowtime_core.learning.runtimes import MAX_KINDS_LEARNT, NO_TYPE
from flowtime_core.learning.sizes import use_key
from flowtime_core.learning.trend import Trend
from flowtime_core.limits import MAX_PREEMPTIONS
from flowtime_core.records.amounts import DIVISIBLE_UP_TO, ONE, Requests, parts
from flowtime_core.records.dag import Shape
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.statistics import GroupUse
from flowtime_core.records.task import ANYWHERE, Holds, Profile
from flowtime_core.records.use import cores_and_bytes
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.booking import is_sizing
from flowtime_core.state.holdings import UNLISTED_LIMIT
from flowtime_core.state.pool import Pool
from flowtime_planner.actor.layout import MAX_SIZES, MAX_TIERS
from flowtime_planner.schedule.cost import WHOLE
from flowtime_planner.tables import updates
from flowtime_planner.tables.families import load_families
from flowtime_planner.tables.rows import Floats, Ints, dtype_of
from flowtime_planner.tables.sizes import SizeLoader
from flowtime_planner.tables.state import (
    BLOCK_SIZES,
    CONTENDER_DIGITS,
    CPU,
    MAX_CLAIMS,
    MAX_RESERVATIONS,
    MAX_STOPS,
    MEMORY,
    NONE,
    Link,
    State,
    StaticTask,
)

NO_GROUP = 0  # for tasks whose workflows have ended

_LEAST_FOR_A_SHORTLIST = 16  # machines of a speed, on average
_MOST_SHORTLISTS = 64
_RESOURCE_BITS = 63
_COARSE_STEPS = 8  # for each doubling of an amount
_NEVER_USED = GroupUse(at=-inf)
_MACHINE_SETS = ("up", "named", "with_room", "reservable", "allowed", "narrowed", "picked")
_BACKFILL_SETS = ("reserved", "draining")
_HEALTH_SETS = ("not_set_aside", "last_succeeded")


class Packed(NamedTuple):
    static_tasks: NDArray[Any]
    links: NDArray[Any]


class Loader:
    """Builds a state from a pool's settings and machines, and packs workflows for it.

    If it `is_coarse`, requests that are close, and fit the same machines, count as the first seen.
    """

    def __init__(self, pool: Pool, by_arrival: bool, is_coarse: bool = False) -> None:
        self.fleet, self.settings, self._book = pool.fleet, pool.settings, pool.runtimes
        self._machines, self._group_use = pool.machines, pool.group_use
        self._columns = {"": 0, "cpu": 1, "memory": 2}  # slots come first, and have no name
        for name in self.fleet.resources:
            self._columns.setdefault(name, len(self._columns))
        self._in_parts = self._divisible_columns()
        self._profiles: dict[tuple[Profile, str | None], int] = {}  # with the type, if it is sized
        self._masks: dict[int, int] = {}
        self._constraints: dict[Profile, int] = {}
        self._alike: dict[tuple[Profile, int], Profile] | None = {} if is_coarse else None
        self._up: int | None = None  # the machines that were up when the fleet was last read
        self._groups: dict[str | None, int] = {None: NO_GROUP}
        self._types: dict[str | None, int] = {}
        self._trends: dict[int, Trend] = {}  # as each row was last written
        self._kinds: dict[str | None, int] = {None: NONE}
        self._limits: dict[str, int] = {}
        self._hold_count = 0
        self._need_bits: dict[str, int] = {}
        self._specs: dict[int, tuple[MachineSpec, list[int]]] = {}  # and what tasks may use of each
        self.has_missing = False  # whether any task has come without a runtime
        self.is_sizing = is_sizing(pool) and not by_arrival  # `kube` always books the request

        self.state = s = State()
        s.pool.hold = self.settings.dispatch == "hold" or by_arrival
        s.pool.by_rank, s.pool.by_arrival = self.settings.order == "rank", by_arrival
        s.pool.cost_weight, s.pool.resources = self.settings.cost_weight, len(self._columns)
        s.pool.cpu_unit, s.pool.memory_unit = self.scaled(CPU, 1), self.scaled(MEMORY, 1)
        if self.settings.dispatch == "hold" and not by_arrival:  # Under `queue`, no group waits.
            s.pool.share_memory = self.settings.share_memory
        s.pool.max_preemptions = MAX_PREEMPTIONS
        s.reserve("claims", 2 * MAX_CLAIMS)
        self.sizes = SizeLoader(s, pool.uses)
        s.reserve("free_blocks", BLOCK_SIZES**2).fill(NONE)
        s.reserve("least_need", len(self._columns))
        self.put_machines(self.fleet.row_of)

    @property
    def names_known(self) -> int:
        """Count the names with rows. None is freed, so the mirror reloads when most are unused."""
        return len(self._profiles) + len(self._groups) + len(self._types) + len(self._kinds)

    @property
    def types(self) -> list[str | None]:
        """The types' names, in the order of their rows."""
        return list(self._types)

    def can_put(self, ids: Iterable[str]) -> bool:
        """Whether these machines still fit the tables' layout."""
        for row in (self.fleet.row_of[id] for id in ids if id in self.fleet.row_of):
            new, old = self.fleet.specs[row], self._specs.get(row)
            if new and old and (new.capacity is None) != (old[0].capacity is None):
                return False
        has_columns = all(name in self._columns for name in self.fleet.resources)
        return has_columns and self._in_parts == self._divisible_columns()

    def put_machines(self, ids: Collection[str]) -> None:
        s, count, width = self.state, len(self.fleet.specs), len(self._columns)
        machines = s.reserve("machines", count)
        for end in ("last_occupant", "first_queued", "last_queued"):
            machines[end][s.pool.machines : count] = NONE
        s.pool.machines, s.pool.words = count, count // 64 + 1
        rows = [self.fleet.row_of[id] for id in ids if id in self.fleet.row_of]
        specs = [spec for row in rows if (spec := self.fleet.specs[row])]
        is_same_fleet = self._up == self.fleet.up and all(map(self._is_only_occupied, ids))
        for name, values in (
            ("speed", [self._machines[spec.id].speed for spec in specs]),
            ("slots", [spec.slots for spec in specs]),
            ("has_capacity", [spec.capacity is not None for spec in specs]),
            ("default_cpu", [self.scaled(CPU, spec.default_cpu) for spec in specs]),
            ("cores", [ceil(dict(spec.capacity or ()).get("cpu", 0) / ONE) for spec in specs]),
            ("bandwidth", [spec.bandwidth or inf for spec in specs]),
            ("kind", [self._kind(spec.kind) for spec in specs]),
            ("price", [(spec.price or 0.0) / 3600 for spec in specs]),
            ("up_from", [self._machines[spec.id].up_from for spec in specs]),
            ("is_stale", [True]),
        ):
            machines[name][rows] = values
        s.arrays["bundles"]["is_stale"][machines["bundle"][rows]] = True
        for name in ("overdrafts", "spare"):
            s.reserve(name, count * width)
        capacities, free = (s.reserve(name, count * width) for name in ("capacities", "free"))
        for row, spec in zip(rows, specs, strict=True):
            here = slice(row * width, (row + 1) * width)
            capacities[here] = whole = self._vector(spec.slots, spec.capacity or ())
            usable = [a - b for a, b in zip(whole, self._vector(0, spec.occupied), strict=True)]
            free[here] += np.subtract(usable, self._specs[row][1]) if row in self._specs else usable
            self._specs[row] = spec, usable
        if not is_same_fleet:
            self._refresh_fleet()

    def pack(self, spec: WorkflowSpec, shape: Shape, actual: WorkflowSpec | None = None) -> Packed:
        """Turn a workflow into rows. `actual` is the same workflow with its true runtimes."""
        packed = self.pack_tasks(spec, shape, actual)
        if spec.contingent:
            packed.static_tasks["is_skipped"][list(spec.contingent)] = True
        return packed

    def pack_tasks(
        self, spec: WorkflowSpec, shape: Shape, actual: WorkflowSpec | None = None
    ) -> Packed:
        """This reads the graph only from `shape`, so `spec` may be a part of a workflow."""
        size = len(spec.ids)
        if not self.has_missing and None in spec.nominal_runtimes:
            self.has_missing = True
            self.refresh_types()
        static_tasks = np.zeros(size, dtype_of(StaticTask))
        static_tasks["runtime"], static_tasks["tail"] = shape.runtimes, shape.tails
        static_tasks["true_runtime"] = nan if actual is None else actual.shape.runtimes
        static_tasks["shortest_tail"] = shape.shortest_tails
        static_tasks["by_position"] = (
            shape.by_rank if self.settings.order == "rank" else range(size)
        )
        static_tasks["child_count"] = list(map(len, shape.children))
        static_tasks["parent_count"] = list(map(len, shape.parents))
        if spec.noops:
            self.state.pool.has_noops, static_tasks["is_noop"][spec.noops] = True, True
            static_tasks["wait"] = [task.wait for task in spec.tasks]
        sized_as = (task.sized_as for task in spec.tasks) if self.is_sizing else repeat(None)
        runs = groupby(zip(spec.profiles, sized_as, strict=False)) if spec.is_choosy else ()
        profiles: list[int] = []
        for alike, run in runs:
            profiles += [self.profile(*alike)] * len(list(run))
        static_tasks["true_cores"] = static_tasks["true_peak"] = nan
        if self.is_sizing and actual is not None and actual.has_use:
            used = [(t.used.cpu, t.used.memory) if t.used else (None, None) for t in actual.tasks]
            static_tasks["true_cores"], static_tasks["true_peak"] = np.array(used, float).T
        static_tasks["profile"] = profiles or self.profile(ANYWHERE)
        static_tasks["given"] = [nan if given is None else given for given in spec.nominal_runtimes]
        types = {name: self._type(name) for name in set(spec.types)}
        static_tasks["type"] = list(map(types.__getitem__, spec.types))
        if spec.moves_data or spec.has_kind_runtimes:
            static_tasks["kind_count"] = [len(task.runtimes) for task in spec.tasks]
            links = self._links_with_amounts(spec, shape, actual or spec)
            return Packed(static_tasks, np.array(links, dtype_of(Link)))
        # A generator lets other threads run while millions of edges are read.
        near = (side for sides in zip(shape.children, shape.parents, strict=True) for side in sides)
        targets = np.fromiter(chain.from_iterable(near), np.int32)
        edges = np.empty(len(targets), dtype_of(Link))
        edges["target"], edges["amount"] = targets, nan
        return Packed(static_tasks, edges)

    def profile(self, profile: Profile, sized_as: str | None = None) -> int:
        """Give the row of such tasks, or that of those among them that are sized as this type."""
        if self._alike is not None:
            rough = [(name, round(_COARSE_STEPS * log2(x))) for name, x in profile.resources if x]
            alike = replace(profile, resources=tuple(rough)), self.fleet.eligible(profile)
            profile = self._alike.setdefault(alike, profile) if rough else profile
        row = self._profiles.get((profile, sized_as))
        if row is None:
            if sized_as is not None and not (sized_as and any(cores_and_bytes(profile.resources))):
                return self.profile(profile)
            s, width = self.state, len(self._columns)
            as_requested = self.profile(profile) if sized_as else len(self._profiles)
            row = self._profiles[profile, sized_as] = len(self._profiles)
            s.pool.profiles = row + 1
            needs = s.reserve("needs", (row + 1) * width)[row * width : (row + 1) * width]
            needs[:] = self._vector(1, profile.resources)
            rows = s.reserve("profiles", row + 1)
            sizing = self.sizes.row(use_key(sized_as, profile.resources)) if sized_as else NONE
            rows["as_requested"][row], rows["sizing"][row] = as_requested, sizing
            s.pool.has_sizes |= sizing != NONE
            rows["names_nothing"][row] = not profile.resources
            rows["asks_nothing"][row] = not any(amount for _, amount in profile.resources)
            rows["asks"][row] = _resource_bits(needs > 0) if profile.resources else 0
            rows["mask"][row], rows["weight"][row] = self._mask(profile), self._weights(row)[0]
            lacking = tuple(one for one in profile.resources if one[0] not in self._columns)
            alike_but_for_needs = replace(profile, resources=lacking, holds=())
            known = self._constraints
            rows["constraints"][row] = known.setdefault(alike_but_for_needs, len(known))
            names = special_needs(profile.requires, profile.resources)
            rows["special_needs"][row] = sum(set(map(self._need_bit, names)))
            rows["holds"][row], rows["hold_count"][row] = self._holds(profile.holds)
        return row

    def scaled(self, column: int, thousandths: float) -> int:
        """Convert an amount to the unit of its column, which is parts or whole thousandths."""
        if self._in_parts[column]:  # a larger amount fits no machine, and would overflow
            return parts(min(thousandths, 2 * DIVISIBLE_UP_TO))
        return ceil(thousandths)

    def group(self, name: str) -> int:
        if name not in self._groups:
            row = self._groups[name] = len(self._groups)
            group = self.state.reserve("groups", row + 1)[row]
            group.share, group.served = self.settings.shares.get(name, 1.0), NONE
            group.is_named = bool(name)
            self.refresh_group(name)
        return self._groups[name]

    def refresh_group(self, name: str) -> None:
        """Copy what the group has used, if it has a row."""
        if name in self._groups:
            use = self._group_use.get(name, _NEVER_USED)
            updates.set_group_use(self.state, self._groups[name], *astuple(use))

    def controls(self, spec: WorkflowSpec) -> tuple[int, int, float, bool]:
        """Return a workflow's controls as an `ArrivalRow` has them."""
        if spec.preemptible:
            self.state.reserve("stops", MAX_STOPS)
        return spec.priority, spec.max_running or 0, spec.deadline or inf, spec.preemptible

    def refresh_types(self, names: Iterable[str | None] | None = None) -> None:
        """Copy the pool's runtime estimates for these types, or for all types."""
        s, book = self.state, self._book
        if self.has_missing:
            s.pool.mean_runtime = book.estimate(None)[0]
        for name in self._types if names is None else names:
            if (row := self._types.get(name)) is None:
                continue
            record = book.of(name)
            compared = self.fleet.row_of.get(book.of(name or NO_TYPE).compare_with or "", NONE)
            if not self.has_missing:  # the rest is costly, and nothing would read it
                s.arrays["types"][row] = nan, record.factor, 0, compared
                continue
            by_kind = [(self._kind(kind), run) for kind, run in book.by_kind(name).items()]
            runtime = book.estimate(name)[0] if record.runs else nan
            s.arrays["types"][row] = runtime, record.factor, len(by_kind), compared
            if (trend := record.history.trend) is not self._trends.get(row):
                s.arrays["trends"][row], self._trends[row] = astuple(trend), trend
            if by_kind:
                kinds = s.reserve("type_kinds", (row + 1) * MAX_KINDS_LEARNT)
                kinds[row * MAX_KINDS_LEARNT :][: len(by_kind)] = by_kind

    def refresh_doubts(self, ids: Iterable[str]) -> None:
        """List the doubts about these machines, in place of the earlier list."""
        doubts = []
        for row, id in sorted((self.fleet.row_of[id], id) for id in ids):
            health, speed = self._machines[id].health, self._machines[id].speed_record
            if health and health.trial_at is not None:
                for kind, name in health.failing:
                    task_type = self._type(name) if kind == "type" else NONE
                    need = self._need_bit(name) if kind == "need" else 0
                    doubts.append((row, task_type, need, health.trial_at, 0.0, 0.0))
            if speed.slowness > 1:
                doubts.append((row, NONE, 0, speed.trial_at, speed.backoff, speed.used_at))
        self.state.pool.doubts = len(doubts)
        if doubts:
            self.state.reserve("doubts", len(doubts))[: len(doubts)] = doubts

    def words(self, machines: int) -> Ints:
        return np.frombuffer(machines.to_bytes(8 * int(self.state.pool.words), "little"), np.int64)

    def _is_only_occupied(self, id: str) -> bool:
        """Whether nothing but its `occupied` has changed, since this machine was last read."""
        row, machine = self.fleet.row_of.get(id, NONE), self._machines.get(id)
        if machine is None or row not in self._specs:
            return False
        before = replace(self._specs[row][0], occupied=machine.spec.occupied)
        return before == machine.spec and self.state.machines[row].speed == machine.speed

    def _refresh_fleet(self) -> None:
        s, pool, width = self.state, self.state.pool, len(self._columns)
        self._up, had_capacities = self.fleet.up, bool(pool.has_capacities)
        for name in _MACHINE_SETS + _BACKFILL_SETS + _HEALTH_SETS:
            s.reserve(name, pool.words)
        s.reserve("contenders", CONTENDER_DIGITS * pool.words)
        s.reserve("offers", pool.machines + 1 + MAX_SIZES)
        s.arrays["up"][: pool.words] = words = self.words(self.fleet.up)
        up = np.unpackbits(words.view(np.uint8), bitorder="little").nonzero()[0]
        machines = s.arrays["machines"]
        speeds = machines["speed"][up]
        machines["tier"][up], machines["demand"] = _tiers(speeds), 0
        pool.up, pool.top_speed = len(up), speeds.max() if len(up) else 1.0
        pool.power, pool.speeds = speeds @ machines["slots"][up], speeds.sum()
        pool.has_capacities = bool(self.fleet.with_capacity)
        pool.has_bandwidths = bool((machines["bandwidth"][up] < inf).any())
        pool.has_prices = bool(machines["price"][up].any())
        capacities = s.arrays["capacities"][: pool.machines * width].reshape(-1, width)[up]
        s.attach("totals", (capacities.T * speeds).sum(axis=1) * (len(up) / (speeds.sum() or 1.0)))
        machines["scarce"][up] = scarce = _resource_bits((capacities > 0) & ~capacities.all(axis=0))
        pool.has_scarce_resources = bool(scarce.any())
        s.reserve("reservations", MAX_RESERVATIONS * pool.machines * pool.has_capacities)

        plain = (1 << int(pool.machines)) - 1 & ~self.fleet.with_capacity
        s.attach("without_capacity", self.words(plain).copy())
        self._refresh_shortlists(up, speeds)
        load_families(s, up, capacities)

        self._masks.clear()
        s.arrays["masks"].view(np.uint8).fill(0)
        profiles = s.arrays["profiles"][: pool.profiles]
        profiles["mask"] = self._all_masks(capacities)
        profiles["weight"] = self._weights(0)
        s.make_room()
        updates.recount_weights(s, len(self._groups), had_capacities or bool(pool.has_capacities))

    def _all_masks(self, capacities: Ints) -> Ints:
        """Thousands of requests may differ a little, so ask once for those that fit alike."""
        s, width = self.state, len(self._columns)
        profiles = s.arrays["profiles"][: s.pool.profiles]
        needs = s.arrays["needs"][: len(profiles) * width].reshape(-1, width)
        classes = profiles["constraints"]
        for column in range(CPU, width):
            sizes = np.union1d(capacities[:, column], [0])
            too_small = np.searchsorted(sizes, needs[profiles["as_requested"], column])
            classes = np.unique(classes * (len(sizes) + 1) + too_small, return_inverse=True)[1]
        known, firsts = list(self._profiles), np.unique(classes, return_index=True)[1]
        return np.take([self._mask(known[first][0]) for first in firsts], classes).astype(np.int64)

    def _refresh_shortlists(self, up: Ints, speeds: Floats) -> None:
        s, pool = self.state, self.state.pool
        distinct, places = np.unique(speeds, return_inverse=True)
        differ = pool.has_capacities or pool.has_bandwidths or pool.cost_weight
        pays = 0 < len(distinct) <= min(len(up) // _LEAST_FOR_A_SHORTLIST, _MOST_SHORTLISTS)
        pool.shortlists = len(distinct) if pays and not differ else 0
        if pool.shortlists:
            members = np.zeros((len(distinct), 64 * pool.words), bool)
            members[places, up], s.arrays["machines"]["shortlist"][up] = True, places
            s.attach("speed_bits", np.packbits(members, bitorder="little").view(np.int64))
            s.reserve("shortlists", len(distinct))

    def _mask(self, profile: Profile) -> int:
        s, machines = self.state, self.fleet.eligible(profile)
        row = self._masks.setdefault(machines, count := len(self._masks))
        if row == count:
            s.pool.masks, width = row + 1, int(s.pool.words)
            bits = s.reserve("mask_bits", (row + 1) * width)
            bits[row * width : (row + 1) * width] = self.words(machines)
            share = machines.bit_count() / (self.fleet.up.bit_count() or 1)
            s.reserve("masks", row + 1)["share"][row] = share
            if 0 < share < 1:
                s.pool.has_scarce = True
        return row

    def _weights(self, first: int) -> Ints:
        """Return each profile's largest share of any pool resource, from row `first` on."""
        s, end, width = self.state, len(self._profiles), len(self._columns)
        profiles, totals = s.arrays["profiles"][first:end], s.arrays["totals"]
        requests = s.arrays["needs"][: end * width].reshape(-1, width)[profiles["as_requested"]]
        needs = requests.astype(float)
        needs[profiles["names_nothing"], CPU] = self.scaled(CPU, ONE)
        shares = needs / np.where(totals, totals, inf)
        weights: Ints = np.ceil(shares.max(axis=1).clip(max=1) * WHOLE).astype(np.int64)
        return weights

    def _divisible_columns(self) -> list[bool]:
        return [self.fleet.largest(name) <= DIVISIBLE_UP_TO for name in self._columns]

    def _vector(self, slots: int, amounts: Requests) -> list[int]:
        vector = [slots] + [0] * (len(self._columns) - 1)
        for name, amount in amounts:
            if (column := self._columns.get(name)) is not None:
                vector[column] = self.scaled(column, amount)
        return vector

    def _holds(self, holds: Holds) -> tuple[int, int]:
        """Add rows for a profile's holds, and give the first and how many."""
        s, first = self.state, self._hold_count
        for name, count in holds:
            row = self._limits.setdefault(name, len(self._limits))
            s.reserve("limits", row + 1)["total"][row] = self.settings.limits.get(
                name, UNLISTED_LIMIT
            )
            s.reserve("holds", self._hold_count + 1)[self._hold_count] = row, count
            self._hold_count += 1
        s.pool.limits = len(self._limits)
        return first, len(holds)

    def _kind(self, name: str | None) -> int:
        return self._kinds.setdefault(name, len(self._kinds))

    def _need_bit(self, name: str) -> int:
        """Past 63 names, bits are shared, and a task may then avoid a machine needlessly."""
        return self._need_bits.setdefault(name, 1 << len(self._need_bits) % 63)

    def _type(self, name: str | None) -> int:
        if name not in self._types:
            self._types[name] = len(self._types)
            self.state.reserve("types", len(self._types))
            self.state.reserve("trends", len(self._types))
            self.refresh_types([name])
        return self._types[name]

    def _links_with_amounts(
        self, spec: WorkflowSpec, shape: Shape, actual: WorkflowSpec
    ) -> list[tuple[int, float]]:
        edges = (zip(task.parents, task.input_bytes, strict=False) for task in spec.tasks)
        sizes = [{parent: size for parent, size in own if size is not None} for own in edges]
        links: list[tuple[int, float]] = []
        for task, own in enumerate(sizes):
            links += [(child, sizes[child].get(task, nan)) for child in shape.children[task]]
            links += [(parent, own.get(parent, nan)) for parent in shape.parents[task]]
            runtimes = spec.tasks[task].runtimes + actual.tasks[task].runtimes
            links += [(self._kind(kind), seconds) for kind, seconds in runtimes]
        return links


def _resource_bits(has: NDArray[np.bool_]) -> Ints:
    """Pack each row's flags for the resources beyond slots, cpu and memory into one integer."""
    others = has[..., MEMORY + 1 :]
    bits: Ints = np.bitwise_or.reduce(
        others << np.arange(others.shape[-1]) % _RESOURCE_BITS, axis=-1
    )
    return bits


def _tiers(speeds: Floats) -> Ints:
    """Number the machines by speed, fastest first, and merge close speeds if there are many."""
    distinct, place = np.unique(-speeds, return_inverse=True)
    return (place * min(MAX_TIERS, len(distinct)) // max(len(distinct), 1)).astype(np.int64)
