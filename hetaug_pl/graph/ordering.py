"""Sorting the nodes of a graph into an order that depends on their ids, not on their table's row order.

Fixed samples of neighbors, metapath instances and batches are functions of the node indices. A node type
whose rows are not in canonical order has `canonical_index` [N]: each node's index in that order. It also
has `is_permutation` if it has exactly the nodes of the training graph.
"""

import copy

from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.ops.sorting import invert_permutation


def sort_nodes(graph: HeteroData) -> HeteroData:
    """Sort the nodes of each type into canonical order.

    Args:
        graph: The graph, which is not modified.

    Returns:
        `graph` itself if it is already sorted. Otherwise a copy, in which the `input_id` of the target type
        maps each node to its row in `graph`.
    """
    if not (indices := graph.collect("canonical_index", allow_empty=True)):
        return graph
    result = copy.copy(graph)
    for name, index in indices.items():
        nodes, order = result[name], invert_permutation(index)
        del nodes["canonical_index"]
        if nodes.pop("is_permutation", False):
            del nodes["n_id"]
        nodes.update(select_node_attributes(result, name, order))
    for relation, edges in result.edge_items():
        edges.edge_index = edges.edge_index.clone()
        for endpoints, name in zip(edges.edge_index, relation[::2], strict=True):
            if name in indices:
                endpoints.copy_(indices[name][endpoints])
    if not any("n_id" in nodes for nodes in result.node_stores):
        result[graph.target_type].is_training_graph = True
    return result


def select_node_attributes(graph: HeteroData, node_type: str, indices: Tensor) -> dict[str, Tensor]:
    """Select rows of each tensor of `node_type` that has one row per node.

    Args:
        graph: The graph.
        node_type: The node type.
        indices: The nodes to select, `[num_selected]`.

    Returns:
        The tensors by name, each `[num_selected, ...]`.
    """
    nodes = graph[node_type]
    shape = (nodes.num_nodes,)
    return {
        name: value.index_select(0, indices)
        for name, value in nodes.items()
        if isinstance(value, Tensor) and value.shape[:1] == shape
    }
