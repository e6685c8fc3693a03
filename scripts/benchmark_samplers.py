"""Benchmark the samplers against their littleballoffur implementations on Slashdot.

littleballoffur pins old dependencies, so it runs in a separate virtual environment:

    python3.11 -m venv /tmp/peer && /tmp/peer/bin/pip install littleballoffur "numpy<2" "networkit<11.1"
    python scripts/benchmark_samplers.py /tmp/peer/bin/python

Both libraries receive a prebuilt simple undirected graph and return the sampled nodes and edges.
littleballoffur's edge samplers take an edge count, which is set to the count at which ES reaches the budget.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

FRACTIONS = (0.02, 0.1)
REPEAT_COUNT = 5
PEER_CLASS_NAMES = {
    "ES": "RandomEdgeSampler",
    "TIES": "RandomEdgeSamplerWithInduction",
    "RW": "RandomWalkSampler",
    "PageRank": "PageRankBasedSampler",
    "CNARW": "CommonNeighborAwareRandomWalkSampler",
}


def measure_median_ms(function):
    durations = []
    for seed in range(REPEAT_COUNT + 1):
        start_time = time.perf_counter()
        function(seed)
        durations.append(time.perf_counter() - start_time)
    return 1000 * median(durations[1:])


def benchmark_peer(path, jobs):
    """Print each job's time in milliseconds with the faster of NetworkX and NetworKit."""
    import littleballoffur
    import networkit
    import networkx

    edge_index = np.load(path)
    graph = networkx.empty_graph(int(edge_index.max()) + 1)
    graph.add_edges_from(edge_index.T.tolist())
    graphs = graph, networkit.nxadapter.nx2nk(graph)

    def run_peer_sampler(name, size, graph, seed):
        sample = getattr(littleballoffur, PEER_CLASS_NAMES[name])(size, seed=seed).sample(graph)
        if isinstance(sample, networkx.Graph):
            list(sample.edges)  # a NetworkX subgraph is a lazy view, so materialize it

    times_ms = [
        [measure_median_ms(partial(run_peer_sampler, *job, graph)) for graph in graphs] for job in jobs
    ]
    print(json.dumps(list(map(min, times_ms))))


def main(peer_python):
    import torch
    from scipy.sparse import triu
    from torch_geometric.data import HeteroData

    import hetaug_pl
    from hetaug_pl.data.datasets.download import get_data_root
    from hetaug_pl.sampling import FlatGraph

    directed_graph = FlatGraph(hetaug_pl.EdgeList(get_data_root() / "slashdot/soc-Slashdot0902.txt.gz").graph)
    edge_index, data = np.stack(triu(directed_graph.neighbors).coords), HeteroData()
    data["node"].num_nodes = directed_graph.node_count
    data["node", "to", "node"].edge_index = torch.from_numpy(np.hstack([edge_index, edge_index[::-1]])).long()
    graph, jobs, rows = FlatGraph(data), [], []
    for name in PEER_CLASS_NAMES:
        for fraction in FRACTIONS:
            sampler, budget = getattr(hetaug_pl, name)(), round(fraction * graph.node_count)
            edge_count = len(hetaug_pl.ES().sample_indices(graph, budget).edges)
            jobs.append((name, edge_count if sampler.is_edge_based else budget))
            rows.append((name, fraction, measure_median_ms(partial(sampler.sample_indices, graph, budget))))
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory, "edges.npy"), edge_index)
        output = subprocess.check_output([peer_python, __file__, path, json.dumps(jobs)], text=True)

    print("| Sampler | Share of nodes | Ours (ms) | littleballoffur (ms) | Ratio |\n" + "|---" * 5 + "|")
    for (name, fraction, hetaug_ms), peer_ms in zip(rows, json.loads(output.splitlines()[-1]), strict=True):
        print(f"| {name} | {fraction} | {hetaug_ms:.1f} | {peer_ms:.0f} | {peer_ms / hetaug_ms:.1f} |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [peer_python]:
            main(peer_python)
        case [path, jobs]:
            benchmark_peer(path, json.loads(jobs))
        case _:
            sys.exit(__doc__)
