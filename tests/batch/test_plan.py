"""`flowtime plan`. Each schedule is checked here from the files alone, with none of the planner."""

import json

import numpy as np
import pytest

from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.batch.bound import least_makespan
from flowtime_model.batch.search import plan_batch
from flowtime_model.model_file import write_model
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_simulator.generator.demands import with_data, with_requests, with_scarce_label
from flowtime_simulator.generator.fleets import generate_fleet
from flowtime_simulator.generator.workflows import generate_workflows
from tests.batch.feasibility import assert_feasible
from tests.model.models import random_model
from tests.replay.conftest import flowtime
from tests.shared_data import ROOT

__all__ = ["flowtime"]

DIAMOND = ROOT / "examples/workflows/diamond.json"
# The first job ends soonest on machine 1, which is the only one that the second can use.
SHOP = "2 2\n1 2 1 4 2 5\n2 1 1 1 1 1 2\n"


@pytest.mark.parametrize("seed", range(6))
def test_a_schedule_is_feasible_and_lies_between_the_bound_and_the_rule(seed):
    rng, has_room = np.random.default_rng(seed), seed % 2 == 1
    fleet = generate_fleet(3, rng, capacities=has_room, bandwidth=seed > 1, labels=True)
    workflows = generate_workflows(2, rng, sizes=[12])
    workflows = [with_data(one, rng, 0.3) for one in workflows]
    workflows[0] = with_scarce_label(workflows[0], rng)
    workflows = [with_requests(one, rng) if has_room else one for one in workflows]
    trace = [Arrival(0.0, one) for one in workflows]

    found = plan_batch(workflows, fleet, [RULES["heft"]])

    assert_feasible(found, workflows, fleet)
    assert least_makespan(trace, fleet) <= found.makespan * (1 + 1e-9)
    if not has_room:
        assert found.makespan <= run(Scenario(trace, fleet), RULES["heft"]).makespan


def test_a_job_shop_brings_its_machines_and_is_drawn(flowtime, tmp_path):
    (tmp_path / "shop.txt").write_text(SHOP)
    done = flowtime("plan", tmp_path / "shop.txt", "--json", "--gantt", tmp_path / "g.png")
    assert (done.json["makespan"], done.json["lower_bound"]) == (5, 4)
    placed = {row["task"]: (row["machine"], row["start"]) for row in done.json["schedule"]}
    assert placed == {"j1-o1": ("m2", 0), "j2-o1": ("m1", 0), "j2-o2": ("m1", 1)}
    assert (tmp_path / "g.png").read_bytes().startswith(b"\x89PNG")


def test_a_model_can_be_the_policy_and_a_rule_that_answers_for_it_is_named(flowtime, tmp_path):
    write_model(tmp_path / "model", random_model(left_to_rule=["kinds"]))
    (tmp_path / "shop.txt").write_text(SHOP)
    policy = ("--policy", tmp_path / "model")
    assert flowtime("plan", DIAMOND, "--fleet", "2x1", *policy).out.endswith("from actor\n")
    assert flowtime("plan", tmp_path / "shop.txt", *policy).out.endswith("from slack\n")


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ({"id": "a"}, [], "task 'a' cannot be planned: it has no runtime"),
        ({"id": "a", "runtime": 1, "requires": {"gpu": "yes"}}, [], "gpu"),
        ({"id": "a", "runtime": 1}, ["--policy", "best"], "neither a model file nor one of"),
        ({"id": "a", "runtime": 1}, ["--gantt", "a.txt"], "must end in one of"),
    ],
)
def test_refusals_name_their_cause(flowtime, tmp_path, task, options, cause):
    (tmp_path / "w.json").write_text(json.dumps({"tasks": [task]}))
    done = flowtime("plan", tmp_path / "w.json", *options)
    assert (done.status, done.out) == (1, "")
    assert cause in done.err
