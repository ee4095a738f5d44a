"""Formats a comparison as text or JSON. Neither has a wall time, so equal runs print alike."""

import math
from collections.abc import Iterator, Sequence

from flowtime_cli.printing import CAUSES, counted, money
from flowtime_core.errors import plain, quoted
from flowtime_model.compare.comparison import Comparison, Standing
from flowtime_model.compare.intervals import CONFIDENCE, MIN_BATCH_SIZE
from flowtime_model.compare.observed import caveats

_TIMES = ("Mean", "Lower bound", "95th", "Worst", "Makespan")
_GAPS = ("Gap to the best rule", "Gap to observed")
_COLUMNS = ("Policy", *_TIMES, "Cost", "Bill", "Unfinished", *_GAPS)
_FLOWTIMES = ("mean_flowtime", "p95_flowtime", "max_flowtime")
_FIGURES = (*_FLOWTIMES, "lower_bound", "makespan", "bill", "kills", "unfinished")
_ON_OBSERVED = (
    "observed is measured. The other rows are simulated, with each graph known on arrival",
    "and no delay in starting a task, so a live pool may gain less.",
)


def as_json(comparison: Comparison) -> dict[str, object]:
    case = comparison.case
    return {
        "name": case.name,
        "dispatch": case.scenarios[0].dispatch,
        "order": case.scenarios[0].order,
        "traces": len(case.scenarios),
        "workflows": _workflows(comparison),
        "load": case.load,
        "lower_bound": None if math.isnan(comparison.lower_bound) else comparison.lower_bound,
        "best_rule": comparison.best_rule.name if comparison.paired_workflows else None,
        "samples": comparison.samples,
        "caveats": list(caveats(case)) if case.observed else [],
        "policies": {each.contender.name: _figures(each) for each in comparison.standings},
    }


def as_text(comparison: Comparison) -> str:
    notes = [*_ON_OBSERVED, *caveats(comparison.case)] if comparison.case.observed else []
    table = aligned(table_of(comparison))
    return "\n".join([_heading(comparison), *table, footnote(comparison), *map(plain, notes)])


def table_of(comparison: Comparison) -> list[Sequence[str]]:
    ranked = sorted(comparison.standings, key=lambda one: one.gap.share if one.gap else 0.0)
    rows = [list(_COLUMNS), *(_row(standing, comparison) for standing in ranked)]
    # A mean is over the workflows that its policy finished, and so is the bound beside it.
    bounds_differ = any(len(one.overall.finished) != comparison.paired_workflows for one in ranked)
    if not bounds_differ:
        rows.append(["lower bound", seconds(comparison.lower_bound), *[""] * 9])
    is_shown = {
        "Lower bound": bounds_differ,
        **dict.fromkeys(("Cost", "Bill"), comparison.case.has_prices),
        "Unfinished": comparison.paired_workflows < _workflows(comparison),
        "Gap to observed": bool(comparison.case.observed),
    }
    columns = [column for column in zip(*rows, strict=True) if is_shown.get(column[0], True)]
    return list(zip(*columns, strict=True))


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Pad the cells. The first `left` columns are text, and the rest are numbers."""
    padded = [
        [(str.ljust if n < left else str.rjust)(cell, max(map(len, column))) for cell in column]
        for n, column in enumerate(zip(*rows, strict=True))
    ]
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]


def warnings_of(comparison: Comparison) -> Iterator[str]:
    place = f"{comparison.case.name}, {comparison.case.scenarios[0].dispatch}"
    if reason := comparison.case.why_not_observed:
        yield f"{comparison.case.name}: there is no row for what was observed: {reason}"
    for standing in comparison.standings:
        for other in standing.stand_ins:
            name = quoted(standing.contender.name)
            yield f"{place}: {quoted(other)} made decisions in place of {name}"
        if kills := standing.overall.kills:
            name = quoted(standing.contender.name)
            yield f"{place}: under {name}, {counted(kills, 'task')} ran out of memory and ran again"
    if left_out := _workflows(comparison) - comparison.paired_workflows:
        yield (
            f"{place}: {left_out:,} of {_workflows(comparison):,} workflows did not finish under "
            "every policy, and are left out of the gaps"
        )
    for standing in comparison.standings:
        for cause, places in standing.overall.unfinished.items():
            yield f"  {standing.contender.name}: {len(places):,} {CAUSES[cause]}"


def _figures(standing: Standing) -> dict[str, object]:
    summary, gap = standing.overall.summary(), standing.gap
    means = [result.mean_flowtime if result.finished else None for result in standing.by_trace]
    return {name: summary[name] for name in _FIGURES} | {
        "cost": None if standing.overall.bill is None else standing.overall.cost,
        "unfinished_by_cause": standing.overall.unfinished,
        "mean_flowtime_by_trace": means,
        "gap": gap and gap.share,
        "margin": gap and gap.margin,
        "measured": standing.contender.is_measured,
        "gap_to_observed": standing.gap_to_observed and standing.gap_to_observed.share,
        "margin_to_observed": standing.gap_to_observed and standing.gap_to_observed.margin,
        "stand_ins": standing.stand_ins,
    }


def _heading(comparison: Comparison) -> str:
    case = comparison.case
    workflows, load = counted(_workflows(comparison), "workflow"), case.load
    return (
        f"{case.name}: {workflows} in {counted(len(case.scenarios), 'trace')}, "
        + ("" if load is None else f"measured load {load:.2f}, ")
        + f"dispatch {case.scenarios[0].dispatch}, order {case.scenarios[0].order}"
    )


def _row(standing: Standing, comparison: Comparison) -> list[str]:
    result = standing.overall
    tail = result.percentile(95), result.percentile(100)
    times = result.mean_flowtime, result.lower_bound, *tail, result.makespan
    is_best = standing.contender is comparison.best_rule and comparison.paired_workflows > 0
    return [
        standing.contender.name + "".join(f" (with {name})" for name in standing.stand_ins),
        *map(seconds, times),
        *(("-", "-") if result.bill is None else (money(result.cost), money(result.bill))),
        f"{len(result.flowtimes) - len(result.finished):,}",
        "best rule" if is_best else str(standing.gap or "-"),
        "measured" if standing.contender.is_measured else str(standing.gap_to_observed or "-"),
    ]


def footnote(comparison: Comparison) -> str:
    if comparison.samples < 2:
        return f"Seconds. An interval needs 2 traces, or {2 * MIN_BATCH_SIZE} finished workflows."
    parts = "traces" if len(comparison.case.scenarios) > 1 else "batches of consecutive workflows"
    return f"Seconds. ± is a paired {CONFIDENCE:.0%} interval, over {comparison.samples} {parts}."


def _workflows(comparison: Comparison) -> int:
    return len(comparison.standings[0].overall.flowtimes)


def seconds(time: float) -> str:
    if math.isnan(time):
        return "-"
    return f"{time:,.1f}" if 10 <= time < 1e12 else f"{time:.3g}"
