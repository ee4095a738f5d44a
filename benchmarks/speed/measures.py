"""For each name on standard input, prints a measure in seconds of CPU.

It also runs under the first release's code, so it uses only what both have.
"""

import sys
import time
from functools import cache
from heapq import heappop, heappush

import numpy as np

from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.transaction import Report
from flowtime_model.actor import load_actor
from flowtime_model.compare.contenders import contenders_of
from flowtime_model.model_file import read_model
from flowtime_model.scenario import Scenario
from flowtime_simulator import simulation
from flowtime_simulator.fleets import read_fleet
from flowtime_simulator.generator import generate_trace, generate_workflows

IS_FIRST_RELEASE = not hasattr(simulation, "orchestrate")
if IS_FIRST_RELEASE:
    from flowtime_core.rules import RULES
    from flowtime_model.rollout.run import play
    from flowtime_model.rollout.world import build_world
else:
    from flowtime_model.games import game_of
    from flowtime_planner.policy import RULES


@cache
def scenario(count):
    fleet, mix = read_fleet("6x4"), generate_workflows(300, np.random.default_rng(0))
    work = np.mean([workflow.shape.total_runtime for workflow in mix])
    rate = 3600 * 0.6 * sum(machine.speed for machine in fleet) / work
    return Scenario(generate_trace(rate, count, 0, mix), fleet, "queue")


def timed(action):
    began = time.process_time()
    count = action()
    return (time.process_time() - began) / count


def tasks_in(trace):
    return sum(len(workflow.ids) for _, workflow in trace)


def decision(policy):
    trace, fleet = scenario(300)[:2]
    return timed(lambda: simulation.simulate(trace, fleet, policy, "queue").decisions)


def hold(policy):
    """Each call reports one finish. The ready tasks are topped up between calls."""
    scheduler, ends, rng = simulation.LocalScheduler(policy, "hold"), [], np.random.default_rng(0)
    for machine in read_fleet("6x167")[-1000:]:
        scheduler.put_machine(0.0, machine, "up")

    def call(at, reports):
        made = scheduler.assign(at, reports, 256).assignments
        for assignment in made:
            heappush(ends, (assignment.expected_finish, assignment.number, assignment.id))
        return made

    def top_up():
        while scheduler.pool.task_counts["ready"] < 10_000:
            tasks = [TaskSpec(f"t{n}", run) for n, run in enumerate(rng.exponential(600, 20))]
            name = f"w{scheduler.pool.totals.submitted}"
            scheduler.submit(scheduler.pool.now, name, build_workflow(tasks))

    top_up()
    while call(0.0, []):
        top_up()
    spent, calls = 0.0, 100
    for _ in range(calls):
        at, _, id = heappop(ends)
        began = time.process_time()
        call(at, [Report("finished", id)])
        spent += time.process_time() - began
        top_up()
    return spent / calls


def compare():
    long, contenders = scenario(1000), contenders_of([], [])
    return timed(lambda: sum(one.run(long).result.decisions for one in contenders))


def played():
    long, model, actor = scenario(3000), read_model(), load_actor()
    world = build_world(long) if IS_FIRST_RELEASE else game_of(long)
    return timed(
        lambda: (
            (play(world, model) if IS_FIRST_RELEASE else world.play(actor)) and tasks_in(long[0])
        )
    )


MEASURES = {
    "decision": lambda: decision(load_actor()),
    "rule_decision": lambda: decision(RULES["slack"]),
    "hold": lambda: hold(load_actor()),
    "rule_hold": lambda: hold(RULES["slack"]),
    "compare": compare,
    "play": played,
}

if __name__ == "__main__":
    for line in sys.stdin:
        print(MEASURES[line.strip()](), flush=True)
