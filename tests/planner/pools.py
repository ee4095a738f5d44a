"""Small pools whose machines have capacities."""

import pytest

from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from tests.core.pools import Driver

DEFAULT_AND_RULE = pytest.mark.parametrize(
    "policy", [load_actor(), RULES["slack"]], ids=["actor", "slack"]
)


def machine(id, speed=1.0, **capacity):
    return MachineSpec(id, speed, MAX_SLOTS, capacity=read_amounts(id, capacity))


def pool_of(*machines, policy=RULES["slack"], **settings):
    driver = Driver(policy=policy, **settings)
    for spec in machines:
        driver.do("put_spec", spec, "up")
    return driver
