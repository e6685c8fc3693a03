"""Encode table columns as node features.

The fitted state of an encoder is JSON-serializable, so a checkpoint can store it. No encoder reads labels.
"""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from hetaug_pl.data.tables.columns import Column, normalize_column_name
from hetaug_pl.data.tables.date_parsing import SECONDS_PER_DAY, has_dates, parse_timestamps
from hetaug_pl.data.tables.spelling import find_decimal_codes
from hetaug_pl.data.tables.tokenization import TOKENIZERS, select_tokenizer
from hetaug_pl.utils.logging import log_warning

#: The maximum number of words or categories per column. The most frequent ones are kept.
MAX_VOCABULARY_SIZE = 4096
#: In a table with more rows than this, a word that occurs in only one row is dropped.
SMALL_TABLE_ROW_COUNT = 1000
#: Sparse features with more elements than this (512 MB) per node type are reduced to principal components.
MAX_DENSE_ELEMENTS = 2**27
#: The number of principal components, and the maximum number of rows that they are fitted on.
COMPONENT_COUNT, MAX_SAMPLED_ROWS = 128, 50_000
#: The cycles of a `datetime` feature, in seconds.
PERIODS = {"year": 365.2425 * SECONDS_PER_DAY, "week": 7 * SECONDS_PER_DAY, "day": SECONDS_PER_DAY}

#: The fitted state of an encoder. An encoder fits and fills an empty state, and applies any other.
EncoderState = dict[str, Any]
type Block = np.ndarray | sparse.csr_array


def encode_numeric(column: Column, state: EncoderState) -> Block:
    """Scale a column of numbers or dates. Lists of numbers are imputed but not scaled.

    Args:
        column: The column to encode.
        state: The fitted state. If empty, it is fitted in place.

    Returns:
        Dense features, `[num_nodes, channels]`.
    """
    if state.get("is_date") if state else has_dates(column):
        block = _scale_values(column, parse_timestamps(column), state)
        state["is_date"] = True
        return block
    values = column.to_numbers(state.get("centre"))
    return impute_column_means(values, state) if values.ndim == 2 else _scale_values(column, values, state)


def encode_datetime(column: Column, state: EncoderState) -> Block:
    """Encode timestamps by their scaled value, and the sine and cosine of each cycle that varied in training.

    Args:
        column: The column to encode.
        state: The fitted state. If empty, it is fitted in place.

    Returns:
        Dense features, `[num_nodes, channels]`.
    """
    timestamps = parse_timestamps(column)
    block = _scale_values(column, timestamps, state)
    phases = {name: 2 * np.pi * (timestamps % period) / period for name, period in PERIODS.items()}
    if "cycles" not in state:
        state["cycles"] = [name for name, phase in phases.items() if np.nanmax(phase) > np.nanmin(phase)]
    sinusoids = [np.nan_to_num(fn(phases[name])) for name in state["cycles"] for fn in (np.sin, np.cos)]
    return np.column_stack([block, *sinusoids])


def _scale_values(column: Column, values: np.ndarray, state: EncoderState) -> np.ndarray:
    """Center, scale and compress with asinh. Add a missing-value indicator if training had missing values."""
    is_missing = np.isnan(values)
    if is_missing.all():
        _report_empty_column(column, state, "the column contains no number")
    if not state:
        center = np.nanmedian(values)
        distances = np.abs(values[~is_missing] - center)
        scale = np.median(distances[distances > 0]) if distances.any() else 1
        state |= {"centre": float(center), "spread": float(scale), "flag": bool(is_missing.any())}
    scaled_values = np.arcsinh(np.where(is_missing, 0, values - state["centre"]) / state["spread"])
    return np.stack([scaled_values, is_missing], axis=1)[:, : 1 + state["flag"]]


def encode_categorical(column: Column, state: EncoderState) -> Block:
    """One-hot encode a column, or multi-hot encode its lists. Out-of-vocabulary values encode as zeros.

    Args:
        column: The column to encode.
        state: The fitted state. If empty, it is fitted in place.

    Returns:
        Sparse features, `[num_nodes, num_categories]`.
    """
    items, row_indices = column.explode()
    dictionary = items.encode_dictionary()
    # Codes such as 250 and 250.0 are stored as written, where training found them to be distinct.
    codes = set(state["values"]) if state else set(chain(*find_decimal_codes(dictionary)))
    keys = [
        spelling if spelling in codes else normalize_column_name(key)
        for spelling, key in zip(dictionary.spellings.to_pylist(), dictionary.keys.to_pylist(), strict=True)
    ]
    # `red.` is the category `red`, unless training stored both.
    categories = (codes if state else set(keys)) - {""}
    keys = [
        key[:-1] if key.endswith(".") and key[:-1] in categories and key not in codes else key for key in keys
    ]
    if not state:
        counts: Counter[str] = Counter()
        for key, count in zip(keys, np.bincount(dictionary.indices).tolist(), strict=True):
            counts[key] += count
        if not counts:
            raise column.make_error("expected at least one category; got only empty lists.")
        state["values"] = sorted(sorted(counts, key=lambda key: (-counts[key], key))[:MAX_VOCABULARY_SIZE])
    value_index = {value: index for index, value in enumerate(state["values"])}
    indices = np.array([value_index.get(key, -1) for key in keys], int)[dictionary.indices]
    if not (has_index := indices >= 0).any():
        _report_empty_column(column, state, "the column contains no category from training")
    coordinates, shape = (row_indices[has_index], indices[has_index]), (len(column.cells), len(value_index))
    return sparse.csr_array((np.ones(has_index.sum()), coordinates), shape).sign()


