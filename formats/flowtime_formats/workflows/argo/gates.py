"""What a pod waits for, and how that is worked out from the steps before it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from flowtime_core.records.task import Condition
from flowtime_formats.workflows.argo.scope import Budget

_STRICTEST_FIRST: tuple[Condition | None, ...] = ("failed", None, "ran", "ended")


@dataclass(frozen=True)
class Gate:
    """The parents of the next pods. A parent with no condition must finish."""

    edges: dict[str, Condition | None] = field(default_factory=dict)
    is_inexact: bool = False  # Argo asks for more than the edges say, so the pods are paused
    starts_handler: bool = False  # the pods are the first of an exit handler

    @cached_property
    def parents(self) -> tuple[str, ...]:
        return tuple(self.edges)

    @cached_property
    def after(self) -> dict[str, str]:
        return {parent: condition for parent, condition in self.edges.items() if condition}

    @cached_property
    def preconditions(self) -> "Gate":
        """The edges that can rule a pod out. The others only make it wait."""
        return Gate({parent: how for parent, how in self.edges.items() if how != "ended"})

    def once_ended(self) -> "Gate":
        return Gate(dict.fromkeys(self.edges, "ended"))


def all_of(gates: Iterable[Gate], budget: Budget) -> Gate:
    edges: dict[str, Condition | None] = {}
    is_inexact = starts_handler = False
    for gate in gates:
        budget.spend(1 + len(gate.edges))
        is_inexact |= gate.is_inexact
        starts_handler |= gate.starts_handler
        for parent, condition in gate.edges.items():
            if (other := edges.setdefault(parent, condition)) != condition:
                edges[parent] = min(condition, other, key=_STRICTEST_FIRST.index)
                is_inexact |= {condition, other} == {None, "failed"}
    return Gate(edges, is_inexact, starts_handler)


@dataclass(frozen=True)
class Step:
    """A step or a task of a `dag`, after it has been unfolded into any number of pods."""

    entry: Gate  # what it waited for
    success: Gate  # open once it has succeeded
    hooks: Gate  # open once its exit hooks have ended
    is_flat: bool  # it is one pod, or a loop of single pods

    def gate(self, condition: Condition | None, budget: Budget) -> Gate:
        """The gate that opens when the whole step has ended in this way."""
        if condition is None or (condition == "ran" and self.success is self.entry):
            gates = [self.success]
        elif condition == "ended":
            gates = [self.success.once_ended()]
        elif self.is_flat and (condition == "failed" or self.entry.preconditions.edges):
            gates = [Gate(dict.fromkeys(self.success.edges, condition))]
        else:  # a step has run if it was let in, and all its pods have ended
            gates = [self.success.once_ended(), self.entry.preconditions]
        return all_of([*gates, self.hooks], budget)
