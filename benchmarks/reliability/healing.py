"""A pool with broken and slow machines, with random failures, and with wrong estimates."""

from dataclasses import replace
from statistics import fmean
from unittest.mock import patch

import numpy as np

from benchmarks.common.checks import Checks
from benchmarks.common.tables import print_table
from flowtime_core.learning import updates
from flowtime_formats.fleets import read_fleet
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_model.training.generated import rate_for_load
from flowtime_planner.policy import RULES
from flowtime_simulator.disturbances import CALM, Disturbances
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.workflows import generate_workflows

checks = Checks("reliability.healing")

SEEDS, COUNT, FLEET = (1, 2), 500, read_fleet("5x6")
DEFECTS = Disturbances(broken=0.1, slow=0.1, slowdown=10)
NO_HEALTH = {"machine_health": False}


def scenarios(load, dispatch, disturbances, settings=None, count=COUNT):
    for seed in SEEDS:
        mix = generate_workflows(100, np.random.default_rng(seed))
        trace = generate_trace(rate_for_load(load, mix, FLEET), count, seed, mix)
        bad_luck = replace(disturbances, seed=seed)
        yield Scenario(trace, FLEET, dispatch, "rank", bad_luck, settings or {})


def played(cases, rule="slack"):
    """The mean flowtime of those that finished, how many did not, and the lower bound."""
    results = [run(scenario, RULES[rule]) for scenario in cases]
    failed = sum(result.flowtimes.count(None) for result in results)
    mean = fmean(time for result in results for time in result.finished)
    return mean, failed, fmean(result.lower_bound for result in results for _ in result.finished)


def without_defective(scenario):
    defective = scenario.disturbances.defects(len(FLEET))
    sound = [machine for place, machine in enumerate(FLEET) if place not in defective]
    return scenario._replace(fleet=sound, disturbances=CALM)


def defect_rows():
    gaps = []
    for name, dispatch, settings in (
        ("`queue`", "queue", {}),
        ("`queue`, `rebalance`", "queue", {"rebalance": True}),
        ("`hold`", "hold", {}),
    ):
        with patch.object(updates, "_compare_with_estimate"):
            before = played(scenarios(0.4, dispatch, DEFECTS, NO_HEALTH))
        after = played(scenarios(0.4, dispatch, DEFECTS, settings))
        sound, _, bound = played(
            map(without_defective, scenarios(0.4, dispatch, DEFECTS, settings))
        )
        checks.require(not after[1], f"{name}: {after[1]} workflows failed")
        gaps.append(after[0] / sound - 1)
        gap = f"{after[0]:,.1f} ({gaps[-1]:+.1%})"
        yield [name, bound, sound, before[0], before[1], gap, after[1]]
    checks.hold("worst gap to a pool without the bad machines", max(gaps))


def failure_rows():
    gaps = []
    for dispatch in ("queue", "hold"):
        failing = Disturbances(failure_rate=0.05)
        off, on = (played(scenarios(0.4, dispatch, failing, s)) for s in (NO_HEALTH, {}))
        gaps.append(on[0] / off[0] - 1)
        yield [f"`{dispatch}`", on[2], off[0], f"{on[0]:,.1f} ({gaps[-1]:+.1%})"]
    checks.hold("worst gap to a pool with health off", max(gaps))


def noise_rows():
    gaps = []
    for load in (0.05, 0.1, 0.2):
        cases = list(scenarios(load, "queue", Disturbances(noise=0.5), count=2000))
        (heft, _, bound), (slack, _, _) = played(cases, "heft"), played(cases)
        gaps.append(slack / heft - 1)
        yield [f"{load:.0%}", bound, heft, f"{slack:,.1f} ({gaps[-1]:+.1%})"]
    checks.hold("worst gap of slack to heft with wrong estimates", max(gaps))


def main():
    header = ["Dispatch", "Lower bound", "Without those machines", "Learning nothing", "Failed"]
    caption = "10% of the machines broken and 10% slow."
    print_table(caption, [*header, "Healing", "Failed"], defect_rows())
    header = ["Dispatch", "Lower bound", "Health off", "Health on"]
    print_table("5% of attempts fail at random.", header, failure_rows())
    header = ["Load", "Lower bound", "`heft`", "`slack`"]
    print_table("Estimates are off by up to 50%.", header, noise_rows())
    checks.finish()


if __name__ == "__main__":
    main()
