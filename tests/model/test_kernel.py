"""The numba kernel against torch-geometric, on the states of played scenarios."""

from itertools import chain, islice, pairwise

import numpy as np
import pytest
import torch

from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import actor_of
from flowtime_model.model_file import read_model
from flowtime_model.network import ActorNetwork, batch_of, graphs_of
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_model.training.generated import GeneratedScenarios
from flowtime_planner.actor import layout
from flowtime_planner.simulate import rollout
from flowtime_planner.tables.state import ASSIGNED, ENDED, READY
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.demands import with_data
from flowtime_simulator.generator.fleets import generate_fleet
from tests.model.models import random_model


def decisions(scenario, model):
    return rollout.decisions(rollout_of(scenario).start(actor_of(model)))


def assert_close(ours, theirs):
    """Relative to the scores' own size, so that smaller weights do not loosen it."""
    assert np.abs(ours - theirs).max() <= 1e-5 * np.abs(theirs).max()


@pytest.mark.parametrize("seed", range(4))
def test_the_kernel_equals_torch_geometric(seed):
    model = [read_model(), random_model(1), random_model(2), random_model(3, neighbours=0)][seed]
    played = islice(decisions(GeneratedScenarios(tasks=400).draw(seed), model), 600)
    seen, scores = zip(*((each.observation(), each.scores) for each in played), strict=True)
    with torch.no_grad():
        expected = ActorNetwork(model.weights)(batch_of(list(map(graphs_of, seen)))).numpy()
    assert len(seen) > 200
    assert_close(np.concatenate(scores), expected[np.isfinite(expected)])


@pytest.mark.parametrize("focus", sorted(layout.SITUATIONS))
def test_the_kernel_equals_torch_geometric_in_each_situation(focus):
    model, scenarios = random_model(), GeneratedScenarios(tasks=1200, focus=focus)
    played = (islice(decisions(scenarios.draw(seed), model), 0, 3000, 7) for seed in range(2))
    seen, scores = zip(*((each.observation(), each.scores) for each in chain(*played)), strict=True)
    batch = batch_of(list(map(graphs_of, seen)))
    expected = ActorNetwork(model.weights)(batch).detach().numpy()
    assert_close(np.concatenate(scores), expected[np.isfinite(expected)])
    columns = batch.own.any(dim=0).tolist() + batch.nodes.any(dim=0).tolist()
    names = [(part, name) for part, names in layout.FEATURES.items() for name in names]
    used = {name for name, is_used in zip(names, columns, strict=True) if is_used}
    assert used >= {(part, name) for part, own in layout.SITUATIONS[focus].items() for name in own}


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
def test_the_kernel_equals_torch_geometric_where_data_moves(dispatch):
    rng, model = np.random.default_rng(0), random_model()
    trace = [Arrival(at, with_data(w, rng, 0.5)) for at, w in generate_trace(300, 8, seed=0)]
    fleet = generate_fleet(4, rng, "mixed", bandwidth=True)
    played = decisions(Scenario(trace, fleet, dispatch), model)
    seen, scores = zip(*((each.observation(), each.scores) for each in played), strict=True)
    batch = batch_of(list(map(graphs_of, seen)))
    expected = ActorNetwork(model.weights)(batch).detach().numpy()
    assert batch.nodes[:, : layout.IS_HERE + 1].any(dim=0).all()
    assert_close(np.concatenate(scores), expected[np.isfinite(expected)])


def whole_graph(s, offer):
    """Every unfinished task of the pool, with the focused one (node 0) queued as offered."""
    tasks, focus, top = s.tasks, int(s.call.task), s.pool.top_speed
    live = [row for row in range(s.pool.tasks) if tasks[row].links + tasks[row].child_count]
    rows = [focus, *(row for row in live if tasks[row].status != ENDED and row != focus)]
    unit = (s.call.runtime + 0.001 * s.pool.typical_path) / top
    nodes, edges = np.zeros((len(rows), layout.NODE_FEATURES), np.float32), []
    for node, row in enumerate(rows):
        task = tasks[row]
        finish, speed = (task.expected_finish, task.speed) if task.status == ASSIGNED else (0, 0)
        if row == focus:
            finish, speed = offer["finish"], s.machines[offer["machine"]].speed
        times = np.array([task.runtime / top, task.tail / top, max(finish - s.pool.now, 0)])
        is_ready, is_own = task.status == READY and node, task.workflow == tasks[focus].workflow
        nodes[node, :4] = row == focus, task.status == ASSIGNED, bool(is_ready), is_own
        nodes[node, 4:8] = *np.log1p(times / unit) / 4, speed / top
        children = s.links["target"][task.links :][: task.child_count]
        edges += [(node, rows.index(s.workflows[task.workflow].first + c)) for c in children]
    for machine in range(s.pool.machines):
        here = [
            row for row in rows if tasks[row].status == ASSIGNED and tasks[row].machine == machine
        ]
        queue = list(map(rows.index, sorted(here, key=lambda row: tasks[row].number)))
        edges += pairwise([*queue, 0] if machine == offer["machine"] else queue)
    edges += [(b, a) for a, b in edges] + [(node, node) for node in range(len(rows))]
    return torch.from_numpy(nodes), torch.tensor(edges).T


@torch.no_grad()
def test_without_the_cap_the_pruned_graph_scores_as_the_whole_one():
    model = random_model(neighbours=64)
    network, sizes, whole, pruned = ActorNetwork(model.weights), [], [], []
    trace = generate_trace(400, 6, seed=1, sizes=[14, 20])
    scenario = Scenario(trace, read_fleet("2x2"), "queue", disturbances=Disturbances(noise=0.5))
    for decision in decisions(scenario, model):
        seen = decision.observation()
        pruned += decision.scores.tolist()
        for offer, own in zip(decision.offers[decision.candidates], seen.own, strict=True):
            nodes, edges = whole_graph(decision.state, offer)
            embeddings = network.gat2(network.gat1(nodes, edges).relu(), edges).relu()
            whole.append(network.head(torch.from_numpy(own[None]), embeddings[:1]).item())
            sizes.append((len(seen.nodes), len(nodes)))
    assert_close(np.array(pruned), np.array(whole))
    pruned_size, whole_size = np.mean(sizes, axis=0)
    assert pruned_size < whole_size / 2
