"""A DAG run as plain data, and its tasks as the pool should have them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from flowtime_client.registration import airflow_task, shortened

_MOST_EDGES = 10_000  # between two mapped tasks
_NEED_SUCCESS = ("all_success", "none_failed", "none_failed_min_one_success")


class DagRun(NamedTuple):
    number: int  # its row in Airflow's database
    workflow: str  # its id in the pool, which changes when tasks are cleared
    dag: str
    state: str
    cleared_at: float | None = None
    last_change: object = None  # This differs after any change to its task instances.


class Operator(NamedTuple):
    upstream: Sequence[str] = ()
    trigger_rule: str = "all_success"
    is_mapped: bool = False
    mapped_group: str | None = None
    is_empty: bool = False  # Airflow runs nothing for it.
    is_teardown: bool = False
    may_fail: bool = False  # without failing its run


class Instance(NamedTuple):
    task: str
    map_index: int = -1
    state: str | None = None
    try_number: int = 0
    ended_at: float | None = None
    had_pod: bool = False


def by_task_id(
    operators: Mapping[str, Operator], instances: Iterable[Instance]
) -> dict[str, Instance]:
    """Name each instance. A mapped task that is yet to be expanded stands for its first part."""
    named = {}
    for one in sorted(instances, key=lambda one: (one.task, one.map_index)):
        is_mapped = operators.get(one.task, Operator()).is_mapped
        named[airflow_task(one.task, max(one.map_index, 0) if is_mapped else one.map_index)] = one
    return named


def task_specs(
    dag: str, operators: Mapping[str, Operator], instances: Mapping[str, Instance]
) -> list[dict[str, Any]]:
    """Describe the tasks. They are paused until the controller has their pods."""
    parts = defaultdict[str, list[str]](list)
    for id, one in instances.items():
        parts[one.task].append(id)
    specs = []
    for task, ids in parts.items():
        operator = operators.get(task, Operator())
        for place, id in enumerate(ids):
            parents = []
            for name in operator.upstream:
                before, group = parts.get(name, []), operators.get(name, Operator()).mapped_group
                is_paired = group and group == operator.mapped_group and len(before) == len(ids)
                if is_paired or (len(ids) > 1 and len(before) * len(ids) > _MOST_EDGES):
                    before = [before[place % len(before)]] if before else []
                parents += before
            follows_failure = operator.trigger_rule not in _NEED_SUCCESS
            spec = {
                "id": id,
                "type": shortened(f"{dag}.{task}"),
                "parents": parents,
                "after": dict.fromkeys(parents if follows_failure else (), "ended"),
                "exit_handler": operator.is_teardown,
                "allow_failure": operator.may_fail,
                "paused": True,
                "max_attempts": 1,  # A failure that Airflow will retry is reported with `pause`.
            }
            specs.append(spec | ({"noop": True, "runtime": 0} if operator.is_empty else {}))
    return specs
