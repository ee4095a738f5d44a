"""The live page's uploads, polling and names, and `/docs`, in Chromium."""

import json
import os
import re
import subprocess

from msgspec import msgpack
from playwright.sync_api import expect

from flowtime_formats.documents.bounds import MAX_FILE_BYTES
from flowtime_service.catalogue import Catalogue, Version
from flowtime_service.store.formats import seal
from flowtime_service.store.log import pool_key
from tests.operations.browsing import link, visit, wait_until
from tests.operations.tools import ROOT, tool
from tests.servers import ApiServer
from tests.service.calls import HttpPool, chain
from tests.service.examples import operations_in_order
from tests.service.teams import secret_of, serving_teams

MARKUP = "<img src=x onerror=alert(1)>"


def upload(page, files):
    chosen = [
        {"name": name, "mimeType": "text/plain", "buffer": json.dumps(content).encode()}
        for name, content in files.items()
    ]
    page.set_input_files("#file", chosen)


def test_an_uploaded_file_is_followed_to_its_end(page, pool):
    pool.machine("only", speed=2)
    visit(page, pool)
    upload(page, {"v1.5-rnaseq.json": {"tasks": chain(100, 20)}})
    expect(page.locator("#uploads")).to_contain_text("2 tasks, as v1.5-rnaseq-")
    expect(page.locator(".node.ready text")).to_have_text("t0")
    expect(page.locator("#tasks")).to_contain_text("It waits for t0")
    expect(page.locator("#graph path")).to_have_count(1)

    pool.report("finished", *pool.assign(), at=50)
    expect(page.locator("#workflows")).to_contain_text("1 of 2")
    pool.report("finished", *pool.assign(), at=90)
    expect(page.locator(".node.finished")).to_have_count(2)
    expect(page.locator(".figure")).to_have_text("1 min 30 s50% over the lower bound, 1 min")
    expect(page.locator("#models")).to_contain_text("shipped")


