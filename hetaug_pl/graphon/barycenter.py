"""Graphon estimators that compute Gromov-Wasserstein barycenters.

Reference: Xu et al., Learning Graphons via Structured Gromov-Wasserstein Barycenters, 2021.
POT's barycenter solver is not used, because it requires dense adjacency matrices.

Shapes: K blocks, N nodes of one graph, S distinct neighbor sets. Couplings are `[N, K]` in this module,
the transpose of the papers' T.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from hetaug_pl.graph import Neighborhood
from hetaug_pl.graphon.base import Estimator, Graphon, get_default_block_count
from hetaug_pl.graphon.transport import run_sinkhorn
from hetaug_pl.ops.dense import linear
from hetaug_pl.utils.errors import check_at_least
from hetaug_pl.utils.progress import track_progress

KMEANS_ITERATIONS = 5


class GWB(Estimator):
    """Gromov-Wasserstein barycenter: alternately updates the graphon and each graph's coupling to it.

    The couplings are initialized from a balanced k-means clustering of the features or, without features,
    from the degrees.

    Args:
        blocks: Number of blocks. For N nodes, the default is N / (log2 N + 1), and at most 512.
        iterations: Number of barycenter updates.
        sinkhorn_iterations: Number of Sinkhorn iterations per coupling update.
        entropy: Entropic regularization, as a fraction of the maximum cost.
    """

    is_feature_based = True

    def __init__(
        self,
        blocks: int | None = None,
        iterations: int = 20,
        sinkhorn_iterations: int = 50,
        entropy: float = 0.005,
    ) -> None:
        check_at_least(1, blocks=blocks, iterations=iterations, sinkhorn_iterations=sinkhorn_iterations)
        check_at_least(0.002, entropy=entropy)  # the kernel underflows for smaller values
        self.blocks, self.iterations = blocks, iterations
        self.sinkhorn_iterations, self.entropy = sinkhorn_iterations, entropy

    def __call__(self, graphs: Sequence[Neighborhood], features: Sequence[Tensor] | None = None) -> Graphon:
        masses = [compute_node_masses(graph) for graph in graphs]
        node_count = max(map(len, masses))
        block_count = min(self.blocks or get_default_block_count(node_count), node_count)
        block_mass = compute_block_masses(masses, block_count)
        if features is None:
            costs = [(mass[:, None] - block_mass) ** 2 for mass in masses]
        else:
            costs = self._compute_cluster_costs([x.float() for x in features], block_mass, masses)
        couplings = [self._solve_coupling(c, block_mass, mass) for c, mass in zip(costs, masses, strict=True)]
        log_priors = [(coupling + 1e-16).log() for coupling in couplings]

        for iteration in track_progress(self.iterations, "Graphon"):
            set_sums = [graph.sum_sets(coupling) for graph, coupling in zip(graphs, couplings, strict=True)]
            block_means = torch.stack(list(map(_pool_adjacency, graphs, couplings, set_sums, strict=True)))
            values = self._compute_barycenter(block_means.mean(0), block_mass)
            if iteration < self.iterations - 1:
                couplings = []
                for graph, mass, sums, log_prior in zip(graphs, masses, set_sums, log_priors, strict=True):
                    cost = compute_gw_cost(values, block_mass, graph, mass, sums)
                    couplings.append(self._solve_coupling(cost, block_mass, mass, log_prior))
        widths = torch.full_like(block_mass, 1 / block_count)
        return Graphon(values.clamp(0, 1), widths, [coupling.T for coupling in couplings])

    def _compute_barycenter(self, target: Tensor, block_mass: Tensor) -> Tensor:
        """Evaluate equation 9 of the MAHGA paper. `target` is the mean of `T A T^T` over the graphs."""
        return target / block_mass.outer(block_mass)

    def _solve_coupling(
        self, cost: Tensor, block_mass: Tensor, mass: Tensor, log_prior: Tensor | None = None
    ) -> Tensor:
        """Return the minimum-cost coupling `[N, K]`, regularized toward the prior. Overwrites `cost`."""
        log_kernel = cost.div_(-self.entropy * cost.max().clamp(min=1e-30))
        if log_prior is not None:
            log_kernel += log_prior
        return run_sinkhorn(log_kernel, mass, block_mass, self.sinkhorn_iterations)

    def _compute_cluster_costs(
        self, features: list[Tensor], block_mass: Tensor, masses: list[Tensor]
    ) -> list[Tensor]:
        """Return each graph's squared distances `[N, K]` to k-means centers whose masses are `block_mass`."""
        from scipy.cluster.hierarchy import leaves_list, linkage

        x, mass = torch.cat(features), torch.cat(masses) / len(masses)
        centers = x[torch.multinomial(mass, len(block_mass))]
        if len(centers) > 1:
            # Smoothing averages adjacent blocks, so similar blocks must be adjacent.
            centers = centers[leaves_list(linkage(torch.pdist(centers).cpu().numpy(), "ward")).tolist()]
        for _ in range(KMEANS_ITERATIONS):
            coupling = self._solve_coupling(torch.cdist(x, centers) ** 2, block_mass, mass)
            centers = coupling.T @ x / block_mass[:, None]
        return [torch.cdist(graph_features, centers) ** 2 for graph_features in features]


