"""`kube` and `slack` against a separate implementation. A benchmark checks every row."""

import pytest

from benchmarks.flowtime.clusters import KUBE_TOLERANCE, SLACK_TOLERANCE, clusters
from flowtime_model.rollouts import run
from flowtime_planner.policy import BASELINES, RULES
from tests.shared_data import needs_shared


@needs_shared
def test_a_cluster_that_moves_data():
    scenario, expected = next(row[1:] for row in clusters() if row[0] == "mixed-0.25-data")
    kube, slack = run(scenario, BASELINES["kube"]), run(scenario, RULES["slack"])
    assert kube.lower_bound == pytest.approx(float(expected["lower_bound"]), abs=0.1)
    assert kube.mean_flowtime == pytest.approx(float(expected["kube"]), rel=KUBE_TOLERANCE)
    assert slack.mean_flowtime <= float(expected["slack"]) * (1 + SLACK_TOLERANCE)
