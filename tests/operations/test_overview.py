"""The routes that the page polls."""

import numpy as np
import pytest

from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_service.web.folding import MOST_NODES, fold
from flowtime_service.web.machines import MOST_OPEN_BARS, MOST_PAST_BARS
from flowtime_simulator.generator.workflows import generate_workflow
from tests.service.calls import chain, events, independent, problem_of


def bars_of(lane):
    bars = sorted(lane["bars"], key=lambda bar: bar["start"])
    return [[bar[name] for name in ("workflow", "task", "look", "start", "end")] for bar in bars]


def test_past_running_and_queued_tasks_are_where_they_belong(pool):
    pool.configure(dispatch="queue").machine("fast", speed=2)
    pool.machine("slow", speed=1, state="down")
    pool.submit("ended", chain(10))
    pool.report("finished", *pool.assign(), at=5)
    pool.submit("live", independent(4, runtime=20))
    first, *_ = pool.assign()
    pool.report("failed", first, at=8)

    overview = pool.get("/overview")
    down, fast = overview["lanes"]["items"]
    assert (down["condition"], fast["condition"]) == ("down", "up")
    assert bars_of(fast) == [
        ["ended", "t0", "finished", 0, 5],
        ["live", "t0", "failed", 5, 8],
        ["live", "t1", "running", 8, 18],
        ["live", "t2", "queued", 18, 28],
        ["live", "t3", "queued", 28, 38],
    ]
    assert overview["finished"] == [
        {"id": "ended", "flowtime": 5, "lower_bound": 5, "finished_at": 5}
    ]
    assert not overview["history_cut"]
    assert len(pool.get("/overview", history=1)["lanes"]["items"][1]["bars"]) == 4


def test_a_running_workflow_shows_its_failure_at_once(pool):
    pool.configure(max_attempts=1).machine("m", speed=1, slots=2)
    pool.submit("w", independent(2))
    first, _ = pool.assign()
    pool.report("failed", first, at=1)
    [row] = pool.get("/overview", workflows="failing")["workflows"]["items"]
    assert (row["state"], row["task"], row["note"]) == ("running", first["task"], "failed on m")


def test_a_failure_that_a_task_takes_over_is_no_trouble_and_a_skip_is_explained(pool):
    pool.configure(max_attempts=1).machine("m", speed=1, slots=2)
    pool.submit("w", independent(2), open=True)
    added = [{"id": f"undo-{t}", "parents": [t], "after": {t: "failed"}} for t in ("t0", "t1")]
    first, second = sorted(pool.assign(), key=lambda one: one["task"])
    pool.ok("POST", "/workflows/w/tasks", {"tasks": added, "open": False})
    pool.report("failed", first, at=1)
    pool.report("finished", second, at=1)
    assert not pool.get("/overview", workflows="failing")["workflows"]["items"]
    row = pool.get("/overview/workflows/w", task="undo-t1")["task"]["row"]
    assert (row["state"], row["why"]) == ("skipped", "it runs only if t1 fails")


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
def test_a_workflow_that_nobody_asks_for_is_stalled(pool, dispatch):
    pool.configure(dispatch=dispatch).machine("m", speed=1)
    pool.submit("w", chain(10))
    pool.submit("on-hold", [{"id": "a", "paused": True}])
    row = pool.get("/overview/workflows/w")["row"]
    assert (row["trouble"], row["note"]) == (
        None,
        "waits: no call for assignments has taken it yet",
    )
    pool.heartbeat("m", at=61)
    [row] = pool.get("/overview")["attention"]["stalled"]
    assert row == pool.get("/overview/workflows/w")["row"]
    assert (row["id"], row["task"], row["expected_finish"]) == ("w", "t0", None)
    pool.assign()
    assert pool.get("/overview")["attention"]["stalled"] == []


