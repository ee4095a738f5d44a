"""How long each type of task takes, and by how much its given runtimes are wrong.

A task with no runtime is estimated from its ancestors' signal, if that has predicted its type's
runs, and is otherwise given its type's recent mean. A given runtime stays exactly as it is until
several runs of its type in a row are clearly off, and again from the first run that agrees with it.
"""

from functools import lru_cache
from math import ceil
from statistics import fmean, median_low

from msgspec import Struct
from msgspec.structs import replace

from flowtime_core.learning.evidence import (
    CLEARLY_OFF,
    LIFETIME,
    RUNS_NEEDED,
    contradicts,
    followed,
    is_off,
)
from flowtime_core.learning.trend import History
from flowtime_core.records.attempt import RuntimeSource
from flowtime_core.records.settings import DEFAULT_RUNTIME
from flowtime_core.records.stored import Stored
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.journal import Journal

MAX_TYPES = 10_000
NO_TYPE = ""  # tasks with no type are compared with each other, but their runtimes stay as given
MAX_KINDS_LEARNT = 8  # for each type
ERROR_MEMORY = 64
RUNS_KEPT = 24

_RUNS_FOR_A_KIND = 3
_MACHINES_COMPARED = 16
_OUTLIER = 10.0
_SLOPE_MEMORY = 0.998
_SLOPE_RIDGE = 1.0

Runs = tuple[float, ...]  # the latest, in seconds at speed 1


