"""What the page says and does, in Chromium, when the pool or the service changes under it."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.operations.browsing import link, row, visit, wait_until, watched_page
from tests.service.calls import chain, events, independent


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def fail(pool, workflow, task, at=None, **report):
    [made] = pool.assign(workflow=workflow, task=task)
    pool.ask(at=at, limit=0, events=[{"type": "failed", "assignment": made["id"], **report}])


def test_a_machine_that_went_down_lists_all_its_tasks_and_where_each_went(page, pool):
    pool.configure(dispatch="queue").machine("gone", speed=1)
    pool.submit("w", independent(5))
    pool.assign()
    pool.machine("other", speed=1, slots=100)
    pool.machine("gone", state="down", at=5)
    moved = pool.assign(limit=4)
    visit(page, pool, "machine=gone")
    lines = page.locator("#machine .lines li")
    expect(lines).to_have_count(5)
    expect(lines.filter(has_text="it went to other")).to_have_count(4)
    expect(lines.filter(has_text="it waits for a machine")).to_have_count(1)
    expect(page.locator("#machine .note")).to_have_count(0)

    pool.report("finished", *moved, *pool.assign(), at=20)
    for number in range(61):
        pool.submit(f"later{number}", chain(1))
    pool.ask(at=30, events=events("finished", *pool.assign()))
    expect(page.locator("#machine .note")).to_contain_text("ended earlier are left out")
    expect(lines.filter(has_text="it went to other, and is finished")).to_have_count(5)


def test_the_replay_follows_the_policy_the_fleet_and_the_headlines_workflows(page, pool):
    def finish(number):
        pool.submit(f"w{number}", chain(100))
        pool.report("finished", *pool.assign(), at=100 * (number + 1))

    pool.machine("m", speed=1)
    for number in range(5):
        finish(number)
    visit(page, pool)
    own = page.locator("#replay li").first
    expect(own).to_have_text("slack this pool1 min 40 s")
    # In this order, no replay waits for the processor time of those before it to be paid off.
    finish(5)
    expect(page.locator("#headline")).to_contain_text("last 6 finished")
    expect(page.locator("#replay")).to_contain_text("The same 6 workflows, replayed on 1 machine")
    pool.machine("m", speed=2)
    expect(own).to_have_text("slack this pool50 s")
    pool.configure(policy="heft")
    expect(own).to_have_text("heft this pool50 s")


def test_a_fast_clock_is_named(page, pool):
    # Both clocks follow the polls here, so that a loaded machine cannot change the pace.
    page.add_init_script(
        """{
            let polls = 0;
            const send = fetch;
            performance.now = () => 1000 * polls;
            window.fetch = async (url, options) => {
                const response = await send(url, options);
                if (!url.includes("/overview?")) return response;
                const overview = await response.json();
                overview.pool.now = 60 * ++polls;
                return Response.json(overview);
            };
        }"""
    )
    visit(page, pool)
    expect(page.locator("#settings")).to_contain_text("manual, at about 60 times real time")


def test_only_room_that_can_be_used_counts_and_demand_stays(page, pool):
    pool.configure(retry_delay=None)
    for name in ("well", "drained", "aside"):
        pool.machine(name, speed=1, capacity={"cpu": 4})
    pool.machine("gpu", speed=1, capacity={"cpu": 8, "gpu": 1}, state="down")
    pool.machine("drained", state="draining")
    pool.submit("plain", independent(3))
    pool.report("failed", *pool.assign(candidates=["aside"]))
    pool.assign(candidates=["well"])
    pool.submit("train", [{"id": "a", "resources": {"gpu": 1}}])
    visit(page, pool, "machine=aside")
    expect(page.locator("#uses li")).to_have_text(
        ["cpu 3 of 4, 16 out of service75%", "gpu 1 wanted, 1 out of serviceNone"]
    )

    pool.machine("aside", state="draining")
    button(page, "Return to service").click()
    expect(page.locator("#confirm-text")).to_contain_text("also set aside")
    button(page, "Return machine").click()
    expect(page.locator("#machine header .badge")).to_have_text("Up")
    assert pool.get("/machines/aside")["health"]["trial_at"] is None


def test_a_machine_is_called_silent_only_if_it_was(page, pool):
    pool.configure(heartbeat_timeout=50)
    for name in ("silent", "stopped"):
        pool.machine(name, speed=1)
    pool.machine("stopped", state="down", at=10)
    pool.machine("stopped", labels={"rack": "7"}, at=60)
    pool.ask(at=70)
    visit(page, pool)
    expect(page.locator("#attention li[data-key=down] div p")).to_have_text(
        [
            "silent: takes no tasks; it was set down 10 s ago, as no heartbeat came",
            "stopped: takes no tasks; it was set down 1 min ago",
        ]
    )


def test_a_hung_service_is_seen_within_five_seconds_and_from_anywhere(page, pool):
    # The page's clock moves only when the test moves it, and no request times out.
    page.add_init_script("performance.now = () => 0; AbortSignal.timeout = () => undefined;")
    pool.submit("w", chain(1))
    page.set_viewport_size({"width": 1000, "height": 400})
    visit(page, pool)
    page.locator("#drop").scroll_into_view_if_needed()
    hung, banner = [], page.locator("#trouble")
    page.route(
        re.compile(r"/overview\?"), lambda one: one.continue_() if hung else hung.append(one)
    )
    wait_until(page, lambda: hung, "a poll")
    expect(banner).to_be_hidden()
    page.evaluate("void (performance.now = () => 5000)")
    expect(banner).to_contain_text("The service does not answer")
    expect(banner).to_be_in_viewport(ratio=1)
    expect(page.locator("#live")).to_have_text("Not live")
    hung[0].continue_()
    expect(banner).to_be_hidden()


def test_a_failure_can_be_dismissed_until_the_workflow_fails_again(page, pool):
    pool.configure(max_attempts=1).machine("m", speed=1)
    for number in range(4):
        pool.submit(f"w{number}", chain(1))
        fail(pool, f"w{number}", "t0", at=number + 1, cause="task")
    visit(page, pool)
    named = page.locator("#attention li[data-key=failed] div p > a:first-child")
    button(page, "Dismiss w3").click()
    expect(named).to_have_text(["w2", "w1"])
    button(page, "Dismiss all").click()
    expect(page.locator("#attention")).to_contain_text("Nothing needs attention")
    page.reload()
    expect(page.locator("#attention")).to_contain_text("Nothing needs attention")
    expect(page.locator("#workflows .filters")).to_contain_text("Failed 4")
    pool.ok("POST", "/workflows/w3/retry")
    fail(pool, "w3", "t0", cause="task")
    expect(named).to_have_text(["w3"])


def test_the_list_names_the_present_failure_and_its_cause_though_no_time_has_passed(page, pool):
    pool.configure(max_attempts=1).machine("m", speed=1)
    pool.submit("w", chain(1, 1, 1, 1))
    fail(pool, "w", "t0")
    visit(page, pool)
    expect(row(page, "w")).to_contain_text("t0 failed on m")
    button(page, "Pause").click()
    pool.ok("POST", "/workflows/w/retry")
    pool.report("finished", *pool.assign())
    fail(pool, "w", "t1", cause="out_of_memory", detail="exit 137")
    button(page, "Resume").click()
    expect(row(page, "w")).to_contain_text("t1 failed on m: it ran out of memory: exit 137")
    expect(page.locator("#tasks li", has_text="It never ran, since t1 failed")).to_have_count(2)
    expect(page.locator("#failures li")).to_have_text(["No cause given 1", "Out of memory 1"])


def test_a_later_task_that_fits_nowhere_is_told_at_once_beside_a_failure(page, pool):
    pool.configure(max_attempts=1)
    pool.machine("m", speed=1, capacity={"cpu": 4, "memory": "256Gi"}, price=0.0004)
    large = {"id": "large", "parents": ["t1"], "resources": {"memory": "512Gi"}}
    pool.submit("w", [*independent(2), large])
    visit(page, pool, "machine=m")
    lack = "no machine has 512 GiB of 'memory'; the largest has 256 GiB"
    expect(page.locator("#attention")).to_contain_text(f"large will not be able to start: {lack}")
    expect(page.locator("#machine .facts")).to_contain_text("Price an hour0.0004")
    fail(pool, "w", "t0")
    for name, note in (("Stuck", lack), ("Failing", "t0 failed on m")):
        page.locator("#workflows .filters").get_by_text(name).click()
        expect(row(page, "w")).to_contain_text(note)
    expect(row(page, "w").locator(".badge")).to_have_text(["Failing", "Stuck"])


def test_a_workflow_has_dates_and_beating_the_bound_is_explained(browser, pool):
    noon = 1_767_614_400
    pool.machine("m", speed=1)
    pool.submit("w", chain(100), at=noon)
    pool.report("finished", *pool.assign(), at=noon + 38)
    with watched_page(browser, timezone_id="UTC", locale="en-GB") as british:
        visit(british, pool)
        expect(british.locator("#workflow .facts div")).to_have_text(
            ["Submitted5 Jan 2026, 12:00:00", "Ended5 Jan 2026, 12:00:38"]
        )
        expect(british.locator("#headline")).to_contain_text("faster than their given runtimes")


def test_a_repeated_upload_is_told_in_view_and_a_folder_is_refused(page, pool, tmp_path):
    page.set_viewport_size({"width": 1000, "height": 500})
    pool.submit("own", chain(1))
    visit(page, pool)
    file = tmp_path / "own.json"
    file.write_text(json.dumps({"id": "own", "tasks": chain(1)}))
    browser = page.context.new_cdp_session(page)
    for path, text in ((file, "nothing new was submitted"), (tmp_path, "it is a folder")):
        page.evaluate("scrollTo(0, 0)")
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        for type in ("dragEnter", "dragOver", "drop"):
            browser.send(
                "Input.dispatchDragEvent", {"type": type, "x": 300, "y": 300, "data": data}
            )
        expect(page.locator("#uploads li", has_text=text)).to_be_in_viewport(ratio=1)


def test_a_large_pipeline_opens_readable_and_without_its_shared_prefix(page, pool):
    def task(n):
        type = f"NFCORE_RNASEQ.RNASEQ.QUANTIFY_STAR_SALMON.STEP_{n // 2}"
        return {"id": f"t{n}", "type": type, "parents": [f"t{n - 8}"] if n >= 8 else []}

    pool.machine("m", speed=1)
    pool.submit("rnaseq", list(map(task, range(124))))
    visit(page, pool)
    labels = page.locator(".node text:not(.tally)")
    expect(labels).to_have_text([f"STEP_{n}" for n in range(62)])
    assert labels.first.bounding_box()["height"] >= 11
    button(page, "Fit").click()
    whole, box = (page.locator(name).bounding_box() for name in ("#graph", "#graph-box"))
    assert whole["width"] <= box["width"]
    assert whole["height"] <= box["height"]


def test_nothing_is_done_if_the_state_changed_while_the_dialog_was_open(page, pool):
    pool.machine("m", speed=1)
    visit(page, pool, "machine=m")
    button(page, "Drain").click()
    pool.machine("m", state="down")
    button(page, "Drain machine").click()
    expect(page.locator("#confirm-error")).to_contain_text("m was up, and is down now")
    expect(page.locator("#confirm-yes")).to_be_hidden()
    assert pool.machine_states() == {"m": "down"}


def test_a_slow_cancel_is_sent_once_and_leaves_a_later_dialog_alone(page, pool):
    pool.machine("m", speed=1)
    pool.submit("w", chain(1))
    visit(page, pool, "workflow=w&machine=m")
    held = []
    page.route(re.compile(r"/v1/pools/[^/]+/workflows/w\?$"), lambda route: held.append(route))
    button(page, "Cancel").click()
    button(page, "Cancel workflow").click()
    wait_until(page, lambda: held, "the request")
    button(page, "Working…").dispatch_event("click")
    page.locator("#confirm-no").click()
    button(page, "Drain").click()
    held[0].continue_()
    expect(row(page, "w")).to_contain_text("Cancelled")
    expect(button(page, "Drain machine")).to_be_visible()
    assert len(held) == 1


def test_a_dialog_says_whether_a_change_that_got_no_answer_may_have_been_made(page, pool):
    pool.machine("m", speed=1)
    visit(page, pool, "machine=m")
    lost = {"GET", "PUT"}
    page.route(
        re.compile(r"/machines/m\?"),
        lambda route: route.abort() if route.request.method in lost else route.continue_(),
    )
    button(page, "Drain").click()
    for method, told in (("GET", "Nothing was done"), ("PUT", "It may have been done")):
        button(page, "Drain machine").click()
        expect(page.locator("#confirm-error")).to_contain_text(f"does not answer. {told}")
        lost.remove(method)
    button(page, "Drain machine").click()
    expect(page.locator("#machine header .badge")).to_have_text("Draining")


def test_the_focus_stays_with_its_workflow_when_a_list_changes(page, pool):
    pool.machine("m", speed=1)
    stuck = [{"id": "a", "requires": {"gpu": "yes"}}]
    pool.submit("first", stuck)
    visit(page, pool)
    attention = page.locator("#attention")
    link(attention, "first").focus()
    pool.submit("second", stuck)
    expect(link(attention, "second")).to_be_visible()
    expect(link(attention, "first")).to_be_focused()
    pool.ok("DELETE", "/workflows/first")
    expect(attention).to_be_focused()


@pytest.mark.parametrize(("sizing", "gain"), [(False, "would book"), (True, "has booked")])
def test_requests_against_use_and_what_sizing_gains(page, pool, sizing, gain):
    pool.configure(sizing=sizing).machine("m", speed=1, capacity={"cpu": 4}, price=36)
    task = {"id": "a", "type": "align", "runtime": 900, "resources": {"cpu": 4}}
    for number, group in enumerate(["lab"] * 6 + ["<b>sales"] * 2):
        pool.submit(f"w{number}", [task], group=group)
    now, made = 0, pool.assign()
    while made:
        now += 900
        reports = [report | {"used": {"cpu": 1}} for report in events("finished", *made)]
        made = pool.assign(at=now, events=reports)
    # This is asked first, since a replay that the page had begun would give no outcomes yet.
    outcomes = {
        one["role"]: one["mean_flowtime"] for one in pool.get("/overview/replay")["outcomes"]
    }
    assert outcomes["own" if sizing else "sized"] < outcomes["kube"] == 4050
    visit(page, pool)
    expect(page.locator("#sizes li")).to_have_text("cpu 8 core-hours requested25% used")
    expect(page.locator("#sizes .note")).to_contain_text("align requests 4 of cpu, and uses 1.")
    expect(page.locator("#sizes .lead")).to_contain_text(
        re.compile(f"Sizing {gain} \\d+% less cpu")
    )
    if not sizing:
        expect(page.locator("#replay")).to_contain_text("slack if sizing were on")
        expect(page.locator("#uses .bill")).to_have_text("Bill ended tasks cost 7272")
        expect(page.locator("#groups li")).to_have_text(
            [re.compile("^lab .*cost 5475%$"), re.compile("^<b>sales .*cost 1825%$")]
        )


def test_a_groups_running_workflows_keep_step_with_the_list(page, pool):
    pool.submit("first", chain(1), group="lab", deadline=5)
    visit(page, pool)
    expect(page.locator("#groups li")).to_contain_text("lab 1 running")
    page.route("**/overview/accounts?*", lambda route: route.abort())
    pool.submit("second", chain(1), group="lab", at=10)
    expect(page.locator("#workflows .filters")).to_contain_text("Running 2")
    assert "lab 2 running" in page.locator("#groups li").text_content()
    expect(page.locator("#attention")).to_contain_text("first: it is past its deadline")
