"""How right `expected_finish` is, and what it costs not to know a workflow's graph."""

from statistics import median

from msgspec import to_builtins

from benchmarks.common.checks import Checks
from benchmarks.common.inputs import require_reference_data
from benchmarks.common.tables import print_table
from benchmarks.flowtime.clusters import clusters
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_model.rollouts import run
from flowtime_planner.policy import BASELINES, RULES
from flowtime_planner.simulate.forecast import Forecast
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.simulation import LocalScheduler

checks = Checks("flowtime.foresight")

ARRIVALS = 80


class Discovering(LocalScheduler):
    """Tells of each task only once its parents have finished, as Nextflow does."""

    def __init__(self, with_types):
        super().__init__(RULES["slack"], "hold")
        self._types, self._with_types, self._untold = {}, with_types, {}

    def submit(self, at, id, workflow):
        name = self._types.setdefault(workflow, f"type{len(self._types)}")
        empty = build_workflow([], type=name if self._with_types else None, may_be_empty=True)
        self._begin(at).submit(id, id, empty, is_open=True)
        self._untold[id] = workflow.task_specs()
        self._tell(at, id)

    def assign(self, at, reports, limit):
        ended = {self.pool.assignments[report.assignment].workflow for report in reports}
        self._begin(at).receive(reports)
        for id in ended:
            self._tell(at, id)
        return super().assign(at, [], limit)

    def _tell(self, at, id):
        if untold := self._untold[id]:
            known = self.pool.workflows[id]
            done = {
                task for task, place in known.places.items() if known.states[place] == "finished"
            }
            self._untold[id] = [task for task in untold if not done.issuperset(task.parents)]
            found = [to_builtins(task) for task in untold if done.issuperset(task.parents)]
            self._begin(at).add_tasks(id, found, close=not self._untold[id])


def with_forecasts(trace, fleet):
    """The result, and each workflow's error as a share of its flowtime, as it was submitted."""
    scheduler, expected = LocalScheduler(RULES["slack"], "hold"), []

    def forecast():
        id = f"w{len(expected)}"
        expected.append(Forecast(scheduler.pool, RULES["slack"]).ends()[id] - scheduler.pool.now)

    result = Orchestrator(trace, fleet, scheduler, on_arrival=forecast).run()
    pairs = zip(expected, result.flowtimes, strict=True)
    return result, [abs(told - real) / real for told, real in pairs]


def rows():
    figures = []
    for name, scenario, _ in clusters():
        trace, fleet = sorted(scenario.trace, key=lambda one: one.at)[:ARRIVALS], scenario.fleet
        known, errors = with_forecasts(trace, fleet)
        kube = run(scenario._replace(trace=trace), BASELINES["kube"]).mean_flowtime
        means = [
            Orchestrator(trace, fleet, Discovering(typed)).run().mean_flowtime
            for typed in (True, False)
        ]
        gaps = [mean / known.mean_flowtime - 1 for mean in means]
        unknown = [f"{mean:,.1f} ({gap:+.0%})" for mean, gap in zip(means, gaps, strict=True)]
        figures.append((*gaps, median(errors)))
        yield [
            name,
            known.lower_bound,
            kube,
            known.mean_flowtime,
            *unknown,
            f"{median(errors):.1%}",
        ]
    typed, untyped, error = map(max, zip(*figures, strict=True))
    checks.hold("worst gap to a known graph, with a type", typed)
    checks.hold("worst gap to a known graph, without a type", untyped)
    checks.hold("worst median error of expected_finish", error)


def main():
    require_reference_data()
    header = ["Trace", "Lower bound", "`kube`", "`slack`, known graph", "Unknown, with a `type`"]
    header += ["Unknown, without", "Median error of `expected_finish`"]
    print_table("Mean flowtimes in seconds.", header, rows())
    checks.finish()


if __name__ == "__main__":
    main()
