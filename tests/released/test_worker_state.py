"""A worker carries on from the state that the first release's worker stored."""

import json
import zipfile
from pathlib import Path

from flowtime_model.online.state import decode_state
from flowtime_service.store.formats import unseal
from tests.released.learning_pool import PATH, learning_service, run_a_round
from tests.servers import RedisServer

SAMPLE = Path(__file__).with_name("samples") / "worker.zip"


def stored_state(redis):
    (key,) = redis.client.keys("*{learning}*models")
    return decode_state(unseal(redis.client.hget(key, "state")))


def test_the_next_round_keeps_the_stored_models_and_counters():
    redis = RedisServer()
    with zipfile.ZipFile(SAMPLE) as archive:
        archive.extractall(redis.folder)
    _, candidate = json.loads((redis.folder / "models.json").read_text())["models"]
    with redis, learning_service(redis.url, windows=2) as server:
        progress, before = stored_state(redis)
        assert (progress.verdicts, progress.rejections) == (1, 1)

        run_a_round(server.http, "v2")

        _, first, second = server.http.get(f"{PATH}/models").json()["models"]
        assert first.items() >= candidate.items()
        assert "attempt 2" in second["reason"]
        progress, after = stored_state(redis)
        assert progress.verdicts == 2
        assert len(after["evolution.weights"]) > len(before["evolution.weights"])
        assert after["evolution.generation"] == 1  # the optimiser started afresh
