"""The HES algorithm: regress each edge on its adjacent edges, and select those with the largest coefficients.

The line graph is never materialized. The edges incident to each node are randomly partitioned into small
groups, and each group is an independent convex problem, so time and memory are linear in the edge count.

Shapes: E edges, G groups, S members per group, F feature channels.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from hetaug_pl.graph import Adjacency
from hetaug_pl.ops.tensors import enumerate_groups
from hetaug_pl.sampling.base import Sampler, iterate_permutation, take_until_budget
from hetaug_pl.sampling.edge_features import DEFAULT_CHANNELS, compute_edge_features
from hetaug_pl.sampling.flat import CSRRowView, FlatGraph, Sample
from hetaug_pl.utils.errors import check_at_least, check_choice
from hetaug_pl.utils.seeding import seed_generators

#: Number of coefficients per solver batch. A batch of this size fits in the CPU cache.
COEFFICIENTS_PER_BATCH = 250_000
#: Number of edges whose candidates are ranked at once.
EDGES_PER_BATCH = 100_000

#: For each graph, the most recent coefficient matrix, with the configuration and seed that produced it.
_selection_cache: WeakKeyDictionary[FlatGraph, tuple[object, csr_array]] = WeakKeyDictionary()


class GroupBatch(NamedTuple):
    """A batch of edge groups of equal size.

    Attributes:
        members: Edge indices, with -1 for padding, `[G, S]`.
        incident_count: Number of leading members that are incident to the group's node. The remaining
            members are one hop further away.
        nodes: The node of each group, `[G]`.
    """

    members: Tensor
    incident_count: int
    nodes: Tensor


class CorrelatedEdges(Sampler):
    """Samples edges uniformly, and adds the edges that are most correlated with each.

    Args:
        selected: Maximum number of edges selected per edge (J in the paper).
        group: Maximum number of edges that an edge is regressed on at each endpoint (S in the paper).
        order: With 1, a group's edges share a node. With 2, half of them are one hop further away.
        shrinkage: Weight of the L1 penalty (kappa in the paper).
        iterations: Number of accelerated proximal gradient steps.
        width: Number of channels per node type for the endpoint features. With zero, only the
            meta relation is used, as in the paper.
        **options: Arguments of the next base class.
    """

    is_edge_based = True

    def __init__(
        self,
        selected: int = 10,
        group: int = 16,
        order: Literal[1, 2] = 1,
        shrinkage: float = 0.1,
        iterations: int = 60,
        width: int = DEFAULT_CHANNELS,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_at_least(1, selected=selected, group=group, iterations=iterations)
        check_at_least(0, shrinkage=shrinkage, width=width)
        check_choice("order", str(order), ("1", "2"))
        self.selected, self.group, self.order = selected, group, order
        self.shrinkage, self.iterations, self.width = shrinkage, iterations, width

    def select_subgraph(self, graph: FlatGraph, budget: int, seed: int) -> Sample:
        """Take edges in random order, each followed by its selected edges, up to the node budget."""
        # The regression is much slower than the sampling, so other budgets with this seed reuse its result.
        key = self.get_config(), seed
        if graph not in _selection_cache or _selection_cache[graph][0] != key:
            _selection_cache[graph] = key, self.select_edges(graph, seed)
        edges = _iterate_edges(graph, _selection_cache[graph][1], seed)
        return graph.induce_from_edges(take_until_budget(graph, edges, budget))

    def select_edges(self, graph: FlatGraph, seed: int = 0) -> csr_array:
        """Regress each edge on its groups, and keep the `selected` largest positive coefficients.

        Args:
            graph: The graph.
            seed: Random seed of the partition into groups.

        Returns:
            The coefficients `[E, E]`. The entries of each row are stored in descending order.
        """
        features = compute_edge_features(graph, self.width)
        degrees, dst = torch.from_numpy(graph.degrees), torch.from_numpy(graph.edge_index[1])
        # Each edge has one list of candidates per endpoint.
        candidates = torch.zeros(graph.edge_count, 2, self.group + 1, dtype=torch.int32)
        weights = torch.zeros(candidates.shape)
        with seed_generators(seed, "groups"):
            is_flipped = torch.rand(graph.edge_count) < 0.5  # so that ties favor neither endpoint
            for members, incident_count, nodes in self.iterate_groups(graph):
                x = features[members] * (members >= 0)[..., None]
                penalties = self.shrinkage / degrees[nodes]
                solution = solve_coefficients(x, incident_count, penalties, self.iterations)
                edges, group_size = members[:, :incident_count], members.shape[1]
                endpoint = ((dst[edges] == nodes[:, None]) ^ is_flipped[edges]).long()
                candidates[edges, endpoint, :group_size] = members[:, None].clamp(min=0).int()
                weights[edges, endpoint, :group_size] = solution[:, :incident_count]
        batches = (tensor.flatten(1).split(EDGES_PER_BATCH) for tensor in (candidates, weights))
        columns, values = map(torch.cat, zip(*map(self._select_top_k, *batches, strict=True), strict=True))
        keep_mask = values > 0
        offsets = np.concatenate([[0], keep_mask.sum(1).cumsum(0)])
        shape = graph.edge_count, graph.edge_count
        return csr_array((values[keep_mask].numpy(), columns[keep_mask].numpy(), offsets), shape=shape)

    def iterate_groups(self, graph: FlatGraph) -> Iterator[GroupBatch]:
        """Randomly partition the incident edges of each node into groups of nearly equal size.

        Args:
            graph: The graph.

        Yields:
            Batches of groups of equal size. Groups of size one are skipped.
        """
        nodes, edges = (torch.from_numpy(index).long() for index in graph.incidence.tocoo().coords)
        permutation = torch.randperm(len(nodes))
        incidence = Adjacency.from_coo(nodes[permutation], edges[permutation], graph.incidence.shape)
        max_incident_count = self.group + 1 if self.order == 1 else (self.group + 1) // 2
        degrees = incidence.offsets.diff()
        group_counts = (degrees + max_incident_count - 1) // max_incident_count
        centers, ranks = enumerate_groups(group_counts)
        starts, stops = (degrees[centers] * (ranks + shift) // group_counts[centers] for shift in (0, 1))
        for incident_count in (stops - starts).unique().tolist():
            size = incident_count if self.order == 1 else self.group + 1
            group_ids = (stops - starts == incident_count).nonzero()[:, 0]
            for batch in group_ids.split(max(COEFFICIENTS_PER_BATCH // size**2, 1)) if size > 1 else ():
                offsets = incidence.offsets[centers[batch]] + starts[batch]
                members = incidence.columns[offsets[:, None] + torch.arange(incident_count)]
                if size > incident_count:
                    members = _add_second_hop_edges(graph, incidence, members, centers[batch], size)
                yield GroupBatch(members, incident_count, centers[batch])

    def _select_top_k(self, candidates: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        weights, order = weights.sort(dim=1, descending=True, stable=True)
        candidates = candidates.gather(1, order)
        # An edge can be a candidate at both endpoints. Only its larger coefficient is kept.
        weights = weights.masked_fill(_find_duplicates(candidates), 0)
        weights, order = weights.sort(dim=1, descending=True, stable=True)
        return candidates.gather(1, order[:, : self.selected]), weights[:, : self.selected].clone()


def solve_coefficients(x: Tensor, incident_count: int, penalties: Tensor, iteration_count: int) -> Tensor:
    """Solve the lasso problem of each group by accelerated proximal gradient descent.

    The coefficient matrix B is symmetric, has a zero diagonal, and minimizes
    `1/2 sum_{e < incident_count} |x_e - sum_j B_ej x_j|^2 + penalty * sum_{e < j} |B_ej|`.

    Args:
        x: The edge features of each group, `[G, S, F]`.
        incident_count: Number of leading members that are regression targets.
        penalties: The L1 weight of each group, `[G]`. Dividing the paper's objective by the node's
            degree gives `shrinkage / degree`.
        iteration_count: Number of gradient steps.

    Returns:
        The coefficients, `[G, S, S]`.
    """
    gram = x @ x.mT  # [G, S, S]
    # The maximum absolute row sum bounds the curvature. After scaling by it, the step size is one.
    curvature = gram.abs().sum(2).amax(1).clamp(min=1e-12)[:, None, None]
    gram, threshold = gram / (2 * curvature), penalties[:, None, None].to(x.dtype) / (2 * curvature)
    off_diagonal = 1 - torch.eye(x.shape[1], dtype=x.dtype)
    target_mask = (torch.arange(x.shape[1]) < incident_count).to(x.dtype)[:, None]
    solution = lookahead = torch.zeros_like(gram)
    for step in range(iteration_count):
        half_gradient = torch.baddbmm(gram, lookahead, gram, beta=-1).mul_(target_mask)
        iterate = lookahead.addcmul(half_gradient + half_gradient.mT, off_diagonal, value=-1)  # symmetrized
        old_solution, solution = solution, iterate - iterate.clamp(-threshold, threshold)
        lookahead = old_solution.lerp(solution, 1 + step / (step + 3))
    return solution


def _add_second_hop_edges(
    graph: FlatGraph, incidence: Adjacency, members: Tensor, centers: Tensor, size: int
) -> Tensor:
    """Extend each group to `size` with edges at its members' other endpoints. Duplicates become -1."""
    first_hop_edges = members[:, torch.arange(size - members.shape[1]) % members.shape[1]]
    neighbors = torch.from_numpy(graph.edge_index)[:, first_hop_edges].sum(0) - centers[:, None]
    members = torch.cat([members, incidence.sample_columns(neighbors)], dim=1)
    return members.masked_fill(_find_duplicates(members), -1)


def _find_duplicates(values: Tensor) -> Tensor:
    """Return a mask of the values that also occur earlier in their row."""
    sorted_values, order = values.sort(dim=1, stable=True)
    return torch.zeros_like(values, dtype=torch.bool).scatter(1, order[:, 1:], sorted_values.diff(dim=1) == 0)


def _iterate_edges(graph: FlatGraph, selection: csr_array, seed: int) -> Iterator[int]:
    """Yield all edges in random order, each followed by the edges in its row of `selection`."""
    selected_edges = CSRRowView(selection)
    for edge in iterate_permutation(graph.edge_count, seed):
        yield edge
        yield from selected_edges[edge]
