"""What an open page costs the API, and how soon it answers, with a large pool.

A task finishes every second, so the pool is never as the page last saw it. The page's share is the
API's processor time with the page open, less that with none. It needs Linux and Chromium.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import sync_playwright

from benchmarks.common.checks import Checks
from benchmarks.common.processes import processor_seconds
from tests.operations.browsing import launch
from tests.servers import ApiServer, RedisServer
from tests.service.calls import HttpPool, chain, events

checks = Checks("speed.page")

SIZE = {"capacity": {"cpu": 16, "memory": "64Gi"}}
NEED = {"resources": {"cpu": 4, "memory": "8Gi"}}

LONG_TASKS = """{
    window.longestTask = 0;
    const note = (task) => (longestTask = Math.max(longestTask, task.duration / 1000));
    new PerformanceObserver((list) => list.getEntries().forEach(note)).observe({type: "longtask"});
}"""


def fill(pool, options):
    """Gives the open assignments."""
    size, need = (SIZE, NEED) if options.capacities else ({}, {})
    with ThreadPoolExecutor(8) as threads:

        def submit(prefix, count, tasks):
            tasks = [task | need for task in tasks]
            list(threads.map(lambda n: pool.submit(f"{prefix}{n}", tasks), range(count)))

        numbers = range(options.machines)
        list(threads.map(lambda n: pool.machine(f"node-{n}", speed=1 + n % 4, **size), numbers))
        submit("old", options.ended, chain(10))
        while made := pool.assign(limit=options.ended):
            last = max(one["expected_finish"] for one in made)
            pool.report("finished", *made, at=last)
        submit("new", options.running, chain(60, 60, 60))
    return pool.assign(limit=options.running)


def share_of_a_core(server, pool, assignments, seconds):
    before, began = processor_seconds(server), time.monotonic()
    while time.monotonic() - began < seconds:
        assignments += pool.assign(events=events("finished", assignments.pop(0)))
        time.sleep(1)
    return (processor_seconds(server) - before) / (time.monotonic() - began)


def answers(page):
    """What a user does, and the seconds until the page shows what they asked for."""

    def timed(act, selector, text):
        began = time.monotonic()
        act()
        page.wait_for_function(
            "([selector, text]) => document.querySelector(selector)?.textContent.startsWith(text)",
            arg=[selector, text],
        )
        return time.monotonic() - began

    def typed(label, text):
        return lambda: page.get_by_label(label).fill(text)

    def clicked(selector):
        return lambda: page.locator(selector).first.dispatch_event("click")

    workflow, machine = "#workflows li a", "li.lane a"
    return {
        "next page": timed(clicked("[aria-label='Next workflows']"), "#workflows .pager", "11"),
        "find a workflow": timed(typed("Find a workflow", "new17"), workflow, "new17"),
        "open it": timed(clicked(workflow), "#workflow h2", "new17"),
        "find a machine": timed(typed("Find a machine", "node-16"), machine, "node-16"),
        "open that": timed(clicked(machine), "#machine h2", "node-16"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"machines": 1000, "running": 5000, "ended": 5000, "seconds": 90}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--capacities", action="store_true", help="four tasks fit a machine")
    options = checks.parse(parser, "seconds")
    with (
        RedisServer(appendfsync="no") as redis,
        ApiServer(redis.url) as server,
        sync_playwright() as playwright,
    ):
        pool = HttpPool(server, "large").configure(clock="manual", dispatch="queue")
        assignments = fill(pool, options)
        closed = share_of_a_core(server, pool, assignments, options.seconds / 6)

        page = launch(playwright).new_page()
        page.add_init_script(LONG_TASKS)
        before, began = processor_seconds(server), time.monotonic()
        page.goto(f"{server.url}/?pool=large")
        page.wait_for_selector("li.lane")
        print(f"first drawn after {time.monotonic() - began:.2f} s")
        page.wait_for_selector("#workflows li:has-text('ends in')")
        page.wait_for_selector("#replay :is(li, :text('compare'))")
        print(f"opening it cost the API {processor_seconds(server) - before:.2f} s of processor")

        opened = share_of_a_core(server, pool, assignments, options.seconds)
        print(f"the API uses {closed:.2%} of a core with no page, and {opened:.2%} with one")
        print(f"the page says: {page.locator('#live').text_content()}")
        waits = answers(page)
        for action, seconds in waits.items():
            print(f"{action}: {seconds:.2f} s")
        print(f"the browser's longest task: {page.evaluate('longestTask'):.2f} s")
    checks.hold("share of a core for an open page", opened - closed)
    checks.hold("slowest answer, s", max(waits.values()))
    checks.finish()


if __name__ == "__main__":
    main()
