"""The critic: GAT layers, self-attention and mean pooling over the system graph, then an MLP.

The MLP gives a price for each of the summary's amounts, so the value grows with the backlog.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv

from flowtime_model.system_graph import AMOUNTS, NODE_FEATURES, SUMMARY_FEATURES, SystemGraph
from flowtime_planner.tables.rows import Float32s

WIDTH = 16
HIDDEN = 64


class SystemBatch(NamedTuple):
    nodes: Tensor
    edges: Tensor  # both ways, with self-loops
    is_node: Tensor  # graphs by the most nodes in any
    summaries: Tensor


class Critic(nn.Module):
    """Starts from the weights in `Model.critic`, or afresh if they are of another network."""

    def __init__(self, weights: Mapping[str, Float32s], seed: int = 0) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.gat1 = GATConv(NODE_FEATURES, WIDTH, add_self_loops=False, residual=True)
            self.gat2 = GATConv(WIDTH, WIDTH, add_self_loops=False)
            self.attention = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
            self.hidden = nn.Linear(WIDTH + SUMMARY_FEATURES - AMOUNTS, HIDDEN)
            self.middle = nn.Linear(HIDDEN, HIDDEN // 2)
            self.out = nn.Linear(HIDDEN // 2, AMOUNTS)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)
        ours = {name: tensor.shape for name, tensor in self.state_dict().items()}
        if {name: tensor.shape for name, tensor in weights.items()} == ours:
            self.load_state_dict({name: torch.tensor(tensor) for name, tensor in weights.items()})

    def weights(self) -> dict[str, Float32s]:
        """A copy of the weights, to store in `Model.critic`."""
        return {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()}

    def forward(self, batch: SystemBatch) -> Tensor:
        """Estimate each state's remaining cost, up to a constant, in the pool's unit of time."""
        nodes = self.gat1(batch.nodes, batch.edges).relu()
        nodes = nodes + self.gat2(nodes, batch.edges).relu()
        is_node = batch.is_node[..., None]
        padded = nodes.new_zeros(*batch.is_node.shape, WIDTH).masked_scatter(is_node, nodes)
        queries, keys, values = self.attention(padded)[:, None].chunk(3, dim=-1)
        attended = nn.functional.scaled_dot_product_attention(
            queries, keys, values, batch.is_node[:, None, None]
        )
        sizes = is_node.sum(dim=1)
        pooled = ((padded + attended[:, 0]) * is_node).sum(dim=1) / sizes
        amounts, facts = batch.summaries[:, :AMOUNTS], batch.summaries[:, AMOUNTS:]
        hidden = self.hidden(torch.cat([pooled, facts], dim=1)).relu()
        prices: Tensor = self.out(self.middle(hidden).relu())
        return (prices * amounts).sum(dim=1)


def system_batch(graphs: Sequence[SystemGraph]) -> SystemBatch:
    nodes, edges, summaries = zip(*graphs, strict=True)
    sizes = np.array([len(part) for part in nodes])
    offsets = (sizes.cumsum() - sizes).repeat([len(part) for part in edges])
    pairs = np.concatenate(edges).T + offsets
    loops = np.tile(np.arange(sizes.sum()), (2, 1))
    return SystemBatch(
        torch.from_numpy(np.concatenate(nodes)),
        torch.from_numpy(np.concatenate([pairs, pairs[::-1], loops], axis=1)),
        torch.from_numpy(np.arange(sizes.max()) < sizes[:, None]),
        torch.from_numpy(np.stack(summaries)),
    )
