"""Helpers for the page's tests, and the pool in trouble that several of them look at."""

from contextlib import contextmanager

from playwright.sync_api import expect

from tests.operations.tools import tool
from tests.servers import wait_for
from tests.service.calls import chain, events

PATIENCE_MS = 120_000  # only a test that fails waits this long
expect.set_options(timeout=PATIENCE_MS)

# The page's pause between polls grows with their cost. No test should wait for that, and a much
# shorter pause would keep a core busy with redrawing.
SHORT_PAUSES = """{
    const after = setTimeout;
    window.setTimeout = (call, ms, ...rest) => after(call, Math.min(ms, 500), ...rest);
}"""


def launch(playwright):
    path = tool("chromium", "chromium-browser", "google-chrome")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    return playwright.chromium.launch(executable_path=path, args=quiet)


@contextmanager
def watched_page(browser, **options):
    """A script's error, a dialog, a blocked load or one from outside fails the test."""
    page, faults = browser.new_page(**{"viewport": {"width": 1300, "height": 1100}} | options), []

    def note_if(is_fault, text):
        if is_fault:
            faults.append(text)

    page.set_default_timeout(PATIENCE_MS)
    page.add_init_script(SHORT_PAUSES)
    local = ("http://127.0.0.1:", "data:", "blob:")
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("console", lambda line: note_if("Content Security Policy" in line.text, line.text))
    page.on("request", lambda sent: note_if(not sent.url.startswith(local), sent.url))
    yield page
    page.close()
    assert faults == []


def visit(page, pool, query=""):
    page.goto(str(pool.http.base_url.join(f"/?pool={pool.name}&{query}")))
    for card in ("#headline", "#replay", "#models"):  # The last two come later, and move the rest.
        expect(page.locator(card)).to_be_visible()


def wait_until(page, condition, what):
    """Playwright runs a test's handlers only while the test calls it."""
    return wait_for(lambda: page.evaluate("true") and condition(), what)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def row(page, workflow):
    return page.locator("#workflows li").filter(has=link(page, workflow))


def fail_at_600(pool):
    """Four stages of 250 tasks. Task 600 fails for good, and all that can then runs."""
    stages = ("split", "align", "call", "merge")
    tasks = [
        {
            "id": f"t{n}",
            "type": stages[n // 250],
            "runtime": 1,
            "parents": [f"t{n - 250}"] if n >= 250 else [],
            "requires": {"pool": "wide"},
        }
        for n in range(1000)
    ]
    pool.configure(retry_delay=None).machine("wide", speed=1, slots=250, labels={"pool": "wide"})
    pool.submit("genomes", tasks)
    made, at = pool.assign(), 0
    while made:
        at += 1
        reports = [events("failed" if one["task"] == "t600" else "finished", one) for one in made]
        made = pool.assign(at=at, events=[report for [report] in reports])


def get_into_trouble(pool):
    """Every kind of trouble at once, at 200 s."""
    fail_at_600(pool)

    def start(name, machine, runtime, at, **task):
        pool.machine(machine, speed=1, labels={"host": machine}, at=at, **task.pop("host", {}))
        tasks = chain(runtime, 10)
        tasks[0] |= {"requires": {"host": machine}, **task}
        pool.submit(name, tasks)
        [made] = pool.assign(workflow=name)
        pool.report("started", made)
        return made

    start("interrupted", "crashed", 100, 10)
    start("late", "slow", 20, 20)
    unwanted = start("unwanted", "spare", 100, 30)
    pool.machine("crashed", state="down", at=60)
    pool.ok("DELETE", "/workflows/unwanted", at=70)
    pool.report("finished", unwanted, at=75)
    sized = {"capacity": {"cpu": 16, "memory": "64Gi"}}
    start("healthy", "sized", 500, 80, host=sized, resources={"cpu": 4, "memory": "32Gi"})
    start("leaving", "old", 300, 90)
    pool.machine("old", state="draining")
    pool.submit("needs-gpu", [{"id": "train", "runtime": 60, "requires": {"gpu": "a100"}}], at=200)
