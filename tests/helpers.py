"""Shared test utilities: small graphs, dense reference computations, comparisons and CLI helpers."""

import csv
import inspect
import os
import shutil
import time
from functools import reduce
from itertools import filterfalse
from pathlib import Path

import pytest
import torch
from torch_geometric.data import HeteroData

from hetaug_pl import (
    GAUG,
    GWB,
    MAHGA,
    RCVAE,
    Augmenter,
    Backbone,
    Compose,
    DropEdge,
    GraphData,
    InterMetapath,
    IntraMetapath,
)
from hetaug_pl.augment.metapath import GraphonAugmenter
from hetaug_pl.cli import main


def get_builtin_subclasses(base_class):
    """Return the package's concrete subclasses of `base_class`, so that a new one is tested automatically."""
    subclasses = {
        cls for child in base_class.__subclasses__() for cls in (child, *get_builtin_subclasses(child))
    }
    builtin_classes = (cls for cls in subclasses if cls.__module__.startswith("hetaug_pl"))
    return sorted(filterfalse(inspect.isabstract, builtin_classes), key=lambda cls: cls.__name__)


BACKBONES = get_builtin_subclasses(Backbone)
AUGMENTERS = [cls for cls in get_builtin_subclasses(Augmenter) if cls is not GraphonAugmenter]


#: Factories of the constructor arguments that shorten an augmenter's preparation.
FAST_ARGUMENTS = {
    RCVAE: lambda: {"steps": 5, "batch_size": 64},
    GraphonAugmenter: lambda: {"estimator": GWB(iterations=2)},
    MAHGA: lambda: {"rcvae": make_fast_augmenter(RCVAE)},
    GAUG: lambda: {"steps": 5, "warmup": 0},
    Compose: lambda: {
        "augmenters": [make_fast_augmenter(cls) for cls in (IntraMetapath, RCVAE, DropEdge, InterMetapath)]
    },
}


def make_fast_augmenter(cls, **init_args):
    """Create an augmenter of class `cls` with `FAST_ARGUMENTS`, which `init_args` override."""
    for base_class, make_arguments in FAST_ARGUMENTS.items():
        if issubclass(cls, base_class):
            init_args = make_arguments() | init_args
    return cls(**init_args)


def make_random_edges(src_count, dst_count, edge_count):
    """Sample a uniformly random `edge_index` of shape `[2, edge_count]`, which can have duplicates."""
    return torch.stack([torch.randint(src_count, (edge_count,)), torch.randint(dst_count, (edge_count,))])


def make_small_graph(weighted=False, paper_count=60):
    """Create a graph that covers the edge cases, with a hub node whose neighbor set attention shares.

    Paper 0 is isolated, authors have no features, tags have no neighbors with features, some edges are
    duplicates, and one relation is symmetric.
    """
    graph = HeteroData()
    graph["paper"].x = torch.rand(paper_count, 40) * (torch.rand(paper_count, 40) < 0.08)
    graph["paper"].y = torch.arange(paper_count) % 3
    graph["author"].num_nodes = 25
    graph["venue"].x = torch.randn(2, 5)
    graph["tag"].num_nodes = 4
    connected_papers = torch.arange(1, paper_count)
    src_offset = torch.tensor([[1], [0]])
    graph["paper", "by", "author"].edge_index = make_random_edges(paper_count - 1, 24, 70) + src_offset
    graph["paper", "in", "venue"].edge_index = torch.stack([connected_papers, (connected_papers > 6).long()])
    graph["paper", "cites", "paper"].edge_index = make_random_edges(paper_count - 1, paper_count - 1, 40) + 1
    graph["author", "has", "tag"].edge_index = make_random_edges(25, 4, 20)
    graph["author", "knows", "author"].edge_index = make_random_edges(25, 25, 30)
    if weighted:
        for edges in graph.edge_stores:
            edges.edge_weight = (0.5 + torch.rand(edges.num_edges)) * (torch.rand(edges.num_edges) > 0.1)
    symmetric_edges = graph["author", "knows", "author"]
    symmetric_edges.edge_index = torch.cat(
        [symmetric_edges.edge_index, symmetric_edges.edge_index.flip(0)], 1
    )
    if weighted:
        symmetric_edges.edge_weight = symmetric_edges.edge_weight.repeat(2)
    metapaths = [
        "PAP",
        "PVP",
        "PAPVP",
        ["paper", "cites", "paper"],
        ["paper", "cites", "paper", "venue", "paper"],
    ]
    return GraphData(graph, metapaths=metapaths).graph


