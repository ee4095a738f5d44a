from dataclasses import replace

import numpy as np
import pytest

from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.model_file import (
    Model,
    fresh_weights,
    weights_like_slack,
    write_model,
)
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_model.training.calibration import with_small_scores
from flowtime_model.training.run_folder import RunFolder
from flowtime_model.training.workloads import Workload
from flowtime_planner.actor.layout import (
    FEATURES,
    HEAD_WEIGHTS,
    INPUTS,
    SITUATIONS,
    reads_graph,
    tensors_of,
)
from tests.model.models import doubting_model, play, random_model
from tests.training.toys import BUSY, FLEET, always_slowest, chain, leaning_to_slow, run_of

pytestmark = pytest.mark.usefixtures("no_plots")

# Each chain has the fleet to itself, so the one best policy runs everything on the fastest machine.
LONE_CHAINS = Workload(
    [chain(4.0, 12.0, 8.0), chain(6.0, 2.0)], fleet=FLEET, rate=0.01, dispatch="queue"
)
UNSEEN = rollout_of(Scenario([Arrival(0.0, chain(8.0, 8.0, 4.0))], FLEET))
PPO = "ppo:rounds=8,scenarios=3,epochs=3,critic_epochs=1,learning_rate=0.01,entropy=0,max_kl=1"
PPO += ",effort=200"
DQN = "dqn:rounds=4,scenarios=3,updates=30,target_every=10,batch=32,learning_rate=0.01"
DQN += ",averaged=10"


@pytest.mark.parametrize(
    ("stage", "objective"),
    [
        ("imitate:teacher=heft,rounds=2,scenarios=2,stride=1,batch=32", "flowtime"),
        ("evolve:rounds=40,scenarios=2,sigma=0.2,learning_rate=0.06,averaged=1", "flowtime"),
        (PPO, "flowtime"),
        (PPO + ",reward=completion,discount=0.7,decay=1,rounds=12", "flowtime"),
        (PPO + ",scenarios=12,discount=0.7", "makespan"),
        (DQN, "flowtime"),
        (DQN + ",scenarios=12,rounds=8", "makespan"),
    ],
)
def test_each_learner_solves_a_toy_problem(tmp_path, stage, objective):
    start = leaning_to_slow()
    assert play(UNSEEN, start).makespan == 20
    model = run_of(tmp_path, [stage], LONE_CHAINS, start, objective=objective, keep="last").train()
    assert play(UNSEEN, model).makespan == 5


def test_a_heavy_anchor_holds_ppo_near_its_start(tmp_path):
    drifts = []
    for anchor in (0.001, 10):
        run_of(
            tmp_path / str(anchor), [f"{PPO},anchor={anchor}"], LONE_CHAINS, leaning_to_slow()
        ).train()
        drifts.append(max(row.get("drift", 0) for row in RunFolder(tmp_path / str(anchor)).rows()))
    assert drifts[1] < 0.05 < 0.2 < drifts[0]


def test_ppos_learning_rate_falls_to_a_third_after_twice_the_rounds_that_halve_it(tmp_path):
    start, steps = leaning_to_slow(), []
    for halved_after in (0, 1):  # Adam's first step is its learning rate
        stage = f"{PPO},rounds=2,epochs=1,batch=9999,halved_after={halved_after},keep=last"
        model = run_of(tmp_path / str(halved_after), [stage], LONE_CHAINS, start).train()
        steps.append(abs(model.weights - start.weights).max())
    assert steps == pytest.approx([0.01, 0.01 / 3], rel=0.01)


def test_learning_prices_changes_nothing_but_the_weights_of_the_price(tmp_path):
    start, stage = (
        doubting_model(),
        f"{PPO},rounds=2,scenarios=8,effort=20,prices_only=true,keep=last",
    )
    model = run_of(tmp_path, [stage], Workload(), start).train()
    moved = tensors_of(model.weights - start.weights)
    columns = {name: set(np.nonzero(part)[-1]) for name, part in moved.items() if part.any()}
    price = {FEATURES["candidate"].index("price")}
    assert columns == {"skip.weight": price, "from_candidate.weight": price}
    assert all(np.array_equal(model.critic[name], part) for name, part in start.critic.items())


