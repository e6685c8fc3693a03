"""HAN: Wang et al., Heterogeneous Graph Attention Network, 2019."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.base import Backbone, Output
from hetaug_pl.backbones.layers import (
    AdditiveAttention,
    Inputs,
    SemanticAttention,
    make_glorot_parameter,
)
from hetaug_pl.backbones.regularization import has_self_path
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema, metapath_neighborhood
from hetaug_pl.graph.attention import apply_attention
from hetaug_pl.graph.parts import get_seed_count
from hetaug_pl.ops.dense import elu, linear
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.utils.errors import check_fraction

NEGATIVE_SLOPE = 0.2


class HAN(Backbone):
    """Attention over the neighbors along each metapath, followed by semantic attention over the metapaths.

    For metapath p, j ranges over node i and its neighbors along p. The heads of z_ip are concatenated,
    and the input projection serves as the first layer's W_p:

        alpha_ij = softmax_j(LeakyReLU(a_p^T [W_p h_i ; W_p h_j]))
        z_ip = ELU(sum_j alpha_ij W_p h_j + b_p)
        beta_p = softmax_p(mean_i q^T tanh(W z_ip + b))
        h_i' = sum_p beta_p z_ip

    With adaptive defaults, the scores of beta are divided by sqrt(128), and a graph with many training
    nodes gets an additional metapath whose only neighbor is the node itself.

    Args:
        hidden: Number of hidden channels, summed over the heads.
        heads: Number of attention heads.
        layers: Number of layers, each with neighbor attention and semantic attention.
        dropout: Dropout rate on each layer's input features. The default adapts to the graph.
        attention_dropout: Dropout rate on the neighbor attention weights. The default adapts to the graph.
    """

    replayable = prunes_nodes = reads_metapaths = True
    lr = 0.02
    search_space: ClassVar[SearchSpace] = {"heads": [2, 4, 8], "attention_dropout": Range(0.0, 0.9)}

    def __init__(
        self,
        hidden: int = 64,
        heads: int = 8,
        layers: int = 1,
        dropout: float = 0.5,
        attention_dropout: float = 0.9,
    ) -> None:
        super().__init__(hidden, layers, dropout, heads)
        check_fraction(attention_dropout=attention_dropout)
        self.attention_dropout = attention_dropout

    def create(self, schema: Schema) -> None:
        schema.check_has_metapaths(self)
        path_count = len(schema.metapaths) + has_self_path(schema)
        # Each layer concatenates the metapaths' weight matrices. Those of the first layer are in `inputs`.
        self.inputs = Inputs(schema, [schema.target], path_count * self.hidden, bias=False)
        self.weights = nn.ParameterList(
            make_glorot_parameter(self.hidden, path_count * self.hidden) for _ in range(self.depth - 1)
        )
        self.scores = nn.ModuleList(
            AdditiveAttention(path_count * self.heads, self.hidden // self.heads) for _ in range(self.depth)
        )
        self.bias = nn.Parameter(torch.zeros(self.depth, path_count, self.hidden))
        self.fusions = nn.ModuleList(
            SemanticAttention(self.hidden, is_scaled=schema.statistics is not None) for _ in range(self.depth)
        )
        self.classifier = schema.task.make_head(self.hidden)

    def compute(self, graph: HeteroData, index: Tensor | None = None) -> Output:
        neighborhoods = [metapath_neighborhood(graph, path) for path in self.schema.metapaths.values()]
        attention_dropout = self.get_dropout_rate("attention_dropout")
        h = self.inputs(graph, self.drop)[self.schema.target]
        for layer in range(self.depth):
            if layer:
                h = linear(dropout(h, self.drop), self.weights[layer - 1])
            z = []
            for path, x in enumerate(h.unflatten(1, (-1, self.heads, self.hidden // self.heads)).unbind(1)):
                if path < len(neighborhoods):  # otherwise it is the self path
                    a, b = self.scores[layer](x, path * self.heads)
                    x = apply_attention(neighborhoods[path], a, b, x, NEGATIVE_SLOPE, attention_dropout)
                z.append(elu(x.flatten(1) + self.bias[layer, path]))
            seed_count = get_seed_count(graph, self.schema.target)
            h = self.fusions[layer](z, seed_count, index if layer == self.depth - 1 else None)
        return Output(self.classifier(h), h)
