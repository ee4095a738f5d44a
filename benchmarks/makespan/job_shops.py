"""`flowtime plan` on Brandimarte's flexible job shops, against the best known makespans."""

import csv
import time
from statistics import fmean

from benchmarks.common.checks import Checks
from benchmarks.common.inputs import require_reference_data
from benchmarks.common.tables import print_table
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.workflows.job_shop import read_job_shop_file
from flowtime_model.batch.bound import least_makespan
from flowtime_model.batch.search import plan_batch
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from tests.batch.feasibility import assert_feasible
from tests.shared_data import SHARED

checks = Checks("makespan.job_shops")


def main() -> None:
    require_reference_data()
    listed = csv.DictReader((SHARED / "job-shops/expected.csv").read_text().splitlines())
    rows, gaps = [], []
    for shop in (row for row in listed if row["file"].startswith("mk")):
        jobs, machines = read_job_shop_file(SHARED / "job-shops" / shop["file"])
        trace, best = [Arrival(0.0, job) for job in jobs], float(shop["best_makespan"])
        began = time.process_time()
        found = plan_batch(jobs, machines, [RULES["slack"], RULES["heft"]])
        seconds = time.process_time() - began
        assert_feasible(found, jobs, machines)
        rule = min(
            run(Scenario(trace, machines, "queue"), rule).makespan for rule in RULES.values()
        )
        gaps.append(found.makespan / best - 1)
        figures = least_makespan(trace, machines), best, rule, found.makespan
        rows.append([shop["file"], *figures, f"{gaps[-1]:+.1%}", seconds])
    print_table(
        f"Makespan. The mean gap to the best known is {fmean(gaps):+.1%}.",
        ["Shop", "Lower bound", "Best known", "Best rule", "`plan`", "Gap", "CPU seconds"],
        rows,
    )
    checks.hold("mean gap to the best known", fmean(gaps))
    checks.finish()


if __name__ == "__main__":
    main()
