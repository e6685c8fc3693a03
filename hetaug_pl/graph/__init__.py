"""Relations, metapaths, neighborhood structures and message-passing primitives."""

import hetaug_pl.utils.preload  # noqa: F401
from hetaug_pl.graph.neighborhood import Neighborhood, metapath_neighborhood
from hetaug_pl.graph.relations import EdgeType
from hetaug_pl.graph.schema import Schema
from hetaug_pl.ops.adjacency import Adjacency

__all__ = ["Adjacency", "EdgeType", "Neighborhood", "Schema", "metapath_neighborhood"]
