"""What a replay assumed, in sentences for someone who did not run it."""

import dataclasses
from collections.abc import Iterator

from flowtime_cli.compare_report import warnings_of
from flowtime_cli.printing import counted
from flowtime_core.records.amounts import write_amounts
from flowtime_core.records.settings import DEFAULTS
from flowtime_model.compare.capacity import Trial
from flowtime_model.compare.cases import Case, roster_of
from flowtime_model.compare.comparison import Comparison
from flowtime_model.compare.observed import caveats
from flowtime_simulator.disturbances import CALM


def fleet_in_words(case: Case) -> str:
    roster = max(map(roster_of, case.scenarios), key=lambda one: len(one.at_its_largest()))
    machines = roster.at_its_largest()
    words = counted(len(machines), "machine")
    if roster.changes:
        return f"up to {words}, which came and went"
    capacities = [write_amounts(one.capacity or ()) for one in machines]
    cores, memory = (sum(float(one.get(r, 0)) for one in capacities) for r in ("cpu", "memory"))
    parts = [f"{cores:,g} cores"] * bool(cores) + [f"{memory / 2**30:,g} GiB"] * bool(memory)
    return f"{words} ({' and '.join(parts)} in all)" if parts else words


def assumptions_of(comparison: Comparison, trial: Trial, can_size: bool) -> Iterator[str]:
    case = comparison.case
    scenario = case.scenarios[0]
    luck = scenario.disturbances
    runtimes = "estimates of its runtimes" if luck.noise or luck.missing else "its true runtimes"
    yield (
        f"Flowtime is told each workflow's graph and {runtimes} when it arrives. "
        "A live pool may know less, and so gain less."
    )
    yield "A task starts as soon as it is placed, and tasks on a machine do not slow each other."
    yield (
        "kube is a model of kube-scheduler. It takes ready tasks first come, first served, "
        "books what they request, and knows nothing of their graphs."
    )
    if can_size:
        kills = trial.lines["flowtime_sized"].overall.kills
        yield (
            "Sizing starts with no knowledge, and learns from the tasks that finish. A task that "
            "is booked too few cores runs longer. One that is booked too little memory is killed "
            f"and runs again, which happened to {counted(kills, 'task') if kills else 'none'} here."
        )
    if any(roster_of(one).changes for one in case.scenarios):
        yield (
            "Machines come when they really did. One that is still busy when it really went takes "
            "no new task, and is billed until it is empty."
        )
    faults = {
        field.name: getattr(luck, field.name)
        for field in dataclasses.fields(luck)
        if field.name not in ("seed", "roster")
        and getattr(luck, field.name) != getattr(CALM, field.name)
    }
    yield f"What goes wrong: {_listed(faults)}." if faults else "No task fails by chance."
    settings = {"dispatch": scenario.dispatch, "order": scenario.order, **scenario.settings}
    settings.pop("sizing", None)  # The page shows both.
    if changed := {name: one for name, one in settings.items() if one != getattr(DEFAULTS, name)}:
        yield f"The pool's settings differ from the defaults: {_listed(changed)}."
    if case.observed:
        yield from caveats(case)
    yield from warnings_of(comparison)


def _listed(values: dict[str, object]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())
