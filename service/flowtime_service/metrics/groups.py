"""The metrics of a pool's named groups. A few have series of their own, and the rest share one."""

from collections import Counter, deque
from collections.abc import Mapping
from math import inf

from prometheus_client import Counter as Total

from flowtime_core.commands.transaction import Transaction
from flowtime_core.errors import plain
from flowtime_core.records.attempt import Assignment, workflow_key_of
from flowtime_core.records.consumption import Consumption
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events
from flowtime_core.state.pool import Pool

MOST_GROUPS = 32
OTHERS = "(other)"
_MOST_UNPLACED = 1024

GROUP_GAUGES = {
    "group_workflows_running": ("A group's running workflows.", "group"),
    "group_tasks_ready": ("Their tasks that are ready.", "group"),
    "group_assignments": ("Their open assignments.", "group"),
}
# Each counter's name and meaning, by the field of `Consumption` that it sums.
GROUP_COUNTERS = {
    "starts": ("group_attempts", "A group's attempts that ran and have ended."),
    "seconds": ("group_task_seconds", "The time for which they ran."),
    "waited": ("group_wait_seconds", "The time for which they had waited."),
    "cost": ("group_cost", "What they cost."),
}


def measure_groups(pool: Pool) -> dict[str, Mapping[str, float]]:
    """Give a value for each of `GROUP_GAUGES`. The groups that have a share are named first."""
    shares = pool.settings.shares
    names = sorted(filter(None, pool.group_sizes), key=lambda name: (name not in shares, name))
    labels = {name: name if at < MOST_GROUPS else OTHERS for at, name in enumerate(names)}
    workflows, ready, assigned = Counter[str](), Counter[str](), Counter[str]()
    for workflow in pool.workflows.values() if labels else ():
        if label := labels.get(workflow.group):
            workflows[label] += 1
            ready[label] += workflow.states.count("ready")
            assigned[label] += workflow.states.count("assigned") + workflow.states.count("running")
    return dict(zip(GROUP_GAUGES, (workflows, ready, assigned), strict=True))


class GroupCounters:
    """One pool's counters. The first groups that this process sees keep their own series."""

    def __init__(self, families: Mapping[str, Total], pool: str) -> None:
        self._families, self._pool = families, pool
        self._series: dict[str, dict[str, Total]] = {}
        # These attempts' workflows had left the pool, perhaps later in the same batch of writes.
        self._unplaced: deque[tuple[str, bool]] = deque(maxlen=_MOST_UNPLACED)

    def add(self, transaction: Transaction) -> None:
        """Count each attempt once: when it is revoked, or else when it ends."""
        attempts: dict[str, bool] = {}  # by id, whether it was revoked
        live, ended = transaction.pool.workflows_by_key, {w.key: w for w in transaction.ended}
        for event in transaction.events:
            if type(event) is events.Closed:
                owner = live.get(workflow_key_of(event.assignment))
                if owner is None or owner.submitted.group:
                    attempts.setdefault(event.assignment, False)
            elif type(event) is events.Noted:
                attempts |= {one.assignment: True for one in event.revocations}
            elif type(event) is events.Submitted and event.spec.group:
                self._series_of(event.spec.group)  # A counter must be seen at 0 to have a rate.
        if ended and self._unplaced:
            attempts |= {id: was for id, was in self._unplaced if workflow_key_of(id) in ended}
            self._unplaced = deque(
                (one for one in self._unplaced if one[0] not in attempts), _MOST_UNPLACED
            )
        for id, was_revoked in attempts.items():
            key = workflow_key_of(id)
            if (workflow := ended.get(key) or live.get(key)) is None:
                self._unplaced.append((id, was_revoked))
            elif workflow.group:
                attempt = workflow.assignment(id)
                if attempt and (was_revoked or not (attempt.reason or attempt.stopped_group)):
                    self._count(workflow, attempt)

    def _count(self, workflow: Workflow, attempt: Assignment) -> None:
        use = Consumption()
        use.add_attempt(workflow, attempt, -inf, inf)
        for field, counter in self._series_of(workflow.group).items():
            counter.inc(getattr(use, field))

    def _series_of(self, group: str) -> dict[str, Total]:
        label = plain(group)
        if label not in self._series and len(self._series) >= MOST_GROUPS:
            label = OTHERS
        if label not in self._series:
            self._series[label] = {
                field: family.labels(self._pool, label) for field, family in self._families.items()
            }
        return self._series[label]
