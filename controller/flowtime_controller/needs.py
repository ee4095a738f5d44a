"""What a pod needs of a node, reckoned as kube-scheduler does."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from flowtime_controller.objects import (
    Node,
    Pod,
    Preference,
    Quantities,
    Requirement,
    Taint,
    Term,
    Toleration,
)
from flowtime_core.errors import InvalidInputError
from flowtime_core.limits import MAX_AMOUNT
from flowtime_core.records.amounts import read_amounts

# Cluster Autoscaler will remove a node with this taint, so even a pod that tolerates it keeps off.
_UNNEEDED = "DeletionCandidateOfClusterAutoscaler"
USUAL_RESOURCES = {"cpu", "memory", "ephemeral-storage"}  # every node has these


def thousandths(quantities: Quantities) -> Counter[str]:
    return +Counter({name: _thousandths(text) for name, text in quantities.items()})


@lru_cache(maxsize=4096)
def _thousandths(quantity: str) -> int:
    try:
        return read_amounts("", {"amount": quantity})[0][1]
    except InvalidInputError:  # the API server has checked its form, so it is too large
        return int(MAX_AMOUNT) * 1000


def requests_of(pod: Pod) -> Counter[str]:
    """Add up a pod's requests. A sidecar is an init container that runs beside the later ones."""
    sidecars, starting = Counter[str](), Counter[str]()
    for container in pod.spec.init_containers:
        asked = thousandths(container.resources.requests)
        if container.restart_policy == "Always":
            sidecars += asked
        else:
            starting |= sidecars + asked
    running = sum((thousandths(each.resources.requests) for each in pod.spec.containers), sidecars)
    whole = Counter({**(running | starting), **thousandths(pod.spec.resources.requests)})
    return whole + thousandths(pod.spec.overhead)


def room_for(pod: Pod) -> Counter[str]:
    """Give a pod's requests, and the one place that it takes among a node's `pods`."""
    return requests_of(pod) + Counter(pods=1000)


def barring_taints(node: Node) -> list[Taint]:
    return [taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule"]


class Choice(NamedTuple):
    """Which nodes a pod may use, and which it prefers."""

    selector: tuple[tuple[str, str], ...]
    terms: tuple[Term, ...]  # any one is enough
    tolerations: tuple[Toleration, ...]
    preferences: tuple[Preference, ...]

    @classmethod
    def of(cls, pod: Pod) -> "Choice":
        affinity, selector = pod.spec.affinity.node_affinity, pod.spec.node_selector
        terms = affinity.required.node_selector_terms
        return cls(tuple(sorted(selector.items())), terms, pod.spec.tolerations, affinity.preferred)

    def allows(self, node: Node) -> bool:
        return (
            all(node.metadata.labels.get(key) == value for key, value in self.selector)
            and (not self.terms or any(_matches(term, node) for term in self.terms))
            and all(map(self.tolerates, barring_taints(node)))
        )

    def liking(self, node: Node) -> tuple[int, int]:
        """Score a node. Taints come first, because kube-scheduler gives them more weight."""
        discouraging = (each for each in node.spec.taints if each.effect == "PreferNoSchedule")
        against = (each.key == _UNNEEDED or not self.tolerates(each) for each in discouraging)
        weights = (each.weight for each in self.preferences if _matches(each.preference, node))
        return -sum(against), sum(weights)

    def tolerates(self, taint: Taint) -> bool:
        return any(
            each.key in ("", taint.key)
            and each.effect in ("", taint.effect)
            and (each.operator == "Exists" or each.value == taint.value)
            for each in self.tolerations
        )


def _matches(term: Term, node: Node) -> bool:
    return (
        term != Term()
        and all(_meets(node.metadata.labels, each) for each in term.match_expressions)
        and all(_meets({"metadata.name": node.metadata.name}, each) for each in term.match_fields)
    )


def _meets(labels: Mapping[str, str], requirement: Requirement) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In" | "NotIn":
            return (value in requirement.values) == (requirement.operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (requirement.operator == "Exists")
    try:
        above = int(value or "") - int(requirement.values[0])
    except ValueError:
        return False
    return above > 0 if requirement.operator == "Gt" else above < 0
