import gzip
import json
import sys
import threading
from pathlib import Path

import pytest

from tests.servers import wait_for
from tests.service.calls import chain, independent, problem_of

DAX = b"""<adag><job id="a" name="split" runtime="4"/><job id="b" name="join" runtime="6"/>
<child ref="b"><parent ref="a"/></child></adag>"""
YAML = b"tasks:\n  - {id: a, runtime: 4}\n  - {id: b, runtime: 6, parents: [a]}\n"


def test_a_workflow_runs_from_submission_to_flowtime(pool):
    pool.machine("m", speed=2)
    response = pool.send("POST", "/workflows", {"id": "w", "tasks": chain(10, 30)}, at=100)
    assert response.status_code == 201
    assert response.json() == {
        "state": "running",
        "id": "w",
        "tasks": 2,
        "edges": 1,
        "total_runtime": 40,
        "critical_path": 40,
        "warnings": [],
    }
    (first,) = pool.assign()
    pool.report("started", first, at=101)
    assert [(t["state"], t["machine"]) for t in pool.tasks("w").values()] == [
        ("running", "m"),
        ("blocked", None),
    ]
    pool.report("finished", first, at=106)
    pool.report("finished", *pool.assign(), at=121)
    ended = pool.get("/workflows/w")
    times = {"state": "finished", "submitted_at": 100, "finished_at": 121, "flowtime": 21}
    assert ended.items() >= times.items()
    assert [(t["started_at"], t["finished_at"]) for t in ended["tasks"]] == [(101, 106), (106, 121)]


@pytest.mark.parametrize("file", [DAX, YAML])
@pytest.mark.parametrize("padding", [0, 100_000], ids=["inline", "in a child process"])
def test_a_file_is_taken_as_it_is(pool, file, padding):
    reply = pool.ok("POST", "/workflows", content=file + b"\n" * padding, id="w")
    assert (reply["id"], reply["tasks"], reply["critical_path"]) == ("w", 2, 10)
    assert pool.tasks("w")["b"]["parents"] == ["a"]
    assert pool.send("POST", "/workflows", content=file, id="w").status_code == 200


@pytest.mark.parametrize("padding", [0, 100_000], ids=["inline", "in a child process"])
def test_a_file_with_requests_added_is_no_repeat(pool, padding):
    pool.ok("POST", "/workflows", content=DAX, id="w")
    file = DAX.replace(b'runtime="4"', b'runtime="4" cores="8"') + b"\n" * padding
    assert pool.send("POST", "/workflows", content=file, id="w").status_code == 409


@pytest.mark.parametrize("padding", [0, 100_000], ids=["inline", "in a child process"])
@pytest.mark.parametrize(
    ("tasks", "code", "named"),
    [
        ([{"id": "a", "parents": ["b"]}, {"id": "b", "parents": ["a"]}], "cycle", "'a' -> 'b'"),
        ([{"id": "a", "parents": ["ghost"]}], "unknown_parent", "'ghost'"),
        ([{"id": "a"}, {"id": "a"}], "duplicate_task", "'a'"),
        ([{"id": "a", "runtime": -1}], "invalid_runtime", "'a'"),
    ],
)
def test_a_bad_workflow_is_named_and_changes_nothing(pool, tasks, code, named, padding):
    before = pool.get()
    content = json.dumps({"tasks": tasks}) + " " * padding
    assert named in problem_of(pool.send("POST", "/workflows", content=content, at=9), 422, code)
    assert pool.get() == before


@pytest.mark.skipif(sys.platform != "linux", reason="finds the reading process in /proc")
@pytest.mark.parametrize("gzipped", [False, True])
def test_requests_are_served_while_a_large_file_is_read(pool, api_server, gzipped):
    def has_busy_child():
        for stat in Path("/proc").glob("[0-9]*/stat"):
            try:
                state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            except OSError:
                continue
            if (state, parent) == ("R", str(api_server.process.pid)):
                return True
        return False

    file = b"tasks:\n" + b"".join(b"- {id: t%d, runtime: 1}\n" % i for i in range(30_000))
    if gzipped:
        file = gzip.compress(YAML + b"# few bytes, many lines\n" * 400_000)
        assert len(file) < 30_000
    upload = threading.Thread(
        target=pool.ok, args=("POST", "/workflows"), kwargs={"content": file, "id": "large"}
    )
    upload.start()
    wait_for(has_busy_child, "a child to read the file", 20)
    pool.submit("small", chain(1))
    upload.join()
    assert [w["id"] for w in pool.get("/workflows")["workflows"]] == ["small", "large"]


