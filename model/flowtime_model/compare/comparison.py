"""Play every case with every policy, and set each against the best rule."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

import numpy as np

from flowtime_core.records.attempt import OBSERVED
from flowtime_model.compare.cases import Case
from flowtime_model.compare.contenders import Contender
from flowtime_model.compare.intervals import Gap, paired_gap, samples_of
from flowtime_model.compare.observed import results_of
from flowtime_planner.tables.rows import Floats
from flowtime_simulator.results import Result


class Standing(NamedTuple):
    contender: Contender
    overall: Result  # the workflows of all traces together, and the traces' mean for the rest
    by_trace: Sequence[Result]
    gap: Gap | None  # to the best rule
    gap_to_observed: Gap | None

    @property
    def stand_ins(self) -> list[str]:
        """The other policies that made decisions in this one's place."""
        own = self.contender.name if self.contender.model is None else "actor"
        return sorted(self.overall.deciders.keys() - {own})


class Comparison(NamedTuple):
    case: Case
    standings: Sequence[Standing]
    best_rule: Contender
    paired_workflows: int  # those that every policy finished
    samples: int  # the traces or batches behind each interval

    @property
    def lower_bound(self) -> float:
        """The bound over the workflows that the best rule finished. Each standing has its own."""
        return next(s.overall.lower_bound for s in self.standings if s.contender == self.best_rule)

    @property
    def observed(self) -> Standing | None:
        return self.standings[-1] if self.case.observed else None


def compare(
    cases: Sequence[Case],
    contenders: Sequence[Contender],
    executor: Executor,
    on_run: Callable[[], object] = lambda: None,
) -> list[Comparison]:
    jobs = [
        (each, scenario) for case in cases for each in contenders for scenario in case.scenarios
    ]
    runs = executor.map(Contender.run, *zip(*jobs, strict=True))

    def next_run() -> Result:
        run = next(runs)
        on_run()
        return run

    return [
        judge(case, contenders, [[next_run() for _ in case.scenarios] for _ in contenders])
        for case in cases
    ]


def judge(
    case: Case, contenders: Sequence[Contender], results: Sequence[Sequence[Result]]
) -> Comparison:
    """Compare the results, which have a row for each contender and a column for each trace."""
    if case.observed:
        contenders = [*contenders, Contender(OBSERVED)]
        results = [*results, results_of(case)]
    paired = _paired_flowtimes(case, results)
    rules = [row for row, contender in enumerate(contenders) if contender.is_rule]
    best = min(rules, key=lambda row: sum(trace.sum() for trace in paired[row]))
    standings = [
        Standing(
            contender,
            _together(results[row]),
            results[row],
            None if row == best else paired_gap(paired[row], paired[best]),
            paired_gap(paired[row], paired[-1])
            if case.observed and not contender.is_measured
            else None,
        )
        for row, contender in enumerate(contenders)
    ]
    workflows, samples = sum(map(len, paired[best])), len(samples_of(paired[best]))
    return Comparison(case, standings, contenders[best], workflows, samples)


def gap_between(case: Case, standing: Standing, baseline: Standing) -> Gap | None:
    return paired_gap(*_paired_flowtimes(case, [standing.by_trace, baseline.by_trace]))


def _paired_flowtimes(case: Case, results: Sequence[Sequence[Result]]) -> list[list[Floats]]:
    """Flowtimes, in order of arrival, of the workflows that finished under every policy.

    Otherwise a policy would gain by failing a long workflow.
    """
    traces = []
    for column, scenario in enumerate(case.scenarios):
        by_arrival = np.argsort([at for at, _ in scenario.trace], kind="stable")
        table = np.array([row[column].flowtimes for row in results], float)[:, by_arrival]
        traces.append(table[:, np.isfinite(table).all(axis=0)])
    return [[table[row] for table in traces] for row in range(len(results))]


def _together(results: Sequence[Result]) -> Result:
    sizes = [len(result.flowtimes) for result in results]
    starts = accumulate(sizes, initial=0)
    bounds = [result.lower_bound for result in results for _ in result.finished]
    bills = [result.bill for result in results if result.bill is not None]
    return Result(
        flowtimes=[flowtime for result in results for flowtime in result.flowtimes],
        makespan=fmean(result.makespan for result in results),
        lower_bound=fmean(bounds) if bounds else float("nan"),
        deciders=sum((Counter(result.deciders) for result in results), Counter[str]()),
        seconds=sum(result.seconds for result in results),
        cost=fmean(result.cost for result in results),
        bill=fmean(bills) if len(bills) == len(results) else None,
        kills=sum(result.kills for result in results),
        causes={
            start + place: cause
            for start, result in zip(starts, results, strict=False)
            for place, cause in result.causes.items()
        },
    )
