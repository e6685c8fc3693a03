"""The random-walk baseline of the HES paper, which selects first- and second-order neighbors."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array

from hetaug_pl.augment.neighbor_sets import NeighborSets
from hetaug_pl.graph import Adjacency
from hetaug_pl.sampling.flat import FlatGraph
from hetaug_pl.utils.errors import check_at_least


class WalkNeighbors(NeighborSets):
    """Add a relation that connects each target node to the nodes that its random walks visit most often.

        score(v, u) = number of visits to u in the random walks of length 2 that start at v

    Each target node `v` receives an edge from each of its `neighbors` highest-scoring target nodes, in the
    relation `selected_0`, for training and evaluation.

    Args:
        walks: Number of random walks per target node. They ignore edge types and directions.
        **options: `neighbors`, `weight` and `real_weight`, as in `NeighborSets`.
    """

    replayable = True

    def __init__(self, walks: int = 20, **options: Any) -> None:
        super().__init__(**options)
        check_at_least(1, walks=walks)
        self.walks = walks

    def compute_scores(self, graph: FlatGraph, target_count: int) -> csr_array:
        """Count the visits to each target node in the walks from each target node."""
        rows, columns = (torch.from_numpy(index).long() for index in graph.neighbors.tocoo().coords)
        adjacency = Adjacency.from_coo(rows, columns, graph.neighbors.shape)
        starts = torch.arange(target_count).repeat(self.walks)
        first_hop = adjacency.sample_columns(starts)
        visited_nodes, starts = torch.cat([first_hop, adjacency.sample_columns(first_hop)]), starts.repeat(2)
        is_target = (visited_nodes >= 0) & (visited_nodes < target_count)
        coords = starts[is_target].numpy(), visited_nodes[is_target].numpy()
        return csr_array((np.ones(len(coords[0])), coords), shape=(target_count, target_count))