@pytest.mark.parametrize("ended", [False, True])
def test_the_same_id_gives_200_or_409(pool, ended):
    first = pool.submit("w", chain(1, 2))
    if ended:
        pool.ok("DELETE", "/workflows/w")
    again = pool.send("POST", "/workflows", {"id": "w", "tasks": chain(1, 2)})
    state = "cancelled" if ended else "running"
    assert (again.status_code, again.json()) == (200, first | {"state": state})
    other = pool.send("POST", "/workflows", {"id": "w", "tasks": chain(1, 3)})
    problem_of(other, 409, "workflow_exists")
    assert len(pool.get("/workflows")["workflows"]) == 1


def test_ids_are_made_when_missing_and_must_agree_when_given_twice(pool):
    assert pool.submit(None, chain(1))["id"] != pool.submit(None, chain(1))["id"]
    assert pool.ok("POST", "/workflows", {"tasks": chain(1)}, id="null")["id"] == "null"
    both = pool.send("POST", "/workflows", {"id": "one", "tasks": chain(1)}, id="two")
    assert "'two'" in problem_of(both, 422, "invalid_input")


def test_the_list_joins_live_and_ended_workflows_in_order(pool):
    for name in "abcdefg":
        pool.submit(name, chain(1))
    for name in "fbc":
        pool.ok("DELETE", f"/workflows/{name}")

    def listed(**query):
        pages = pool.pages("/workflows", "workflows", limit=2, **query)
        return ["".join(workflow["id"] for workflow in page) for page in pages]

    assert listed() == ["ab", "cd", "ef", "g"]
    assert listed(state="running") == ["ad", "eg"]
    assert listed(state="cancelled") == ["bc", "f"]
    assert listed(state="failed") == [""]


def test_a_workflows_tasks_can_be_paged(pool):
    pool.submit("w", independent(5))
    pages = pool.pages("/workflows/w", "tasks", limit=3)
    assert [[task["id"] for task in page] for page in pages] == [["t0", "t1", "t2"], ["t3", "t4"]]


def test_an_ended_workflow_is_kept_for_the_retention_and_then_freed(pool, redis_server):
    pool.configure(retention=100).machine("m", speed=1)
    pool.submit("w", chain(1))
    (assignment,) = pool.assign()
    pool.report("finished", assignment, at=10)
    assert pool.report("finished", assignment, at=110) == ["duplicate"]
    assert pool.get(f"/assignments/{assignment['id']}")["state"] == "finished"

    assert pool.report("finished", assignment, at=111) == ["unknown"]
    problem_of(pool.send("GET", "/workflows/w"), 404, "workflow_not_found")
    assert pool.get("/workflows")["workflows"] == []
    assert pool.get()["mean_flowtime"] == 10
    archive = f"flowtime:{{{pool.name}}}:archive"
    wait_for(lambda: not redis_server.client.exists(archive), "the archive to be pruned", 30)

    pool.submit("w", chain(2))
    assert pool.assign()[0]["id"] != assignment["id"]


def test_the_graph_has_both_kinds_of_edge_on_any_page_size(pool):
    pool.configure(dispatch="queue").machine("m", speed=1)
    pool.submit("v", chain(5, 1))
    pool.submit("w", chain(3))
    pool.assign()
    graph = pool.get("/graph")
    nodes = [(t["workflow"], t["id"], t["state"], t["rank"]) for t in graph["tasks"]]
    assert nodes == [
        ("v", "t0", "assigned", 6),
        ("v", "t1", "blocked", 1),
        ("w", "t0", "assigned", 3),
    ]
    v0, v1, w0 = ({"workflow": workflow, "task": task} for workflow, task, *_ in nodes)
    assert graph["precedence_edges"] == [{"source": v0, "target": v1}]
    assert graph["machine_order_edges"] == [{"source": v0, "target": w0}]
    for field in ("tasks", "precedence_edges", "machine_order_edges"):
        assert [x for page in pool.pages("/graph", field, limit=1) for x in page] == graph[field]
    assert len(pool.get("/graph", workflow="w")["tasks"]) == 1
