"""`late` and `at_risk`, wherever a workflow is shown."""

import pytest

from tests.operations.test_metrics import Scraped
from tests.servers import wait_for
from tests.service.calls import HttpPool, independent


@pytest.fixture
def pool(api_server, pool_name):
    pool = HttpPool(api_server, pool_name).configure(clock="manual", policy="slack")
    pool.machine("m", speed=1, slots=4)
    for id, deadline in (("none", None), ("easy", 500), ("tight", 80), ("past", 10)):
        pool.submit(id, independent(1, 100), deadline=deadline)
    return pool


def flags(pool):
    listed = pool.get("/workflows")["workflows"]
    return {one["id"]: [name for name in ("late", "at_risk") if one[name]] for one in listed}


def test_replies_the_page_the_metrics_and_the_commands_agree(pool, api_server, flowtime):
    assignments = pool.assign()
    pool.heartbeat("m", at=20)
    expected = {"none": [], "easy": [], "tight": ["at_risk"], "past": ["late"]}
    wait_for(lambda: flags(pool) == expected, "a forecast")
    assert pool.get("/workflows/tight")["at_risk"]
    attention = pool.get("/overview")["attention"]
    for id, kind, due in (("past", "late", 10), ("tight", "at_risk", 80)):
        assert [(row["id"], row["due_at"]) for row in attention[kind]] == [(id, due)]
        assert pool.get(f"/overview/workflows/{id}")["row"]["trouble"] == kind
        assert Scraped(api_server, pool=pool.name)(f"workflows_{kind}") == 1
    where = ("--url", api_server.url, "--pool", pool.name)
    table = flowtime("workflows", *where).out
    assert table.count(", late") == table.count(", at risk") == 1
    assert "is at risk of missing its deadline" in flowtime("why", "tight", *where).out

    pool.report("finished", *assignments, at=100)
    pool.heartbeat("m", at=1000)
    assert flags(pool) == {"none": [], "easy": [], "tight": ["late"], "past": ["late"]}
    assert Scraped(api_server, pool=pool.name)("workflows_late") == 0
