"""Imputation and dimensionality reduction of node features."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torch_geometric.data import HeteroData

from hetaug_pl.graph.parts import is_reindexed
from hetaug_pl.graph.relations import EdgeType, concat_adjacencies, merge_with_self_loops
from hetaug_pl.graph.schema import Schema
from hetaug_pl.ops.adjacency import Adjacency
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.utils.errors import InputError

#: The dimension of the structural codes, which represent nodes with neither features nor neighbor features.
STRUCTURE_CHANNELS = 32


def find_feature_relations(schema: Schema, node_type: str) -> list[EdgeType]:
    """Find the relations over which the features of a featureless node type can be imputed.

    Args:
        schema: The schema of the graph.
        node_type: The destination node type.

    Returns:
        The incoming edge types of `node_type` whose source type has features.
    """
    return [relation for relation in schema.get_incoming_edge_types(node_type) if schema.widths[relation[0]]]


def _find_feature_types(schema: Schema, node_type: str) -> list[str]:
    """List the node types whose features `get_or_impute_features` reads for `node_type`."""
    src_types = (relation[0] for relation in find_feature_relations(schema, node_type))
    return [node_type] if schema.widths[node_type] else list(dict.fromkeys(src_types))


def get_imputed_channels(schema: Schema, node_type: str) -> int:
    """Return the feature dimension of the result of `get_or_impute_features`.

    Args:
        schema: The schema of the graph.
        node_type: The node type.

    Returns:
        The number of channels, which is always positive.
    """
    return sum(schema.widths[name] for name in _find_feature_types(schema, node_type)) or STRUCTURE_CHANNELS


def get_or_impute_features(graph: HeteroData, schema: Schema, node_type: str) -> Tensor:
    """Return the features of a node type, and impute them if it has none.

    Imputed features are the mean neighbor features of each source type, concatenated. If no source type has
    features, they are structural codes.

    Args:
        graph: The graph or mini-batch.
        schema: The schema of the training graph.
        node_type: The node type.

    Returns:
        A tensor of shape `[num_nodes, get_imputed_channels(schema, node_type)]`.

    Raises:
        InputError: If structural codes are required and the nodes differ from those of the training graph.
    """
    if schema.widths[node_type]:
        return graph[node_type].x
    if "imputed_x" in graph[node_type] and is_reindexed(graph):  # It was imputed on the full graph.
        return graph[node_type].imputed_x
    if src_types := _find_feature_types(schema, node_type):
        relations = find_feature_relations(schema, node_type)
        matrices = [concat_adjacencies(graph, [r for r in relations if r[0] == name]) for name in src_types]
        fields = tuple(matrix.fields for matrix in matrices)
        return _compute_neighbor_means(fields, tuple(graph[name].x for name in src_types))
    if is_reindexed(graph):
        raise InputError(
            f"Node type {node_type!r} and its neighbors have no features, so the augmenter uses structural "
            "codes, which require the nodes of the training graph. Train it again on this graph."
        )
    matrix = merge_with_self_loops(graph, schema.relations, schema.node_types, len(schema.counts)).adjacency
    codes = _compute_structural_codes(matrix.rows, matrix.columns, tuple(schema.counts.values()))
    return codes[schema.node_types.index(node_type)]


@PerTensorCache
def _compute_neighbor_means(matrix_fields: tuple[tuple, ...], features: tuple[Tensor, ...]) -> Tensor:
    """Concatenate the neighbor means of `features`. The cache returns the same tensor in every step."""
    means = []
    for fields, x in zip(matrix_fields, features, strict=True):
        matrix = Adjacency(*fields)
        means.append(matrix.mean(x.repeat(matrix.shape[1] // max(len(x), 1), 1)))
    return torch.cat(means, dim=1)


def is_bag_of_words(graph: HeteroData, schema: Schema, node_type: str) -> bool:
    """Test whether the features of a node type, or those that they are imputed from, resemble word counts.

    Args:
        graph: The graph.
        schema: The schema of the graph.
        node_type: The node type.

    Returns:
        `True` if such features exist, are non-negative and are more than half zero.
    """
    features = [graph[name].x for name in _find_feature_types(schema, node_type)]
    return bool(features) and all((x >= 0).all() and x.count_nonzero() < x.numel() / 2 for x in features)


@PerTensorCache
def _compute_structural_codes(rows: Tensor, columns: Tensor, counts: tuple[int, ...]) -> tuple[Tensor, ...]:
    """Smooth random vectors over the edges (`rows`, `columns`), so that nearby nodes get similar codes.

    Returns:
        A tensor `[count, STRUCTURE_CHANNELS]` for each node count in `counts`.
    """
    shape, generator = (sum(counts), sum(counts)), torch.Generator().manual_seed(0)
    matrix = Adjacency.from_coo(torch.cat([rows, columns]), torch.cat([columns, rows]), shape)
    codes = torch.randn(shape[0], STRUCTURE_CHANNELS, generator=generator).to(rows.device)
    for _ in range(8):
        codes = normalize(matrix.mean(codes - codes.mean(0)))
    return codes.split(counts)


def compute_principal_components(centered_x: Tensor, component_count: int) -> Tensor:
    """Compute the leading principal components with a randomized SVD.

    Args:
        centered_x: Features with zero column means, `[num_rows, channels]`.
        component_count: The number of components.

    Returns:
        The components, `[channels, component_count]`, padded with zero columns if there are fewer.
    """
    _, _, components = torch.svd_lowrank(centered_x, q=min(component_count + 8, *centered_x.shape))
    return pad(components[:, :component_count], (0, max(component_count - components.shape[1], 0)))


def compute_feature_codes(x: Tensor, channels: int) -> Tensor:
    """Project features onto their principal components, and normalize each row to unit L2 norm.

    Args:
        x: The features, `[num_nodes, in_channels]`.
        channels: The number of principal components.

    Returns:
        The codes, `[num_nodes, channels]`.
    """
    if not len(x):
        return x.new_zeros(0, channels)
    centered_x = x - x.mean(0)
    return normalize(centered_x @ compute_principal_components(centered_x, channels))
