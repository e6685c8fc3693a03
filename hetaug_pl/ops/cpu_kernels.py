"""The sparse kernels of `Adjacency`, compiled for the CPU.

Shapes: N rows, M columns, E entries, H heads, D channels.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from hetaug_pl.ops.jit import jit_kernel
from hetaug_pl.ops.simd import LANE_COUNT, load_vector, make_zeros, multiply_add, store_vector, sum_lanes
from hetaug_pl.ops.tensor_kernels import HIGH_DEGREE, TensorKernels, sum_weighted_rows

#: If rows and columns both exceed `HIGH_DEGREE`, one pass processes this many channels, for locality.
CHANNEL_BLOCK_SIZE = 64
#: If `abs(x)` is below this value, `exp(x)` and its sums stay within the range of float32.
MAX_SAFE_EXPONENT = 60


class CPUKernels(TensorKernels):
    """The kernels for a sparsity pattern on the CPU. They allocate nothing but their results.

    Raises:
        IndexError: If an index is outside `shape`. Compiled code would access memory out of bounds.
    """

    def __init__(self, rows: Tensor, columns: Tensor, offsets: Tensor, shape: tuple[int, int]) -> None:
        super().__init__(rows.long().contiguous(), columns.long().contiguous(), offsets.long(), shape)
        for index, size in zip((self.rows, self.columns), shape, strict=True):
            if len(index) and index.numpy().view(np.uint64).max() >= size:
                raise IndexError(f"Node indices must be in [0, {size}); got {index.min()} to {index.max()}.")

    @staticmethod
    def gather(values: Tensor, index: Tensor) -> Tensor:
        if not _is_supported(values):
            return TensorKernels.gather(values, index)
        _gather(index, values.contiguous(), output := values.new_empty(len(values), len(index)))
        return output

    def sum_rows(self, values: Tensor) -> Tensor:
        if not _is_supported(values):
            return super().sum_rows(values)
        _sum_rows(self.offsets, values.contiguous(), output := values.new_empty(len(values), self.shape[0]))
        return output

    def sum_columns(self, values: Tensor) -> Tensor:
        if not _is_supported(values):
            return super().sum_columns(values)
        _scatter_add(
            self.columns, values.contiguous(), output := values.new_zeros(len(values), self.shape[1])
        )
        return output

    def cumsum_rows(self, x: Tensor, reverse: bool) -> Tensor:
        output = x.new_empty(x.shape)
        _cumsum_rows(self.offsets, reverse, _pack_channels(x[:, None]), output[:, None])
        return output

    def max_rows(self, values: Tensor) -> Tensor:
        maxima = values.new_full((len(values), self.shape[0]), -torch.inf)
        return maxima.scatter_reduce_(1, self.rows.expand_as(values), values, "amax")

    def compute_additive_scores(
        self, slope: float, row_scores: Tensor, column_scores: Tensor, entry_scores: Tensor | None
    ) -> Tensor:
        output = row_scores.new_empty(len(row_scores), len(self.rows))
        terms = row_scores, column_scores, output[:0] if entry_scores is None else entry_scores
        _compute_additive_scores(
            self.rows, self.columns, *map(Tensor.contiguous, terms), float(slope), output
        )
        return output

    def softmax(self, scores: Tensor) -> Tensor:
        if not scores.numel() or not max(map(abs, scores.aminmax())) < MAX_SAFE_EXPONENT:
            return super().softmax(scores)
        _normalize_rows(self.offsets, terms := scores.contiguous().exp())
        return terms

    def backpropagate_softmax(self, weights: Tensor, grad: Tensor) -> Tensor:
        output = weights.new_empty(weights.shape)
        _backpropagate_softmax(self.offsets, weights.contiguous(), grad.contiguous(), output)
        return output

    def matmul(self, values: Tensor, x: Tensor) -> Tensor:
        if len(values) > 1 or x.shape[2] <= LANE_COUNT or not len(self.rows):
            output = x.new_empty(self.shape[0], *x.shape[1:])
            _multiply(self.offsets, self.columns, values.contiguous(), _pack_channels(x), output)
            return output
        # With one wide head, torch's kernel is faster, since it keeps a whole row in registers.
        is_blocked = x.shape[2] > CHANNEL_BLOCK_SIZE and len(self.rows) > HIGH_DEGREE * max(self.shape)
        blocks = x[:, 0].split(CHANNEL_BLOCK_SIZE if is_blocked else x.shape[2], dim=1)
        sums = [sum_weighted_rows(y.contiguous(), self.columns, self.offsets, values[0]) for y in blocks]
        return (torch.cat(sums, dim=1) if is_blocked else sums[0])[:, None]

    def compute_entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        output = left.new_empty(left.shape[1], len(self.rows))
        _compute_entry_products(
            self.offsets, self.columns, _pack_channels(left), _pack_channels(right), output
        )
        return output


def _is_supported(values: Tensor) -> bool:
    return values.dtype in (torch.float32, torch.float64)


def _pack_channels(x: Tensor) -> Tensor:
    """Return `x`, or a copy if its channels are not adjacent in memory."""
    return x if x.stride(2) == 1 else x.contiguous()


@jit_kernel
def _gather(index: np.ndarray, values: np.ndarray, output: np.ndarray) -> None:
    for head in range(len(values)):
        for entry in prange(len(index)):
            output[head, entry] = values[head, index[entry]]


@jit_kernel
def _scatter_add(index: np.ndarray, values: np.ndarray, output: np.ndarray) -> None:
    for head in prange(len(values)):
        for entry in range(len(index)):
            output[head, index[entry]] += values[head, entry]


@jit_kernel
def _sum_rows(offsets: np.ndarray, values: np.ndarray, output: np.ndarray) -> None:
    for row in prange(len(offsets) - 1):
        for head in range(len(values)):
            total = values.dtype.type(0)
            for entry in range(offsets[row], offsets[row + 1]):
                total += values[head, entry]
            output[head, row] = total


@jit_kernel
def _cumsum_rows(offsets: np.ndarray, reverse: bool, x: np.ndarray, output: np.ndarray) -> None:
    for row in prange(len(offsets) - 1):
        start, end = np.int64(offsets[row]), np.int64(offsets[row + 1])
        for channel in range(0, x.shape[2], LANE_COUNT):
            total = make_zeros(x)
            for rank in range(end - start):
                index = end - 1 - rank if reverse else start + rank, 0, channel
                total = multiply_add(total, x.dtype.type(1), load_vector(x, index))
                store_vector(output, index, total)


@jit_kernel
def _compute_additive_scores(
    rows: np.ndarray,
    columns: np.ndarray,
    row_scores: np.ndarray,
    column_scores: np.ndarray,
    entry_scores: np.ndarray,
    slope: float,
    output: np.ndarray,
) -> None:
    negative_slope = output.dtype.type(slope)
    for head in prange(len(output)):
        for entry in range(len(rows)):
            score = row_scores[head, rows[entry]] + column_scores[head, columns[entry]]
            if len(entry_scores):
                score += entry_scores[head, entry]
            output[head, entry] = max(score, negative_slope * score)


@jit_kernel
def _normalize_rows(offsets: np.ndarray, terms: np.ndarray) -> None:
    for row in prange(len(offsets) - 1):
        for head in range(len(terms)):
            total = terms.dtype.type(0)
            for entry in range(offsets[row], offsets[row + 1]):
                total += terms[head, entry]
            for entry in range(offsets[row], offsets[row + 1]):
                terms[head, entry] /= total


@jit_kernel
def _backpropagate_softmax(
    offsets: np.ndarray, weights: np.ndarray, grad: np.ndarray, output: np.ndarray
) -> None:
    for row in prange(len(offsets) - 1):
        for head in range(len(weights)):
            mean_grad = weights.dtype.type(0)
            for entry in range(offsets[row], offsets[row + 1]):
                mean_grad += weights[head, entry] * grad[head, entry]
            for entry in range(offsets[row], offsets[row + 1]):
                output[head, entry] = weights[head, entry] * (grad[head, entry] - mean_grad)


@jit_kernel
def _multiply(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, x: np.ndarray, output: np.ndarray
) -> None:
    for row in prange(len(output)):
        for head in range(x.shape[1]):
            for channel in range(0, x.shape[2], LANE_COUNT):
                total = make_zeros(x)
                for entry in range(offsets[row], offsets[row + 1]):
                    message = load_vector(x, (columns[entry], head, channel))
                    total = multiply_add(total, values[head, entry], message)
                store_vector(output, (row, head, channel), total)


@jit_kernel
def _compute_entry_products(
    offsets: np.ndarray, columns: np.ndarray, left: np.ndarray, right: np.ndarray, output: np.ndarray
) -> None:
    for row in prange(len(left)):
        for head in range(left.shape[1]):
            first_vector = load_vector(left, (row, head, 0))
            for entry in range(offsets[row], offsets[row + 1]):
                column = columns[entry]
                total = multiply_add(make_zeros(left), first_vector, load_vector(right, (column, head, 0)))
                for channel in range(LANE_COUNT, left.shape[2], LANE_COUNT):
                    left_vector = load_vector(left, (row, head, channel))
                    total = multiply_add(total, left_vector, load_vector(right, (column, head, channel)))
                output[head, entry] = sum_lanes(total)
