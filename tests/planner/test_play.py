"""`play` against the simulator that drives the core, placement for placement."""

import numpy as np
import pytest
from msgspec.structs import replace

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.use import Use
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import actor_of, load_actor
from flowtime_model.rollouts import rollout_of, run
from flowtime_model.scenario import Scenario
from flowtime_planner.actor import layout
from flowtime_planner.policy import BASELINES, RULES
from flowtime_planner.simulate import rollout
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.simulation import simulate
from tests.core.pools import Driver, independent, workflow
from tests.model.models import random_model

POLICIES = RULES | BASELINES | {"shipped": load_actor(), "random": actor_of(random_model())}


def random_scenario(seed, with_limits=False):
    """Each seed has its own mix of slots, labels, capacities, data, kinds, groups and noise."""
    rng = np.random.default_rng(seed)
    has = dict(zip(["labels", "room", "data", "kinds", "groups"], rng.random(5) < 0.3, strict=True))

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def machine(number):
        spec = MachineSpec(f"m{number}", pick(1.0, 1.0, 2.0, 3.5), pick(1, 1, 2, 4))
        if has["room"] and (number == 0 or rng.random() < 0.8):
            amounts = {
                "cpu": pick(4, 8),
                "memory": pick("8Gi", "16Gi"),
                "gpu": int(number % 3 == 0),
            }
            capacity = read_amounts("", amounts)
            spec = replace(spec, capacity=capacity, slots=pick(3, 4096), price=pick(1.0, 9.0))
        return replace(
            spec,
            labels={"gpu": "yes"} if number % 3 == 0 else {},
            bandwidth=pick(None, 5.0, 20.0) if has["data"] else None,
            kind=pick("a", "b") if has["kinds"] else None,
        )

    def resources():
        usual = {"cpu": pick(0.5, 1, 4), "memory": pick("1Gi", "6Gi")}
        return pick(usual, usual, usual, None, {"cpu": 0}, {"gpu": 1 / 3})

    def task(number):
        parents = {str(rng.integers(number)) for _ in range(pick(0, 1, 2, 3) if number else 0)}
        return TaskSpec(
            str(number),
            pick(0.0, 1.0, 10.0, float(rng.exponential(20))),
            parents=sorted(parents),
            requires={"gpu": "yes"} if has["labels"] and rng.random() < 0.2 else {},
            resources=resources() if has["room"] else None,
            input_bytes={p: pick(0, 30, 200) for p in sorted(parents)} if has["data"] else None,
            runtimes={"a": pick(2.0, 30.0)} if has["kinds"] and rng.random() < 0.5 else None,
        )

    def spec():
        order = (pick(0, 0, 1), pick(None, "x", "y")) if has["groups"] else ()
        tasks = [task(n) for n in range(pick(1, 6, 20, 40))]
        if not with_limits:
            return build_workflow(tasks, "continue", *order)
        most = pick(None, 1, 3)
        return build_workflow(list(map(limited, tasks)), "continue", *order, max_running=most)

    def limited(task):
        if rng.random() < 0.2:
            return TaskSpec(task.id, pick(None, 1.0, 10.0, 33.3), parents=task.parents, noop=True)
        return replace(task, holds=pick(None, None, {"a": 1}, {"b": 1}, {"b": 3}, {"a": 1, "b": 2}))

    specs, gap = [spec() for _ in range(5)], pick(0.5, 10, 60)  # the least makes long queues
    times = np.round(rng.exponential(gap, 20).cumsum(), pick(0, 6))
    return Scenario(
        [Arrival(float(at), pick(*specs)) for at in rng.permutation(times)],
        [machine(number) for number in range(pick(1, 4, 7, 70))],
        pick("queue", "hold"),
        pick("rank", "rank", "listed"),
        Disturbances(noise=pick(0, 0.5), seed=seed),
        {"limits": {"b": 3}, "shares": {"x": 2}, "cost_weight": pick(0, 1000)},
    )


def with_use(scenario, seed):
    """Tasks have types, and use amounts that are steady, or spread widely, or often too large."""
    rng, changed = np.random.default_rng(seed), {}
    spread = rng.choice([0.05, 0.5, 1.5])
    for key, spec in {id(spec): spec for _, spec in scenario.trace}.items():
        spec = spec.with_column(
            "type", (("a", "a", "b", None)[n % 4] for n in range(len(spec.ids)))
        )
        draws = rng.lognormal(0, spread, (len(spec.ids), 2)) * (0.8, 2**29)
        uses = ((Use(c, m), Use(c, m), Use(c), Use(None, m), None) for c, m in draws.tolist())
        changed[key] = spec.with_column("used", (each[rng.integers(5)] for each in uses))
    trace = [Arrival(at, changed[id(spec)]) for at, spec in scenario.trace]
    return scenario._replace(trace=trace * 2, settings=scenario.settings | {"sizing": True})


def with_urgency(scenario, seed):
    """Workflows have priorities, groups and deadlines, and most are preemptible."""
    rng = np.random.default_rng(seed)

    def urgent(spec):
        return spec.with_options(
            priority=int(rng.choice([0, 0, 1, 2])),
            group=(None, "x", "y")[rng.integers(3)] if seed % 2 else None,
            deadline=(None, 40.0, 200.0)[rng.integers(3)],
            preemptible=bool(rng.random() < 0.8),
        )

    return scenario._replace(
        trace=[Arrival(at, urgent(spec)) for at, spec in scenario.trace],
        fleet=scenario.fleet[:4],
        dispatch="hold" if seed % 8 else scenario.dispatch,
        settings=scenario.settings | {"share_memory": rng.choice([500.0, 86400.0]).item()},
    )


