"""How `samples/` was made. Never make them again with a later release: add new ones beside them.

It was run in a checkout of commit e1be1e7, with that checkout and its packages on `PYTHONPATH`.
"""

import json
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowtime_model.model_file import SHIPPED_FILE, read_model, write_model
from tests.released.learning_pool import PATH, learning_service, run_a_round
from tests.servers import FLOWTIME, ApiServer, RedisServer

SAMPLES = Path(__file__).with_name("samples")
TASKS = [
    {"id": "split", "runtime": 8, "type": "split"},
    {"id": "fit", "runtime": 40, "type": "fit", "parents": ["split"], "requires": {"gpu": "yes"}},
    {"id": "guess", "type": "split", "parents": ["split"]},
    {"id": "join", "runtime": 4, "parents": ["fit", "guess"]},
]
RUNS = {
    "model": "trace.csv --fleet 4x2 --model model.safetensors",
    "csv-trace": "trace.csv --fleet 4x2 --policy heft",
    "pool-trace": "pool-trace.json --fleet pool-trace.json --policy heft",
}


class Recorder:
    """Sends requests, and keeps each with its reply. Every write has an idempotency key."""

    def __init__(self, http):
        self.http, self.writes, self.reads = http, [], {}

    def write(self, method, url, body=None, file=None):
        key = f"released-key-{len(self.writes)}"
        text = "" if body is None else json.dumps(body)
        content = (SAMPLES / file).read_bytes() if file else text
        reply = self.http.request(method, url, content=content, headers={"Idempotency-Key": key})
        request = {"method": method, "url": url, "key": key, "body": text, "file": file}
        self.writes.append(request | {"status": reply.status_code, "reply": reply.text})
        return reply.raise_for_status().json()

    def read(self, url):
        self.reads[url] = self.http.get(url).raise_for_status().json()
        return self.reads[url]


def fill(api, name, **settings):
    """Leave a pool with work in every state."""
    path, seconds = f"/v1/pools/{name}", iter(range(0, 10_000, 3))

    def write(method, route, body=None, file=None):
        at = f"{'&' if '?' in route else '?'}at={next(seconds)}" if "clock" in settings else ""
        return api.write(method, path + route + at, body, file)

    def assign(workflow):
        return write("POST", "/assignments", {"workflow": workflow})["assignments"]

    def report(kind, assignments):
        write(
            "POST",
            "/events",
            {"events": [{"type": kind, "assignment": a["id"]} for a in assignments]},
        )

    write("PUT", "", {"max_attempts": 2, "retention": 3e9, **settings})
    write("PUT", "/machines/gpu", {"speed": 4, "slots": 3, "labels": {"gpu": "yes", "zone": "é"}})
    write("PUT", "/machines/cpu", {"speed": 3, "slots": 2})
    for machine in ("draining", "down", "deleted"):
        write("PUT", f"/machines/{machine}", {"speed": 1})
    version = write("POST", "/models", file="model.safetensors")["version"]
    if name == "queue":
        write("POST", f"/models/{version}/activate")
    for workflow in ("finished", "failed", "cancelled", "retried"):
        write("POST", "/workflows", {"id": workflow, "tasks": TASKS, "on_failure": "cancel"})
    while made := assign("finished"):
        report("started", made)
        report("finished", made)
    for workflow in ("failed", "failed", "retried"):
        report("failed", assign(workflow))
    report("lost", assign("retried"))
    write("POST", "/workflows?id=moved", {"tasks": TASKS[:1]})
    write("POST", "/assignments", {"workflow": "moved", "candidates": ["down"]})
    write("PUT", "/machines/down", {"state": "down"})
    write("POST", "/assignments", {"workflow": "moved", "candidates": ["draining"]})
    write("PUT", "/machines/draining", {"state": "draining"})
    write("DELETE", "/machines/deleted")
    write("POST", "/machines/cpu/heartbeat")
    report("started", assign("cancelled"))
    write("POST", "/workflows", {"id": "running", "tasks": TASKS})
    report("finished", assign("running"))
    report("started", assign("running")[:1])
    for workflow in ("queued-1", "queued-2", "queued-3"):
        write("POST", f"/workflows?id={workflow}", {"tasks": TASKS})
    write("POST", "/assignments", {"limit": 3, "candidates": ["cpu"]})
    write("DELETE", "/workflows/cancelled")  # its running task keeps its slot


def read_all(api, name):
    path = f"/v1/pools/{name}"
    for route in ("", "/assignments", "/graph", "/trace", "/models", "/workflows?state=running"):
        api.read(path + route)
    for kind in ("machines", "workflows"):
        for item in api.read(f"{path}/{kind}")[kind]:
            api.read(f"{path}/{kind}/{item['id']}")
    for write in api.writes:
        if write["url"].startswith(f"{path}/assignments"):
            for assignment in json.loads(write["reply"])["assignments"]:
                api.read(f"{path}/assignments/{assignment['id']}")


def make_data_folder():
    with ApiServer(checkpoint_every=16) as server:
        api = Recorder(server.http)
        fill(api, "queue", clock="manual", heartbeat_timeout=5000)
        fill(api, "hold", clock="manual", dispatch="hold", policy="slack", order="listed")
        fill(api, "default", learning=False)
        for pool in api.read("/v1/pools")["pools"]:
            read_all(api, pool["id"])
        (SAMPLES / "pool-trace.json").write_bytes(server.http.get("/v1/pools/queue/trace").content)
        server.stop()
        with zipfile.ZipFile(SAMPLES / "service.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(
                "requests.json", json.dumps({"writes": api.writes, "reads": api.reads})
            )
            for path in sorted(server.folder.glob(".flowtime/appendonlydir/*")):
                archive.write(path, path.relative_to(server.folder))


def make_worker_state():
    with RedisServer(aof_use_rdb_preamble="no") as redis:
        with learning_service(redis.url) as server:
            api = Recorder(server.http)
            api.write("PUT", PATH, {"clock": "manual"})
            for speed in (1, 2, 4):
                api.write("PUT", f"{PATH}/machines/speed-{speed}", {"speed": speed})
            run_a_round(server.http, "v1")
            models = api.read(f"{PATH}/models")
        with zipfile.ZipFile(SAMPLES / "worker.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(redis.folder.glob("appendonlydir/*")):
                archive.write(path, path.relative_to(redis.folder))
            archive.writestr("models.json", json.dumps(models))


def make_model():
    """The shipped weights with noise, so that every weight matters."""
    model = read_model(SHIPPED_FILE)
    noise = np.random.default_rng(0).normal(0, 0.01, len(model.weights)).astype(np.float32)
    write_model(SAMPLES / "model.safetensors", replace(model, weights=model.weights + noise))


def make_runs():
    def flowtime(options):
        return subprocess.check_output([*FLOWTIME, *options.split()], cwd=SAMPLES)

    flowtime("trace --rate 20 --count 20 --distinct 3 --max-tasks 14 --seed 1 --out trace.csv")
    runs = {
        name: {"options": options, "result": json.loads(flowtime(f"simulate {options} --json"))}
        for name, options in RUNS.items()
    }
    (SAMPLES / "simulations.json").write_text(json.dumps(runs) + "\n")


if __name__ == "__main__":
    make_model()
    make_data_folder()
    make_worker_state()
    make_runs()
