"""The base class of augmenters that add a fixed set of selected neighbors per target node."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Augmenter
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema
from hetaug_pl.graph.editing import keep_edges, scale_weights, split_directions
from hetaug_pl.graph.parts import check_known_nodes, edges_for
from hetaug_pl.sampling.flat import FlatGraph
from hetaug_pl.utils.errors import check_at_least, check_positive


class NeighborSets(Augmenter, ABC):
    """Add the relation `selected_0`, which connects each target node to its highest-scoring target nodes.

    The edges are selected once, without self-loops and with random tie-breaking. Training and evaluation
    use the same edges. A subclass implements `compute_scores`.

    Args:
        neighbors: Maximum number of selected neighbors per target node.
        weight: Edge weight of the added relation.
        real_weight: Factor on the weights of the input edges. 0 removes these edges, as in the HES paper.
    """

    search_space: ClassVar[SearchSpace] = {
        "neighbors": Range(2, 30, log=True),
        "weight": Range(0.01, 1.0, log=True),
        "real_weight": Range(0.1, 1.0),
    }

    def __init__(self, neighbors: int = 10, weight: float = 0.1, real_weight: float = 1) -> None:
        super().__init__()
        check_at_least(1, neighbors=neighbors)
        check_positive(weight=weight)
        check_at_least(0, real_weight=real_weight)
        self.neighbors, self.weight, self.real_weight = neighbors, weight, real_weight

    @abstractmethod
    def compute_scores(self, graph: FlatGraph, target_count: int) -> csr_array:
        """Score the candidate neighbors of each target node.

        Args:
            graph: The training graph, in which the target nodes have the lowest indices.
            target_count: Number of target nodes.

        Returns:
            A sparse matrix `[target_count, target_count]` whose row `v` scores the neighbors of `v`.
        """

    def extend(self, schema: Schema) -> Schema:
        return schema.with_target_graphs(schema.make_unused_names("selected_", 1))

    def create(self, schema: Schema) -> None:
        self.edge_type = self.extend(schema).relations[-1]
        self.edge_index: Tensor = nn.Buffer(torch.zeros(2, 0, dtype=torch.long))
        self.empty_index = nn.Buffer(torch.zeros(0, dtype=torch.long), persistent=False)

    def learn(self, graph: HeteroData) -> None:
        schema = self.schema
        scores = self.compute_scores(FlatGraph(graph, schema), schema.counts[schema.target]).tocoo()
        dst, src, values = (array[scores.row != scores.col] for array in (*scores.coords, scores.data))
        order = np.lexsort((torch.rand(len(values)).numpy(), -values, dst))
        dst, src = dst[order], src[order]
        top_k_mask = np.arange(len(order)) - dst.searchsorted(dst) < self.neighbors
        self.edge_index = torch.from_numpy(np.stack([src[top_k_mask], dst[top_k_mask]])).to(self.edge_index)

    def ground(self, graph: HeteroData) -> HeteroData:
        for edge_type in () if self.real_weight else self.schema.forward_relations:
            schema, directions = split_directions(graph, self.schema, edge_type)
            for direction in directions:
                keep_edges(graph, schema, direction, self.empty_index)
        check_known_nodes(graph, self.schema.target, f"{self.name} stores selected neighbors")
        graph[self.edge_type].edge_index = edges_for(graph, self.edge_type, self.edge_index)
        return graph

    def fix(self, graph: HeteroData) -> HeteroData:
        graph = self.ground(graph)
        scale_weights(graph, self.schema.relations, self.real_weight or 1)
        scale_weights(graph, [self.edge_type], self.weight)
        return graph