def encode_text(column: Column, state: EncoderState) -> Block:
    """Encode text as TF-IDF vectors with unit L2 norm. The items of a list form one document.

    Args:
        column: The column to encode.
        state: The fitted state. If empty, it is fitted in place.

    Returns:
        Sparse features, `[num_nodes, num_words]`.
    """
    items, row_indices = column.explode()
    encoded_items = items.encode_dictionary()
    texts = encoded_items.keys.to_pylist()
    tokenizer = state.get("tokenizer") if state else select_tokenizer(texts)
    analyzer = TOKENIZERS[tokenizer]
    vectorizer = CountVectorizer(analyzer=analyzer, vocabulary=state.get("words"), dtype=np.float32)
    try:
        text_counts = sparse.csr_array(vectorizer.fit_transform(texts))
    except ValueError as error:
        raise column.make_error("expected text; the column contains no word.") from error
    if column.has_lists:
        entries = np.ones(len(row_indices)), (row_indices, encoded_items.indices)
        counts = sparse.csr_array(entries, (len(column.cells), len(texts))) @ text_counts
    else:
        counts = text_counts[encoded_items.indices]
    if not counts.nnz:
        _report_empty_column(column, state, "the column contains no word from training")
    if not state:
        frequencies = np.bincount(counts.indices, minlength=counts.shape[1])  # document frequency per word
        min_frequency = 2 if counts.shape[0] > SMALL_TABLE_ROW_COUNT else 1
        word_count = np.count_nonzero(frequencies >= min_frequency) or len(frequencies)
        keep_index = np.sort(np.argsort(-frequencies, kind="stable")[: min(word_count, MAX_VOCABULARY_SIZE)])
        state["words"] = vectorizer.get_feature_names_out()[keep_index].tolist()
        state["weights"] = (1 + np.log((1 + counts.shape[0]) / (1 + frequencies[keep_index]))).tolist()
        counts = counts[:, keep_index]
        if tokenizer:
            state["tokenizer"] = tokenizer
    return sparse.csr_array(normalize(counts.log1p() * np.array(state["weights"])))


def _report_empty_column(column: Column, state: EncoderState, problem: str) -> None:
    """Raise `InputError` when fitting. Otherwise only warn, since a few new rows may have no value."""
    if not state:
        raise column.make_error(f"{problem}.")
    log_warning(f"{column.location}: {problem}, so it is encoded as missing.")


def impute_column_means(matrix: Block, state: EncoderState) -> Block:
    """Replace NaN by the training mean of its column. A sparse matrix is returned unchanged.

    Args:
        matrix: Features, `[num_nodes, channels]`.
        state: The fitted state. If empty, it is fitted in place.

    Returns:
        The imputed features, `[num_nodes, channels]`.
    """
    if not isinstance(matrix, np.ndarray):
        return matrix
    is_missing = np.isnan(matrix)
    if not state:
        state["means"] = (np.nansum(matrix, 0, float) / (~is_missing).sum(0).clip(min=1)).tolist()
    is_compatible = len(state["means"]) == matrix.shape[1]  # The caller reports a channel mismatch.
    return np.where(is_missing, np.array(state["means"], np.float32), matrix) if is_compatible else matrix


ENCODERS: dict[str, Callable[[Column, EncoderState], Block]] = {
    "numeric": encode_numeric,
    "categorical": encode_categorical,
    "text": encode_text,
    "datetime": encode_datetime,
}


def compute_sparse_components(blocks: list[Block]) -> Tensor | None:
    """Fit uncentered principal components if the sparse features are too large to materialize.

    Args:
        blocks: The feature blocks of one node type, each `[num_nodes, channels]`.

    Returns:
        The projection, `[sparse_channels, COMPONENT_COUNT]`, or `None` if no reduction is needed.
    """
    matrix = _concat_sparse_blocks(blocks)
    if matrix is None or np.prod(matrix.shape) <= MAX_DENSE_ELEMENTS or min(matrix.shape) <= COMPONENT_COUNT:
        return None
    sample = matrix[np.linspace(0, matrix.shape[0] - 1, min(matrix.shape[0], MAX_SAMPLED_ROWS)).astype(int)]
    _, singular_values, components = randomized_svd(sample, COMPONENT_COUNT, random_state=0)
    # Preserve the mean squared L2 norm of the rows, and so their scale relative to the numeric columns.
    gain = np.linalg.norm(sample.data) / (np.linalg.norm(singular_values) + 1e-12)
    return torch.from_numpy(np.ascontiguousarray(components.T * gain, np.float32))


def concat_blocks(blocks: list[Block], components: Tensor | None) -> Tensor:
    """Concatenate the dense feature blocks, followed by the sparse ones.

    Args:
        blocks: The feature blocks of one node type, each `[num_nodes, channels]`.
        components: The result of `compute_sparse_components`, which projects the sparse blocks.

    Returns:
        A dense float32 tensor, `[num_nodes, total_channels]`.
    """
    dense_blocks = [block for block in blocks if isinstance(block, np.ndarray)]
    if (matrix := _concat_sparse_blocks(blocks)) is not None:
        dense_blocks.append(matrix.toarray() if components is None else matrix @ components.numpy())
    return torch.from_numpy(np.concatenate(dense_blocks, axis=1, dtype=np.float32))


def _concat_sparse_blocks(blocks: list[Block]) -> sparse.csr_array | None:
    sparse_blocks = [block for block in blocks if not isinstance(block, np.ndarray)]
    return sparse.hstack(sparse_blocks, "csr", np.float32) if sparse_blocks else None
