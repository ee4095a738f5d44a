"""The decision at which a call has paused, as Python reads it. It holds until the call goes on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowtime_planner.actor.layout import CANDIDATE_FEATURES, IS_HERE, NODE_FEATURES
from flowtime_planner.names import SLACK, SLACK_TERMS
from flowtime_planner.schedule import plan
from flowtime_planner.tables.rows import Float32s, Ints
from flowtime_planner.tables.state import State


class Observation(NamedTuple):
    """The actor's input."""

    rows: list[int]  # the candidates, as rows of the fleet
    own: Float32s  # for each candidate, its features and then the shared ones
    nodes: Float32s
    bounds: Ints
    hosts: Ints  # a node `is_here` for the candidates on this machine


class Decision:
    def __init__(self, state: State) -> None:
        self.state = state

    @property
    def by_actor(self) -> bool:
        return bool(self.state.call.by_actor)

    @property
    def offers(self) -> NDArray[Any]:
        """`Offer`s, with the rule's scores if a rule chose."""
        return self.state.arrays["offers"][: self.state.call.offers]

    @property
    def candidates(self) -> Ints:
        """Places among the offers. Like the rest below, only if the actor chose or observed."""
        return self.state.arrays["candidates"][: self.state.call.candidates]

    @property
    def scores(self) -> Float32s:
        """The actor's, for each candidate; lower is better."""
        return self.state.arrays["scores"][: self.state.call.candidates].copy()

    def slack_terms(self) -> list[dict[str, float]]:
        """Return `slack`'s terms by name for each offer. They are empty under another rule."""
        s, width = self.state, len(SLACK_TERMS)
        if s.policy.rule != SLACK:
            return [{} for _ in self.offers]
        terms = s.reserve("terms", s.call.offers * width)[: s.call.offers * width]
        terms.fill(0.0)
        plan.record_terms(s)
        return [
            dict(zip(SLACK_TERMS, row, strict=True)) for row in terms.reshape(-1, width).tolist()
        ]

    def observation(self) -> Observation:
        arrays, count = self.state.arrays, int(self.state.call.candidates)
        bounds = arrays["bounds"][: self.state.call.branches + 1].copy()
        own = arrays["own"][:count].view(np.float32).reshape(count, CANDIDATE_FEATURES)
        shared = np.tile(arrays["shared"].view(np.float32), (count, 1))
        nodes = arrays["nodes"][: count + bounds[-1]].view(np.float32).reshape(-1, NODE_FEATURES)
        rows = self.offers["machine"][self.candidates].tolist()
        nodes, hosts = nodes.copy(), arrays["hosts"][: len(nodes)].copy()
        nodes[:, IS_HERE] = 0
        return Observation(rows, np.hstack([own, shared]), nodes, bounds, hosts)

    def take(self, candidate: int) -> None:
        """Choose this candidate, in place of the policy's choice."""
        self.state.call.choice = self.state.candidates[candidate]
        self.state.call.gives_way = bool(self.state.own[candidate].gives_way)
