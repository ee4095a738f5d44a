"""What each group used, by the route, the client, the command and the metrics."""

import json

import pytest
from msgspec import msgpack
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from flowtime_cli.main import app
from flowtime_service.metrics.groups import MOST_GROUPS, OTHERS
from flowtime_service.store.archive import Summary
from tests.service.calls import chain, independent, problem_of

HOUR = 3600


@pytest.fixture
def used(pool):
    """`lab` runs two tasks of 2 cpu from hour 1 to hour 4. `ads` has run 4 cpu since hour 4."""
    pool.machine("m", speed=1, capacity={"cpu": 4}, price=8)
    sized = [task | {"resources": {"cpu": 2}} for task in chain(HOUR, HOUR)]
    pool.submit("lab", sized, group="lab")
    pool.report("finished", *pool.assign(at=HOUR), at=2 * HOUR)
    pool.report("finished", *pool.assign(at=2.5 * HOUR), at=4 * HOUR)
    pool.submit("ads", [{"id": "a", "resources": {"cpu": 4}}], group="ads")
    pool.assign()
    pool.heartbeat("m", at=6 * HOUR)
    return pool


def groups(pool, **query):
    found = pool.get("/usage", **query)["groups"]
    return {one.pop("group"): tuple(one.values()) for one in found}


def group_metrics(pool):
    families = text_string_to_metric_families(pool.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {
        (one.name.removeprefix("flowtime_group_"), one.labels["group"]): one.value
        for one in samples
        if "group" in one.labels and one.labels["pool"] == pool.name
    }


def test_usage_counts_ended_and_running_workflows(used):
    assert groups(used) == {
        "ads": (1, 1, 2, {"cpu": 8}, pytest.approx(16), 0),
        "lab": (1, 2, 2.5, {"cpu": 5}, pytest.approx(10), 0.75 * HOUR),
    }
    assert list(groups(used, group="lab")) == ["lab"]


def test_a_period_cuts_the_attempts_that_cross_it(used):
    period = {"since": 1.5 * HOUR, "until": 3 * HOUR}
    assert groups(used, **period) == {"lab": (1, 1, 1, {"cpu": 2}, pytest.approx(4), HOUR / 2)}
    assert groups(used, last=HOUR) == {"ads": (1, 0, 1, {"cpu": 4}, pytest.approx(8), None)}


def test_the_period_stays_within_the_retention(used):
    reply = used.configure(retention=3 * HOUR).get("/usage", since=0, until=1e9)
    assert (reply["since"], reply["until"]) == (3 * HOUR, 6 * HOUR)
    assert [one["task_hours"] for one in reply["groups"]] == [2, 1]


@pytest.mark.parametrize(
    "query", [{"since": 2, "until": 1}, {"since": 1, "last": 1}, {"last": -1}, {"since": "nan"}]
)
def test_a_period_that_makes_no_sense_is_refused(pool, query):
    assert next(iter(query)) in problem_of(
        pool.send("GET", "/usage", **query), 422, "invalid_input"
    )


def test_a_wait_begins_when_a_task_is_added_unpaused_or_retried(pool):
    pool.machine("m", speed=1, slots=2)
    pool.submit("w", [{"id": "paused", "paused": True}], open=True)
    changes = {"tasks": [{"id": "paused", "paused": False}, {"id": "added"}]}
    pool.ok("POST", "/workflows/w/tasks", changes, at=100)
    pool.report("started", *pool.assign(at=110))
    pool.ok("DELETE", "/workflows/w", at=110 + HOUR)
    assert groups(pool) == {None: (1, 2, 2, {}, 0, 10)}
    pool.ok("POST", "/workflows/w/retry", {}, at=2 * HOUR)
    pool.assign(at=2 * HOUR + 10)
    assert groups(pool) == {None: (1, 4, 2, {}, 0, 10)}


def test_a_summary_of_an_earlier_release_has_no_totals():
    stored = msgpack.encode([0, "w", "finished", 0.0, 1.0, 1.0, 1])
    assert msgpack.decode(stored, type=Summary).use is None


def test_the_command_shows_a_table_or_the_reply(used, api_server):
    def run(*arguments):
        where = ["--url", api_server.url, "--pool", used.name]
        return CliRunner().invoke(app, ["usage", *where, *arguments], catch_exceptions=False).output

    assert json.loads(run("--json", "--last", "3600")) == used.get("/usage", last=HOUR)
    assert run().splitlines()[-1].split() == "lab 1 2 2.50 cpu 5.00 10.00 45m00s".split()  # noqa: SIM905


def test_the_metrics_count_each_attempt_once(used):
    [running] = used.get("/assignments")["assignments"]
    used.report("started", running)
    assert group_metrics(used)["assignments", "ads"] == 1
    used.ok("DELETE", "/workflows/ads", at=7 * HOUR)
    used.report("lost", running, at=8 * HOUR)
    found = group_metrics(used)
    names = ("attempts_total", "task_seconds_total", "wait_seconds_total", "cost_total")
    assert [found[name, "lab"] for name in names] == pytest.approx([2, 2.5 * HOUR, 1.5 * HOUR, 10])
    assert [found[name, "ads"] for name in names[:2]] == [1, HOUR]


def test_only_so_many_groups_have_series(pool):
    for number in range(MOST_GROUPS + 5):
        pool.submit(f"w{number}", independent(2), group=f"g{number}\x1b")
    found = group_metrics(pool)
    assert len(found) == 7 * (MOST_GROUPS + 1)
    assert (found["workflows_running", OTHERS], found["tasks_ready", OTHERS]) == (5, 10)
    pool.ok("DELETE", force=True)
    assert not group_metrics(pool)
