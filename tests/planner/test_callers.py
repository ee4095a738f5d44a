"""Eight callers that each ask for their own workflow do as well as one that asks for all."""

import pytest

from benchmarks.flowtime.callers import FLEETS, TARGET, Callers, mean_flowtime
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from flowtime_simulator.simulation import LocalScheduler


@pytest.mark.parametrize("fleet", FLEETS)
@pytest.mark.parametrize("name", ["slack", "actor"])
def test_eight_callers_get_the_flowtime_of_one(fleet, name):
    policy = RULES.get(name) or load_actor(None)
    whole = mean_flowtime(fleet, lambda: LocalScheduler(policy), runs=4)
    assert mean_flowtime(fleet, lambda: Callers(policy), runs=4) <= (1 + TARGET) * whole
    selfish = mean_flowtime(fleet, lambda: Callers(policy, leaves_room=False), runs=4)
    assert selfish > (1 + TARGET) * whole
