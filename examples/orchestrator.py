"""A whole orchestrator: two "machines" that are threads, and one workflow.

Start `flowtime serve`, then: python examples/orchestrator.py [URL]
"""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from flowtime_client import Adapter, Client, Runner, TaskSpec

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


class Threads(Adapter):
    def __init__(self):
        self.machines = {name: ThreadPoolExecutor(1) for name in SPEEDS}  # first in, first out
        self.stop_signals = {}

    def start(self, attempt):
        print(f"{attempt.assignment.task} -> {attempt.assignment.machine}")
        self.stop_signals[attempt.id] = signal = threading.Event()
        self.machines[attempt.assignment.machine].submit(work, attempt, signal)

    def stop(self, attempt):
        self.stop_signals[attempt.id].set()  # `work` reports once it has stopped

    def ended(self, attempt, outcome):
        del self.stop_signals[attempt.id]


def work(attempt, stop_signal):
    attempt.report("started")
    try:
        seconds = TASKS[attempt.assignment.task].runtime / SPEEDS[attempt.assignment.machine]
        was_stopped = stop_signal.wait(seconds)  # the real work goes here
    except Exception:
        attempt.report("failed")
    else:
        attempt.report("lost" if was_stopped else "finished")


def main(url=None):  # With none, the client reads FLOWTIME_URL, or uses port 8000.
    with Client(url, token=os.environ.get("FLOWTIME_TOKEN")) as flowtime:
        pool = flowtime.pool("example")
        pool.configure(retry_delay=1)  # This creates the pool. Its tasks are short, so retry soon.
        for machine, speed in SPEEDS.items():
            pool.put_machine(machine, speed=speed)
        workflow = pool.submit(TASKS.values()).id
        Runner(pool, Threads(), workflow=workflow).run()
        print(pool.workflow(workflow).state)


if __name__ == "__main__":
    main(*sys.argv[1:])
