"""Load the published benchmark datasets, and generate synthetic graphs with their schemas at any scale."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from large_graphs import write_tables
from torch_geometric.data import HeteroData

import hetaug_pl as hp
from hetaug_pl.graph.instances import get_metapath_instances

#: A node type with fewer nodes is categorical: its degrees scale with the graph, and its count is fixed.
MIN_SCALED_NODE_COUNT = 100
#: Functions from a node count to each node's sampling weight as an edge destination.
WEIGHT_SAMPLERS = {"even": torch.ones, "skewed": lambda count: torch.empty(count).log_normal_(0, 1)}


def load_dataset(name):
    """Load a dataset: `ACM`, `HGB-DBLP`, `Repeated`, or the synthetic `ACM/skewed/10` at 10x scale."""
    if name == "Repeated":
        return load_repeated_edges()
    dataset, *scaling = name.split("/")
    class_name, *arguments = dataset.split("-")
    data = getattr(hp, class_name)(*arguments)
    return generate_graph(data, WEIGHT_SAMPLERS[scaling[0]], int(scaling[1])) if scaling else data


def load_repeated_edges():
    """Load generated tables of 4,000 nodes, whose 38,000 orders each occur 5 times on average."""
    with TemporaryDirectory() as directory:
        write_tables(Path(directory), 4000, mean_repeat_count=5)
        return hp.GraphData(hp.Tables(Path(directory, "graph.yaml")).graph)


def generate_graph(data, sample_weights, factor):
    """Repeat the target nodes `factor` times with their features and degrees, and resample destinations."""
    torch.manual_seed(0)
    schema, graph = data.schema, HeteroData()
    for name, values in data.graph[schema.target].items():
        graph[schema.target][name] = torch.cat([values] * factor)
    for relation in schema.forward_relations:
        count = schema.counts[relation[2]]
        graph[relation[2]].num_nodes = count = count if count < MIN_SCALED_NODE_COUNT else count * factor
        original_src = data.graph[relation].edge_index[0]
        src = torch.cat([original_src + index * schema.counts[schema.target] for index in range(factor)])
        dst = torch.multinomial(sample_weights(count), len(src), replacement=True)
        graph[relation].edge_index = torch.stack([src, dst]).unique(dim=1)
    return hp.GraphData(graph, metapaths=list(schema.metapaths), batch_size=None, metapath_entries=10**9)


def make_instance_tables(data):
    """Return the instances `[num_instances, path_length]` of each metapath, keyed by OpenHGNN's name."""
    tables = {}
    for path in data.schema.metapaths.values():
        starts, stops, _ = get_metapath_instances(data.graph, path, hp.MAGNN().instances)
        name = "-".join([data.schema.target, *(relation[0] for relation in path)])
        tables[name] = torch.stack([starts.rows, *(stop.columns for stop in stops)], dim=1)
    return tables
