"""Run a trace in this process, against the same core that the service drives."""

from collections.abc import Mapping, Sequence
from math import inf

from flowtime_core.commands.assigning import Request
from flowtime_core.commands.policy import Policy
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_core.records.settings import DEFAULTS, Dispatch, Order
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import next_change
from flowtime_formats.traces.arrivals import Trace
from flowtime_simulator.disturbances import CALM, Disturbances
from flowtime_simulator.orchestrator import Orchestrator, Reply
from flowtime_simulator.results import Result


class LocalScheduler:
    def __init__(
        self,
        policy: Policy,
        dispatch: Dispatch = DEFAULTS.dispatch,
        order: Order = "rank",
        *,
        settings: Mapping[str, object] = {},
    ) -> None:
        self.pool = Pool("simulation")
        self._policy = policy
        self._finished: dict[str, float | None] = {}
        base = {"clock": "manual", "dispatch": dispatch, "order": order, "learning": False}
        Transaction(self.pool).configure({**base, **settings})

    def put_machine(self, at: float, machine: MachineSpec, state: MachineState) -> None:
        (transaction := self._begin(at)).put_spec(machine, state)
        self._note_ends(transaction)

    def submit(self, at: float, id: str, workflow: WorkflowSpec) -> None:
        (transaction := self._begin(at)).submit(id, f"k{self.pool.totals.submitted}", workflow)
        self._note_ends(transaction)

    def assign(self, at: float, reports: Sequence[Report], limit: int) -> Reply:
        transaction = self._begin(at)
        transaction.receive(reports)
        pool, made = self.pool, []
        if pool.task_counts["ready"] or pool.unannounced or pool.settings.rebalance:
            made = [one.assignment for one in transaction.assign(self._policy, Request(limit))]
        if transaction.ended:
            self._note_ends(transaction)
        again_at = next_change(pool)
        return Reply(
            made,
            [one.assignment for one in transaction.revoked] if transaction.revoked else (),
            None if again_at == inf else again_at,
        )

    def running(self) -> list[str]:
        return list(self.pool.workflows)

    def finished_at(self, id: str) -> float | None:
        return self._finished.get(id)

    def _note_ends(self, transaction: Transaction) -> None:
        for workflow in transaction.ended:
            if workflow.state == "finished":
                self._finished[workflow.id] = workflow.finished_at

    def _begin(self, at: float) -> Transaction:
        transaction = Transaction(self.pool, final=True)
        transaction.set_clock(0.0, at)
        transaction.expire_silent()
        return transaction


def simulate(
    trace: Trace,
    fleet: Sequence[MachineSpec],
    policy: Policy,
    dispatch: Dispatch = DEFAULTS.dispatch,
    order: Order = "rank",
    disturbances: Disturbances = CALM,
    *,
    settings: Mapping[str, object] = {},
    keep_spans: bool = False,
) -> Result:
    """Play the trace in a new pool, whose other settings are `settings`."""
    scheduler = LocalScheduler(policy, dispatch, order, settings=settings)
    return Orchestrator(trace, fleet, scheduler, disturbances, keep_spans=keep_spans).run()
