"""Graphon estimation for graphs that are too large for a dense node-to-block coupling.

The estimator runs on a node sample. Each node of the full graph is then assigned to the block with the
nearest centroid, and the graphon is the barycenter of that hard coupling: the edge density between blocks.

Shapes: N nodes, M sampled nodes, K blocks.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from hetaug_pl.graph import Adjacency, Neighborhood
from hetaug_pl.graph.labels import to_sparse_multi_hot
from hetaug_pl.graphon.base import Estimator
from hetaug_pl.ops.dense import linear

#: For a graph with more nodes, the estimator runs on a sample of at most this size.
MAX_SAMPLED_NODES = 10_000
#: Neighbors sampled per seed node. A uniform node sample would induce almost no edges.
NEIGHBORS_PER_SEED = 7
#: Number of nodes whose distances to all block centroids are computed at once.
CHUNK_SIZE = 8192


class BlockModel(NamedTuple):
    """A graphon with a hard assignment of nodes to blocks.

    Attributes:
        values: Edge probabilities between blocks, `[K, K]`.
        widths: The length of each block's subinterval of the unit interval, `[K]`.
        block_index: The block of each node, `[N]`.
    """

    values: Tensor
    widths: Tensor
    block_index: Tensor


def estimate_blocks(estimator: Estimator, graph: Neighborhood, features: Tensor | None) -> BlockModel:
    """Estimate the graphon of one graph of any size, and assign each node to a block.

    Args:
        estimator: The graphon estimator.
        graph: The observed graph.
        features: Node features `[N, channels]` that align the nodes, or `None` to align them by degree.

    Returns:
        The graphon and the block of each node.
    """
    if len(graph.set_index) <= MAX_SAMPLED_NODES:
        graphon = estimator([graph], None if features is None else [features])
        return BlockModel(graphon.values, graphon.widths, graphon.place())
    nodes = _sample_nodes(graph)
    graphon = estimator([_induce_subgraph(graph, nodes)], None if features is None else [features[nodes]])
    if features is None or not estimator.is_feature_based:
        # Noise below 0.5 distributes nodes of equal degree over the blocks that have this degree.
        degrees = graph.degrees.float()
        features = (degrees + torch.rand_like(degrees) / 2).log1p()[:, None]
    coupling = graphon.couplings[0].to(features.dtype)  # [K, M]
    centroids = coupling @ features[nodes] / coupling.sum(1, keepdim=True).clamp(min=1e-30)
    squared_norms, chunks = centroids.square().sum(1), features.split(CHUNK_SIZE)
    block_index = torch.cat([linear(chunk, -2 * centroids.T, squared_norms).argmin(1) for chunk in chunks])
    block_sizes = block_index.bincount(minlength=len(centroids))
    edge_counts = graph.count_block_edges(to_sparse_multi_hot(block_index, len(centroids))).toarray()
    values = torch.from_numpy(edge_counts).to(features) / block_sizes.outer(block_sizes).clamp(min=1)
    return BlockModel(values, block_sizes / len(block_index), block_index)


def _sample_nodes(graph: Neighborhood) -> Tensor:
    """Return the indices `[M]` of uniformly sampled seed nodes and of a sample of their neighbors."""
    seed_count = MAX_SAMPLED_NODES // (NEIGHBORS_PER_SEED + 1)
    seeds = torch.randperm(len(graph.set_index), device=graph.set_index.device)[:seed_count]
    neighbors = graph.sets.sample_columns(graph.set_index[seeds].repeat(NEIGHBORS_PER_SEED))
    return torch.cat([seeds, neighbors[neighbors >= 0]]).unique()


def _induce_subgraph(graph: Neighborhood, nodes: Tensor) -> Neighborhood:
    set_ids, set_index = graph.set_index[nodes].unique(return_inverse=True)
    sets = graph.sets.select_rows(set_ids)
    local_index = torch.full_like(graph.set_index, -1)
    local_index[nodes] = torch.arange(len(nodes), device=nodes.device)
    keep_mask = local_index[sets.columns] >= 0
    rows, columns = sets.rows[keep_mask], local_index[sets.columns[keep_mask]]
    return Neighborhood(Adjacency(rows, columns, (len(set_ids), len(nodes))), set_index)
