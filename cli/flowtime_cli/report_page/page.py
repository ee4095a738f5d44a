"""Fills the page. The template escapes every value, so names from a file stay text."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from flowtime_cli import capacity_report, compare_report
from flowtime_cli.printing import counted, duration, money
from flowtime_cli.report_page.assumptions import assumptions_of, fleet_in_words
from flowtime_client.api.task_types import TaskType
from flowtime_core.errors import plain
from flowtime_formats.documents.text import writing
from flowtime_model.compare.capacity import Capacity, Trial
from flowtime_model.compare.comparison import Comparison, Standing, gap_between
from flowtime_model.compare.intervals import Gap
from flowtime_simulator.fleet_plots import COLOURS, fleet_curves_as_svg
from flowtime_simulator.task_types import types_of

_TYPES_SHOWN = 10
_LEVEL = 0.005  # A smaller gap would be shown as 0%.


class Findings(NamedTuple):
    comparison: Comparison
    trial: Trial  # on the case's own machines
    capacity: Capacity


class _Row(NamedTuple):
    line: str
    name: str
    about: str
    mean: float
    cells: Sequence[str]


def write_report(findings: Sequence[Findings], path: Path) -> None:
    templates = Environment(
        loader=PackageLoader("flowtime_cli", "report_page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(plain=plain, counted=counted, time=_time, rounded=_rounded)
    sections = [_section(one, number) for number, one in enumerate(findings)]
    page = templates.get_template("page.html").render(
        sections=sections, colours=COLOURS, version=version("flowtime")
    )
    with writing(path):
        path.write_text(page, encoding="utf-8")


def _section(findings: Findings, number: int) -> dict[str, object]:
    comparison, trial, found = findings
    case = comparison.case
    trace = [arrival for scenario in case.scenarios for arrival in scenario.trace]
    gaps = {line: gap_between(case, one, trial.lines["kube"]) for line, one in trial.lines.items()}
    rows, types = _rows(findings), [one for one in types_of(trace) if _is_measured(one)]
    observed = comparison.observed
    return {
        "name": case.name,
        "dispatch": case.scenarios[0].dispatch,
        "workflows": len(trace),
        "tasks": sum(len(workflow.ids) for _, workflow in trace),
        "fleet": fleet_in_words(case),
        "headline": _headline(gaps["flowtime"], gaps["flowtime_sized"] if found.can_size else None),
        "gaps": gaps,
        "rows": rows,
        "longest": max((row.mean for row in rows if row.mean > 0), default=1.0),
        "has_prices": case.has_prices,
        "kube_to_observed": observed and gap_between(case, trial.lines["kube"], observed),
        "policies": compare_report.table_of(comparison),
        "policies_note": compare_report.footnote(comparison),
        "is_sized": case.scenarios[0].settings.get("sizing"),
        "types": types[:_TYPES_SHOWN],
        "all_types": types,
        "capacity": found,
        "verdict": capacity_report.verdict(found),
        "legend": {n: capacity_report.NAMES[n] for n in capacity_report.billed_lines(found)},
        "charts": fleet_curves_as_svg(capacity_report.curves_of(found), str(number)),
        "fleets": capacity_report.tables_of(found, _time),
        "bill_name": capacity_report.bill_name(found),
        "fleet_notes": list(capacity_report.notes(found)),
        "assumptions": list(assumptions_of(comparison, trial, found.can_size)),
    }


def _headline(alone: Gap | None, sized: Gap | None) -> str:
    def in_words(gap: Gap) -> str:
        if abs(gap.share) < _LEVEL:
            return "the same"
        return f"{abs(gap.share):.0%} {'less' if gap.share < 0 else 'more'}"

    if alone is None:
        return "No workflow that takes any time could finish."
    than, ending = "as" if abs(alone.share) < _LEVEL else "than", ""
    if sized:
        is_same = in_words(sized) == in_words(alone)
        ending = ", with or without sizing" if is_same else f", and {in_words(sized)} with sizing"
    return f"These workflows take {in_words(alone)} time under Flowtime {than} under kube{ending}."


def _rows(findings: Findings) -> list[_Row]:
    comparison, trial, found = findings
    kube = trial.lines["kube"]

    def row(line: str, name: str, about: str, standing: Standing) -> _Row:
        result, gap = standing.overall, gap_between(comparison.case, standing, kube)
        if unfinished := len(result.flowtimes) - len(result.finished):
            about += f"; {unfinished:,} did not finish"
        about += "".join(f"; {other} made some decisions" for other in standing.stand_ins)
        cells = (
            "" if standing is kube or gap is None else f"{gap.share:+.1%}".replace("-", "\u2212"),
            _time(result.percentile(95)),
            "" if result.bill is None else money(result.bill),
        )
        return _Row(line, name, about, result.mean_flowtime, cells)

    rows = []
    if comparison.observed:
        rows.append(row("observed", "Observed", "what really happened", comparison.observed))
    for line in capacity_report.shown_lines(found):
        standing = trial.lines[line]
        policy = "the actor" if standing.contender.model else standing.contender.name
        about = "a model of kube-scheduler" if line == "kube" else policy
        rows.append(row(line, capacity_report.NAMES[line], about, standing))
    return [*rows, _Row("bound", "Lower bound", "no task ever waits", trial.lower_bound, ("",) * 3)]


def _is_measured(one: TaskType) -> bool:
    return bool(one.core_hours.booked or one.memory_gib_hours.booked)


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{round(number, 3):.2g}"


def _time(seconds: float) -> str:
    return duration(seconds) if seconds >= 0 else "-"