def test_declined_timed_out_and_unplaced_attempts_give_their_reasons(pool):
    pool.configure(task_timeout=5).machine("m", speed=1, slots=3)
    pool.submit("w", independent(3))
    pool.report("declined", *pool.assign(workflow="w", task="t0"))
    pool.assign(workflow="w", task="t1")
    pool.ask(at=30, limit=0, events=[{"type": "skipped", "workflow": "w", "task": "t2"}])
    told = [pool.get("/overview/workflows/w", task=f"t{n}")["task"]["attempts"] for n in range(3)]
    assert [(one["machine"], one["look"], one["why"]) for [one] in told] == [
        ("m", "revoked", "its machine declined it"),
        ("m", "failed", "it ran past the pool's task_timeout"),
        ("", "revoked", "the task was skipped"),
    ]


def test_the_reply_is_bounded_and_counts_what_it_leaves_out(pool):
    pool.configure(dispatch="queue").machine("m", speed=1)
    pool.submit("w", independent(MOST_PAST_BARS + 600, runtime=1))
    made = pool.assign(limit=6000)
    pool.ask(at=1, events=events("finished", *made[: MOST_PAST_BARS + 100]))

    overview = pool.get("/overview", machine="m", attempts_from=499)
    [lane] = overview["lanes"]["items"]
    assert len(lane["bars"]) == MOST_PAST_BARS + MOST_OPEN_BARS
    assert (lane["machine"]["open_assignments"], lane["undrawn"]) == (500, 500 - MOST_OPEN_BARS)
    assert overview["history_cut"]
    assert overview["machine"]["attempts"]["items"][0]["task"] == made[-1]["task"]


def test_a_replay_plays_the_running_workflow_that_took_room_and_does_not_count_it(pool):
    pool.machine("fast", speed=10)
    pool.machine("slow", speed=1)
    pool.submit("long", chain(1e6))
    pool.assign()
    for number in range(1, 6):
        pool.submit(f"w{number}", chain(10), at=100 * number)
        pool.report("finished", *pool.assign(), at=100 * number + 10)
    replay = pool.get("/overview/replay")
    [own] = (one for one in replay["outcomes"] if one["role"] == "own")
    assert (own["mean_flowtime"], replay["lower_bound"], replay["rivals"]) == (10, 1, 1)
    assert replay["finished"] == pool.get("/overview")["finished"]


def test_an_exact_match_is_first(pool):
    for number in range(100, 130):
        pool.machine(f"node-{number}", speed=2)
    pool.machine("node-1", speed=1)
    lanes = pool.get("/overview", machines_match="NODE-1")["lanes"]
    assert (lanes["items"][0]["machine"]["id"], lanes["total"]) == ("node-1", 31)


def test_workflows_leave_the_list_when_they_expire(pool):
    pool.configure(retention=10).submit("w", [], open=True)
    assert pool.get("/overview/workflows/w")["nodes"] == []
    pool.ok("DELETE", "/workflows/w")
    assert pool.get("/overview")["counts"]["cancelled"] == 1
    pool.ask(at=11)
    assert pool.get("/overview")["counts"][""] == 0


def unlike_names(count):
    names = ["".join("abcdefghij"[int(digit)] for digit in str(n)) for n in range(count)]
    return build_workflow(
        [TaskSpec(name, 1, parents=names[:n][-2:]) for n, name in enumerate(names)]
    )


@pytest.mark.parametrize(
    ("by", "spec"),
    [
        ("task", unlike_names(30)),
        ("type", generate_workflow("montage", 1000, np.random.default_rng(0))),
        ("depth", unlike_names(1000)),
    ],
    ids=["task", "type", "depth"],
)
def test_a_folded_graph_holds_every_task_and_edge(by, spec):
    folding = fold(spec.tasks)
    assert (folding.by, len(folding.node_of)) == (by, len(spec.ids))
    assert len(folding.names) <= MOST_NODES
    for task, parents in enumerate(spec.parents):
        for edge in ((folding.node_of[parent], folding.node_of[task]) for parent in parents):
            assert edge[0] == edge[1] or edge in folding.edges


def test_bad_queries_are_refused(pool):
    for query in ({"workflows": "sad"}, {"machines_from": -1}, {"history": "nan"}):
        problem_of(pool.send("GET", "/overview", **query), 422, "invalid_input")
