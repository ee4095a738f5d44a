"""Flowtime from its wheel, away from the checkout, on a machine with no Redis."""

import json
import os
import subprocess
import sys

from tests.servers import FLOWTIME, ApiServer
from tests.shared_data import ROOT

DLT = {"load_gb": 15, "root_gflops": 10, "children": [{"gflops": 10, "link_mb_per_s": 100}] * 3}


def test_the_wheel_serves_and_replays_a_generated_trace(tmp_path):
    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "-w", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", *offline, "-t", site, *tmp_path.glob("*.whl")], check=True)
    env = {"PYTHONPATH": str(site), "PATH": str(tmp_path)}

    def run(*command):
        options = {"env": os.environ | env, "cwd": tmp_path, "text": True}
        return subprocess.check_output(command, **options)

    where = "import flowtime_model as m, flowtime_service as s; print(m.__file__, s.__file__)"
    assert run(sys.executable, "-c", where).count(str(site)) == 2
    run(*FLOWTIME, "trace", "--rate", "30", "--count", "5", "--seed", "1", "--out", "trace.csv")
    options = ["trace.csv", "--fleet", "3x2", "--policy", "actor", "--json"]
    with ApiServer(env=env) as api:
        replayed = json.loads(run(*FLOWTIME, "replay", *options, "--url", api.url))
        assert api.http.get("/").status_code == 200
        assert api.http.post("/dlt", json=DLT).json()["predicted_t_star"] > 0
    assert replayed["flowtimes"] == json.loads(run(*FLOWTIME, "simulate", *options))["flowtimes"]
