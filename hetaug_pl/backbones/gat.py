"""GAT: Velickovic et al., Graph Attention Networks, 2018."""

from itertools import pairwise
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.base import Backbone, Output
from hetaug_pl.backbones.layers import (
    AdditiveAttention,
    Inputs,
    make_glorot_parameter,
)
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema
from hetaug_pl.graph.blocks import make_merged_blocks
from hetaug_pl.ops.dense import elu, linear
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.ops.tensors import select_subset

NEGATIVE_SLOPE = 0.2


class GAT(Backbone):
    """Additive multi-head attention, on the union of all relations and self-loops.

    Each head computes the following over the incoming edges j -> i, and the heads are concatenated.
    The input projection serves as the first layer's W, and an ELU precedes each later layer:

        alpha_ij = softmax_j(LeakyReLU(a^T [W h_i ; W h_j]))
        h_i' = sum_j alpha_ij W h_j + b

    Args:
        hidden: Number of hidden channels, summed over the heads.
        heads: Number of attention heads. The output layer has one.
        layers: Number of layers, including the output layer.
        dropout: Dropout rate on the input features, hidden features and attention weights. The default
            adapts to the graph.
    """

    replayable = prunes_nodes = True
    search_space: ClassVar[SearchSpace] = {"heads": [2, 4, 8], "layers": Range(2, 4)}

    def __init__(self, hidden: int = 64, heads: int = 8, layers: int = 2, dropout: float = 0.6) -> None:
        super().__init__(hidden, layers, dropout, heads)

    def create(self, schema: Schema) -> None:
        channels = [*[self.hidden] * (self.depth - 1), schema.task.output_channels]
        self.head_counts = [*[self.heads] * (self.depth - 1), 1]
        self.inputs = Inputs(schema, schema.node_types, channels[0], bias=False)
        self.weights = nn.ParameterList(make_glorot_parameter(*shape) for shape in pairwise(channels))
        self.biases = nn.ParameterList(torch.zeros(size) for size in channels)
        self.scores = nn.ModuleList(
            AdditiveAttention(heads, size // heads)
            for heads, size in zip(self.head_counts, channels, strict=True)
        )

    def compute(self, graph: HeteroData, index: Tensor | None = None) -> Output:
        blocks = make_merged_blocks(graph, self.schema, self.depth, index)
        inputs = torch.cat(list(self.inputs(graph, self.drop).values()))
        h = embeddings = select_subset(inputs, blocks[0].inputs)
        for layer, (attention, block) in enumerate(zip(self.scores, blocks, strict=True)):
            if layer:
                embeddings = elu(h)
                h = linear(dropout(embeddings, self.drop, block.inputs), self.weights[layer - 1])
            x = h.unflatten(1, (self.head_counts[layer], -1))  # [N, H, D]
            weights = cast(AdditiveAttention, attention).compute_weights(block, x, NEGATIVE_SLOPE, self.drop)
            h = block.adjacency.aggregate(weights, x).flatten(1) + self.biases[layer]
        return Output(h, blocks[-1].select_outputs(embeddings))