class LastRun(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A type's latest run on one machine."""

    machine: str
    ratio: float  # of its time to its estimate, at the speed that the machine was planned at
    ended_at: float


class TypeRecord(Struct, frozen=True, gc=False, array_like=True, forbid_unknown_fields=True):
    runs: Runs = ()
    by_kind: dict[str, Runs] = {}
    ratios: tuple[float, ...] = ()  # of the latest runs to their given runtimes, while they are off
    by_machine: tuple[LastRun, ...] = ()  # kept only while some machine's runs are off
    factor: float = 1.0  # by which given runtimes are corrected
    compare_with: str | None = None  # the type's next task should run on any machine but this one
    history: History = History()
    misses: tuple[float, ...] = ()  # of the latest runs to given estimates, unless all were on time

    def after_miss(self, ratio: float) -> "TypeRecord":
        misses = _with(self.misses, ratio)
        return replace(self, misses=() if misses.count(1.0) == len(misses) else misses)

    def after_given_run(self, ratio: float) -> "TypeRecord":
        """Take a run that lasted `ratio` times its given runtime."""
        if contradicts(ratio, self.factor) or (self.factor == 1 and not is_off(ratio)):
            misses = self.misses if self.factor == 1 else ()
            return replace(self, ratios=(), factor=1.0, misses=misses)
        ratios = (*self.ratios, ratio)[-RUNS_NEEDED:]
        is_clear = len(ratios) == RUNS_NEEDED and (
            min(ratios) > CLEARLY_OFF or max(ratios) < 1 / CLEARLY_OFF
        )
        factor = followed(self.factor, ratios) if is_clear or self.factor != 1 else 1.0
        misses = self.misses if (factor == 1) == (self.factor == 1) else ()
        return replace(self, ratios=ratios, factor=factor, misses=misses)

    def after_run_on(self, run: LastRun, is_odd: bool) -> "TypeRecord":
        """`is_odd` says that the run was off at its machine's declared speed."""
        others = [
            one
            for one in self.by_machine
            if one.machine != run.machine and run.ended_at - one.ended_at <= LIFETIME
        ]
        runs = (*others, run)[-_MACHINES_COMPARED:]
        is_needed = is_odd or self.factor != 1 or any(is_off(one.ratio) for one in runs)
        return replace(self, by_machine=runs if is_needed else ())

    def ratio_elsewhere(self, machine: str, since: float) -> float | None:
        """The usual ratio on the other machines that have finished such a task since then."""
        ratios = [r.ratio for r in self.by_machine if r.machine != machine and r.ended_at > since]
        return median_low(ratios) if ratios else None


_UNSEEN = TypeRecord()


class RuntimeBook(Stored):
    runs: Runs = ()
    types: dict[str, TypeRecord] = {}
    error: float = 0.0  # a fading mean of how far runs were from their estimates, from 0 to 1
    workflow_work: dict[str, Runs] = {}  # by the workflows' type
    signal_sums: tuple[float, float] = (0.0, 0.0)  # fading: of signal squared, and times surprise
    default: float = DEFAULT_RUNTIME  # the pool's `default_runtime`

    @property
    def tail_slope(self) -> float:
        """How far a surprise follows its signal over all types, and so how far a tail should."""
        squares, products = self.signal_sums
        return min(max(products / (squares + _SLOPE_RIDGE), 0.0), 1.0)

    def of(self, task_type: str | None) -> TypeRecord:
        return _UNSEEN if task_type is None else self.types.get(task_type, _UNSEEN)

    def estimate(
        self, task_type: str | None, given: float | None = None, signal: float | None = None
    ) -> tuple[float, RuntimeSource]:
        record = _UNSEEN if task_type is None else self.types.get(task_type, _UNSEEN)
        if given is not None:
            return (given, "given") if record.factor == 1 else (given * record.factor, "corrected")
        if signal is not None and record.history.trend.slope:
            return record.history.trend.estimate(signal), "ancestors"
        if record.runs:
            return typical(record.runs), "type_mean"
        return (typical(self.runs), "pool_mean") if self.runs else (self.default, "default")

    def estimates(self, spec: WorkflowSpec) -> tuple[float, ...] | None:
        """Estimate each of the workflow's tasks. Gives None if all are as given."""
        given = spec.nominal_runtimes
        if None not in given and all(self.of(name).factor == 1 for name in set(spec.types)):
            return None
        pairs = list(zip(spec.types, given, strict=True))
        known = {pair: self.estimate(*pair)[0] for pair in set(pairs)}
        return tuple(map(known.__getitem__, pairs))

    def by_kind(self, task_type: str | None) -> dict[str, float]:
        """The type's runtime at speed 1 on each kind of machine that has run it often enough."""
        known = self.of(task_type).by_kind.items()
        return {kind: typical(runs) for kind, runs in known if len(runs) >= _RUNS_FOR_A_KIND}

    def expected_work(self, workflow_type: str | None) -> float:
        runs = self.workflow_work.get(workflow_type or "")
        return typical(runs) if runs else 0.0

    def learn_run(
        self,
        task_type: str | None,
        kind: str | None,
        run: float,
        undo: Journal,
        history: History | None = None,
    ) -> None:
        undo.add((setattr, self, "runs", self.runs))
        self.runs = _with(self.runs, run)
        if task_type is None:
            return
        old = self.types.get(task_type, _UNSEEN)
        if old is _UNSEEN and len(self.types) >= MAX_TYPES:
            commonest = sorted(self.types.items(), key=lambda item: (-len(item[1].runs), item[0]))
            undo.set(self, "types", dict(commonest[: MAX_TYPES // 2]))
        by_kind = old.by_kind
        if kind is not None:
            by_kind = by_kind | {kind: _with(by_kind.get(kind, ()), run)}
            if len(by_kind) > MAX_KINDS_LEARNT:
                del by_kind[min(old.by_kind, key=lambda name: (len(by_kind[name]), name))]
        runs = _with(old.runs, run)
        new = replace(old, runs=runs, by_kind=by_kind, history=history or old.history)
        undo.put(self.types, task_type, new)

    def learn_tail_slope(self, signal: float, surprise: float, undo: Journal) -> None:
        squares, products = self.signal_sums
        sums = _SLOPE_MEMORY * squares + signal**2, _SLOPE_MEMORY * products + signal * surprise
        undo.set(self, "signal_sums", sums)

    def learn_error(self, estimate: float, run: float, undo: Journal) -> None:
        if longer := run if run > estimate else estimate:
            undo.add((setattr, self, "error", self.error))
            self.error += (abs(run - estimate) / longer - self.error) / ERROR_MEMORY

    def learn_workflow(self, workflow_type: str, work: float, undo: Journal) -> None:
        known = self.workflow_work
        if workflow_type not in known and len(known) >= MAX_TYPES:
            undo.pop(known, min(known, key=lambda name: (len(known[name]), name)))
        undo.put(known, workflow_type, _with(known.get(workflow_type, ()), work))


@lru_cache(maxsize=256)  # The core and the planner each ask several times between two runs.
def typical(runs: Runs) -> float:
    """The mean, without the few runs that are many times longer than all the rest."""
    ordered = sorted(runs)
    usual = ordered[max(0, len(runs) - 1 - ceil(len(runs) / 10))]
    ceiling = usual * (_OUTLIER if len(runs) > 2 else _OUTLIER**3)
    return fmean(runs if ordered[-1] <= ceiling else [run for run in runs if run <= ceiling])


def _with(runs: Runs, run: float) -> Runs:
    return runs[1 - RUNS_KEPT :] + (run,)  # noqa: RUF005  (twice as fast as unpacking)
