"""Simple-HGN: Lv et al., Are we really making much progress?, 2021.

Shapes: N nodes of all types, E edges, R relations, H heads, D channels per head.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.base import Backbone, Output
from hetaug_pl.backbones.layers import (
    AdditiveAttention,
    Inputs,
    make_glorot_parameter,
)
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema
from hetaug_pl.graph.blocks import MergedBlock, make_merged_blocks
from hetaug_pl.ops.dense import elu, linear
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.ops.tensors import gather_last_dim, select_subset
from hetaug_pl.utils.errors import check_at_least, check_fraction

NEGATIVE_SLOPE = 0.05


class SimpleHGN(Backbone):
    """Graph attention with relation embeddings, residual connections and L2-normalized logits.

    j -> i ranges over the edges of all relations and self-loops, and e_r is the embedding of the edge's
    relation. The heads are concatenated:

        alpha_ij = softmax_j(LeakyReLU(a^T [W h_i ; W h_j ; W_e e_r]))
        alpha_ij = (1 - edge_residual) alpha_ij + edge_residual previous_alpha_ij
        h_i' = ELU(sum_j alpha_ij W h_j + h_i)

    The first layer has neither residual term. The output layer computes `sum_j alpha_ij W h_j + W_res h_i`
    without the attention residual, and scales the result to a fixed L2 norm.

    Args:
        hidden: Number of hidden channels, summed over the heads.
        heads: Number of attention heads. The output layer has one.
        layers: Number of layers, including the output layer.
        dropout: Dropout rate on the input features, hidden features and attention weights. The default
            adapts to the graph.
        edge_width: Number of channels of a relation embedding.
        edge_residual: Weight of the previous hidden layer's attention weights in the next one's, in [0, 1].
    """

    replayable = prunes_nodes = True
    weight_decay = 5e-3
    search_space: ClassVar[SearchSpace] = {
        "heads": [1, 2, 4, 8],
        "layers": Range(2, 4),
        "edge_residual": Range(0.0, 0.3),
    }

    def __init__(
        self,
        hidden: int = 64,
        heads: int = 4,
        layers: int = 3,
        dropout: float = 0.5,
        edge_width: int = 32,
        edge_residual: float = 0.05,
    ) -> None:
        super().__init__(hidden, layers, dropout, heads)
        check_at_least(1, edge_width=edge_width)
        check_fraction(edge_residual=edge_residual)
        self.edge_width, self.edge_residual = edge_width, edge_residual

    def create(self, schema: Schema) -> None:
        relation_count = len(schema.relations) + 1  # self-loops are an additional relation
        self.inputs = Inputs(schema, schema.node_types, self.hidden)
        self.layers = nn.ModuleList(
            SimpleHGNLayer(self.hidden, self.hidden, self.heads, relation_count, self.edge_width)
            for _ in range(self.depth - 1)
        )
        output_channels = schema.task.output_channels
        self.output = SimpleHGNLayer(self.hidden, output_channels, 1, relation_count, self.edge_width)
        self.logit_norm = _compute_logit_norm(schema)
        self.residual = make_glorot_parameter(self.hidden, output_channels)

    def compute(self, graph: HeteroData, index: Tensor | None = None) -> Output:
        blocks = make_merged_blocks(graph, self.schema, self.depth, index)
        inputs = torch.cat(list(self.inputs(graph, self.drop).values()))
        h = select_subset(inputs, blocks[0].inputs)  # [N, hidden]
        previous_weights = None
        for position, (layer, block) in enumerate(zip(self.layers, blocks, strict=False)):
            h = dropout(h, self.drop, block.inputs)
            x, weights = layer(block, h, self.drop)
            if previous_weights is not None:
                previous_weights = block.select_entries(previous_weights, blocks[position - 1])
                weights = weights.lerp(previous_weights, self.edge_residual)
            update = block.adjacency.aggregate(weights, x).flatten(1)
            h = elu(update if previous_weights is None else update + block.select_outputs(h))
            previous_weights = weights.detach()

        block = blocks[-1]
        h_dropout = dropout(h, self.drop, block.inputs)
        x, weights = self.output(block, h_dropout, self.drop)
        residual = block.select_outputs(h_dropout) @ self.residual
        logits = block.adjacency.aggregate(weights, x).flatten(1) + residual
        return Output(normalize(logits) * self.logit_norm, block.select_outputs(h))


def _compute_logit_norm(schema: Schema) -> float:
    """Return an L2 norm that permits logits of magnitude 1 for all labels, or exceeds the priors' range."""
    if schema.is_multilabel:
        return schema.task.output_channels**0.5
    # Two logits of a vector with norm r differ by at most r * sqrt(2).
    priors = schema.task.compute_prior_logits().tolist() or [0]
    return 1 + (max(priors) - min(priors)) / 2**0.5


class SimpleHGNLayer(nn.Module):
    """Compute the messages and the attention weights of one layer.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels, summed over the heads.
        heads: The number of attention heads.
        relation_count: The number of relations, including that of the self-loops.
        edge_channels: The number of channels of a relation embedding.
    """

    def __init__(
        self, in_channels: int, out_channels: int, heads: int, relation_count: int, edge_channels: int
    ) -> None:
        super().__init__()
        self.heads = heads
        self.weight = make_glorot_parameter(in_channels, out_channels)
        self.scores = AdditiveAttention(heads, out_channels // heads)
        self.embeddings = nn.Parameter(torch.randn(relation_count, edge_channels))
        self.edge_weight = make_glorot_parameter(heads, edge_channels, edge_channels)
        self.edge_vector = make_glorot_parameter(heads, edge_channels, 1)

    def forward(self, block: MergedBlock, h: Tensor, dropout_rate: float) -> tuple[Tensor, Tensor]:
        """Project the node features and score the edges.

        Args:
            block: The edges of all relations and the self-loops.
            h: Node features, `[N, in_channels]`.
            dropout_rate: The dropout rate on the attention weights.

        Returns:
            The messages, `[N, H, D]`, and the attention weights, `[H, E]`.
        """
        x = linear(h, self.weight).unflatten(1, (self.heads, -1))
        relation_scores = (self.embeddings @ self.edge_weight @ self.edge_vector)[..., 0]  # [H, R + 1]
        edge_scores = gather_last_dim(relation_scores, block.relation_index)
        return x, self.scores.compute_weights(block, x, NEGATIVE_SLOPE, dropout_rate, edge_scores)
