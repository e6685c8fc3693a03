"""Build a graph from the tables of a schema."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hetaug_pl.data.base import Encoding, LoadedGraph
from hetaug_pl.data.tables import encoders
from hetaug_pl.data.tables.columns import Column, normalize_column_name
from hetaug_pl.data.tables.config import NodeTableConfig, TablesConfig
from hetaug_pl.data.tables.edges import EdgeReader
from hetaug_pl.data.tables.ids import DanglingIds, NodeIndex, check_id_precision
from hetaug_pl.data.tables.leaks import LeakDetector
from hetaug_pl.data.tables.matrices import read_matrix
from hetaug_pl.data.tables.reading import read_table
from hetaug_pl.data.tables.row_order import apply_training_order, hash_training_edges, read_canonical_split
from hetaug_pl.data.tables.targets import check_split, read_labels
from hetaug_pl.graph.checks import MASK_KEYS
from hetaug_pl.graph.container import create_graph
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.logging import log_warning

#: Ids that identify a spreadsheet's totals row.
TOTAL_ROW_IDS = ("total", "totals", "grand total", "sum")


class GraphBuilder:
    """Reads the tables once, and fits a new encoding or applies that of a trained model.

    Args:
        config: The content of the schema file.
        encoding: The fitted ids, classes and encoder states to apply, or `None` to fit them.
        split_seed: Seed of the stratified split.
        scoring: Whether labels and a split are required.
        is_lenient: Whether dangling ids are dropped instead of raising an error under `unknown: error`.
    """

    def __init__(
        self,
        config: TablesConfig,
        encoding: Encoding | None,
        split_seed: int,
        scoring: bool,
        is_lenient: bool,
    ) -> None:
        self.config, self.encoding = config, encoding
        self.split_seed, self.scoring, self.lenient = split_seed, scoring, is_lenient
        self.state: dict[str, Any] = json.loads(encoding["plain"]) if encoding else {"features": {}}
        self.components: dict[str, Tensor] = encoding["axes"] if encoding else {}
        self.graph = create_graph(config.nodes, target_type=config.target)
        self.dangling_ids: list[DanglingIds] = []

    def build_graph(self) -> LoadedGraph:
        """Read and validate the tables, and encode their features.

        Returns:
            The graph with its ids, class names and encoding.

        Raises:
            InputError: If a table is invalid or does not match `encoding`.
        """
        config, state = self.config, self.state
        descriptions = sorted(edges.describe_relation(name) for name, edges in config.edges.items())
        if changes := set(descriptions).symmetric_difference(state.setdefault("outline", descriptions)):
            verb = "has no" if min(changes) in descriptions else "requires the"
            raise InputError(f"The schema differs from the training schema: the model {verb} {min(changes)}.")
        tables = {name: self._read_node_table(nodes) for name, nodes in config.nodes.items()}
        self.node_indices = {name: self._index_nodes(name, table) for name, table in tables.items()}
        row_counts = {name: len(index) for name, index in self.node_indices.items()}
        reader = EdgeReader(config, self.node_indices, self.lenient)
        for relation, tensors in reader.read_relations().items():
            self.graph[relation].update(tensors)
        self.dangling_ids = reader.dangling_ids
        for name, table in tables.items():
            if table:
                self._check_no_totals_row(name, table[str(config.nodes[name].id)], row_counts[name] - 1)
            self.graph[name].num_nodes = node_count = len(self.node_indices[name])
            tables[name] = {key: column.pad_rows(node_count) for key, column in table.items()}
        if self.encoding:
            apply_training_order(self.graph, self.node_indices, self.encoding.get("edges"))
        self._add_targets(tables[config.target])
        detector = None if self.encoding else self._check_label_leaks(tables)
        for name, table in tables.items():
            self._add_features(name, table, row_counts[name], detector if name == config.target else None)
        if not (encoding := self.encoding):
            state["ids"] = {name: index.keys.to_pylist() for name, index in self.node_indices.items()}
            edge_hashes = hash_training_edges(self.graph)
            encoding = {"plain": json.dumps(state), "axes": self.components, "edges": edge_hashes}
        node_ids = {
            name: index.spellings for name, index in self.node_indices.items() if name != config.target
        }
        target_ids = self.node_indices[config.target].get_user_ids()
        return LoadedGraph(self.graph, target_ids, state["classes"], encoding, node_ids)

    def _read_node_table(self, nodes: NodeTableConfig) -> dict[str, Column]:
        if nodes.file is None:
            return {}
        required_columns = [str(nodes.id), *(name for _, name in nodes.feature_columns)]
        supervision = [name for name in (nodes.label, nodes.split) if name]
        names = required_columns + supervision if self.scoring else required_columns
        table = read_table(nodes.file, nodes, names, supervision)
        if not len(table[names[0]].cells):
            raise InputError(f"{nodes.file} has no data rows; expected at least one after the header.")
        return table

    def _index_nodes(self, node_type: str, table: dict[str, Column]) -> NodeIndex:
        column = table.get(str(self.config.nodes[node_type].id))
        node_index = NodeIndex(column, self.state.get("ids", {}).get(node_type))
        if column:
            check_id_precision(column, node_index.spellings.filter(node_index.is_untrained(node_index.keys)))
        return node_index

    def _list_endpoints(self, node_type: str) -> list[tuple[Tensor, str, Tensor]]:
        """Return `(nodes, neighbor_type, neighbors)` for each relation endpoint of type `node_type`."""
        return [
            (edges.edge_index[axis], relation[2 - 2 * axis], edges.edge_index[1 - axis])
            for relation, edges in self.graph.edge_items()
            for axis in (0, 1)
            if relation[2 * axis] == node_type
        ]

    def _check_no_totals_row(self, node_type: str, column: Column, last_row: int) -> None:
        node_id = self.node_indices[node_type].spellings[last_row].as_py()
        is_total_row = normalize_column_name(node_id).rstrip(":") in TOTAL_ROW_IDS
        if is_total_row and not any(last_row in nodes for nodes, _, _ in self._list_endpoints(node_type)):
            problem = f"the last row, {node_id!r}, has no edge and looks like a totals row"
            raise column.make_error(f"{problem}. Remove it, or move it up if it is a node.")

    def _check_label_leaks(self, tables: dict[str, dict[str, Column]]) -> LeakDetector:
        """Compare the labels with the target's relations, weights, features and one-to-one side tables."""
        target, classes = self.config.target, self.state["classes"]
        nodes, store = self.config.nodes[target], self.graph[target]
        detector = LeakDetector(tables[target][str(nodes.label)], store.y, classes, nodes.label_separator)
        # Each entry has a node type, and the index of the target node that each of its rows describes.
        row_mappings = [(target, np.arange(store.num_nodes))]
        for target_nodes, node_type, neighbors in self._list_endpoints(target):
            keys = self.node_indices[node_type].keys
            detector.check_relation(target_nodes.numpy(), neighbors.numpy(), keys, node_type)
            if node_type != target and len(neighbors) and neighbors.bincount().max() == 1:
                row_nodes = np.full(len(keys), -1)
                row_nodes[neighbors.numpy()] = target_nodes.numpy()
                row_mappings.append((node_type, row_nodes))
        for node_type, row_nodes in row_mappings:
            for kind, name in self.config.nodes[node_type].feature_columns:
                column = tables[node_type][name]
                if not (kind == "numeric" and column.has_lists):
                    detector.check_column(column, row_nodes)
        for relation, edges in self.graph.edge_items():
            section = self.config.edges[relation[1]]
            if section.weight and target in relation[::2]:
                location = f"{section.file}, column {section.weight}"
                weights = Column(location, pa.array(edges.edge_weight.numpy()))
                detector.check_column(weights, edges.edge_index[relation[::2].index(target)].numpy())
        return detector

    def _add_targets(self, table: dict[str, Column]) -> None:
        nodes, store = self.config.nodes[self.config.target], self.graph[self.config.target]
        split_ids = torch.full((store.num_nodes,), -1)
        if self.encoding:
            store.y = torch.full((store.num_nodes, *self.state["label_shape"]), -1)
        # Predictions need no labels. If they are readable, they only determine the batch of each node.
        with suppress(*([] if self.scoring else [InputError])):
            if nodes.label not in table:
                raise InputError(f"nodes.{self.config.target} is the target type and must set `label`.")
            column = table[nodes.label]
            labels, classes = read_labels(column, nodes, self.state.get("classes"))
            if (expected := self.state.setdefault("label_shape", shape := list(labels.shape[1:]))) != shape:
                raise column.make_error(
                    f"expected label shape {expected}; got {shape}. Check `label_separator`."
                )
            split_column, canonical_index = table.get(str(nodes.split)), store.get("canonical_index")
            split = read_canonical_split(split_column, labels, self.split_seed, canonical_index)
            check_split(column, labels, classes, split)
            store.y, split_ids, self.state["classes"] = labels, split, classes
        store.update({mask: split_ids == index for index, mask in enumerate(MASK_KEYS)})

    def _add_features(
        self, name: str, table: dict[str, Column], row_count: int, detector: LeakDetector | None
    ) -> None:
        nodes = self.config.nodes[name]
        columns = {f"{kind} {normalize_column_name(col)}": (kind, col) for kind, col in nodes.feature_columns}
        keys = [*columns, *(["features"] if nodes.features else [])]
        states = self.state["features"].setdefault(name, {key: {"encoder": {}} for key in keys})
        if states.keys() != set(keys):
            raise InputError(f"The model was trained on the {name} features {list(states)}; got {keys}.")
        blocks: list[encoders.Block] = []
        for key, state in states.items():  # in training order
            if nodes.features and key not in columns:
                file_state = state.setdefault("file", {})
                matrix = read_matrix(nodes.features, nodes, self.node_indices[name], row_count, file_state)
                if detector and isinstance(matrix, np.ndarray):
                    detector.check_matrix(matrix, str(nodes.features))
                blocks.append(encoders.impute_column_means(matrix, state["encoder"]))
            else:
                blocks.append(encoders.ENCODERS[columns[key][0]](table[columns[key][1]], state["encoder"]))
            if (expected := state.setdefault("width", channels := blocks[-1].shape[1])) != channels:
                raise InputError(f"{name} {key} had {expected} channels in training; got {channels}.")
        if not self.encoding and (axes := encoders.compute_sparse_components(blocks)) is not None:
            self.components[name] = axes
            log_warning(
                f"{name}: reduced {len(axes):,} sparse features to {axes.shape[1]} components by SVD."
            )
        if blocks:
            self.graph[name].x = encoders.concat_blocks(blocks, self.components.get(name))
