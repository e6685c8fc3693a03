"""Graph sampling from graphons, in time linear in the edges and without host-device synchronization.

Shapes: P graphons, K blocks per graphon, N nodes, E edges per sampled graph including padding.
"""

import torch
from torch import Tensor

from hetaug_pl.graph.padding import PaddedEdgeIndex
from hetaug_pl.ops.sorting import argsort_keys, find_run_starts
from hetaug_pl.utils.errors import InputError

#: Maximum expected number of edge samples per graph, duplicates included (about 6 GB at the peak).
MAX_SAMPLE_COUNT = 100_000_000
#: Probability 1 would need an infinite Poisson rate. This needs 7 samples per edge and omits 1 edge in 1,000.
MAX_PROBABILITY = 0.999
#: Capacity above the expected sample count, in standard deviations. The overflow probability is 1e-23.
CAPACITY_MARGIN = 10


def sample_graph(values: Tensor, blocks: Tensor, edges_per_node: float | None = None) -> Tensor:
    """Sample one graph from one graphon.

    Args:
        values: The probability of an edge from the column's block to the row's block, `[K, K]`.
        blocks: The block index of each node, `[N]`.
        edges_per_node: Maximum expected in-degree. The probabilities of nodes above it are scaled down.

    Returns:
        The `edge_index` of source and destination nodes, `[2, num_edges]`.

    Raises:
        InputError: If the graph needs more than `MAX_SAMPLE_COUNT` edge samples.
    """
    sampler = GraphSampler(values[None], blocks[None], edges_per_node)
    return sampler.sample(blocks.new_zeros(1)).to_edge_index()


class GraphSampler:
    """Samples each edge `u -> v` independently, with probability `values[p, blocks[p, v], blocks[p, u]]`.

    Args:
        values: The graphons, `[P, K, K]`.
        blocks: The block index of each node in each graphon, `[P, N]`.
        edges_per_node: Maximum expected in-degree. The probabilities of nodes above it are scaled down.
        keep_ratio: A factor on each graphon's probabilities, applied after `edges_per_node`, `[P]`.

    Raises:
        InputError: If a graph needs more than `MAX_SAMPLE_COUNT` edge samples.
    """

    def __init__(
        self,
        values: Tensor,
        blocks: Tensor,
        edges_per_node: float | None = None,
        keep_ratio: Tensor | None = None,
    ) -> None:
        (graphon_count, self.block_count, _), self.node_count = values.shape, blocks.shape[1]
        # Block indices are offset so that they are unique across graphons.
        self.blocks = blocks + self.block_count * torch.arange(graphon_count, device=blocks.device)[:, None]
        self.block_sizes = self.blocks.flatten().bincount(minlength=graphon_count * self.block_count)
        self.block_offsets = self.block_sizes.cumsum(0) - self.block_sizes
        self.sorted_nodes = argsort_keys(self.blocks.flatten()) % self.node_count
        probabilities, counts = values.double(), self.block_sizes.view(graphon_count, 1, -1)
        if edges_per_node is not None:
            expected_degrees = (probabilities * counts).sum(2, keepdim=True)
            probabilities = probabilities * (edges_per_node / expected_degrees.clamp(min=edges_per_node))
        if keep_ratio is not None:
            probabilities = probabilities * keep_ratio[:, None, None]
        # An edge that is sampled Poisson(-log(1 - p)) times is present with probability p.
        rates = -torch.log1p(-probabilities.clamp(max=MAX_PROBABILITY)) * counts  # [P, K, K], per destination
        # The cumulative sum runs over all rows, so that one binary search finds every source block.
        self.row_rates, self.cumulative_rates = rates.sum(2).flatten(), rates.flatten().cumsum(0)
        if (sample_count := float(self.row_rates[self.blocks].sum(1).max())) > MAX_SAMPLE_COUNT:
            raise InputError(
                f"edges_per_node={edges_per_node} needs {sample_count:,.0f} edge samples per graph; "
                f"the limit is {MAX_SAMPLE_COUNT:,}. Lower edges_per_node."
            )
        self.capacity = int(sample_count + CAPACITY_MARGIN * sample_count**0.5 + CAPACITY_MARGIN**2)

    def sample(self, graphon_index: Tensor) -> PaddedEdgeIndex:
        """Sample a graph from one graphon.

        Args:
            graphon_index: The index of the graphon, `[1]`.

        Returns:
            The edges, padded to `[2, E]`.
        """
        keys = self._sample_keys(graphon_index)
        keys = keys[argsort_keys(keys)]
        return self._decode_keys(keys, find_run_starts(keys))

    def mix(self, graphon_indices: Tensor, weight: Tensor) -> PaddedEdgeIndex:
        """Sample a graph from a mixture of two graphons, selecting the graphon per node pair.

        Args:
            graphon_indices: The indices of the two graphons, `[2]`.
            weight: The probability that a node pair uses the first graphon, a scalar.

        Returns:
            The edges, padded to `[2, 2 * E]`.
        """
        keys = torch.cat([self._sample_keys(index) for index in graphon_indices.split(1)])
        order = argsort_keys(keys)
        keys, component = keys[order], order // self.capacity
        pair_index = find_run_starts(keys).cumsum(0) - 1
        is_selected = (torch.rand(len(keys), device=keys.device)[pair_index] < weight) == (component == 0)
        # The sort is stable, so the duplicates of a node pair from one graphon are contiguous.
        return self._decode_keys(keys, find_run_starts(2 * pair_index + component) & is_selected)

    def _sample_keys(self, graphon_index: Tensor) -> Tensor:
        """Return edges `[E]` encoded as `dst * N + src`, with duplicates. Padding is encoded as `N * N`."""
        blocks = self.blocks.index_select(0, graphon_index)[0]
        offsets = torch.poisson(self.row_rates[blocks]).long().cumsum(0)
        dst = torch.searchsorted(offsets, torch.arange(self.capacity, device=offsets.device), right=True)
        row = blocks[dst.clamp(max=self.node_count - 1)]
        block_noise, node_noise = torch.rand(2, self.capacity, dtype=torch.float64, device=row.device)
        points = self.cumulative_rates[(row + 1) * self.block_count - 1] - self.row_rates[row] * block_noise
        column = torch.searchsorted(self.cumulative_rates, points) % self.block_count
        src_block = column + graphon_index * self.block_count
        index = self.block_offsets[src_block] + (self.block_sizes[src_block] * node_noise).long()
        src = self.sorted_nodes[index.clamp(max=len(self.sorted_nodes) - 1)]
        return (dst * self.node_count + src).clamp(max=self.node_count**2)

    def _decode_keys(self, keys: Tensor, keep_mask: Tensor) -> PaddedEdgeIndex:
        # Padding becomes self loops distributed over all nodes, since a single padding node would be a hub.
        is_padding = keys == self.node_count**2
        self_loops = torch.arange(len(keys), device=keys.device) % self.node_count
        edge_index = torch.stack([keys % self.node_count, keys // self.node_count])
        return PaddedEdgeIndex(torch.where(is_padding, self_loops, edge_index), keep_mask & ~is_padding)
