import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
from prometheus_client.parser import text_string_to_metric_families

from flowtime_service.store.log import pool_key
from tests.operations.tools import tool
from tests.servers import ApiServer, RedisServer
from tests.service.calls import HttpPool, chain, events, independent, sized_and_killed


class Scraped:
    def __init__(self, server, **common):
        self.text = server.http.get("/metrics").raise_for_status().text
        families = text_string_to_metric_families(self.text)
        self._samples = [sample for family in families for sample in family.samples]
        self._common = common

    def __call__(self, name, **labels):
        """The sum of the series that have these labels; None if there are none."""
        wanted = (self._common | labels).items()
        found = [s for s in self._samples if s.name == f"flowtime_{name}"]
        values = [sample.value for sample in found if wanted <= sample.labels.items()]
        return sum(values) if values else None


@pytest.fixture(scope="module")
def two_servers():
    with RedisServer() as redis, ApiServer(redis.url) as one, ApiServer(redis.url) as other:
        yield redis, one, other


def test_a_workflow_worked_by_hand(api_server, pool):
    pool.configure(retry_delay=1).machine("fast", speed=2)
    pool.machine("spare", speed=1, state="draining")
    pool.submit("secret-workflow", chain(10, 30), at=100)
    (first,) = pool.assign(at=100)
    pool.report("failed", first, at=103)
    (retry,) = pool.assign(at=104)
    (second,) = pool.assign(at=109, events=events("finished", retry))
    midway = Scraped(api_server, pool=pool.name)
    assert midway("tasks", state="finished") == midway("tasks", state="assigned") == 1
    assert midway("machines", state="up") == midway("machines", state="draining") == 1
    assert midway("slots") == midway("utilisation_ratio") == midway("workflows_running") == 1
    assert midway("oldest_workflow_age_seconds") == 9

    pool.report("finished", second, at=124)
    after = Scraped(api_server, pool=pool.name)
    assert after("workflow_flowtime_seconds_sum") == 24
    assert after("workflow_lower_bound_seconds_sum") == 20
    assert after("workflow_flowtime_seconds_bucket", le="20.0") == 0
    assert after("workflow_lower_bound_seconds_bucket", le="20.0") == 1
    assert after("workflow_flowtime_seconds_count") == after("workflows_submitted_total") == 1
    assert after("workflows_ended_total", state="finished") == after("workflows_ended_total") == 1
    assert after("assignments_total", policy="slack") == 3
    assert after("decision_duration_seconds_count") == 3
    assert after("assignments_ended_total", state="failed") == 1
    assert after("assignments_ended_total", state="finished") == 2
    assert after("tasks") == after("utilisation_ratio") == after("fallbacks_total") == 0
    assert "secret-workflow" not in after.text


def test_health_overdue_tasks_and_demand(api_server, pool):
    pool.configure(retry_delay=None).machine("bad", speed=1, capacity={"cpu": 3})
    pool.submit("w", [{**task, "resources": {"cpu": 1}} for task in independent(3)])
    pool.submit("stuck", [{"id": "a", "resources": {"gpu": 2}}])
    pool.machine("good", speed=1, capacity={"cpu": 3})
    pool.report("failed", *pool.assign(candidates=["bad"]))
    before = Scraped(api_server, pool=pool.name)
    assert (before("machines_by_health", health="suspect"), before("machines_by_health")) == (1, 2)
    assert [before("resource_demand", resource=name) for name in ("cpu", "gpu")] == [3, 2]
    pool.report("finished", pool.assign()[0], at=10)
    assert Scraped(api_server, pool=pool.name)("overdue_assignments") == 0
    pool.machine("good", at=71)
    late = Scraped(api_server, pool=pool.name)
    assert (late("overdue_assignments"), late("machines_by_health", health="unhealthy")) == (2, 1)
    pool.configure(task_timeout=5).ask(at=72, limit=0)
    assert Scraped(api_server, pool=pool.name)("timeouts_total") == 2


