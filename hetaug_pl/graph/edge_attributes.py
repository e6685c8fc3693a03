"""Detection and row selection of the per-edge attributes of an `EdgeStorage`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.storage import EdgeStorage

from hetaug_pl.ops.cache import PerTensorCache

#: One row per edge, as a tensor, a NumPy array or a list.
type EdgeValues = Any

#: Keys of PyG's adjacency formats and loaders, whose length can equal the edge count by coincidence.
NON_EDGE_KEYS = frozenset({"adj", "adj_t", "input_id", "seed_time", "num_sampled_edges", "edge_label_time"})
#: The value of each attribute on an added edge. Any other attribute is 0, or None in a list.
FILL_VALUES = {"edge_weight": 1, "e_id": -1}


def get_edge_attributes(store: EdgeStorage) -> dict[str, EdgeValues]:
    """Find the per-edge attributes of a relation.

    Args:
        store: The storage of the relation.

    Returns:
        The attributes that have one row per column of `edge_index`, by name.
    """
    edge_count = store.edge_index.shape[1]
    return {
        name: value
        for name, value in store.items()
        if _get_row_count(value) == edge_count
        and name not in NON_EDGE_KEYS
        and not (name.endswith("_index") and np.ndim(value) == 2)
        and f"{name}_index" not in store  # edge_label follows edge_label_index where that exists
    }


def select_edge_attributes(
    store: EdgeStorage, indices: Tensor, added_count: int = 0
) -> dict[str, EdgeValues]:
    """Apply `select_rows` to each per-edge attribute.

    Args:
        store: The storage of the relation.
        indices: The edges to select, `[num_selected]`.
        added_count: The number of rows to append, with the values in `FILL_VALUES`.

    Returns:
        The attributes by name, each `[num_selected + added_count, ...]`.
    """
    return {
        name: select_rows(values, indices, added_count, FILL_VALUES.get(name, 0))
        for name, values in get_edge_attributes(store).items()
    }


def select_rows(values: EdgeValues, indices: Tensor, added_count: int = 0, fill_value: int = 0) -> EdgeValues:
    """Return `values[indices]`, followed by `added_count` rows of `fill_value`.

    Args:
        values: A tensor, array or list, `[num_edges, ...]`.
        indices: The rows to select, `[num_selected]`.
        added_count: The number of rows to append.
        fill_value: The value of the appended rows. A list gets `None` instead.

    Returns:
        A tensor, array or list like `values`, `[num_selected + added_count, ...]`.
    """
    if isinstance(values, Tensor):
        return _select_tensor_rows(values, indices, added_count, fill_value)
    if isinstance(values, np.ndarray):
        padding = np.zeros_like(values, shape=(added_count, *values.shape[1:]))
        if fill_value:  # a string array keeps its empty strings
            padding.fill(fill_value)
        return np.concatenate([values[indices.cpu().numpy()], padding])
    return [values[index] for index in indices.tolist()] + [None] * added_count


def append_rows(values: EdgeValues, new_values: EdgeValues, mask: Tensor) -> EdgeValues:
    """Concatenate `values` and the rows of `new_values` that `mask` selects.

    Args:
        values: A tensor, array or list, `[num_first_rows, ...]`.
        new_values: Values of the same type, `[num_second_rows, ...]`.
        mask: A boolean mask, `[num_second_rows]`.

    Returns:
        Values of the same type, `[num_first_rows + mask.sum(), ...]`.
    """
    if isinstance(values, Tensor):
        return _append_tensor_rows(values, new_values, mask)
    rows = select_rows(new_values, mask.nonzero()[:, 0])
    return np.concatenate([values, rows]) if isinstance(values, np.ndarray) else values + rows


def _get_row_count(value: object) -> int | None:
    if isinstance(value, Tensor | np.ndarray):
        return value.shape[0] if value.ndim else None
    return len(value) if isinstance(value, list | tuple) else None


# These functions are cached, so that repeating an edit returns the same tensors.


@PerTensorCache
def _select_tensor_rows(values: Tensor, indices: Tensor, added_count: int, fill_value: int) -> Tensor:
    selected_rows = values.index_select(0, indices)
    if not added_count:
        return selected_rows
    return torch.cat([selected_rows, values.new_full((added_count, *values.shape[1:]), fill_value)])


@PerTensorCache
def _append_tensor_rows(values: Tensor, new_values: Tensor, mask: Tensor) -> Tensor:
    return torch.cat([values, new_values[mask]])
