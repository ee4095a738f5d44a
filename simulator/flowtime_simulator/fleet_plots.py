"""Flowtime and the bill against the number of machines."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from flowtime_simulator import plots

COLOURS = {"kube": "#c2571a", "flowtime": "#2563c9", "flowtime_sized": "#12805c"}

_MUTED, _TEXT, _GRID = "#66707d", "#1b2330", "#e6e9ee"
# Each curve is finer than those below it, so that all show where they coincide.
_PENS = {"kube": ("s", 5.5, 2.2), "flowtime": ("o", 4.5, 1.8), "flowtime_sized": ("D", 3, 1.4)}
_BESIDE = {"best_rule": "flowtime", "best_rule_sized": "flowtime_sized"}
_RING: Any = {"marker": "o", "markersize": 12, "fillstyle": "none", "linestyle": ""}
_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_HEADROOM = 3.0  # The axis ends at this many times the target, or tiny fleets would flatten it.
_STYLE: Any = plots.STYLE | {
    "axes.spines.left": False,
    "axes.edgecolor": _MUTED,
    "axes.labelcolor": _MUTED,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.titleweight": "bold",
    "axes.titlepad": 10,
    "text.color": _TEXT,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "ytick.left": False,
}


class FleetCurves(NamedTuple):
    """Each curve has a value for each size, and is keyed by its line, such as `kube`."""

    sizes: Sequence[int]
    whole: int
    names: Mapping[str, str]
    flowtimes: Mapping[str, Sequence[float]]
    lower_bounds: Sequence[float]
    bills: Mapping[str, Sequence[float]]
    bill_name: str
    fewest: Mapping[str, int]


@matplotlib.rc_context(_STYLE)
def draw_fleet_curves(curves: FleetCurves, title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 5))
    figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.1)
    flowtimes, bills = figure.subplots(1, 2)
    _draw_flowtimes(flowtimes, curves)
    _draw_bills(bills, curves)
    figure.suptitle(fill(title, 115), x=0.014, ha="left")
    flowtimes.plot([], [], color=_MUTED, label="Fewest that match", **_RING)
    figure.legend(loc="outside lower center", ncols=7, frameon=False, columnspacing=1.2, fontsize=9)
    plots.save(figure, path)


@matplotlib.rc_context(_STYLE | {"svg.fonttype": "none"})
def fleet_curves_as_svg(curves: FleetCurves, salt: str) -> list[str]:
    """Draw each panel for an HTML page, with no legend. `salt` keeps ids apart within the page."""
    pictures = []
    for draw in (_draw_flowtimes, _draw_bills):
        figure, text = Figure(figsize=(4.8, 3.7), layout="constrained"), io.StringIO()
        draw(figure.subplots(), curves)
        with matplotlib.rc_context({"svg.hashsalt": salt + draw.__name__}):
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(text, format="svg", metadata=metadata)
        # HTML needs no prologue or namespaces, and the groups' ids would repeat in each picture.
        svg = "<svg" + text.getvalue().partition("<svg")[2]
        pictures.append(re.sub(r' xmlns[:\w]*="[^"]*"|(?<=<g) id="[^"]*"', "", svg))
    return pictures


def _draw_flowtimes(axes: Axes, curves: FleetCurves) -> None:
    target = curves.flowtimes["kube"][curves.sizes.index(curves.whole)]
    unit, size = next((one for one in _UNITS if target >= 1.5 * one[1]), _UNITS[-1])
    scaled = {line: [mean / size for mean in means] for line, means in curves.flowtimes.items()}
    for line, means in scaled.items():
        axes.plot(curves.sizes, means, label=curves.names[line], **_style_of(line))
    bounds = [bound / size for bound in curves.lower_bounds]
    axes.plot(curves.sizes, bounds, ":", color=_TEXT, linewidth=1.2, label="Lower bound")
    axes.set_title(f"Mean flowtime, in {unit}")
    top = min(axes.get_ylim()[1], _HEADROOM * target / size) if target > 0 else None
    if math.isfinite(target):
        axes.axhline(target / size, color=COLOURS["kube"], linewidth=0.8, alpha=0.7, zorder=1)
        axes.annotate(
            f"kube on {curves.whole:,}",
            (1, target / size),
            (0, 4),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            ha="right",
            color=COLOURS["kube"],
            fontsize="small",
        )
    _finish(axes, curves, scaled, top)


def _draw_bills(axes: Axes, curves: FleetCurves) -> None:
    for line, bills in curves.bills.items():
        axes.plot(curves.sizes, bills, **_style_of(line))
    axes.set_title(curves.bill_name)
    _finish(axes, curves, curves.bills, None)


def _style_of(line: str) -> dict[str, Any]:
    if line in _BESIDE:
        # It is a wide band, because the actor's curve often lies right on it.
        return {"color": COLOURS[_BESIDE[line]], "linewidth": 6, "alpha": 0.2}
    marker, size, width = _PENS[line]
    return {"color": COLOURS[line], "marker": marker, "markersize": size, "linewidth": width}


def _finish(
    axes: Axes, curves: FleetCurves, values: Mapping[str, Sequence[float]], top: float | None
) -> None:
    """Ring the fewest machines that match the target, and dress the axes."""
    for line, size in curves.fewest.items():
        value = values[line][curves.sizes.index(size)]
        axes.plot(size, value, color=COLOURS[line], **_RING)
    axes.set(xlabel="Machines", ylim=(0, top), axisbelow=True)
    axes.grid(axis="y", color=_GRID)
    axes.xaxis.set_major_locator(MaxNLocator(9, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
