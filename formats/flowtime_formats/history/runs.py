"""One past run of a workflow, as every history reader gives it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.task import TaskSpec, check_task
from flowtime_core.records.workflow_spec import WorkflowSpec, places_of
from flowtime_formats.workflows.result import WorkflowFile

MAX_RUN_TASKS = 1_000_000

# What was assumed in reading, as sentences with a place for a count. Several runs' notes add up.
Notes = Counter[str]

FAILED = "Failed or aborted attempts, which took real time that the replay does not repeat: {:,}."
_ROOM_FOR_A_NUMBER = 10


class NoRunError(InvalidInputError):
    """The record is sound, but holds nothing to replay."""

    code = "empty_workflow"


class Run(NamedTuple):
    format: str
    spec: WorkflowSpec
    began: float  # Unix time
    flowtime: float
    notes: Notes

    def as_file(self) -> WorkflowFile:
        return WorkflowFile(self.spec, self.format, sentences(self.notes))


def sentences(notes: Notes) -> list[str]:
    return [note.format(count) for note, count in notes.items() if count]


def with_parents(tasks: Sequence[TaskSpec], parents: Sequence[Sequence[int]]) -> list[TaskSpec]:
    """Give the tasks distinct ids, and the parents that are at these places."""
    ids = _distinct_ids(task.id for task in tasks)
    return [
        replace(task, id=id, parents=[ids[place] for place in places])
        for task, id, places in zip(tasks, ids, parents, strict=True)
    ]


def _distinct_ids(names: Iterable[str]) -> list[str]:
    """Make ids of names, which may be too long or occur twice. A repeat gets a number."""
    seen: Counter[str] = Counter()
    ids = []
    for name in names:
        id = stem = name[: limits.MAX_TEXT_LENGTH - _ROOM_FOR_A_NUMBER]
        while id in seen:
            seen[stem] += 1
            id = f"{stem} #{seen[stem]}"
        seen[id] += 1
        ids.append(id)
    return ids


def build_run(
    format_name: str,
    tasks: Sequence[TaskSpec],
    began: float,
    flowtime: float,
    notes: Mapping[str, int],
) -> Run:
    """Check the tasks, whose edges follow time and so make no cycle.

    A run may have more tasks than a pool accepts, since it is only simulated.
    """
    places = places_of(tasks)
    spec = WorkflowSpec(tuple(check_task(task, places) for task in tasks))
    # Rounded times, or two machines' clocks, can make a chain look longer than the whole run.
    flowtime = max(flowtime, spec.shape.critical_path)
    return Run(format_name, spec, began, flowtime, +Counter(notes))
