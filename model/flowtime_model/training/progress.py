"""What `flowtime train` shows: a line for each validation, and a live one between them."""

import sys

from flowtime_model.training.run_folder import Row

_PLACE = ("stage", "kind", "round", "rounds", "seconds")
_VALIDATION = ("validation", "slack", "heft", "lower_bound", "kept_round")
_CLEAR_LINE = "\r\x1b[K"


def show_row(row: Row) -> None:
    minutes, seconds = divmod(int(row["seconds"]), 60)
    line = f"{minutes:3}:{seconds:02}  {row['stage']} {row['kind']} {row['round']}/{row['rounds']}"
    clear = _CLEAR_LINE if sys.stderr.isatty() else ""
    if "validation" in row:
        others = (name for name in row if name not in (*_PLACE, *_VALIDATION))
        figures = "".join(f"  {name} {row[name]:.3g}" for name in others)
        kept = " *" if row["kept_round"] == row["round"] else ""
        line += f"  {against_rules(row['validation'], row)}{kept}{figures}"
        print(clear + line, file=sys.stderr)
    elif clear:
        print(clear + line, end="", file=sys.stderr, flush=True)


def against_rules(cost: float, baselines: Row) -> str:
    rules = [name for name in ("slack", "heft") if name in baselines]
    parts = [f"{name} {baselines[name]:,.1f}: {cost / baselines[name] - 1:+.2%}" for name in rules]
    return f"{cost:,.1f} s ({', '.join(parts)}, lower bound {baselines['lower_bound']:,.1f})"
