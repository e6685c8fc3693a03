"""HGT: Hu et al., Heterogeneous Graph Transformer, 2020.

Shapes: N nodes, E edges, R relations, H heads, D channels per head.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.base import Backbone, Output
from hetaug_pl.backbones.layers import (
    Inputs,
    get_receptive_types,
    make_glorot_parameter,
)
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema
from hetaug_pl.graph.blocks import TypedBlock, make_typed_blocks
from hetaug_pl.ops.dense import Linear, compute_weighted_sum, tanh
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.ops.grouped_linear import apply_grouped_linear
from hetaug_pl.ops.tensors import select_subset


class HGT(Backbone):
    """Dot-product attention over all incoming edges, with weights per node type and per relation.

    An edge j -> i of relation r has source type s and destination type t. Each head has D channels, the
    heads of m_i are concatenated, and the first layer's input is the tanh of the projected features:

        alpha_ij = softmax_j(mu_r (Q_t h_i)^T A_r K_s h_j / sqrt(D))
        m_i = sum_j alpha_ij M_r V_s h_j
        h_i' = LayerNorm(g_t O_t GELU(m_i) + (1 - g_t) h_i)

    Q, K, V and O are affine maps, A and M are matrices, mu is a scalar and g is a sigmoid gate.

    Args:
        hidden: Number of hidden channels, summed over the heads.
        heads: Number of attention heads.
        layers: Number of transformer layers.
        dropout: Dropout rate on the input features and on each layer's aggregated messages. The default
            adapts to the graph.
    """

    replayable = prunes_nodes = True
    lr = 0.002
    search_space: ClassVar[SearchSpace] = {"heads": [1, 2, 4, 8], "layers": Range(1, 4)}

    def __init__(self, hidden: int = 64, heads: int = 4, layers: int = 2, dropout: float = 0.7) -> None:
        super().__init__(hidden, layers, dropout, heads)

    def create(self, schema: Schema) -> None:
        self.layer_types = get_receptive_types(schema, self.depth)
        self.inputs = Inputs(schema, self.layer_types[0], self.hidden)
        self.layers = nn.ModuleList(
            HGTLayer(schema, *io_types, self.hidden, self.heads) for io_types in pairwise(self.layer_types)
        )
        self.classifier = schema.task.make_head(self.hidden)

    def compute(self, graph: HeteroData, index: Tensor | None = None) -> Output:
        blocks = make_typed_blocks(graph, self.schema, self.layer_types, index, self.depth)
        inputs = self.inputs(graph, self.drop)
        h = {name: tanh(select_subset(x, blocks[0].inputs.get(name))) for name, x in inputs.items()}
        for layer, block in zip(self.layers, blocks, strict=True):
            h = layer(block, h, self.drop)
        embeddings = h[self.schema.target]
        return Output(self.classifier(embeddings), embeddings)


class HGTLayer(nn.Module):
    """Update the destination types, with one softmax over the incoming edges of all relations.

    Args:
        schema: The graph's schema.
        src_types: The node types of the layer's input.
        dst_types: The node types of the layer's output.
        hidden: The number of input and output channels, summed over the heads.
        heads: The number of attention heads.
    """

    def __init__(
        self, schema: Schema, src_types: list[str], dst_types: list[str], hidden: int, heads: int
    ) -> None:
        super().__init__()
        self.src_types, self.dst_types, self.heads, channels = src_types, dst_types, heads, hidden // heads
        self.relations = [relation for relation in schema.relations if relation[2] in dst_types]
        type_indices = [src_types.index(source) for source, _, _ in self.relations]
        self.src_type_index = nn.Buffer(torch.tensor(type_indices, dtype=torch.long), persistent=False)
        # Dimension 1 of both maps selects keys or values. The last row of a source's matrix is its bias.
        src_weights = torch.empty(len(src_types), 2, heads, hidden + 1, channels)
        self.sender_maps = nn.Parameter(src_weights.uniform_(-(hidden**-0.5), hidden**-0.5))
        self.relation_maps = make_glorot_parameter(len(self.relations), 2, heads, channels, channels)
        self.prior = nn.Parameter(torch.ones(len(self.relations), heads))
        self.queries = cast(Sequence[nn.Linear], nn.ModuleList(nn.Linear(hidden, hidden) for _ in dst_types))
        self.outputs = nn.ModuleList(Linear(hidden, hidden) for _ in dst_types)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in dst_types)
        self.skip = nn.Parameter(torch.ones(len(dst_types)))

    def forward(self, block: TypedBlock, h: dict[str, Tensor], dropout_rate: float) -> dict[str, Tensor]:
        """Apply the layer.

        Args:
            block: The edges.
            h: Features of shape `[N, hidden]` per source type.
            dropout_rate: The dropout rate on the aggregated messages.

        Returns:
            Features of shape `[N, hidden]` per destination type.
        """
        h_dst = [block.select_nodes(h, name) for name in self.dst_types]
        (queries,) = apply_grouped_linear(h_dst, [(query.weight.T, query.bias) for query in self.queries])
        sums = self._aggregate_messages(block, h, queries) if block.relations else torch.zeros_like(queries)
        updates, gates = gelu(sums).split([len(x) for x in h_dst]), self.skip.sigmoid()
        inputs_per_type = zip(self.dst_types, h_dst, updates, self.outputs, self.norms, gates, strict=True)
        h = {}
        for name, x, update, output, norm, gate in inputs_per_type:
            update = dropout(output(update), dropout_rate, block.outputs.get(name))
            h[name] = norm(compute_weighted_sum(torch.stack([1 - gate, gate]), [x, update]))
        return h

    def _aggregate_messages(self, block: TypedBlock, h: dict[str, Tensor], queries: Tensor) -> Tensor:
        """Return the attention-weighted sum of each destination's messages, `[N, H * D]`.

        The relation's matrices are multiplied into the source type's, so each relation needs one projection.
        """
        scale = self.prior * self.relation_maps.shape[-1] ** -0.5
        scales = torch.stack([scale, torch.ones_like(scale)], dim=1)[..., None, None]
        fused_weights = self.sender_maps.index_select(0, self.src_type_index) @ (self.relation_maps * scales)
        weights, biases = fused_weights.permute(0, 3, 1, 2, 4).flatten(2).split(queries.shape[1], dim=1)
        maps = dict(zip(self.relations, zip(weights, biases.squeeze(1), strict=True), strict=True))
        sources = [block.select_nodes(h, relation) for relation in block.relations]
        projections = apply_grouped_linear(sources, [maps[relation] for relation in block.relations], 2)
        keys, values = (x.unflatten(1, (self.heads, -1)) for x in projections)  # [sources, H, D]
        scores = block.adjacency.dot(queries.unflatten(1, (self.heads, -1)), keys)  # [H, E]
        return block.adjacency.aggregate(block.adjacency.softmax(scores), values).flatten(1)
