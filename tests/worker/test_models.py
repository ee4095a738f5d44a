"""Listing, uploading, activating and pinning, over REST and the command line."""

import json
import math
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from flowtime_cli.main import app
from flowtime_model.model_file import SHIPPED_FILE, encode_model
from flowtime_service.store.log import pool_key
from tests.servers import ApiServer
from tests.service.calls import HttpPool, chain, problem_of
from tests.worker.parts import like_slack, with_weight

GOOD, CONTRARY = encode_model(like_slack()), encode_model(like_slack(sign=-1))


def upload(pool, content, **more):
    return pool.ok("POST", "/models", content=content, **more)["version"]


def variant(number):
    return encode_model(replace(like_slack(), recipe={"seed": number}))


def versions(pool):
    return [model["version"] for model in pool.get("/models")["models"]]


def decision(pool):
    pool.submit("one", chain(100))
    (made,) = pool.assign(dry_run=True)
    return made["policy"], made["model"], made["machine"]


def test_a_new_pool_has_the_shipped_model(http_pool):
    listed = http_pool.get("/models")
    assert (listed["active"], listed["pinned"]) == ("shipped", False)
    assert [(m["version"], m["status"]) for m in listed["models"]] == [("shipped", "active")]
    assert http_pool.send("GET", "/models/shipped").content == SHIPPED_FILE.read_bytes()


def test_an_upload_goes_live_when_it_is_activated_and_not_before(http_pool):
    good, contrary = upload(http_pool, GOOD), upload(http_pool, CONTRARY)
    assert decision(http_pool)[:2] == ("actor", "shipped")

    listed = http_pool.ok("POST", f"/models/{contrary}/activate")
    assert listed["active"] == contrary
    assert http_pool.pages("/models", "models", limit=1) == [[one] for one in listed["models"]]
    assert http_pool.get()["pinned_model"] == contrary
    assert decision(http_pool) == ("actor", contrary, "slow")

    http_pool.configure(pinned_model=good)
    assert decision(http_pool) == ("actor", good, "fast")
    assert http_pool.send("GET", f"/models/{good}").content == GOOD


def test_another_process_follows_a_pin_at_once_and_keeps_the_model_after_it(
    http_pool, redis_server
):
    with ApiServer(redis_server.url) as server:
        elsewhere, version = HttpPool(server, http_pool.name), upload(http_pool, CONTRARY)
        assert decision(elsewhere)[1] == "shipped"
        http_pool.configure(pinned_model=version)
        assert decision(elsewhere) == ("actor", version, "slow")
        http_pool.configure(pinned_model=None)
        assert decision(elsewhere) == ("actor", version, "slow")

        http_pool.ok("DELETE", force=True)
        http_pool.configure(clock="manual").machine("fast", speed=4)
        assert decision(elsewhere)[1] == "shipped"


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"not a model",
        GOOD[:-10],
        *(encode_model(with_weight(like_slack(), value)) for value in (math.nan, math.inf, 3e38)),
    ],
    ids=["empty", "text", "cut short", "nan", "infinite", "overflowing"],
)
def test_corrupt_and_non_finite_weights_are_refused(http_pool, content):
    problem_of(http_pool.send("POST", "/models", content=content), 422, "invalid_model")
    assert versions(http_pool) == ["shipped"]


def test_weights_that_were_damaged_in_redis_never_answer(http_pool, redis_server):
    version = upload(http_pool, CONTRARY)
    http_pool.configure(pinned_model=version, policy="heft")
    redis_server.client.hset(pool_key(http_pool.name, "models"), f"weights:{version}", b"\x01junk")

    problem_of(http_pool.send("POST", f"/models/{version}/activate"), 422, "invalid_model")
    assert decision(http_pool.configure(policy="actor")) == ("slack", None, "fast")


def test_what_is_not_there_is_named_and_nothing_changes(http_pool, api_server):
    assert "'v9'" in problem_of(
        http_pool.send("POST", "/models/v9/activate"), 404, "model_not_found"
    )
    problem_of(http_pool.send("GET", "/models/v9"), 404, "model_not_found")
    problem_of(http_pool.send("PUT", "", {"pinned_model": "v9"}), 422, "model_not_found")
    assert http_pool.get()["pinned_model"] is None
    missing = HttpPool(api_server, "no-such-pool")
    for method, path in (("GET", ""), ("POST", ""), ("POST", "/shipped/activate")):
        content = GOOD if (method, path) == ("POST", "") else None
        problem_of(missing.send(method, f"/models{path}", content=content), 404, "pool_not_found")


def test_a_repeated_upload_is_one_version_and_a_reused_key_stores_nothing(http_pool):
    first = http_pool.send("POST", "/models", content=GOOD, key="k")
    again = http_pool.send("POST", "/models", content=GOOD, key="k")
    assert (first.status_code, again.content) == (201, first.content)
    assert again.headers["Idempotency-Replayed"] == "true"
    other = http_pool.send("POST", "/models", content=CONTRARY, key="k")
    problem_of(other, 422, "idempotency_key_reused")
    assert versions(http_pool) == ["shipped", upload(http_pool, GOOD)]


def test_the_shipped_the_active_and_the_last_ten_are_kept(http_pool, redis_server):
    kept = upload(http_pool, CONTRARY)
    http_pool.configure(pinned_model=kept)
    later = [upload(http_pool, variant(number)) for number in range(12)]

    assert versions(http_pool) == ["shipped", kept, *later[2:]]
    assert decision(http_pool)[1] == kept
    fields = redis_server.client.hkeys(pool_key(http_pool.name, "models"))
    assert sum(field.startswith(b"weights:") for field in fields) == 11


def test_the_commands(http_pool, api_server, tmp_path):
    def models(*words):
        where = ["--pool", http_pool.name, "--url", api_server.url]
        ran = CliRunner().invoke(app, ["models", *map(str, words), *where], catch_exceptions=False)
        return json.loads(ran.stdout) if "--json" in words else ran.stdout

    models("download", "shipped", "--out", tmp_path / "model")
    version = models("upload", tmp_path / "model", "--json")["version"]
    assert models("list").splitlines()[2].split()[:2] == [version, "uploaded"]
    assert models("activate", version).splitlines()[2].split()[:2] == [version, "pinned"]
    assert models("unpin", "--json") | {"next_cursor": None} == http_pool.get("/models")
    assert http_pool.get()["pinned_model"] is None
    models("pin")
    assert http_pool.get()["pinned_model"] == version
    (tmp_path / "model").write_bytes(CONTRARY)
    listed = models("upload", tmp_path / "model", "--activate", "--json")
    assert listed["active"] == listed["version"] != version
