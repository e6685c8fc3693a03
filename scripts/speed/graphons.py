"""Benchmark GWB against a dense NumPy implementation of the same iterations, and on 100,000 nodes."""

import resource
import time

import numpy as np
import torch

import hetaug_pl as hp
from hetaug_pl.graph import metapath_neighborhood
from hetaug_pl.graphon.barycenter import compute_block_masses, compute_node_masses
from hetaug_pl.graphon.base import get_default_block_count

REPEAT_COUNT, LARGE_NODE_COUNT = 3, 100_000


def compute_dense_barycenter(matrix, mass, block_mass, estimator):
    def solve_coupling(cost, prior):
        kernel, a = np.exp(cost / (-estimator.entropy * cost.max())) * prior, np.ones(len(cost))
        for _ in range(estimator.sinkhorn_iterations):
            b = mass / (a @ kernel)
            a = block_mass / (kernel @ b)
        return a[:, None] * kernel * b

    coupling = solve_coupling((block_mass[:, None] - mass) ** 2, 1)
    prior, neighbor_mass = coupling + 1e-16, matrix @ mass
    for iteration in range(estimator.iterations):
        neighbor_sums = coupling @ matrix.T
        values = coupling @ neighbor_sums.T / np.outer(block_mass, block_mass)
        if iteration < estimator.iterations - 1:
            cost = (values**2 @ block_mass)[:, None] + neighbor_mass - 2 * values @ neighbor_sums
            coupling = solve_coupling(cost, prior)
    return values.clip(0, 1)


def measure_min_seconds(function, *arguments):
    seconds = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start_time)
    return min(seconds), result


def main():
    data, estimator = hp.ACM(), hp.GWB()
    print("| Metapath | Ours (s) | NumPy (s) | Ratio | Mean difference |\n" + "|---" * 5 + "|")
    for name, path in data.schema.metapaths.items():
        graph = metapath_neighborhood(data.graph, path)
        hetaug_seconds, graphon = measure_min_seconds(estimator, [graph])
        mass = compute_node_masses(graph).double()
        block_mass = compute_block_masses([mass], get_default_block_count(len(mass)))
        matrix = graph.sum_neighbors(torch.eye(len(mass))).double()
        arrays = matrix.numpy(), mass.numpy(), block_mass.numpy()
        dense_seconds, values = measure_min_seconds(compute_dense_barycenter, *arrays, estimator)
        ratio, difference = dense_seconds / hetaug_seconds, np.abs(graphon.values.numpy() - values).mean()
        print(f"| {name} | {hetaug_seconds:.2f} | {dense_seconds:.2f} | {ratio:.1f} | {difference:.0e} |")

    graph, start_time = hp.Demo(LARGE_NODE_COUNT).graph, time.perf_counter()
    hp.IntraMetapath().prepare(graph)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds = time.perf_counter() - start_time
    print(f"\nBoth graphons of Demo({LARGE_NODE_COUNT}): {seconds:.0f} s, peak memory {peak_gb:.1f} GB.")


if __name__ == "__main__":
    main()
