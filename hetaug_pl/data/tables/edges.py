"""Convert edge tables to relations between node indices."""

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from hetaug_pl.data.tables import unlisted_ids
from hetaug_pl.data.tables.columns import Column
from hetaug_pl.data.tables.config import EdgeTableConfig, TablesConfig
from hetaug_pl.data.tables.ids import DanglingIds, NodeIndex, find_dangling_ids
from hetaug_pl.data.tables.reading import read_table
from hetaug_pl.data.tables.unlisted_ids import Endpoint
from hetaug_pl.graph import EdgeType
from hetaug_pl.utils.logging import log_warning

#: The maximum number of edges that rows with a list of ids in both columns may expand to.
MAX_EXPANDED_EDGE_COUNT = 200_000_000


class EdgeReader:
    """Maps each relation's ids to node indices, and adds the nodes that occur only in edge tables.

    Args:
        config: The content of the schema file.
        node_indices: The ids of each node type, from its table. New ids are appended in place.
        is_lenient: Whether dangling ids are dropped instead of raising an error under `unknown: error`.
    """

    def __init__(self, config: TablesConfig, node_indices: dict[str, NodeIndex], is_lenient: bool) -> None:
        self.config, self.node_indices, self.lenient = config, node_indices, is_lenient
        self.dangling_ids: list[DanglingIds] = []

    def read_relations(self) -> dict[EdgeType, dict[str, Tensor]]:
        """Read all edge tables.

        All new nodes are added first, so that the known ids do not depend on the order of the relations.

        Returns:
            For each edge type, `edge_index` `[2, num_edges]` and, if weighted, `edge_weight` `[num_edges]`.

        Raises:
            InputError: If an id is missing, unknown or ambiguous, or if a weight is invalid.
        """
        sections = self.config.edges
        endpoints: dict[tuple[str, int], Endpoint] = {}  # by relation name, and 0 or 1 for source or target
        weights: dict[str, Column | None] = {}
        for name, edges in sections.items():
            endpoints[name, 0], endpoints[name, 1], weights[name] = self._read_columns(edges)
        for node_type, node_index in self.node_indices.items():
            type_endpoints = {
                key: endpoint
                for key, endpoint in endpoints.items()
                if endpoint.node_type == node_type and not self._is_report_only(endpoint)
            }
            for endpoint in type_endpoints.values():
                unlisted_ids.check_endpoint(endpoint, node_index)
            if type_endpoints:
                new_endpoints = unlisted_ids.merge_spelling_variants([*type_endpoints.values()], node_index)
                endpoints |= zip(type_endpoints, new_endpoints, strict=True)
        for endpoint in endpoints.values():
            self._add_nodes(endpoint)
        return {
            (edges.source[0], name, edges.target[0]): self._build_relation(
                edges, [endpoints[name, 0], endpoints[name, 1]], weights[name]
            )
            for name, edges in sections.items()
        }

    def _has_table(self, endpoint: Endpoint) -> bool:
        return self.config.nodes[endpoint.node_type].file is not None

    def _is_report_only(self, endpoint: Endpoint) -> bool:
        return self.lenient and endpoint.policy == "error" and self._has_table(endpoint)

    def _read_columns(self, edges: EdgeTableConfig) -> tuple[Endpoint, Endpoint, Column | None]:
        """Return the source, target and weight columns, with one row per edge."""
        table = read_table(edges.file, edges, edges.required_columns)
        node_types = edges.source[0], edges.target[0]
        columns, weights = [table[edges.source[1]], table[edges.target[1]]], table.get(edges.weight or "")
        is_list = [
            column.has_lists or self._has_separated_ids(column, node_type, edges.id_separator)
            for column, node_type in zip(columns, node_types, strict=True)
        ]
        if edges.id_separator or any(is_list):
            # Where no cell has several ids, an empty cell of either column is an empty list.
            separators = [edges.id_separator if flag else None for flag in is_list]
            columns, row_indices = _expand_lists(columns, separators, is_list if any(is_list) else [True] * 2)
            weights = weights and weights.take_rows(row_indices)
        source, target = (
            Endpoint(node_type, column, column.encode_dictionary(), edges.unknown)
            for column, node_type in zip(columns, node_types, strict=True)
        )
        return source, target, weights

    def _has_separated_ids(self, column: Column, node_type: str, separator: str | None) -> bool:
        """Return whether a cell contains `separator` and is not itself an id of the node table."""
        if not separator:
            return False
        keys = column.encode_dictionary().keys
        candidates = keys.filter(pc.match_substring(keys, separator))
        return bool((self.node_indices[node_type].find_indices(candidates) < 0).any())

    def _add_nodes(self, endpoint: Endpoint) -> None:
        node_type, column, encoded_ids, policy = endpoint
        node_index = self.node_indices[node_type]
        if not self._has_table(endpoint):
            new_keys = unlisted_ids.find_unlisted_ids(endpoint, node_index)
            if pc.index(new_keys, "NA").as_py() >= 0:
                log_warning(f"{column.location}: 'NA' is read as an id. Use an empty cell for a missing id.")
            node_index.add_ids(new_keys)
        elif policy == "add":
            indices = node_index.find_indices(encoded_ids.keys)
            self._report_dangling_ids(find_dangling_ids(column, encoded_ids, indices, node_type, "add"))
            node_index.add_ids(unlisted_ids.find_unlisted_ids(endpoint, node_index))

    def _build_relation(
        self, edges: EdgeTableConfig, endpoints: list[Endpoint], weights: Column | None
    ) -> dict[str, Tensor]:
        edge_index = np.stack([self._find_node_indices(endpoint) for endpoint in endpoints])
        if not len(row_indices := np.flatnonzero((edge_index >= 0).all(0))):
            log_warning(f"{edges.file} defines no edge, so its relation is empty.")
        edge_index = edge_index[:, row_indices]
        if edges.undirected:
            has_reverse = edge_index[0] != edge_index[1]
            edge_index = np.hstack([edge_index, edge_index[::-1, has_reverse]])
            row_indices = np.concatenate([row_indices, row_indices[has_reverse]])
        attributes = {"edge_weight": _parse_weights(weights, row_indices)} if weights else {}
        return {"edge_index": torch.from_numpy(np.ascontiguousarray(edge_index))} | attributes

    def _find_node_indices(self, endpoint: Endpoint) -> np.ndarray:
        """Return each row's node index, or -1 for a row to drop, `[num_rows]`."""
        node_type, column, encoded_ids, _ = endpoint
        policy = "drop" if endpoint.policy == "drop" else "error"
        indices = self.node_indices[node_type].find_indices(encoded_ids.keys)
        unknown_ids = find_dangling_ids(column, encoded_ids, indices, node_type, policy)
        if unknown_ids and policy == "error" and not self.lenient:
            example = unknown_ids.examples[0]
            if not example or not self._has_table(endpoint) or endpoint.policy == "add":
                value = f" ({example!r})" if example else ""
                raise column.make_error(f"a row has no id{value}. Set `unknown: drop` to skip such rows.")
            raise column.make_error(
                f"the {node_type} {example!r:.60} is not in {self.config.nodes[node_type].file}. "
                f"Rows with unknown ids: {unknown_ids.row_count:,}. Set `unknown: drop` or `unknown: add`."
            )
        self._report_dangling_ids(unknown_ids)
        return indices[encoded_ids.indices]

    def _report_dangling_ids(self, summary: DanglingIds | None) -> None:
        if not summary:
            return
        self.dangling_ids.append(summary)
        if not self.lenient:
            location, _, policy, row_count, id_count, examples = summary
            action = f"added {id_count:,} nodes" if policy == "add" else f"dropped {row_count:,} rows"
            log_warning(f"{location}: {action} for unknown ids, such as {examples[0]!r:.60}.")


