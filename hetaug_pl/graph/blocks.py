"""The edges of each layer, pruned to those that the requested output nodes depend on.

A loss on few labels reads few rows of the last layer, which read few rows of the layer before it. Pruning
changes no output and no gradient. A block without subsets covers the full graph.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.graph.relations import EdgeType, concat_relations, get_edges, merge_with_self_loops
from hetaug_pl.graph.schema import Schema
from hetaug_pl.ops.adjacency import Adjacency
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.ops.sorting import find_unique
from hetaug_pl.ops.tensors import Subset, compute_safe_reciprocal, gather_last_dim, select_subset


class MergedBlock(NamedTuple):
    """One layer's edges, with all node types in one index space and with self-loops.

    Attributes:
        adjacency: The `[num_outputs, num_inputs]` matrix.
        relation_index: The index of each entry's relation. Self-loops have the last index.
        inputs: The input nodes, among the nodes of all types.
        entries: The entries, among those of the unpruned matrix.
        dst_index: The position of each output node among the input nodes. By default, they come first.
    """

    adjacency: Adjacency
    relation_index: Tensor
    inputs: Subset | None = None
    entries: Subset | None = None
    dst_index: Tensor | None = None

    def select_outputs(self, x: Tensor, dim: int = 0) -> Tensor:
        """Select the output nodes from `x`, which has the input nodes along `dim`."""
        if self.dst_index is not None:
            return x.index_select(dim, self.dst_index)
        return x if x.shape[dim] == self.adjacency.shape[0] else x.narrow(dim, 0, self.adjacency.shape[0])

    def select_entries(self, values: Tensor, previous_block: MergedBlock) -> Tensor:
        """Select this block's entries from `values`, `[num_heads, num_entries]`, of `previous_block`."""
        if self.entries is None or previous_block.entries is None:
            return values
        return gather_last_dim(values, _find_positions(previous_block.entries.ids, self.entries.ids))


@PerTensorCache
def _find_positions(sorted_ids: Tensor, ids: Tensor) -> Tensor:
    return torch.searchsorted(sorted_ids, ids)


class TypedBlock(NamedTuple):
    """One layer's edges, with a block of rows per destination type and a block of columns per relation.

    Attributes:
        adjacency: The matrix.
        relation_index: The position in `relations` of each entry's relation.
        relations: The relation of each block of columns. Relations without edges are omitted.
        dst_types: The node type of each block of rows.
        input_counts: The number of input nodes per node type.
        inputs: Per node type, the input nodes among all of its nodes.
        outputs: Per destination type, the output nodes among all of its nodes.
        selections: The input nodes that each relation's columns and each destination type's rows refer to.
    """

    adjacency: Adjacency
    relation_index: Tensor
    relations: tuple[EdgeType, ...]
    dst_types: tuple[str, ...]
    input_counts: dict[str, int]
    inputs: dict[str, Subset]
    outputs: dict[str, Subset]
    selections: dict[EdgeType | str, Subset]

    def select_nodes(self, h: dict[str, Tensor], key: EdgeType | str) -> Tensor:
        """Select from the input features `h` the sources of a relation, or the outputs of a node type."""
        return select_subset(h[key if isinstance(key, str) else key[0]], self.selections.get(key))

    def get_mean_weights(self, dtype: torch.dtype) -> Tensor:
        """Return the entry values, normalized to a sum of 1 per destination node and relation."""
        return _compute_mean_weights(self.adjacency.fields, self.relation_index, len(self.relations), dtype)


@PerTensorCache
def _compute_mean_weights(
    matrix_fields: tuple, relation_index: Tensor, relation_count: int, dtype: torch.dtype
) -> Tensor:
    matrix = Adjacency(*matrix_fields)
    values = matrix.values(torch.promote_types(dtype, torch.float32))
    groups = matrix.rows * relation_count + relation_index
    totals = values.new_zeros(matrix.shape[0] * relation_count).scatter_add(0, groups, values)
    return values * gather_last_dim(compute_safe_reciprocal(totals), groups)


def make_merged_blocks(
    graph: HeteroData, schema: Schema, layer_count: int, index: Tensor | None
) -> list[MergedBlock]:
    """Return the block of each layer. The outputs of the last one are target nodes.

    Args:
        graph: The graph or mini-batch.
        schema: Its schema.
        layer_count: The number of layers.
        index: The sorted, distinct target nodes to compute, or `None` for all.
    """
    blocks: list[MergedBlock] = []
    for type_count in [1, *[len(schema.counts)] * (layer_count - 1)]:
        matrix, relation_index = merge_with_self_loops(graph, schema.relations, schema.node_types, type_count)
        if index is None:
            blocks.insert(0, MergedBlock(matrix, relation_index))
        else:
            blocks.insert(0, block := _prune_merged_block(matrix.fields, relation_index, index))
            index = block.inputs and block.inputs.ids
    return blocks


