"""The normalized root mean squared error (NRMSE) of a sample's local statistics.

Each metric is the root mean squared relative error over the sampled nodes or edges.
"""

import numpy as np

from hetaug_pl.sampling.edge_features import compute_edge_features
from hetaug_pl.sampling.flat import FlatGraph, Sample


class NRMSE:
    """Compares the statistics of samples with those of the full graph.

    Args:
        graph: The full graph.
    """

    def __init__(self, graph: FlatGraph) -> None:
        self.graph = graph
        self.features = compute_edge_features(graph).double().numpy()  # [num_edges, channels]
        self.node_sums = graph.incidence @ self.features  # [num_nodes, channels]
        self.transposed_incidence = graph.incidence.T.tocsr()  # [num_edges, num_nodes]

    def compute_degree_error(self, sample: Sample) -> float:
        """Compare each sampled node's degree in the sample with its degree in the full graph.

        Args:
            sample: A sample of the graph.

        Returns:
            The NRMSE, or NaN if all sampled nodes are isolated in the full graph.
        """
        degrees = np.bincount(self.graph.edge_index[:, sample.edges].ravel(), minlength=self.graph.node_count)
        expected = self.graph.degrees[sample.nodes]
        return _compute_nrmse(degrees[sample.nodes] - expected, expected)

    def compute_neighborhood_error(self, sample: Sample) -> float:
        """Compare the feature sum over each sampled edge's adjacent edges in the sample and in the graph.

        This implements equations 4 and 5 of the HES paper.

        Args:
            sample: A sample of the graph.

        Returns:
            The NRMSE, or NaN if no sampled edge has a nonzero sum in the full graph.
        """
        incidence, features = self.transposed_incidence[sample.edges], self.features[sample.edges]
        expected = incidence @ self.node_sums - incidence.sum(1)[:, None] * features
        errors = incidence @ (self.node_sums - incidence.T @ features)
        return _compute_nrmse(np.linalg.norm(errors, axis=1), np.linalg.norm(expected, axis=1))


def _compute_nrmse(errors: np.ndarray, expected: np.ndarray) -> float:
    """Skip entries where `expected` is zero, whose relative error is undefined. Return NaN if none remain."""
    mask = expected > 1e-9
    return float(np.sqrt(np.mean((errors[mask] / expected[mask]) ** 2))) if mask.any() else np.nan