def _expand_lists(
    columns: list[Column], separators: list[str | None], skips_empty: list[bool]
) -> tuple[list[Column], np.ndarray]:
    """Pair each source id of a row with each of its target ids. Return both columns and the row indices."""
    items, counts = [], []
    for column, separator, skip_empty in zip(columns, separators, skips_empty, strict=True):
        if separator and not column.has_lists:
            unlisted_ids.check_no_serialized_list(column, column.cells)
        item_column, row_indices = column.explode(separator)
        if skip_empty:
            encoded_ids = item_column.encode_dictionary()
            is_nonempty = pc.not_equal(encoded_ids.keys, "").to_numpy(zero_copy_only=False)
            keep_index = np.flatnonzero(is_nonempty[encoded_ids.indices])
            item_column, row_indices = item_column.take_rows(keep_index), row_indices[keep_index]
        items.append(item_column)
        counts.append(np.bincount(row_indices, minlength=len(column.cells)))
    edge_counts = counts[0] * counts[1]  # [num_rows]
    if edge_counts.sum() > max(MAX_EXPANDED_EDGE_COUNT, *(int(count.sum()) for count in counts)):
        problem = f"the id lists expand to {edge_counts.sum():,} edges"
        raise columns[0].make_error(f"{problem}; the limit is {MAX_EXPANDED_EDGE_COUNT:,}.")
    row_indices = np.repeat(np.arange(len(edge_counts)), edge_counts)
    offsets = np.arange(len(row_indices)) - (edge_counts.cumsum() - edge_counts)[row_indices]
    item_offsets = np.divmod(offsets, counts[1][row_indices])
    expanded_columns = [
        column.take_rows((count.cumsum() - count)[row_indices] + offset)
        for column, count, offset in zip(items, counts, item_offsets, strict=True)
    ]
    return expanded_columns, row_indices


def _parse_weights(column: Column, row_indices: np.ndarray) -> Tensor:
    weights = column.to_numbers()[row_indices]
    if weights.ndim > 1:
        raise column.make_error(f"expected one weight per edge; got lists of length {weights.shape[1]}.")
    if len(invalid_rows := row_indices[~((weights >= 0) & (weights <= np.finfo(np.float32).max))]):
        value = column.cells[invalid_rows[0]].as_py() or ""
        raise column.make_error(f"a weight must be a non-negative float32 number; got {value!r}.")
    return torch.from_numpy(weights.astype(np.float32))
