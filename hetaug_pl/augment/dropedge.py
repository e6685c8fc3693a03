"""The DropEdge augmenter, which removes random edges in each training step."""

from typing import ClassVar

import torch
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Augmenter
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import EdgeType, Schema
from hetaug_pl.graph.editing import find_distinct_edges, keep_edges, mask_edges, split_directions
from hetaug_pl.graph.padding import should_mask_dropped_edges
from hetaug_pl.utils.errors import check_fraction


class DropEdge(Augmenter):
    """Train on a uniformly random subset of each relation's edges.

    Each step drops exactly `floor(rate * num_edges)` edges of each relation, together with their reverse
    edges. Evaluation uses the input graph.

    Reference: Rong et al., DropEdge: Towards Deep Graph Convolutional Networks on Node Classification, 2020.

    Args:
        rate: Fraction of the edges to drop.
        relations: Names of the relations to drop edges from. Defaults to all relations.
    """

    replayable = True
    search_space: ClassVar[SearchSpace] = {"rate": Range(0.05, 0.8)}

    def __init__(self, rate: float = 0.3, relations: list[str] | None = None) -> None:
        super().__init__()
        check_fraction(rate=rate)
        self.rate, self.relations = rate, relations

    def create(self, schema: Schema) -> None:
        self.edge_types = schema.select_relations(self.relations)

    def draw(self, graph: HeteroData) -> HeteroData:
        for edge_type in self.edge_types if self.rate else ():
            drop_edges(graph, self.schema, edge_type, self.rate)
        return graph


def drop_edges(graph: HeteroData, schema: Schema, edge_type: EdgeType, rate: float) -> None:
    """Drop random edges of one edge type, together with their reverse edges.

    The edges are removed, except within `keep_padding`, where they get zero weight.

    Args:
        graph: The graph, whose edge attributes are rebound.
        schema: The schema of `graph`.
        edge_type: The edge type to drop edges from.
        rate: Fraction of the edges to drop. The edge count is rounded down.
    """
    schema, directions = split_directions(graph, schema, edge_type)
    select_edges = mask_edges if should_mask_dropped_edges() else keep_edges
    for direction in directions:
        edge_ids = find_distinct_edges(graph, schema, direction)
        drop_count = int(round(rate * len(edge_ids), 6))  # in floating point, 0.29 * 100 < 29
        keep_index = torch.randperm(len(edge_ids), device=edge_ids.device)[drop_count:]
        select_edges(graph, schema, direction, edge_ids[keep_index])
