"""Models whose worth is known, whatever the shipped weights are, and traffic for them."""

import asyncio
from dataclasses import replace

import numpy as np

from flowtime_core.commands.transaction import Transaction
from flowtime_core.state.pool import Pool
from flowtime_core.state.transitions import apply
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model, encode_model, fresh_weights
from flowtime_model.online.learner import Learner
from flowtime_model.online.scenarios import ScenarioMaker
from flowtime_model.online.settings import OnlineSettings
from flowtime_model.online.slices import Slices
from flowtime_model.online.state import Progress
from flowtime_model.training.generated import rate_for_load
from flowtime_planner.actor import layout
from flowtime_service.store.link import Link
from flowtime_service.store.models import ModelStore
from flowtime_service.worker.loop import Worker
from flowtime_service.worker.metrics import REGISTRY
from flowtime_simulator.disturbances import CALM
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.workflows import generate_workflows
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.replay import RemoteScheduler
from flowtime_simulator.simulation import LocalScheduler

FLEET = read_fleet("4x2")
MIX = generate_workflows(6, np.random.default_rng(0), sizes=range(8, 13))
SMALL = {
    "window": 16,
    "batch": 8,
    "critic_warm_up": 1,
    "round_decisions": 80,
    "windows": 3,
    "generations": 0,
    "actor_learning_rate": 0.02,
    "gradient_limit": 10.0,
    "scenario_tasks": 120,
    "gate_scenarios": 16,
}


def like_slack(sign=1.0, temperature=0.05):
    """It follows `slack`, or at a `sign` of -1 does the opposite. Every layer has a small say."""
    noise = np.random.default_rng(0).normal(0, 0.02, layout.WEIGHT_COUNT)
    weights = (0.1 * fresh_weights(0) + noise).astype(np.float32)
    layout.tensors_of(weights)["skip.weight"][0, [layout.SLACK_REGRET, layout.GIVES_WAY]] = 5 * sign
    return Model(weights, temperature)


def poor():
    """It draws its machines almost at random."""
    return Model(0.1 * fresh_weights(1))


def with_weight(model, value):
    return replace(model, weights=np.full_like(model.weights, value))


def traffic(count=10, seed=0, after=0.0, mix=MIX):
    trace = generate_trace(rate_for_load(0.4, mix, FLEET), count, seed, mix)
    return [Arrival(after + at, workflow) for at, workflow in trace]


def start_from(pool, model):
    """Make the model active in a client's pool, and leave it unpinned."""
    version = pool.upload_model(encode_model(model))
    pool.activate_model(version)
    pool.configure(pinned_model=None)
    return version


class _Renamed:
    """A pool in which the workflows of a second replay get ids of their own: w7, w07, w007."""

    def __init__(self, pool, zeros):
        self._pool, self._prefix = pool, "w" + "0" * zeros

    def __getattr__(self, name):
        return getattr(self._pool, name)

    def submit(self, tasks, *, id, **more):
        return self._pool.submit(tasks, id=self._prefix + id[1:], **more)


def drive(pool, count=10, seed=0, mix=MIX):
    """Run some workflows to their end in a client's pool, and give who decided how often."""
    trace = traffic(count, seed, pool.status().now, mix)
    return Orchestrator(trace, FLEET, RemoteScheduler(_Renamed(pool, seed))).run().deciders


def events_of(model, trace, fleet=FLEET, disturbances=CALM):
    """All that a learning pool would append to its stream."""
    transactions = []

    class Logged(LocalScheduler):
        def _begin(self, at):
            transactions.append(super()._begin(at))
            return transactions[-1]

    scheduler = Logged(actor_of(model, "tested"), settings={"learning": True})
    Orchestrator(trace, fleet, scheduler, disturbances).run()
    creation = Transaction(Pool("simulation"))
    creation.configure({"clock": "manual"})
    return [event for transaction in (creation, *transactions) for event in transaction.events]


def pool_after(trace, disturbances=CALM):
    """A pool that has run the trace, and the simulations that a worker would make of it."""
    pool, workflows = Pool("simulation"), {}
    for event in events_of(like_slack(), trace, disturbances=disturbances):
        apply(pool, event)
        workflows |= pool.workflows
    return pool, ScenarioMaker(150).split(pool, list(workflows.values()))


def learner_of(active, version="v1", state=None, shipped=None, slices=None, **changes):
    settings, state = OnlineSettings(**SMALL | changes), state or (Progress(), {})
    return Learner(active, version, shipped or active, settings, *state, slices or Slices())


def learn_a_window(learner, pool, split):
    while (figures := learner.branch(pool, split)) is None:
        pass
    return figures


def measured(name, pool, **labels):
    return REGISTRY.get_sample_value(f"flowtime_worker_{name}", {"pool": pool.id, **labels})


class WorkerInProcess:
    """The real worker on a real Redis, which works only when it is told to."""

    def __init__(self, run, redis_url, token, **settings):
        self.run, self.link, self._token = run, Link(redis_url), token
        self._worker = Worker(self.link, token, OnlineSettings(**SMALL | settings))

    def visit(self):
        return self.run(self._worker.visit_pools(asyncio.Event()))

    def work(self):
        """Until there is nothing left to do. Gives the number of slices."""
        for slices in range(4000):
            if not self.visit():
                return slices
        raise AssertionError("the worker never rests")

    def run_until(self, stopping):
        self.run(asyncio.wait_for(self._worker.run(stopping), 120))

    def hand_over(self):
        self.run(self._worker.hand_over())

    def store(self, pool):
        return ModelStore(self.link, pool.id, self._token)
