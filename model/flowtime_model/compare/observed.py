"""What another scheduler really did, as a row beside the simulated ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from flowtime_formats.traces.arrivals import Observed
from flowtime_model.compare.cases import Case, roster_of
from flowtime_model.scenario import Scenario
from flowtime_simulator.results import Result, lower_bound_of_finished

_OWN_MACHINES = "The gap to observed holds only if --fleet is like the machines that the runs had."


def results_of(case: Case) -> list[Result]:
    results = map(_result_of, case.scenarios, case.observed)
    return [replace(one, bill=None) if case.is_history else one for one in results]


def _result_of(scenario: Scenario, observed: Sequence[Observed]) -> Result:
    arrivals, flowtimes = [at for at, _ in scenario.trace], [one.flowtime for one in observed]
    ends = (at + took for at, took in zip(arrivals, flowtimes, strict=True) if took is not None)
    began, ended = min(arrivals), max(ends, default=min(arrivals))
    return Result(
        flowtimes,
        makespan=ended - began,
        lower_bound=lower_bound_of_finished(scenario.trace, scenario.fleet, flowtimes),
        deciders={},
        seconds=0.0,
        cost=sum(one.cost for one in observed),
        bill=roster_of(scenario).bill(began, ended),
        causes={place: "running" for place, took in enumerate(flowtimes) if took is None},
    )


def caveats(case: Case) -> Iterator[str]:
    """Describe where the replay is known to differ from what was measured."""
    if case.is_history:
        return iter([_OWN_MACHINES, *case.notes])
    attempts = [a for trace in case.observed for one in trace for a in one.attempts]
    done = sum(a.state in ("finished", "skipped") for a in attempts)
    tasks = sum(len(workflow.ids) for one in case.scenarios for _, workflow in one.trace)
    known = {None, *(machine.id for machine in case.machines)}
    counts = {
        "Tasks that Flowtime placed itself, or that had not ended": tasks - done,
        "Tasks with no reported start, whose runtimes are guessed": sum(
            a.state == "finished" and a.started_at is None for a in attempts
        ),
        "Attempts that failed or were lost, which the replay does not repeat": sum(
            a.state in ("failed", "lost", "revoked") for a in attempts
        ),
        "Machines that ran tasks and that the replay lacks": len(
            {a.machine for a in attempts} - known
        ),
    }
    return (f"{what}: {count:,}." for what, count in counts.items() if count > 0)
