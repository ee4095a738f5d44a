"""Which tasks fail on a machine, though they would succeed elsewhere.

A machine may fail every task, or only those that need its GPU, or only one type. So failures are
counted for each trait of the task: its type, each special thing that it needs, and `ANY`, which all
tasks have. A success clears only the traits that its own task has.

A machine that fails fast takes many tasks before one of them has finished elsewhere, so a failure
counts at once. It is excused if the task fails on another machine too, and confirmed if the task
succeeds on another machine or the orchestrator blames this one.
"""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from flowtime_core.errors import quoted
from flowtime_core.learning.evidence import FIRST_PAUSE, LIFETIME
from flowtime_core.records.amounts import Requests
from flowtime_core.records.task import Requires

STRIKES = 3
LONGEST_PAUSE = 3600.0

_FAILURES_KEPT = 32
_COMMON_RESOURCES = ("cpu", "memory")

HealthState = Literal["healthy", "suspect", "unhealthy"]
# A failure is `reported` if the orchestrator gave the machine as its cause.
Verdict = Literal["open", "excused", "confirmed", "reported"]
_FIRM = ("confirmed", "reported")


class Trait(NamedTuple):
    """Something that tasks have in common. A need is the name of a resource or of a label."""

    kind: Literal["type", "need", "any"]
    name: str = ""

    @property
    def description(self) -> str:
        if self.kind == "type":
            return f"tasks of type {quoted(self.name)}"
        return f"tasks that need {quoted(self.name)}" if self.kind == "need" else "all tasks"


ANY = Trait("any")
_NARROWEST_FIRST = ("type", "need", "any")


def special_needs(requires: Requires, resources: Requests) -> list[str]:
    special = (name for name, amount in resources if amount and name not in _COMMON_RESOURCES)
    return sorted({*special, *(name for name, _ in requires)})


def traits_of(task_type: str | None, requires: Requires, resources: Requests) -> tuple[Trait, ...]:
    needs = (Trait("need", name) for name in special_needs(requires, resources))
    return (ANY, *needs) if task_type is None else (ANY, *needs, Trait("type", task_type))


class Failure(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    task: str  # the start of its assignments' ids, which is the workflow's key and the task's place
    at: float
    traits: tuple[Trait, ...]  # the task's traits that no success has cleared since
    verdict: Verdict = "open"


class Health(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A machine's recent failures, and what follows from them."""

    failures: tuple[Failure, ...] = ()
    failing: tuple[Trait, ...] = ()  # the traits with enough failures to doubt the machine
    trial_at: float | None = None  # tasks with those traits keep off it until then
    trials: int = 0
    trial: str | None = None  # the assignment that was its latest trial

    @property
    def state(self) -> HealthState:
        if not self.failing:
            return "healthy"
        return "unhealthy" if self._confirmed(self.failing) else "suspect"

    @property
    def reason(self) -> str | None:
        if not self.failing:
            return None
        reason = "several tasks in a row failed here, and none has finished elsewhere yet"
        for verdict, proof in (
            ("reported", "with the machine reported as the cause"),
            ("confirmed", "and then succeeded elsewhere"),
        ):
            if count := self._confirmed(self.failing, [verdict]):
                reason = f"{count} {'task' if count == 1 else 'tasks'} failed here {proof}"
        if ANY in self.failing:
            return reason
        return f"{reason}; this concerns only {' and '.join(t.description for t in self.failing)}"

    @property
    def last_task_failed(self) -> bool:
        return bool(self.failures) and ANY in self.failures[-1].traits

    def fails(self, traits: Iterable[Trait]) -> bool:
        return any(trait in self.failing for trait in traits)

    def is_proven_to_fail(self, traits: Iterable[Trait]) -> bool:
        return self._confirmed([trait for trait in traits if trait in self.failing]) > 0

    def after_failure(self, failure: Failure) -> "Health":
        """A task counts once, however often it fails here."""
        others = (one for one in self.failures if one.task != failure.task)
        return self._with((*others, failure)[-_FAILURES_KEPT:], failure.at)

    def after_success(self, traits: Collection[Trait], now: float) -> "Health":
        left = (
            replace(one, traits=tuple(trait for trait in one.traits if trait not in traits))
            for one in self.failures
        )
        return self._with((one for one in left if one.traits), now)

    def after_verdict(self, task: str, verdict: Verdict, now: float) -> "Health":
        """Take the result of the task's attempt on another machine. A confirmation is final."""
        return self._with(
            (
                replace(one, verdict=verdict)
                if one.task == task and one.verdict not in _FIRM
                else one
                for one in self.failures
            ),
            now,
        )

    def set_aside(self, now: float) -> "Health":
        pause = min(FIRST_PAUSE * 2.0 ** min(self.trials, 32), LONGEST_PAUSE)
        return replace(self, trial_at=now + pause)

    def on_trial(self, assignment: str, now: float) -> "Health":
        """The next trial is timed from this one's start, so that a long run cannot put it off."""
        return replace(self, trials=self.trials + 1, trial=assignment).set_aside(now)

    def _confirmed(self, traits: Collection[Trait], verdicts: Collection[str] = _FIRM) -> int:
        confirmed = (one for one in self.failures if one.verdict in verdicts)
        return sum(any(trait in traits for trait in one.traits) for one in confirmed)

    def _with(self, failures: Iterable[Failure], now: float) -> "Health":
        recent = tuple(one for one in failures if now - one.at <= LIFETIME)
        failing = failing_traits(recent)
        return replace(self, failures=recent, failing=failing) if failing else Health(recent)


def failing_traits(failures: Iterable[Failure]) -> tuple[Trait, ...]:
    """Find the narrowest traits that explain the failures.

    The failures that one trait explains count as a single strike against wider traits. So a machine
    that lacks one type's library keeps its other work, and one that fails several types loses all.
    """
    strikes = [set(one.traits) for one in failures if one.verdict != "excused"]
    failing = []
    for trait in sorted(
        set().union(*strikes), key=lambda one: (_NARROWEST_FIRST.index(one.kind), one.name)
    ):
        explained = [one for one in strikes if trait in one]
        if len(explained) >= STRIKES:
            failing.append(trait)
            strikes = [one for one in strikes if trait not in one] + [set().union(*explained)]
    return tuple(failing)
