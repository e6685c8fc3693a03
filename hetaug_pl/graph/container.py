"""Creating a `HeteroData` whose node types may have any names."""

import copy
from collections.abc import Iterable
from typing import Any

from torch_geometric.data import HeteroData

#: The graph-level attributes that this package sets.
GRAPH_ATTRIBUTES = frozenset({"target_type", "num_classes", "metapaths", "metapath_entries"})


class NamespacedHeteroData(HeteroData):
    """A graph in which `graph[name]` is a node type and `graph.name` an attribute, even if the names match.

    `HeteroData` has a single namespace for both, and raises an error on a collision.
    """

    def __setattr__(self, key: str, value: Any) -> None:
        setattr(self.stores[0], key, value)

    def __getitem__(self, *args: Any) -> Any:
        if isinstance(args[0], str) and args[0] in GRAPH_ATTRIBUTES:
            return self.get_node_store(args[0])
        return super().__getitem__(*args)


def create_graph(node_types: Iterable[str], **attributes: Any) -> HeteroData:
    """Create an empty graph that accepts `node_types`, even if they collide with `GRAPH_ATTRIBUTES`.

    Args:
        node_types: The names of the node types that will be added.
        **attributes: The graph-level attributes.

    Returns:
        A `HeteroData`, or a `NamespacedHeteroData` if a name collides.
    """
    graph_class = HeteroData if GRAPH_ATTRIBUTES.isdisjoint(node_types) else NamespacedHeteroData
    return graph_class(**attributes)


def copy_graph(graph: HeteroData) -> HeteroData:
    """Make a shallow copy of `graph` on which all `GRAPH_ATTRIBUTES` can be set.

    Args:
        graph: The graph to copy.

    Returns:
        The copy, which is a `NamespacedHeteroData` if the name of a node type collides with an attribute.
    """
    if GRAPH_ATTRIBUTES.isdisjoint(graph.node_types):
        return copy.copy(graph)
    return NamespacedHeteroData.from_dict(graph.to_dict())
