"""Flexible job shops in Brandimarte's layout, which bring their own machines.

The first line counts the jobs and the machines. Each job then gives its number of operations, and
for each of those the number of machines that can do it, and as many pairs of machine and time.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import WorkflowSpec, build_workflow
from flowtime_formats.documents.bounds import check_value_count, over_limit
from flowtime_formats.documents.text import UnknownFormatError, decode, located, read_bytes, shown

# A third number, the mean number of machines for an operation, says nothing new.
_HEADER = re.compile(r"([0-9]{1,9})\s+([0-9]{1,9})(?:\s+[0-9.,]+)?")
_WHOLE = re.compile(r"[0-9]{1,9}")
_TIME = re.compile(r"[0-9]{1,15}(?:\.[0-9]{1,15})?")

Operation = dict[int, float]  # seconds, by machine


class JobShop(NamedTuple):
    """Each machine is a kind of its own, and both are named after its number in the file."""

    workflows: list[WorkflowSpec]
    machines: list[MachineSpec]


def read_job_shop(data: bytes) -> JobShop:
    """Read a job shop, or raise `UnknownFormatError` if the file does not start like one."""
    text, _ = decode(data)
    lines = _lines(text)
    header = _HEADER.fullmatch(next(lines, (0, ""))[1])
    if not header:
        raise UnknownFormatError("a job shop starts with its numbers of jobs and of machines")
    check_value_count(text, " \t\n\r")
    job_count, machine_count = int(header[1]), int(header[2])
    limits.check_range("the number of jobs", job_count, 1, limits.MAX_TASKS)
    limits.check_range("the number of machines", machine_count, 1, limits.MAX_MACHINES)
    numbers = _Numbers(lines)
    jobs = [numbers.job(number, machine_count) for number in range(1, job_count + 1)]
    if extra := next(lines, None):
        raise InvalidInputError(f"line {extra[0]}: the first line gives only {job_count} jobs")
    used = {machine for job in jobs for operation in job for machine in operation}
    if {0, machine_count} <= used:
        raise InvalidInputError(
            f"{machine_count} machines cannot be numbered both from 0 and up to {machine_count}"
        )
    first = 0 if 0 in used else 1
    names = [f"m{number}" for number in range(first, first + machine_count)]
    return JobShop(
        [_workflow(number, job) for number, job in enumerate(jobs, 1)],
        [MachineSpec(name, 1.0, kind=name) for name in names],
    )


def read_job_shop_file(path: Path) -> JobShop:
    with located(shown(path)):
        return read_job_shop(read_bytes(path))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if content := line.partition("#")[0].strip():
            yield number, content


class _Numbers:
    """Reads a job shop's numbers. A job may span several lines, and must end at a line's end."""

    def __init__(self, lines: Iterator[tuple[int, str]]) -> None:
        self._lines = lines
        self._line = self._job = self._operations = 0
        self._left: list[str] = []  # of this line, last first

    def job(self, number: int, machine_count: int) -> list[Operation]:
        self._job = number
        count = self._whole("the number of operations", 1, limits.MAX_TASKS)
        self._operations += count
        if self._operations > limits.MAX_TASKS:
            raise over_limit("tasks", limits.MAX_TASKS)
        operations = [self._operation(machine_count) for _ in range(count)]
        if self._left:
            raise self._error(f"there are numbers left after its {count} operations")
        return operations

    def _operation(self, machine_count: int) -> Operation:
        times: Operation = {}
        for _ in range(self._whole("an operation's number of machines", 1, limits.MAX_KINDS)):
            machine, text = self._whole("a machine", 0, machine_count), self._next()
            if not _TIME.fullmatch(text):
                raise self._error(f"the time {quoted(text)} must be a number like 12 or 12.5")
            if times.setdefault(machine, float(text)) != float(text):
                raise self._error(f"an operation has two times on machine {machine}")
        return times

    def _whole(self, what: str, least: int, most: int) -> int:
        text = self._next()
        if not (_WHOLE.fullmatch(text) and least <= int(text) <= most):
            raise self._error(f"{what} is {quoted(text)}, but must be from {least} to {most:,}")
        return int(text)

    def _next(self) -> str:
        if not self._left:
            self._line, content = next(self._lines, (self._line, ""))
            if not content:
                raise InvalidInputError(f"the file ends before job {self._job} does")
            self._left = content.split()[::-1]
        return self._left.pop()

    def _error(self, problem: str) -> InvalidInputError:
        return InvalidInputError(f"line {self._line}, job {self._job}: {problem}")


def _workflow(job: int, operations: list[Operation]) -> WorkflowSpec:
    ids = [f"j{job}-o{number}" for number in range(1, len(operations) + 1)]
    return build_workflow(
        [
            TaskSpec(
                ids[place],
                parents=ids[place - 1 : place] if place else (),
                runtimes={f"m{machine}": seconds for machine, seconds in times.items()},
            )
            for place, times in enumerate(operations)
        ]
    )
