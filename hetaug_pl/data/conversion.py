"""Conversion of any of PyG's graph representations to a `HeteroData` of dense tensors."""

import re
from difflib import get_close_matches
from typing import Any

import numpy as np
import psutil
import torch
from scipy.sparse import issparse
from torch import Tensor
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, NodeStorage

from hetaug_pl.graph.checks import check_edge_index
from hetaug_pl.graph.container import copy_graph
from hetaug_pl.graph.edge_attributes import select_edge_attributes
from hetaug_pl.graph.ordering import select_node_attributes
from hetaug_pl.graph.relations import EdgeType, format_edge_type
from hetaug_pl.utils.compat import get_homogeneous_type_names
from hetaug_pl.utils.errors import InputError, make_unknown_choice_error

#: The node type and the edge type of a homogeneous graph.
NODE_TYPE = "node"
EDGE_TYPE = (NODE_TYPE, "to", NODE_TYPE)
ADJACENCY_KEYS = ("edge_index", "adj_t", "adj")
#: Keys that may hold Python lists of numbers. Lists under other keys stay lists.
NUMERIC_KEYS = ("x", "y", "y_index", "edge_weight", "edge_type", "node_type", *ADJACENCY_KEYS)
#: Keys that relate a subgraph to the graph that it was sampled from.
SUBGRAPH_KEYS = ("input_id", "n_id", "batch_size", "imputed_x", "canonical_index", "masks_select_seeds")
#: Keys of a `Data` that describe nodes, even if their length equals the edge count.
NODE_KEY_PATTERN = re.compile(r"(^|_)(x|y|node|nodes|train(ing)?|val(id|idation)?|dev|test(ing)?|split)(_|$)")
#: An undeclared node type whose name is at least this similar to a declared one is reported as a typo.
TYPO_SIMILARITY = 0.75


def to_hetero_data(data: Data | HeteroData) -> HeteroData:
    """Convert a PyG graph to a `HeteroData` with canonical dtypes.

    Args:
        data: The graph, which is not modified. A `Data` becomes one node type and one edge type;
            `split_types` then applies its `node_type` and `edge_type`.

    Returns:
        A copy with float32 `x` and `edge_weight`, int64 `edge_index`, and a node count for every type.

    Raises:
        InputError: If an attribute cannot be converted, or if a node type's name looks like a typo.
    """
    graph = _wrap_homogeneous(data) if isinstance(data, Data) else copy_graph(data)
    for name, nodes in graph.node_items():
        _convert_store(name, nodes)
        _convert_nodes(name, nodes)
    for relation, edges in graph.edge_items():
        if not len(edges):  # reading graph[relation] creates an empty store
            del graph[relation]
            continue
        _convert_store(format_edge_type(relation), edges)
        _convert_edges(graph, relation)
    _infer_node_counts(graph)
    return graph


def split_types(graph: HeteroData) -> HeteroData:
    """Split a homogeneous graph into the types that its `node_type` and `edge_type` attributes define.

    Args:
        graph: The result of `to_hetero_data` for a `Data`. The two attributes are removed from it.

    Returns:
        A new heterogeneous graph, or `graph` itself if it has no edges or no types to split.

    Raises:
        InputError: If `node_type` is not of shape `[num_nodes]`, or `edge_type` not of shape `[num_edges]`.
    """
    check_edge_index(graph, EDGE_TYPE)
    nodes, edges = graph[NODE_TYPE], graph[EDGE_TYPE]
    edge_count = edges.edge_index.shape[1]
    node_type = nodes.pop("node_type", edges.edge_index.new_zeros(nodes.num_nodes))
    edge_type = edges.pop("edge_type", torch.zeros_like(edges.edge_index[0]))
    node_names, edge_names = (graph.stores[0].pop(key, None) for key in ("node_names", "edge_names"))
    for kind, type_ids, count in (("node", node_type, nodes.num_nodes), ("edge", edge_type, edge_count)):
        if type_ids.shape != (count,):
            raise InputError(f"{kind}_type must have shape [{count}]; got shape={list(type_ids.shape)}.")
    if not len(edge_type) or not (node_type.any() or edge_type.any() or node_names):
        return graph
    result, names, local_index = HeteroData(), {}, torch.empty_like(node_type, dtype=torch.long)
    result.stores[0].update(graph.stores[0])
    for value in (values := node_type.long().unique().tolist()):
        names[value] = node_names[value] if node_names else str(value) if len(values) > 1 else NODE_TYPE
        rows = (node_type == value).nonzero()[:, 0]
        local_index[rows] = torch.arange(len(rows), device=rows.device)
        result[names[value]].update(select_node_attributes(graph, NODE_TYPE, rows) | {"num_nodes": len(rows)})
    type_triples = torch.cat([node_type.long()[edges.edge_index], edge_type.long()[None]])[[2, 0, 1]]
    type_counts = (type_triples.amax(1) + 1).tolist()
    keys = (type_triples[0] * type_counts[1] + type_triples[1]) * type_counts[2] + type_triples[2]
    order = keys.argsort(stable=True)
    for indices in order.split(keys[order].unique_consecutive(return_counts=True)[1].tolist()):
        value, source, destination = type_triples[:, indices[0]].tolist()
        store = result[names[source], edge_names[value][1] if edge_names else str(value), names[destination]]
        store.update(select_edge_attributes(edges, indices))
        store.edge_index = local_index[edges.edge_index[:, indices]]
    for store in result.stores:  # to_homogeneous fills these with NaN for the types that lack them
        for key in ("x", "edge_weight", "edge_attr"):
            if isinstance(store.get(key), Tensor) and store[key].isnan().all():
                del store[key]
    return result


