"""The HES augmenter, which connects target nodes whose incident edges are correlated."""

import torch
from scipy.sparse import csr_array

from hetaug_pl.augment.neighbor_sets import NeighborSets
from hetaug_pl.sampling.correlated import CorrelatedEdges
from hetaug_pl.sampling.flat import FlatGraph


class HES(CorrelatedEdges, NeighborSets):
    """Add a relation that connects each target node to the nodes selected by heterogeneous edge sampling.

    HES partitions the edges at each node into random groups, and regresses each edge's features `x_e` on
    those of the other edges in its group. For a node of degree `d`, the symmetric matrix `B` with a zero
    diagonal minimizes:

        d / 2 * sum_e ||x_e - sum_j B[e, j] * x_j||^2 + shrinkage * sum_{e < j} |B[e, j]|

    `C` keeps the `selected` largest positive coefficients of each edge, and gives the neighbor scores:

        score(v, u) = sum of C[e, j] over the edges e incident to v and the edges j incident to u

    Each target node `v` receives an edge from each of its `neighbors` highest-scoring target nodes, in the
    relation `selected_0`, for training and evaluation. The class is also a sampler: `sample` selects
    uniformly random edges, each with the edges in its row of `C`.

    The regression options `selected`, `group`, `order`, `shrinkage`, `iterations` and `width` are those of
    `CorrelatedEdges`. The options `neighbors`, `weight` and `real_weight` are those of `NeighborSets`.
    """

    replayable = True

    def compute_scores(self, graph: FlatGraph, target_count: int) -> csr_array:
        """Score each node pair by the sum of the selected coefficients between their incident edges."""
        incidence = graph.incidence[:target_count]  # [target_count, num_edges]
        return csr_array(incidence @ self.select_edges(graph, int(torch.randint(2**31, ()))) @ incidence.T)
