"""How `samples/second/` was made. Never make it again with a later release.

It was run as a script, with a checkout of commit 1903ddd and its packages on `PYTHONPATH`.
"""

import json
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowtime_model.model_file import SHIPPED_FILE, read_model, write_model
from tests.released.make_samples import Recorder
from tests.servers import FLOWTIME, ApiServer

SAMPLES = Path(__file__).with_name("samples") / "second"
PAIR = [{"id": "a", "runtime": 10}, {"id": "b", "runtime": 20, "parents": ["a"]}]
SMALL, LARGE = {"cpu": "500m", "memory": "1Gi"}, {"cpu": 4, "memory": "8Gi", "gpu": 1}
PIPELINE = [
    {"id": "split", "runtime": 8, "type": "split", "resources": SMALL},
    {"id": "guess", "type": "split", "parents": ["split"], "resources": SMALL},
    {
        "id": "fit",
        "runtime": 40,
        "parents": ["split"],
        "resources": LARGE,
        "input_bytes": {"split": 2e8},
        "tolerates": ["spot"],
    },
    {"id": "join", "runtime": 4, "parents": ["fit", "guess"], "resources": SMALL},
]
RUNS = {
    "model": "pool-trace.json --fleet pool-trace.json --model model.safetensors",
    "pool-trace": "pool-trace.json --fleet pool-trace.json --policy heft",
}


class Story:
    """Writes to one pool. On a manual clock, each write happens at `now`."""

    def __init__(self, api, name, settings=None):
        self.api, self.path = api, f"/v1/pools/{name}"
        self.now = 0 if "clock" in (settings or {}) else None
        if settings is not None:
            self.write("PUT", "", settings)

    def write(self, method, route, body=None):
        at = "" if self.now is None else f"?at={self.now}"
        return self.api.write(method, self.path + route + at, body)

    def submit(self, id, tasks, **fields):
        self.write("POST", "/workflows", {"id": id, "tasks": tasks, **fields})

    def assign(self, workflow, **fields):
        return self.write("POST", "/assignments", {"workflow": workflow, **fields})["assignments"]

    def report(self, type, assignments, after=0):
        if after:
            self.now += after
        events = [{"type": type, "assignment": one["id"]} for one in assignments]
        self.write("POST", "/events", {"events": events})

    def read_all(self):
        for route in ("", "/assignments"):
            self.api.read(self.path + route)
        for kind in ("machines", "workflows"):
            for item in self.api.read(f"{self.path}/{kind}")[kind]:
                self.api.read(f"{self.path}/{kind}/{item['id']}")
        for write in self.api.writes:
            if write["url"].startswith(f"{self.path}/assignments"):
                for assignment in json.loads(write["reply"])["assignments"]:
                    self.api.read(f"{self.path}/assignments/{assignment['id']}")


def with_no_settings(pool):
    """No workflow ends here, because the wall clock would soon take it past its retention."""
    pool.write("PUT", "/machines/only", {"speed": 2})
    for workflow in ("running", "queued", "retried"):
        pool.submit(workflow, PAIR)
    pool.report("failed", pool.assign("retried"))
    pool.report("started", pool.assign("running"))
    pool.assign("queued")
    return pool


