"""Validation of input graphs, which reports errors before they cause an index error in a layer."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import NodeStorage

from hetaug_pl.graph.labels import is_labeled
from hetaug_pl.graph.relations import EdgeType, format_edge_type
from hetaug_pl.tasks import TASKS, find_task_name
from hetaug_pl.utils.errors import InputError, check_choice

MASK_KEYS = ("train_mask", "val_mask", "test_mask")
CONVERSION_HINT = "GraphData(graph).graph converts it."


def check_graph(graph: HeteroData, target: str, requires_labels: bool) -> None:
    """Validate the features, edges, masks and labels of a graph.

    Args:
        graph: The graph.
        target: The target node type.
        requires_labels: Whether `target` must have `y` and three disjoint, nonempty masks of labeled nodes.

    Raises:
        InputError: For the first invalid attribute. The message names its location.
    """
    check_choice("target type", target, graph.node_types)
    check_structure(graph)
    nodes = graph[target]
    for key in MASK_KEYS:
        if key in nodes and (getattr(mask := nodes[key], "dtype", None) != torch.bool or mask.dim() != 1):
            problem = f"must have one boolean per node; got {_describe_value(mask)}"
            raise InputError(f"{target}.{key} {problem}. {CONVERSION_HINT}")
    if requires_labels:
        check_labels(target, nodes)
        _check_split(target, nodes)


def check_structure(graph: HeteroData) -> None:
    """Validate the features and edges of a graph.

    Args:
        graph: The graph.

    Raises:
        InputError: If it has no edge type, or for the first invalid `x`, `edge_index` or `edge_weight`.
    """
    if not graph.edge_types:
        raise InputError("graph must have at least one edge type; got none.")
    for node_type, nodes in graph.node_items():
        _check_features(node_type, nodes)
    for relation in graph.edge_types:
        check_edge_index(graph, relation)
        _check_edge_weight(graph, relation)


def _check_features(name: str, nodes: NodeStorage) -> None:
    if "x" not in nodes:
        if not nodes.can_infer_num_nodes:
            raise InputError(f"Node type {name} must have `x` or `num_nodes`; got neither.")
    elif not isinstance(x := nodes.x, Tensor):
        raise InputError(f"{name}.x must be a tensor; got {type(x).__name__}. {CONVERSION_HINT}")
    elif x.dim() != 2 or len(x) != nodes.num_nodes:
        raise InputError(f"{name}.x must have shape [{nodes.num_nodes}, channels]; got {list(x.shape)}.")
    elif x.dtype != torch.float32 or x.layout != torch.strided:
        raise InputError(f"{name}.x must be dense float32; got {_describe_value(x)}. {CONVERSION_HINT}")
    elif x.numel() and not all(bound.isfinite() for bound in x.aminmax()):  # allocates no mask
        row, column = (~x.isfinite()).nonzero()[0].tolist()
        raise InputError(f"{name}.x must be finite; got {x[row, column]} in row {row}, column {column}.")


def check_edge_index(graph: HeteroData, relation: EdgeType) -> None:
    """Validate the `edge_index` of one relation.

    Args:
        graph: The graph.
        relation: The edge type.

    Raises:
        InputError: Unless it is a dense int64 tensor `[2, num_edges]` of valid node indices.
    """
    name, edge_index = format_edge_type(relation), graph[relation].get("edge_index")
    is_dense = isinstance(edge_index, Tensor) and edge_index.layout == torch.strided
    if not is_dense or edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.dtype != torch.long:
        expected = "a dense int64 tensor of shape [2, edges]"
        raise InputError(f"`edge_index` of {name} must be {expected}; got {_describe_value(edge_index)}.")
    for node_type, indices in zip(relation[::2], edge_index, strict=True):
        check_choice(f"node type in relation {name}:", node_type, graph.node_types)
        count = graph[node_type].num_nodes
        if len(invalid_ids := indices[(indices < 0) | (indices >= count)]):
            raise InputError(
                f"Relation {name} has {node_type} index {invalid_ids[0]}; expected [0, {count})."
            )


def _check_edge_weight(graph: HeteroData, relation: EdgeType) -> None:
    weight, shape = graph[relation].get("edge_weight"), graph[relation].edge_index[0].shape
    if weight is None:
        return
    location = f"`edge_weight` of {format_edge_type(relation)}"
    if weight.shape != shape:
        raise InputError(f"{location} must have shape {list(shape)}; got {list(weight.shape)}.")
    if not (is_valid := weight.isfinite() & (weight >= 0)).all():
        raise InputError(f"{location} must be finite and nonnegative; got {weight[~is_valid][0]}.")


def check_labels(name: str, nodes: NodeStorage) -> None:
    """Validate the labels of the target type.

    Args:
        name: The target node type.
        nodes: Its store.

    Raises:
        InputError: Unless `nodes.y` has one row per node and a task in `TASKS` accepts it.
    """
    if not isinstance(labels := nodes.get("y"), Tensor):
        raise InputError(f"Target type {name} needs labels `y` as a tensor; got {_describe_value(labels)}.")
    task_name = find_task_name(labels)
    if not task_name or len(labels) != nodes.num_nodes or labels.dtype not in (torch.long, torch.float32):
        formats = " or ".join(task.label_description for task in TASKS.values())
        hint = " Regression targets are not supported." if labels.is_floating_point() else ""
        raise InputError(
            f"{name}.y must be {formats.replace('num_nodes', str(nodes.num_nodes))}, with -1 if unlabeled; "
            f"got {_describe_value(labels)}.{hint}"
        )
    TASKS[task_name].check_labels(labels, f"{name}.y")


def _check_split(name: str, nodes: NodeStorage) -> None:
    shape, labeled_mask = [nodes.num_nodes], is_labeled(nodes.y)
    for key in MASK_KEYS:
        if (mask := nodes.get(key)) is None or list(mask.shape) != shape:
            raise InputError(f"{name}.{key} must have shape {shape}; got {_describe_value(mask)}.")
        if not mask.any():
            raise InputError(f"{name}.{key} selects no node; expected at least one.")
        if len(unlabeled_nodes := (mask & ~labeled_mask).nonzero()):
            raise InputError(f"{name}.{key} selects node {int(unlabeled_nodes[0])}, which has no label.")
    if len(overlap := (torch.stack([nodes[key] for key in MASK_KEYS]).sum(0) > 1).nonzero()):
        raise InputError(f"{name} {int(overlap[0])} is in more than one of {', '.join(MASK_KEYS)}.")


def _describe_value(value: object) -> str:
    """Return the dtype, shape and any sparse layout of a tensor, or the type name of another value."""
    if not isinstance(value, Tensor):
        return type(value).__name__
    layout = "" if value.layout == torch.strided else f", layout={value.layout}"
    return f"dtype={value.dtype}, shape={list(value.shape)}{layout}"
