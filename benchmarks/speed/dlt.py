"""The exact solver against the network: CPU time, and the network's worst errors."""

import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations_with_replacement, product

import numpy as np

from benchmarks.common.checks import Checks
from flowtime_dlt.features import features_of
from flowtime_dlt.predictor import load_predictor
from flowtime_dlt.samples import random_trees
from flowtime_dlt.schema import Child, Configuration
from flowtime_dlt.solver import solve
from flowtime_dlt.trees import CHILDREN_RANGE, GFLOPS_RANGE, LINK_RANGE, LOAD_RANGE, Trees

checks = Checks("speed.dlt")

BATCH = 10_000


def microseconds(*works: Callable[[], object], calls: int, size: int) -> list[float]:
    """The best of many short rounds, taken in turns so that all meet the same disturbances."""
    rounds = [
        [timeit.timeit(work, timer=time.process_time, number=calls) for work in works]
        for _ in range(50)
    ]
    return [min(seconds) / calls / size * 1e6 for seconds in zip(*rounds, strict=True)]


def first_configuration(trees: Trees) -> Configuration:
    speeds = zip(trees.gflops[0].tolist(), trees.links[0].tolist(), strict=True)
    return Configuration(
        load_gb=float(trees.load_gb[0]),
        root_gflops=float(trees.root_gflops[0]),
        children=[Child(gflops=gflops, link_mb_per_s=link) for gflops, link in speeds],
    )


def time_both(children: int, rng: np.random.Generator) -> float:
    """Print both times, and give the least ratio of the network's to the solver's.

    The network's time covers only its features and layers, on arrays that are made beforehand.
    """
    network = load_predictor().from_features
    one, many = random_trees(1, children, rng), random_trees(BATCH, children, rng)
    configuration = first_configuration(one)
    timings = {
        "one": microseconds(
            lambda: solve(configuration), lambda: network(features_of(one)), calls=200, size=1
        ),
        f"batch of {BATCH:,}": microseconds(
            many.t_star, lambda: network(features_of(many)), calls=1, size=BATCH
        ),
    }
    for name, (exact, estimate) in timings.items():
        print(f"{children:8} {name:>16} {exact:9.2f} {estimate:9.2f} {estimate / exact:8.1f}")
    return min(estimate / exact for exact, estimate in timings.values())


def errors_outside_the_ranges(rng: np.random.Generator) -> dict[str, float]:
    usual = random_trees(BATCH, 10, rng)
    cases = {
        "2 children": random_trees(BATCH, 2, rng),
        "50 children": random_trees(BATCH, 50, rng),
        "loads x 10": replace(usual, load_gb=usual.load_gb * 10),
        "speeds x 10": replace(usual, root_gflops=usual.root_gflops * 10, gflops=usual.gflops * 10),
        "links x 10": replace(usual, links=usual.links * 10),
    }
    return {
        name: np.abs(load_predictor().predict(trees) / trees.t_star() - 1).mean()
        for name, trees in cases.items()
    }


def errors_at_the_corners() -> np.ndarray:
    """The error on every tree whose speeds, links and load are each at an end of their range."""
    corners, errors = list(product(GFLOPS_RANGE, LINK_RANGE)), []
    for children in range(CHILDREN_RANGE[0], CHILDREN_RANGE[1] + 1):
        mixes = np.array(list(combinations_with_replacement(corners, children)))
        ones = np.ones(len(mixes))
        for load, root in product(LOAD_RANGE, GFLOPS_RANGE):
            trees = Trees(load * ones, root * ones, mixes[..., 0], mixes[..., 1])
            errors.append(load_predictor().predict(trees) / trees.t_star() - 1)
    return np.concatenate(errors)


def main() -> None:
    rng = np.random.default_rng(0)
    print("CPU microseconds for each configuration")
    print(f"{'children':>8} {'asked as':>16} {'exact':>9} {'network':>9} {'ratio':>8}")
    ratios = [time_both(children, rng) for children in (3, 10, 20)]
    outside = errors_outside_the_ranges(rng)
    print("\nMAPE outside the network's ranges")
    for name, error in outside.items():
        print(f"{name:>12} {error:7.1%}")
    errors = errors_at_the_corners()
    print(f"\nAt the ranges' {len(errors):,} corners: {errors.min():+.0%} to {errors.max():+.0%}")
    checks.hold("least ratio of the network's time to the solver's", min(ratios))
    checks.hold("worst MAPE outside the ranges", max(outside.values()))
    checks.hold("worst error at the corners", np.abs(errors).max())
    checks.finish()


if __name__ == "__main__":
    main()
