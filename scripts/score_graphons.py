"""Evaluate the graphon estimators on the 13 reference graphons of Xu et al. 2021.

Each trial samples 10 directed graphs of 100 to 300 nodes, or of 200 nodes with --equal_sizes. For graphons
0 to 8, the metric is the root mean squared error on a grid. The others cannot be aligned by degree, so
their metric is the Gromov-Wasserstein distance, which is invariant to permutations.
"""

import argparse

import numpy as np
import ot
import torch
from scipy.interpolate import make_interp_spline
from scipy.special import expit

from hetaug_pl import GWB, SAS, SBA, SGWB, USVT
from hetaug_pl.graph import Neighborhood

ESTIMATORS = (SAS, SBA, USVT, GWB, SGWB)
RESOLUTION = 1000
GRAPHONS = (
    lambda u, v: u * v,
    lambda u, v: np.exp(-(u**0.7 + v**0.7)),
    lambda u, v: (u**2 + v**2 + u**0.5 + v**0.5) / 4,
    lambda u, v: (u + v) / 2,
    lambda u, v: expit(2 * (u**2 + v**2)),
    lambda u, v: expit(np.maximum(u, v) ** 2 + np.minimum(u, v) ** 4),
    lambda u, v: np.exp(-(np.maximum(u, v) ** 0.75)),
    lambda u, v: np.exp(-(np.minimum(u, v) + u**0.5 + v**0.5) / 2),
    lambda u, v: np.log(1 + np.maximum(u, v) / 2),
    lambda u, v: abs(u - v),
    lambda u, v: 1 - abs(u - v),
    lambda u, v: 0.8 * ((u > 0.5) == (v > 0.5)),
    lambda u, v: 0.8 * ((u > 0.5) != (v > 0.5)),
)


def discretize_graphon(index):
    points = np.arange(1, RESOLUTION + 1) / RESOLUTION
    matrix = GRAPHONS[index](points[:, None], points[None])
    # The estimators order blocks by descending degree.
    return matrix[::-1, ::-1] if matrix[0].sum() < matrix[-1].sum() and index < 9 else matrix


def sample_graph(matrix, node_count, rng):
    positions = rng.integers(RESOLUTION, size=node_count)
    edges = np.nonzero(rng.random((node_count, node_count)) < matrix[np.ix_(positions, positions)])
    return Neighborhood.from_edge_index(torch.from_numpy(np.stack(edges)), node_count)


def compute_error(graphon, matrix, index):
    values, widths = graphon.values.numpy(), graphon.widths.numpy()
    if index >= 9:
        downsampled_matrix = matrix[2::5, 2::5].copy()
        distance = ot.gromov.gromov_wasserstein2(
            values, downsampled_matrix, widths, ot.unif(len(downsampled_matrix))
        )
        return max(distance, 0) ** 0.5
    centers = widths.cumsum() - widths / 2
    points = ((np.arange(RESOLUTION) + 0.5) / RESOLUTION).clip(centers[0], centers[-1])
    interpolation = make_interp_spline(centers, np.eye(len(centers)), k=min(len(centers) - 1, 1))(points)
    return np.sqrt(np.mean((interpolation @ values @ interpolation.T - matrix) ** 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--equal_sizes", action="store_true")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    torch.manual_seed(0)
    print(f"| Graphon | {' | '.join(cls.__name__ for cls in ESTIMATORS)} |\n" + "|---" * 6 + "|")
    for index in range(len(GRAPHONS)):
        matrix, errors = discretize_graphon(index), []
        for _ in range(options.trials):
            node_counts = [200] * 10 if options.equal_sizes else rng.integers(100, 300, size=10).tolist()
            graphs = [sample_graph(matrix, node_count, rng) for node_count in node_counts]
            errors.append([compute_error(estimator()(graphs), matrix, index) for estimator in ESTIMATORS])
        print(f"| {index} | {' | '.join(f'{mean:.3f}' for mean in np.mean(errors, 0))} |", flush=True)


if __name__ == "__main__":
    main()