def to_dense_adjacency(graph, relation, reduction="sum"):
    """Return the float64 adjacency matrix `[dst_count, src_count]`. `reduction` merges duplicate edges."""
    src, dst = graph[relation].edge_index
    dst_count, src_count = graph[relation[2]].num_nodes, graph[relation[0]].num_nodes
    weight = graph[relation].get("edge_weight", torch.ones(len(src))).double()
    entries = torch.zeros(dst_count * src_count, dtype=torch.float64)
    return entries.scatter_reduce(0, dst * src_count + src, weight, reduction).view(dst_count, src_count)


def to_dense_metapath(graph, path):
    """Return the metapath's adjacency matrix, `[N, N]`.

    An entry is the maximum weight of the last edge over all instances, which is 1 in an unweighted graph.
    """
    last_hop = to_dense_adjacency(graph, path[-1], "amax")
    identity = torch.eye(graph[path[0][2]].num_nodes, dtype=torch.float64)
    inner_hops = [to_dense_adjacency(graph, relation) for relation in path[:-1]]
    is_reachable = reduce(torch.matmul, inner_hops, identity) > 0
    return (is_reachable[:, :, None] * last_hop).amax(1)


def to_dense(adjacency):
    """Convert an `Adjacency` to a dense float64 matrix, summing duplicate entries."""
    matrix = torch.zeros(adjacency.shape, dtype=torch.float64)
    return matrix.index_put(
        (adjacency.rows, adjacency.columns), adjacency.values(torch.float64), accumulate=True
    )


def list_instances(graph, path, start_node):
    """Return `(nodes, weight)` for every instance of `path` from `start_node`, by brute force."""
    instances = [((start_node,), 1.0)]
    for relation in path:
        edges = graph[relation].edge_index.T.tolist()
        edge_weights = graph[relation].get("edge_weight", torch.ones(len(edges))).tolist()
        instances = [
            ((*nodes, src), weight * edge_weight)
            for nodes, weight in instances
            for (src, dst), edge_weight in zip(edges, edge_weights, strict=True)
            if dst == nodes[-1] and edge_weight > 0
        ]
    return instances


def get_tensors(graph):
    """Return the node and edge tensors of `graph`, keyed by `(node or edge type, attribute name)`."""
    return {
        (key, name): value
        for key, store in (*graph.node_items(), *graph.edge_items())
        for name, value in store.items()
        if isinstance(value, torch.Tensor)
    }


def are_tensors_equal(first_tensors, second_tensors):
    """Return whether two dictionaries have the same keys and exactly equal tensors."""
    return first_tensors.keys() == second_tensors.keys() and all(
        torch.equal(first_tensors[key], second_tensors[key]) for key in first_tensors
    )


def are_graphs_equal(first_graph, second_graph):
    """Return whether two graphs have exactly equal node and edge tensors."""
    return are_tensors_equal(get_tensors(first_graph), get_tensors(second_graph))


def read_csv_rows(path):
    """Return the rows of a UTF-8 CSV file as dictionaries."""
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def capture_cli_error(capsys, *arguments):
    """Run the CLI with `arguments`, assert exit status 2, and return its one-line error message."""
    capsys.readouterr()
    with pytest.raises(SystemExit, match="2"):
        main(list(arguments))
    (line,) = (line for line in capsys.readouterr().err.splitlines() if line and "Training" not in line)
    return line


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` and return its first truthy result, or fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def require_executable(name):
    """Return the path of executable `name`. If it is missing, skip, or fail with `HETAUG_REQUIRE_DATA`."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("HETAUG_REQUIRE_DATA") else pytest.skip)(f"{name} is not installed")
    return path
