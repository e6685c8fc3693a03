"""GCN: Kipf and Welling, Semi-Supervised Classification with Graph Convolutional Networks, 2017."""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import nn
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.base import Backbone, Output
from hetaug_pl.backbones.layers import Inputs, make_glorot_parameter
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema
from hetaug_pl.graph.receptive_field import ReceptiveField
from hetaug_pl.graph.relations import merge_with_self_loops
from hetaug_pl.ops.dense import linear
from hetaug_pl.ops.dropout import dropout


class GCN(Backbone):
    """Graph convolution with symmetric normalization, on the union of all relations.

    A is the sum of the relations' weighted adjacency matrices and the identity, and D holds its row sums.
    X is the feature matrix after the input projection, which serves as the first layer's weight:

        S = D^(-1/2) A D^(-1/2)
        H_1 = S X + b_1
        H_l = S ReLU(H_(l-1)) W_l + b_l

    Args:
        hidden: Number of hidden channels.
        layers: Number of layers, including the output layer.
        dropout: Dropout rate on the input and hidden features. The default adapts to the graph.
    """

    replayable = True
    search_space: ClassVar[SearchSpace] = {"layers": Range(2, 4)}

    def __init__(self, hidden: int = 64, layers: int = 2, dropout: float = 0.5) -> None:
        super().__init__(hidden, layers, dropout)

    def create(self, schema: Schema) -> None:
        channels = [*[self.hidden] * (self.depth - 1), schema.task.output_channels]
        self.inputs = Inputs(schema, schema.node_types, channels[0], bias=False)
        self.weights = nn.ParameterList(make_glorot_parameter(*shape) for shape in pairwise(channels))
        self.biases = nn.ParameterList(torch.zeros(size) for size in channels)

    @property
    def receptive_field(self) -> ReceptiveField:
        return ReceptiveField(self.schema, self.depth + 1)  # one more hop gives the sources' degrees

    def compute(self, graph: HeteroData) -> Output:
        schema, node_types = self.schema, self.schema.node_types
        adjacency = merge_with_self_loops(graph, schema.relations, node_types, len(node_types)).adjacency
        h = embeddings = torch.cat(list(self.inputs(graph, self.drop).values()))
        values = adjacency.values(h.dtype)
        scale = adjacency.sum_rows(values).rsqrt()
        values = values * adjacency.gather_rows(scale) * adjacency.gather_columns(scale)
        for layer, bias in enumerate(self.biases):
            if layer:
                embeddings = h.relu()
                h = linear(dropout(embeddings, self.drop), self.weights[layer - 1])
            h = adjacency.aggregate(values, h) + bias
        target_count = graph[schema.target].num_nodes
        return Output(h[:target_count], embeddings[:target_count])
