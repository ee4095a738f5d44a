"""The steps of docs/operations.md, on a Redis that has the compose file's own arguments."""

import re
import shutil
import subprocess

import pytest

from tests.operations.stack import ComposeRedis, compose_services
from tests.operations.tools import ROOT, run, tool
from tests.servers import ApiServer
from tests.service.calls import HttpPool, chain

# It stands in for Docker: what the docs run in Redis's container, it runs in Redis's folder.
DOCKER = """docker() {
    if [ "$1 $2 $3 $4 $5" = "compose run --rm -T redis" ]; then shift 5; (cd "$DATA" && "$@"); fi
}
"""


def restore(redis, snapshot):
    """Run the documented steps, and give their exit status."""
    tool("redis-check-rdb", "valkey-check-rdb")
    docs = (ROOT / "docs/operations.md").read_text()
    steps = re.search(r"```sh\n(docker compose stop\n.*?)```", docs, re.DOTALL)[1]
    script = f"DATA='{redis.folder}'\n{DOCKER}{steps.replace('dump.rdb', str(snapshot))}"
    return subprocess.run(["sh", "-ec", script], cwd=ROOT, timeout=60).returncode


@pytest.fixture
def redis():
    with ComposeRedis(compose_services()["redis"]) as server:
        server.client.config_set("repl-diskless-sync-delay", 0)
        yield server


def back_up(redis, path):
    run(tool("redis-cli", "valkey-cli"), "-u", redis.url, "--rdb", str(path))
    return path


@pytest.mark.parametrize("volume", ["kept", "lost"])
def test_a_snapshot_restores_the_pool_as_it_was(redis, tmp_path, volume):
    with ApiServer(redis.url) as server:
        pool = HttpPool(server, "default")
        pool.machine("m", speed=1)
        pool.submit("before", chain(1, 2))
        (first,) = pool.assign()
        snapshot = back_up(redis, tmp_path / "dump.rdb")
        pool.report("finished", first)
        pool.submit("after", chain(1))

        redis.stop()
        if volume == "lost":
            shutil.rmtree(redis.folder)
            redis.folder.mkdir()
        assert restore(redis, snapshot) == 0
        assert any(redis.folder.glob("before-restore-*/appendonlydir/*")) == (volume == "kept")
        redis.start()

        assert pool.get("/assignments")["assignments"] == [first]
        assert pool.send("GET", "/workflows/after").status_code == 404
        assert pool.report("finished", first) == ["applied"]
        redis.kill()
        redis.start()
        assert pool.tasks("before")[first["task"]]["state"] == "finished"


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_snapshot_that_was_cut_short_changes_nothing(redis, tmp_path, share):
    snapshot = back_up(redis, tmp_path / "dump.rdb")
    snapshot.write_bytes(snapshot.read_bytes()[: int(share * snapshot.stat().st_size)])
    redis.client.set("later", "write")
    redis.stop()
    assert restore(redis, snapshot) != 0
    assert redis.start().client.get("later") == b"write"
