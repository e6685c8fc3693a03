"""Read precomputed features: a NumPy or SciPy matrix in row order, or a numeric table keyed by id."""

import hashlib
import json
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from scipy import sparse

from hetaug_pl.data.tables.columns import normalize_column_name
from hetaug_pl.data.tables.config import NodeTableConfig
from hetaug_pl.data.tables.encoders import Block, EncoderState
from hetaug_pl.data.tables.ids import NodeIndex
from hetaug_pl.data.tables.reading import read_table
from hetaug_pl.utils.errors import InputError


def read_matrix(
    path: Path, nodes: NodeTableConfig, node_index: NodeIndex, row_count: int, state: EncoderState
) -> Block:
    """Read the precomputed features of one node type.

    Args:
        path: An `.npy` or `.npz` file, or a table with the id column.
        nodes: The schema section of the node type.
        node_index: The ids of the node type.
        row_count: The number of rows in the node table. The remaining nodes occur only in edge tables.
        state: The file's hashes or column names from training. If empty, it is filled in place.

    Returns:
        `[num_nodes, channels]`. A node without features has a row of NaN, or of zeros if the matrix is
        sparse.

    Raises:
        InputError: If the file is unreadable or does not match the node table.
    """
    if path.suffix.lower() not in (".npy", ".npz"):
        return _read_features_by_id(path, nodes, node_index, row_count, state)
    try:
        is_dense = path.suffix.lower() == ".npy"
        matrix = np.load(path, allow_pickle=False) if is_dense else sparse.csr_array(sparse.load_npz(path))
        if not is_dense:
            matrix.check_format()  # load_npz does not validate the indices.
        matrix = matrix.astype(np.float32)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, KeyError, BadZipFile) as error:
        raise InputError(f"{path} is not a numeric matrix from numpy.save or sparse.save_npz.") from error
    if matrix.ndim != 2 or matrix.shape[0] != row_count:
        expected = f"shape [{row_count}, channels], to match {nodes.file}"
        raise InputError(f"{path} must have {expected}; got shape {list(matrix.shape)}.")
    if not (~np.isinf(matrix) if is_dense else np.isfinite(matrix.data)).all():
        raise InputError(f"{path} contains a value that is not a finite float32 number.")
    _check_row_order(path, nodes, node_index.keys[:row_count].to_pylist(), state)
    if is_dense:
        return np.pad(matrix, [(0, len(node_index) - row_count), (0, 0)], constant_values=np.nan)
    matrix.resize(len(node_index), matrix.shape[1])
    return matrix


def _check_row_order(path: Path, nodes: NodeTableConfig, ids: list[str], state: EncoderState) -> None:
    """Reject an unchanged matrix whose node table has changed, since rows match nodes only by position."""
    with path.open("rb") as file:
        file_hash = hashlib.file_digest(file, "sha256").hexdigest()
    order_hash = hashlib.sha256(json.dumps(ids).encode()).hexdigest()
    is_same_file = state.setdefault("contents", file_hash) == file_hash
    if state.setdefault("order", order_hash) != order_hash and is_same_file:
        raise InputError(f"The ids or row order of {nodes.file} changed since training, but {path} did not.")


def _read_features_by_id(
    path: Path, nodes: NodeTableConfig, node_index: NodeIndex, row_count: int, state: EncoderState
) -> np.ndarray:
    # `columns` and `sheet` describe the node table, which is another file.
    options = nodes if path == nodes.file else nodes.model_copy(update={"columns": None, "sheet": None})
    table = read_table(path, options, [str(nodes.id), *state.get("columns", ())], include_others=not state)
    id_column = table.pop(str(nodes.id))
    excluded_names = {normalize_column_name(name) for name in (nodes.label, nodes.split) if name}
    excluded_names |= {"__index_level_0__", "unnamed: 0"}  # pandas writes its index under these names.
    names = [name for name in table if normalize_column_name(name) not in excluded_names]
    if not state.setdefault("columns", names):
        raise InputError(f"{path} must have a feature column in addition to the id column {nodes.id!r}.")
    row_indices = NodeIndex(id_column).find_indices(node_index.keys)
    if len(missing_rows := np.flatnonzero(row_indices[:row_count] < 0)):
        node_id = node_index.spellings[missing_rows[0]].as_py()
        raise id_column.make_error(f"the id {node_id!r} of {nodes.file} is missing.")
    matrix = np.column_stack([table[name].to_numbers().astype(np.float32) for name in names])[row_indices]
    matrix[row_indices < 0] = np.nan
    return matrix
