"""Pools that could make a call cost far more than its neighbours do."""

import time
from statistics import median

from benchmarks.speed import Line
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_planner.policy import RULES
from flowtime_simulator.simulation import LocalScheduler


def awkward_pools():
    pinned = _pinned(10_000, 1000)
    joining = [_call(pinned, MachineSpec(f"new{number}", 1.0)) for number in range(9)]
    yield Line(
        "A call after a machine joins 10,000, with 1,000 tasks pinned to hosts",
        f"{median(joining) * 1e3:.1f} ms",
        f"{median(_call(pinned) for _ in range(9)) * 1e3:.1f} ms with no change",
        "",
        "cliffs: a machine joins, ms",
        median(joining) * 1e3,
    )
    pools = [_pinned(count, count) for count in (4200, 4000)]
    more, fewer = (median(_call(pool) for _ in range(9)) for pool in pools)
    yield _compared(
        "A call with 4,200 different `requires`",
        more,
        fewer,
        "with 4,000",
        "cliffs: many different requires",
    )
    overdue, on_time = (_decision_on_full_machines(at) for at in (500.0, 1.0))
    what = "A decision with every task overdue, on 1,000 machines of 16 slots"
    yield _compared(what, overdue, on_time, "with none", "cliffs: every task overdue")


def _compared(what, seconds, usual, otherwise, name):
    times = f"{seconds * 1e3:.2f} ms", f"{usual * 1e3:.2f} ms {otherwise}"
    return Line(what, *times, f"{seconds / usual:.1f} times", name, seconds / usual)


def _call(scheduler, joining=None):
    began, now = time.process_time(), scheduler.pool.now
    if joining:
        scheduler.put_machine(now, joining, "up")
    scheduler.assign(now, [], 256)
    return time.process_time() - began


def _fill(scheduler, id, tasks):
    scheduler.submit(scheduler.pool.now, id, build_workflow(tasks))
    scheduler.assign(scheduler.pool.now, [], len(tasks))


def _pinned(machines, tasks):
    """Each such task's host is busy."""
    scheduler = LocalScheduler(RULES["slack"], "hold")
    for number in range(machines):
        scheduler.put_machine(0.0, MachineSpec(f"m{number}", 1.0, 1, {"host": str(number)}), "up")
    for id in ("running", "waiting"):
        _fill(
            scheduler, id, [TaskSpec(f"t{n}", 9, requires={"host": str(n)}) for n in range(tasks)]
        )
    return scheduler


def _decision_on_full_machines(at):
    scheduler, spent = LocalScheduler(RULES["slack"], "queue"), []
    for number in range(1000):
        scheduler.put_machine(0.0, MachineSpec(f"m{number}", 1.0, 16), "up")
    _fill(scheduler, "full", [TaskSpec(f"t{number}", 100) for number in range(16_000)])
    for number in range(50):
        scheduler.submit(at + number, f"w{number}", build_workflow([TaskSpec("t", 100)]))
        spent.append(_call(scheduler))
    return median(spent)
