"""A data folder of the first release opens whole. Only public routes are used."""

import json
import re
import time
import zipfile
from pathlib import Path

import pytest

from tests.servers import ApiServer

SAMPLES = Path(__file__).with_name("samples")
with zipfile.ZipFile(SAMPLES / "service.zip") as _archive:
    RECORDED = json.loads(_archive.read("requests.json"))
POOLS = ["default", "hold", "queue"]


def service_on_the_sample():
    server = ApiServer(checkpoint_every=16)
    with zipfile.ZipFile(SAMPLES / "service.zip") as archive:
        archive.extractall(server.folder)
    # An idempotency key is kept for a day, so the sample's are dated now.
    for log in server.folder.glob(".flowtime/appendonlydir/*.aof"):
        log.write_bytes(re.sub(rb"\d{10}(?=released-key-)", b"%d" % time.time(), log.read_bytes()))
    return server


@pytest.fixture(scope="module")
def http():
    with service_on_the_sample() as server:
        yield server.http


def lasting(reply):
    """Without what is not stored: a wall clock's time, and when Flowtime was installed."""
    if isinstance(reply, list):
        return [lasting(item) for item in reply]
    if not isinstance(reply, dict):
        return reply
    passing = "now" if reply.get("clock") == "wall" else None
    passing = "created_at" if reply.get("version") == "shipped" else passing
    if reply.get("id") == "guess" and "rank" in reply:
        # This task has no runtime. It is now estimated again when it becomes ready.
        reply = reply | {"rank": round(reply["rank"], 2)}
    return {name: lasting(value) for name, value in reply.items() if name != passing}


def without_added_fields(new, old):
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: without_added_fields(new[name], old[name]) for name in old if name in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_added_fields, new, old))
    return new


def check_reads(http, recorded):
    for url, reply in recorded.items():
        found, expected = lasting(http.get(url).json()), lasting(reply)
        if url.endswith("/trace"):  # A trace now lists the machines that have left, too.
            expected["version"] = 3
            found["machines"] = [one for one in found["machines"] if one["id"] != "deleted"]
        assert without_added_fields(found, expected) == expected, url


def test_every_read_answers_as_it_did(http):
    check_reads(http, RECORDED["reads"])


@pytest.mark.parametrize("pool", POOLS)
def test_the_uploaded_model_is_there(http, pool):
    _, uploaded = RECORDED["reads"][f"/v1/pools/{pool}/models"]["models"]
    stored = http.get(f"/v1/pools/{pool}/models/{uploaded['version']}").content
    assert stored == (SAMPLES / "model.safetensors").read_bytes()


def test_every_write_is_known_by_its_key_and_changes_nothing(http):
    for write in RECORDED["writes"]:
        body = (SAMPLES / write["file"]).read_bytes() if write["file"] else write["body"]
        headers = {"Idempotency-Key": write["key"]}
        reply = http.request(write["method"], write["url"], content=body, headers=headers)
        if "/workflows?at=" in write["url"] or "at=" not in write["url"]:
            # That release hashed a missing `id` or `at` too, so the known key does not match.
            assert reply.json()["code"] == "idempotency_key_reused", write["url"]
            continue
        assert (reply.status_code, reply.text) == (write["status"], write["reply"]), write["url"]
        assert reply.headers["Idempotency-Replayed"] == "true"
    check_reads(http, {url: old for url, old in RECORDED["reads"].items() if "/models" not in url})


def finish_open_work(http, pool):
    """Gives the new assignments."""
    path, made = f"/v1/pools/{pool}/assignments", []
    known = {url.rpartition("/")[2] for url in RECORDED["reads"] if url.startswith(path)}
    running = http.get(path).json()["assignments"]
    while running:
        events = [{"type": "finished", "assignment": one["id"]} for one in running]
        reply = http.post(path, json={"events": events}).raise_for_status().json()
        outcomes = ["stale" if one["state"] == "cancelled" else "applied" for one in running]
        assert [result["outcome"] for result in reply["results"]] == outcomes
        made += (running := reply["assignments"])
    assert not known & {one["id"] for one in made}
    return made


def test_the_open_work_finishes_and_outlasts_a_restart():
    with service_on_the_sample() as server:
        http, after = server.http, {}
        for pool in POOLS:
            path = f"/v1/pools/{pool}"
            made = finish_open_work(http, pool)
            deciders = {(one["policy"], one["model"]) for one in made}
            active = RECORDED["reads"][f"{path}/models"]["active"]
            if pool != "hold" and active == "shipped":  # it may leave a scarce GPU to `slack`
                deciders.discard(("slack", None))
            assert deciders == {("slack", None) if pool == "hold" else ("actor", active)}
            assert {one["machine"] for one in made if one["task"] == "fit"} == {"gpu"}
            after |= {url: http.get(url).json() for url in (path, f"{path}/workflows")}
            counts = after[path]["counts"]
            assert counts["open_assignments"] == 0
            assert counts["workflows"] == {"running": 0, "finished": 7, "failed": 1, "cancelled": 1}
        server.stop()
        server.start()
        check_reads(http, after)
