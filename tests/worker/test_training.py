"""The worker on a real service and Redis, a slice at a time."""

import asyncio

import numpy as np
import pytest

from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_model.model_file import decode_model, encode_model
from flowtime_model.online import gate
from flowtime_model.online.learner import Learner
from flowtime_model.online.state import decode_state
from flowtime_service.store.log import pool_key
from flowtime_service.worker import loop
from tests.servers import wait_for
from tests.worker.parts import drive, like_slack, measured, poor, start_from, with_weight


def stored_state(worker, pool):
    return decode_state(worker.run(worker.store(pool).state()))


def next_model(pool):
    pool.submit([{"id": "probe", "runtime": 1}], id="probe")
    return pool.assign().assignments[0].model


def test_a_poor_model_is_replaced_and_the_pool_goes_on_learning(pool, new_worker):
    first, worker = start_from(pool, poor()), new_worker()
    drive(pool)
    worker.work()

    listed = pool.models()
    assert (listed.active, listed.pinned, listed.stage) == ("v1", False, None)
    assert listed.models[-1].gain > 0
    assert [model.status for model in listed.models] == ["retired", "uploaded", "active"]
    assert f"for {first}, in 16 paired simulations" in listed.models[-1].reason
    assert measured("verdicts_total", pool, verdict="promoted") == 1
    assert measured("updates_total", pool, kind="actor") > 0
    assert measured("updates_total", pool, kind="critic") > 0
    assert measured("kl", pool) >= 0
    assert measured("busy", pool) == measured("lag_commits", pool) == 0

    trained = measured("windows_total", pool, outcome="trained")
    drive(pool, seed=1)
    worker.work()
    assert [model.version for model in pool.models().models][-2:] == ["v1", "v2"]
    assert measured("windows_total", pool, outcome="trained") > trained
    assert worker.work() == 0


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [(like_slack(sign=-1), "a gain of -"), (with_weight(like_slack(), np.nan), "not finite")],
)
def test_a_bad_candidate_never_goes_live(pool, new_worker, monkeypatch, candidate, cause):
    version = start_from(pool, like_slack())
    drive(pool)
    monkeypatch.setattr(Learner, "candidate", candidate)

    new_worker(windows=0).work()

    listed = pool.models()
    assert (listed.active, listed.models[-1].status) == (version, "rejected")
    assert cause in listed.models[-1].reason
    assert next_model(pool) == version


def test_slack_answers_for_a_model_that_is_behind_it_until_one_wins(pool, new_worker, monkeypatch):
    version, worker = start_from(pool, poor()), new_worker(windows=0)
    drive(pool)
    worker.work()

    (active,) = (model for model in pool.models().models if model.status == "active")
    assert active.version == version
    assert active.stand_in.startswith("slack answers until a model beats it")
    assert set(drive(pool, seed=1)) == {"slack"}
    pool.activate_model(version)
    assert set(drive(pool, seed=2)) == {"actor"}

    pool.configure(pinned_model=None)
    played = gate.Played(*([cost] * 16 for cost in (120.0, 130.0, 100.0, 90.0)))
    monkeypatch.setattr(Learner, "_play", lambda *_: played)
    worker.work()
    assert not any(model.stand_in for model in pool.models().models)
    assert next_model(pool) == "v2"


def test_a_model_that_is_behind_the_shipped_one_gives_way(pool, new_worker, monkeypatch):
    monkeypatch.setattr("flowtime_service.worker.trainer.read_model", like_slack)
    version = start_from(pool, poor())
    drive(pool)
    new_worker(windows=0).work()

    listed = pool.models()
    assert [model.status for model in listed.models] == ["active", "uploaded", "rejected"]
    assert (listed.models[1].version, listed.pinned) == (version, False)
    assert "gave way to shipped: mean flowtime" in listed.models[1].reason
    assert measured("given_way_total", pool) == 1
    assert next_model(pool) == "shipped"


def test_the_gate_meets_soon_after_traffic_changes_even_in_a_long_round(
    pool, new_worker, monkeypatch
):
    monkeypatch.setattr("flowtime_service.worker.trainer.read_model", like_slack)
    short, long = ([build_workflow([TaskSpec(id, run) for id in "ab"])] for run in (10, 100))
    start_from(pool, poor())
    worker = new_worker(windows=0, generations=10**6)
    drive(pool, 40, mix=short)
    assert all(worker.visit() for _ in range(3))
    assert pool.models().stage == "training"

    drive(pool, 17, seed=1, mix=long)
    assert worker.visit() and pool.models().stage == "review"
    while pool.models().stage == "review":
        assert worker.visit()

    listed = pool.models()
    assert (listed.active, listed.stage) == ("shipped", "training")
    assert "when the traffic changed" in listed.models[1].reason
    drive(pool, 6, seed=2, mix=long)
    assert worker.visit() and pool.models().stage == "training"
    assert measured("reviews_total", pool) == 1


def test_traffic_that_keeps_changing_lets_a_round_reach_the_gate(pool, new_worker):
    mixes = [[build_workflow([TaskSpec(id, 10**n) for id in "ab"])] for n in (1, 2, 3)]
    worker = new_worker(windows=0, generations=0, scenario_tasks=10, gate_scenarios=8)
    drive(pool, 40, mix=mixes[0])
    worker.work()
    drive(pool, 20, seed=1, mix=mixes[1])
    while not measured("reviews_total", pool):
        assert worker.visit()

    drive(pool, 20, seed=2, mix=mixes[2])
    while len(pool.models().models) < 3:
        assert worker.visit()
    assert measured("reviews_total", pool) == 1

    worker.work()
    assert measured("reviews_total", pool) == 2