class SGWB(GWB):
    """Smoothed Gromov-Wasserstein barycenter: GWB with a penalty on the graphon's second differences.

    Args:
        smoothness: Weight of the penalty. With zero, the estimator equals GWB.
        **options: Arguments of `GWB`.
    """

    def __init__(self, smoothness: float = 3e-4, **options: Any) -> None:
        super().__init__(**options)
        check_at_least(0, smoothness=smoothness)
        self.smoothness = smoothness

    def _compute_barycenter(self, target: Tensor, block_mass: Tensor) -> Tensor:
        """Solve `S W S + M W M = target` for W, with `M = diag(block_mass)` and `S = smoothness * D^T D`."""
        rsqrt_mass = block_mass.double().rsqrt()
        differences = torch.diag(rsqrt_mass).diff(n=2, dim=0)  # D M^-1/2, [K - 2, K]
        eigenvalues, eigenvectors = torch.linalg.eigh(self.smoothness * differences.T @ differences)
        basis = rsqrt_mass[:, None] * eigenvectors  # in this basis, M is the identity and S is diagonal
        solution = basis.T @ target.double() @ basis / (1 + eigenvalues.outer(eigenvalues))
        return (basis @ solution @ basis.T).to(target.dtype)


def compute_node_masses(graph: Neighborhood) -> Tensor:
    """Normalize the node degrees to a probability distribution.

    Args:
        graph: The graph. An isolated node counts as degree one, so that it is also assigned to a block.

    Returns:
        Node masses that sum to one, `[N]`.
    """
    degrees = graph.degrees.clamp(min=1).float()
    return degrees / degrees.sum()


def compute_block_masses(masses: Sequence[Tensor], block_count: int) -> Tensor:
    """Evaluate equation 8 of the MAHGA paper, with an offset of 1e-3 that keeps every block nonempty.

    Args:
        masses: The node masses `[N]` of each graph.
        block_count: Number of blocks, K.

    Returns:
        Block masses that sum to one, `[K]`.
    """
    sorted_masses = [mass.sort(descending=True).values[None, None] for mass in masses]
    curves = [interpolate(mass, block_count, mode="linear", align_corners=True)[0] for mass in sorted_masses]
    mass_sum = (torch.cat(curves) + 1e-3).sum(0)
    return mass_sum / mass_sum.sum()


def _pool_adjacency(graph: Neighborhood, coupling: Tensor, set_sums: Tensor) -> Tensor:
    """Return `T A T^T` of shape `[K, K]`. `set_sums` holds the distinct rows of `A T^T`, `[S, K]`."""
    return linear(graph.scatter_sum_by_set(coupling).T, set_sums)


def compute_gw_cost(
    values: Tensor, block_mass: Tensor, graph: Neighborhood, mass: Tensor, set_sums: Tensor
) -> Tensor:
    """Evaluate the transport cost `D - 2 W T A^T`, equation 6 of the MAHGA paper.

    Args:
        values: The graphon W, `[K, K]`.
        block_mass: Block masses, `[K]`.
        graph: The adjacency A. It is binary, so its elementwise square equals A.
        mass: Node masses, `[N]`.
        set_sums: The distinct rows of `A T^T`, `[S, K]`.

    Returns:
        The transposed cost, `[N, K]`.
    """
    set_costs = linear(set_sums, -2 * values.T, values.square() @ block_mass)
    return set_costs.add_(graph.sum_sets(mass[:, None])).index_select(0, graph.set_index)
