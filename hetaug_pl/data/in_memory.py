"""The data module for an in-memory PyG graph."""

from collections.abc import Sequence
from typing import Any

from torch_geometric.data import Data, Dataset, HeteroData

from hetaug_pl.data.base import GraphDataModule, LoadedGraph
from hetaug_pl.data.conversion import NODE_TYPE, split_types, to_hetero_data
from hetaug_pl.data.supervision import complete_split, has_split, read_labels, read_split
from hetaug_pl.graph.checks import check_labels, check_structure
from hetaug_pl.graph.schema import get_target_type
from hetaug_pl.utils.errors import InputError, check_choice


class GraphData(GraphDataModule):
    """A data module for a PyG graph. The original graph is not modified.

    The target type must have labels `y`: class indices or strings `[num_nodes]`, or zeros and ones
    `[num_nodes, num_classes]`, with -1 or NaN for unlabeled nodes. Its split can be masks or node indices.
    Without a split, each class is divided 60/20/20 into training, validation and test nodes.

    Args:
        data: A `HeteroData`, a `Data`, or a PyG dataset of one graph.
        target: The node type to classify. It is required only if the labels and the split are ambiguous.
        ids: The id of each target node in predictions. By default, its index.
        classes: The name of each class in predictions. String labels are indexed in this order.
        split_seed: The seed of any split that is generated. If the masks have shape
            `[num_nodes, num_splits]`, it is also the index of the column to use.
    """

    def __init__(
        self,
        data: HeteroData | Data | Dataset,
        target: str | None = None,
        ids: Sequence[str | int] | None = None,
        classes: Sequence[str] | None = None,
        split_seed: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.source = LoadedGraph(data, _to_list(ids), _to_list(classes))
        self.target, self.split_seed = target, split_seed

    def get_config(self) -> dict[str, Any]:
        """Return an empty config, since a checkpoint does not store the graph and cannot recreate it."""
        return {}

    def load(self) -> LoadedGraph:
        """Convert the graph, its labels and its split to the standard representation."""
        graph, label_names = convert_graph(self.source.graph, self.target, self.split_seed)
        classes = label_names if self.source.classes is None else self.source.classes
        if label_names and classes:  # string labels are indexed in the order of `classes`
            for name in label_names:
                check_choice("class", name, classes)
            nodes = graph[graph.target_type]
            nodes.y = nodes.y.new_tensor([*map(classes.index, label_names), -1])[nodes.y]
        return self.source._replace(graph=graph, classes=classes)


def convert_graph(
    data: HeteroData | Data | Dataset, target: str | None, split_seed: int
) -> tuple[HeteroData, list[str] | None]:
    """Convert a PyG graph to the representation that `GraphDataModule.load` returns.

    Args:
        data: A graph, or a dataset of one graph. It is not modified.
        target: The target node type, or `None` to infer it.
        split_seed: The seed of generated splits, and the column of masks `[num_nodes, num_splits]`.

    Returns:
        The graph, and the sorted class names if the labels are strings, or otherwise `None`.

    Raises:
        InputError: If the structure, the labels or the split are invalid.
    """
    data = _get_single_graph(data)
    graph = to_hetero_data(data)
    class_names = {name: read_labels(name, nodes) for name, nodes in graph.node_items()}
    if isinstance(data, Data):
        if "y" in graph[NODE_TYPE]:  # its node indices are those of the homogeneous graph
            read_split(NODE_TYPE, graph[NODE_TYPE], {}, split_seed)
        graph = split_types(graph)
        class_names = dict.fromkeys(graph.node_types, class_names[NODE_TYPE])
    check_structure(graph)
    graph.target_type = target = target or _find_target_type(graph)
    check_choice("target type", target, graph.node_types)
    nodes = graph[target]
    check_labels(target, nodes)
    for name, store in graph.node_items():
        if "y" in store:
            read_split(name, store, graph.stores[0] if name == target else {}, split_seed)
    if nodes.y.dim() == 2:
        graph.num_classes = nodes.y.shape[1]
    complete_split(target, nodes, split_seed)
    return graph, class_names[target]


def _get_single_graph(data: HeteroData | Data | Dataset) -> HeteroData | Data:
    """Return `data`, or the only graph of a dataset."""
    if isinstance(data, Dataset):
        if len(data) != 1:
            raise InputError(f"data must be one graph; got a dataset of {len(data):,}. Pass data[index].")
        data = data[0]
    if not isinstance(data, Data | HeteroData):
        raise InputError(f"data must be a HeteroData or a Data; got {type(data).__name__}.")
    return data


def _find_target_type(graph: HeteroData) -> str:
    """Return `target_type`, or the only node type with labels, or the only such type with a split."""
    labeled_types = [name for name, nodes in graph.node_items() if "y" in nodes and (nodes.y != -1).any()]
    for candidates in (labeled_types, [name for name in labeled_types if has_split(graph[name])]):
        if len(candidates) == 1 and "target_type" not in graph:
            return candidates[0]
    return get_target_type(graph)


def _to_list(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values
