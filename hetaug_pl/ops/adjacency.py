"""A sparse matrix with the products and the softmax that message passing needs.

Shapes: N rows (destination nodes), M columns (source nodes), E entries, H heads, D channels.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.index import index2ptr

from hetaug_pl.ops import sparse_autograd as autograd
from hetaug_pl.ops.cpu_kernels import CPUKernels
from hetaug_pl.ops.sorting import argsort_keys
from hetaug_pl.ops.tensor_kernels import TensorKernels
from hetaug_pl.ops.tensors import (
    compute_safe_reciprocal,
    enumerate_groups,
    gather_last_dim,
    promote_to_float32,
)


@dataclass(frozen=True, eq=False)
class Adjacency:
    """A sparse matrix in COO format, sorted by row. Duplicate entries each contribute to a result.

    Args:
        rows: The row index of each entry, `[E]`, in ascending order.
        columns: The column index of each entry, `[E]`.
        shape: The matrix size `(N, M)`.
        weight: The weight of each entry, `[E]`, or `None` for all ones.
    """

    rows: Tensor
    columns: Tensor
    shape: tuple[int, int]
    weight: Tensor | None = None
    _mean_weights: dict[tuple, Tensor] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def from_coo(
        rows: Tensor, columns: Tensor, shape: tuple[int, int], weight: Tensor | None = None
    ) -> Adjacency:
        """Build a matrix from unsorted entries.

        Args:
            rows: The row index of each entry, `[E]`.
            columns: The column index of each entry, `[E]`.
            shape: The matrix size `(N, M)`.
            weight: The weight of each entry, `[E]`, or `None` for all ones.

        Returns:
            The matrix, with its entries stably sorted by row.
        """
        order = argsort_keys(rows)
        weight = None if weight is None else gather_last_dim(weight, order)
        return Adjacency(gather_last_dim(rows, order), gather_last_dim(columns, order), shape, weight)

    @property
    def fields(self) -> tuple[Tensor, Tensor, tuple[int, int], Tensor | None]:
        """The constructor's arguments, by which a `PerTensorCache` can identify this matrix."""
        return self.rows, self.columns, self.shape, self.weight

    @cached_property
    def offsets(self) -> Tensor:
        """The CSR row pointers, `[N + 1]`."""
        return index2ptr(self.rows.contiguous(), self.shape[0])

    @cached_property
    def transposed(self) -> tuple[Adjacency, Tensor]:
        """The unweighted transpose, and the index `[E]` in this matrix of each of its entries."""
        order = argsort_keys(self.columns)
        rows, columns = gather_last_dim(self.columns, order), gather_last_dim(self.rows, order)
        return Adjacency(rows, columns, self.shape[::-1]), order

    @cached_property
    def kernels(self) -> TensorKernels:
        """The kernels for this sparsity pattern and its device."""
        kernel_class = CPUKernels if self.rows.is_cpu else TensorKernels
        return kernel_class(self.rows, self.columns, self.offsets, self.shape)

    def values(self, dtype: torch.dtype) -> Tensor:
        """Return the entry values, as `torch.Tensor.values` does for a sparse tensor.

        Args:
            dtype: The dtype of the result.

        Returns:
            `weight`, or ones if the matrix is unweighted, `[E]`.
        """
        return torch.ones_like(self.rows, dtype=dtype) if self.weight is None else self.weight.to(dtype)

    def find_row_entries(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Find the entries of some rows.

        Args:
            rows: Row indices, `[K]`. They may repeat.

        Returns:
            For each of their entries, the position of its row in `rows`, and its index in this matrix.
        """
        starts = self.offsets[rows]
        positions, ranks = enumerate_groups(self.offsets[rows + 1] - starts)
        return positions, gather_last_dim(starts, positions) + ranks

    def select_rows(self, rows: Tensor) -> Adjacency:
        """Select rows by index.

        Args:
            rows: Row indices, `[K]`. They may repeat.

        Returns:
            A `[K, M]` matrix whose row `i` is row `rows[i]` of this one.
        """
        new_rows, entries = self.find_row_entries(rows)
        weight = None if self.weight is None else gather_last_dim(self.weight, entries)
        return Adjacency(new_rows, gather_last_dim(self.columns, entries), (len(rows), self.shape[1]), weight)

    def sample_columns(self, rows: Tensor) -> Tensor:
        """Sample one entry of each row uniformly, which is one step of a random walk.

        Args:
            rows: Row indices, `[K]`. They may be -1.

        Returns:
            The sampled column indices, `[K]`, with -1 for an empty row or a row index of -1.
        """
        if not len(self.rows):
            return torch.full_like(rows, -1)
        starts = self.offsets[rows]
        row_lengths = torch.where(rows >= 0, self.offsets[rows + 1] - starts, 0)
        entries = starts + (torch.rand_like(rows, dtype=torch.float64) * row_lengths).long()
        return torch.where(row_lengths > 0, self.columns[entries.clamp(max=len(self.rows) - 1)], -1)

    def gather_rows(self, row_values: Tensor) -> Tensor:
        """Gather the value of each entry's row.

        Args:
            row_values: One value per row, `[H, N]` or `[N]`.

        Returns:
            One value per entry, `[H, E]` or `[E]`.
        """
        return _apply_per_head(autograd.Gather, self, row_values, 0)

    def gather_columns(self, column_values: Tensor) -> Tensor:
        """Gather the value of each entry's column.

        Args:
            column_values: One value per column, `[H, M]` or `[M]`.

        Returns:
            One value per entry, `[H, E]` or `[E]`.
        """
        return _apply_per_head(autograd.Gather, self, column_values, 1)

    def sum_rows(self, values: Tensor) -> Tensor:
        """Sum `values` within each row.

        Args:
            values: One value per entry, `[H, E]` or `[E]`.

        Returns:
            The row sums, `[H, N]` or `[N]`.
        """
        return _apply_per_head(autograd.Sum, self, values, 0)

    def sum_columns(self, values: Tensor) -> Tensor:
        """Sum `values` within each column.

        Args:
            values: One value per entry, `[H, E]` or `[E]`.

        Returns:
            The column sums, `[H, M]` or `[M]`.
        """
        return _apply_per_head(autograd.Sum, self, values, 1)

    def cumsum_rows(self, x: Tensor, reverse: bool = False) -> Tensor:
        """Compute the cumulative sums of `x` within each row.

        Args:
            x: One vector per entry, `[E, D]`.
            reverse: Whether to accumulate from the last entry of a row to the first.

        Returns:
            The sums up to and including each entry, `[E, D]`, in at least float32.
        """
        return autograd.CumulativeSum.apply(self, promote_to_float32(x), reverse)

    def max_rows(self, values: Tensor) -> Tensor:
        """Compute the maximum of `values` within each row, without a gradient.

        Args:
            values: One value per entry, `[H, E]` or `[E]`.

        Returns:
            The row maxima, `[H, N]` or `[N]`, with `-inf` for an empty row.
        """
        if values.dim() == 1:
            return self.max_rows(values[None])[0]
        return self.kernels.max_rows(values.detach())

    def add_log_weights(self, exponents: Tensor) -> Tensor:
        """Add the logarithm of each entry's weight, which multiplies `exp(exponents)` by the weight.

        Args:
            exponents: One value per entry, `[..., E]`.

        Returns:
            A tensor of the same shape, with `-inf` where the weight is zero.
        """
        if self.weight is None:
            return exponents
        is_zero = self.weight == 0
        return exponents + self.weight.masked_fill(is_zero, 1).log().masked_fill(is_zero, -torch.inf)

    def compute_additive_scores(
        self, row_scores: Tensor, column_scores: Tensor, slope: float, entry_scores: Tensor | None = None
    ) -> Tensor:
        """Compute the attention logits of GAT: the LeakyReLU of a sum of terms.

        Args:
            row_scores: A term per row, `[H, N]`.
            column_scores: A term per column, `[H, M]`.
            slope: The negative slope of the LeakyReLU, in [0, 1].
            entry_scores: A term per entry, `[H, E]`, or `None`.

        Returns:
            One logit per entry, `[H, E]`, in at least float32.
        """
        row_scores, column_scores = _promote_to_common_dtype(row_scores, column_scores)
        entry_scores = None if entry_scores is None else entry_scores.to(row_scores.dtype)
        return autograd.AdditiveScores.apply(self, slope, row_scores, column_scores, entry_scores)

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalize `weight * exp(scores)` within each row.

        Args:
            scores: One attention logit per entry, `[H, E]`.

        Returns:
            The attention weights, `[H, E]`, in at least float32.
        """
        return autograd.Softmax.apply(self, self.add_log_weights(promote_to_float32(scores)))

    def aggregate(self, values: Tensor, x: Tensor) -> Tensor:
        """Multiply the matrix by `x`, with `values` instead of `weight`.

        Args:
            values: One value per entry, `[H, E]` or `[E]`.
            x: The source features, `[M, H, D]` or `[M, D]`.

        Returns:
            The weighted sums, `[N, H, D]` or `[N, D]`, in at least float32.
        """
        if x.dim() == 2:
            return self.aggregate(values[None], x[:, None]).squeeze(1)
        return autograd.Aggregate.apply(self, *_promote_to_common_dtype(values, x))

    def mean(self, x: Tensor, scale: float = 1) -> Tensor:
        """Compute the weighted mean of the source features of each row.

        Args:
            x: The source features, `[M, D]`.
            scale: A factor on the result, which costs no pass over it.

        Returns:
            The means, `[N, D]`, with zeros for an empty row.
        """
        x = promote_to_float32(x)
        if (key := (x.dtype, scale)) not in self._mean_weights:
            with torch.inference_mode(False):  # A later training step must be able to use the cached tensor.
                values = self.values(x.dtype)
                inverse_sums = compute_safe_reciprocal(self.sum_rows(values))
                self._mean_weights[key] = values * self.gather_rows(scale * inverse_sums)
        return self.aggregate(self._mean_weights[key], x)

    def dot(self, row_features: Tensor, column_features: Tensor) -> Tensor:
        """Compute the inner product of the two endpoints of each entry.

        Args:
            row_features: The destination features, `[N, H, D]`.
            column_features: The source features, `[M, H, D]`.

        Returns:
            One inner product per entry, `[H, E]`.
        """
        return autograd.Dot.apply(self, *_promote_to_common_dtype(row_features, column_features))


def _promote_to_common_dtype(first_tensor: Tensor, second_tensor: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(promote_to_float32(first_tensor).dtype, second_tensor.dtype)
    return first_tensor.to(dtype), second_tensor.to(dtype)


def _apply_per_head(function: Any, matrix: Adjacency, values: Tensor, dim: int) -> Tensor:
    """Apply `Gather` or `Sum` to `values` with or without a head dimension."""
    if values.dim() == 1:
        return function.apply(matrix, values[None], dim).squeeze(0)
    return function.apply(matrix, values, dim)