def test_resources_and_cost(api_server, pool):
    odd = 'a "b"\n\\'
    pool.machine("m", speed=1, capacity={"cpu": 4, odd: 1}, occupied={"cpu": "500m"}, price=3600)
    pool.machine("spare", speed=1, capacity={"cpu": 64}, state="draining")
    pool.machine("plain", speed=1, labels={"plain": "yes"})
    tasks = [
        {"id": "a", "runtime": 8, "resources": {"cpu": 3}, "avoids": {"plain": "yes"}},
        {"id": "b", "runtime": 1, "resources": {"in-no-capacity": 0}, "requires": {"plain": "yes"}},
    ]
    pool.submit("w", tasks)
    made = pool.assign()
    midway = Scraped(api_server, pool=pool.name)
    names = ("resource_capacity", "resource_held", "resource_occupied")
    assert [midway(name, resource="cpu") for name in names] == [4, 3, 0.5]
    assert [midway(name, resource=odd) for name in names] == [1, 0, 0]
    assert (len(made), midway("utilisation_ratio")) == (2, 0.75)
    assert "in-no-capacity" not in midway.text
    pool.report("finished", *made, at=8)
    assert Scraped(api_server, pool=pool.name)("cost") == 6


def test_requested_booked_and_used_amounts_and_kills(api_server, pool):
    sized_and_killed(pool)
    scraped, amounts = Scraped(api_server, pool=pool.name), ("requested", "booked", "used")
    assert [scraped("cpu_core_seconds", amount=one) for one in amounts] == [160, 160, 40]
    gib_seconds = [scraped("memory_byte_seconds", amount=one) / 2**30 for one in amounts]
    assert gib_seconds == [400, 400, 230]
    assert scraped("sizing_kills_total") == pool.get("/types")["types"][0]["kills"] == 1
    assert "align" not in scraped.text

    task = {"type": "align", "resources": {"cpu": 4, "memory": "10Gi"}}
    pool.submit("sized", [{"id": "a", **task}])
    (made,) = pool.assign()
    pool.ask(at=60, events=[{"type": "finished", "assignment": made["id"], "used": {"cpu": 1}}])
    scraped = Scraped(api_server, pool=pool.name)
    assert [scraped("cpu_core_seconds", amount=one) for one in amounts] == [200, 171, 50]

    # A task that outgrows its own request was not killed by sizing.
    pool.submit("greedy", [{"id": "a", "resources": {"memory": "1Gi"}}])
    (made,) = pool.assign()
    pool.ask(events=[{"type": "failed", "assignment": made["id"], "cause": "out_of_memory"}])
    assert Scraped(api_server, pool=pool.name)("sizing_kills_total") == 1


def test_only_what_was_committed_is_counted(api_server, pool):
    pool.configure(dispatch="queue").machine("m", speed=1)
    pool.submit("w", independent(4))
    pool.submit("w", independent(4))
    assert len(pool.assign(dry_run=True)) == 4
    for _ in range(2):
        (made,) = pool.ok("POST", "/assignments", {"limit": 1}, key="once")["assignments"]
    assert pool.assign(workflow="w", task=made["task"]) == [made]
    refused = {"events": events("finished", made), "workflow": "missing"}
    assert pool.send("POST", "/assignments", refused).status_code == 404

    scraped = Scraped(api_server, pool=pool.name)
    assert scraped("assignments_total") == scraped("decision_duration_seconds_count") == 1
    assert scraped("workflows_submitted_total") == 1
    assert scraped("assignments_ended_total") == scraped("fallbacks_total") == 0


def test_the_active_model_and_fallbacks(api_server, redis_server, pool):
    pool.machine("m", speed=1, slots=3)
    pool.submit("w", independent(3))
    assert Scraped(api_server, pool=pool.name)("active_model") is None
    pool.configure(policy="actor").assign(limit=1)
    scraped = Scraped(api_server, pool=pool.name)
    assert scraped("active_model", version="shipped") == scraped("active_model") == 1
    assert scraped("assignments_total", policy="actor", model="shipped") == 1

    weights = (files("flowtime_model") / "weights/shipped.safetensors").read_bytes()
    version = pool.ok("POST", "/models", content=weights)["version"]
    pool.configure(pinned_model=version)
    scraped = Scraped(api_server, pool=pool.name)
    assert scraped("active_model", version=version) == scraped("active_model") == 1

    pool.configure(pinned_model="shipped").assign(limit=1)
    pool.configure(policy="slack", pinned_model=version)
    assert redis_server.client.hdel(pool_key(pool.name, "models"), f"weights:{version}")
    pool.configure(policy="actor").assign()
    scraped = Scraped(api_server, pool=pool.name)
    assert scraped("fallbacks_total") == scraped("assignments_total", policy="slack") == 1
    assert scraped("active_model") is None


