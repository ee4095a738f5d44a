"""A scenario as flat arrays. Tasks are numbered through the whole trace, in its order."""

from typing import Any, NamedTuple

import numpy as np

from flowtime_core.errors import InvalidInputError
from flowtime_core.fleet import DUE, IDLE_SLOTS, SLOTS, SPEED, Floats, Mask
from flowtime_core.settings import Order
from flowtime_core.specs import Requires, WorkflowSpec
from flowtime_core.statistics import Traffic
from flowtime_model.inference.features import tiers_of
from flowtime_model.inference.layout import Ints
from flowtime_model.scenario import Scenario

NONE = -1
FINISHED = -1  # a task's other statuses are those of a graph node


def _record(floats: str, integers: str) -> np.dtype[Any]:
    return np.dtype([(n, "f8") for n in floats.split()] + [(n, "i4") for n in integers.split()])


# `children` and `parents` say where in `links` they start, from the workflow's own `links`.
TASK = _record(
    "runtime tail true_runtime expected_finish due ends",
    "workflow group place children child_count parents parent_count unmet status host before after",
)
WORKFLOW = _record(
    "arrives critical_path typical_path work_rate unassigned_work ready_work bound ends",
    "first size links remaining ready_count number",
)
HOST = _record("work span reach next_end", "head last first_waiting next_to_end lanes is_held")


class World(NamedTuple):
    tasks: Any
    workflows: Any
    hosts: Any
    links: Ints  # neighbours, highest rank first, counted from their workflow's first task
    arrivals: Ints  # the workflows, in order of arrival
    table: Floats  # as in the core's `Fleet`
    tier_of: Ints
    eligible: Mask  # for each group of tasks with the same `requires`, its machines
    hold: bool

    def unplayed_copy(self) -> "World":
        tasks, workflows, hosts = (
            records.view(np.uint8).copy().view(records.dtype) for records in self[:3]
        )
        return self._replace(tasks=tasks, workflows=workflows, hosts=hosts, table=self.table.copy())


def build_world(scenario: Scenario) -> World:
    """Of the disturbances, only noise is simulated. A missing runtime counts as 0."""
    trace, fleet, disturbances = scenario.trace, scenario.fleet, scenario.disturbances
    if disturbances.missing or disturbances.failure_rate or disturbances.losses_per_hour:
        raise InvalidInputError("the compiled rollout has no failures, losses or missing runtimes")
    specs = [disturbances.as_submitted(n, arrival.workflow) for n, arrival in enumerate(trace)]
    packed = [_packed(spec, scenario.order) for spec in specs]
    sizes = [len(spec.ids) for spec in specs]
    tasks = np.frombuffer(bytearray().join(records for records, _ in packed), TASK)
    tasks["workflow"] = np.repeat(np.arange(len(specs)), sizes)
    if disturbances.noise:
        tasks["true_runtime"] = np.concatenate([a.workflow.shape.runtimes for a in trace])
    eligible = _set_groups(tasks, specs, scenario)

    workflows = np.zeros(len(specs), WORKFLOW)
    workflows["arrives"] = workflows["bound"] = [arrival.at for arrival in trace]
    workflows["critical_path"] = [spec.shape.critical_path for spec in specs]
    workflows["unassigned_work"] = [spec.shape.total_runtime for spec in specs]
    workflows["size"] = workflows["remaining"] = sizes
    workflows["first"] = _starts(sizes)
    workflows["links"] = _starts([len(links) for _, links in packed])
    workflows["ends"] = np.nan
    arrivals = np.argsort(workflows["arrives"], kind="stable")
    _set_traffic(workflows, arrivals)

    table = np.zeros((SLOTS + 1, len(fleet)))
    table[SPEED] = [machine.speed for machine in fleet]
    table[SLOTS] = table[IDLE_SLOTS] = [machine.slots for machine in fleet]
    table[DUE] = np.inf
    hosts = np.zeros(len(fleet), HOST)
    hosts["head"] = hosts["last"] = hosts["first_waiting"] = NONE
    hosts["reach"], hosts["next_end"] = workflows["arrives"].min(), np.inf
    hosts["lanes"] = _starts([machine.slots for machine in fleet])
    links = np.concatenate([links for _, links in packed])
    tier_of, hold = tiers_of(table[SPEED]), scenario.dispatch == "hold"
    return World(tasks, workflows, hosts, links, arrivals, table, tier_of, eligible, hold)


def _packed(spec: WorkflowSpec, order: Order) -> tuple[bytes, Ints]:
    """A workflow's task records and links. They are kept with it, since traces repeat workflows."""
    kept: dict[str, tuple[bytes, Ints]] = vars(spec).setdefault("packed", {})
    if order not in kept:
        shape, size = spec.shape, len(spec.ids)
        counts = [len(near) for near in (*shape.children, *shape.parents)]
        starts = _starts(counts)
        tasks = np.zeros(size, TASK)
        tasks["runtime"] = tasks["true_runtime"] = shape.runtimes
        tasks["tail"] = shape.tails
        tasks["place"] = np.argsort(shape.by_rank) if order == "rank" else np.arange(size)
        tasks["children"], tasks["parents"] = starts[:size], starts[size:]
        tasks["child_count"] = counts[:size]
        tasks["parent_count"] = tasks["unmet"] = counts[size:]
        links = [task for near in (*shape.children, *shape.parents) for task in near]
        kept[order] = tasks.tobytes(), np.array(links, np.int64)
    return kept[order]


def _set_groups(tasks: Any, specs: list[WorkflowSpec], scenario: Scenario) -> Mask:
    groups: dict[Requires, int] = {(): 0}
    if any(any(spec.requires) for spec in specs):
        every = (requires for spec in specs for requires in spec.requires)
        tasks["group"] = [groups.setdefault(requires, len(groups)) for requires in every]
    return np.array(
        [[set(requires) <= m.labels.items() for m in scenario.fleet] for requires in groups]
    )


def _set_traffic(workflows: Any, arrivals: Ints) -> None:
    traffic, seen = Traffic(), []
    for facts in workflows[["arrives", "critical_path", "unassigned_work"]][arrivals].tolist():
        traffic = traffic.after(*facts)
        seen.append((traffic.critical_path, traffic.work_rate))
    workflows["typical_path"][arrivals], workflows["work_rate"][arrivals] = np.array(seen).T


def _starts(sizes: list[int]) -> Ints:
    return np.cumsum([0, *sizes[:-1]], dtype=np.int64)
