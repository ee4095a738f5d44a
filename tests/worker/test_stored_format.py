"""What earlier releases stored must stay readable, so never write these samples again."""

from pathlib import Path

import numpy as np
import pytest

from flowtime_core.storage.codec import UnreadableDataError
from flowtime_model.online.state import decode_state
from flowtime_service.store.formats import unseal
from flowtime_service.store.log import pool_key
from tests.worker.parts import learn_a_window, learner_of, pool_after, poor, traffic

SAMPLES = Path(__file__).parent / "samples"
STATE = unseal((SAMPLES / "state-1.bin").read_bytes())


def test_a_catalogue_of_format_1_is_listed(http_pool, redis_server):
    stored = (SAMPLES / "catalogue-1.bin").read_bytes()
    redis_server.client.hset(pool_key(http_pool.name, "models"), "catalogue", stored)

    listed = http_pool.get("/models")

    assert listed["active"] == "v1"
    assert [model["status"] for model in listed["models"]] == ["retired", "uploaded", "active"]
    assert listed["models"][-1]["reason"].startswith("promoted: mean flowtime")


def test_a_trainer_with_a_state_of_format_1_starts_from_the_active_model():
    progress, arrays = decode_state(STATE)
    assert (progress.rival, progress.verdicts, progress.generations_left) == ("v1", 1, None)
    learner = learner_of(poor(), "v1", (progress, arrays))
    weights = learner.candidate.weights
    assert np.array_equal(weights, poor().weights)

    for _ in range(2):
        learn_a_window(learner, *pool_after(traffic(5)))

    assert not np.array_equal(learner.candidate.weights, weights)


def test_a_state_of_another_format_is_not_misread():
    with pytest.raises(UnreadableDataError, match="another release"):
        decode_state(b"\x02" + STATE[1:])
