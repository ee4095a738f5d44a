"""A whole orchestrator: two "machines" that are threads, and one workflow.

Start `flowtime serve`, then: python examples/orchestrator.py [URL]
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

from flowtime_client import Client, Event, TaskSpec

SPEEDS = {"small": 1, "large": 4}
TASKS = {
    task.id: task
    for task in [
        TaskSpec("fetch", runtime=0.2),
        TaskSpec("train", runtime=1.6, parents=["fetch"]),
        TaskSpec("profile", runtime=0.2, parents=["fetch"]),
        TaskSpec("publish", runtime=0.2, parents=["train", "profile"]),
    ]
}


def run(assignment, reports):
    try:
        time.sleep(TASKS[assignment.task].runtime / SPEEDS[assignment.machine])  # the real work
    except Exception:
        reports.put(Event("failed", assignment.id))
    else:
        reports.put(Event("finished", assignment.id))


def main(url="http://127.0.0.1:8000"):
    with Client(url, token=os.environ.get("FLOWTIME_TOKEN")) as flowtime:
        pool = flowtime.pool("example")
        pool.configure(retry_delay=1)  # This creates the pool. Its tasks are short, so retry soon.
        for machine, speed in SPEEDS.items():
            pool.put_machine(machine, speed=speed)
        machines = {machine: ThreadPoolExecutor(1) for machine in SPEEDS}  # first in, first out
        workflow = pool.submit(TASKS.values()).id

        reports, events, unreported = SimpleQueue(), [], 0
        while True:
            reply = pool.assign(events, workflow=workflow)
            for assignment in reply.assignments:
                print(f"{assignment.task} -> {assignment.machine}")
                machines[assignment.machine].submit(run, assignment, reports)
                unreported += 1
            if not unreported and not reply.waiting:
                break
            try:
                events = [reports.get(timeout=1)]
            except Empty:
                events = []  # a backoff may be over, or a task overdue
            unreported -= len(events)
        print(pool.workflow(workflow).state)


if __name__ == "__main__":
    main(*sys.argv[1:])
