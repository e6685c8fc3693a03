"""Scoring a metapath by label propagation on the training labels, without materializing its graph.

Shapes: N target nodes, Q query nodes, K folds, C classes.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from torch_geometric.data import HeteroData

from hetaug_pl.graph.labels import count_classes, to_sparse_multi_hot
from hetaug_pl.graph.metapaths import Metapath
from hetaug_pl.graph.relations import EdgeType, get_edges

FOLD_COUNT = 5
#: The number of queried folds is limited so that they contain about this many nodes, or one fold.
MAX_QUERY_COUNT = 2000
#: The maximum number of classes to propagate. The most frequent ones are selected.
MAX_CLASS_COUNT = 24
#: The L2 penalty of the linear model from the propagated labels to the true ones.
RIDGE_PENALTY = 1.0
#: The number of target nodes from which a metapath graph's density is estimated.
DENSITY_SAMPLE_COUNT = 32


def has_training_labels(graph: HeteroData, target: str) -> bool:
    """Test whether `graph` has enough training labels for a `LabelProbe`.

    Args:
        graph: The graph.
        target: The target node type.

    Returns:
        `True` if `target` has class labels and at least one training node per fold.
    """
    nodes = graph[target]
    if "y" not in nodes or "train_mask" not in nodes or nodes.y.is_floating_point():
        return False
    return int(nodes.train_mask.count_nonzero()) >= FOLD_COUNT


class LabelProbe:
    """Cross-fitted label propagation. It reads no validation or test label, and uses no global random state.

    Args:
        graph: A graph for which `has_training_labels` holds.
        target: The labeled node type.
    """

    def __init__(self, graph: HeteroData, target: str) -> None:
        self.graph, self.node_count = graph, graph[target].num_nodes
        self._transitions: dict[EdgeType, csr_array] = {}
        train_index = graph[target].train_mask.nonzero()[:, 0]
        labels = graph[target].y[train_index]
        indicators = to_sparse_multi_hot(labels, max(count_classes(labels), 1))
        frequent_classes = np.argsort(-indicators.sum(0), kind="stable")[:MAX_CLASS_COUNT]
        centered_labels = indicators[:, frequent_classes].toarray()
        centered_labels -= centered_labels.mean(0)

        folds = np.random.RandomState(0).permutation(len(labels)) % FOLD_COUNT
        fold_count = int(np.clip(MAX_QUERY_COUNT * FOLD_COUNT // len(labels), 1, FOLD_COUNT))
        is_query, train_nodes = folds < fold_count, train_index.cpu().numpy()
        self.query_nodes, self.query_folds = train_nodes[is_query], folds[is_query]
        self.targets = centered_labels[is_query]  # [Q, C]
        # [N, K, C + 1]: per fold, the other folds' labels, and a last channel that marks their nodes.
        self.sources = np.zeros((self.node_count, fold_count, centered_labels.shape[1] + 1), np.float32)
        for fold in range(fold_count):
            y = centered_labels[folds != fold]
            self.sources[train_nodes[folds != fold], fold] = np.c_[y - y.mean(0), np.ones(len(y))]

    def propagate_labels(self, path: Metapath) -> np.ndarray:
        """Propagate the training labels of the other folds to each query node.

        Args:
            path: The metapath that the random walks follow.

        Returns:
            The mean centered label at the walks' endpoints, `[Q, C]`, or zeros if no endpoint is labeled.
        """
        totals = self._propagate_values(path, self.sources.reshape(self.node_count, -1))
        totals = totals.reshape(self.sources.shape)[self.query_nodes, self.query_folds].astype(np.float64)
        return totals[:, :-1] / totals[:, -1:].clip(min=1e-30)

    def compute_r2(self, propagated_labels: Sequence[np.ndarray]) -> float:
        """Evaluate a ridge regression from propagated labels to the true labels.

        Args:
            propagated_labels: Results of `propagate_labels`, each `[Q, C]`.

        Returns:
            The leave-one-out R², or 0 if `propagated_labels` is empty or the labels are constant.
        """
        if not propagated_labels or not self.targets.any():
            return 0.0
        x = np.hstack(propagated_labels)  # [Q, F]
        pseudoinverse = np.linalg.solve(x.T @ x + RIDGE_PENALTY * np.eye(x.shape[1]), x.T)  # [F, Q]
        leverage = (x * pseudoinverse.T).sum(1, keepdims=True)  # [Q, 1]
        residuals = (self.targets - x @ (pseudoinverse @ self.targets)) / (1 - leverage)
        return float(1 - np.square(residuals).sum() / np.square(self.targets).sum())

    def exceeds_density(self, path: Metapath, density: float) -> bool:
        """Estimate whether the density of a metapath graph exceeds a threshold.

        Args:
            path: The metapath.
            density: The threshold, in [0, 1].

        Returns:
            `True` if the mean degree is above this fraction of the number of target nodes.
        """
        instance_counts = np.ones(self.node_count)  # an upper bound that needs no sorted edges
        for relation in reversed(path):
            edges = get_edges(self.graph, relation)
            sources, destinations = edges.edge_index.cpu().numpy()
            instance_counts = np.bincount(destinations, instance_counts[sources], edges.shape[0])
        if instance_counts.clip(max=self.node_count).mean() <= density * self.node_count:
            return False
        sample = np.random.RandomState(0).permutation(self.node_count)[:DENSITY_SAMPLE_COUNT]
        indicators = np.zeros((self.node_count, len(sample)), np.float32)
        indicators[sample, np.arange(len(sample))] = 1
        return bool((self._propagate_values(path, indicators) > 0).mean() > density)

    def _propagate_values(self, path: Metapath, values: np.ndarray) -> np.ndarray:
        for relation in reversed(path):
            values = self._get_transitions(relation) @ values
        return values

    def _get_transitions(self, relation: EdgeType) -> csr_array:
        """Return the row-normalized adjacency matrix of `relation`, `[num_dst_nodes, num_src_nodes]`."""
        if relation not in self._transitions:
            edges = get_edges(self.graph, relation)
            sources, destinations = edges.edge_index.cpu().numpy()
            weights = np.ones(len(sources)) if edges.weight is None else edges.weight.detach().cpu().numpy()
            degrees = np.bincount(destinations, weights, edges.shape[0]).clip(min=1e-30)
            values = (weights / degrees[destinations]).astype(np.float32)
            self._transitions[relation] = csr_array((values, (destinations, sources)), shape=edges.shape)
        return self._transitions[relation]
