"""Layers and tensor utilities that several backbones share.

Shapes: N nodes, E edges, H heads, D channels per head, P metapaths.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import chain

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.ids import IdEmbeddings, select_embeddings
from hetaug_pl.backbones.regularization import compute_dense_dropout_factor, scale_odds
from hetaug_pl.graph import Schema
from hetaug_pl.graph.blocks import MergedBlock
from hetaug_pl.graph.derived_features import project_features
from hetaug_pl.graph.features import find_feature_relations
from hetaug_pl.graph.relations import concat_adjacencies
from hetaug_pl.ops.dense import compute_weighted_sum, linear
from hetaug_pl.ops.dropout import dropout

#: The hidden channels of semantic attention, as in HAN.
SEMANTIC_CHANNELS = 128
#: A featureless target type has no learned vector if `id_edge_fraction` is at least this value.
MIN_ID_EDGE_FRACTION = 0.5


def make_glorot_parameter(*shape: int) -> nn.Parameter:
    """Create a stack of matrices with Glorot uniform initialization.

    Args:
        *shape: The parameter's shape. Its last two sizes are the fan-in and the fan-out.

    Returns:
        The parameter.
    """
    bound = math.sqrt(6 / (shape[-2] + shape[-1]))
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def get_receptive_types(schema: Schema, layer_count: int) -> list[list[str]]:
    """Return the node types in the receptive field of the target type, per layer.

    Args:
        schema: The graph's schema.
        layer_count: The number of message passing layers.

    Returns:
        The types that are required before the first layer, followed by those required after each layer.
    """
    layer_types = [[schema.target]]
    for _ in range(layer_count):
        layer_types.insert(0, schema.get_source_types(layer_types[0]))
    return layer_types


class Inputs(nn.Module):
    """Project the features of each node type to `width` channels, with one matrix per type.

    A featureless type takes the mean of its neighbors' projected features, which is cheaper than
    projecting their mean. If no neighboring type has features, each node gets a learned vector.
    `IdEmbeddings` adds to the result, and replaces that vector for the types that it covers.

    Args:
        schema: The graph's schema.
        node_types: The node types to return features for.
        width: The number of output channels.
        bias: Whether to add a learned bias per node type.
    """

    def __init__(self, schema: Schema, node_types: Sequence[str], width: int, bias: bool = True) -> None:
        super().__init__()
        self.node_types, self.width = list(node_types), width
        #: For each featureless type, the incoming relations whose source type has features.
        self.feature_relations = {
            name: find_feature_relations(schema, name) for name in node_types if not schema.widths[name]
        }
        used_types = {*node_types, *(relation[0] for relation in chain(*self.feature_relations.values()))}
        id_types = set(schema.id_types) - {schema.target}
        if schema.statistics and schema.statistics.id_edge_fraction >= MIN_ID_EDGE_FRACTION:
            id_types.add(schema.target)
        imputed_types = {name for name, relations in self.feature_relations.items() if relations}
        self.id_only_types = sorted(id_types.intersection(self.feature_relations) - imputed_types)
        projected_types = used_types.difference(imputed_types, self.id_only_types)
        self.projected_types = [name for name in schema.counts if name in projected_types]
        # A ParameterDict would reject some type names, such as "type", as keys.
        self.weights = nn.ParameterList(
            make_glorot_parameter(schema.widths[name] or schema.counts[name], width)
            for name in self.projected_types
        )
        self.bias = nn.Parameter(torch.zeros(len(node_types), width)) if bias else None
        self.ids = IdEmbeddings(schema, node_types, width)
        self.dense_columns = {  # an augmenter may have reduced the feature dimension
            name: tuple(column for column in columns if column < schema.widths[name])
            for name, columns in (schema.statistics.dense_columns if schema.statistics else {}).items()
        }

    def forward(self, graph: HeteroData, drop: float) -> dict[str, Tensor]:
        """Compute the input features of the first layer.

        Args:
            graph: The input graph.
            drop: The dropout rate on features and id embeddings.

        Returns:
            A tensor of shape `[N, width]` for each of `node_types`.
        """
        h = {
            name: select_embeddings(graph, name, weight)
            if name in self.feature_relations
            else _project_features(graph[name].x, weight, drop, self.dense_columns.get(name, ()))
            for name, weight in zip(self.projected_types, self.weights, strict=True)
        }
        for name, relations in self.feature_relations.items():
            if relations:
                source_features = torch.cat([h[source] for source, _, _ in relations])
                h[name] = concat_adjacencies(graph, relations).mean(source_features)
        for name in self.id_only_types:
            h[name] = self.ids.tables[0].new_zeros(graph[name].num_nodes, self.width)
        h = self.ids(graph, {name: h[name] for name in self.node_types}, drop)
        if self.bias is None:
            return h
        return {name: h[name] + bias for name, bias in zip(self.node_types, self.bias, strict=True)}


def _project_features(x: Tensor, weight: Tensor, rate: float, dense_columns: tuple[int, ...]) -> Tensor:
    """Compute `dropout(x, rate) @ weight`, with a lower dropout rate on `dense_columns`."""
    if not rate or not dense_columns:
        return project_features(x, weight, rate)
    index = _make_index(dense_columns, x.device)
    dense_rate = scale_odds(rate, compute_dense_dropout_factor(len(index)))
    dense_output = dropout(x.index_select(1, index), dense_rate) @ weight.index_select(0, index)
    return dense_output + project_features(x, weight.index_fill(0, index, 0), rate)


@cache
@torch.inference_mode(False)
def _make_index(indices: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(indices, device=device)


class SemanticAttention(nn.Module):
    """Fuse the embeddings z_p of the metapaths p, with attention weights that all nodes share.

        beta_p = softmax_p(mean_i q^T tanh(W z_ip + b))
        h_i = sum_p beta_p z_ip

    Args:
        channels: The number of channels of an embedding.
        is_scaled: Whether scores are scaled as in dot-product attention. Otherwise a high learning rate can
            saturate the softmax in the first epochs, after which the other metapaths get no gradient.
    """

    def __init__(self, channels: int, is_scaled: bool = False) -> None:
        super().__init__()
        self.scale = SEMANTIC_CHANNELS**-0.5 if is_scaled else 1
        self.key = nn.Linear(channels, SEMANTIC_CHANNELS)
        self.query = nn.Linear(SEMANTIC_CHANNELS, 1, bias=False)

    def forward(self, embeddings: Sequence[Tensor], seed_count: int, index: Tensor | None = None) -> Tensor:
        """Compute the attention-weighted sum of `embeddings`.

        Args:
            embeddings: A tensor of shape `[N, channels]` per metapath.
            seed_count: The number of leading nodes that determine the weights. The other nodes of a
                mini-batch have incomplete neighborhoods.
            index: The nodes to return, or `None` for all.

        Returns:
            A tensor with `channels` columns and a row per returned node.
        """
        # Metapaths with equal graphs can pass the same tensor, which is then processed once.
        counts = Counter(embeddings)
        seeds = (z if seed_count == len(z) else z[:seed_count] for z in counts)
        scores = self.query(torch.stack([self._compute_mean_key(z) for z in seeds]))[:, 0] * self.scale
        if len(counts) < len(embeddings):
            log_counts = map(math.log, counts.values())
            scores = torch.stack(list(map(torch.add, scores, log_counts, strict=True)))
        outputs = [z if index is None else z.index_select(0, index) for z in counts]
        return compute_weighted_sum(scores.softmax(0), outputs)

    def _compute_mean_key(self, z: Tensor) -> Tensor:
        # tanh(k) = 2 sigmoid(2k) - 1. Scaling the weights and the mean avoids further passes over the nodes.
        return linear(z, 2 * self.key.weight.T, 2 * self.key.bias).sigmoid_().sum(0) * (2 / len(z)) - 1


class AdditiveAttention(nn.Module):
    """Compute GAT's attention score `a^T [x_dst ; x_src]` as a destination term plus a source term.

    Args:
        heads: The number of attention heads.
        channels: The number of channels per head.
    """

    def __init__(self, heads: int, channels: int) -> None:
        super().__init__()
        self.vectors = make_glorot_parameter(heads, 2, channels)

    def forward(self, x: Tensor, first_head: int = 0) -> tuple[Tensor, Tensor]:
        """Compute each node's two score terms.

        Args:
            x: Node features, `[N, H, D]`.
            first_head: The index of the first of these H heads, if `x` has only some of the heads.

        Returns:
            The destination terms and the source terms, each `[H, N]`.
        """
        head_count = x.shape[1]
        vectors = self.vectors[first_head : first_head + head_count].permute(1, 2, 0)  # [2, D, H]
        # One block-diagonal product is faster than a product per head, and leaves `x` in its layout.
        matrix = vectors.diag_embed(dim1=1, dim2=2).reshape(2 * head_count, -1)  # [2 * H, H * D]
        dst_scores, src_scores = (matrix @ x.flatten(1).T).chunk(2)
        return dst_scores, src_scores

    def compute_weights(
        self, block: MergedBlock, x: Tensor, slope: float, drop_rate: float, edge_scores: Tensor | None = None
    ) -> Tensor:
        """Compute the softmax of the scores over each destination's incoming edges.

        Args:
            block: The edges.
            x: Features of the input nodes, `[N, H, D]`.
            slope: The negative slope of the LeakyReLU.
            drop_rate: The dropout rate on the result.
            edge_scores: A term that is added to the scores before the LeakyReLU, `[H, E]`.

        Returns:
            The attention weights, `[H, E]`.
        """
        dst_scores, src_scores = self(x)
        dst_scores, adjacency = block.select_outputs(dst_scores, dim=1), block.adjacency
        scores = adjacency.compute_additive_scores(dst_scores, src_scores, slope, edge_scores)
        return dropout(adjacency.softmax(scores), drop_rate, block.entries, dim=1)
