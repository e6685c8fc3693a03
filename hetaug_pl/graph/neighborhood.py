"""Metapath reachability graphs that store each distinct neighbor set once.

Dense metapath graphs have few distinct rows: ACM's PSP has 4.3 million entries and 60 distinct sets.

Shapes: N nodes, S sets, U nodes with a shared set, D channels.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import cumsum

from hetaug_pl.graph.metapaths import Metapath
from hetaug_pl.graph.parts import is_reindexed
from hetaug_pl.graph.relations import EdgeTensors, get_edges, get_nonzero_adjacency
from hetaug_pl.ops.adjacency import Adjacency
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.ops.sorting import find_unique
from hetaug_pl.ops.systematic_sampling import find_max_cap, make_fixed_offsets, sample_ranks
from hetaug_pl.ops.tensors import gather_last_dim
from hetaug_pl.utils.logging import log_warning

#: The default of `metapath_entries`. A metapath graph whose distinct sets need more entries is sampled.
DEFAULT_MAX_ENTRIES = 2_000_000
#: The minimum sample size per set, regardless of the number of sets.
MIN_SAMPLE_SIZE = 16
#: Before deduplication, the unions of weighted sets may exceed the entry budget by this factor.
MAX_DUPLICATION_FACTOR = 4
#: The maximum number of entries, including duplicates, that a GPU materializes for set unions (about 2 GB).
MAX_DEVICE_ENTRIES = 30_000_000
#: Attention shares a set between its nodes if that reduces the computation by more than this factor.
MIN_SHARING_SPEEDUP = 8
#: With fewer entries in shared sets, the fixed overhead of sharing exceeds its savings.
MIN_SHARED_ENTRIES = 50_000


class AttentionPartition(NamedTuple):
    """A graph with self-loops, partitioned into entries for per-edge attention and shared neighbor sets.

    Attributes:
        direct: The materialized rows and the added self-loops, `[N, N]`.
        shared_sets: The large sets that many nodes share, `[S, N]`.
        shared_node_index: The nodes whose neighbor set is in `shared_sets`, `[U]`.
        shared_set_index: The row of `shared_sets` for each of those nodes, `[U]`.
    """

    direct: Adjacency
    shared_sets: Adjacency
    shared_node_index: Tensor
    shared_set_index: Tensor


@dataclass(frozen=True, eq=False)
class Neighborhood:
    """A homogeneous graph in which the neighbors of node `v` are row `set_index[v]` of `sets`.

    Args:
        sets: The neighbor sets, `[num_sets, num_nodes]`.
        set_index: The row of `sets` for each node, `[num_nodes]`.
        is_sampled: Whether the largest sets are samples of the exact ones.
    """

    sets: Adjacency
    set_index: Tensor
    is_sampled: bool = False

    @staticmethod
    def from_edge_index(edge_index: Tensor, nodes: int) -> Neighborhood:
        """Build an unweighted graph from an edge list. Duplicate edges are merged.

        Args:
            edge_index: The source and destination indices, `[2, num_edges]`.
            nodes: The number of nodes.

        Returns:
            The graph in which the neighbors of a node are the sources of its incoming edges.
        """
        return _build_neighborhood((EdgeTensors(edge_index, None, (nodes, nodes)),), DEFAULT_MAX_ENTRIES)

    @property
    def degrees(self) -> Tensor:
        """The number of neighbors of each node, `[num_nodes]`."""
        return self.sets.offsets.diff()[self.set_index]

    def mean(self, x: Tensor, scale: float = 1) -> Tensor:
        """Compute the weighted mean of `x` over the neighbors of each node.

        Args:
            x: The node features, `[num_nodes, channels]`.
            scale: A factor on the result.

        Returns:
            The means, `[num_nodes, channels]`, with zeros for a node without neighbors.
        """
        return self.sets.mean(x, scale).index_select(0, self.set_index)

    def sum_neighbors(self, x: Tensor) -> Tensor:
        """Sum `x` over the neighbors of each node, ignoring edge weights.

        Args:
            x: The node features, `[num_nodes, channels]`.

        Returns:
            The sums, `[num_nodes, channels]`.
        """
        return self.sum_sets(x).index_select(0, self.set_index)

    def sum_sets(self, x: Tensor) -> Tensor:
        """Sum `x` over the members of each neighbor set, ignoring edge weights.

        Args:
            x: The node features, `[num_nodes, channels]`.

        Returns:
            The sums, `[num_sets, channels]`.
        """
        return self.sets.aggregate(torch.ones_like(self.sets.rows, dtype=x.dtype), x)

    def scatter_sum_by_set(self, x: Tensor) -> Tensor:
        """Sum `x` over the nodes that have the same `set_index`.

        Args:
            x: The node features, `[num_nodes, channels]`.

        Returns:
            The sums, `[num_sets, channels]`.
        """
        return x.new_zeros(self.sets.shape[0], x.shape[1]).index_add_(0, self.set_index, x)

    def count_block_edges(self, groups: csr_array) -> csr_array:
        """Count the edges between groups of nodes: `groups.T @ A @ groups` for the unweighted adjacency `A`.

        Args:
            groups: The group memberships, `[num_nodes, num_groups]`.

        Returns:
            The number of edges from each column's group to each row's group, `[num_groups, num_groups]`.
        """
        nodes = torch.arange(len(self.set_index), device=self.set_index.device)
        assignment = _to_boolean_csr(Adjacency(nodes, self.set_index, (len(nodes), self.sets.shape[0])))
        return (groups.T @ assignment) @ (_to_boolean_csr(self.sets) @ groups)

    def get_missing_loop_mask(self) -> Tensor:
        """Return a mask `[num_nodes]` that is `True` for the nodes without a self-loop."""
        loop_nodes = self.sets.columns[self.set_index[self.sets.columns] == self.sets.rows]
        return torch.ones_like(self.set_index, dtype=torch.bool).index_fill(0, loop_nodes, False)

    def to_adjacency(self) -> Adjacency:
        """Materialize the `[num_nodes, num_nodes]` adjacency matrix, which can be far larger than `sets`."""
        return self.sets.select_rows(self.set_index)

    @cached_property
    @torch.inference_mode(False)
    def attention_partition(self) -> AttentionPartition:
        """This graph with a self-loop at every node, partitioned for `apply_attention`."""
        sets, set_index = self.sets, self.set_index
        set_sizes, node_counts = sets.offsets.diff(), set_index.bincount(minlength=sets.shape[0])
        is_shared = set_sizes * node_counts > MIN_SHARING_SPEEDUP * (set_sizes + node_counts)
        is_shared &= (set_sizes * node_counts)[is_shared].sum() >= MIN_SHARED_ENTRIES
        shared_nodes, direct_nodes = (mask[set_index].nonzero()[:, 0] for mask in (is_shared, ~is_shared))
        edges, loops = sets.select_rows(set_index[direct_nodes]), self.get_missing_loop_mask().nonzero()[:, 0]
        rows, columns = torch.cat([direct_nodes[edges.rows], loops]), torch.cat([edges.columns, loops])
        weight = None if edges.weight is None else torch.cat([edges.weight, torch.ones_like(loops)])
        direct = Adjacency.from_coo(rows, columns, (len(set_index), len(set_index)), weight)
        shared_index = (is_shared.cumsum(0) - 1)[set_index[shared_nodes]]
        shared_sets = sets.select_rows(is_shared.nonzero()[:, 0])
        return AttentionPartition(direct, shared_sets, shared_nodes, shared_index)


class _PaddedNeighborhood(Neighborhood):
    """The graph of one padded relation. It shares no sets, so no tensor shape depends on the edges."""

    @cached_property
    def attention_partition(self) -> AttentionPartition:
        sets, nodes = self.sets, self.set_index
        weight = sets.values(torch.float32)
        is_loop_missing = sets.sum_rows(weight * (sets.rows == sets.columns)) == 0
        rows, columns = torch.cat([sets.rows, nodes]), torch.cat([sets.columns, nodes])
        direct = Adjacency.from_coo(rows, columns, sets.shape, torch.cat([weight, is_loop_missing]))
        return AttentionPartition(direct, sets, nodes[:0], nodes[:0])


def metapath_neighborhood(graph: HeteroData, metapath: Metapath) -> Neighborhood:
    """Connect each target node to the end nodes of the metapath instances that start at it.

    Zero-weight edges are ignored. The weight of a neighbor is the maximum weight of the last edge of the
    instances that end at it. If the result needs more than `graph.metapath_entries` entries, the largest
    neighbor sets are replaced with fixed samples. Each neighbor is then sampled with probability proportional
    to its number of occurrences in the sets that are merged to form the neighbor set.

    Args:
        graph: The graph or mini-batch.
        metapath: The metapath, such as a value of `Schema.metapaths`.

    Returns:
        The metapath graph on the target nodes, which is cached until the edges change.

    Raises:
        InputError: If `graph` lacks an edge type of `metapath`.
    """
    budget = getattr(graph, "metapath_entries", None) or DEFAULT_MAX_ENTRIES
    neighborhood = _build_neighborhood(tuple(get_edges(graph, relation) for relation in metapath), budget)
    if neighborhood.is_sampled and not is_reindexed(graph):
        _warn_sampled_once("-".join([metapath[0][2], *(relation[0] for relation in metapath)]), budget)
    return neighborhood


@cache
def _warn_sampled_once(name: str, budget: int) -> None:
    log_warning(f"Metapath {name} exceeds data.metapath_entries={budget}, so its neighbors are sampled.")


@PerTensorCache
def _build_neighborhood(hops: tuple[EdgeTensors, ...], budget: int) -> Neighborhood:
    """Compose `hops` from the last to the first, without materializing their full product.

    The intermediate result is factorized: `selection` assigns each node some rows of `basis`, whose union is
    its neighbor set. `basis` has the sets of the hop with the fewest distinct sets so far.
    """
    last_hop = get_nonzero_adjacency(hops[-1])
    if len(hops) == 1 and hops[0].is_padded:
        return _PaddedNeighborhood(last_hop, _arange_rows(last_hop))
    first_hop = _deduplicate_rows(_coalesce_entries(last_hop))
    basis, selection = first_hop.sets, Neighborhood(_make_identity(first_hop.sets), first_hop.set_index)
    for hop in map(get_nonzero_adjacency, reversed(hops[:-1])):
        if selection.sets.shape[0] < basis.shape[0]:
            bottleneck = _compute_unions(selection, basis, budget)
            basis, selection = bottleneck.sets, replace(bottleneck, sets=_make_identity(bottleneck.sets))
        # Nodes whose neighbors have the same sets get the same union.
        columns = gather_last_dim(selection.set_index, hop.columns)
        node_to_set = Adjacency(hop.rows, columns, (hop.shape[0], selection.sets.shape[0]))
        groups = replace(_deduplicate_rows(_coalesce_entries(node_to_set)), is_sampled=selection.is_sampled)
        selection = _deduplicate_sets(_compute_unions(groups, selection.sets, budget))
    return _deduplicate_sets(_compute_unions(selection, basis, budget)) if len(hops) > 1 else first_hop


def _deduplicate_sets(graph: Neighborhood) -> Neighborhood:
    unique_sets = _deduplicate_rows(graph.sets)
    return replace(graph, sets=unique_sets.sets, set_index=unique_sets.set_index[graph.set_index])


def _arange_rows(matrix: Adjacency) -> Tensor:
    return torch.arange(matrix.shape[0], device=matrix.rows.device)


def _make_identity(matrix: Adjacency) -> Adjacency:
    """Return the identity matrix with as many rows as `matrix`."""
    return Adjacency(_arange_rows(matrix), _arange_rows(matrix), (matrix.shape[0], matrix.shape[0]))


def _coalesce_entries(matrix: Adjacency) -> Adjacency:
    """Merge duplicate entries, keeping their maximum weight."""
    stride, weight = max(matrix.shape[1], 1), matrix.weight
    keys, inverse_index = find_unique(matrix.rows * stride + matrix.columns)
    if weight is not None:
        weight = weight.new_zeros(len(keys)).scatter_reduce(0, inverse_index, weight, "amax")
    return Adjacency(keys // stride, keys % stride, matrix.shape, weight)


def _deduplicate_rows(sets: Adjacency) -> Neighborhood:
    """Store equal rows once. Weighted rows are not merged, because each weight has a separate gradient."""
    if sets.weight is not None:
        return Neighborhood(sets, _arange_rows(sets))
    keys = _make_hash_keys(sets.shape[1], sets.rows.device)
    hashes, indices = sets.sum_rows(gather_last_dim(keys, sets.columns)).unique(return_inverse=True)
    rows = torch.zeros_like(hashes).scatter_reduce(0, indices, _arange_rows(sets), "amin", include_self=False)
    return Neighborhood(sets.select_rows(rows), indices)


@lru_cache(maxsize=16)
def _make_hash_keys(count: int, device: torch.device) -> Tensor:
    """Generate int64 keys whose wrapping sums over two different sets collide with probability near 2^-63."""
    return torch.empty(count, dtype=torch.long).random_(generator=torch.Generator().manual_seed(0)).to(device)


def _compute_unions(graph: Neighborhood, sets: Adjacency, budget: int) -> Neighborhood:
    """Replace each set of `graph`, whose members are row indices of `sets`, with the union of those rows."""
    selection = graph.sets
    shape, lengths = (selection.shape[0], sets.shape[1]), sets.offsets.diff()[selection.columns]
    counts = selection.sum_rows(lengths)
    # Attention materializes a set once per node, unless enough nodes share it.
    node_counts = graph.set_index.bincount(minlength=shape[0])
    costs, max_sizes = node_counts.where(node_counts <= MIN_SHARING_SPEEDUP, 1), counts.clamp(max=shape[1])
    is_weighted = sets.weight is not None
    if (max_sizes * costs).sum() > budget or (is_weighted and counts.sum() > MAX_DUPLICATION_FACTOR * budget):
        cap = max(find_max_cap(counts, budget, costs), MIN_SAMPLE_SIZE)
        if (counts > cap).any() and (shape[1] > cap or is_weighted):
            sampled_sets = _coalesce_entries(_sample_unions(selection, sets, lengths, cap))
            return Neighborhood(sampled_sets, graph.set_index, is_sampled=True)
    # Weighted unions are materialized with duplicates. So are small unions on a GPU, to avoid a host copy.
    if is_weighted or (not counts.is_cpu and counts.sum() < MAX_DEVICE_ENTRIES):
        member_sets = sets.select_rows(selection.columns)
        unions = Adjacency(selection.rows[member_sets.rows], member_sets.columns, shape, member_sets.weight)
        return replace(graph, sets=_coalesce_entries(unions))
    product = (_to_boolean_csr(selection) @ _to_boolean_csr(sets)).tocoo()  # SciPy stores no duplicates.
    rows, columns = (torch.from_numpy(index).to(sets.rows) for index in product.coords)
    return replace(graph, sets=Adjacency(rows, columns, shape))


def _sample_unions(selection: Adjacency, sets: Adjacency, lengths: Tensor, cap: int) -> Adjacency:
    """Sample up to `cap` entries from the concatenated rows of `sets` that each row of `selection` lists."""
    prefix_sums = cumsum(lengths)
    starts = prefix_sums[selection.offsets]
    rows, ranks = sample_ranks(starts.diff(), cap, make_fixed_offsets(starts[1:]))
    flat_index = ranks.add_(gather_last_dim(starts, rows))
    segments = torch.searchsorted(prefix_sums, flat_index, right=True).sub_(1)
    entries = flat_index.add_(gather_last_dim(sets.offsets[selection.columns] - prefix_sums[:-1], segments))
    weight = None if sets.weight is None else gather_last_dim(sets.weight, entries)
    return Adjacency(rows, gather_last_dim(sets.columns, entries), (len(starts) - 1, sets.shape[1]), weight)


def _to_boolean_csr(matrix: Adjacency) -> csr_array:
    columns, offsets = matrix.columns.cpu().numpy(), matrix.offsets.cpu().numpy()
    return csr_array((np.ones(len(columns), dtype=bool), columns, offsets), shape=matrix.shape)
