"""The learning curve: validation against the rules and the lower bound, and PPO's health."""

import io
from itertools import groupby
from operator import itemgetter

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flowtime_model.training.run_folder import Row

_HEALTH = ("kl", "clip_fraction", "entropy", "explained_variance")
_HIGHEST_SHOWN = 10.0  # per cent above `slack`: untrained weights would flatten the rest


def draw_curve(rows: list[Row], objective: str) -> bytes:
    """Draw the learning curve, and return it as a PNG."""
    health = [name for name in _HEALTH if any(name in row for row in rows)]
    figure = Figure(figsize=(9, 6.5 if health else 4.5), layout="constrained")
    grid = figure.add_gridspec(2, len(health), height_ratios=(2.5, 1)) if health else None
    _draw_validation(figure.add_subplot(grid[0, :] if grid else 111), rows, objective)
    for column, name in enumerate(health):
        axes = figure.add_subplot(grid[1, column] if grid else 111)
        _draw_stages(axes, [row | {"value": row[name]} for row in rows if name in row])
        axes.set(title=name.replace("_", " "), xlabel="minutes")
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()


def _draw_validation(axes: Axes, rows: list[Row], objective: str) -> None:
    rows = [row | {"value": _over_slack(row, "validation")} for row in rows if "validation" in row]
    _draw_stages(axes, rows)
    for name, style in (("slack", "--"), ("heft", "-.")):
        if name in rows[-1]:
            axes.axhline(_over_slack(rows[-1], name), color="black", ls=style, lw=1, label=name)
    lowest, highest = axes.get_ylim()
    values = [row["value"] for row in rows]
    if min(values) < _HIGHEST_SHOWN / 2 and highest > _HIGHEST_SHOWN:
        lowest, highest = min(*values, 0.0) - 0.5, _HIGHEST_SHOWN
    axes.set(
        title=f"Validation (the lower bound is at {_over_slack(rows[-1], 'lower_bound'):+.1f}%)",
        xlabel="minutes of training",
        ylabel=f"{objective} against slack, %",
        ylim=(lowest, highest),
    )
    axes.legend()


def _draw_stages(axes: Axes, rows: list[Row]) -> None:
    for (number, kind), group in groupby(rows, itemgetter("stage", "kind")):
        minutes, values = zip(*((row["seconds"] / 60, row["value"]) for row in group), strict=True)
        axes.plot(minutes, values, ".-", color=f"C{(number - 1) % 10}", label=f"{number} {kind}")
    axes.grid(alpha=0.3)


def _over_slack(row: Row, name: str) -> float:
    return float(100 * (row[name] / row["slack"] - 1))
