"""Graphon estimators that align graphs by sorting their nodes by degree.

Shapes: M graphs, N nodes of the largest graph, K blocks.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hetaug_pl.graph import Neighborhood
from hetaug_pl.graphon.base import MAX_DEFAULT_BLOCKS, Estimator, Graphon, get_default_block_count
from hetaug_pl.utils.errors import InputError, check_at_least, check_positive

#: These estimators allocate several dense `[N, N]` matrices, of 0.8 GB each at this size.
MAX_NODES = 10_000


class SortingEstimator(Estimator):
    """Base class that sorts each graph by descending degree and pads it with isolated nodes to size N."""

    def __call__(self, graphs: Sequence[Neighborhood], features: Sequence[Tensor] | None = None) -> Graphon:
        node_count, ranks = max(len(graph.set_index) for graph in graphs), []
        if node_count > MAX_NODES:
            raise InputError(
                f"{type(self).__name__} supports at most {MAX_NODES:,} nodes; got {node_count:,}. "
                "Use GWB or SGWB."
            )
        matrices = graphs[0].set_index.new_zeros(len(graphs), node_count, node_count, dtype=torch.float64)
        for matrix, graph in zip(matrices, graphs, strict=True):
            adjacency = graph.to_adjacency()
            degrees = graph.degrees + adjacency.columns.bincount(minlength=len(graph.set_index))
            # Ties are broken randomly. Files are often sorted by class, so the node order would leak labels.
            ranks.append((degrees + torch.rand_like(degrees, dtype=torch.float64)).neg().argsort().argsort())
            matrix[ranks[-1][adjacency.rows], ranks[-1][adjacency.columns]] = 1
        values, block_index = self.fit_blocks(matrices)
        couplings = [one_hot(block_index[rank], len(values)).T / len(rank) for rank in ranks]
        return Graphon(values.clamp(0, 1), block_index.bincount().double() / node_count, couplings)

    @abstractmethod
    def fit_blocks(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        """Fit a block model to the sorted graphs.

        Args:
            matrices: Dense adjacency matrices, sorted by degree and padded, `[M, N, N]`.

        Returns:
            The edge probabilities `[K, K]`, and the block index of each degree rank `[N]`.
        """


class SAS(SortingEstimator):
    """Sorting and smoothing (Chan and Airoldi, 2014): block means with total variation denoising.

    Args:
        weight: Weight of the total variation penalty. For N nodes, the default is log2 N + 1, which is
            the default block size.
    """

    def __init__(self, weight: float | None = None) -> None:
        check_positive(weight=weight)
        self.weight = weight

    def fit_blocks(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        """Average the graphs over blocks of equal size, and denoise the result."""
        from skimage.restoration import denoise_tv_chambolle

        block_index = _partition_evenly(matrices, get_default_block_count(matrices.shape[1]))
        means = _compute_block_means(matrices.mean(0), block_index)
        weight = self.weight or int(math.log2(matrices.shape[1]) + 1)
        return torch.from_numpy(denoise_tv_chambolle(means.cpu().numpy(), weight)).to(means), block_index


class USVT(SortingEstimator):
    """Universal singular value thresholding (Chatterjee, 2015).

    Args:
        threshold: For N nodes, singular values below `threshold * sqrt(N)` are dropped.
        blocks: Maximum number of blocks. The estimate of a larger graph is average-pooled to this size.
    """

    def __init__(self, threshold: float = 0.1, blocks: int = MAX_DEFAULT_BLOCKS) -> None:
        check_at_least(0, threshold=threshold)
        check_at_least(1, blocks=blocks)
        self.threshold, self.blocks = threshold, blocks

    def fit_blocks(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        """Average a low-rank approximation of the mean adjacency matrix over blocks of equal size."""
        mean, node_count = matrices.mean(0), matrices.shape[1]
        # Only the right singular vectors are needed, and eigh computes them several times faster than svd.
        eigenvalues, eigenvectors = torch.linalg.eigh(mean.T @ mean)
        basis = eigenvectors[:, eigenvalues >= self.threshold**2 * node_count]
        block_index = _partition_evenly(matrices, min(self.blocks, node_count))
        return _compute_block_means((mean @ basis @ basis.T).clamp(0, 1), block_index), block_index


class SBA(SortingEstimator):
    """Stochastic block approximation (Airoldi et al., 2013): clusters nodes with similar neighborhoods.

    Args:
        threshold: A node at this distance or more from every block's pivot node starts a new block.
        blocks: Maximum number of blocks. Once it is reached, nodes are assigned to the nearest pivot.
    """

    def __init__(self, threshold: float = 0.1, blocks: int = MAX_DEFAULT_BLOCKS) -> None:
        check_positive(threshold=threshold)
        check_at_least(1, blocks=blocks)
        self.threshold, self.blocks = threshold, blocks

    def fit_blocks(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        """Cluster the nodes greedily in random order, and average the graphs over the clusters."""
        distances, pivots = compute_node_distances(matrices).cpu().numpy(), [0]
        block_index = torch.zeros(len(distances), dtype=torch.long)
        for node in (1 + torch.randperm(len(distances) - 1)).tolist():
            pivot_distances = distances[node, pivots]
            if pivot_distances.min() >= self.threshold and len(pivots) < self.blocks:
                block_index[node] = len(pivots)
                pivots.append(node)
            else:
                block_index[node] = int(pivot_distances.argmin())
        # Sort the blocks by mean rank, so that the degree decreases along the graphon's axes.
        mean_rank = block_index.bincount(torch.arange(len(block_index))) / block_index.bincount()
        block_index = mean_rank.argsort().argsort()[block_index].to(matrices.device)
        return _compute_block_means(matrices.mean(0), block_index), block_index


def compute_node_distances(matrices: Tensor) -> Tensor:
    """Estimate SBA's distance between the adjacency rows and columns of each pair of nodes.

    Args:
        matrices: Aligned adjacency matrices, `[M, N, N]`. The means of the first and the second half of
            the graphs serve as two independent observations.

    Returns:
        Pairwise distances, `[N, N]`.
    """
    half = len(matrices) // 2
    mean1, mean2 = (matrices[:half].mean(0), matrices[half:].mean(0)) if half else (matrices[0], matrices[0])

    def compare_rows(a: Tensor, b: Tensor) -> Tensor:
        """Return `|sum_k (a_ik - a_jk)(b_ik - b_jk)|` for each i and j, with k other than i and j."""
        products = a @ b.T
        partial_sums = products.diag() - products - (a - a.diag()) * (b - b.diag())
        return (partial_sums + partial_sums.T).abs()

    distance_sum = compare_rows(mean1, mean2) + compare_rows(mean1.T, mean2.T)
    return distance_sum.div_(2 * max(len(mean1) - 2, 1)).sqrt()


def _partition_evenly(matrices: Tensor, block_count: int) -> Tensor:
    return torch.arange(matrices.shape[1], device=matrices.device) * block_count // matrices.shape[1]


def _compute_block_means(matrix: Tensor, block_index: Tensor) -> Tensor:
    weights = one_hot(block_index).double() / block_index.bincount()  # [N, K]
    return weights.T @ matrix @ weights
