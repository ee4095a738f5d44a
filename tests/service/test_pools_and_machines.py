import pytest

from tests.service.calls import HttpPool, chain, independent, problem_of


def test_a_new_pool_has_the_documented_defaults(new_pool):
    problem_of(new_pool.send("GET"), 404, "pool_not_found")
    problem_of(new_pool.send("POST", "/assignments"), 404, "pool_not_found")
    defaults = {
        "policy": "actor",
        "dispatch": "hold",
        "retry_delay": 10,
        "max_losses": 5,
        "order": "rank",
        "learning": True,
        "pinned_model": None,
        "clock": "wall",
        "max_attempts": 3,
        "heartbeat_timeout": None,
        "retention": 7 * 86400,
        "mean_flowtime": None,
    }
    assert new_pool.ok("PUT").items() >= defaults.items()


def test_a_put_keeps_what_it_leaves_out_and_null_clears(pool):
    pool.configure(heartbeat_timeout=5).configure(dispatch="queue")
    kept = {"policy": "heft", "heartbeat_timeout": 5, "dispatch": "queue"}
    assert pool.get().items() >= kept.items()
    assert pool.configure(heartbeat_timeout=None).get()["heartbeat_timeout"] is None

    pool.machine("m", speed=2, slots=3, labels={"gpu": "yes"})
    changed = pool.machine("m", speed=4)
    assert changed.items() >= {"speed": 4, "slots": 3, "labels": {"gpu": "yes"}}.items()
    assert pool.get("/machines/m") | {"revoked": []} == changed


def test_the_clock_is_fixed_and_never_goes_back(pool):
    problem_of(pool.send("PUT", "", {"clock": "wall"}), 409, "clock_fixed")
    pool.ask(at=50)
    problem_of(pool.send("POST", "/assignments", at=49), 409, "clock_went_back")
    assert pool.get()["now"] == 50


def test_a_wall_clock_refuses_at(new_pool):
    problem_of(new_pool.send("PUT", at=5), 422, "wall_clock")
    problem_of(new_pool.send("GET"), 404, "pool_not_found")
    assert new_pool.ok("PUT", "", {"clock": "manual"}, at=5)["now"] == 5


def test_deleting_needs_force_with_open_work_and_leaves_nothing(pool, redis_server):
    pool.machine("m", speed=1)
    pool.submit("ended", chain(1))
    pool.ok("DELETE", "/workflows/ended", key="cancel")
    pool.submit("w", chain(1))
    assert "force=true" in problem_of(pool.send("DELETE"), 409, "pool_has_open_work")
    pool.ok("DELETE", force=True)
    problem_of(pool.send("GET"), 404, "pool_not_found")
    assert not redis_server.client.keys(f"*{pool.name}*")
    assert pool.name not in str(redis_server.client.smembers("flowtime:pools"))
    assert pool.configure().get("/workflows")["workflows"] == []


def test_the_default_pool_outlives_its_deletion(api_server):
    default = HttpPool(api_server, "default")
    default.machine("m", speed=1)
    problem_of(default.send("PUT", "", {"clock": "manual"}), 409, "clock_fixed")
    default.ok("DELETE", force=True)
    assert default.get()["counts"]["machines"] == 0
    problem_of(default.send("PUT", "", {"clock": "manual"}), 409, "clock_fixed")


def test_pools_are_listed_by_name(pool):
    every = HttpPool(pool, "")
    every.path = "/v1/pools"
    names = [found["id"] for page in every.pages("", "pools", limit=1) for found in page]
    assert names == sorted(set(names))
    assert {"default", pool.name} <= set(names)


def test_mean_flowtime_counts_finished_workflows_only(pool):
    pool.machine("m", speed=2)
    pool.submit("done", chain(10), at=100)
    pool.report("finished", *pool.assign(), at=108)
    pool.submit("dropped", chain(10))
    pool.ok("DELETE", "/workflows/dropped", at=500)
    pool.submit("open", independent(2))
    status = pool.get()
    assert (status["mean_flowtime"], status["lower_bound"]) == (8, 5)
    assert status["counts"]["workflows"] == {
        "running": 1,
        "finished": 1,
        "failed": 0,
        "cancelled": 1,
    }
    assert status["counts"]["tasks"]["ready"] == 2


def test_paging_repeats_and_skips_nothing_while_machines_go(pool):
    for name in "edcba":
        pool.machine(name, speed=1)
    first = pool.get("/machines", limit=2)
    pool.ok("DELETE", "/machines/e")
    pool.ok("DELETE", "/machines/d")
    rest = pool.get("/machines", limit=3, cursor=first["next_cursor"])
    assert [machine["id"] for machine in first["machines"] + rest["machines"]] == list("edcba")
    assert rest["next_cursor"] is None


@pytest.mark.parametrize(("method", "path"), [("GET", ""), ("DELETE", ""), ("POST", "/heartbeat")])
def test_an_unknown_machine_is_named(pool, method, path):
    assert "'ghost'" in problem_of(
        pool.send(method, f"/machines/ghost{path}"), 404, "machine_not_found"
    )
