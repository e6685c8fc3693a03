"""A heterogeneous graph with global node and edge indices, which is the input of the samplers.

Shapes: N nodes, E edges.
"""

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch_geometric.data import HeteroData

from hetaug_pl.graph import Schema
from hetaug_pl.graph.editing import find_distinct_edges, keep_edges


class Sample(NamedTuple):
    """A subgraph of a `FlatGraph`.

    Attributes:
        nodes: Sorted global node indices, `[num_sampled_nodes]`.
        edges: Sorted global edge indices, `[num_sampled_edges]`.
    """

    nodes: np.ndarray
    edges: np.ndarray


class FlatGraph:
    """A graph whose node types are concatenated into one index range. An edge and its reverse count once.

    Args:
        data: The heterogeneous graph.
        schema: The schema of `data`. By default it is inferred.

    Attributes:
        node_count: Number of nodes of all types, N.
        edge_count: Number of edges of all forward relations, E.
        edge_ids: For each forward relation, the indices of its edges in `data`.
        edge_index: Global source and destination indices, `[2, E]`.
        relation_index: The index of each edge's relation among the keys of `edge_ids`, `[E]`.
    """

    def __init__(self, data: HeteroData, schema: Schema | None = None) -> None:
        if schema is None:
            data = copy.copy(data)
            data.target_type = getattr(data, "target_type", data.node_types[0])  # any node type is valid
        self.data, self.schema = data, schema or Schema.from_data(data)
        counts = self.schema.counts
        offsets = dict(zip(counts, np.cumsum([0, *counts.values()]).tolist(), strict=False))
        self.edge_ids = {r: find_distinct_edges(data, self.schema, r) for r in self.schema.forward_relations}
        edge_indices = [
            data[r].edge_index[:, edge_ids].cpu().numpy() + np.array([[offsets[r[0]]], [offsets[r[2]]]])
            for r, edge_ids in self.edge_ids.items()
        ]
        self.edge_index = np.concatenate(edge_indices, axis=1)
        self.node_count, self.edge_count = sum(counts.values()), self.edge_index.shape[1]
        self.relation_index = np.arange(len(edge_indices)).repeat([index.shape[1] for index in edge_indices])

    @cached_property
    def degrees(self) -> np.ndarray:
        """The sum of each node's in-degree and out-degree, `[N]`."""
        return np.bincount(self.edge_index.ravel(), minlength=self.node_count)

    @cached_property
    def incidence(self) -> csr_array:
        """The binary node-edge incidence matrix, `[N, E]`."""
        edge_ids = np.tile(np.arange(self.edge_count), 2)
        return _make_binary_csr(self.edge_index.ravel(), edge_ids, (self.node_count, self.edge_count))

    @cached_property
    def successors(self) -> csr_array:
        """The binary directed adjacency matrix, with sources as rows, `[N, N]`.

        An edge between two node types is bidirectional, since the order of the two types is arbitrary.
        """
        is_bidirectional = np.array([r in self.schema.symmetric or r[0] != r[2] for r in self.edge_ids])
        reverse_edges = self.edge_index[::-1, is_bidirectional[self.relation_index]]
        src, dst = np.concatenate([self.edge_index, reverse_edges], axis=1)
        return _make_binary_csr(src, dst, (self.node_count, self.node_count))

    @cached_property
    def neighbors(self) -> csr_array:
        """The adjacency matrix of the simple undirected graph, without self loops, `[N, N]`."""
        edge_index = self.edge_index[:, self.edge_index[0] != self.edge_index[1]]
        return _make_binary_csr(edge_index.ravel(), edge_index[::-1].ravel(), (self.node_count,) * 2)

    def induce_from_nodes(self, nodes: np.ndarray) -> Sample:
        """Return the node-induced subgraph.

        Args:
            nodes: Global node indices of any shape, or a boolean mask `[N]`.

        Returns:
            The nodes, and all edges between them.
        """
        node_mask = np.zeros(self.node_count, dtype=bool)
        node_mask[nodes] = True
        nodes = np.flatnonzero(node_mask)
        out_edges = self._out_edges[nodes]
        return Sample(nodes, np.sort(out_edges.data.compress(node_mask.take(out_edges.indices))))

    def induce_from_edges(self, edges: np.ndarray) -> Sample:
        """Return the edge-induced subgraph.

        Args:
            edges: Global edge indices, which may contain duplicates.

        Returns:
            The edges and their endpoints.
        """
        return Sample(np.unique(self.edge_index[:, edges]), np.unique(edges))

    def extract_subgraph(self, sample: Sample) -> HeteroData:
        """Convert a sample to a heterogeneous graph.

        Args:
            sample: Node and edge indices of this graph.

        Returns:
            The reindexed subgraph. Each node type's `n_id` holds the indices of its nodes in `data`.
        """
        graph, start = copy.copy(self.data), 0
        for relation, edge_ids in self.edge_ids.items():
            relation_mask = (sample.edges >= start) & (sample.edges < start + len(edge_ids))
            keep_edges(graph, self.schema, relation, edge_ids[sample.edges[relation_mask] - start])
            start += len(edge_ids)
        node_mask = graph.edge_stores[0].edge_index.new_zeros(self.node_count, dtype=torch.bool)
        node_mask[torch.tensor(sample.nodes)] = True
        masks = dict(zip(self.schema.counts, node_mask.split(list(self.schema.counts.values())), strict=True))
        for node_type, mask in masks.items():
            graph[node_type].n_id = torch.arange(len(mask), device=mask.device)
        return graph.subgraph(masks)

    @cached_property
    def _out_edges(self) -> csr_array:
        """A matrix `[N, N]` with sources as rows and one entry per edge, whose value is the edge's index."""
        order = self.edge_index[0].argsort(kind="stable")
        offsets = self.edge_index[0, order].searchsorted(np.arange(self.node_count + 1))
        # int32 halves the memory that `induce_from_nodes` reads.
        arrays = (array.astype(np.int32) for array in (order, self.edge_index[1, order], offsets))
        return csr_array(tuple(arrays), shape=(self.node_count, self.node_count))


def _make_binary_csr(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    coordinates = rows.astype(np.int32), columns.astype(np.int32)
    return csr_array((np.ones(len(rows), dtype=bool), coordinates), shape=shape).astype(np.float32)


class CSRRowView:
    """The column indices of each row as a `memoryview`, which avoids slow NumPy scalars in Python loops.

    Args:
        matrix: The sparse matrix. Its index arrays are not copied.
    """

    def __init__(self, matrix: csr_array) -> None:
        self.offsets, self.columns = memoryview(matrix.indptr), memoryview(matrix.indices)

    def __getitem__(self, row: int) -> memoryview:
        return self.columns[self.offsets[row] : self.offsets[row + 1]]
