"""Measure the epoch time of an OpenHGNN model. This script runs in OpenHGNN's virtual environment."""

import dgl
import torch
from openhgnn import models
from protocol import InputProjection, benchmark_peer, impute_features, load_graph, run_from_argv, unpack_graph

DROPOUT = 0.5


def measure_epochs(job):
    stores = load_graph(job.graph)
    target, metapaths, counts, edges = unpack_graph(stores)
    graph = dgl.heterograph({relation: tuple(edge_index) for relation, edge_index in edges.items()}, counts)
    paths = {name: list(reversed(path)) for name, path in metapaths.items()}
    hidden, heads, layers, classes = job.hidden, job.heads, job.layers, job.classes
    is_metapath_based = job.backbone in ("HAN", "HPN")
    features = {target: stores[target]["x"]} if is_metapath_based else impute_features(stores)
    inputs = InputProjection(features, hidden)
    match job.backbone:
        case "HAN":
            model = models.HAN({target: paths}, hidden, hidden // heads, classes, [heads] * layers, DROPOUT)
        case "HPN":
            model = models.HPN(paths, [target], hidden, classes, DROPOUT, layers, 0.3, 0)
        case "MAGNN":
            model = make_magnn(job, target, list(counts))
        case "HGT":
            model = models.HGT(hidden, classes, heads, len(edges), graph.ntypes, layers, DROPOUT, True)
        case "SimpleHGN":
            layer_heads = [*[heads] * (layers - 1), 1]
            model_args = 32, len(edges), [hidden], hidden // heads, classes, layers, layer_heads
            model = models.SimpleHGN(*model_args, DROPOUT, 0.05, True, 0.05, graph.ntypes)
        case "CompGCN":
            model_args = hidden, hidden, classes, graph.etypes, counts, len(edges), layers
            model = models.CompGCN(*model_args, dropout=DROPOUT)
    return benchmark_peer(job, stores, [inputs, model], lambda: model(graph, inputs())[target])


def make_magnn(job, target, node_types):
    """Build MAGNN on hetaug_pl's metapath instances; OpenHGNN enumerates them for only two datasets."""
    instances = {name: nodes.numpy() for name, nodes in torch.load(job.instances, weights_only=True).items()}
    relations = [
        f"{a}-{b}"
        for other_type in node_types
        if other_type != target
        for a, b in ((target, other_type), (other_type, target))
    ]
    model_args = job.hidden // job.heads, 128, job.heads, job.classes, job.layers
    return models.MAGNN(node_types, *model_args, list(instances), relations, DROPOUT, instances)


if __name__ == "__main__":
    run_from_argv(measure_epochs)
