"""Selecting metapaths by their cost and by how well they predict the training labels."""

from collections.abc import Iterator
from itertools import accumulate

from torch_geometric.data import HeteroData

from hetaug_pl.graph.label_signal import LabelProbe, has_training_labels
from hetaug_pl.graph.metapaths import Metapath, format_metapath
from hetaug_pl.graph.neighborhood import DEFAULT_MAX_ENTRIES
from hetaug_pl.graph.schema import Schema

MAX_HOP_COUNT = 6
#: The cheapest candidates are scored, up to this many, and up to this many edges traversed in total.
MAX_CANDIDATE_COUNT, MAX_TRAVERSED_EDGES = 64, 200_000_000
MAX_ADDED_COUNT = 3
#: A longer metapath must raise R² by this much, plus `NOISE_MARGIN` over the number of query nodes.
MIN_R2_GAIN, NOISE_MARGIN = 0.03, 5
#: A metapath graph above this density gives all nodes nearly the same neighbors.
MAX_DENSITY = 0.8


def search_metapaths(graph: HeteroData, schema: Schema) -> dict[str, Metapath]:
    """Extend the schema's metapaths with longer ones that predict the training labels better.

    Candidates are added greedily. A metapath whose graph is both large and nearly complete is removed,
    unless no other remains.

    Args:
        graph: The full graph.
        schema: Its schema, with the initial metapaths.

    Returns:
        The selected metapaths by name, or `schema.metapaths` if `graph` has too few training labels.
    """
    if not has_training_labels(graph, schema.target):
        return schema.metapaths
    probe = LabelProbe(graph, schema.target)
    is_large_graph = probe.node_count**2 > DEFAULT_MAX_ENTRIES
    paths = schema.metapaths.values()
    metapaths = [path for path in paths if not (is_large_graph and probe.exceeds_density(path, MAX_DENSITY))]
    if candidates := _list_candidates(graph, schema):
        metapaths += _select_candidates(probe, metapaths, candidates)
    return {format_metapath(path, schema.relations): path for path in metapaths} or schema.metapaths


def _select_candidates(
    probe: LabelProbe, paths: list[Metapath], candidates: list[Metapath]
) -> list[Metapath]:
    """Greedily select the `candidates` that increase the R² of `paths` the most."""
    features = [probe.propagate_labels(path) for path in paths]
    candidate_labels = {path: probe.propagate_labels(path) for path in candidates}
    min_gain = MIN_R2_GAIN + NOISE_MARGIN / len(probe.query_nodes)
    added_paths: list[Metapath] = []
    while candidate_labels and len(added_paths) < MAX_ADDED_COUNT:
        scores = {path: probe.compute_r2([*features, labels]) for path, labels in candidate_labels.items()}
        best_path = max(scores, key=scores.__getitem__)
        if scores[best_path] - max(probe.compute_r2(features), 0) < min_gain:
            break
        labels = candidate_labels.pop(best_path)
        if not probe.exceeds_density(best_path, MAX_DENSITY):
            added_paths.append(best_path)
            features.append(labels)
    return added_paths


def _list_candidates(graph: HeteroData, schema: Schema) -> list[Metapath]:
    """List the symmetric metapaths that the schema lacks, by hop count and then by edges traversed."""
    costs = {
        path: sum(graph[relation].num_edges for relation in path)
        for path in _enumerate_symmetric_paths(schema)
        if path not in schema.metapaths.values()
    }
    paths = sorted(costs, key=lambda path: (len(path), costs[path]))[:MAX_CANDIDATE_COUNT]
    total_costs = accumulate(costs[path] for path in paths)
    return [path for path, cost in zip(paths, total_costs, strict=True) if cost <= MAX_TRAVERSED_EDGES]


def _enumerate_symmetric_paths(schema: Schema) -> Iterator[Metapath]:
    """Yield the paths that visit distinct node types and return along the reverse edge types.

    At its midpoint, a path may also include one relation from that node type to itself.
    """
    half_paths: list[tuple[Metapath, Metapath]] = [((), ())]
    for _ in range(MAX_HOP_COUNT // 2):
        half_paths = [
            ((*prefix, relation), (reverse_type, *suffix))
            for prefix, suffix in half_paths[:MAX_CANDIDATE_COUNT]
            for relation in schema.get_incoming_edge_types(prefix[-1][0] if prefix else schema.target)
            if (reverse_type := schema.get_reverse_edge_type(relation))
            and relation[0] not in (schema.target, *(hop[0] for hop in prefix))
        ]
        for prefix, suffix in half_paths:
            yield *prefix, *suffix
            for relation in schema.get_incoming_edge_types(prefix[-1][0]):
                if relation[0] == relation[2] and 2 * len(prefix) < MAX_HOP_COUNT:
                    yield *prefix, relation, *suffix
