"""What one team's token cannot do to another, who did what, and a tokens file that changes."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from flowtime_client import Client, UnauthorizedError
from flowtime_service.settings import ServerSettings
from flowtime_service.worker.metrics import serve_metrics
from tests.servers import FLOWTIME, ApiServer, wait_for
from tests.service.calls import chain, events, independent, problem_of
from tests.service.teams import MAIN_SECRET, TOKENS, as_toml, secret_of, serving_teams


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving_teams(tmp_path_factory.mktemp("tokens")) as teams:
        yield teams


@pytest.fixture
def teams(served):
    served.main.send("DELETE", force=True)
    served.main.configure(clock="manual", policy="heft").machine("m", speed=1, slots=2)
    yield served
    if served.file.read_text() != as_toml(TOKENS):
        served.rewrite(as_toml(TOKENS))


def forbidden(response):
    return problem_of(response, 403, "forbidden")


def start(pool, workflow):
    pool.submit(workflow, chain(1, 1))
    (assignment,) = pool.assign(workflow=workflow)
    assert pool.report("started", assignment) == ["applied"]
    return assignment


def test_a_submission_joins_the_tokens_group_within_its_priority(teams):
    research, sales = teams.pool("research"), teams.pool("sales")
    research.submit("a", chain(1), priority=100)
    sales.submit("b", chain(1), priority=10**6)
    teams.pool("operator").submit("c", chain(1), group="lab")
    teams.main.submit("d", chain(1))
    research.submit("a", chain(1), priority=100)  # A repeat adds nothing.
    for fields, cause in (({"priority": 101}, "at most 100"), ({"group": "sales"}, "'lab'")):
        assert cause in forbidden(research.send("POST", "/workflows", {"tasks": chain(1)} | fields))
        assert cause in forbidden(
            research.send("POST", "/workflows", {"tasks": chain(1)}, **fields)
        )
    assert [(w["group"], w["submitted_by"]) for w in sales.get("/workflows")["workflows"]] == [
        ("lab", "research"),
        ("sales", "sales"),
        ("lab", "operator"),
        (None, "FLOWTIME_TOKEN"),
    ]
    research.ok("DELETE", "/workflows/c")
    forbidden(research.send("DELETE", "/workflows/d"))


def test_only_an_admin_raises_a_workflow_past_its_tokens_priority(teams):
    research = teams.pool("research")
    research.submit("w", chain(1))
    assert research.ok("PATCH", "/workflows/w", {"priority": 100})["priority"] == 100
    forbidden(research.send("PATCH", "/workflows/w", {"priority": 101}))
    teams.pool("operator").ok("PATCH", "/workflows/w", {"priority": 500})
    assert research.ok("PATCH", "/workflows/w", {"max_running": 1})["priority"] == 500


@pytest.mark.parametrize("has_ended", [False, True])
def test_another_groups_workflow_is_out_of_reach(teams, has_ended):
    research, sales = teams.pool("research"), teams.pool("sales")
    theirs, own = start(research, "theirs"), start(sales, "own")
    if has_ended:
        research.ok("DELETE", "/workflows/theirs")
    before = sales.tasks("theirs"), sales.tasks("own"), sales.get("/assignments")
    by_name = [{"type": "skipped", "workflow": "theirs", "task": "t1"}]
    for foreign in (events("finished", theirs), by_name):
        batch = {"events": events("finished", own) + foreign}
        forbidden(sales.send("POST", "/events", batch))
        forbidden(sales.send("POST", "/assignments", batch | {"workflow": "own"}))
    for asked in ({}, {"dry_run": True}, {"candidates": ["m"]}, {"wait": 1}):
        forbidden(sales.send("POST", "/assignments", asked))
        forbidden(sales.send("POST", "/assignments", asked | {"workflow": "theirs"}))
    forbidden(sales.send("POST", "/assignments", {"workflow": "theirs", "task": "t0"}))
    for tasks in (chain(1, 1), chain(2)):
        forbidden(sales.send("POST", "/workflows", {"id": "theirs", "tasks": tasks}))
    forbidden(sales.send("POST", "/workflows/theirs/retry"))
    forbidden(sales.send("POST", "/workflows/theirs/tasks", {"open": False}))
    forbidden(sales.send("DELETE", "/workflows/theirs"))
    assert (sales.tasks("theirs"), sales.tasks("own"), sales.get("/assignments")) == before
    assert sales.report("finished", own, {"id": "unheard-of"}) == ["applied", "unknown"]


def test_one_groups_call_uses_up_no_revocation_of_another(teams):
    research, sales = teams.pool("research"), teams.pool("sales")
    theirs, own = start(research, "theirs"), start(sales, "own")
    teams.main.machine("m", state="down")
    for pool, lost in ((sales, own), (research, theirs)):
        revoked = pool.ask(workflow=lost["workflow"])["revoked"]
        assert [one["assignment"] for one in revoked] == [lost["id"]]


def test_a_task_that_outlives_its_workflow_still_belongs_to_its_group(teams):
    research, sales = teams.pool("research"), teams.pool("sales")
    running = start(research, "w")
    research.ok("DELETE", "/workflows/w")
    teams.main.configure(retention=0).ask(at=10)
    sales.submit("w", chain(1))
    forbidden(sales.send("POST", "/events", {"events": events("lost", running)}))
    assert len(sales.get("/assignments", group="lab")["assignments"]) == 1
    research.report("lost", running)
    assert not sales.get("/assignments")["assignments"]


def test_only_an_admin_sets_the_clock_or_makes_a_pool(teams):
    sales = teams.pool("sales")
    sales.submit("w", chain(1))
    for path, body in (("/events", {"events": []}), ("/assignments", {"workflow": "w"})):
        assert "`at`" in forbidden(sales.send("POST", path, body, at=1e9))
    forbidden(sales.send("POST", "/workflows", {"tasks": chain(1)}, at=1e9))
    assert sales.get()["now"] == 0
    teams.pool("batch-operator").ask(at=5)
    assert sales.get()["now"] == 5
    missing = teams.pool("sales", "missing")
    problem_of(missing.send("POST", "/workflows", {"tasks": chain(1)}), 404, "pool_not_found")
    forbidden(missing.send("PUT"))
    forbidden(teams.pool("batch-operator", "missing").send("PUT"))
    forbidden(teams.pool("research", "default").send("POST", "/workflows", {"tasks": chain(1)}))
    for token, pools in (
        ("sales", ["batch", "default"]),
        ("research", ["batch"]),
        ("outsider", []),
    ):
        page = teams.request(token, "GET", "/v1/pools", params={"limit": len(pools) or 1}).json()
        assert ([pool["id"] for pool in page["pools"]], page["next_cursor"]) == (pools, None)


def test_each_token_has_its_own_idempotency_keys(teams):
    pools = [teams.pool("research"), teams.pool("sales"), teams.pool("operator"), teams.main]
    first, again = (
        [pool.ok("POST", "/workflows", {"tasks": chain(1)}, key="k")["id"] for pool in pools]
        for _ in range(2)
    )
    assert first == again and len(set(first)) == 4
    reused = pools[0].send("POST", "/workflows", {"tasks": chain(2)}, key="k")
    assert "Idempotency-Key 'k' was" in problem_of(reused, 422, "idempotency_key_reused")


def test_lists_take_a_group(teams):
    for name, group in zip("abcde", ("x", "y", "x", None, "x"), strict=True):
        teams.main.submit(name, independent(1), group=group)
    teams.main.machine("m", slots=9)
    teams.main.assign()
    teams.main.ok("DELETE", "/workflows/c")
    pages = teams.main.pages("/workflows", "workflows", group="x", limit=1)
    assert [workflow["id"] for page in pages for workflow in page] == list("ace")
    with Client(teams.server.url, token=secret_of("reader")) as client:
        pool = client.pool("batch")
        assert [one.id for one in pool.workflows(group="")] == ["d"]
        assert [one.id for one in pool.workflows(group="x", state="cancelled")] == ["c"]
        assert [one.workflow for one in pool.assignments(group="x")] == list("ae")
        assert [task["workflow"] for task in pool.graph(group="y")["tasks"]] == ["b"]
        with pytest.raises(UnauthorizedError, match="needs the role `submit`"):
            pool.cancel("a")


def test_names_are_stored_and_shown(teams):
    def names():
        listed = teams.main.get("/workflows", group="lab")["workflows"]
        views = (*listed, teams.main.get("/workflows/w"))
        views += (teams.main.get("/overview/workflows/w")["row"],)
        return {(view["submitted_by"], view["ended_by"]) for view in views}

    teams.pool("research").submit("w", chain(1))
    teams.pool("sales").submit("elsewhere", chain(1))
    teams.pool("operator").ok("DELETE", "/workflows/w")
    teams.pool("research").ok("DELETE", "/workflows/w")
    assert names() == {("research", "operator")}
    options = ["--url", teams.server.url, "--pool", "batch", "--token", secret_of("reader")]
    table = subprocess.check_output([*FLOWTIME, "workflows", "--group", "lab", *options], text=True)
    assert table.split()[-3:] == ["lab", "research", "operator"] and "elsewhere" not in table
    teams.main.ok("POST", "/workflows/w/retry")
    teams.server.stop()
    teams.server.start()
    assert names() == {("research", None)}


def test_changes_are_logged_by_name_and_no_secret_is(teams):
    research, operator = teams.pool("research"), teams.pool("operator")
    skipped = len(teams.server.output())
    research.submit("w", chain(1))
    forbidden(teams.pool("sales").send("DELETE", "/workflows/w"))
    research.ok("DELETE", "/workflows/w")
    operator.configure(max_attempts=7)
    model = operator.send("GET", "/models/shipped").content
    operator.ok("POST", "/models", content=model)
    operator.ok("POST", "/models/shipped/activate")
    operator.ok("DELETE", "/machines/m")
    teams.main.ok("DELETE")
    lines = [json.loads(line) for line in teams.server.output()[skipped:].splitlines()]
    named = {line["message"]: line for line in lines if "token" in line}
    assert {message: line["token"] for message, line in named.items()} == {
        "refused": "sales",
        "cancel workflow": "research",
        "change settings": "operator",
        "upload model": "operator",
        "activate model": "operator",
        "delete machine": "operator",
        "delete pool": "FLOWTIME_TOKEN",
    }
    assert named["cancel workflow"].items() >= {"pool": "batch", "workflow": "w"}.items()
    assert named["change settings"]["settings"] == {"max_attempts": 7}
    assert not any(one in teams.server.output() for one in (MAIN_SECRET, *map(secret_of, TOKENS)))


@pytest.mark.parametrize(
    ("change", "status"),
    [(None, 401), ({"role": "read"}, 403), ({"group": "x"}, 403), ({"max_priority": 1}, 200)],
)
def test_a_waiting_poll_has_the_rights_that_its_token_has_now(teams, change, status):
    sales = teams.pool("sales")
    sales.submit("w", [{"id": "t", "paused": True}])
    with ThreadPoolExecutor() as threads:
        poll = threads.submit(sales.send, "POST", "/assignments", {"workflow": "w", "wait": 30})
        metrics = teams.server.http.get
        wait_for(lambda: "flowtime_waiting_polls 1" in metrics("/metrics").text, "the poll")
        others = {name: token for name, token in TOKENS.items() if name != "sales"}
        teams.rewrite(as_toml(others | ({"sales": TOKENS["sales"] | change} if change else {})))
        teams.main.ok("POST", "/workflows/w/tasks", {"tasks": [{"id": "t", "paused": False}]})
        assert poll.result().status_code == status
    assert teams.main.tasks("w")["t"]["state"] == ("assigned" if status == 200 else "ready")


def test_a_broken_file_leaves_the_last_good_tokens_in_force(teams):
    def statuses():
        return [teams.request(name, "GET", "/v1/pools").status_code for name in ("sales", "new")]

    new = as_toml({"new": {"role": "read"}})
    teams.rewrite(new.replace('"read"', '"root"'), "line 4: 'role' must be")
    assert statuses() == [200, 401]
    teams.file.unlink()
    wait_for(lambda: "cannot read it" in teams.server.output(), "the missing file to be logged")
    assert statuses() == [200, 401]
    teams.rewrite(new)
    assert statuses() == [401, 200]
    teams.rewrite("", "it is empty")
    assert statuses() == [401, 200]
    teams.rewrite(as_toml({}))
    assert statuses() == [401, 401]
    assert teams.main.get()


def test_a_bad_file_stops_the_start(tmp_path):
    file = tmp_path / "tokens.toml"
    file.write_text(as_toml({"a": {"role": "read"}, "b": {"role": "read", "secret": "hunter2"}}))
    with pytest.raises(RuntimeError) as stopped, ApiServer(tokens_file=file):
        pass
    assert f"{file}: line 8: 'secret' must have at least 16" in str(stopped.value)
    assert "hunter2" not in str(stopped.value) and "Traceback" not in str(stopped.value)


@pytest.mark.parametrize("tokens", [TOKENS, {}])
def test_the_workers_metrics_need_a_token_for_all_pools(tmp_path, tokens):
    (file := tmp_path / "tokens.toml").write_text(as_toml(tokens))
    url = f"http://127.0.0.1:{serve_metrics(ServerSettings(tokens_file=file), 0)}/metrics"
    for name, status in (("reader", 200), ("batch-operator", 403), ("stranger", 401)):
        headers = {"Authorization": f"Bearer {secret_of(name)}"}
        response = httpx.get(url, headers=headers, trust_env=False)
        assert response.status_code == (status if tokens else 401)
