"""Adjacency matrices and reverse edge types for the relations of a `HeteroData`."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.graph.edge_attributes import get_edge_attributes
from hetaug_pl.ops.adjacency import Adjacency
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.ops.sorting import argsort_keys
from hetaug_pl.ops.tensors import gather_last_dim
from hetaug_pl.utils.errors import make_unknown_choice_error

#: (source node type, relation name, destination node type)
EdgeType = tuple[str, str, str]


class EdgeTensors(NamedTuple):
    """The tensors of one relation.

    Attributes:
        edge_index: The source and destination indices, `[2, num_edges]`.
        weight: The edge weights, `[num_edges]`, or `None` for all ones.
        shape: The numbers of destination nodes and of source nodes, in that order.
        is_padded: Whether zero-weight edges are padding, which derived structures must keep to have static
            shapes. The other edges are then distinct.
    """

    edge_index: Tensor
    weight: Tensor | None
    shape: tuple[int, int]
    is_padded: bool = False


class MergedAdjacency(NamedTuple):
    """Several relations in one matrix.

    Attributes:
        adjacency: The matrix.
        relation_index: The index of each entry's relation, `[num_entries]`. Self-loops have the last index.
    """

    adjacency: Adjacency
    relation_index: Tensor


def get_edges(graph: HeteroData, relation: EdgeType) -> EdgeTensors:
    """Return the tensors of one relation.

    Args:
        graph: The graph.
        relation: The edge type.

    Returns:
        Its `edge_index`, `edge_weight` and matrix shape.

    Raises:
        InputError: If `graph` has no such edge type.
    """
    # Indexing a `HeteroData` with a missing edge type would create it.
    if relation not in graph.edge_types:
        choices = map(format_edge_type, graph.edge_types)
        raise make_unknown_choice_error("relation", format_edge_type(relation), choices)
    store, shape = graph[relation], (graph[relation[2]].num_nodes, graph[relation[0]].num_nodes)
    return EdgeTensors(store.edge_index, store.get("edge_weight"), shape, "padded" in store)


def format_edge_type(relation: EdgeType) -> str:
    """Format an edge type for messages and reports.

    Args:
        relation: The edge type.

    Returns:
        A string such as "paper-by-author".
    """
    return "-".join(relation)


@PerTensorCache
def get_adjacency(edges: EdgeTensors) -> Adjacency:
    """Return the cached adjacency matrix of a relation.

    Args:
        edges: The tensors of the relation.

    Returns:
        A `[num_dst_nodes, num_src_nodes]` matrix with one entry per edge.
    """
    return Adjacency.from_coo(edges.edge_index[1], edges.edge_index[0], edges.shape, edges.weight)


@PerTensorCache
def get_nonzero_adjacency(edges: EdgeTensors) -> Adjacency:
    """Return the cached adjacency matrix without zero-weight edges, for computing reachability.

    Args:
        edges: The tensors of the relation. A padded relation keeps its zero-weight edges.

    Returns:
        A `[num_dst_nodes, num_src_nodes]` matrix.
    """
    if edges.weight is None or edges.is_padded:
        return get_adjacency(edges)
    mask = edges.weight > 0
    return get_adjacency(EdgeTensors(edges.edge_index[:, mask], edges.weight[mask], edges.shape))


def concat_adjacencies(graph: HeteroData, relations: Sequence[EdgeType]) -> Adjacency:
    """Concatenate the adjacency matrices of several relations along the columns.

    Args:
        graph: The graph.
        relations: The edge types, one per block of columns. They must have the same destination type.

    Returns:
        The block matrix.
    """
    return concat_relations(graph, relations, relations[0][2:]).adjacency


def concat_relations(
    graph: HeteroData, relations: Sequence[EdgeType], dst_types: Sequence[str]
) -> MergedAdjacency:
    """Arrange the adjacency matrices of several relations as a block matrix.

    Args:
        graph: The graph.
        relations: The edge types, one per block of columns.
        dst_types: The destination types, one per block of rows.

    Returns:
        The block matrix, and the relation index of each entry.
    """
    row_offsets, row_count = _compute_type_offsets(graph, dst_types)
    blocks = tuple(get_edges(graph, relation) for relation in relations)
    *starts, column_count = 0, *accumulate(block.shape[1] for block in blocks)
    offsets = tuple(zip((row_offsets[relation[2]] for relation in relations), starts, strict=True))
    if not blocks:
        no_entries = graph.edge_stores[0].edge_index[0, :0]
        return MergedAdjacency(Adjacency(no_entries, no_entries, (row_count, 0)), no_entries)
    return _merge_blocks(blocks, offsets, (row_count, column_count))


def merge_with_self_loops(
    graph: HeteroData, relations: Iterable[EdgeType], node_types: Sequence[str], dst_type_count: int
) -> MergedAdjacency:
    """Merge several relations into one homogeneous matrix, and add a self-loop to each row.

    Args:
        graph: The graph.
        relations: The edge types to merge.
        node_types: The node types, in the order in which their nodes are indexed.
        dst_type_count: The number of leading `node_types` whose rows are kept.

    Returns:
        The `[num_dst_nodes, num_nodes]` matrix, and the relation index of each entry.
    """
    starts, node_count = _compute_type_offsets(graph, node_types)
    relations, row_count = list(relations), [*starts.values(), node_count][dst_type_count]
    offsets = tuple((starts[dst_type], starts[src_type]) for src_type, _, dst_type in relations)
    blocks = tuple(get_edges(graph, relation) for relation in relations)
    return _merge_blocks(blocks, offsets, (row_count, node_count), add_self_loops=True)


def _compute_type_offsets(graph: HeteroData, node_types: Sequence[str]) -> tuple[dict[str, int], int]:
    """Return the first global node index of each node type, and the total number of nodes."""
    *starts, node_count = 0, *accumulate(graph[name].num_nodes for name in node_types)
    return dict(zip(node_types, starts, strict=True)), node_count


@PerTensorCache
def _merge_blocks(
    blocks: tuple[EdgeTensors, ...],
    offsets: tuple[tuple[int, int], ...],
    shape: tuple[int, int],
    add_self_loops: bool = False,
) -> MergedAdjacency:
    """Build a matrix from `blocks` at their (row, column) `offsets`, omitting blocks below the last row."""
    if add_self_loops:
        nodes = torch.arange(shape[0], device=blocks[0].edge_index.device)
        blocks, offsets = (*blocks, EdgeTensors(nodes.expand(2, -1), None, shape)), (*offsets, (0, 0))
    layout = [(b.edge_index[0], b.edge_index[1], *offset) for b, offset in zip(blocks, offsets, strict=True)]
    rows = torch.cat([dst + row for _, dst, row, _ in layout])
    order = argsort_keys(rows)[: sum(len(dst) for _, dst, row, _ in layout if row < shape[0])]
    columns = torch.cat([src + column for src, _, _, column in layout])
    relation_index = torch.cat([torch.full_like(src, index) for index, (src, *_) in enumerate(layout)])
    weight = None
    if any(block.weight is not None for block in blocks):
        weights = [torch.ones_like(b.edge_index[0]) if b.weight is None else b.weight for b in blocks]
        weight = gather_last_dim(torch.cat(weights), order)
    adjacency = Adjacency(gather_last_dim(rows, order), gather_last_dim(columns, order), shape, weight)
    return MergedAdjacency(adjacency, gather_last_dim(relation_index, order))


def find_reverses(graph: HeteroData) -> dict[EdgeType, EdgeType]:
    """Find the pairs of forward and reverse edge types, by the `rev_` prefix or else by comparing edges.

    Args:
        graph: The graph.

    Returns:
        The forward edge type of each reverse edge type.
    """
    reverses: dict[EdgeType, EdgeType] = {}
    # Names with the `rev_` prefix sort last, so that the forward relation is the first of each pair.
    relations = sorted(graph.edge_types, key=lambda relation: relation[1].startswith("rev_"))
    candidates = [pair for pair in combinations(relations, 2) if pair[0][::2] == pair[1][::-2]]
    for fwd_type, rev_type in sorted(candidates, key=lambda pair: pair[1] != _make_reverse_type(pair[0])):
        if {fwd_type, rev_type} & {*reverses, *reverses.values()}:
            continue
        if rev_type == _make_reverse_type(fwd_type) or _has_reverse_edges(graph, fwd_type, rev_type):
            reverses[rev_type] = fwd_type
    return reverses


def is_symmetric(graph: HeteroData, relation: EdgeType) -> bool:
    """Test whether a relation is undirected.

    Args:
        graph: The graph.
        relation: The edge type.

    Returns:
        `True` if it connects a node type to itself, is not empty, and has every edge in both directions.
    """
    return relation[0] == relation[2] and _has_reverse_edges(graph, relation, relation)


def _make_reverse_type(relation: EdgeType) -> EdgeType:
    src_type, name, dst_type = relation
    return dst_type, f"rev_{name}", src_type


def add_reverses(graph: HeteroData) -> None:
    """Add `rev_<name>`, with the same per-edge attributes, for each asymmetric relation without a reverse.

    Args:
        graph: The graph, which is modified in place.
    """
    reverses = find_reverses(graph)
    for relation in graph.edge_types:
        if relation not in {*reverses, *reverses.values()} and not is_symmetric(graph, relation):
            store, reverse_store = graph[relation], graph[_make_reverse_type(relation)]
            reverse_store.edge_index = store.edge_index.flip(0)
            reverse_store.update(get_edge_attributes(store))


def _has_reverse_edges(graph: HeteroData, fwd_type: EdgeType, rev_type: EdgeType) -> bool:
    return are_reverses(graph[fwd_type].edge_index, graph[rev_type].edge_index, graph[fwd_type[2]].num_nodes)


def are_reverses(edges: Tensor, rev_edges: Tensor, dst_count: int) -> bool:
    """Test whether two edge lists have the same edges in opposite directions.

    Args:
        edges: The forward edges, `[2, num_edges]`.
        rev_edges: The candidate reverse edges, `[2, num_reverse_edges]`, in any order.
        dst_count: The number of destination nodes of `edges`.

    Returns:
        `True` if they are exact reverses and are not empty.
    """
    if edges.shape != rev_edges.shape or not edges.numel() or edges[0].sum() != rev_edges[1].sum():
        return False
    keys = edges[0] * dst_count + edges[1], rev_edges[1] * dst_count + rev_edges[0]
    return torch.equal(*keys) or torch.equal(*(gather_last_dim(key, argsort_keys(key)) for key in keys))
