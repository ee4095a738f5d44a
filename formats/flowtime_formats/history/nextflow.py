"""Nextflow's trace file: a row for each attempt of one run, with no edges."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.use import cores_and_bytes
from flowtime_formats.history import nextflow_values as values
from flowtime_formats.history.edges import Edges
from flowtime_formats.history.nextflow_rows import STATUSES, Columns, read_columns
from flowtime_formats.history.runs import FAILED, NoRunError, Notes, Run, build_run
from flowtime_formats.history.samples import connect_samples
from flowtime_formats.spreadsheets.tables import Cell, Header

FORMAT = "nextflow-trace"

_TIMES = ("submit", "start", "complete", "duration", "realtime")
_SIZES = ("cpus", "memory", "%cpu", "peak_rss")
_READ = ("hash", "name", "process", "tag", "status", "exit", *_TIMES, *_SIZES)
# What is needed, and the sets of fields that give it. The first is the one to recommend.
_NEEDED = {
    "what each task is": (["name"], ["process"]),
    "which tasks finished": (["status"], ["exit"]),
    "how long each task ran": (["realtime"], ["start", "complete"]),
    "when each task ran": (["submit"], ["start"], ["complete"]),
}
_SETTING = "to trace.fields in nextflow.config"
_SHORTEST_PAUSE = 300.0
_GIB = 2**30

_INFERRED = (
    "Nextflow records no edges, so they are inferred from tags and times. A task follows every "
    "task of its sample that had ended when it was submitted, and every shared step."
)
_NO_SAMPLE = "Tasks of no known sample, which follow all that had ended before them: {:,}."
_CACHED = "Cached tasks, which count with the times of the run that computed them: {:,}."
_PAUSED = "Minutes before a resume in which nothing ran, which are not counted as observed: {:,}."
_NO_RUNTIME = "Tasks with no realtime, which take their duration, or else no time: {:,}."
_NO_TIME = "Tasks with no time of their own, which count as submitted with the row above: {:,}."
_AS_USED = "Tasks with no known cpus, which hold the whole cores and GiB that they used: {:,}."
_NO_END = (
    "The trace does not say how long tasks were queued, so a run may have taken longer than "
    f"observed. Add submit and duration {_SETTING}."
)


class Row(NamedTuple):
    """One attempt. Its times are Unix times."""

    submitted: float
    ended: float
    rounding: float  # how much earlier it may have ended
    status: str
    hash: str
    tag: str
    task: TaskSpec

    @property
    def is_finished(self) -> bool:
        return self.status in ("COMPLETED", "CACHED")

    @property
    def key(self) -> tuple[str, str, float, float]:
        """What is the same when a later trace lists this task as cached."""
        return self.hash, self.task.id, self.submitted, self.ended


class Rows(NamedTuple):
    rows: list[Row]
    notes: Notes

    @property
    def order(self) -> tuple[float, int]:
        """A trace that resumes another sorts after it."""
        return max(row.ended for row in self.rows), sum(r.status == "CACHED" for r in self.rows)


class Counted:
    """The tasks of the traces so far, so that none counts twice."""

    def __init__(self) -> None:
        self._keys: set[tuple[str, str, float, float]] = set()

    def rest_of(self, trace: Rows) -> Rows:
        """Leave out the cached tasks that an earlier trace has."""
        if all(row.key in self._keys for row in trace.rows if row.is_finished):
            raise NoRunError("each of its finished tasks is in another trace")
        rows = [row for row in trace.rows if row.status != "CACHED" or row.key not in self._keys]
        self._keys.update(row.key for row in rows)
        return Rows(rows, trace.notes)


def read_rows(text: str, header: Header) -> Rows:
    for what, choices in _NEEDED.items():
        if not any(set(fields) <= set(header.row) for fields in choices):
            raise InvalidInputError(
                f"the trace does not say {what}; add {choices[0][0]} {_SETTING}"
            )
    columns = read_columns(text, header, _READ)
    statuses = _statuses(columns)
    if not {"COMPLETED", "CACHED"}.intersection(statuses):
        counts = ", ".join(f"{count:,} {status}" for status, count in Counter(statuses).items())
        raise NoRunError(
            "the trace has no finished task: no row is COMPLETED or CACHED "
            f"({counts or 'there is only the header'})"
        )
    notes = Counter({_INFERRED: 1}) + _missing_fields(columns)
    if not text.endswith(("\n", "\r")) and header.row[-1] in (*_TIMES, *_SIZES):
        notes[f"The last line has no line break, so its {header.row[-1]} may be cut short."] = 1
    blank = [""] * len(statuses)
    every = zip(
        _times(columns, statuses, notes),
        statuses,
        columns.texts.get("hash", blank),
        _names(columns),
        _sizes(columns),
        strict=True,
    )
    rows = []
    for times, status, hash, (name, process, tag), (asked, used) in every:
        task = TaskSpec(name, times[3], process, resources=asked, used=used)
        rows.append(Row(*times[:3], status, hash, tag, task))
    return Rows(rows, notes)


def holding_use(trace: Rows, fleet: Sequence[MachineSpec]) -> Rows:
    """Let tasks with no known `cpus` hold what they used, up to the fleet's largest machine.

    Nextflow's default fields have no requests. At one core each, a replay would put a dozen
    aligners on a machine that really had room for one, and call most of the fleet needless.
    """
    sizes = (cores_and_bytes(one.capacity or ()) for one in fleet if not one.taints)
    most_cores, most_bytes = max(sizes, default=(0.0, 0.0))

    def holding(row: Row) -> Row:
        asked, used = row.task.resources or {}, row.task.used or {}
        if "cpu" in asked or not most_cores:
            return row
        held = {"cpu": min(max(1, round(used.get("cpu", 0))), most_cores)}
        memory = min(round(used.get("memory", 0) / _GIB) * _GIB, most_bytes)
        if memory and "memory" not in asked:
            held["memory"] = memory
        # Nobody requested these amounts, so there is no waste in them to measure or to size away.
        used = {name: amount for name, amount in used.items() if name in asked}
        return row._replace(task=replace(row.task, resources={**held, **asked}, used=used))

    rows = list(map(holding, trace.rows))
    count = sum(
        new is not old and new.is_finished for new, old in zip(rows, trace.rows, strict=True)
    )
    return Rows(rows, trace.notes + Counter({_AS_USED: count}))


def run_of(trace: Rows) -> Run:
    rows, notes = trace
    done = sorted((row for row in rows if row.is_finished), key=lambda row: row[:2])
    edges = Edges([row.submitted for row in done], (row.ended - row.rounding for row in done))
    unknown = connect_samples(edges, [row.task.type or "" for row in done], [r.tag for r in done])
    ended = max(row.ended for row in done)
    began, paused = min(row.submitted for row in rows), _paused(rows, ended)
    counts = {
        _NO_SAMPLE: unknown,
        FAILED: len(rows) - len(done),
        _CACHED: sum(row.status == "CACHED" for row in done),
        _PAUSED: round(paused / 60),
    }
    tasks = edges.joined([row.task for row in done])
    return build_run(FORMAT, tasks, began, ended - began - paused, {**notes, **counts})


def _paused(rows: Sequence[Row], last_end: float) -> float:
    """Add up the waits for a person to resume the run, which no scheduler would have saved."""
    cached_until = max((row.ended for row in rows if row.status == "CACHED"), default=0.0)
    spans = sorted((row.submitted, row.ended) for row in rows) if cached_until else []
    paused, busy_until = 0.0, spans[0][0] if spans else 0.0
    for submitted, ended in spans:
        if busy_until > cached_until or submitted > last_end:
            break
        if submitted - busy_until > _SHORTEST_PAUSE:
            paused += submitted - busy_until
        busy_until = max(busy_until, ended)
    return paused


def _missing_fields(columns: Columns) -> Notes:
    notes: Notes = Counter()
    for what, fields in (("asked for", _SIZES[:2]), ("used", _SIZES[2:])):
        if missing := " and ".join(field for field in fields if field not in columns.texts):
            notes[f"The trace does not say what tasks {what}. Add {missing} {_SETTING}."] = 1
    has = columns.texts.keys()
    notes[_NO_END] = not ("duration" in has or {"submit", "complete"} <= has)
    return notes


def _statuses(columns: Columns) -> list[str]:
    if "status" not in columns.texts:
        return ["COMPLETED" if code == "0" else "FAILED" for code in columns.texts["exit"]]
    statuses = [text.upper() for text in columns.texts["status"]]
    for line, status in zip(columns.lines, statuses, strict=True):
        if status not in STATUSES:
            raise Cell(line, "status", status).error(f"is not one of {', '.join(STATUSES)}")
    return statuses


def _names(columns: Columns) -> Iterable[tuple[str, str, str]]:
    """Give each row's name, process and tag. A name is like `PROCESS (tag)`."""
    blank = [""] * len(columns.lines)
    given = (columns.texts.get(field, blank) for field in ("name", "process", "tag"))
    for line, *texts in zip(columns.lines, *given, strict=True):
        name, process, tag = ("" if text == "-" else text.replace("\xa0", " ") for text in texts)
        if not (name or process):
            raise InvalidInputError(f"line {line}: the task has neither a name nor a process")
        before, _, within = name.removesuffix(")").partition(" (")
        # A process with no tag numbers its tasks, in an order that says nothing of samples.
        tag = tag or ("" if within.isdecimal() else within)
        name = name or (f"{process} ({tag})" if tag else process)
        yield name, (process or before)[: limits.MAX_TEXT_LENGTH], tag


