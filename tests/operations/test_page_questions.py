"""An operator's questions, put to the page in Chromium."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.operations.browsing import get_into_trouble, link, row, visit, watched_page
from tests.operations.tools import tool
from tests.service.calls import HttpPool, chain, events, independent, sized_and_killed

# A link in running text may be smaller than the other controls.
SMALL_CONTROLS = """
    [...document.querySelectorAll("button, select, input:not([type=file]), a:not(svg a)")]
        .filter((one) => one.checkVisibility())
        .filter((one) => one.offsetHeight < (one.matches("li a, .lead a") ? 32 : 44))
        .map((one) => one.outerHTML)
"""


@pytest.fixture(scope="module")
def troubled(api_server):
    pool = HttpPool(api_server, "troubled").configure(clock="manual", policy="slack")
    get_into_trouble(pool)
    yield pool
    pool.send("DELETE", force=True)


def lane(page, machine):
    return page.locator(f".lane[data-key='{machine}']")


def test_what_is_wrong_comes_first(page, troubled):
    visit(page, troubled)
    attention = page.locator("main > :first-child")
    kinds = ["Stuck", "Down", "Overdue", "Failed", "Draining"]
    expect(attention.locator(".badge")).to_have_text(kinds)
    expect(attention).to_contain_text("late: t0 is overdue on slow")
    expect(attention).to_contain_text("old: takes no more tasks, and has 1 left")


def test_a_failure_at_task_600_of_1000_is_one_click_away(page, troubled):
    visit(page, troubled)
    expect(row(page, "genomes")).to_contain_text("998 of 1,000 done, 1 failed, 1 cancelled")
    link(page.locator("#attention"), "t600").click()
    expect(page.locator("#task .lines li")).to_contain_text([f"{n} on wide" for n in (1, 2, 3)])
    expect(page.locator(".node .tally")).to_have_text(
        ["250 finished", "250 finished", "1 of 250 failed", "1 of 250 cancelled"]
    )
    page.reload()  # the address alone leads there
    expect(page.locator("#task h3")).to_have_text("t600")

    page.locator(".node.cancelled").click()
    expect(page.locator("#tasks li").first).to_contain_text("t850")
    expect(page.locator("#tasks .pager")).to_contain_text("of 250")
    fitted = page.locator("#graph").bounding_box()["width"]
    page.get_by_label("Zoom in").click()
    assert page.locator("#graph").bounding_box()["width"] > 1.2 * fitted


def test_a_task_that_no_machine_matches_says_so(page, troubled):
    visit(page, troubled)
    expect(row(page, "needs-gpu")).to_contain_text(re.compile("Stuck.*no machine.*'gpu' = 'a100'"))
    link(row(page, "needs-gpu"), "train").click()
    expect(page.locator("#task")).to_contain_text("'gpu' = 'a100'")
    expect(page.locator(".node.stuck text")).to_have_text("train")


def test_an_attempt_shows_what_it_requested_was_booked_and_used(page, pool):
    sized_and_killed(pool)
    visit(page, pool, "workflow=w&task=t3")
    killed, again = (page.locator("#task .lines li").nth(place) for place in (0, 1))
    expect(killed).to_contain_text("so this attempt does not count")
    expect(killed).to_contain_text("Requested: cpu 4, memory 10 GiB")
    expect(killed).to_contain_text("Booked: cpu 1.1, memory 6.1 GiB")
    expect(killed).not_to_contain_text("Used")
    expect(again).to_contain_text("Requested and booked: cpu 4, memory 10 GiB")
    expect(again).to_contain_text("Used: cpu 1, memory 8 GiB")


def test_each_attempt_looks_like_what_it_is(page, troubled):
    visit(page, troubled, "span=600")
    looks = {"crashed": "lost", "slow": "overdue", "spare": "cancelled", "old": "running"}
    paints = set()
    for machine, look in looks.items():
        bar = lane(page, machine).locator("rect.bar")
        expect(bar).to_have_class(re.compile(look))
        paints.add(bar.evaluate("bar => getComputedStyle(bar).fill"))
    assert len(paints) == len(looks)
    expect(lane(page, "sized").locator("rect.bar")).to_have_attribute("height", "50.00%")

    page.locator("#machines .filters").get_by_text("Down").click()
    expect(page.locator("li.lane")).to_have_count(1)
    link(lane(page, "crashed"), "crashed").click()
    expect(page.locator("#machine .lines")).to_contain_text(
        "Its machine was set down; ran for 50 s"
    )


def test_how_full_each_resource_is_and_when_a_workflow_ends(page, troubled):
    visit(page, troubled)
    uses = [
        "cpu 4 of 16, 2 wanted25%",
        "memory 32 GiB of 64 GiB50%",
        "slots 2 of 253, 1 out of service1%",
    ]
    expect(page.locator("#uses li")).to_have_text(uses)
    expect(row(page, "healthy")).to_contain_text("ends in about 6 min 30 s")


def test_a_forecast_shows_its_range_and_says_when_it_is_a_guess(page, pool):
    now, task = 0, {"id": "a", "type": "align"}
    pool.machine("m", speed=1, slots=2)
    for number, seconds in enumerate([100, 200, 300, 200, 600]):
        pool.submit(f"past{number}", [task])
        [made] = pool.assign()
        now += seconds
        pool.report("finished", made, at=now)
    pool.submit("known", [task])
    pool.submit("new", [{"id": "a", "type": "unseen"}])
    visit(page, pool)
    expect(row(page, "known")).to_contain_text(re.compile(r"ends in about .*likely within \d"))
    expect(row(page, "known")).not_to_contain_text("guess")
    expect(row(page, "new")).to_contain_text("(a guess)")


def test_a_deep_graph_is_drawn_large_enough_to_read(page, pool):
    pool.submit(
        "deep", [task | {"type": f"stage-{n // 4}"} for n, task in enumerate(chain(*[1] * 36))]
    )
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, pool)
    expect(page.locator(".node")).to_have_count(9)
    assert page.locator(".node rect").first.bounding_box()["height"] > 30


@pytest.mark.parametrize(("scheme", "width"), [("light", 1300), ("dark", 390)])
def test_axe_finds_no_serious_fault_and_nothing_overflows(browser, troubled, scheme, width):
    size = {"width": width, "height": 800}
    with watched_page(browser, color_scheme=scheme, viewport=size, has_touch=True) as page:
        visit(page, troubled, "workflow=genomes&machine=sized&span=60")
        link(page.locator("#tasks"), "t600").tap()
        expect(page.locator("#task h3")).to_be_in_viewport()
        expect(page.locator("#replay")).to_contain_text("Policies are compared once")
        expect(page.locator("html")).to_have_js_property("scrollWidth", width)
        if width < 600:
            assert page.evaluate(SMALL_CONTROLS) == []
        page.evaluate(Path(tool("axe-core.js")).read_text())
        for _ in ("the page", "its dialog"):
            found = page.evaluate("axe.run({resultTypes: ['violations']}).then(r => r.violations)")
            serious = [one for one in found if one["impact"] in ("serious", "critical")]
            assert not serious, [
                (one["id"], node["html"]) for one in serious for node in one["nodes"]
            ]
            page.locator("[data-action=retry]").dispatch_event("click")


def test_the_stuck_and_the_failed_are_found_behind_1000_later_ones(page, pool):
    pool.configure(max_attempts=1).machine("m", speed=1, slots=1000)
    pool.submit("w", chain(1))
    pool.report("failed", *pool.assign(), at=1)
    pool.submit("stuck", [{"id": "a", "requires": {"gpu": "yes"}}])
    for number in range(1000):
        pool.submit(f"w{number}", chain(1))
    pool.ask(at=3, events=events("finished", *pool.assign(limit=1000)))

    visit(page, pool)
    expect(page.locator("#attention")).to_contain_text(
        re.compile("stuck: a waits.*w: t0 failed on m")
    )
    expect(page.locator("#headline")).to_contain_text(
        "last 60 finished2 s100% over the lower bound"
    )
    expect(page.locator("#replay li")).to_have_text(["slack this pool1 s", "lower bound 1 s"])
    page.get_by_label("Next workflows").click()
    expect(page.locator("#workflows .pager")).to_contain_text("11\u201320 of 1,002")
    page.get_by_label("Find a workflow").fill("w")
    expect(page.locator("#workflows li").first).to_contain_text("w Failed")
    page.locator("#workflows .filters").get_by_text("Failed").click()
    expect(page.locator("#workflows li")).to_have_count(1)


def press(page, target):
    """Reach it with Tab alone, and press Enter."""
    expect(target).to_be_visible()
    for _ in range(80):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError("the keyboard does not reach it")


def test_cancel_retry_and_drain_by_keyboard_each_after_a_confirmation(page, pool):
    pool.machine("m", speed=1)
    pool.submit("run:1+2", independent(2))
    visit(page, pool)

    def button(name):
        return page.get_by_role("button", name=name, exact=True)

    def press_and_arrive(target, heading="#workflow h2"):
        press(page, target)
        expect(page.locator(heading)).to_be_focused()

    press_and_arrive(link(page.locator("#workflows"), "run:1+2"))
    press(page, button("Cancel"))
    press(page, button("Go back"))
    assert pool.get()["counts"]["workflows"]["running"] == 1
    press(page, button("Cancel"))
    press_and_arrive(button("Cancel workflow"))
    expect(row(page, "run:1+2")).to_contain_text("0 of 2 done, 2 cancelled")
    press(page, button("Retry"))
    press_and_arrive(button("Retry workflow"))
    expect(page.locator("#workflow .badge")).to_have_text("Running")
    expect(page.locator("#workflows li")).to_have_count(1)
    press_and_arrive(page.locator(".node").last, "#task h3")

    visit(page, pool)
    press_and_arrive(link(page.locator("#machines"), "m"), "#machine h2")
    press(page, button("Drain"))
    press(page, button("Drain machine"))
    expect(page.locator("#machine .badge")).to_have_text("Draining")
    assert pool.machine_states() == {"m": "draining"}


def test_a_suspect_machine_says_why_and_can_be_cleared(page, pool):
    pool.machine("m", speed=1, slots=3)
    pool.submit("w", independent(3))
    pool.report("failed", *pool.assign())
    visit(page, pool)
    link(page.locator("#machines"), "m").click()
    expect(page.locator("#machine")).to_contain_text("failed here")
    page.get_by_role("button", name="Clear", exact=True).click()
    page.get_by_role("button", name="Clear machine").click()
    expect(page.locator("#machine")).not_to_contain_text("failed here")
    assert pool.get("/machines/m")["health"]["state"] == "healthy"


def test_a_limit_says_who_holds_it(page, api_server, pool_name):
    pool = HttpPool(api_server, pool_name).configure(clock="manual", limits={"<b>seats": 2})
    pool.machine("m", speed=1, slots=8)
    holds = {"a": 2, "b": 2, "never": 3}
    tasks = [{"id": id, "runtime": 9, "holds": {"<b>seats": n}} for id, n in holds.items()]
    pool.submit("w", [*tasks, {"id": "nap", "noop": True, "runtime": 5}], max_running=4)
    pool.assign()
    visit(page, pool)
    expect(page.locator("#uses")).to_contain_text("Held: <b>seats 2 of 2")
    expect(row(page, "w")).to_contain_text(re.compile("Stuck.*can never start"))
    link(row(page, "w"), "w").click()
    expect(page.locator("#workflow")).to_contain_text("at most 4 at once")
    expect(page.locator("#tasks")).to_contain_text(re.compile("held by w/a.*finishes in 5.0 s"))
    pool.send("DELETE", force=True)
