"""The route that the page polls."""

from flowtime_service.web.overview import MAX_SPANS
from tests.service.calls import chain, events, independent, problem_of


def test_past_running_and_queued_tasks_are_where_they_belong(pool):
    pool.machine("slow", speed=1, state="down")
    pool.machine("fast", speed=2)
    pool.submit("ended", chain(10))
    pool.report("finished", *pool.assign(), at=5)
    pool.submit("live", independent(4, runtime=20))
    first, *_ = pool.assign()
    pool.report("failed", first, at=8)

    overview = pool.get("/overview")
    assert [row["id"] for row in overview["rows"]] == ["fast", "slow"]
    assert overview["loads"] == [100, -1]
    assert sorted(overview["rows"][0]["spans"], key=lambda span: span[3]) == [
        ["ended", "t0", "finished", 0, 5, 0],
        ["live", "t0", "failed", 5, 8, 1],
        ["live", "t1", "running", 8, 18, 1],
        ["live", "t2", "queued", 18, 28, 1],
        ["live", "t3", "queued", 28, 38, 1],
    ]
    assert [(one["flowtime"], one["lower_bound"]) for one in overview["ended"]] == [(5, 5)]
    assert not overview["history_cut"]
    assert len(pool.get("/overview", history=1)["rows"][0]["spans"]) == 4


def test_the_reply_stays_small_however_much_the_pool_holds(pool):
    pool.machine("m", speed=1)
    for number in range(40):
        pool.submit(f"w{number}", independent(150, runtime=1))
    made = pool.assign(limit=6000)
    pool.ask(at=1, events=events("finished", *made[: MAX_SPANS + 500]))
    for number in range(40):
        pool.submit(f"later{number}", chain(1))

    overview = pool.get("/overview")
    assert len(overview["rows"][0]["spans"]) <= MAX_SPANS + 32
    assert overview["history_cut"]
    assert len(overview["running"]) == 30


def test_bad_queries_are_refused(pool):
    for query in ({"limit": 65}, {"offset": -1}, {"history": "nan"}):
        problem_of(pool.send("GET", "/overview", **query), 422, "invalid_input")
