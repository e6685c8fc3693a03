"""Removing and adding edges, such that a relation and its exact reverse stay exact reverses.

Where their edges differ, as in a batch of PyG's directional samplers, each direction is edited separately.
"""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import EdgeStorage

from hetaug_pl.graph.edge_attributes import (
    EdgeValues,
    append_rows,
    get_edge_attributes,
    select_edge_attributes,
    select_rows,
)
from hetaug_pl.graph.relations import EdgeType, are_reverses, get_edges
from hetaug_pl.graph.schema import Schema
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.ops.sorting import argsort_keys, invert_permutation


def restrict_schema(graph: HeteroData, schema: Schema, relation: EdgeType) -> Schema:
    """Remove the reverse of `relation` from the schema, unless it is exact in `graph`.

    Args:
        graph: The graph or mini-batch to edit.
        schema: The schema of the training graph.
        relation: The edge type to check.

    Returns:
        `schema` itself if the reverse is exact or undeclared, and otherwise a copy in which `relation` is
        not symmetric and has no reverse.
    """
    reverse_type = relation if relation in schema.symmetric else schema.get_reverse_edge_type(relation)
    if reverse_type is None:
        return schema
    if reverse_type in graph.edge_types and are_exact_reverses(
        graph[relation].edge_index, graph[reverse_type].edge_index, graph[relation[2]].num_nodes
    ):
        return schema
    reverses = {key: value for key, value in schema.reverses.items() if relation not in (key, value)}
    return replace(schema, reverses=reverses, symmetric=tuple(r for r in schema.symmetric if r != relation))


def split_directions(graph: HeteroData, schema: Schema, relation: EdgeType) -> tuple[Schema, list[EdgeType]]:
    """List the relations that an edit must be applied to in order to cover both directions.

    Args:
        graph: The graph or mini-batch to edit.
        schema: The schema of the training graph.
        relation: The edge type to edit.

    Returns:
        The result of `restrict_schema`, and a list of `relation` and, if it is inexact, its reverse.
    """
    restricted_schema = restrict_schema(graph, schema, relation)
    rev_type = schema.get_reverse_edge_type(relation)
    if restricted_schema is schema or rev_type is None or rev_type not in graph.edge_types:
        return restricted_schema, [relation]
    return restricted_schema, [relation, rev_type]


def orient_edges(
    graph: HeteroData, schema: Schema, relation: EdgeType, edge_index: Tensor
) -> dict[EdgeType, Tensor]:
    """Express `edge_index` in the direction of each relation that `split_directions` lists.

    Args:
        graph: The graph or mini-batch to edit.
        schema: The schema of the training graph.
        relation: The edge type of `edge_index`.
        edge_index: The edges to add or remove, `[2, num_edges]`.

    Returns:
        The edges per relation. A symmetric relation that is asymmetric in `graph` gets both directions.
    """
    restricted_schema, directions = split_directions(graph, schema, relation)
    if relation in schema.symmetric and restricted_schema is not schema:
        return {relation: _add_flipped_edges(edge_index)}
    return {key: edge_index if key == relation else _flip_edges(edge_index) for key in directions}


def find_distinct_edges(graph: HeteroData, schema: Schema, relation: EdgeType) -> Tensor:
    """List the edges of a relation, counting the two directions of a symmetric one once.

    Args:
        graph: The graph or mini-batch to edit.
        schema: The schema of the training graph.
        relation: The edge type.

    Returns:
        Indices into the columns of `graph[relation].edge_index`, `[num_distinct_edges]`.
    """
    edge_index = graph[relation].edge_index
    if relation in schema.symmetric and restrict_schema(graph, schema, relation) is schema:
        return _find_ascending_edges(edge_index)
    return torch.arange(edge_index.shape[1], device=edge_index.device)


def keep_edges(
    graph: HeteroData,
    schema: Schema,
    relation: EdgeType,
    keep_index: Tensor,
    added_edges: Tensor | None = None,
    weight_factors: Tensor | None = None,
) -> None:
    """Replace the edges and per-edge attributes of `relation`, and of its reverse if that is exact.

    Args:
        graph: A shallow copy of a graph. Its attributes are rebound, and no tensor is modified in place.
        schema: The schema of the training graph.
        relation: The edge type to edit, either forward or reverse.
        keep_index: The edges to keep, `[num_kept]`: a subset of the result of `find_distinct_edges`.
        added_edges: New edges, `[2, num_added]`, with `edge_weight` 1, `e_id` -1 and 0 in other attributes.
        weight_factors: Multipliers of `edge_weight`, `[num_kept + num_added]`, with the added edges last.
    """
    schema = restrict_schema(graph, schema, relation)
    store, is_symmetric = graph[relation], relation in schema.symmetric
    reverse_store = graph[schema.get_reverse_edge_type(relation) or relation]
    added_count = 0 if added_edges is None else added_edges.shape[1]
    edge_index, rev_index, is_not_loop = _build_edges(store.edge_index, keep_index, added_edges, is_symmetric)
    values = _select_attributes(store, keep_index, added_count, weight_factors)
    if is_symmetric or reverse_store is not store:
        # Each direction has separate attributes, such as weights that were normalized per destination.
        reverse_index = keep_index
        if get_edge_attributes(reverse_store):
            dst_count = graph[relation[2]].num_nodes
            indices = find_reverse_edge_indices(store.edge_index, reverse_store.edge_index, dst_count)
            reverse_index = select_rows(indices, keep_index)
        rev_values = _select_attributes(reverse_store, reverse_index, added_count, weight_factors)
        if is_symmetric:
            values = {name: append_rows(rows, rev_values[name], is_not_loop) for name, rows in values.items()}
        else:
            reverse_store.update({"edge_index": rev_index, **rev_values})
    store.update({"edge_index": edge_index, **values})


