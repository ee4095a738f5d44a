"""A view from Python of the decision at which a call has paused. It is valid until that resumes."""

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
    own: Float32s  # for each candidate, its own features and then the shared ones
    nodes: Float32s
    bounds: Ints
    hosts: Ints  # each node's machine, which sets `is_here` for a candidate on the same one


class Decision:
    def __init__(self, state: State) -> None:
        self.state = state

    @property
    def by_actor(self) -> bool:
        return bool(self.state.call.by_actor)

    @property
    def offers(self) -> NDArray[Any]:
        """The `Offer` rows, with the rule's scores. Under the actor, the rule is `slack`."""
        return self.state.arrays["offers"][: self.state.call.offers + self.state.call.sized_offers]

    @property
    def candidates(self) -> Ints:
        """The candidates' indices among the offers, if the actor chose or observed."""
        return self.state.arrays["candidates"][: self.state.call.candidates]

    @property
    def scores(self) -> Float32s:
        """The actor's score for each candidate, if it chose. Lower is better."""
        return self.state.arrays["scores"][: self.state.call.candidates].copy()

    def slack_terms(self) -> list[dict[str, float]]:
        """Return `slack`'s terms by name for each offer. They are empty under another rule."""
        s, width = self.state, len(SLACK_TERMS)
        if s.policy.rule != SLACK:
            return [{} for _ in self.offers]
        terms = s.reserve("terms", len(self.offers) * width)[: len(self.offers) * width]
        terms.fill(0.0)
        plan.record_terms(s)
        rows = terms.reshape(-1, width).tolist()
        return [dict(zip(SLACK_TERMS, row, strict=True)) for row in rows]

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
