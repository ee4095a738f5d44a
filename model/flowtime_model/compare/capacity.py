"""Play a case on smaller and larger fleets, to find how few machines match `kube` on the whole."""

import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from flowtime_core.limits import MAX_MACHINES
from flowtime_formats.traces.roster import Roster
from flowtime_model.compare.cases import Case, roster_of
from flowtime_model.compare.comparison import Comparison, Standing, compare
from flowtime_model.compare.contenders import contenders_of
from flowtime_model.compare.resizing import Resizer
from flowtime_simulator.results import Result

MATCHED = ("kube", "flowtime", "flowtime_sized")  # the lines for which the fewest machines is found

_SHARES = (*(eighths / 8 for eighths in range(1, 9)), 1.25, 1.5, 2.0)  # of the whole fleet
_PRECISION = 0.02  # of the whole fleet, to which the fewest machines is narrowed down
_HOPELESS = (
    3.0  # times the target. Yet smaller fleets say nothing new, and are the slowest to play.
)
_ROUNDING = 1e-9


class Trial(NamedTuple):
    """What one fleet gives. `flowtime` is the actor, which has the best rule beside it."""

    lines: Mapping[str, Standing]  # `MATCHED`, `best_rule` and `best_rule_sized`
    lower_bound: float


class Capacity(NamedTuple):
    case: Case
    fleets: Resizer
    can_size: bool  # If not, the sized lines are those without sizing.
    trials: Mapping[int, Trial]  # by the number of machines

    @property
    def whole(self) -> int:
        return len(self.fleets.whole)

    @property
    def target(self) -> Result:
        return self.trials[self.whole].lines["kube"].overall

    def fewest(self, line: str) -> int | None:
        """Give the fewest machines that match the target, or None if no fleet that was tried does.

        A smaller fleet can be quicker by luck, so the larger ones up to the whole must match too.
        """
        sizes = sorted(self.trials)
        misses = {size for size in sizes if not self._matches(size, line)}
        last_miss = max((size for size in misses if size <= self.whole), default=0)
        return next((size for size in sizes if size > last_miss and size not in misses), None)

    def _matches(self, size: int, line: str) -> bool:
        """It must finish every workflow that the target did, and those no later on average."""
        result = self.trials[size].lines[line].overall
        ours, theirs = (np.array(one.flowtimes, float) for one in (result, self.target))
        done = np.isfinite(theirs)
        return bool(done.any() and ours[done].sum() <= theirs[done].sum() * (1 + _ROUNDING))


class Sweep:
    def __init__(self, case: Case, executor: Executor) -> None:
        self._case, self._executor = case, executor
        workflows = {id(w): w for scenario in case.scenarios for _, w in scenario.trace}.values()
        whole = max((roster_of(one).at_its_largest() for one in case.scenarios), key=len)
        profiles = {profile for workflow in workflows for profile in workflow.profiles}
        self._resizer = Resizer(whole or case.scenarios[0].fleet, profiles)
        self._whole = len(self._resizer.whole)
        self._step = max(1, round(_PRECISION * self._whole))
        self._sizes = {
            min(max(self._resizer.least, math.ceil(share * self._whole)), MAX_MACHINES)
            for share in _SHARES
        }
        self._plain = contenders_of((), (), with_kube=True)
        self._can_size = case.has_capacities and any(
            task.type and task.used and task.resources for w in workflows for task in w.tasks
        )
        self._sized = [one for one in self._plain if self._can_size and one.name != "kube"]

    @property
    def runs_of_a_trial(self) -> int:
        return len(self._case.scenarios) * (len(self._plain) + len(self._sized))

    @property
    def expected_runs(self) -> int:
        halvings = math.ceil(math.log2(max(1.0, _SHARES[0] * self._whole / self._step)))
        return self.runs_of_a_trial * (len(self._sizes) + len(MATCHED) * halvings)

    def run(self, on_run: Callable[[], object]) -> Capacity:
        trials: dict[int, Trial] = {}
        found = Capacity(self._case, self._resizer, self._can_size, trials)
        for size in sorted(self._sizes, reverse=True):
            trials[size] = self.trial(self._on_fleet_of(size), on_run)
            best = min(one.overall.mean_flowtime for one in trials[size].lines.values())
            if size < self._whole and best > _HOPELESS * found.target.mean_flowtime:
                break
        while sizes := set(self._halfway_sizes(found)):
            trials |= {size: self.trial(self._on_fleet_of(size), on_run) for size in sizes}
        return found._replace(trials=dict(sorted(trials.items())))

    def trial(self, case: Case, on_run: Callable[[], object]) -> Trial:
        [plain] = compare([_with_sizing(case, False)], self._plain, self._executor, on_run)
        sized = plain
        if self._can_size:
            [sized] = compare([_with_sizing(case, True)], self._sized, self._executor, on_run)
        lines = {
            "kube": _standing(plain, "kube"),
            "best_rule": _standing(plain, plain.best_rule.name),
            "flowtime": _standing(plain, "actor"),
            "best_rule_sized": _standing(sized, sized.best_rule.name),
            "flowtime_sized": _standing(sized, "actor"),
        }
        return Trial(lines, plain.lower_bound)

    def _on_fleet_of(self, size: int) -> Case:
        fleet = self._resizer.of_size(size)
        scenarios = [
            one._replace(fleet=fleet, disturbances=one.disturbances.on(Roster(fleet)))
            for one in self._case.scenarios
        ]
        return self._case._replace(scenarios=scenarios)

    def _halfway_sizes(self, found: Capacity) -> Iterable[int]:
        for fewest in filter(None, map(found.fewest, MATCHED)):
            missed = max(
                (size for size in found.trials if size < fewest), default=self._resizer.least - 1
            )
            if fewest - missed > self._step:
                yield (fewest + missed) // 2


def _with_sizing(case: Case, sizing: bool) -> Case:
    scenarios = [
        one._replace(settings={**one.settings, "sizing": sizing}) for one in case.scenarios
    ]
    return case._replace(scenarios=scenarios, observed=())


def _standing(comparison: Comparison, name: str) -> Standing:
    return next(one for one in comparison.standings if one.contender.name == name)