def test_a_repeat_a_refusal_and_a_warning_are_told_and_kept(page, pool):
    visit(page, pool)
    own = {"id": "own", "tasks": chain(1)}
    transfer = page.evaluate_handle(
        """text => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], "a.json"));
            return transfer;
        }""",
        json.dumps(own),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(page.locator("#workflow h2:focus")).to_have_text("own")
    upload(page, {"bad.json": {"tasks": []}} | {f"{n}.json": own for n in range(8)})
    expect(page.locator("#uploads li", has_text="since it exists as own")).to_have_count(8)
    expect(page.locator("#uploads li").first).to_contain_text("bad.json: ")
    expect(page.locator("#uploads .bad")).to_be_in_viewport()

    dax = (ROOT / "examples/workflows/mosaic.dax").read_text()
    dax = re.sub(r'runtime="[\d.]+"', 'runtime="-1"', dax, count=1).encode()
    page.set_input_files("#file", {"name": "mosaic.dax", "mimeType": "text/xml", "buffer": dax})
    expect(page.locator("#workflow h2")).to_contain_text("mosaic-")
    page.reload()
    expect(page.locator("#workflow .warn")).to_contain_text("negative")


def test_an_upload_whose_reply_was_lost_is_submitted_once(page, pool):
    visit(page, pool)
    page.route("**/workflows?*", lambda route: route.fetch() and route.abort())
    upload(page, {"once.json": {"tasks": chain(1)}})
    expect(page.locator("#uploads")).to_contain_text("It may have arrived")
    page.unroute("**/workflows?*")
    upload(page, {"once.json": {"tasks": chain(1)}})
    expect(page.locator("#uploads li")).to_contain_text("1 task, as once-")
    assert len(pool.get("/workflows")["workflows"]) == 1


def test_names_stay_text_and_stay_different(page, pool):
    pool.machine("only", speed=1)
    visit(page, pool)
    names = [MARKUP, *(f"{'pipeline-' * 4}{sample}{'-trimmed' * 3}" for sample in "AB")]
    upload(page, {f"{MARKUP}.json": {"tasks": [{"id": name} for name in names]}})
    expect(page.locator("#workflow h2")).to_be_focused()
    expect(page.locator("#uploads")).to_contain_text(MARKUP)
    expect(page.locator(".node")).to_have_count(3)
    labels = page.locator(".node text").all_text_contents()
    assert len(set(labels)) == 3
    assert max(map(len, labels)) <= 24
    pool.assign()
    link(page.locator("#tasks"), MARKUP).click()
    expect(page.locator("#task h3")).to_have_text(MARKUP)
    expect(page.locator(".track title", has_text=MARKUP)).to_have_count(1)
    upload(page, {"bad.json": {"tasks": [{"id": "a", "parents": [MARKUP]}]}})
    expect(page.locator("#uploads .bad")).to_contain_text(f"unknown parent '{MARKUP}'")
    assert page.locator("img").count() == 1  # the logo


def test_the_time_scale_is_steady_before_any_workflow_has_finished(page, pool):
    pool.machine("m", speed=1, slots=2)
    pool.submit("w", chain(3000, 1))
    pool.report("finished", *pool.assign(), at=3000)
    pool.assign(at=3500)
    visit(page, pool)
    asked = [
        page.wait_for_event("request", lambda sent: "history=" in sent.url).url for _ in range(4)
    ]
    assert len(set(asked[1:])) == 1


def test_an_outage_a_pause_and_a_failed_switch_of_pool(page, pool):
    pool.submit("old-news", chain(1))
    visit(page, pool)
    page.route("**/v1/**", lambda route: route.abort())
    expect(page.locator("#trouble")).to_have_text(
        re.compile(r"^The service does not answer\. Trying again\. This is the pool as of \d")
    )
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#trouble")).to_contain_text("Updates are paused")
    page.get_by_role("button", name="Resume").click()
    page.get_by_label("Pool").select_option("default")
    expect(page.locator("main")).to_be_hidden()
    assert "old-news" not in page.locator("body").text_content()
    page.unroute("**/v1/**")
    expect(page.locator("#live")).to_have_text(re.compile("^Live"))


def test_a_pool_that_does_not_exist_is_shown_once_it_does(page, api_server, pool_name):
    page.goto(f"{api_server.url}/?pool={pool_name}")
    expect(page.locator("#trouble")).to_have_text(f"There is no pool {pool_name}. Choose another.")
    pool = HttpPool(api_server, pool_name).configure(policy="slack")
    expect(page.locator("#start")).to_contain_text("Getting started")
    pool.ok("DELETE")


def test_a_model_activated_by_hand_says_so(page, pool):
    weights = pool.send("GET", "/models/shipped").content
    pool.ok("POST", f"/models/{pool.ok('POST', '/models', content=weights)['version']}/activate")
    visit(page, pool)
    expect(page.locator("#models li").first).to_contain_text("An operator chose it.")


def test_the_token_and_the_advice_of_the_empty_page(page):
    tool("curl")
    with ApiServer(token="s3cret") as server:
        page.goto(server.url)
        for token in ("wrong", "s3cret"):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Open").click()
            expect(page.locator("#wrong-token" if token == "wrong" else "main")).to_be_visible()
        shell, env = ["sh", "-e", "-c"], os.environ | {"FLOWTIME_TOKEN": "", "no_proxy": "*"}
        advice = page.locator("#start pre").text_content()
        refused = subprocess.run([*shell, advice], env=env, capture_output=True, text=True)
        assert "the token that you signed in with" in refused.stderr
        assert "s3cret" not in advice
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.get_by_role("button", name="Copy, with your token").click()
        copied = wait_until(page, lambda: page.evaluate("navigator.clipboard.readText()"), "a copy")
        subprocess.run([*shell, copied], env=env, check=True, capture_output=True)
        expect(page.locator("#workflow header .badge")).to_have_text("Finished")
        expect(page.locator("#attention")).to_contain_text("Nothing needs attention")
        expect(page.locator("#start")).to_be_hidden()


def test_a_token_opens_its_own_pool_and_is_offered_only_what_it_may_do(page, tmp_path):
    def offered(token, workflow):
        if page.url != "about:blank":
            page.get_by_role("button", name="Sign out").click()
            expect(page.locator("#sign-in")).to_be_visible()
        page.goto(f"{teams.server.url}/?workflow={workflow}&machine=m")
        page.get_by_label("Token").fill(secret_of(token))
        page.get_by_role("button", name="Open").click()
        expect(page.locator("#workflow .facts")).to_be_visible()
        return page.locator("[data-action]:visible, #submit:visible h2").all_text_contents()

    with serving_teams(tmp_path) as teams:
        teams.main.configure(policy="heft").machine("m", speed=1)
        teams.pool("sales").submit("theirs", [{"id": "a"}])
        teams.pool("research").submit("ours", [{"id": "a"}])
        assert offered("reader", "ours") == []
        assert offered("operator", "theirs") == ["Drain", "Cancel", "Submit"]
        assert offered("research", "ours") == ["Cancel", "Submit"]
        assert offered("research", "theirs") == ["Submit"]
        expect(page.locator("#pool option")).to_have_text(["batch"])
        expect(page.locator("#settings")).to_contain_text("token research (submit)")
        teams.pool("operator").ok("DELETE", "/workflows/theirs")
        expect(page.locator("#workflow .facts")).to_contain_text(
            re.compile("Submitted.*by salesEnded.*by operatorGroupsales")
        )

        # A token that is good, but not for the pool in the address, is still signed in.
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#sign-in")).to_be_visible()
        page.goto(f"{teams.server.url}/?pool=default")
        page.get_by_label("Token").fill(secret_of("research"))
        page.get_by_role("button", name="Open").click()
        expect(page.locator("#trouble")).to_contain_text("'default'. Choose another pool")
        expect(page.locator("#sign-in")).to_be_hidden()
        page.get_by_label("Pool").select_option("batch")
        expect(page.locator("#workflows")).to_contain_text("ours")


def test_the_reference_shows_its_examples_in_order_and_runs_them_offline(page, api_server):
    """test_openapi.py runs every example in this order, which takes a browser over a minute."""

    def execute(operation):
        block = page.locator(f"[id*='-{operation}_v1_']")
        block.locator(".opblock-summary-control").dispatch_event("click")
        # The button can be there before the examples' values are.
        expect(block.locator("[data-param-name=pool] input")).to_have_value("default")
        if operation != "get_assignment":
            expect(block.locator("textarea")).to_have_value(re.compile("{"))
        block.locator("button.execute").dispatch_event("click")
        return block.locator(".live-responses-table")

    default = HttpPool(api_server, "default")
    default.send("DELETE", force=True)
    page.goto(f"{api_server.url}/docs")
    names = [operation["operationId"] for *_, operation in operations_in_order(api_server)]
    expect(page.locator(".opblock")).to_have_count(len(names))
    shown = page.locator(".opblock").evaluate_all("blocks => blocks.map((block) => block.id)")
    assert [id.rpartition("-")[2] for id in shown] == names
    expect(execute("put_machine")).to_contain_text('"fast-1"')
    expect(execute("submit_workflow")).to_contain_text('"running"')
    expect(execute("assign")).to_contain_text('"extract"')
    expect(execute("get_assignment")).to_contain_text('"extract"')
    expect(execute("report")).to_contain_text('"applied"')
    default.ok("DELETE", force=True)


def test_the_page_knows_the_limit_on_a_file(api_server):
    assert f"MAX_MIB = {MAX_FILE_BYTES // 2**20};" in api_server.http.get("/static/upload.js").text


def test_a_round_and_its_verdict_show_among_the_models(page, pool, redis_server):
    promoted = Version("v1", "promoted", "promoted: mean flowtime 97 s", 0.0, gain=0.031)
    catalogue = Catalogue(active="v1", versions=(promoted,), stage="gate")
    stored = seal(msgpack.encode(catalogue))
    redis_server.client.hset(pool_key(pool.name, "models"), "catalogue", stored)
    visit(page, pool)
    expect(page.locator("#models")).to_contain_text("the candidate is at the gate")
    expect(page.locator("#models li").first).to_contain_text("3.1% faster than shipped")
