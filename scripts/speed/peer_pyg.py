"""Measure the epoch time of HAN or HGT built from PyG's layers, with or without `torch.compile`."""

import torch
from protocol import InputProjection, benchmark_peer, impute_features, load_graph, run_from_argv, unpack_graph
from torch.nn import Linear
from torch_geometric.data import HeteroData
from torch_geometric.nn import HANConv, HGTConv
from torch_geometric.transforms import AddMetaPaths


def make_han(job, stores):
    target, metapaths, _, _ = unpack_graph(stores)
    paths = [list(reversed(path)) for path in metapaths.values()]
    graph = HeteroData.from_dict({key: store for key, store in stores.items() if key != "_global_store"})
    graph = AddMetaPaths(paths, drop_orig_edge_types=True)(graph).to(job.device)
    x, edges = {target: graph[target].x}, graph.edge_index_dict
    layer = HANConv(x[target].shape[1], job.hidden, ([target], list(edges)), job.heads, dropout=0.5)
    output = Linear(job.hidden, job.classes)
    return [layer, output], lambda: output(layer(x, edges)[target])


def make_hgt(job, stores):
    target, _, counts, edges = unpack_graph(stores)
    edges = {relation: edge_index.to(job.device) for relation, edge_index in edges.items()}
    features = {name: x.to(job.device) for name, x in impute_features(stores).items()}
    inputs, metadata = InputProjection(features, job.hidden), (list(counts), list(edges))
    layers = [HGTConv(job.hidden, job.hidden, metadata, job.heads) for _ in range(job.layers)]
    output = Linear(job.hidden, job.classes)

    def compute_logits():
        h = {name: x.relu() for name, x in inputs().items()}
        for layer in layers:
            h = layer(h, edges)
        return output(h[target])

    return [inputs, *layers, output], compute_logits


def measure_epochs(job):
    stores = load_graph(job.graph)
    modules, compute_logits = {"HAN": make_han, "HGT": make_hgt}[job.backbone](job, stores)
    if job.program == "PyG-compiled":
        torch.compiler.reset()
        compute_logits = torch.compile(compute_logits)
    return benchmark_peer(job, stores, modules, compute_logits)


if __name__ == "__main__":
    run_from_argv(measure_epochs)
