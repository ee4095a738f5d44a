"""Reading a Nextflow trace of one size and of ten times that size, in CPU time."""

import argparse
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

from benchmarks.common.checks import Checks
from flowtime_formats.history.files import read_history

checks = Checks("speed.history")

STEPS = 10
HEADER = "task_id\tname\tstatus\tcpus\tmemory\tsubmit\tduration\trealtime\t%cpu\tpeak_rss\n"
# With no tags, a task follows all that had ended before it, which makes the most edges.
TAGS = {"tagged": "S{}", "untagged": "{}"}


def trace(tasks: int, tag: str) -> str:
    """Samples start five seconds apart, and each goes through the same steps."""
    rng, lines = Random(1), [HEADER]
    for sample in range(tasks // STEPS):
        at = datetime(2026, 3, 2) + timedelta(seconds=5 * sample)
        for step in range(STEPS):
            seconds = round(rng.uniform(5, 59), 1)
            lines.append(
                f"{len(lines)}\tSTEP{step} ({tag.format(sample)})\tCOMPLETED\t4\t8 GB\t"
                f"{at.isoformat(' ', 'milliseconds')}\t{seconds}s\t{seconds - 1:.1f}s\t"
                f"{rng.uniform(50, 400):.1f}%\t{rng.uniform(1, 900):.1f} MB\n"
            )
            at += timedelta(seconds=seconds + 0.2)
    return "".join(lines)


def reading_seconds(tasks: int, tag: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "trace.txt")).write_text(trace(tasks, tag))
        start = time.process_time()
        [(_, workflow)] = read_history([path]).trace
        seconds = time.process_time() - start
    checks.require(len(workflow.tasks) - len(workflow.noops) == tasks, "tasks were lost")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=25_000)
    tasks, worst = checks.parse(parser).tasks, 0.0
    print(f"{'trace':<12}{'seconds':>9}{'at 10x':>9}{'growth':>8}")
    for name, tag in TAGS.items():
        small, large = reading_seconds(tasks, tag), reading_seconds(10 * tasks, tag)
        worst = max(worst, large / small)
        print(f"{name:<12}{small:9.2f}{large:9.2f}{large / small:8.1f}", flush=True)
    checks.hold("worst growth at ten times the size", worst)
    checks.finish()


if __name__ == "__main__":
    main()
