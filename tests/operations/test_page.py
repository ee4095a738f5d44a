"""The live page and `/docs`, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from flowtime_core.readers import MAX_FILE_BYTES
from tests.operations.tools import ROOT, tool
from tests.servers import ApiServer
from tests.service.calls import HttpPool, chain, independent

MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = tool("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    """A script's error, a dialog, a blocked load or one from outside fails the test."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 1100}), []

    def note_if(is_fault, text):
        if is_fault:
            faults.append(text)

    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("console", lambda line: note_if("Content Security Policy" in line.text, line.text))
    page.on("request", lambda sent: note_if(not is_local(sent.url), sent.url))
    yield page
    page.close()
    assert faults == []


def is_local(url):
    return url.startswith(("http://127.0.0.1:", "data:", "blob:"))


def visit(page, server, pool):
    page.goto(f"{server.url}/?pool={pool.name}")
    expect(page.locator("#live")).to_have_text("Live")


def upload(page, name, content):
    file = {"name": name, "mimeType": "text/plain", "buffer": content.encode()}
    page.set_input_files("#file", file)


def hover_gantt(page, across):
    """Point at the first machine's row, at this share of the chart's width."""
    width = page.locator("#gantt").bounding_box()["width"]
    page.locator("#gantt").hover(position={"x": across * width, "y": 40})


def test_an_uploaded_file_is_followed_to_its_end(page, api_server, pool):
    pool.machine("only", speed=2)
    visit(page, api_server, pool)
    upload(page, "two steps.json", json.dumps({"tasks": chain(100, 20)}))
    expect(page.locator("#uploads")).to_contain_text("2 tasks, as two-steps-")
    expect(page.locator(".task.ready")).to_have_text("t0")
    expect(page.locator(".task.blocked")).to_have_text("t1")
    expect(page.locator("#graph path")).to_have_count(1)

    pool.report("finished", *pool.assign(), at=50)
    expect(page.locator("#workflows")).to_contain_text("1 of 2")
    pool.report("finished", *pool.assign(), at=90)
    expect(page.locator(".task.finished")).to_have_count(2)
    expect(page.locator("#flowtime")).to_have_text("1 min 30 s")
    expect(page.locator("#bound")).to_have_text("50% over the lower bound, 1 min")
    expect(page.locator("#models")).to_contain_text("shipped")


def test_a_dropped_file_keeps_its_own_id(page, api_server, pool):
    visit(page, api_server, pool)
    expect(page.locator("#no-machines")).to_be_visible()
    transfer = page.evaluate_handle(
        """text => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], "a.json"));
            return transfer;
        }""",
        json.dumps({"id": "own", "tasks": chain(1)}),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(page.locator("#graph-title")).to_have_text("own")

    page.set_input_files("#file", ROOT / "examples/workflows/mosaic.dax")
    expect(page.locator("#graph-title")).to_contain_text("mosaic-")
    page.locator("#workflows button", has_text="own").click()
    expect(page.locator(".task")).to_have_text(["t0"])


def test_markup_in_a_name_stays_text(page, api_server, pool):
    pool.machine("only", speed=1)
    visit(page, api_server, pool)
    upload(page, f"{MARKUP}.json", json.dumps({"tasks": [{"id": MARKUP, "runtime": 1000}]}))
    expect(page.locator(".task")).to_have_text(MARKUP)
    expect(page.locator("#uploads")).to_contain_text(MARKUP)
    page.locator(".task").hover()
    expect(page.locator("#tip")).to_contain_text(MARKUP)

    pool.assign()
    expect(page.locator(".task.assigned")).to_have_count(1)
    expect(page.locator("#busy")).to_have_text("100%")
    hover_gantt(page, across=0.8)
    expect(page.locator("#tip")).to_contain_text(re.compile(rf"{re.escape(MARKUP)}.* on only"))

    upload(page, "bad.json", json.dumps({"tasks": [{"id": "a", "parents": [MARKUP]}]}))
    expect(page.locator("#uploads .bad")).to_contain_text(f"unknown parent '{MARKUP}'")
    assert page.locator("img").count() == 1  # the logo


def test_a_thousand_machines_and_a_large_workflow(page, api_server, pool):
    for number in range(1000):
        pool.machine(f"node-{number:03}", speed=1 + number % 4)
    pool.submit("large", independent(5000))
    pool.assign(limit=5000)
    sizes = []
    page.on("response", lambda reply: sizes.append(int(reply.headers["content-length"])))
    visit(page, api_server, pool)

    expect(page.locator("#range")).to_have_text("1\u201332 of 1,000")
    expect(page.locator("#graph-note")).to_have_text("The first 300 of 5,000 tasks.")
    page.get_by_label("Next machines").click()
    expect(page.locator("#range")).to_have_text("33\u201364 of 1,000")
    width = page.locator("#fleet-map").bounding_box()["width"]
    page.locator("#fleet-map").click(position={"x": width - 4, "y": 10})
    expect(page.locator("#range")).to_have_text("993\u20131,000 of 1,000")
    page.get_by_label("Find a machine").fill("NODE-999")
    expect(page.locator("#range")).to_have_text("1\u20131 of 1")
    assert max(sizes) < 100_000

    page.get_by_label("Find a machine").fill("")
    expect(page.locator("#fleet-map")).to_be_visible()
    page.set_viewport_size({"width": 1, "height": 1})  # as Chromium does to capture a whole page
    page.wait_for_timeout(200)
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("html")).to_have_js_property("scrollWidth", 360)


def test_the_token_and_an_outage(page):
    with ApiServer(token="s3cret") as server:
        HttpPool(server, "busy").configure().submit("first", chain(1))
        page.goto(server.url)
        for token in ("wrong", "s3cret"):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Open").click()
            expect(page.locator("#wrong-token" if token == "wrong" else "main")).to_be_visible()
        expect(page.locator("#graph-title")).to_have_text("first")
        upload(page, "second.json", json.dumps({"tasks": chain(1)}))
        expect(page.locator("#running")).to_have_text("2")
        page.get_by_label("Pool").select_option("default")
        expect(page.locator("#running")).to_have_text("0")

        server.stop()
        expect(page.locator("#trouble")).to_contain_text("does not answer")
        server.start()
        expect(page.locator("#live")).to_have_text("Live")


def test_the_reference_works_offline(page, api_server):
    page.goto(f"{api_server.url}/docs")
    page.locator(".opblock-summary", has_text="/healthz").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"ok"')


def test_the_page_knows_the_limit_on_a_file(api_server):
    assert f"MAX_MIB = {MAX_FILE_BYTES // 2**20};" in api_server.http.get("/static/upload.js").text
