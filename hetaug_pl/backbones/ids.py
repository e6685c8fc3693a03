"""Learned embeddings of node ids.

Shapes: N nodes, E edges, D channels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.graph import Schema
from hetaug_pl.graph.parts import get_training_node_ids
from hetaug_pl.graph.relations import get_adjacency, get_edges
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.ops.tensors import compute_safe_reciprocal

#: Embeddings start near zero, which is the value of an unknown id.
INITIAL_STD = 0.01


def select_embeddings(graph: HeteroData, node_type: str, table: Tensor) -> Tensor:
    """Look up each node's embedding by its index in the training graph.

    Args:
        graph: The training graph, a mini-batch of it, or a graph with new nodes.
        node_type: The type of the nodes.
        table: One embedding per node of that type in the training graph, `[num_training_nodes, D]`.

    Returns:
        A tensor of shape `[N, D]`, with zeros for the nodes that are not in the training graph.
    """
    if (node_ids := get_training_node_ids(graph, node_type)) is None:
        return table
    return table.index_select(0, node_ids.clamp(min=0)) * (node_ids >= 0)[:, None]


class IdEmbeddings(nn.Module):
    """Add an id embedding to each node of the schema's id types, and the neighbors' to each target node.

    The second term equals a linear map of a multi-hot vector of neighbor ids with unit L2 norm. A backbone
    that reads only the target type therefore uses the ids too, and a new target node needs no embedding.
    Along a longer path, that term is averaged over the remaining hops.

    Args:
        schema: The graph's schema.
        node_types: The types that the backbone reads.
        channels: The number of channels of an embedding.
    """

    def __init__(self, schema: Schema, node_types: Sequence[str], channels: int) -> None:
        super().__init__()
        self.paths = schema.id_paths if schema.target in node_types else []
        used_types = {*node_types, *(path[-1][0] for path in self.paths)}
        self.node_types = [name for name in schema.id_types if name in used_types]
        # An embedding of a target node would memorize its label.
        self.embedded_types = [
            name for name in self.node_types if name in node_types and name != schema.target
        ]
        self.tables = nn.ParameterList(
            INITIAL_STD * torch.randn(schema.counts[name], channels) for name in self.node_types
        )

    def forward(self, graph: HeteroData, h: dict[str, Tensor], dropout_rate: float) -> dict[str, Tensor]:
        """Add the embeddings to `h`.

        Args:
            graph: The input graph.
            h: Features of shape `[N, D]` per node type.
            dropout_rate: The probability of dropping a node's embedding, and an edge to an embedded neighbor.

        Returns:
            A new dictionary with the keys and shapes of `h`.
        """
        embeddings = {
            name: select_embeddings(graph, name, table)
            for name, table in zip(self.node_types, self.tables, strict=True)
        }
        h = dict(h)
        for name in self.embedded_types:
            mask = dropout(torch.ones_like(embeddings[name][:, :1]), dropout_rate)
            h[name] = h[name] + embeddings[name] * mask
        for path in self.paths:
            *inner_hops, last_hop = (get_adjacency(get_edges(graph, relation)) for relation in path)
            table, target = embeddings[path[-1][0]], path[0][2]
            weights = last_hop.values(table.dtype)  # [E]
            inverse_norms = compute_safe_reciprocal(last_hop.sum_rows(weights.square())).sqrt()
            weights = weights * last_hop.gather_rows(inverse_norms)
            pooled_x = last_hop.aggregate(dropout(weights, dropout_rate), table)
            for hop in reversed(inner_hops):
                pooled_x = hop.mean(pooled_x)
            h[target] = h[target] + pooled_x
        return h