def with_capacities(pool):
    node = {"speed": 1, "capacity": {"cpu": 8, "memory": "32Gi"}, "bandwidth": 1e8, "kind": "std"}
    pool.write("PUT", "/machines/node", node | {"occupied": {"cpu": 1.5}, "price": 0.4})
    gpu = {"speed": 2, "capacity": {"cpu": 8, "memory": "32Gi", "gpu": 1}, "taints": ["spot"]}
    pool.write("PUT", "/machines/gpu", node | gpu | {"kind": "gpu", "price": 3})
    pool.submit("finished", PIPELINE, group="lab", type="pipeline")
    while made := pool.assign("finished"):
        pool.report("started", made)
        pool.report("finished", made, after=12)
    for workflow, on_failure in (("failed", "cancel"), ("failing", "continue")):
        pool.submit(workflow, PIPELINE, on_failure=on_failure)
        pool.report("finished", pool.assign(workflow), after=8)
        for _ in range(2):
            pool.report("failed", pool.assign(workflow, task="fit"), after=3)
            pool.now += 100
    pool.submit("cancelled", PIPELINE)
    pool.assign("cancelled")
    pool.write("DELETE", "/workflows/cancelled")
    pool.submit("running", PIPELINE, priority=5)
    pool.report("finished", pool.assign("running"), after=8)
    pool.report("started", pool.assign("running"))
    pool.submit("open", PIPELINE[:1], open=True, type="pipeline")
    pool.write("POST", "/workflows/open/tasks", {"tasks": [PIPELINE[1] | {"paused": True}]})
    pool.report("lost", pool.assign("open"), after=2)
    pool.submit("backing-off", PIPELINE[:1])
    pool.report("failed", pool.assign("backing-off"), after=1)
    return pool


def with_lessons(pool):
    """One machine is set aside, one is measured as slow, and one type's runtime is corrected."""
    for machine in ("sound", "other", "slow", "broken"):
        pool.write("PUT", f"/machines/{machine}", {"speed": 1})

    def run(workflow, type, machines, seconds):
        pool.submit(workflow, [{"id": "t", "runtime": 10, "type": type}])
        for machine in machines:
            made = pool.assign(workflow, candidates=[machine])
            pool.report("failed" if machine == "broken" else "finished", made, after=seconds)

    for number in range(6):
        run(f"long-{number}", "long", [("sound", "other", "slow")[number % 3]], 40)
    for number in range(5):
        run(f"true-{number}", "true", ["sound"], 10)
        run(f"slow-{number}", "true", ["slow"], 80)
    for number in range(3):
        run(f"moved-{number}", "true", ["broken", "sound"], 10)
    # These writes cause a checkpoint, so that what was learnt is stored and not only its events.
    for _ in range(32):
        pool.write("POST", "/machines/sound/heartbeat")
    pool.submit("corrected", [{"id": "t", "runtime": 10, "type": "long"}])
    pool.assign("corrected")
    return pool


def make_data_folder():
    manual = {"clock": "manual", "learning": False}
    chosen = {"max_attempts": 2, "retry_delay": 30, "max_losses": 2, "task_timeout": 9000}
    with ApiServer(checkpoint_every=16) as server:
        api = Recorder(server.http)
        pools = [
            with_no_settings(Story(api, "default")),
            with_no_settings(Story(api, "plain", {})),
            with_capacities(Story(api, "cluster", manual | chosen | {"shares": {"lab": 2}})),
            with_lessons(Story(api, "lessons", manual | {"policy": "slack"})),
        ]
        for pool in pools:
            pool.read_all()
        trace = server.http.get("/v1/pools/cluster/trace").content
        (SAMPLES / "pool-trace.json").write_bytes(trace)
        server.stop()
        with zipfile.ZipFile(SAMPLES / "service.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("replies.json", json.dumps(api.reads))
            for path in sorted(server.folder.glob(".flowtime/appendonlydir/*")):
                archive.write(path, path.relative_to(server.folder))


def make_model():
    """The shipped weights with noise, so that every weight matters."""
    model = read_model(SHIPPED_FILE)
    noise = np.random.default_rng(0).normal(0, 0.01, len(model.weights)).astype(np.float32)
    write_model(SAMPLES / "model.safetensors", replace(model, weights=model.weights + noise))


def make_runs():
    runs = {}
    for name, options in RUNS.items():
        command = [*FLOWTIME, "simulate", *options.split(), "--json"]
        result = json.loads(subprocess.check_output(command, cwd=SAMPLES))
        runs[name] = {"options": options, "result": result}
    (SAMPLES / "simulations.json").write_text(json.dumps(runs) + "\n")


if __name__ == "__main__":
    SAMPLES.mkdir()
    make_model()
    make_data_folder()
    make_runs()
