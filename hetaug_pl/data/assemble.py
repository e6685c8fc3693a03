"""Construction of a `HeteroData` from arrays, and of random node splits."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from hetaug_pl.graph import EdgeType
from hetaug_pl.graph.checks import MASK_KEYS
from hetaug_pl.graph.labels import find_rarest_class


def assemble_graph(
    target: str,
    features: ArrayLike | None,
    labels: ArrayLike,
    split: Sequence[ArrayLike],
    edges: Mapping[EdgeType, ArrayLike],
) -> HeteroData:
    """Create a graph in which only the target type can have features.

    Args:
        target: The labeled node type.
        features: Its features `[num_nodes, channels]`, or `None`. Rows are scaled to an L2 norm of 1, so that
            one learning rate works for all graphs.
        labels: Its class indices, `[num_nodes]`.
        split: The indices of the training, validation and test nodes.
        edges: The `edge_index` of each relation, `[2, num_edges]`.

    Returns:
        The graph. The node count of every other type is inferred from its maximum index in `edges`.
    """
    graph = HeteroData()
    nodes = graph[target]
    if features is None:
        nodes.num_nodes = len(np.asarray(labels))
    else:
        nodes.x = normalize(torch.tensor(np.asarray(features), dtype=torch.float32))
    nodes.y = _to_int64(labels)
    for key, indices in zip(MASK_KEYS, split, strict=True):
        nodes[key] = to_mask(indices, len(nodes.y))
    for relation, edge_index in edges.items():
        graph[relation].edge_index = _to_int64(edge_index).contiguous()
        for node_type, endpoints in zip(relation[::2], graph[relation].edge_index, strict=True):
            if node_type != target:
                graph[node_type].num_nodes = int(endpoints.max()) + 1
    return graph


def to_mask(indices: ArrayLike, node_count: int) -> Tensor:
    """Convert node indices to a boolean mask.

    Args:
        indices: The node indices, `[num_indices]`.
        node_count: The total number of nodes.

    Returns:
        A mask `[node_count]` that is `True` at `indices`.
    """
    return torch.zeros(node_count, dtype=torch.bool).index_fill(0, _to_int64(indices), True)


def make_random_split(node_count: int, train_ratio: float, val_ratio: float, seed: int) -> list[np.ndarray]:
    """Split nodes uniformly at random.

    Args:
        node_count: The number of nodes.
        train_ratio: The fraction of training nodes.
        val_ratio: The fraction of validation nodes. The remaining nodes are test nodes.
        seed: The random seed.

    Returns:
        The indices of the training, validation and test nodes.
    """
    # Unlike NumPy's newer generators, RandomState guarantees the same stream in every version.
    order = np.random.RandomState(seed).permutation(node_count)
    return np.split(order, [round(train_ratio * node_count), round((train_ratio + val_ratio) * node_count)])


def make_stratified_split(labels: Tensor, train_ratio: float, val_ratio: float, seed: int) -> Tensor:
    """Split the nodes of each class at random. A multi-label node is stratified by its rarest class.

    Args:
        labels: The labels, `[num_nodes]` or `[num_nodes, num_classes]`.
        train_ratio: The fraction of training nodes in each class.
        val_ratio: The fraction of validation nodes in each class. The remaining nodes are test nodes.
        seed: The random seed.

    Returns:
        A tensor `[num_nodes]` with 0 for training, 1 for validation, 2 for test and -1 for unlabeled nodes.
    """
    strata = find_rarest_class(labels).cpu().numpy()
    split_ids, order = np.full(len(strata), -1), strata.argsort(kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        for split_id, indices in enumerate(make_random_split(len(members), train_ratio, val_ratio, seed)):
            split_ids[members[indices]] = split_id
    return torch.from_numpy(np.where(strata < 0, -1, split_ids)).to(labels.device)


def _to_int64(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.asarray(values).astype(np.int64))
