"""Summary tables of a graph's nodes, relations, classes, dangling ids and metapaths."""

from typing import NamedTuple

import torch
from torch import Tensor

from hetaug_pl.data import GraphDataModule, Tables
from hetaug_pl.graph import metapath_neighborhood
from hetaug_pl.graph.checks import MASK_KEYS
from hetaug_pl.graph.homophily import compute_homophily
from hetaug_pl.graph.labels import count_class_members, is_labeled
from hetaug_pl.ops.sorting import find_unique
from hetaug_pl.tasks.classification import ClassificationTask

#: The effect of each value of a relation's `unknown` option.
POLICY_LABELS = {"error": "fit fails", "drop": "rows dropped", "add": "nodes added"}


class SummaryTable(NamedTuple):
    """A table of formatted cells, with a title above it and a note below it."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""


def has_class_labels(data: GraphDataModule) -> bool:
    """Return whether `data` has labels and its task is classification."""
    return bool(data.schema.classes) and isinstance(data.schema.task, ClassificationTask)


def compute_degrees(data: GraphDataModule, node_type: str) -> Tensor:
    """Return the in-degrees `[num_nodes]` of `node_type` in `data`, over all relations and their reverses."""
    node_count, edge_types = data.graph[node_type].num_nodes, data.schema.get_incoming_edge_types(node_type)
    degrees = (data.graph[key].edge_index[1].cpu().bincount(minlength=node_count) for key in edge_types)
    return sum(degrees, torch.zeros(node_count, dtype=torch.long))


def summarize_nodes(data: GraphDataModule) -> SummaryTable:
    """Return the node count, feature dimension and degree statistics of each node type of `data`."""
    rows = []
    for name, channels in data.schema.widths.items():
        degrees, statistics = compute_degrees(data, name), [""] * 3
        if len(degrees):
            statistics = [f"{degrees.float().mean():,.1f}", *_format_counts(degrees.median(), degrees.max())]
        rows.append([name, *_format_counts(len(degrees), channels), *statistics, f"{(degrees == 0).sum():,}"])
    columns = ["Type", "Nodes", "Features", "Mean degree", "Median", "Maximum", "Isolated"]
    return SummaryTable("Node types", columns, rows)


def summarize_relations(data: GraphDataModule) -> SummaryTable:
    """Return the edge count and the duplicate count of each forward relation of `data`."""
    rows = []
    for src, name, dst in data.schema.forward_relations:
        edges = data.graph[src, name, dst]
        keys = edges.edge_index[0] * data.graph[dst].num_nodes + edges.edge_index[1]
        counts = _format_counts(len(keys), len(keys) - len(find_unique(keys)[0]))
        rows.append([name, src, dst, *counts, "yes" if "edge_weight" in edges else "no"])
    columns = ["Relation", "Source", "Destination", "Edges", "Duplicates", "Weighted"]
    return SummaryTable("Relations", columns, rows, "Each relation has a reverse relation or is symmetric.")


def count_split_classes(data: GraphDataModule) -> Tensor:
    """Return the number of nodes of `data` per split and class, `[3, num_classes]`."""
    nodes, class_count = data.graph[data.schema.target], data.schema.classes
    return torch.stack([count_class_members(nodes.y[nodes[key]], class_count) for key in MASK_KEYS]).cpu()


def summarize_classes(data: GraphDataModule) -> SummaryTable:
    """Return the size of each class of `data` in each split, by decreasing training size."""
    nodes, counts = data.graph[data.schema.target], count_split_classes(data)
    order = counts[0].argsort(descending=True, stable=True).tolist()
    rows = [[data.classes[index], *_format_counts(*counts[:, index])] for index in order]
    train, val, test = _format_counts(*(nodes[key].sum() for key in MASK_KEYS))
    note = f"{data.schema.target} nodes: {train} training, {val} validation, {test} test"
    note += f" and {(~is_labeled(nodes.y)).sum():,} unlabeled."
    note += " The labels are multi-label." if data.schema.is_multilabel else ""
    return SummaryTable("Classes", ["Class", "Train", "Validation", "Test"], rows, note)


def summarize_dangling_ids(data: GraphDataModule) -> SummaryTable:
    """Return the ids that occur in an edge table of the loaded `data` but not in its node table."""
    rows = []
    for ids in data.dangling_ids if isinstance(data, Tables) else ():
        counts = _format_counts(ids.id_count, ids.row_count)
        examples = ", ".join(f"{example!r:.30}" for example in ids.examples)
        rows.append([ids.location, ids.node_type, *counts, POLICY_LABELS[ids.policy], examples])
    note = "These ids occur in edge tables but not in the node tables." if rows else "None."
    if any(POLICY_LABELS["error"] in row for row in rows):
        note += (
            " The other statistics exclude their rows. To train, fix them or set `unknown` to drop or add."
        )
    return SummaryTable("Dangling ids", ["Location", "Type", "Ids", "Rows", "Effect", "Examples"], rows, note)


def summarize_metapaths(data: GraphDataModule) -> SummaryTable:
    """Return the size and the coverage of each metapath of `data` and, for class labels, its homophily."""
    graph, schema, rows, has_classes = data.graph, data.schema, [], has_class_labels(data)
    labels, train_mask = graph[schema.target].get("y"), graph[schema.target].get("train_mask")
    for name, path in schema.metapaths.items():
        neighborhood = metapath_neighborhood(graph, path)
        has_neighbors = neighborhood.degrees > neighborhood.get_missing_loop_mask().logical_not().long()
        entry_count = f"{'over ' * neighborhood.is_sampled}{neighborhood.degrees.sum():,}"
        row = [name, "-".join([schema.target, *(relation[0] for relation in path)])]
        row += [entry_count, f"{has_neighbors.float().mean():.0%}"]
        if has_classes:
            value, baseline, count = compute_homophily(neighborhood, labels, train_mask, schema.classes)
            row += [f"{value:.2f}" if count else "", f"{baseline:.2f}", f"{count:,}"]
        rows.append(row)
    columns, note = ["Metapath", "Path", "Entries", "Nodes reached"], "" if rows else "None."
    if has_classes and rows:
        definition = "mean cosine similarity of the labels" if schema.is_multilabel else "same-class fraction"
        columns += ["Homophily", "Random baseline", "Pairs"]
        note = f"Homophily is the {definition} of the pairs of training nodes that the metapath connects."
    return SummaryTable("Metapaths", columns, rows, note)


def _format_counts(*counts: int | Tensor) -> list[str]:
    return [f"{int(count):,}" for count in counts]