@pytest.mark.parametrize("focus", ["bursts", "kinds", "guesses", "sizes"])
def test_learning_one_situation_changes_only_the_weights_of_its_features(tmp_path, focus):
    start = Model(weights_like_slack(0))
    stage = f"{PPO},rounds=2,scenarios=3,effort=20,focus={focus},keep=last"
    model = run_of(tmp_path, [stage], Workload(), start, tasks=600, validation_scenarios=1).train()
    moved = tensors_of(model.weights - start.weights)
    assert {name for name, part in moved.items() if part.any()} <= INPUTS.keys()
    names = {
        (part, FEATURES[part][column])
        for name, part in INPUTS.items()
        for column in np.nonzero(moved[name])[1]
    }
    own = {(part, name) for part, names in SITUATIONS[focus].items() for name in names}
    assert set() < names <= own


def test_a_wide_margin_holds_dqn_to_its_starting_models_picks(tmp_path):
    run = run_of(tmp_path, [DQN + ",margin=5"], LONE_CHAINS, leaning_to_slow(), keep="last")
    assert play(UNSEEN, run.train()).makespan == 20


def test_the_critic_learns_while_the_actor_waits(tmp_path):
    stage = "ppo:rounds=6,warm_up=6,scenarios=4,effort=400,horizon=0.2,reward=completion,batch=32"
    start = leaning_to_slow()
    model = run_of(tmp_path, [stage + ",entropy=0"], LONE_CHAINS, start, keep="last").train()
    first, *_, last = [row for row in RunFolder(tmp_path).rows() if row["round"]]
    assert first["explained_variance"] < 0.2 < 0.5 < last["explained_variance"]
    assert np.array_equal(model.weights, start.weights)


def test_a_model_file_can_teach(tmp_path):
    write_model(tmp_path / "teacher", always_slowest())
    stage = f"imitate:teacher={tmp_path / 'teacher'},rounds=2,scenarios=2,stride=1,batch=32"
    model = run_of(tmp_path / "run", [stage], LONE_CHAINS, keep="last").train()
    assert play(UNSEEN, model).makespan == 20


@pytest.mark.parametrize("teacher", ["slack", "est"])
def test_imitation_keeps_the_entropy_asked_for(tmp_path, teacher):
    stage = "imitate:rounds=2,scenarios=8,stride=1,batch=64,entropy=0.5"
    run_of(tmp_path, [stage], teacher=teacher).train()
    last = RunFolder(tmp_path).rows()[-1]
    assert last["entropy"] == pytest.approx(0.5, abs=0.12)
    assert last["agreement"] > 0.85


@pytest.mark.parametrize("graph", [True, False])
def test_imitation_can_leave_the_graph_alone(tmp_path, graph):
    weights = run_of(tmp_path, ["imitate:rounds=1,scenarios=1"], graph=graph).train().weights
    assert reads_graph(weights) == graph
    assert np.array_equal(weights[HEAD_WEIGHTS:], fresh_weights(0)[HEAD_WEIGHTS:]) != graph


def test_calibration_finds_where_exploring_begins_to_cost(tmp_path):
    fastest = replace(always_slowest(), weights=-always_slowest().weights)
    model = run_of(tmp_path, ["calibrate:cost=0.1,scenarios=80"], LONE_CHAINS, fastest).train()
    world = rollout_of(LONE_CHAINS.split(3000)[0].draw(0))

    def extra(temperature):
        exploring = play(world, replace(model, temperature=temperature), explore_seed=1)
        return exploring.flowtimes.mean() / play(world, model).flowtimes.mean() - 1

    assert extra(model.temperature * 0.8) < 0.1 < extra(model.temperature * 1.25)
    assert np.array_equal(model.weights, fastest.weights)


def test_shrinking_the_scores_changes_no_decision():
    hot, world = replace(random_model(1), temperature=12.4), rollout_of(BUSY.split(300)[0].draw(0))
    small = with_small_scores(hot)
    assert small.temperature == 12.4 / 16
    for seed in (None, 1):
        assert np.array_equal(play(world, small, seed).flowtimes, play(world, hot, seed).flowtimes)


def test_a_stage_that_only_harms_hands_on_the_model_it_was_given(tmp_path):
    stages = ["imitate:rounds=2,scenarios=4,stride=1", "evolve:rounds=1,learning_rate=10"]
    model = run_of(tmp_path, stages, BUSY).train()
    imitated, evolved = model.recipe["stages"]
    assert RunFolder(tmp_path).rows()[-1]["validation"] > imitated["validation"]
    assert (evolved["kept_round"], evolved["validation"]) == (0, imitated["validation"])
