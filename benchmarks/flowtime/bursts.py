"""A newcomer's first try: a few small workflows on a new pool of 2 to 4 machines."""

import numpy as np

from benchmarks.common.checks import Checks
from benchmarks.common.runs import Runs
from benchmarks.common.tables import print_table
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import actor_of
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_model.training.bursts import draw_burst
from flowtime_planner.policy import RULES
from flowtime_simulator.results import lower_bound

checks = Checks("flowtime.bursts")

POOLS = 1000
LIBRARY = 2  # Training draws from library 0, and validation from 1.


def readme_example(copies: int) -> Scenario:
    ci = build_workflow([TaskSpec("build", 60.0), TaskSpec("test", 20.0, parents=["build"])])
    fleet = [MachineSpec("slow", 1.0), MachineSpec("fast", 4.0)]
    return Scenario([Arrival(0.1 * number, ci) for number in range(copies)], fleet)


def row_of(name: str, scenarios: list[Scenario], actor) -> tuple[list[object], np.ndarray]:
    means = {policy: [] for policy in (*RULES, "actor")}
    for rollout in map(rollout_of, scenarios):
        for policy, planner in (RULES | {"actor": actor}).items():
            played = rollout.play(planner)
            checks.require(not played.fallbacks, "`slack` answered for the actor")
            means[policy].append(played.flowtimes.mean())
    means["bound"] = [lower_bound(one.trace, one.fleet) for one in scenarios]
    gaps = np.divide(means["actor"], means["slack"]) - 1
    usual = {policy: float(np.exp(np.log(each).mean())) for policy, each in means.items()}
    best = min(RULES, key=usual.get)
    flowtimes = [usual["bound"], f"{usual[best]:.1f} `{best}`", usual["slack"], usual["actor"]]
    counts = [int((gaps < -1e-9).sum()), int((gaps > 1e-9).sum())]
    return [name, *flowtimes, f"{gaps.mean():+.2%}", f"{gaps.max():+.1%}", *counts], gaps


def main() -> None:
    actor = actor_of(Runs.from_arguments(__doc__).model)
    drawn = [draw_burst(np.random.default_rng([LIBRARY, seed])) for seed in range(POOLS)]
    pools, gaps = row_of(f"{POOLS:,} drawn pools", drawn, actor)
    example, own = row_of("The README's, 1 to 5 copies", [*map(readme_example, range(1, 6))], actor)
    header = ["Pools", "Lower bound", "Best rule", "`slack`", "Actor", "Mean gap", "Worst gap"]
    title = "Geometric means of mean flowtimes, in seconds."
    print_table(title, [*header, "Better", "Worse"], [pools, example])
    checks.require(own.max() <= 1e-9, "the actor is behind `slack` on the README's example")
    checks.hold("mean gap to slack", float(gaps.mean()))
    checks.hold("worst gap to slack", float(gaps.max()))
    checks.finish()


if __name__ == "__main__":
    main()
