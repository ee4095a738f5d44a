"""The compose file's own commands and environment, and a real Prometheus that scrapes them."""

import contextlib
import json
import math
import re
import sys
import time

import httpx
import pytest

from flowtime_client import Client
from tests.operations.stack import DASHBOARD, Stack
from tests.operations.tools import ROOT, run
from tests.servers import wait_for

TOKEN = "compose-token"
# A verdict after seconds and not minutes. Some of the worker's gauges exist only from then on.
HASTY = {
    "FLOWTIME_ONLINE__WINDOW": "16",
    "FLOWTIME_ONLINE__WINDOWS": "2",
    "FLOWTIME_ONLINE__CRITIC_EPOCHS": "1",
    "FLOWTIME_ONLINE__CRITIC_WARM_UP": "1",
    "FLOWTIME_ONLINE__ROUND_DECISIONS": "100",
    "FLOWTIME_ONLINE__GENERATIONS": "1",
    "FLOWTIME_ONLINE__SCENARIO_TASKS": "100",
    "FLOWTIME_ONLINE__GATE_SCENARIOS": "8",
}


@pytest.fixture(scope="module")
def stack():
    with Stack(TOKEN, HASTY) as running:
        yield running.start()


@pytest.fixture(scope="module")
def prometheus(stack):
    return stack.start_prometheus()


def demo_pool(stack):
    assert stack.simulator.process.poll() is None, stack.simulator.output()
    return stack.api.get("/v1/pools/demo").json()


@pytest.fixture
def pool_with_a_capacity(stack):
    with Client(stack.api.url, token=TOKEN) as client:
        pool = client.pool("sized")
        pool.configure()
        pool.put_machine("m", speed=1, capacity={"cpu": 4})
        pool.submit(tasks=[{"id": "a"}], group="lab")
        yield
        pool.delete(force=True)


def answer_to(prometheus, expression):
    if re.search("flowtime_(resource|group)_", expression):  # `demo` has no capacities or groups
        expression = expression.replace("$pool", "sized")
    variables = {"$pool": "demo", "$window": "5m", "$__rate_interval": "1m", "${__range_s}": "1800"}
    for name, value in variables.items():
        expression = expression.replace(name, value)
    reply = prometheus.get("/api/v1/query", query=expression).json()
    assert reply["status"] == "success", (expression, reply)
    return [one for one in reply["data"]["result"] if math.isfinite(float(one["value"][1]))]


def test_every_query_of_the_dashboard_gives_data(stack, prometheus, pool_with_a_capacity):
    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    empty = {target["expr"]: target.get("legendFormat", "") for target in targets}
    assert len(empty) > 30

    def all_answered():
        for expression, legend in list(empty.items()):
            if not (series := answer_to(prometheus, expression)):
                time.sleep(0.5)  # the worker has a low priority, and needs the processor
                return False
            assert set(re.findall(r"{{(\w+)}}", legend)) <= {k for s in series for k in s["metric"]}
            del empty[expression]
        return True

    with contextlib.suppress(TimeoutError):
        wait_for(all_answered, "data", seconds=600)
    assert not [one for one in empty if not answer_to(prometheus, one)], stack.worker.output()


def offered_pools(prometheus):
    (selector,) = (one for one in DASHBOARD["templating"]["list"] if one["name"] == "pool")
    expression = re.fullmatch(r"query_result\((.*)\)", selector["query"])[1]
    offered = (one["metric"]["pool"] for one in answer_to(prometheus, expression))
    return [pool for pool in offered if pool != "sized"]


def test_the_pool_selector_offers_the_pools_in_use_also_while_redis_is_away(stack, prometheus):
    assert wait_for(lambda: offered_pools(prometheus), "a pool") == ["demo"]
    stack.redis.stop()
    try:
        wait_for(lambda: not answer_to(prometheus, "flowtime_slots"), "the gauges to go")
        assert offered_pools(prometheus) == ["demo"]
    finally:
        stack.redis.start()


def test_the_alerts_load_and_ask_for_metrics_that_exist(prometheus):
    groups = prometheus.get("/api/v1/rules").json()["data"]["groups"]
    expressions = " ".join(rule["query"] for group in groups for rule in group["rules"])
    names = set(re.findall(r"\bflowtime_\w+", expressions))
    assert len(names) > 10
    for name in names:
        wait_for(lambda name=name: answer_to(prometheus, name), name, seconds=60)


def test_workflows_finish(stack):
    wait_for(lambda: demo_pool(stack).get("mean_flowtime"), "a workflow to finish")
    pool = demo_pool(stack)
    assert pool["mean_flowtime"] >= pool["lower_bound"] * (1 - 1e-9) > 0
    assert "Set it to" not in stack.api.output()  # no warning of Redis's durability


def test_the_token_guards_the_pools_and_all_metrics(stack):
    api, worker = stack.api.url, stack.worker.url
    for url in (f"{api}/v1/pools/demo", f"{api}/metrics", f"{worker}/metrics", worker):
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            refused = httpx.get(url, headers=headers, trust_env=False)
            assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
            assert "flowtime_" not in refused.text


def test_with_no_token_it_starts_and_is_scraped():
    with Stack("", {}) as stack:
        for process in (stack.redis, stack.worker, stack.api):
            stack.enter_context(process)
        prometheus = stack.start_prometheus()
        wait_for(lambda: len(answer_to(prometheus, "up == 1")) == 2, "both scrapes")


def test_the_docs_list_the_metrics_that_are_given(stack):
    text = stack.api.get("/metrics").text + stack.worker.get("/metrics").text
    given = set(re.findall(r"^# TYPE (flowtime_\w+)", text, re.MULTILINE))
    docs = (ROOT / "docs/metrics.md").read_text()
    listed = set(re.findall(r"^\| `(flowtime_\w+)", docs, re.MULTILINE))
    assert listed == {name for name in given if not name.endswith("_created")}


def test_the_health_check_of_the_image_follows_redis(stack):
    dockerfile = (ROOT / "Dockerfile").read_text()
    _, *arguments = json.loads(re.search(r"^\s+CMD (\[.*)", dockerfile, re.MULTILINE)[1])
    run(sys.executable, *arguments, env=stack.api.environment())
    stack.redis.stop()
    try:
        with pytest.raises(AssertionError):
            run(sys.executable, *arguments, env=stack.api.environment())
    finally:
        stack.redis.start()
