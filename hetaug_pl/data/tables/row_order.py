"""Compute a canonical order of nodes and edges that is invariant to the row order of the tables.

Nodes and edges of the training graph come first, in their training order. New ones follow, sorted.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.data.tables.columns import Column, find_indices
from hetaug_pl.data.tables.ids import NodeIndex
from hetaug_pl.data.tables.targets import read_split
from hetaug_pl.graph.edge_attributes import select_edge_attributes
from hetaug_pl.graph.relations import EdgeType, format_edge_type
from hetaug_pl.ops.sorting import invert_permutation

#: An odd 64-bit multiplier, so that multiplying by it modulo 2**64 is a bijection.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_training_edges(graph: HeteroData) -> dict[str, Tensor]:
    """Hash the edges of the training graph, for the encoding to store.

    Args:
        graph: The graph, with edges in row order.

    Returns:
        An int64 tensor `[num_edges]` for each formatted edge type.
    """
    return {format_edge_type(key): torch.from_numpy(_hash_edges(graph, key, {})) for key in graph.edge_types}


def apply_training_order(
    graph: HeteroData, node_indices: Mapping[str, NodeIndex], training_edges: Mapping[str, Tensor] | None
) -> None:
    """Sort the edges of `graph` in place, and set the attributes by which `graph.ordering` sorts its nodes.

    Args:
        graph: The graph, with nodes and edges in row order.
        node_indices: The ids of each node type, in the tables and in the training graph.
        training_edges: The result of `hash_training_edges`, or `None` for a format-1 checkpoint. The edges
            then stay in row order, which that checkpoint's predictions depend on.
    """
    target, stable_ids = graph[graph.target_type], {}
    for name, nodes in graph.node_items():
        keys, known_keys = node_indices[name].keys, node_indices[name].trained_keys
        if keys.equals(known_keys):
            continue
        n_id = find_indices(keys, known_keys)
        new_rows = np.flatnonzero(n_id < 0)
        new_rows = new_rows[pc.sort_indices(keys.take(new_rows)).to_numpy()]
        stable_ids[name] = ids = n_id.copy()
        ids[new_rows] = len(known_keys) + np.arange(len(new_rows))
        nodes.n_id, target.input_id = torch.from_numpy(n_id), torch.arange(target.num_nodes)
        if (np.diff(ids) < 0).any():
            nodes.canonical_index = invert_permutation(torch.from_numpy(ids.argsort()))
            nodes.is_permutation = len(ids) == len(known_keys) and not len(new_rows)
    if training_edges is None:
        return
    for relation, edges in graph.edge_items():
        hashes = _hash_edges(graph, relation, stable_ids)
        training_hashes = training_edges[format_edge_type(relation)].cpu().numpy()
        if not np.array_equal(hashes, training_hashes):
            order = torch.from_numpy(_argsort_edges(hashes, training_hashes))
            edges.update(select_edge_attributes(edges, order) | {"edge_index": edges.edge_index[:, order]})


def read_canonical_split(
    column: Column | None, labels: Tensor, seed: int, canonical_index: Tensor | None
) -> Tensor:
    """Apply `read_split` in canonical order, so that a random split depends on ids and not on row order.

    Args:
        column: The split column, or `None` for a stratified random split.
        labels: The labels, `[num_nodes]` or `[num_nodes, num_classes]`.
        seed: Seed of the random split.
        canonical_index: Each node's index in canonical order, `[num_nodes]`, or `None` for row order.

    Returns:
        Each node's split index, or -1, `[num_nodes]`.
    """
    if canonical_index is None:
        return read_split(column, labels, seed)
    order = invert_permutation(canonical_index)
    return read_split(column and column.take_rows(order.numpy()), labels[order], seed)[canonical_index]


def _hash_edges(graph: HeteroData, relation: EdgeType, stable_ids: Mapping[str, np.ndarray]) -> np.ndarray:
    """Hash each edge's endpoints and weight to int64. A type not in `stable_ids` uses its node indices."""
    edges = graph[relation]
    source, destination = (
        stable_ids[name][endpoints] if name in stable_ids else endpoints
        for name, endpoints in zip(relation[::2], edges.edge_index.numpy(), strict=True)
    )
    hashes = (source << 32 | destination).view(np.uint64) * HASH_MULTIPLIER
    if "edge_weight" in edges:
        hashes += edges.edge_weight.numpy().view(np.uint32)
    return hashes.view(np.int64)


def _argsort_edges(hashes: np.ndarray, training_hashes: np.ndarray) -> np.ndarray:
    """Return the permutation that lists the training edges in training order, then the others by hash."""
    order, training_order = hashes.argsort(), training_hashes.argsort(kind="stable")
    sorted_hashes, sorted_training = hashes[order], training_hashes[training_order]
    # The k-th duplicate of an edge matches its k-th duplicate in training.
    occurrence = np.arange(len(order)) - sorted_hashes.searchsorted(sorted_hashes)
    matches = sorted_training.searchsorted(sorted_hashes) + occurrence
    is_known = matches < sorted_training.searchsorted(sorted_hashes, side="right")
    return np.concatenate([order[is_known][training_order[matches[is_known]].argsort()], order[~is_known]])
