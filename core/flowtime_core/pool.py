"""A pool's state. Only `transitions.apply` changes it; everything here reads."""

from flowtime_core.errors import NotFoundError, quoted
from flowtime_core.fleet import Fleet
from flowtime_core.machine import Machine
from flowtime_core.ready import ReadyIndex
from flowtime_core.records import (
    TASK_STATES,
    Assignment,
    Revocation,
    RuntimeSource,
    TaskState,
    Workflow,
)
from flowtime_core.settings import PoolSettings
from flowtime_core.statistics import RuntimeBook, Totals, Traffic


class Pool:
    """A rollback may reorder the dictionaries: sort by `number` where order matters."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.configured = False
        self.settings = PoolSettings()
        self.now = 0.0
        self.machines: dict[str, Machine] = {}
        self.workflows: dict[str, Workflow] = {}  # the live ones
        self.totals = Totals()
        self.traffic = Traffic()
        self.runtimes = RuntimeBook()
        self.unassigned_work = 0.0
        self.unannounced: tuple[Revocation, ...] = ()

        # Indexes, which follow from the facts above.
        self.workflows_by_key: dict[str, Workflow] = {}
        self.assignments: dict[str, Assignment] = {}  # the open ones
        self.task_counts: dict[TaskState, int] = dict.fromkeys(TASK_STATES, 0)  # in live workflows
        self.ready = ReadyIndex(self.settings, ())
        self._fleet: Fleet | None = None
        self._touched_machines: set[Machine] = set()

    @property
    def fleet(self) -> Fleet:
        if self._fleet is None:
            self._fleet = Fleet(self.machines.values())
        while self._touched_machines:
            self._fleet.refresh(self._touched_machines.pop())
        return self._fleet

    @property
    def has_open_work(self) -> bool:
        return bool(self.workflows or self.assignments)

    def machine(self, id: str) -> Machine:
        if id not in self.machines:
            raise NotFoundError(
                f"pool {quoted(self.name)} has no machine {quoted(id)}", code="machine_not_found"
            )
        return self.machines[id]

    def runtime_of(self, workflow: Workflow, task: int) -> tuple[float, RuntimeSource]:
        """The task's runtime at speed 1, as best known now."""
        given = workflow.spec.runtimes[task]
        if given is None:
            return self.runtimes.estimate(workflow.spec.types[task])
        return given, "given"

    def touch_queue(self, machine: Machine) -> None:
        if self._fleet is not None:
            self._touched_machines.add(machine)

    def touch_fleet(self) -> None:
        self._fleet = None
        self._touched_machines.clear()

    def reindex_ready(self) -> None:
        self.ready = ReadyIndex(self.settings, self.workflows.values())