def _select_attributes(
    store: EdgeStorage, keep_index: Tensor, added_count: int, weight_factors: Tensor | None
) -> dict[str, EdgeValues]:
    attributes = select_edge_attributes(store, keep_index, added_count)
    if weight_factors is not None:
        attributes["edge_weight"] = attributes.get("edge_weight", 1) * weight_factors
    return attributes


def mask_edges(graph: HeteroData, schema: Schema, relation: EdgeType, keep_index: Tensor) -> None:
    """Set `edge_weight` to zero on the edges that `keep_edges` would remove, so that no shape changes.

    Args:
        graph: A shallow copy of a graph. Its attributes are rebound.
        schema: The schema of the training graph.
        relation: The edge type to edit, either forward or reverse.
        keep_index: The edges to keep, `[num_kept]`: a subset of the result of `find_distinct_edges`.
    """
    schema, store = restrict_schema(graph, schema, relation), graph[relation]
    reverse_type = relation if relation in schema.symmetric else schema.get_reverse_edge_type(relation)
    masks = {
        key: keep_index.new_zeros(store.num_edges, dtype=torch.float32)
        for key in (relation, reverse_type)
        if key
    }
    masks[relation].index_fill_(0, keep_index, 1)
    if reverse_type:
        dst_count = graph[relation[2]].num_nodes
        indices = find_reverse_edge_indices(store.edge_index, graph[reverse_type].edge_index, dst_count)
        masks[reverse_type].index_fill_(0, indices.index_select(0, keep_index), 1)
    for key, mask in masks.items():
        graph[key].edge_weight = graph[key].get("edge_weight", 1) * mask


def scale_weights(graph: HeteroData, relations: Iterable[EdgeType], factor: float) -> None:
    """Multiply the `edge_weight` of some relations by `factor`. A missing `edge_weight` counts as ones.

    Args:
        graph: A shallow copy of a graph. Its attributes are rebound.
        relations: The edge types to scale.
        factor: The multiplier. If it is 1, `graph` is not modified.
    """
    for relation in relations if factor != 1 else ():
        store = graph[relation]
        store.edge_weight = _scale_edge_weight(store.edge_index, store.get("edge_weight"), factor)


def rewire(
    graph: HeteroData, schema: Schema, relation: EdgeType, removed_edges: Tensor, added_edges: Tensor
) -> None:
    """Remove and then add edges of `relation`, and of its reverse if that is exact.

    Args:
        graph: A shallow copy of a graph. Its attributes are rebound.
        schema: The schema of the training graph.
        relation: The edge type to edit.
        removed_edges: The edges to remove, together with their duplicates, `[2, num_removed]`.
        added_edges: The edges to add, `[2, num_added]`. Those that exist after the removal are skipped.
    """
    edge_index, _, (dst_count, _), _ = get_edges(graph, relation)
    schema = restrict_schema(graph, schema, relation)
    plan = _plan_rewiring(edge_index, removed_edges, added_edges, dst_count, relation in schema.symmetric)
    keep_edges(graph, schema, relation, *plan)


def isin_edge_index(edge_index: Tensor, other_edge_index: Tensor, dst_count: int) -> Tensor:
    """Test whether each edge of `edge_index` occurs in `other_edge_index`.

    Args:
        edge_index: The edges to look up, `[2, num_edges]`.
        other_edge_index: The edges to search, `[2, num_other_edges]`.
        dst_count: The number of destination nodes.

    Returns:
        A boolean mask, `[num_edges]`.
    """
    return torch.isin(_encode_edges(edge_index, dst_count), _encode_edges(other_edge_index, dst_count))