def to_tensor(value: Any, location: str) -> Any:
    """Convert an array-like value to a tensor.

    Args:
        value: A tensor, an array, a sparse matrix or a list.
        location: The attribute's name in error messages, such as `paper.x`.

    Returns:
        A tensor if `value` is numeric, and a NumPy array otherwise.

    Raises:
        InputError: If the rows of `value` differ in length.
    """
    if isinstance(value, EdgeIndex | Index):
        return value.as_tensor()
    if isinstance(value, Tensor):
        return value.detach()
    if hasattr(value, "to_torch_sparse_coo_tensor"):  # torch_sparse.SparseTensor
        return value.to_torch_sparse_coo_tensor()
    if issparse(value):
        matrix = value.tocoo()
        indices, values = torch.from_numpy(np.stack(matrix.coords)), torch.from_numpy(matrix.data)
        return torch.sparse_coo_tensor(indices, values, matrix.shape, check_invariants=True)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{location} must be a rectangular array, but its rows differ in length.") from error
    if array.dtype.kind not in "biuf":
        return array
    # torch has few kernels for unsigned types, and accepts neither read-only arrays nor negative strides.
    dtype = np.int64 if array.dtype.kind == "u" else array.dtype.newbyteorder("=")
    return torch.from_numpy(np.require(array, dtype, ["C", "W"]))


def to_integers(values: Tensor) -> Tensor:
    """Cast a tensor to int64 if that is lossless.

    Args:
        values: A tensor of any dtype.

    Returns:
        The int64 tensor, or else `values` unchanged, for `check_graph` to reject.
    """
    integers = values.long()
    return integers if not values.is_floating_point() or (integers == values).all() else values


def to_dense(values: Tensor, location: str) -> Tensor:
    """Convert a tensor to the strided layout.

    Args:
        values: A sparse or dense tensor.
        location: The attribute's name in error messages, such as `paper.x`.

    Returns:
        A dense tensor of the same shape.

    Raises:
        InputError: If `values` is sparse and would exceed the available memory as dense float32.
    """
    if values.layout != torch.strided and 4 * values.numel() > psutil.virtual_memory().available:
        raise InputError(
            f"{location} has shape {list(values.shape)}, which needs {4 * values.numel() / 1e9:,.0f} GB as a "
            "dense float32 tensor. Reduce its dimension, or delete it if it is an identity matrix."
        )
    return values.to_dense()


def _wrap_homogeneous(data: Data) -> HeteroData:
    graph, attributes = HeteroData(), data.to_dict()
    if not any(key in attributes for key in ADJACENCY_KEYS):
        raise InputError(f"The graph must have edge_index, adj_t or adj; got the keys {list(attributes)}.")
    for key, value in attributes.items():
        is_edge_key = key in ADJACENCY_KEYS or "edge" in key.split("_")
        if is_edge_key or (not NODE_KEY_PATTERN.search(key) and data.is_edge_attr(key)):
            graph[EDGE_TYPE][key] = value
        elif key in ("num_classes", "target_type"):
            graph[key] = value
        else:
            graph[NODE_TYPE][key] = value
    graph.node_names, graph.edge_names = get_homogeneous_type_names(data)
    return graph


