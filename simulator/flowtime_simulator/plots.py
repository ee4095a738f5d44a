"""Flowtime against load, and Gantt charts."""

import io
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_formats.documents.text import shown, writing
from flowtime_formats.traces.arrivals import Trace
from flowtime_simulator.results import Result, Span

_FORMATS = (".png", ".svg", ".pdf")
_MARKERS = "osD^vP*"
_MACHINES_NAMED = 32
_LABEL_LENGTH = 40
_ROW_HEIGHT = 0.85
_DODGE = 0.01  # of the loads' range: error bars stand side by side, and not on top of each other

# Names come from users, and a `$` in one is not the start of a formula.
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


class Point(NamedTuple):
    load: float
    mean_flowtime: float
    gap: float  # a share of the best rule's mean
    margin: float


Curve = list[Point]


def check_output_path(path: Path, endings: Sequence[str] = _FORMATS) -> None:
    if path.suffix.lower() not in endings:
        raise InvalidInputError(f"{shown(path)}: its name must end in one of {', '.join(endings)}")
    if not os.path.isdir(path.parent):
        raise InvalidInputError(f"{shown(path)}: there is no folder {shown(path.parent)}")


@matplotlib.rc_context(STYLE)
def draw_load_curves(
    columns: Mapping[str, Mapping[str, Curve]], lower_bounds: Mapping[float, float], path: Path
) -> None:
    """A column for each title: every policy's mean flowtime, and below that its gap."""
    figure = Figure(figsize=(2.5 + 5 * len(columns), 7), layout="constrained")
    grid = figure.subplots(2, len(columns), sharex=True, sharey="row", squeeze=False)
    for (means, gaps), (title, curves) in zip(grid.T, columns.items(), strict=True):
        lines = []
        for number, curve in enumerate(curves.values()):
            loads, flowtimes, shares, margins = zip(*sorted(curve), strict=True)
            style = {"color": f"C{number}", "marker": _MARKERS[number % len(_MARKERS)]}
            lines += means.plot(loads, flowtimes, markersize=4, **style)
            aside = _DODGE * (max(loads) - min(loads) or loads[0]) * (number - len(curves) / 2)
            apart = [load + aside for load in loads]
            gaps.errorbar(apart, shares, margins, markersize=4, capsize=2, elinewidth=1, **style)
        lines += means.plot(*zip(*sorted(lower_bounds.items()), strict=True), "k--", marker="_")
        means.set_title(title)
        means.grid(alpha=0.25)
        gaps.grid(alpha=0.25)
        gaps.set_xlabel("load: arriving work over the fleet's capacity")
    grid[0, 0].set(ylabel="mean flowtime (s)", ylim=(0, None))
    grid[1, 0].set_ylabel("gap to the best rule, with its 95% interval")
    _scale_gaps(grid[1, 0])
    names = [*map(_shortened, curves), "lower bound"]
    figure.legend(lines, names, loc="outside right upper", frameon=False)
    save(figure, path)


@matplotlib.rc_context(STYLE)
def draw_gantt(
    title: str,
    results: Mapping[str, Result],
    trace: Trace,
    fleet: Sequence[MachineSpec],
    path: Path,
) -> None:
    """A panel for each policy, a row for each machine, and a colour for each workflow."""
    fastest_first = sorted(fleet, key=lambda machine: -machine.speed)
    height = 0.9 + 0.14 * min(max(len(fleet), 8), _MACHINES_NAMED)
    figure = Figure(figsize=(11, 0.8 + height * len(results)), layout="constrained")
    panels = figure.subplots(len(results), sharex=True, squeeze=False)[:, 0]
    began = min(at for at, _ in trace)
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        _draw_tasks(axes, result.spans, fastest_first, began)
        _name_machines(axes, fastest_first)
        above = axes.get_xaxis_transform()
        for number, (at, _) in enumerate(trace):
            axes.plot(at - began, 1.02, "v", color=f"C{number}", transform=above, clip_on=False)
        axes.set_title(_outcome(name, result), loc="left", fontsize="medium", pad=12)
    panels[-1].set_xlabel("seconds. Each colour is a workflow, and its triangle marks its arrival")
    panels[-1].set_xlim(left=0)
    figure.suptitle(title)
    save(figure, path)


def slot_lanes(spans: Sequence[Span]) -> Iterator[tuple[Span, int]]:
    """Give each span the first slot of its machine that is free when it starts."""
    busy_until: dict[str, list[float]] = {}
    for span in sorted(spans, key=lambda span: (span.start, span.finish)):
        lanes = busy_until.setdefault(span.machine, [])
        lane = next((n for n, until in enumerate(lanes) if until <= span.start), len(lanes))
        lanes[lane : lane + 1] = [span.finish]
        yield span, lane


def _draw_tasks(
    axes: Axes, spans: Sequence[Span], fleet: Sequence[MachineSpec], began: float
) -> None:
    rows = {machine.id: (row, machine.slots) for row, machine in enumerate(fleet)}
    boxes, colours = [], []
    for span, lane in slot_lanes(spans):
        row, slots = rows[span.machine]
        top, bottom = (row + _ROW_HEIGHT * (edge / slots - 0.5) for edge in (lane, lane + 1))
        left, right = span.start - began, span.finish - began
        boxes.append([(left, top), (right, top), (right, bottom), (left, bottom)])
        colours.append(f"C{span.workflow}")
    outline = 0.2 if len(fleet) <= _MACHINES_NAMED else 0.0
    axes.add_collection(PolyCollection(boxes, fc=colours, ec="#00000060", linewidths=outline))
    axes.autoscale_view()


def _name_machines(axes: Axes, fleet: Sequence[MachineSpec]) -> None:
    rows = range(0, len(fleet), math.ceil(len(fleet) / _MACHINES_NAMED))
    names = [f"{_shortened(fleet[row].id)} ({fleet[row].speed:.3g})" for row in rows]
    axes.set_yticks(rows, names, fontsize=7)
    axes.set(ylim=(len(fleet) - 0.5, -0.5), ylabel="machine (speed)")


def _scale_gaps(axes: Axes) -> None:
    """Make the axis logarithmic away from 0, so that one poor rule does not flatten the rest."""
    low, high = axes.get_ylim()
    if high > 0.2:
        axes.set_yscale("symlog", linthresh=0.05, linscale=0.7)
        ticks = [percent / 100 for percent in (-50, -20, -10, -5, -2, 0, 2, 5, 10, 20, 50)]
        axes.set_yticks([tick for tick in (*ticks, 1, 2, 5, 10, 100) if low <= tick <= high])
        axes.minorticks_off()
        axes.autoscale_view()
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))


def _outcome(name: str, result: Result) -> str:
    if not result.finished:
        return f"{_shortened(name)}: none finished"
    mean = f"mean flowtime {result.mean_flowtime:,.1f} s"
    return f"{_shortened(name)}: {mean}, lower bound {result.lower_bound:,.1f} s"


def _shortened(name: str) -> str:
    return name if len(name) <= _LABEL_LENGTH else "…" + name[1 - _LABEL_LENGTH :]


def save(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix.lower()[1:], dpi=100)
    with writing(path):
        path.write_bytes(picture.getvalue())
