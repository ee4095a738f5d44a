"""The actor's network in torch-geometric, for training. The planner's kernel serves its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv

from flowtime_planner.actor import layout
from flowtime_planner.actor.layout import CANDIDATE_FEATURES, HIDDEN, MAX_CANDIDATES, NARROW, WIDTH
from flowtime_planner.schedule.decision import Observation
from flowtime_planner.tables.rows import Float32s, Ints


class Graphs(NamedTuple):
    """Candidates' graphs, cut down to the edges that reach their focused tasks."""

    own: Float32s  # one row for each candidate
    nodes: Float32s
    inner: Ints  # the nodes within one hop of a focused task, once for each graph they are in
    first_edges: Ints  # from `nodes` to `inner`, self-loops included
    focused: Ints  # each candidate's focused task, among `inner`
    second_edges: Ints  # from `inner` to the candidates


class Batch(NamedTuple):
    """Many decisions' `Graphs` as one."""

    own: Tensor
    nodes: Tensor
    inner: Tensor
    first_edges: Tensor
    focused: Tensor
    second_edges: Tensor
    is_candidate: Tensor  # decisions by MAX_CANDIDATES


class ActorNetwork(nn.Module):
    def __init__(self, weights: Float32s) -> None:
        super().__init__()
        self.gat1 = GATConv(layout.NODE_FEATURES, WIDTH, add_self_loops=False)
        self.gat2 = GATConv(WIDTH, WIDTH, add_self_loops=False)
        # Attention averages the focused task's own features away, so the MLP also gets them whole.
        self.from_graph = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.from_candidate = nn.Linear(CANDIDATE_FEATURES, HIDDEN, bias=False)
        self.from_shared = nn.Linear(layout.SHARED_FEATURES, HIDDEN)
        self.middle = nn.Linear(HIDDEN, NARROW)
        self.out = nn.Linear(NARROW, 1)
        self.skip = nn.Linear(CANDIDATE_FEATURES, 1, bias=False)
        self.load_weights(weights)

    def load_weights(self, weights: Float32s) -> None:
        tensors = layout.tensors_of(weights)
        self.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})

    def weights(self) -> Float32s:
        return layout.flatten({name: t.numpy() for name, t in self.state_dict().items()})

    def forward(self, batch: Batch) -> Tensor:
        """Each decision's scores, lower being better, and infinite past its last candidate."""
        inner = self.gat1((batch.nodes, batch.nodes[batch.inner]), batch.first_edges).relu()
        embeddings = self.gat2((inner, inner[batch.focused]), batch.second_edges).relu()
        padded = torch.full(batch.is_candidate.shape, torch.inf)
        return padded.masked_scatter(batch.is_candidate, self.head(batch.own, embeddings))

    def without_graph(self, decisions: Sequence[Float32s]) -> Tensor:
        """The same scores from `Observation.own` alone, for weights that do not read the graph."""
        scores = self.head(torch.from_numpy(np.concatenate(decisions)), torch.zeros(1, WIDTH))
        is_candidate = torch.arange(MAX_CANDIDATES) < torch.tensor([[len(d)] for d in decisions])
        return torch.full(is_candidate.shape, torch.inf).masked_scatter(is_candidate, scores)

    def learn_graph(self, learns: bool) -> None:
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(learns or layout.OFFSETS[name] < layout.HEAD_WEIGHTS)

    def learn_only(self, situation: str) -> None:
        """Train only the weights of this situation's features. No score changes outside it."""
        self.requires_grad_(False)
        for tensor, part in layout.INPUTS.items():
            if names := layout.SITUATIONS[situation].get(part):
                learns = torch.tensor([name in names for name in layout.FEATURES[part]])
                self.get_parameter(tensor).requires_grad_(True).register_hook(learns.mul)

    def head(self, own: Tensor, embeddings: Tensor) -> Tensor:
        candidate, shared = own[:, :CANDIDATE_FEATURES], own[:, CANDIDATE_FEATURES:]
        hidden = self.from_candidate(candidate) + self.from_shared(shared)
        hidden = (hidden + self.from_graph(embeddings)).relu()
        scores: Tensor = self.out(self.middle(hidden).relu()) + self.skip(candidate)
        return scores.squeeze(1)


def log_probabilities(scores: Tensor, temperature: float) -> Tensor:
    """Give the exploring policy's log probabilities. Padding is finite, to avoid 0 times inf."""
    return torch.log_softmax((-scores / temperature).clamp(min=-1e30), dim=1)


def mean_entropy(log_policy: Tensor) -> Tensor:
    return -(log_policy.exp() * log_policy).sum(dim=1).mean()


def graphs_of(seen: Observation) -> Graphs:
    count, bounds = len(seen.rows), (seen.bounds + len(seen.rows)).tolist()
    children = len(bounds) - 1 - count
    inner: list[int] = []
    marked: list[int] = []  # nodes that have a copy at the end, for a candidate on their machine
    hosts = seen.hosts.tolist()
    focused, first_edges, second_edges = [], [], []
    for candidate in range(count):
        branches = []
        for b in (*range(children), children + candidate):
            if branch := list(range(bounds[b], bounds[b + 1])):
                branches.append(branch)
            for place, node in enumerate(branch):
                if hosts[node] == seen.rows[candidate]:
                    branch[place] = len(hosts) + len(marked)
                    marked.append(node)
        focused.append(len(inner))
        neighbourhoods = [(candidate, *(branch[0] for branch in branches))]
        neighbourhoods += [(*branch, candidate) for branch in branches]
        for sources in neighbourhoods:
            first_edges += [(source, len(inner)) for source in sources]
            second_edges.append((len(inner), candidate))
            inner.append(sources[0])
    nodes = np.concatenate([seen.nodes, seen.nodes[marked]])
    nodes[len(hosts) :, layout.IS_HERE] = 1
    return Graphs(
        seen.own,
        nodes,
        np.array(inner),
        np.array(first_edges).T,
        np.array(focused),
        np.array(second_edges).T,
    )


def batch_of(decisions: Sequence[Graphs]) -> Batch:
    """Join the arrays by hand: torch-geometric's own batching takes longer than the network."""
    own, nodes, inner, first_edges, focused, second_edges = zip(*decisions, strict=True)
    sizes = np.array([[len(part) for part in parts] for parts in (nodes, inner, own)])
    starts = sizes.cumsum(axis=1) - sizes

    def renumbered(parts: Sequence[Ints], offsets: Ints) -> Tensor:
        lengths = [part.shape[-1] for part in parts]
        return torch.from_numpy(np.concatenate(parts, axis=-1) + offsets.repeat(lengths, axis=-1))

    return Batch(
        torch.from_numpy(np.concatenate(own)),
        torch.from_numpy(np.concatenate(nodes)),
        renumbered(inner, starts[0]),
        renumbered(first_edges, starts[:2]),
        renumbered(focused, starts[1]),
        renumbered(second_edges, starts[1:]),
        torch.from_numpy(np.arange(MAX_CANDIDATES) < sizes[2][:, None]),
    )
