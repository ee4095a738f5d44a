"""A step that runs in slices stops between them, and ends as if it had never stopped."""

import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from flowtime_model.actor import actor_of
from flowtime_model.online.playing import cost_of, rollout_from
from flowtime_model.online.slices import Slices
from tests.servers import wait_for
from tests.worker.parts import learn_a_window, learner_of, like_slack, pool_after, poor, traffic


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    monkeypatch.setattr("flowtime_model.online.slices.SLICE_SECONDS", 0.01)


@pytest.fixture(scope="module")
def live():
    return pool_after(traffic(12))


def finish(slices, step):
    """Give the step's result, and how many slices it took."""
    count = 1
    while (outcome := slices.run(step)) is None:
        count += 1
    return outcome.result(), count


def test_one_long_simulation_is_cut_into_slices(live):
    """Uncut, it takes two slices at most. A fast or busy machine may need a longer one."""
    for workflows in (1000, 4000, 16_000, 64_000):
        slices, rollout = Slices(), rollout_from(replace(live[1].gate, count=workflows), 0)
        step = partial(cost_of, rollout, actor_of(like_slack()), slices)
        cost, count = finish(slices, step)
        if count > 2:
            break
    assert count > 2
    assert cost == step()


def test_slices_change_nothing_that_is_learnt(live):
    def learn(learner):
        for _ in range(2):
            learn_a_window(learner, *live)
        learner.evolve(live[1])
        return learner.judge(live[1], "v2", False)

    slices = Slices()
    (sliced, verdict), count = finish(slices, partial(learn, learner_of(poor(), slices=slices)))
    whole, expected = learn(learner_of(poor()))
    assert count > 4
    assert verdict == expected
    assert np.array_equal(sliced.weights, whole.weights)


def test_a_step_that_is_abandoned_ends_and_the_next_can_fail():
    slices, threads = Slices(), []

    def endless():
        threads.append(threading.current_thread())
        while True:
            slices.pause()

    assert slices.run(endless) is slices.run(endless) is None
    slices.abandon()
    (thread,) = threads
    wait_for(lambda: not thread.is_alive(), "its thread to end")
    with pytest.raises(ZeroDivisionError):
        finish(slices, lambda: 1 / 0)
