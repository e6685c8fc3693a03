"""The label homophily of a metapath graph."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from hetaug_pl.graph.labels import to_sparse_multi_hot
from hetaug_pl.graph.neighborhood import Neighborhood


class Homophily(NamedTuple):
    """The label similarity of adjacent nodes and of arbitrary nodes.

    Attributes:
        ratio: The mean cosine similarity between the label vectors of adjacent nodes. For single-label
            targets, this is the fraction of edges within a class.
        baseline: The same mean over all pairs of distinct nodes.
        edge_count: The number of directed edges that `ratio` is averaged over.
    """

    ratio: float
    baseline: float
    edge_count: int


def compute_homophily(graph: Neighborhood, labels: Tensor, mask: Tensor, class_count: int) -> Homophily:
    """Compute the homophily of the subgraph that `mask` induces, without self-loops.

    Args:
        graph: The metapath graph.
        labels: Class indices, `[num_nodes]`, or multi-hot labels, `[num_nodes, class_count]`.
        mask: The nodes to include, `[num_nodes]`.
        class_count: The number of classes.

    Returns:
        The homophily ratio, its baseline and the number of edges.
    """
    node_mask, has_loop = mask.cpu().numpy(), (mask & ~graph.get_missing_loop_mask()).cpu().numpy()
    multi_hot = to_sparse_multi_hot(labels, class_count) * node_mask[:, None]  # [num_nodes, class_count]
    label_counts, node_count = multi_hot.sum(1), int(node_mask.sum())
    vectors = csr_array(multi_hot / np.sqrt(label_counts.clip(min=1))[:, None])
    edge_similarity = graph.count_block_edges(vectors).trace() - (label_counts[has_loop] > 0).sum()
    pair_similarity = np.square(vectors.sum(0)).sum() - (label_counts > 0).sum()
    edge_count = round(graph.count_block_edges(csr_array(node_mask[:, None] * 1.0)).sum() - has_loop.sum())
    baseline = pair_similarity / max(node_count * (node_count - 1), 1)
    return Homophily(float(edge_similarity / max(edge_count, 1)), float(baseline), edge_count)