def _sizes(columns: Columns) -> Iterable[tuple[dict[str, float], dict[str, float]]]:
    """Give what each row asked for, and what it used."""
    units = (values.COUNT, values.BYTES, values.CORES, values.BYTES)
    sizes = [values.amounts(columns, *pair) for pair in zip(_SIZES, units, strict=True)]
    has_lost_sign = any(sizes[2]) and not values.is_readable(columns, "%cpu")
    if has_lost_sign and values.is_readable(columns, "peak_rss"):
        raise InvalidInputError(
            "%cpu has no percent signs, though other values have units, so it may be a share or a "
            "percentage; give the file as Nextflow wrote it"
        )
    for cpus, memory, cores, peak in zip(*sizes, strict=True):
        asked = {name: n for name, n in (("cpu", cpus), ("memory", memory)) if n}
        # A peak of 0 means that the task ended before it was measured.
        used = {name: n for name, n in (("cpu", cores), ("memory", peak or None)) if n is not None}
        yield asked, used


def _times(
    columns: Columns, statuses: Sequence[str], notes: Notes
) -> list[tuple[float, float, float, float]]:
    """Give each row's submission, end, rounding and runtime, from whichever fields it has."""
    instants = [values.instants(columns, field) for field in _TIMES[:3]]
    lengths = [values.amounts(columns, field, values.SECONDS) for field in _TIMES[3:]]
    known = next((time for row in zip(*instants, strict=True) for time in row if time), None)
    if known is None:
        raise InvalidInputError(f"no row says when its task ran; add submit {_SETTING}")
    is_rounded = any(values.is_readable(columns, field) for field in _TIMES[3:])
    times = []
    for status, submit, start, complete, duration, realtime in zip(
        statuses, *instants, *lengths, strict=True
    ):
        is_finished = status in ("COMPLETED", "CACHED")
        if realtime is None and start and complete:
            realtime = max(0.0, complete - start)
        elif realtime is None:
            notes[_NO_RUNTIME] += is_finished
            realtime = duration or 0.0
        if not submit and complete and duration is not None:
            submitted = complete - duration
        elif not (submitted := submit or start or (complete and complete - realtime)):
            notes[_NO_TIME] += is_finished
            submitted = known
        if submit and duration is not None:
            ended = complete or submit + duration
        else:
            ended = complete or (start or submitted) + realtime
        # A readable length is rounded to a tenth of a second, and from a minute to a second.
        is_exact = (submit and complete) or not is_rounded
        rounding = 0.001 if is_exact else 0.5 if ended - submitted > 59.9 else 0.05
        known = submitted
        times.append((submitted, max(ended, submitted), rounding + 0.001, realtime))
    return times