def test_a_large_round_does_not_hold_up_another_pool(pool, own_client, new_worker):
    other, worker = own_client.pool("other"), new_worker(windows=1000)
    other.configure(clock="manual")
    for each in (pool, other):
        drive(each)
    worker.visit()
    while not all(measured("windows_total", each, outcome="trained") for each in (pool, other)):
        assert worker.visit()
    stages = [each.models().stage for each in (pool, other)]
    other.delete()
    assert stages == ["training", "training"]


def test_a_pinned_model_stays_until_the_pin_is_lifted(pool, new_worker, monkeypatch):
    monkeypatch.setattr("flowtime_service.worker.trainer._NOT_LEARNING_SECONDS", 0)
    version, worker = pool.upload_model(encode_model(poor())), new_worker()
    pool.activate_model(version)
    drive(pool)

    assert worker.work() == 0
    assert pool.models().active == version

    pool.configure(pinned_model=None)
    worker.work()
    assert pool.models().active == "v1"


def test_a_pin_that_comes_during_the_gate_stops_the_promotion(pool, new_worker, monkeypatch):
    version, judge, verdicts = start_from(pool, poor()), gate.judge, []
    drive(pool)

    def judge_and_pin(*arguments):
        verdicts.append(judge(*arguments))
        pool.activate_model(version)
        return verdicts[-1]

    monkeypatch.setattr(gate, "judge", judge_and_pin)
    new_worker().work()

    assert [verdict.promoted for verdict in verdicts] == [True]
    assert pool.configure(pinned_model=None) and pool.models().active == version


@pytest.mark.parametrize("settings", [{"learning": False}, {"policy": "slack"}])
def test_a_pool_that_does_not_learn_is_left_alone(pool, new_worker, settings):
    pool.configure(**settings)
    drive(pool)
    assert new_worker().work() == 0
    assert len(pool.models().models) == 1


def test_a_pool_that_holds_tasks_and_keeps_no_archive_learns_too(pool, new_worker):
    pool.configure(dispatch="hold", retention=0)
    start_from(pool, poor())
    drive(pool)
    new_worker().work()
    assert pool.models().models[-1].version == "v1"
    assert measured("windows_total", pool, outcome="trained") == 3


def test_a_pool_has_one_trainer_and_the_next_goes_on_where_it_stopped(pool, new_worker):
    start_from(pool, poor())
    drive(pool)
    first, second = (new_worker(token, window=1, generations=1) for token in (b"first", b"second"))
    assert first.visit()
    while measured("windows_total", pool, outcome="trained") < 2:
        assert first.visit()
    assert not second.visit()
    assert not second.run(
        second.store(pool).write(second.run(second.store(pool).read()), state=b"")
    )

    first.hand_over()
    progress, arrays = stored_state(first, pool)
    assert (progress.windows_left, arrays["ppo.updates"][0]) == (1, 2)

    assert second.work()
    assert not first.visit()
    _, after = stored_state(second, pool)
    assert (after["ppo.updates"], after["evolution.generation"]) == (3, 1)
    candidate = decode_model(pool.download_model("v1"))
    assert np.array_equal(candidate.weights, after["evolution.average"])


def test_a_trainer_that_lost_its_lease_promotes_nothing(pool, new_worker, own_redis, monkeypatch):
    version, judge = start_from(pool, poor()), gate.judge
    drive(pool)

    def judge_too_slowly(*arguments):
        own_redis.client.hset(pool_key(pool.id, "models"), "trainer", "another")
        return judge(*arguments)

    monkeypatch.setattr(gate, "judge", judge_too_slowly)
    new_worker().work()
    assert [model.version for model in pool.models().models] == ["shipped", version]


def test_a_slow_gate_keeps_its_lease(pool, new_worker, own_redis, monkeypatch):
    key, judge, stopping = pool_key(pool.id, "models"), gate.judge, asyncio.Event()
    start_from(pool, poor())
    drive(pool)

    def judge_slowly(*arguments):
        until = own_redis.client.hget(key, "until")
        wait_for(lambda: own_redis.client.hget(key, "until") > until, "a renewal", 20)
        stopping.set()
        return judge(*arguments)

    monkeypatch.setattr(loop, "_LEASE_SECONDS", 2)
    monkeypatch.setattr(gate, "judge", judge_slowly)
    new_worker().run_until(stopping)
    assert pool.models().active == "v1"


def test_a_damaged_state_costs_only_what_was_learnt(pool, new_worker, own_redis):
    start_from(pool, poor())
    own_redis.client.hset(pool_key(pool.id, "models"), "state", b"\x01\x01\x01junk")
    drive(pool)
    new_worker().work()
    assert pool.models().active == "v1"


def test_a_pool_that_is_made_again_inherits_nothing(pool, new_worker, own_redis):
    start_from(pool, poor())
    drive(pool)
    worker = new_worker()
    assert worker.visit()

    pool.delete()
    assert not own_redis.client.exists(pool_key(pool.id, "models"))
    pool.configure(clock="manual")

    assert worker.work() == 0
    worker.hand_over()
    assert not own_redis.client.exists(pool_key(pool.id, "models"))
