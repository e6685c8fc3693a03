"""Index mappings for graphs whose node indices differ from the training graph: mini-batches, updated tables.

As in PyG's batches, the target type has `input_id`: the indices of its first nodes, the seed nodes, in the
graph of the data module. A reindexed node type has `n_id`: the index of each node in the training graph, or
-1 for a new node.
"""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.graph.relations import EdgeType
from hetaug_pl.ops.adjacency import Adjacency
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.utils.errors import InputError


def is_reindexed(graph: HeteroData) -> bool:
    """Test whether the node indices of `graph` can differ from those of the training graph.

    Args:
        graph: The graph or mini-batch.

    Returns:
        `True` if one of its stores has `input_id` and is not flagged with `is_training_graph`.
    """
    stores = *graph.node_stores, *graph.edge_stores  # PyG's link loaders set `input_id` on an edge type.
    return any("input_id" in store and "is_training_graph" not in store for store in stores)


def get_seed_count(graph: HeteroData, target: str) -> int:
    """Return the number of seed nodes: the first target nodes, whose receptive field is in `graph`.

    Args:
        graph: The graph or mini-batch.
        target: The target node type.

    Returns:
        The batch size, or the number of target nodes of a full graph.
    """
    nodes = graph[target]
    return len(nodes.input_id) if "input_id" in nodes else int(nodes.get("batch_size", nodes.num_nodes))


def get_loss_node_count(graph: HeteroData, target: str) -> int | None:
    """Return the number of leading target nodes that the loss terms cover.

    In a batch from a PyG loader they are the seed nodes. A batch from `NeighborSampler` has
    `masks_select_seeds`: its masks restrict the cross-entropy, and penalties cover its unlabeled nodes too.

    Args:
        graph: The graph or mini-batch.
        target: The target node type.

    Returns:
        The number of nodes, or `None` if the loss terms cover all target nodes.
    """
    nodes, seed_count = graph[target], get_seed_count(graph, target)
    return None if seed_count == nodes.num_nodes or "masks_select_seeds" in nodes else seed_count


def get_training_node_ids(graph: HeteroData, node_type: str) -> Tensor | None:
    """Return the index of each node in the training graph.

    Args:
        graph: The graph or mini-batch.
        node_type: The node type.

    Returns:
        The indices, `[num_nodes]`, with -1 for a new node, or `None` if the node type is not reindexed.
    """
    return graph[node_type].get("n_id") if is_reindexed(graph) else None


def rows_for(graph: HeteroData, node_type: str, node_values: Tensor, reason: str) -> Tensor:
    """Index per-node state of the training graph by the nodes of `graph`.

    Args:
        graph: The graph or mini-batch.
        node_type: The node type.
        node_values: One row per node of the training graph, `[num_training_nodes, ...]`.
        reason: The start of the error message for new nodes, such as "MHAug stores an entropy".

    Returns:
        One row per node of `graph`, `[num_nodes, ...]`.

    Raises:
        InputError: If `graph` has a node of `node_type` that is not in the training graph.
    """
    check_known_nodes(graph, node_type, reason)
    node_ids = get_training_node_ids(graph, node_type)
    return node_values if node_ids is None else node_values.index_select(0, node_ids)


def check_known_nodes(graph: HeteroData, node_type: str, reason: str) -> None:
    """Check that every node of `node_type` is in the training graph.

    Args:
        graph: The graph or mini-batch.
        node_type: The node type.
        reason: The start of the error message, such as "MHAug stores an entropy".

    Raises:
        InputError: If `graph` has a new node of `node_type`.
    """
    node_ids = get_training_node_ids(graph, node_type)
    if node_ids is not None and (new_count := int((node_ids < 0).sum())):
        raise InputError(
            f"{reason} for each {node_type} node of the training graph and does not support new nodes; "
            f"got {new_count}. Train it again on this graph."
        )


def edges_for(graph: HeteroData, relation: EdgeType, edge_index: Tensor) -> Tensor:
    """Restrict edges of the training graph to the nodes of `graph`.

    Args:
        graph: The graph or mini-batch.
        relation: The edge type of `edge_index`.
        edge_index: Edges with the node indices of the training graph, `[2, num_edges]`.

    Returns:
        The edges with both endpoints in `graph`, with the node indices of `graph`, `[2, num_selected]`.
    """
    node_ids = [get_training_node_ids(graph, node_type) for node_type in relation[::2]]
    if all(ids is None for ids in node_ids) or not edge_index.numel():
        return edge_index
    src_ids, dst_ids = (
        torch.arange(graph[node_type].num_nodes, device=edge_index.device) if ids is None else ids
        for node_type, ids in zip(relation[::2], node_ids, strict=True)
    )
    adjacency = _build_adjacency(edge_index)
    dst_index = ((dst_ids >= 0) & (dst_ids < adjacency.shape[0])).nonzero()[:, 0]
    edges = adjacency.select_rows(dst_ids[dst_index])
    mask = torch.isin(edges.columns, src_ids)
    sorted_ids, order = src_ids.sort()
    src = order[torch.searchsorted(sorted_ids, edges.columns[mask])]
    return torch.stack([src, dst_index[edges.rows[mask]]])


@PerTensorCache
def _build_adjacency(edge_index: Tensor) -> Adjacency:
    src_count, dst_count = (edge_index.amax(1) + 1).tolist()
    return Adjacency.from_coo(edge_index[1], edge_index[0], (dst_count, src_count))
