"""The rules where some tasks need one of a few machines, on a pool with four GPUs."""

from msgspec.structs import replace

from benchmarks.common.checks import Checks
from benchmarks.common.tables import print_table
from benchmarks.learning.workloads import changing_pool
from flowtime_model.rollouts import rollout_of
from flowtime_planner.policy import RULES
from flowtime_simulator.results import lower_bound

checks = Checks("flowtime.scarce")

COUNT, SEEDS = 1000, (1, 2, 3)
GPU_SPEEDS = (6.0, 4.0)  # the fastest of the other machines has speed 4


def means(scenario, dispatch):
    """Give each rule's mean flowtime after the first quarter of the trace."""
    rollout = rollout_of(scenario._replace(dispatch=dispatch))
    found = {
        name: rollout.play(rule).flowtimes[COUNT // 4 :].mean() for name, rule in RULES.items()
    }
    rollout.state.pool.has_scarce = False
    return found | {"slack, no charge": rollout.play(RULES["slack"]).flowtimes[COUNT // 4 :].mean()}


def rows():
    queue_gaps, hold_gaps = [], []
    for speed in GPU_SPEEDS:
        for seed in SEEDS:
            scenario, name = changing_pool(COUNT, seed), f"GPU speed {speed:g}, seed {seed}"
            fleet = [replace(m, speed=speed) if m.labels else m for m in scenario.fleet]
            queue, hold = (means(scenario._replace(fleet=fleet), way) for way in ("queue", "hold"))
            queued, held = queue.pop("slack"), hold.pop("slack")
            others = queue | {f"{rule}, hold": mean for rule, mean in hold.items()}
            best = min(others, key=others.get)
            queue_gaps.append(queued / others[best] - 1)
            hold_gaps.append(held / others[best] - 1)
            checks.require(held <= queued, f"{name}: `hold` is above `queue`")
            bound = lower_bound(scenario.trace[COUNT // 4 :], fleet)
            gaps = (f"{mean:,.1f} ({mean / others[best] - 1:+.0%})" for mean in (queued, held))
            yield [name, bound, f"{others[best]:,.1f} `{best}`", *gaps]
    checks.hold("worst gap to the other rules under queue", max(queue_gaps))
    checks.hold("worst gap to the other rules under hold", max(hold_gaps))


def main():
    header = ["Pool", "Lower bound", "Best other rule", "`slack`, `queue`", "`slack`, `hold`"]
    print_table("Mean flowtimes in seconds.", header, rows())
    checks.finish()


if __name__ == "__main__":
    main()
