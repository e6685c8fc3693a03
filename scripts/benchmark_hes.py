"""Measure the time and peak memory of HES's edge selection on real and generated graphs."""

import multiprocessing
import resource
import sys
import time

import numpy as np
import torch
from torch_geometric.data import HeteroData

from hetaug_pl import HES, EdgeList, Pubmed
from hetaug_pl.data.datasets.download import get_data_root
from hetaug_pl.sampling import FlatGraph

SLASHDOT_PATH = get_data_root() / "slashdot/soc-Slashdot0902.txt.gz"
CITATIONS_PATH = get_data_root() / "pubmed_directed/Pubmed-Diabetes.DIRECTED.cites.tab"


def make_heavy_tailed_graph(edge_count):
    graph, node_count = HeteroData(), edge_count // 10
    graph["node"].num_nodes = node_count
    edge_index = node_count * np.random.default_rng(0).random((2, edge_count)) ** 3
    graph["node", "to", "node"].edge_index = torch.from_numpy(edge_index).long()
    return graph


CASES = {
    "Pubmed, directed": (lambda: EdgeList(CITATIONS_PATH, columns=(1, 3)).graph, 1),
    "Pubmed, with features": (lambda: Pubmed().graph, 1),
    "Slashdot": (lambda: EdgeList(SLASHDOT_PATH).graph, 1),
    "Slashdot, second order": (lambda: EdgeList(SLASHDOT_PATH).graph, 2),
    "Generated, small": (lambda: make_heavy_tailed_graph(100_000), 1),
    "Generated, medium": (lambda: make_heavy_tailed_graph(1_000_000), 1),
    "Generated, large": (lambda: make_heavy_tailed_graph(10_000_000), 1),
}


def benchmark_case(name):
    load_graph, order = CASES[name]
    data, start_time = load_graph(), time.perf_counter()
    HES(order=order).select_edges(graph := FlatGraph(data))
    seconds, usage = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_SELF)
    peak_gb = usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"| {name} | {graph.edge_count:,} | {seconds:.1f} | {peak_gb:.1f} |", flush=True)


if __name__ == "__main__":
    print("| Graph | Edges | Seconds | Peak of the process (GB) |\n" + "|---" * 4 + "|", flush=True)
    for case in CASES:
        (process := multiprocessing.get_context("spawn").Process(target=benchmark_case, args=[case])).start()
        process.join()