def _convert_store(name: str, store: BaseStorage) -> None:
    for key, value in list(store.items()):
        if key in SUBGRAPH_KEYS or key == "num_edges":
            del store[key]
        elif key == "num_nodes":
            store[key] = int(value)
        elif key in NUMERIC_KEYS or isinstance(value, np.ndarray | Tensor):
            store[key] = to_tensor(value, f"{name}.{key}")
            if key in NUMERIC_KEYS and key != "y" and not isinstance(store[key], Tensor):
                raise InputError(f"{name}.{key} must be a numeric tensor; got dtype={store[key].dtype}.")


def _convert_nodes(name: str, nodes: NodeStorage) -> None:
    if "x" not in nodes or not nodes.x.dim():
        return
    x = to_dense(nodes.x, f"{name}.x")
    is_index = x.dim() == 1 and x.dtype == torch.long and x.equal(torch.arange(len(x), device=x.device))
    if is_index or 0 in x.shape[1:]:  # indices for an embedding table are not features
        nodes.num_nodes = nodes.get("num_nodes", len(x))
        del nodes["x"]
    else:
        nodes.x = (x[:, None] if x.dim() == 1 else x.flatten(1)).float()


def _convert_edges(graph: HeteroData, relation: EdgeType) -> None:
    edges = graph[relation]
    for key in ("adj_t", "adj"):
        if (matrix := edges.pop(key, None)) is not None and "edge_index" not in edges:
            _read_adjacency(edges, matrix, key == "adj_t", f"{format_edge_type(relation)}.{key}")
            counts = matrix.shape[1::-1] if key == "adj_t" else matrix.shape[:2]
            for name, count in zip(relation[::2], counts, strict=True):
                if "x" not in graph[name] and "num_nodes" not in graph[name]:
                    graph[name].num_nodes = count
    if "edge_index" in edges and edges.edge_index.layout == torch.strided:
        edge_index = edges.edge_index if edges.edge_index.numel() else edges.edge_index.new_empty(2, 0)
        edges.edge_index = to_integers(edge_index).contiguous()
    if "edge_weight" in edges:
        weight = edges.edge_weight.to_dense().float()
        edges.edge_weight = weight[:, 0] if weight.shape[1:] == (1,) else weight


def _read_adjacency(edges: EdgeStorage, matrix: Tensor, is_transposed: bool, location: str) -> None:
    if matrix.dim() < 2:
        raise InputError(f"{location} must be a matrix; got shape={list(matrix.shape)}.")
    matrix = (matrix.to_sparse(2) if matrix.layout == torch.strided else matrix.to_sparse_coo()).coalesce()
    edges.edge_index = matrix.indices().flip(0) if is_transposed else matrix.indices()
    values = matrix.values()
    if values.dim() > 1:
        edges.edge_attr = values
    elif (values != 1).any():
        edges.edge_weight = values


def _infer_node_counts(graph: HeteroData) -> None:
    """Set `num_nodes` of each type without `x`: from a per-node attribute, or else from its edges."""
    min_node_counts: dict[str, int] = {}
    for relation, edges in graph.edge_items():
        edge_index = edges.get("edge_index")
        is_valid = edge_index is not None and edge_index.layout == torch.strided and edge_index.dim() == 2
        for axis, name in enumerate(relation[::2]):
            count = int(edge_index[axis].max()) + 1 if is_valid and edge_index[axis:].numel() else 0
            min_node_counts[name] = max(min_node_counts.get(name, 0), count)
    declared_types = [name.lower() for name in graph.node_types]
    for name in min_node_counts.keys() - graph.node_types:
        if get_close_matches(name.lower(), declared_types, n=1, cutoff=TYPO_SIMILARITY):
            error = make_unknown_choice_error("node type", name, graph.node_types)
            raise InputError(f"{error} If it is an additional type, set graph[{name!r}].num_nodes.")
    for name in dict.fromkeys([*graph.node_types, *min_node_counts]):
        nodes = graph[name]
        if not len(nodes) and name not in min_node_counts:
            del graph[name]
        elif "x" not in nodes and "num_nodes" not in nodes:
            keys = ["node_id", "node_type", "pos", *([] if "y_index" in nodes else ["y"])]
            lengths = (len(nodes[key]) for key in keys if key in nodes and np.ndim(nodes[key]))
            nodes.num_nodes = next(lengths, min_node_counts.get(name, 0))
