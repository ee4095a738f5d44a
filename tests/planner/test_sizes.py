"""The sizes that an actor may choose, and the bounds on them that hold for any weights."""

import numpy as np
import pytest
from msgspec.structs import replace

from flowtime_core.commands.assigning import Request
from flowtime_core.errors import InvariantError
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.use import Use
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model, weights_like_slack
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_planner.actor import layout
from flowtime_planner.policy import RULES
from tests.core.pools import Driver
from tests.core.test_sizing import CAPACITY, GIB, MIB, REQUEST, aligns, booked

MACHINE = MachineSpec("m", 1.0, 4096, {}, CAPACITY)
USED = {"cpu": 7, "memory": 5 * GIB}
SAFE = {"cpu": 7.7, "memory": 6 * GIB + 100 * MIB}


def favouring(**biases):
    weights = weights_like_slack(0)
    for name, bias in ({"is_tight": 50, "is_requested": 50} | biases).items():
        layout.tensors_of(weights)["skip.weight"][0, layout.FEATURES["candidate"].index(name)] = (
            bias
        )
    return actor_of(Model(weights))


def taught(policy, reports=12):
    driver = Driver(policy=policy, sizing=True)
    driver.do("put_spec", MACHINE, "up")
    for number in range(reports):
        driver.submit(aligns(1), f"lesson{number}")
        driver.report("finished", driver.assign()[0], at=3600 * (number + 1), used=USED)
    return driver


@pytest.mark.parametrize(
    ("biases", "amounts"),
    [({}, SAFE), ({"is_requested": -50}, REQUEST), ({"is_tight": -50}, None)],
)
def test_the_weights_decide_the_size(biases, amounts):
    driver = taught(favouring(**biases))
    driver.submit(aligns(4))
    made = driver.assign()
    assert {one.policy for one in made} == {"actor"}
    if amounts:
        assert booked(made)[0] == pytest.approx(amounts, rel=1e-3)
    else:
        assert booked(made)[0]["cpu"] == pytest.approx(7, abs=0.01)
        assert 5 * GIB < booked(made)[0]["memory"] < 5.3 * GIB


@pytest.mark.parametrize(("reports", "count"), [(4, 4), (12, 1)])
def test_there_is_no_choice_for_a_type_with_few_reports_or_in_a_pool_with_room(reports, count):
    made = [taught(policy, reports) for policy in (favouring(is_tight=-50), RULES["slack"])]
    for driver in made:
        driver.submit(aligns(count))
    assert booked(made[0].assign()) == booked(made[1].assign())


def test_a_squeezed_task_takes_the_free_cores_and_teaches_the_pool_nothing_false():
    driver = taught(favouring(is_tight=-50, is_squeezed=-50), 13)
    driver.submit(aligns(5))
    *whole, squeezed = driver.assign()
    cores = [one["cpu"] for one in booked([*whole, squeezed])]
    assert sum(cores) == pytest.approx(32)
    assert cores == pytest.approx([7, 7, 7, 7.7, 3.3], abs=0.01)  # One in eight gets its size's.
    assert squeezed.duration == pytest.approx(3600 * 7 / cores[-1], rel=1e-3)
    driver.report("finished", squeezed, at=squeezed.due, used=USED | {"cpu": cores[-1]})
    [record] = driver.pool.uses.records.values()
    assert set(record.cores) == {7}
    assert driver.pool.runtimes.of("align").runs[-1] == pytest.approx(3600)


def test_explain_lists_each_machine_once():
    driver = taught(favouring(is_tight=-50))
    driver.submit(aligns(4))
    first = driver.do("assign", driver.policy, Request(explain=True))[0]
    assert [one.machine for one in first.considered] == ["m"]


@pytest.mark.parametrize("amounts", [{"cpu": 1.0}, {"memory": 4 * GIB}, {"cpu": 7.9}])
def test_the_core_refuses_a_booking_outside_the_sizes(amounts):
    class Wrong(type(RULES["slack"])):
        def plan(self, pool, scope):
            plan = super().plan(pool, scope)
            plan.starts[0] = replace(plan.starts[0], booked=read_amounts("", SAFE | amounts))
            return plan

    driver = taught(RULES["slack"])
    driver.submit(aligns(4))
    with pytest.raises(InvariantError, match="not the task's size"):
        driver.do("assign", Wrong("slack"), Request(1))


def crowded(uses):
    one = aligns(1)
    return Scenario(
        [Arrival(400.0 * n, one.with_column("used", [use])) for n, use in enumerate(uses)],
        [MACHINE],
        settings={"sizing": True},
    )


@pytest.mark.parametrize("growth", [0.0, 0.002])
def test_the_tightest_model_kills_few_more_tasks_than_the_rule(growth):
    spread = np.random.default_rng(0).lognormal(growth * np.arange(1000), 0.05)
    scenario = crowded([Use(7.0, GIB * float(one)) for one in spread])
    tight, safe = (run(scenario, one) for one in (favouring(is_tight=-50), RULES["slack"]))
    assert tight.mean_flowtime != safe.mean_flowtime
    assert tight.kills <= safe.kills + 5


def test_the_tightest_model_follows_a_rise_in_the_use_of_cores():
    scenario = crowded([Use(2.0 if n < 100 else 6.0, GIB) for n in range(400)])
    scenario = scenario._replace(settings={"sizing": True, "cost_weight": 1})
    spans = run(scenario, favouring(is_tight=-50, is_squeezed=99), keep_spans=True).spans
    assert max(span.finish - span.start for span in spans[200:]) < 1.05 * 3600
