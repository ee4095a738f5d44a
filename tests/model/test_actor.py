import numpy as np
import pytest
from msgspec.structs import replace

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import actor_of, load_actor
from flowtime_model.model_file import (
    Model,
    decode_model,
    encode_model,
    read_model,
    weights_like_slack,
)
from flowtime_model.rollouts import rollout_of, run
from flowtime_model.scenario import Scenario
from flowtime_model.training.bursts import draw_burst
from flowtime_planner.actor import layout
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.rollout import decisions
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.simulation import simulate
from tests.core.pools import Driver, independent, workflow
from tests.model.models import random_model
from tests.planner.test_play import random_scenario


def test_the_shipped_actor_answers_under_its_name_and_reads_its_graph():
    driver = Driver({"slow": 1, "fast": 4}, load_actor())
    driver.submit(independent(1))
    [assignment] = driver.assign()
    assert (assignment.machine, assignment.policy, assignment.model) == ("fast", "actor", "shipped")
    assert layout.reads_graph(read_model().weights)


def test_slack_answers_under_its_own_name_when_a_score_is_not_finite():
    overflowing = Model(np.full(layout.WEIGHT_COUNT, 1e30, np.float32))
    driver = Driver({"slow": 1, "fast": 4}, actor_of(overflowing, "broken"))
    driver.submit(independent(1))
    [assignment] = driver.assign()
    assert (assignment.machine, assignment.policy, assignment.model) == ("fast", "slack", None)


def test_the_unit_of_time_does_not_matter():
    trace, scale = generate_trace(30, 20, seed=0), 1024
    scaled = [
        Arrival(at * scale, spec.with_column("runtime", (run * scale for run in spec.runtimes)))
        for at, spec in trace
    ]
    plain, slow = (simulate(one, read_fleet("5x2"), load_actor()) for one in (trace, scaled))
    assert slow.flowtimes == [flowtime * scale for flowtime in plain.flowtimes]


def test_a_decision_stays_small_on_a_wide_workflow_and_a_varied_fleet():
    feeders = {f"t{number}": 1 + number for number in range(200)}
    fleet = [MachineSpec(f"m{number}", 1.0 + number) for number in range(50)]
    seen = [
        each.observation() for each in decided([workflow(**feeders, join=(1, *feeders))], fleet)
    ]
    assert max(len(one.rows) for one in seen) <= layout.MAX_TIERS + 1
    assert max(len(one.nodes) for one in seen) < 50


def test_the_actor_is_greedy_in_a_pool_that_learns():
    def chosen(temperature):
        actor = actor_of(random_model(temperature=temperature))
        driver = Driver({"a": 1, "b": 2, "c": 3}, actor, learning=True, dispatch="queue")
        driver.submit(independent(30))
        return [one.machine for one in driver.assign()]

    assert chosen(1e6) == chosen(1.0)


def decided(workflows, fleet, model=None, dispatch="queue"):
    scenario = Scenario([Arrival(0.0, one) for one in workflows], fleet, dispatch)
    return decisions(rollout_of(scenario).start(actor_of(model or Model(weights_like_slack(0)))))


def test_on_equal_speeds_the_actor_still_has_a_choice():
    fleet = [MachineSpec(id, 1.0) for id in "abc"]
    assert [len(each.candidates) for each in decided([independent(2)], fleet)] == [1, 2]


def test_the_rule_forecasts_all_but_the_first_tasks_that_must_wait():
    large = [TaskSpec(f"large{n}", 10.0, resources={"cpu": 3}) for n in range(5)]
    tasks = [*large, TaskSpec("small", 1.0, resources={"cpu": 1})]
    fleet = [MachineSpec("m", 1.0, 8, capacity=(("cpu", 4000),))]
    seen = decided([build_workflow(tasks)], fleet, dispatch="hold")
    assert sum(each.state.pool.now == 0 for each in seen) == 4


@pytest.mark.parametrize("seed", range(30))
def test_weights_like_slack_decide_as_it_does_with_every_feature(seed):
    scenario, actor = random_scenario(seed), actor_of(Model(weights_like_slack(seed)))
    ours, rules = (run(scenario, one, keep_spans=True) for one in (actor, RULES["slack"]))
    assert (ours.spans, set(ours.deciders)) == (rules.spans, {"actor"})


@pytest.mark.parametrize(("left", "policy"), [((), "actor"), (("data",), "slack")])
def test_a_model_may_leave_a_sort_of_decision_to_slack(left, policy):
    model = decode_model(encode_model(random_model(left_to_rule=left)))
    scenario = Scenario([Arrival(0.0, independent(1))], [MachineSpec("m", 1.0, bandwidth=1.0)])
    assert run(scenario, actor_of(model)).deciders == {policy: 1}


@pytest.mark.parametrize(
    ("arrives", "changes", "order"),
    [
        (1.0, {}, ["long", "short"]),
        (1.0, {"priority": -1}, ["short", "long"]),
        (1.0, {"group": "other"}, ["short", "long"]),
        (90.0, {}, ["short", "long"]),  # by then the short one has aged past all its work
    ],
)
def test_the_actor_may_let_the_next_workflow_go_first_within_bounds(arrives, changes, order):
    weights = weights_like_slack(0)
    layout.tensors_of(weights)["skip.weight"][0, layout.GIVES_WAY] = -9
    trace = [
        Arrival(0.0, replace(workflow(blocker=100), group="first")),
        Arrival(1.0, workflow(short=5)),
        Arrival(arrives, replace(workflow(long=20), **changes)),
    ]
    scenario = Scenario(trace, [MachineSpec("m", 1.0)], "hold")
    spans = sorted(run(scenario, actor_of(Model(weights)), True).spans, key=lambda span: span.start)
    assert [trace[span.workflow].workflow.ids[0] for span in spans[1:]] == order


@pytest.mark.parametrize("dispatch", ["hold", "queue"])
@pytest.mark.parametrize("copies", range(1, 6))
def test_the_shipped_actor_is_no_worse_than_slack_on_the_readmes_example(copies, dispatch):
    trace = [Arrival(0.1 * n, workflow(build=60, test=(20, "build"))) for n in range(copies)]
    scenario = Scenario(trace, [MachineSpec("slow", 1.0), MachineSpec("fast", 4.0)], dispatch)
    ours, rules = (run(scenario, one) for one in (load_actor(), RULES["slack"]))
    assert set(ours.deciders) == {"actor"}
    assert ours.mean_flowtime <= rules.mean_flowtime


def test_the_shipped_actor_is_never_far_behind_on_a_burst():
    actor, gaps = load_actor(), []
    for seed in range(100):
        rollout = rollout_of(draw_burst(np.random.default_rng([3, seed])))
        ours, rules = (rollout.play(one).flowtimes.mean() for one in (actor, RULES["slack"]))
        gaps.append(ours / rules - 1)
    assert np.mean(gaps) <= 0
    assert max(gaps) < 0.15


def test_the_shipped_actor_makes_every_sort_of_decision_and_chooses_sizes():
    assert not read_model().left_to_rule
    assert layout.chooses_sizes(read_model().weights)
