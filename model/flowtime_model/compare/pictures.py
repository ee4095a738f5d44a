"""What a comparison's two plots show."""

from collections.abc import Sequence
from pathlib import Path

from flowtime_model.compare.comparison import Comparison
from flowtime_model.compare.intervals import Gap
from flowtime_simulator.plots import Curve, Point, draw_gantt, draw_load_curves

GANTT_WORKFLOWS = 10


def plot_against_load(comparisons: Sequence[Comparison], path: Path) -> None:
    """Draw each policy's mean flowtime and gap against load. Every case must have a load."""
    columns: dict[str, dict[str, Curve]] = {}
    bounds = {}
    for comparison in comparisons:
        load = comparison.case.load or 0.0
        bounds[load] = comparison.lower_bound
        curves = columns.setdefault(f"dispatch {comparison.case.scenarios[0].dispatch}", {})
        for standing in comparison.standings:
            gap = standing.gap or Gap(0.0, None)
            point = Point(load, standing.overall.mean_flowtime, gap.share, gap.margin or 0.0)
            curves.setdefault(standing.contender.name, []).append(point)
    draw_load_curves(columns, bounds, path)


def plot_first_workflows(comparisons: Sequence[Comparison], path: Path) -> None:
    """Play the start of the busiest case again, with the best rule and the models, or all rules."""
    busiest = max(comparisons, key=lambda comparison: comparison.case.load or 0.0)
    scenario = busiest.case.scenarios[0]
    first = sorted(scenario.trace, key=lambda arrival: arrival.at)[:GANTT_WORKFLOWS]
    everyone = [each.contender for each in busiest.standings if not each.contender.is_measured]
    models = [contender for contender in everyone if not contender.is_rule]
    results = {
        contender.name: contender.run(scenario._replace(trace=first), keep_spans=True)
        for contender in ([busiest.best_rule, *models] if models else everyone)
    }
    title = f"{busiest.case.name}, dispatch {scenario.dispatch}: the first {len(first)} workflows"
    draw_gantt(title, results, first, scenario.fleet, path)
