"""The steps of docs/operations.md."""

import shutil

from tests.operations.tools import run, tool
from tests.servers import ApiServer, RedisServer, wait_for
from tests.service.calls import HttpPool, chain


def test_a_snapshot_restores_the_pool_as_it_was(tmp_path):
    redis_cli, backup = tool("redis-cli", "valkey-cli"), tmp_path / "dump.rdb"
    with RedisServer(repl_diskless_sync_delay=0) as redis, ApiServer(redis.url) as server:
        pool = HttpPool(server, "default")
        pool.machine("m", speed=1)
        pool.submit("before", chain(1, 2))
        (first,) = pool.assign()
        run(redis_cli, "-u", redis.url, "--rdb", str(backup))
        pool.report("finished", first)
        pool.submit("after", chain(1))

        redis.stop()
        shutil.rmtree(redis.folder / "appendonlydir")
        shutil.copy(backup, redis.folder)
        redis.options["appendonly"] = "no"
        redis.start().client.config_set("appendonly", "yes")
        wait_for(lambda: not redis.client.info()["aof_rewrite_in_progress"], "the rewrite")
        redis.kill()
        redis.options["appendonly"] = "yes"
        redis.start()

        assert pool.get("/assignments")["assignments"] == [first]
        assert pool.send("GET", "/workflows/after").status_code == 404
        assert pool.report("finished", first) == ["applied"]
