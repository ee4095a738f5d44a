"""Fill numba's cache as the image is built, so that neither the API nor the worker waits for it."""

from flowtime_model.actor import load_actor
from flowtime_model.rollout.run import play
from flowtime_model.rollout.world import build_world
from flowtime_model.scenario import Scenario
from flowtime_simulator.fleets import read_fleet
from flowtime_simulator.generator import generate_trace

scenario = Scenario(generate_trace(rate_per_hour=30, count=2, seed=0), read_fleet("2x1"))
play(build_world(scenario), load_actor().model)
