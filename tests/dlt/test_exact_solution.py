import math
from itertools import permutations, product

import numpy as np
import pytest
from scipy.optimize import linprog

from flowtime_dlt.answers import answer, answer_batch
from flowtime_dlt.schema import LARGEST, SMALLEST, Batch, Configuration
from flowtime_dlt.solver import solve
from tests.dlt.trees import body, random_bodies

SLOW_LINK_FIRST = [(10, 10), (10, 100), (10, 100)]


def programme_t_star(configuration, children):
    """Minimise T, given only that nobody finishes after it and that the fractions add up to 1."""
    speeds = [configuration.root_gflops, *(child.gflops for child in children)]
    compute = configuration.gflop_per_gb / np.array(speeds)
    send = np.array([0.0, *(1000 / child.link_mb_per_s for child in children)])
    count = len(speeds)
    finishes = np.tril(np.tile(send, (count, 1))) + np.diag(compute)
    result = linprog(
        [0] * count + [1],
        A_ub=np.hstack([finishes, -np.ones((count, 1))]),
        b_ub=np.zeros(count),
        A_eq=[[1] * count + [0]],
        b_eq=[1e6],  # Large, so that the programme's absolute tolerances do not matter.
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return result.fun * configuration.load_gb / 1e6


def assert_sound(configuration, schedule):
    def close(left, right):
        return abs(left - right) <= 1e-9 * schedule.t_star

    load, work = configuration.load_gb, configuration.gflop_per_gb
    assert 0 < schedule.t_star < math.inf
    fractions = [schedule.root_fraction, *(part.fraction for part in schedule.parts)]
    assert math.fsum(fractions) == pytest.approx(1, abs=1e-12)
    assert close(schedule.root_fraction * load * work / configuration.root_gflops, schedule.t_star)
    assert sorted(schedule.send_order) == [i for i, p in enumerate(schedule.parts) if p.fraction]
    clock = 0
    for index in schedule.send_order:
        part, child = schedule.parts[index], configuration.children[index]
        assert part.send_start == clock
        clock = part.send_end
        assert close(clock, part.send_start + part.fraction * load * 1000 / child.link_mb_per_s)
        assert close(part.finish, clock + part.fraction * load * work / child.gflops)
        assert close(part.finish, schedule.t_star)


@pytest.mark.parametrize(
    ("fields", "weights", "t_star"),
    [
        (body(15, 10, [(10, 100)] * 3), [8, 4, 2, 1], 80),
        (body(47, 5, [(10, 100), (5, 50), (4, 40)]), [20, 20, 5, 2], 400),
        (body(10, 10, SLOW_LINK_FIRST, order="given"), [4, 0, 2, 1], 400 / 7),
        (body(10, 10, SLOW_LINK_FIRST), [44, 1, 22, 11], 2200 / 39),
        (body(10, 4, []), [1], 250),
    ],
)
def test_worked_examples(fields, weights, t_star):
    result = answer(Configuration(**fields))
    fractions = [result.root_fraction, *(child.fraction for child in result.children)]
    assert fractions == pytest.approx([weight / sum(weights) for weight in weights], abs=1e-14)
    assert result.t_star == pytest.approx(t_star, rel=1e-14)


def test_equals_a_linear_programme_in_both_orders():
    for fields in random_bodies(200, seed=1):
        configuration = Configuration(**fields)
        children = configuration.children
        if configuration.order == "optimal":
            children = sorted(children, key=lambda child: -child.link_mb_per_s)
        schedule = solve(configuration)
        assert schedule.t_star == pytest.approx(programme_t_star(configuration, children), rel=1e-9)
        assert_sound(configuration, schedule)


def test_no_order_beats_the_optimal_one():
    for fields in random_bodies(20, seed=2):
        children = fields["children"][:5]
        best = solve(Configuration(**{**fields, "children": children, "order": "optimal"}))
        every = [
            solve(Configuration(**{**fields, "children": list(order), "order": "given"})).t_star
            for order in permutations(children)
        ]
        assert best.t_star == pytest.approx(min(every), rel=1e-12)


def test_rounding_does_not_drop_the_first_of_many_equal_children():
    given = solve(Configuration(**body(15, 10, [(10, 100)] * 200, order="given")))
    assert given == solve(Configuration(**body(15, 10, [(10, 100)] * 200)))
    assert given.parts[0].fraction == pytest.approx(0.25)


@pytest.mark.parametrize("order", ["optimal", "given"])
def test_100_000_children(order):
    children = np.random.default_rng(3).uniform((1, 10), (15, 150), (100_000, 2)).tolist()
    configuration = Configuration(**body(50, 10, children, order=order))
    schedule = solve(configuration)
    assert_sound(configuration, schedule)
    # So many children keep the fastest link busy to the end.
    assert schedule.t_star == pytest.approx(50 / (10 / 100 + 150 / 1000), rel=1e-3)


@pytest.mark.filterwarnings("error")
def test_every_corner_of_the_accepted_numbers():
    configurations = [
        Configuration(**body(load, root, [(a, b), (c, d), (1, 1)], gflop_per_gb=work, order=order))
        for load, root, work, a, b, c, d in product([SMALLEST, LARGEST], repeat=7)
        for order in ("optimal", "given")
    ]
    results = answer_batch(Batch(configurations=configurations)).results
    for configuration, result in zip(configurations, results, strict=True):
        schedule = solve(configuration)
        assert_sound(configuration, schedule)
        assert result.t_star == pytest.approx(schedule.t_star, rel=1e-12, abs=0)
        assert 0 < result.predicted_t_star < math.inf


def test_a_batch_equals_its_configurations_one_by_one():
    configurations = [Configuration(**fields) for fields in random_bodies(300, seed=4)]
    brief = answer_batch(Batch(configurations=configurations)).results
    full = answer_batch(Batch(configurations=configurations, schedules=True)).results
    for configuration, summary, whole in zip(configurations, brief, full, strict=True):
        alone = answer(configuration)
        expected = alone.model_dump(exclude={"children", "send_order"})
        assert summary.model_dump() == pytest.approx(expected, rel=1e-12)
        assert (whole.children, whole.send_order) == (alone.children, alone.send_order)