@PerTensorCache
def _prune_merged_block(matrix_fields: tuple, relation_index: Tensor, rows: Tensor) -> MergedBlock:
    adjacency, columns, entries = _prune_matrix(Adjacency(*matrix_fields), rows)
    dst_index = torch.searchsorted(columns.ids, rows)  # Each output node is an input, through its self-loop.
    return MergedBlock(adjacency, relation_index[entries.ids], columns, entries, dst_index)


def make_typed_blocks(
    graph: HeteroData, schema: Schema, layer_types: list[list[str]], index: Tensor | None, pruned_count: int
) -> list[TypedBlock]:
    """Return the block of each layer. The outputs of the last one are target nodes.

    Args:
        graph: The graph or mini-batch.
        schema: Its schema.
        layer_types: The input types of the first layer, followed by the output types of each layer.
        index: The sorted, distinct target nodes to compute, or `None` for all.
        pruned_count: The number of final layers that may be pruned.
    """
    blocks: list[TypedBlock] = []
    outputs = {} if index is None else {schema.target: Subset(index, graph[schema.target].num_nodes)}
    for dst_types, src_types in pairwise(map(tuple, reversed(layer_types))):
        relations = tuple(relation for relation in schema.relations if relation[2] in dst_types)
        relations = tuple(r for r in relations if get_edges(graph, r).edge_index.numel()) or relations
        matrix, relation_index = concat_relations(graph, relations, dst_types)
        counts = {name: graph[name].num_nodes for name in src_types}
        block = TypedBlock(matrix, relation_index, relations, dst_types, counts, {}, {}, {})
        if outputs and len(blocks) < pruned_count:
            output_ids = tuple((name, outputs[name].ids) for name in dst_types)
            arguments = matrix.fields, relation_index, relations, tuple(counts.items()), output_ids
            block = _prune_typed_block(*arguments)._replace(outputs=outputs)
        blocks.insert(0, block)
        outputs = block.inputs
    return blocks


@PerTensorCache
def _prune_typed_block(
    matrix_fields: tuple,
    relation_index: Tensor,
    relations: tuple[EdgeType, ...],
    type_counts: tuple[tuple[str, int], ...],
    output_ids: tuple[tuple[str, Tensor], ...],
) -> TypedBlock:
    counts, dst_types = dict(type_counts), tuple(name for name, _ in output_ids)
    row_starts = accumulate((counts[name] for name in dst_types), initial=0)
    rows = torch.cat([ids + start for (_, ids), start in zip(output_ids, row_starts, strict=False)])
    adjacency, columns, entries = _prune_matrix(Adjacency(*matrix_fields), rows)

    starts = rows.new_tensor([0, *accumulate(counts[relation[0]] for relation in relations)])
    column_blocks = columns.ids.tensor_split(torch.searchsorted(columns.ids, starts[1:-1]).tolist())
    # Each request is a key of `selections`, a node type and some of its nodes.
    requests: list[tuple[EdgeType | str, str, Tensor]] = [(name, name, ids) for name, ids in output_ids]
    requests += [
        (r, r[0], ids - start) for r, ids, start in zip(relations, column_blocks, starts, strict=False)
    ]
    masks = {name: rows.new_zeros(count) for name, count in counts.items()}
    for _, name, ids in requests:
        masks[name][ids] = 1
    inputs = {name: Subset(mask.nonzero()[:, 0], len(mask)) for name, mask in masks.items()}
    ranks = {name: mask.cumsum(0) - 1 for name, mask in masks.items()}
    counts = {name: len(subset.ids) for name, subset in inputs.items()}
    selections = {key: Subset(ranks[name][ids], counts[name]) for key, name, ids in requests}
    relation_index = relation_index[entries.ids]
    return TypedBlock(adjacency, relation_index, relations, dst_types, counts, inputs, {}, selections)


def _prune_matrix(matrix: Adjacency, rows: Tensor) -> tuple[Adjacency, Subset, Subset]:
    """Return `rows` of `matrix` without the columns that are then empty, and its columns and entries."""
    new_rows, entries = matrix.find_row_entries(rows)
    column_ids, columns = find_unique(gather_last_dim(matrix.columns, entries))
    weight = None if matrix.weight is None else gather_last_dim(matrix.weight, entries)
    adjacency = Adjacency(new_rows, columns, (len(rows), len(column_ids)), weight)
    return adjacency, Subset(column_ids, matrix.shape[1]), Subset(entries, len(matrix.rows))
