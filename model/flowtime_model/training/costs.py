"""What a played state has cost so far, in seconds. A reward is minus a rise in that."""

from typing import Literal

import numpy as np

from flowtime_model.scenario import Objective
from flowtime_model.system_graph import soonest_end
from flowtime_planner.schedule import offers
from flowtime_planner.tables.compiler import compile_entries, entry
from flowtime_planner.tables.state import State

Reward = Literal["dense", "completion"]


def cost_so_far(s: State, at: float, reward: Reward, objective: Objective) -> float:
    """`completion` charges a workflow when it ends. `dense` charges each rise in its earliest
    possible end, so over a whole run it gives the same total less the lower bound.
    """
    delay, flowtimes, _, soonest = charges(s, at)
    if objective == "makespan":
        return soonest if reward == "dense" else float(np.nanmax(s.arrays["ends"], initial=0.0))
    return delay if reward == "dense" else flowtimes


@entry
def charges(s: State, at: float) -> tuple[float, float, float, float]:
    """The workflows' delays, the flowtimes of those that ended, how long the others have been
    live, and the earliest that all can end. The first two include the weighted price of the tasks.
    """
    delay = flowtimes = s.run.delay + s.pool.cost_weight * s.run.cost
    waited, soonest = 0.0, s.run.last_end
    for number in range(s.run.arrived):
        flowtimes += s.arrivals[number].critical_path / s.pool.top_speed
    for number in range(s.pool.workflows):
        workflow = s.workflows[number]
        if workflow.is_live and workflow.outcome >= 0:
            charged, end = offers.earliest_end(s, workflow), soonest_end(s, workflow, at)
            delay += end - charged
            flowtimes -= charged - workflow.submitted_at
            waited += at - workflow.submitted_at
            soonest = max(soonest, end)
    return delay, flowtimes, waited, soonest


compile_entries()
