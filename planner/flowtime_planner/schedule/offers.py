"""Works out when each allowed machine would start and finish the current task."""

from math import inf, nan

from flowtime_planner.schedule import cost, filters, picks, timelines
from flowtime_planner.tables.bits import has_bit
from flowtime_planner.tables.compiler import compiled, trailing_zeros
from flowtime_planner.tables.state import MachineRow, State, TaskRow, WorkflowRow


@compiled
def gather(s: State, task: TaskRow, may_wait: bool) -> None:
    """Fill `s.offers` in the order of the machines. Without `may_wait`, every offer starts now."""
    pool, call = s.pool, s.call
    runtime, now = call.runtime, pool.now
    inputs = cost.locate_inputs(s, task) if pool.has_bandwidths else 0.0
    count, best, has_kinds = 0, inf, cost.varies_by_kind(s, task)
    among = s.picked if picks.pick(s, task, inputs, may_wait) else s.allowed
    for word in range(pool.words):
        rows = s.allowed[word] & (s.with_room[word] | (s.reservable[word] if may_wait else 0))
        rows &= among[word]
        while rows:
            row = 64 * word + trailing_zeros(rows)
            rows &= rows - 1
            machine, offer = s.machines[row], s.offers[count]
            on_kind = cost.kind_run(s, task, machine, False) if has_kinds else nan
            run = cost.run_time(runtime, on_kind, machine.speed)
            fetch = cost.fetch_time(machine, inputs)
            start = machine.start
            if machine.has_capacity:
                start = timelines.earliest(s, row, task.profile, fetch + run)
            if start == now or (may_wait and start < inf and has_bit(s.reservable, row)):
                finish = start + (fetch + run)
                offer.machine, offer.start, offer.finish = row, start, finish
                offer.fetch, offer.run = fetch, run
                count, best = count + 1, min(best, finish)
    if inputs:
        cost.forget_inputs(s, task)
    call.offers, call.best_finish = count, best
    if pool.has_capacities:
        filters.drop_offers(s, task)
        best = inf
        for at in range(call.offers):
            best = min(best, s.offers[at].finish)
        call.best_finish = best
    elif not runtime and not pool.hold:
        _spread(s)
    call.end = max(earliest_end(s, s.workflows[task.workflow]), best + task.tail / pool.top_speed)


@compiled
def _spread(s: State) -> None:
    """Keep the shortest queues among the earliest offers, or tasks of no runtime would pile up."""
    call, shortest, kept = s.call, inf, 0
    for at in range(call.offers):
        if s.offers[at].finish == call.best_finish:
            shortest = min(shortest, _rounds(s.machines[s.offers[at].machine]))
    for at in range(call.offers):
        offer = s.offers[at]
        if offer.finish != call.best_finish or _rounds(s.machines[offer.machine]) == shortest:
            s.offers[kept] = offer
            kept += 1
    call.offers = kept


@compiled
def _rounds(machine: MachineRow) -> float:
    return float((machine.occupants + machine.queued) // machine.slots)


@compiled
def earliest_end(s: State, workflow: WorkflowRow) -> float:
    """Return the workflow's end if each unassigned task ran at top speed with no wait."""
    return max(workflow.bound, workflow.submitted_at + workflow.critical_path / s.pool.top_speed)
