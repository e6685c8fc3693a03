"""Edge feature vectors, which HES uses to compare edges and NRMSE uses to compare samples."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from hetaug_pl.graph import EdgeType
from hetaug_pl.graph.features import compute_feature_codes, find_feature_relations, get_or_impute_features
from hetaug_pl.sampling.flat import FlatGraph
from hetaug_pl.utils.seeding import seed_generators

DEFAULT_CHANNELS = 32


def compute_edge_features(graph: FlatGraph, channels: int = DEFAULT_CHANNELS) -> Tensor:
    """Compute a feature vector for each edge.

    The vector concatenates up to three blocks of equal weight: the one-hot meta relation (source type,
    relation, destination type, and whether it is undirected), the standardized edge attributes, and
    the sum of the two endpoints' projected features.

    Args:
        graph: The graph.
        channels: Number of channels per node type for the endpoint features. With zero, only the
            meta relation is used, as in the HES paper.

    Returns:
        Features with unit L2 norm, `[num_edges, num_features]`.
    """
    schema, relations = graph.schema, list(graph.edge_ids)
    fields = [
        [schema.node_types.index(relation[0]) for relation in relations],
        list(range(len(relations))),
        [schema.node_types.index(relation[2]) for relation in relations],
        [int(relation in schema.symmetric) for relation in relations],
    ]
    meta_relations = torch.cat([one_hot(torch.tensor(field)) for field in fields], dim=1).float()
    blocks = [normalize(meta_relations)[torch.from_numpy(graph.relation_index)]]
    if channels:
        blocks.append(torch.block_diag(*(_standardize_attributes(graph, relation) for relation in relations)))
        if any(schema.widths.values()):
            with seed_generators("edge features"):
                # Each node type has its own principal components, so it needs separate channels.
                x = torch.block_diag(*(_encode_nodes(graph, name, channels) for name in schema.counts))
            blocks.append(normalize(x[graph.edge_index[0]] + x[graph.edge_index[1]]))
    return normalize(torch.cat(blocks, dim=1))


def _standardize_attributes(graph: FlatGraph, relation: EdgeType) -> Tensor:
    """Scale to a mean squared L2 norm of one. Normalizing each row would reduce a scalar to its sign."""
    store, edge_ids = graph.data[relation], graph.edge_ids[relation]
    attributes = [store[name][edge_ids].cpu() for name in ("edge_weight", "edge_attr") if name in store]
    values = torch.column_stack([torch.zeros(len(edge_ids), 0), *attributes]).detach().float()
    centered_values = values - values.mean(0)
    return centered_values / (centered_values.square().mean(0) * values.shape[1]).sqrt().clamp(min=1e-12)


def _encode_nodes(graph: FlatGraph, node_type: str, channels: int) -> Tensor:
    if graph.schema.widths[node_type] or find_feature_relations(graph.schema, node_type):
        x = get_or_impute_features(graph.data, graph.schema, node_type)
        return compute_feature_codes(x, channels).float().cpu()
    return torch.zeros(graph.schema.counts[node_type], 0)
