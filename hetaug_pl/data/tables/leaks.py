"""Detect relations and feature columns that copy the labels."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor

from hetaug_pl.data.tables.columns import Column, find_indices
from hetaug_pl.data.tables.spelling import fold_spelling
from hetaug_pl.graph.labels import is_labeled, to_sparse_multi_hot
from hetaug_pl.utils.logging import log_warning

#: At most this many labeled nodes are compared, evenly spaced.
MAX_NODE_COUNT = 100_000
#: A near copy has at most this many mismatches per error of the majority class predictor,
MAX_RELATIVE_ERROR = 0.1
#: or this many if its values are not the class names.
MAX_RENAMED_RELATIVE_ERROR = 0.02
#: With fewer errors of the majority class predictor, only an exact copy of the class names counts.
MIN_BASELINE_ERRORS = 10
#: With fewer nodes per class, a one-to-one mapping of values to classes can be a coincidence.
MIN_NODES_PER_CLASS = 5
#: Class names among other values are a copy if this fraction of the labeled nodes has one.
MIN_COVERAGE = 0.9
#: With fewer non-empty cells, a column can equal the labels by coincidence.
MIN_CELL_COUNT = 6
#: The number of nodes on which the columns of a feature matrix are screened.
PROBE_NODE_COUNT = 200


class LabelCopy(NamedTuple):
    """A detected copy of the labels.

    Attributes:
        is_renamed: Whether the values differ from the class names.
        value: An example value, for messages.
        class_name: The class that `value` corresponds to.
    """

    is_renamed: bool
    value: str
    class_name: str


class LeakDetector:
    """Compares the labels with values that are attached to the target nodes.

    Shapes: N target nodes, S sampled labeled nodes, C classes, V distinct values.

    Args:
        column: The label column, for messages.
        labels: The labels, `[N]` or `[N, C]`.
        classes: The class names.
        separator: The schema's `label_separator`.
    """

    def __init__(self, column: Column, labels: Tensor, classes: list[str], separator: str | None) -> None:
        self.label_column, self.classes, self.separator = column, classes, separator
        labeled_nodes = np.flatnonzero(is_labeled(labels).numpy())
        nodes = labeled_nodes[:: -(-len(labeled_nodes) // MAX_NODE_COUNT)]
        self.sample_index = np.full(len(labels), -1)  # [N]
        self.sample_index[nodes] = np.arange(len(nodes))
        self.membership = to_sparse_multi_hot(labels[torch.from_numpy(nodes)], len(classes))  # [S, C]

    def check_relation(self, nodes: np.ndarray, neighbors: np.ndarray, ids: pa.Array, node_type: str) -> None:
        """Check that the neighbors of the target nodes do not identify their classes.

        Args:
            nodes: The target node of each edge, `[num_edges]`.
            neighbors: The other endpoint of each edge, `[num_edges]`.
            ids: The ids of all nodes of the neighbors' type.
            node_type: The neighbors' type, for messages.

        Raises:
            InputError: If the relation copies the labels.
        """
        is_sampled = self.sample_index[nodes] >= 0
        distinct_neighbors, value_indices = np.unique(neighbors[is_sampled], return_inverse=True)
        if copy := self._find_copy(nodes[is_sampled], value_indices, ids.take(distinct_neighbors)):
            raise self.label_column.make_error(
                f"the {node_type} nodes leak the labels: the id {copy.value!r:.60} identifies the class "
                f"{copy.class_name!r:.60}. Remove the relation from the schema."
            )

    def check_column(self, column: Column, row_nodes: np.ndarray) -> None:
        """Check that a column does not copy the class names. A renamed copy only logs a warning.

        Args:
            column: A feature or weight column.
            row_nodes: The target node of each row, or -1, `[num_rows]`.

        Raises:
            InputError: If the column copies the class names.
        """
        rows = np.flatnonzero((row_nodes >= 0) & (self.sample_index[row_nodes] >= 0))
        items, item_rows = column.take_rows(rows).explode(self.separator)
        encoded_items = items.encode_dictionary()
        is_nonempty = (np.array(encoded_items.keys.to_pylist(), object) != "")[encoded_items.indices]
        if is_nonempty.sum() < MIN_CELL_COUNT:
            return
        nodes = row_nodes[rows[item_rows]]
        copy = self._find_copy(nodes[is_nonempty], encoded_items.indices[is_nonempty], encoded_items.keys)
        if copy and not copy.is_renamed:
            problem = f"{column.location} leaks the labels, such as {copy.value!r:.60}"
            raise self.label_column.make_error(f"{problem}. Remove that column from the schema.")
        if copy:  # indistinguishable from a feature that determines the class
            log_warning(
                f"{column.location} maps one-to-one to the labels, such as {copy.value!r:.60} to "
                f"{copy.class_name!r:.60}. Remove it from the schema if it was derived from them."
            )

    def check_matrix(self, matrix: np.ndarray, location: str) -> None:
        """Check that no column of a feature matrix copies integer class names.

        Args:
            matrix: The features of the target nodes, `[N, channels]`.
            location: The matrix file, for messages.

        Raises:
            InputError: If a column copies the class names.
        """
        if not all(name.removeprefix("-").isdecimal() for name in self.classes):
            return
        nodes = np.flatnonzero(self.sample_index >= 0)
        nodes = nodes[:: -(-len(nodes) // PROBE_NODE_COUNT)]
        class_values = np.array(self.classes, float)[self.membership[self.sample_index[nodes]].argmax(1)]
        match_fractions = (matrix[nodes] == class_values[:, None]).mean(0)  # [F]
        if len(match_fractions):
            index = match_fractions.argmax()
            column = Column(f"{location}, feature {index}", pa.array(matrix[:, index]))
            self.check_column(column, np.arange(len(matrix)))

    def _find_copy(self, nodes: np.ndarray, value_indices: np.ndarray, values: pa.Array) -> LabelCopy | None:
        """Test whether the pairs of `nodes` and indices into `values` reproduce the labels."""
        if not len(nodes):
            return None
        node_count, class_count = self.membership.shape
        incidence = sparse.csr_array(  # [S, V]
            (np.ones(len(nodes)), (self.sample_index[nodes], value_indices)), shape=(node_count, len(values))
        ).sign()
        class_names = pa.array(self.classes, values.type)
        value_classes = find_indices(fold_spelling(values), fold_spelling(class_names))
        named_values = np.flatnonzero(value_classes >= 0)
        estimate = self._predict_classes(incidence, named_values, value_classes[named_values])
        has_prediction = estimate.sum(1) > 0
        if 2 * estimate.nnz >= incidence.nnz or has_prediction.mean() >= MIN_COVERAGE:
            expected = self.membership[has_prediction]
            error_count = estimate.nnz - (estimate * self.membership).sum()
            if np.count_nonzero(estimate.sum(0)) > 1 and _is_copy(error_count, expected, MAX_RELATIVE_ERROR):
                value_index = named_values[incidence.sum(0)[named_values].argmax()]
                return LabelCopy(False, values[value_index].as_py(), self.classes[value_classes[value_index]])

        expected = self.membership[has_prediction := incidence.sum(1) > 0]
        min_errors = max(MIN_BASELINE_ERRORS, MIN_NODES_PER_CLASS * (class_count - 1))
        if _count_baseline_errors(expected) < min_errors:
            return None
        # Each class is paired with the value whose node set has the highest Jaccard index with its own.
        overlap = (expected.T @ incidence[has_prediction]).tocoo()  # [C, V]
        overlap.data /= expected.sum(0)[overlap.row] + incidence.sum(0)[overlap.col] - overlap.data
        classes = np.unique(overlap.row)
        class_values = overlap.argmax(1)[classes]
        estimate = self._predict_classes(incidence, class_values, classes)
        error_count = max(estimate.nnz, expected.nnz) - (estimate * self.membership).sum()
        if _is_copy(error_count, expected, MAX_RENAMED_RELATIVE_ERROR):
            return LabelCopy(True, values[class_values[0]].as_py(), self.classes[classes[0]])
        return None

    def _predict_classes(
        self, incidence: sparse.csr_array, value_indices: np.ndarray, classes: np.ndarray
    ) -> sparse.csr_array:
        """Return `[S, C]`, with a one where a node has a value that is paired with the class."""
        shape = incidence.shape[1], len(self.classes)
        return (incidence @ sparse.csr_array((np.ones(len(classes)), (value_indices, classes)), shape)).sign()


def _count_baseline_errors(membership: sparse.csr_array) -> float:
    return membership.nnz - membership.sum(0).max()


def _is_copy(error_count: float, membership: sparse.csr_array, max_relative_error: float) -> bool:
    baseline_errors = _count_baseline_errors(membership)
    tolerance = max(1, max_relative_error * baseline_errors) if baseline_errors >= MIN_BASELINE_ERRORS else 0
    return error_count <= tolerance
