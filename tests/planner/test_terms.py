"""`explain` splits `slack`'s score into named terms."""

import re
from pathlib import Path

import pytest

from flowtime_core.commands.assigning import Request
from flowtime_model.actor import load_actor
from flowtime_model.rollouts import rollout_of
from flowtime_planner.names import SLACK_TERMS
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.rollout import decisions
from tests.core.pools import Driver, workflow
from tests.planner.test_play import random_scenario


def explained(policy):
    driver = Driver({"slow": 1, "fast": 4}, RULES["slack"], dispatch="queue")
    driver.submit(workflow(long=100, short=8, after=(40, "short")))
    driver.assign(limit=1)
    [placement] = driver.do("assign", policy, Request(explain=True))
    return placement


@pytest.mark.parametrize("policy", [RULES["slack"], load_actor()], ids=lambda one: one.name)
def test_the_terms_are_as_worked_by_hand_whoever_decides(policy):
    placement, zeros = explained(policy), dict.fromkeys(SLACK_TERMS, 0)
    assert placement.assignment.policy == policy.name
    assert {one.machine: one.terms for one in placement.considered} == {
        "slow": pytest.approx(zeros | {"fast_machine": 0.3 * 8 / 16}),
        "fast": pytest.approx(zeros | {"delay": 12, "lateness": 0.1 * 19, "fast_machine": 0.3 * 2}),
    }


def test_another_rule_has_no_terms():
    assert [one.terms for one in explained(RULES["heft"]).considered] == [{}, {}]


def test_the_terms_sum_to_the_score_and_asking_for_them_changes_nothing():
    used = set()
    for seed in range(30):
        rollout = rollout_of(random_scenario(seed))
        s = rollout.start(RULES["slack"])
        for decision in decisions(s):
            scores, terms = decision.offers["score"].tolist(), decision.slack_terms()
            assert [sum(one.values()) for one in terms] == pytest.approx(scores, abs=1e-9)
            assert decision.offers["score"].tolist() == scores
            used |= {name for one in terms for name, value in one.items() if value}
        assert s.run.last_end - rollout.state.pool.now == rollout.play(RULES["slack"]).makespan
    assert used == set(SLACK_TERMS)


def test_the_docs_list_the_same_terms():
    page = (Path(__file__).parents[2] / "docs/scheduling.md").read_text()
    table = page.partition("| Term of `slack`")[2].partition("\n\n")[0]
    assert tuple(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)) == SLACK_TERMS