def count_edge_changes(graph: HeteroData, view: HeteroData) -> tuple[int, int]:
    """Count the edges that an augmenter added and removed, per direction. Zero-weight edges are ignored.

    Args:
        graph: The original graph.
        view: The augmented graph.

    Returns:
        The number of edges that are only in `view`, and the number that are only in `graph`.
    """
    added_count = removed_count = 0
    for relation in view.edge_types:
        new_edges = _get_nonzero_edges(view, relation)
        old_edges = _get_nonzero_edges(graph, relation) if relation in graph.edge_types else new_edges[:, :0]
        added_count += int((~isin_edge_index(new_edges, old_edges, view[relation[2]].num_nodes)).sum())
        removed_count += int((~isin_edge_index(old_edges, new_edges, view[relation[2]].num_nodes)).sum())
    return added_count, removed_count


def _get_nonzero_edges(graph: HeteroData, relation: EdgeType) -> Tensor:
    edge_index, weight, *_ = get_edges(graph, relation)
    return edge_index if weight is None else edge_index[:, weight > 0]


def _encode_edges(edge_index: Tensor, dst_count: int) -> Tensor:
    return edge_index[0] * dst_count + edge_index[1]


# These functions are cached, so that repeating an edit reuses the same tensors and index structures.


@PerTensorCache
def _find_ascending_edges(edge_index: Tensor) -> Tensor:
    return (edge_index[0] <= edge_index[1]).nonzero()[:, 0]


@PerTensorCache
def _scale_edge_weight(edge_index: Tensor, weight: Tensor | None, factor: float) -> Tensor:
    return factor * (torch.ones(edge_index.shape[1], device=edge_index.device) if weight is None else weight)


@PerTensorCache
def _plan_rewiring(
    edge_index: Tensor, removed_edges: Tensor, added_edges: Tensor, dst_count: int, is_symmetric: bool
) -> tuple[Tensor, Tensor]:
    """Return the `keep_index` and `added_edges` arguments of `keep_edges` that implement `rewire`."""
    if is_symmetric:
        removed_edges, added_edges = removed_edges.sort(0).values, added_edges.sort(0).values
    keep_mask = ~isin_edge_index(edge_index, removed_edges, dst_count)
    if is_symmetric:
        keep_mask &= edge_index[0] <= edge_index[1]
    is_new_edge = ~isin_edge_index(added_edges, edge_index[:, keep_mask], dst_count)
    keys = _encode_edges(added_edges[:, is_new_edge], dst_count).unique()
    return keep_mask.nonzero()[:, 0], torch.stack([keys // max(dst_count, 1), keys % max(dst_count, 1)])


@PerTensorCache
def _build_edges(
    edge_index: Tensor, keep_index: Tensor, added_edges: Tensor | None, is_symmetric: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the new `edge_index`, its reverse, and a mask of the distinct edges that are not self-loops."""
    added_edges = edge_index[:, :0] if added_edges is None else added_edges
    edges = torch.cat([edge_index.gather(1, keep_index.expand(2, -1)), added_edges], dim=1)
    is_not_loop = edges[0] != edges[1]
    if is_symmetric:
        edges = torch.cat([edges, edges[:, is_not_loop].flip(0)], dim=1)
    return edges, edges.flip(0), is_not_loop


@PerTensorCache
def _flip_edges(edge_index: Tensor) -> Tensor:
    return edge_index.flip(0)


@PerTensorCache
def _add_flipped_edges(edge_index: Tensor) -> Tensor:
    return torch.cat([edge_index, edge_index.flip(0)], dim=1)


@PerTensorCache
def are_exact_reverses(edge_index: Tensor, reverse_edge_index: Tensor, dst_count: int) -> bool:
    """Test whether two relations have the same edges in opposite directions.

    Args:
        edge_index: The forward edges, `[2, num_edges]`.
        reverse_edge_index: The candidate reverse edges, `[2, num_reverse_edges]`, in any order.
        dst_count: The number of destination nodes of `edge_index`.

    Returns:
        The result of `are_reverses`, or `True` if both relations are empty.
    """
    if not edge_index.numel():
        return not reverse_edge_index.numel()
    return are_reverses(edge_index, reverse_edge_index, dst_count)


@PerTensorCache
def find_reverse_edge_indices(edge_index: Tensor, reverse_edge_index: Tensor, dst_count: int) -> Tensor:
    """Find the reverse of each edge of `edge_index` in `reverse_edge_index`.

    Args:
        edge_index: The forward edges, `[2, num_edges]`.
        reverse_edge_index: Their exact reverses in any order, `[2, num_edges]`.
        dst_count: The number of destination nodes of `edge_index`.

    Returns:
        Indices into the columns of `reverse_edge_index`, `[num_edges]`.
    """
    if all(map(torch.equal, edge_index, reversed(reverse_edge_index.unbind()), strict=True)):
        return torch.arange(edge_index.shape[1], device=edge_index.device)
    order = argsort_keys(_encode_edges(edge_index, dst_count))
    return argsort_keys(_encode_edges(reverse_edge_index.flip(0), dst_count))[invert_permutation(order)]
