"""Formats what fleets of several sizes gave, as text, JSON or curves."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from flowtime_cli.compare_report import aligned, seconds
from flowtime_cli.printing import CAUSES, counted, duration, money
from flowtime_core.errors import plain
from flowtime_model.compare.capacity import MATCHED, Capacity
from flowtime_model.compare.cases import roster_of
from flowtime_model.compare.comparison import Standing, gap_between

if TYPE_CHECKING:
    from flowtime_simulator.fleet_plots import FleetCurves

_Table = list[list[str]]

NAMES = {
    "kube": "kube",
    "best_rule": "Best rule",
    "flowtime": "Flowtime",
    "best_rule_sized": "Best rule with sizing",
    "flowtime_sized": "Flowtime with sizing",
}
_UNFINISHED = "!"
_HEADINGS = NAMES | {"best_rule_sized": "Rule+sizing", "flowtime_sized": "Flowtime+sizing"}
_FIGURES = ("mean_flowtime", "p95_flowtime", "makespan", "cost", "bill", "kills", "unfinished")


def verdict(found: Capacity) -> str:
    """Say in one sentence how few machines match `kube` on the whole fleet."""
    whole = "the 1 machine" if found.whole == 1 else f"all {found.whole:,} machines"
    if not found.target.finished:
        return f"No workflow finished under kube on {whole}, so there is nothing to match."
    kube, alone, sized = map(found.fewest, MATCHED)
    too_many = f"more than {max(found.trials):,}"
    needs = counted(alone, "machine") if alone else f"{too_many} machines"
    if found.can_size:
        with_sizing = f"{sized:,}" if sized else too_many
        needs += " with or without sizing" if sized == alone else f", or {with_sizing} with sizing"
    also = f", and kube itself needs only {kube:,}" if kube and kube < found.whole else ""
    mean = duration(found.target.mean_flowtime)
    return f"To match kube's mean flowtime on {whole} ({mean}), Flowtime needs {needs}{also}."


def as_json(found: Capacity) -> dict[str, object]:
    return {
        "name": found.case.name,
        "workflows": len(found.target.flowtimes),
        "machines": found.whole,
        "can_size": found.can_size,
        "fleets": [_fleet_as_json(found, size) for size in found.trials],
        "fewest_machines": {line: found.fewest(line) for line in MATCHED},
        "notes": [*notes(found), *found.case.notes],
        "verdict": verdict(found),
    }


def as_text(found: Capacity) -> str:
    means, bills = tables_of(found, seconds)
    left, right = aligned(means), aligned([row[1:] for row in bills], left=0)
    width = max(map(len, left))
    rows = zip(["Mean flowtime in seconds", *left], [bill_name(found), *right], strict=True)
    return "\n".join(
        [
            f"{found.case.name}: {counted(len(found.target.flowtimes), 'workflow')}, simulated",
            *(f"{mean:{width}}  |  {bill}" for mean, bill in rows),
            *map(plain, [*notes(found), *found.case.notes]),
            "",
            verdict(found),
        ]
    )


def tables_of(found: Capacity, time: Callable[[float], str]) -> tuple[_Table, _Table]:
    """Give the mean flowtimes and the bills, each with a row for each fleet."""
    lines, billed = shown_lines(found), billed_lines(found)
    means = [["Machines", *map(_HEADINGS.__getitem__, lines), "Lower bound"]]
    bills = [["Machines", *map(_HEADINGS.__getitem__, billed)]]
    for size, trial in found.trials.items():
        label = f"{size:,}{' (all)' * (size == found.whole)}"
        results = (trial.lines[line].overall for line in lines)
        cells = (_UNFINISHED * bool(one.unfinished) + time(one.mean_flowtime) for one in results)
        means.append([label, *cells, time(trial.lower_bound)])
        bills.append([label, *(money(_bill(found, size, line)) for line in billed)])
    return means, bills


def curves_of(found: Capacity) -> "FleetCurves":
    from flowtime_simulator.fleet_plots import FleetCurves

    def means(line: str) -> list[float]:
        """A mean that leaves out more workflows than the target does would look too good."""
        most = len(found.target.finished)
        results = (trial.lines[line].overall for trial in found.trials.values())
        return [one.mean_flowtime if len(one.finished) >= most else math.nan for one in results]

    billed = billed_lines(found)
    return FleetCurves(
        sizes=list(found.trials),
        whole=found.whole,
        names=NAMES,
        flowtimes={line: means(line) for line in shown_lines(found)},
        lower_bounds=[trial.lower_bound for trial in found.trials.values()],
        bills={line: [_bill(found, size, line) for size in found.trials] for line in billed},
        bill_name=bill_name(found),
        fewest={line: size for line in billed if (size := found.fewest(line))},
    )


def notes(found: Capacity) -> Iterator[str]:
    standings = [one for trial in found.trials.values() for one in trial.lines.values()]
    yield (
        "Flowtime is the shipped actor. Machines are billed, busy or idle, until the last finish."
    )
    if any(roster_of(one).changes for one in found.case.scenarios):
        yield "The real machines came and went. These stay up, and the whole is their peak."
    if (size := found.fewest("flowtime")) and (found.fewest("kube") or 0) > size:
        kube = found.trials[size].lines["kube"]
        if gap := gap_between(found.case, kube, found.trials[found.whole].lines["kube"]):
            yield f"On {counted(size, 'machine')}, kube's own mean changes by {gap.share:+.1%}."
    for name in sorted({name for one in standings for name in one.stand_ins}):
        yield f"The rule {name} made some decisions in the actor's place."
    if not found.can_size:
        yield (
            "Sizing would change nothing: it needs machines with capacities, "
            "and tasks with a type, a request and their real use."
        )
    if found.fleets.is_mixed:
        yield "Each fleet keeps the mix of the whole as nearly as it can."
    if found.fleets.least > 1:
        yield f"It takes {found.fleets.least:,} machines to have one for every kind of task."
    for cause in sorted({cause for one in standings for cause in one.overall.unfinished}):
        yield f"{_UNFINISHED} marks a mean that leaves out unfinished workflows ({CAUSES[cause]})."


def shown_lines(found: Capacity) -> list[str]:
    return [line for line in NAMES if found.can_size or not line.endswith("_sized")]


def billed_lines(found: Capacity) -> list[str]:
    return [line for line in shown_lines(found) if line in MATCHED]


def bill_name(found: Capacity) -> str:
    return "Bill" if found.case.has_prices else "Bill in machine-hours"


def _bill(found: Capacity, size: int, line: str) -> float:
    result = found.trials[size].lines[line].overall
    return (result.bill or 0.0) if found.case.has_prices else size * result.makespan / 3600


def _fleet_as_json(found: Capacity, size: int) -> dict[str, object]:
    trial, ids = found.trials[size], [machine.id for machine in found.fleets.of_size(size)]

    def figures(standing: Standing) -> dict[str, object]:
        summary = standing.overall.summary()
        return {
            "policy": standing.contender.name,
            **{name: summary[name] for name in _FIGURES},
            "machine_hours": size * standing.overall.makespan / 3600,
            "stand_ins": standing.stand_ins,
        }

    bound = None if math.isnan(trial.lower_bound) else trial.lower_bound
    lines = {line: figures(standing) for line, standing in trial.lines.items()}
    return {"machines": size, "ids": ids, "lower_bound": bound, **lines}
