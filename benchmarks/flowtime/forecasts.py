"""How right forecasts are on full-size runs, in a pool that is told no runtime."""

from argparse import ArgumentParser

import numpy as np

from benchmarks.common.checks import Checks
from benchmarks.common.inputs import require_reference_data
from benchmarks.common.tables import print_table
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.files import read_trace
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.forecast import Forecast
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.simulation import LocalScheduler
from tests.shared_data import SHARED

checks = Checks("flowtime.forecasts")

QUIETEST = "128gib-0.2"
TRACES = (QUIETEST, "256gib-0.6", "128gib-0.6", "256gib-0.85", "128gib-0.85")
SHARES = (0.25, 0.5)  # of a workflow's flowtime, after which it is forecast
BUSY_SAMPLE = 10  # A busy pool is slow to forecast, so only one workflow in this many is.
UNTOLD = Disturbances(missing=1.0)


class Forecasting(LocalScheduler):
    """Forecasts a workflow at each of these (time, id) moments."""

    def __init__(self, moments):
        super().__init__(RULES["slack"])
        self._moments, self.finishes = sorted(moments, reverse=True), {}

    def _begin(self, at):
        while self._moments and self._moments[-1][0] < at:
            now, id = moment = self._moments.pop()
            self.finishes[moment] = Forecast(self.pool, RULES["slack"], now).finishes()[id]
        return super()._begin(at)


def accuracy(trace, fleet, every):
    """Give the median and 90th percentile of the error, and the share that ended by the latest.

    A first run finds when each workflow ends, and a second, equal one makes the forecasts.
    """
    flowtimes = Orchestrator(trace, fleet, Forecasting([]), UNTOLD).run().flowtimes
    ends = {
        (arrival.at + share * flowtime, f"w{number}"): arrival.at + flowtime
        for number, (arrival, flowtime) in enumerate(zip(trace, flowtimes, strict=True))
        for share in SHARES
        if number % every == every // 2
    }
    scheduler = Forecasting(ends)
    again = Orchestrator(trace, fleet, scheduler, UNTOLD).run().flowtimes
    checks.require(again == flowtimes, "a forecast changed a decision")
    made = [(now, end, scheduler.finishes[now, id]) for (now, id), end in ends.items()]
    errors = [abs(finish.expected - end) / (end - now) for now, end, finish in made]
    in_time = np.mean([end <= finish.latest for _, end, finish in made])
    return *np.quantile(errors, [0.5, 0.9]), in_time


def rows(names):
    runs = SHARED / "runs"
    for name in names:
        trace = read_trace(runs / "traces" / f"{name}.csv")
        fleet = read_fleet(str(runs / f"8x{name.partition('-')[0]}.csv"))
        every = 1 if name == QUIETEST else BUSY_SAMPLE
        median, worst, in_time = figures = accuracy(trace, fleet, every)
        if name == QUIETEST:
            checks.hold("median error on the quietest trace", median)
            checks.hold("90th percentile of the error on the quietest trace", worst)
            checks.require(0.85 <= in_time <= 0.97, f"{in_time:.0%} ended by latest_finish")
        yield [name, len(trace) // every * len(SHARES), *(f"{figure:.1%}" for figure in figures)]


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--traces", nargs="+", choices=TRACES, default=TRACES)
    options = checks.parse(parser, "traces")
    require_reference_data()
    header = ["Trace", "Forecasts", "Median error", "90th percentile", "Ended by `latest_finish`"]
    print_table("Errors are shares of the time left.", header, rows(options.traces))
    checks.finish()


if __name__ == "__main__":
    main()
