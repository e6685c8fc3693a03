"""Statistics of a graph and its training labels, to which a backbone adapts its defaults."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.graph.label_signal import LabelProbe
from hetaug_pl.graph.labels import count_class_members
from hetaug_pl.graph.metapaths import Metapath

#: From this number of columns, features are redundant enough to tolerate dropout and to identify a node.
REDUNDANT_COLUMN_COUNT = 64
#: A column is dense if it is nonzero in `DENSE_FRACTION` of about `SAMPLED_ROW_COUNT` evenly spaced rows.
DENSE_FRACTION, SAMPLED_ROW_COUNT = 0.9, 4096
#: Dense columns with a smaller fraction of the squared L2 norm, such as frequent words, are not reported.
MIN_DENSE_ENERGY = 0.2
#: The maximum number of nodes in a type that has id embeddings.
MAX_ID_COUNT = 50_000
#: With fewer training nodes per id on average, an embedding overfits their labels and displaces the features.
MIN_LABELS_PER_ID = 10
#: The R² that label propagation through a node type must reach for id embeddings. The first applies with
#: `MIN_LABELS_PER_ID` labels per id. Otherwise the threshold depends on the target's feature dimension.
MIN_R2, MIN_R2_FEW_FEATURES, MIN_R2_MANY_FEATURES = 0.01, 0.05, 0.5


@dataclass(frozen=True)
class GraphStatistics:
    """Statistics of a graph, which depend on no validation or test label. Checkpoints store all fields.

    Attributes:
        train_count: The number of training nodes.
        column_count: The total feature dimension of all node types, before augmentation.
        class_priors: The frequency of each class among the training nodes, smoothed to lie in (0, 1).
        dense_columns: Per node type, the indices of its dense feature columns, if there are fewer than
            `REDUNDANT_COLUMN_COUNT`.
        id_paths: The paths from the target type to the node types that have id embeddings.
        id_edge_fraction: The fraction of the edges into the target type whose source has an id embedding.
    """

    train_count: int
    column_count: int
    class_priors: list[float]
    dense_columns: dict[str, list[int]]
    id_paths: list[Metapath]
    id_edge_fraction: float

    @staticmethod
    def from_dict(state: dict[str, Any]) -> GraphStatistics:
        """Deserialize the fields in `state`, in which JSON has converted tuples to lists."""
        field_values: dict[str, Any] = {"id_paths": [tuple(map(tuple, path)) for path in state["id_paths"]]}
        return GraphStatistics(**state | field_values)


def compute_statistics(
    graph: HeteroData, target: str, class_count: int, metapaths: Iterable[Metapath]
) -> GraphStatistics:
    """Compute the statistics of a graph.

    Args:
        graph: A graph for which `has_training_labels` is true.
        target: The labeled node type.
        class_count: The number of classes.
        metapaths: The paths whose middle node types are candidates for id embeddings.

    Returns:
        The statistics.
    """
    labels = graph[target].y[graph[target].train_mask.bool()]
    priors = (count_class_members(labels, class_count).double() + 0.5) / (len(labels) + 1)
    id_paths = _find_id_paths(graph, target, list(dict.fromkeys(metapaths)))
    edge_counts = {r: edges.num_edges for r, edges in graph.edge_items() if r[2] == target}
    id_edge_count = sum(count for relation, count in edge_counts.items() if (relation,) in id_paths)
    return GraphStatistics(
        train_count=len(labels),
        column_count=sum(graph.num_node_features.values()),
        class_priors=priors.tolist(),
        dense_columns={name: _find_dense_columns(x) for name, x in graph.collect("x", True).items()},
        id_paths=id_paths,
        id_edge_fraction=id_edge_count / max(sum(edge_counts.values()), 1),
    )


def _find_dense_columns(x: Tensor) -> list[int]:
    sample = x[:: max(len(x) // SAMPLED_ROW_COUNT, 1)]
    columns = ((sample != 0).float().mean(0) >= DENSE_FRACTION).nonzero()[:, 0].tolist()
    squared_norms = sample.square().sum(0)
    has_min_energy = squared_norms[columns].sum() >= MIN_DENSE_ENERGY * squared_norms.sum()
    return columns if has_min_energy and len(columns) < REDUNDANT_COLUMN_COUNT else []


def _find_id_paths(graph: HeteroData, target: str, metapaths: Sequence[Metapath]) -> list[Metapath]:
    """Select the metapaths' middle node types that have id embeddings, and return the paths to them.

    A type adjacent to the target type has one path per relation. Any other type has half of its metapath.
    """
    probe = LabelProbe(graph, target)
    half_paths: dict[str, Metapath] = {}
    for path in metapaths:
        half_path = path[: (len(path) + 1) // 2]
        nodes = graph[node_type := half_path[-1][0]]
        is_eligible = 0 < nodes.num_nodes <= MAX_ID_COUNT and nodes.num_node_features < REDUNDANT_COLUMN_COUNT
        if node_type in half_paths or not is_eligible:
            continue
        is_only_input = len(path) <= 2 and not graph[target].num_node_features
        if is_only_input or (
            node_type != target
            and probe.compute_r2([probe.propagate_labels(path)]) >= _get_min_r2(graph, path, nodes.num_nodes)
        ):
            half_paths[node_type] = half_path
    relations = [r for r in graph.edge_types if r[2] == target and r[0] in half_paths]
    adjacent_types = {src for src, _, _ in relations}
    longer_paths = [path for node_type, path in half_paths.items() if node_type not in adjacent_types]
    return [*((relation,) for relation in relations), *longer_paths]


def _get_min_r2(graph: HeteroData, path: Metapath, id_count: int) -> float:
    target_nodes = graph[path[0][2]]
    training_edge_count = float(target_nodes.train_mask.float().mean()) * graph[path[0]].num_edges
    if training_edge_count >= MIN_LABELS_PER_ID * id_count:
        return MIN_R2
    has_few_features = target_nodes.num_node_features < REDUNDANT_COLUMN_COUNT
    return MIN_R2_FEW_FEATURES if has_few_features else MIN_R2_MANY_FEATURES
