from dataclasses import replace

import pytest

from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.critic import Critic, system_batch
from flowtime_model.model_file import decode_model, encode_model
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_model.system_graph import MAX_NODES, system_graph
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.rollout import advance
from tests.training.toys import FLEET, always_slowest, chain, fork


def graph_of(*workflows, at=0.0, cap=MAX_NODES):
    """These arrive together and queue at one machine of speed 1."""
    scenario = Scenario([Arrival(0.0, workflow) for workflow in workflows], FLEET[:1], "queue")
    s = rollout_of(scenario).start(RULES["heft"])
    advance(s, at)
    return system_graph(s, at, cap)


def test_the_graph_has_both_kinds_of_edge_both_ways():
    graph = graph_of(chain(5.0, 5.0), chain(5.0, 5.0), chain(5.0))
    queue_end, queue_head, heads_child, running, runnings_child = range(1, 6)
    assert graph.nodes[:, 1].tolist() == [0, 1, 1, 0, 1, 0]  # which are assigned
    pairs = {(queue_end, queue_head), (queue_head, heads_child), (running, runnings_child)}
    expected = pairs | {pair[::-1] for pair in pairs} | {(node, node) for node in range(6)}
    assert sorted(map(tuple, system_batch([graph]).edges.T.tolist())) == sorted(expected)


def test_finished_tasks_are_left_out_and_the_rest_is_summed():
    graph = graph_of(chain(5.0, 5.0, 10.0), at=6.0)
    assert len(graph.nodes) == 1 + 2
    unassigned, ready, begun = graph.summary[1:4] * 20
    assert (unassigned, ready, begun) == pytest.approx((10, 0, 4))


@pytest.mark.parametrize("workflows", [[chain(1.0, 1.0)] * 300, [fork(*[1.0] * 300)]])
def test_the_graph_is_capped(workflows):
    assert [len(graph_of(*workflows, cap=cap).nodes) for cap in (1, 32, 256)] == [1, 32, 256]


def critic_of(seed):
    """A new critic values every state at 0."""
    weights = Critic({}, seed).weights()
    weights["out.weight"] += 1
    return Critic(weights)


def values(critic, graphs):
    return critic(system_batch(graphs)).tolist()


def test_a_states_value_does_not_depend_on_its_batch():
    graphs = [graph_of(*[chain(2.0, 3.0)] * count) for count in (1, 9, 3)]
    critic = critic_of(0)
    together = values(critic, graphs)
    assert len(set(together)) == 3
    assert together == pytest.approx([values(critic, [graph])[0] for graph in graphs], rel=1e-5)


def test_weights_pass_through_a_model_file():
    graphs, critic = [graph_of(chain(2.0))], critic_of(1)
    stored = decode_model(encode_model(replace(always_slowest(), critic=critic.weights())))
    assert values(Critic(stored.critic), graphs) == values(critic, graphs) != [0]


def test_a_critic_of_another_network_is_begun_afresh():
    graphs, other = [graph_of(chain(2.0))], critic_of(1).weights()
    del other["out.bias"]
    assert values(Critic(other), graphs) == [0]
