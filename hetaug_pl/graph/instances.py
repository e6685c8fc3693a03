"""Sampling a bounded number of metapath instances per node, without enumerating all instances."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import cumsum

from hetaug_pl.graph.metapaths import Metapath
from hetaug_pl.graph.parts import get_training_node_ids
from hetaug_pl.graph.relations import EdgeTensors, get_edges, get_nonzero_adjacency
from hetaug_pl.ops.adjacency import Adjacency
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.ops.sorting import find_unique
from hetaug_pl.ops.systematic_sampling import get_node_offsets, make_fixed_offsets, sample_ranks
from hetaug_pl.ops.tensors import gather_last_dim


class MetapathInstances(NamedTuple):
    """The paths that instantiate a metapath, grouped by the target node at which they start.

    Attributes:
        incidence: A `[num_targets, num_instances]` matrix with one entry per instance, whose weight is the
            product of the instance's edge weights.
        hops: For each hop, a `[num_targets, num_hop_nodes]` matrix. The column of entry `i` is the node
            that instance `i` visits at that hop.
        distinct_hops: For the leading hops, where the instances of a node often coincide: the hop's matrix
            without duplicate entries, and a matrix that maps each instance to its entry.
    """

    incidence: Adjacency
    hops: list[Adjacency]
    distinct_hops: Sequence[tuple[Adjacency, Adjacency]] = ()

    def aggregate(self, hop_index: int, weights: Tensor, x: Tensor) -> Tensor:
        """Sum the features of the nodes that each target node's instances visit at one hop.

        Args:
            hop_index: The index of the hop.
            weights: The weight of each instance, `[num_heads, num_instances]`.
            x: The features that all heads share, `[num_hop_nodes, channels]`.

        Returns:
            The weighted sums, `[num_targets, num_heads, channels]`.
        """
        hop = self.hops[hop_index]
        if hop_index < len(self.distinct_hops):
            hop, entry_map = self.distinct_hops[hop_index]
            weights = entry_map.sum_columns(weights)
        return hop.aggregate(weights, x[:, None].expand(-1, len(weights), -1))


def get_metapath_instances(graph: HeteroData, metapath: Metapath, cap: int) -> MetapathInstances:
    """Return the instances of a metapath that start at each target node.

    Args:
        graph: The graph or mini-batch.
        metapath: The metapath.
        cap: The maximum number of instances per node. A node with more gets a fixed sample, in which all of
            its instances have the same inclusion probability.

    Returns:
        The instances, which are cached until the edges change.
    """
    target = metapath[0][2]
    node_ids = None if "batch_size" in graph[target] else get_training_node_ids(graph, target)
    return _sample_instances(tuple(get_edges(graph, relation) for relation in metapath), cap, node_ids)


@PerTensorCache
def _sample_instances(edges: tuple[EdgeTensors, ...], cap: int, node_ids: Tensor | None) -> MetapathInstances:
    hops = [get_nonzero_adjacency(hop_edges) for hop_edges in edges]
    if len(hops) == 1 and edges[0].is_padded:
        return _sample_padded_instances(hops[0], cap)
    device = hops[0].rows.device
    # Index the instances in lexicographic order. `prefix_sums[h][e]` is the number of path suffixes that
    # start with an entry before `e` at hop `h`.
    path_counts = torch.ones(hops[-1].shape[1], dtype=torch.long, device=device)
    prefix_sums: list[Tensor] = []
    for hop in reversed(hops):
        prefix_sums.insert(0, cumsum(path_counts[hop.columns]))
        path_counts = prefix_sums[0][hop.offsets].diff()

    # Evenly spaced ranks distribute the sample over the edges of the first hop.
    offsets = make_fixed_offsets(path_counts) if node_ids is None else get_node_offsets(node_ids)
    rows, ranks = sample_ranks(path_counts, cap, offsets)

    nodes, matrices, weight = rows, [], None
    for hop, prefix_sum in zip(hops, prefix_sums, strict=True):
        path_index = prefix_sum[hop.offsets[nodes]] + ranks
        entries = torch.searchsorted(prefix_sum, path_index, right=True) - 1
        nodes, ranks = hop.columns[entries], path_index - prefix_sum[entries]
        matrices.append(Adjacency(rows, nodes, (len(path_counts), hop.shape[1])))
        if hop.weight is not None:
            weight = gather_last_dim(hop.weight, entries) * (1 if weight is None else weight)
    columns = torch.arange(len(rows), device=device)
    incidence = Adjacency(rows, columns, (len(path_counts), len(rows)), weight)
    return MetapathInstances(incidence, matrices, [_merge_duplicates(hop, columns) for hop in matrices[:-1]])


def _merge_duplicates(hop: Adjacency, instance_ids: Tensor) -> tuple[Adjacency, Adjacency]:
    stride = max(hop.shape[1], 1)
    keys, entries = find_unique(hop.rows * stride + hop.columns)
    entry_map = Adjacency(instance_ids, entries, (len(entries), len(keys)))
    return Adjacency(keys // stride, keys % stride, hop.shape), entry_map


def _sample_padded_instances(hop: Adjacency, cap: int) -> MetapathInstances:
    """Sample the edges of one padded relation with static shapes: unsampled edges get zero weight."""
    weight = hop.values(torch.float32)
    is_edge = (weight > 0).long()
    degrees = hop.sum_rows(is_edge)
    ranks = is_edge.cumsum(0) - hop.gather_rows(degrees.cumsum(0) - degrees)  # 1-based within each row
    offsets = (torch.rand(len(degrees), device=degrees.device) * degrees).long()
    mask = (ranks * cap + hop.gather_rows(offsets)) % hop.gather_rows(degrees.clamp(min=1)) < cap
    columns = torch.arange(len(ranks), device=ranks.device)
    return MetapathInstances(Adjacency(hop.rows, columns, (len(degrees), len(ranks)), weight * mask), [hop])