def assert_same_placements(scenario, policy):
    trace, fleet, dispatch, order, disturbances, settings = scenario
    core = simulate(
        trace, fleet, policy, dispatch, order, disturbances, settings=settings, keep_spans=True
    )
    played = run(scenario, policy, keep_spans=True)
    last_attempts = {(span.workflow, span.task): span for span in core.spans}
    assert played.spans == [span for _, span in sorted(last_attempts.items())]
    assert played.kills == core.kills == len(core.spans) - len(last_attempts)
    assert played.flowtimes == core.flowtimes
    assert (played.makespan, played.deciders) == (core.makespan, core.deciders)
    assert played.cost == pytest.approx(core.cost)
    assert None not in core.flowtimes
    return played


@pytest.mark.parametrize("policy", POLICIES)
def test_play_equals_the_core(policy):
    first = 12 * list(POLICIES).index(policy)
    for seed in range(first, first + (40 if policy in ("slack", "random") else 12)):
        print("seed", seed)
        assert_same_placements(random_scenario(seed), POLICIES[policy])


@pytest.mark.parametrize("policy", ["slack", "kube", "shipped", "random"])
def test_play_equals_the_core_with_limits_and_noops(policy):
    first = 12 * list(POLICIES).index(policy)
    for seed in range(first, first + 12):
        print("seed", seed)
        assert_same_placements(random_scenario(seed, with_limits=True), POLICIES[policy])


@pytest.mark.parametrize("policy", ["slack", "shipped", "kube", "random"])
def test_play_equals_the_core_with_sizing(policy):
    kills, first = 0, 100 * list(POLICIES).index(policy)
    for seed in range(first, first + (10 if policy == "kube" else 50)):
        print("seed", seed)
        scenario = random_scenario(seed, with_limits=seed % 4 == 0)
        if any(machine.capacity for machine in scenario.fleet):
            kills += assert_same_placements(with_use(scenario, seed), POLICIES[policy]).kills
    assert (kills == 0) == (policy == "kube")


@pytest.mark.parametrize("policy", ["slack", "shipped", "random"])
def test_play_equals_the_core_with_deadlines_and_preemption(policy):
    repeats, first = 0, 100 * list(POLICIES).index(policy)
    for seed in range(first, first + 30):
        print("seed", seed)
        scenario = random_scenario(seed, with_limits=seed % 3 == 0)
        if seed % 5 == 0 and any(machine.capacity for machine in scenario.fleet):
            scenario = with_use(scenario, seed)
        played = assert_same_placements(with_urgency(scenario, seed), POLICIES[policy])
        repeats += played.decisions - played.kills - len(played.spans)
    assert repeats > 30


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
def test_a_workflow_wider_than_one_call(dispatch):
    fleet = [MachineSpec("fast", 9.0, 2), MachineSpec("wide", 1.0, 300)]
    trace = [Arrival(at, independent(700)) for at in (0.0, 3.0)]
    scenario = Scenario(trace, fleet, dispatch, "rank", Disturbances(noise=0.5))
    assert_same_placements(scenario, POLICIES["shipped"])


def test_leaving_out_a_graph_that_is_not_read_changes_nothing():
    faint, silent = random_model(), random_model()
    layout.tensors_of(faint.weights)["from_graph.weight"][:] = 1e-30
    layout.tensors_of(silent.weights)["from_graph.weight"][:] = 0
    spans = [run(plain_scenario(), actor_of(m), keep_spans=True).spans for m in (faint, silent)]
    assert spans[0] == spans[1]


def plain_scenario():
    fleet = [MachineSpec(f"m{speed}", speed) for speed in (1.0, 2.0, 3.0)]
    diamond = workflow(a=3, b=(9, "a"), c=(4, "a"), d=(2, "b", "c"))
    return Scenario([Arrival(4.0 * number, diamond) for number in range(30)], fleet)


def test_exploring_follows_its_seed():
    queued = plain_scenario()._replace(dispatch="queue")  # then every task has a choice to make
    played, actor = rollout_of(queued), actor_of(random_model(temperature=5.0))
    first, again, other = (played.play(actor, explore_seed=n).flowtimes.tolist() for n in (1, 1, 2))
    assert first == again != other


def test_a_branch_goes_on_as_its_original_does_and_leaves_it_alone():
    played = rollout_of(plain_scenario())
    state = played.start(RULES["slack"])
    for number, decision in enumerate(rollout.decisions(state)):
        if number == 50:
            same, other = rollout.branch(state), rollout.branch(state)
            other.call.choice = (state.call.choice + 1) % len(decision.offers)
            for branch in (same, other):
                branch.policy.pauses = False
                rollout.advance(branch)
    assert same.ends.tolist() == state.ends.tolist() != other.ends.tolist()


def test_a_live_pool_is_played_from_where_it_is():
    driver = Driver({"m": 1})
    driver.submit(workflow(a=10, b=(5, "a")), "first")
    driver.assign()
    driver.submit(workflow(c=2), "second", at=4)
    assert rollout.Rollout(driver.pool).play(RULES["heft"]).flowtimes.tolist() == [17, 8]


def test_what_cannot_be_played_is_refused():
    with pytest.raises(InvalidInputError, match="failures"):
        rollout_of(plain_scenario()._replace(disturbances=Disturbances(failure_rate=0.1)))