def test_requests_make_no_series_of_their_own(api_server, pool):
    before = Scraped(api_server)
    api_server.http.get("/no/such-page")
    api_server.http.request("SEARCH", pool.path)
    api_server.http.post("/v1/pools/never-made/assignments")
    api_server.http.post("/dlt", json={})
    api_server.http.post("/v1/dlt", json={})
    after = Scraped(api_server)

    def rise(name, **labels):
        return after(name, **labels) - (before(name, **labels) or 0)

    assert rise("requests_total", method="other", route="other") == 2
    assert rise("requests_total", route="/v1/pools/{pool}/assignments", status="404") == 1
    assert rise("request_duration_seconds_count", route="/v1/pools/{pool}/assignments") == 1
    assert rise("dlt_requests_total", kind="single", status="422") == 2
    assert not [word for word in ("such-page", "SEARCH", "never-made") if word in after.text]


def test_promtool_finds_no_fault_in_the_names(api_server, pool):
    check = [tool("promtool"), "check", "metrics"]
    done = subprocess.run(check, input=Scraped(api_server).text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_two_processes_count_their_own_work_and_agree_on_the_rest(two_servers, pool_name):
    servers = two_servers[1:]
    pools = [HttpPool(server, pool_name).configure(policy="slack") for server in servers]
    pools[0].configure(dispatch="queue").machine("m", speed=1)
    pools[0].submit("w", independent(50))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda turn: pools[turn % 2].assign(limit=1), range(40)))
    for scraped in (Scraped(server, pool=pool_name) for server in servers):
        assert scraped("assignments_total") == scraped("decision_duration_seconds_count") == 20
        assert scraped("tasks", state="ready") == 10

    pools[0].ok("DELETE", force=True)
    assert pool_name not in Scraped(servers[0]).text
    pools[0].configure()
    assert Scraped(servers[1], pool=pool_name)("assignments_total") is None
    pools[1].submit("w", independent(1))
    pools[0].ok("DELETE", force=True)
    assert pool_name not in Scraped(servers[1]).text


def test_a_damaged_pool_hides_no_other(two_servers, pool_name):
    redis, one, other = two_servers
    HttpPool(one, pool_name).configure()
    redis.client.hincrby(pool_key(pool_name, "head"), "number", 5)
    scraped = Scraped(other)
    redis.client.hincrby(pool_key(pool_name, "head"), "number", -5)
    assert scraped("unreadable_pools") == scraped("redis_up") == 1
    assert scraped("slots", pool="default") == 0


def test_a_scrape_answers_while_redis_hangs_or_is_gone(two_servers, pool_name):
    redis, server, _ = two_servers
    HttpPool(server, pool_name).configure().submit("w", independent(1))
    redis.process.send_signal(signal.SIGSTOP)
    try:
        assert Scraped(server)("redis_up") == 0
    finally:
        redis.kill()
    scraped = Scraped(server)
    redis.start()
    assert scraped("redis_up") == 0
    assert scraped("redis_errors_total") > 0
    assert scraped("workflows_submitted_total", pool=pool_name) == 1
    assert scraped("tasks") is None
    assert Scraped(server)("tasks", pool=pool_name) == 1


def test_control_characters_in_names_are_escaped(api_server, pool):
    names = {"a\x1b[2J": 1, "a\\x1b[2J": 2, "b\r\x00\u202e": 4, 'c"\\é': 8}
    pool.machine("m", speed=1, capacity=names)
    scraped = Scraped(api_server, pool=pool.name)
    assert scraped.text.replace("\n", "").isprintable()
    assert scraped.text.count(f'flowtime_resource_capacity{{pool="{pool.name}"') == 3
    for shown, amount in {"a\\x1b[2J": 3, "b\\r\\x00\\u202e": 4, 'c"\\é': 8}.items():
        assert scraped("resource_capacity", resource=shown) == amount
