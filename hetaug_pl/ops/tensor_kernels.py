"""The sparse kernels of `Adjacency` as tensor operations for any device, without gradients.

No kernel causes a host-device synchronization. Shapes: N rows, M columns, E entries, H heads, D channels.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, leaky_relu_, pad

#: Above this mean number of entries per row, a segment reduction is faster than a scatter.
HIGH_DEGREE = 16
#: A GPU iterates over a row with one thread per channel, so long rows are split into chunks of this size.
ROW_CHUNK_SIZE = 32
#: The maximum number of elements that are gathered at once for inner products.
MAX_GATHER_SIZE = 2**26


class _RowChunks(NamedTuple):
    """The entries of all heads, `[H * E]`, split into chunks that each lie within one row of one head.

    Attributes:
        src_index: The row of the `[M * H, D]` operand that each entry reads.
        offsets: The first entry of each chunk, `[num_chunks + 1]`.
        dst_index: The row of the `[N * H, D]` result that each chunk adds to, `[num_chunks]`.
    """

    src_index: Tensor
    offsets: Tensor
    dst_index: Tensor


@dataclass(frozen=True, eq=False)
class TensorKernels:
    """The kernels for one sparsity pattern. One call processes all heads.

    Args:
        rows: The row index of each entry, `[E]`, in ascending order.
        columns: The column index of each entry, `[E]`.
        offsets: The CSR row pointers, `[N + 1]`.
        shape: The matrix size `(N, M)`.
    """

    rows: Tensor
    columns: Tensor
    offsets: Tensor
    shape: tuple[int, int]
    _offsets: dict[int, Tensor] = field(default_factory=dict, init=False, repr=False)
    _chunks: dict[int, _RowChunks] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def gather(values: Tensor, index: Tensor) -> Tensor:
        """Select the columns `index`, `[K]`, of `values`, `[H, size]`, which gives `[H, K]`."""
        return values.gather(1, index.expand(len(values), -1))

    def sum_rows(self, values: Tensor) -> Tensor:
        """Sum `values`, `[H, E]`, within each row, which gives `[H, N]`."""
        if len(self.rows) > HIGH_DEGREE * self.shape[0] and values.is_floating_point():
            return self._reduce_segments(values, "sum")
        return values.new_zeros(len(values), self.shape[0]).scatter_add_(
            1, self.rows.expand_as(values), values
        )

    def sum_columns(self, values: Tensor) -> Tensor:
        """Sum `values`, `[H, E]`, within each column, which gives `[H, M]`."""
        sums = values.new_zeros(len(values), self.shape[1])
        return sums.scatter_add_(1, self.columns.expand_as(values), values)

    def cumsum_rows(self, x: Tensor, reverse: bool) -> Tensor:
        """Accumulate `x`, `[E, D]`, within each row, from its last entry if `reverse`."""
        # In float32, differences of prefix sums suffer from catastrophic cancellation.
        prefix_sums = pad(x.T.cumsum(1, dtype=torch.float64), (1, 0))  # [D, E + 1]
        row_limits = self.gather(prefix_sums, self.offsets[int(reverse) :][self.rows])
        sums = row_limits - prefix_sums[:, :-1] if reverse else prefix_sums[:, 1:] - row_limits
        return sums.T.to(x.dtype)

    def max_rows(self, values: Tensor) -> Tensor:
        """Compute the row maxima `[H, N]` of `values`, `[H, E]`, with `-inf` for an empty row."""
        if not len(self.rows):
            return values.new_full((len(values), self.shape[0]), -torch.inf)
        return self._reduce_segments(values, "max")  # The atomic writes of a scatter contend on long rows.

    def compute_additive_scores(
        self, slope: float, row_scores: Tensor, column_scores: Tensor, entry_scores: Tensor | None
    ) -> Tensor:
        """Compute the LeakyReLU `[H, E]` of the sum of terms of shapes `[H, N]`, `[H, M]` and `[H, E]`."""
        scores = self.gather(row_scores, self.rows).add_(self.gather(column_scores, self.columns))
        return leaky_relu_(scores if entry_scores is None else scores.add_(entry_scores), slope)

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalize `exp(scores)`, `[H, E]`, within each row. A row of `-inf` scores gets zeros."""
        limits = torch.finfo(scores.dtype)
        terms = scores.sub(self.gather(self.max_rows(scores).clamp_(min=limits.min), self.rows)).exp_()
        return terms.div_(self.gather(self.sum_rows(terms).clamp_(min=limits.tiny), self.rows))

    def backpropagate_softmax(self, weights: Tensor, grad: Tensor) -> Tensor:
        """Compute the gradient of the scores from the result of `softmax` and its gradient, all `[H, E]`."""
        weighted_grad = weights * grad
        return weighted_grad.addcmul_(weights, self.gather(self.sum_rows(weighted_grad), self.rows), value=-1)

    def matmul(self, values: Tensor, x: Tensor) -> Tensor:
        """Multiply the matrix with `values`, `[H, E]`, by `x`, `[M, H, D]`, which gives `[N, H, D]`."""
        output = x.new_zeros(self.shape[0], *x.shape[1:])
        if len(self.rows):
            src_index, offsets, dst_index = self._get_chunks(len(values))
            sums = sum_weighted_rows(x.flatten(0, 1).contiguous(), src_index, offsets, values.flatten())
            output.flatten(0, 1).index_add_(0, dst_index, sums)
        return output

    def compute_entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        """Compute each entry's inner product, `[H, E]`, of `left`, `[N, H, D]`, and `right`, `[M, H, D]`."""
        if len(self.rows) >= self.shape[0] * self.shape[1]:  # The dense product has no more elements.
            dense_products = (left.transpose(0, 1) @ right.permute(1, 2, 0)).flatten(1)
            return dense_products.index_select(1, self.rows * self.shape[1] + self.columns)
        # cuSPARSE's sampled product does not guarantee support for duplicate entries.
        chunk_size = max(MAX_GATHER_SIZE // left.shape[1:].numel(), 1)
        chunks = zip(self.rows.split(chunk_size), self.columns.split(chunk_size), strict=True)
        products = [left.index_select(0, i).mul_(right.index_select(0, j)).sum(2).T for i, j in chunks]
        return torch.cat(products, 1).contiguous()

    def _reduce_segments(self, values: Tensor, reduction: str) -> Tensor:
        offsets = self._get_offsets(len(values))
        return torch.segment_reduce(values.flatten(), reduction, offsets=offsets, unsafe=True).view(
            len(values), -1
        )

    def _get_offsets(self, head_count: int) -> Tensor:
        """Return the row pointers `[H * N + 1]` into flattened values."""
        if head_count not in self._offsets:
            dtype = torch.int32 if head_count * max(len(self.rows), *self.shape) < 2**31 else torch.int64
            heads = torch.arange(head_count, device=self.rows.device)[:, None]
            offsets = self.offsets[1:].add(heads, alpha=len(self.rows)).flatten()
            self._offsets[head_count] = pad(offsets, (1, 0)).to(dtype)
        return self._offsets[head_count]

    def _get_chunks(self, head_count: int) -> _RowChunks:
        if head_count not in self._chunks:
            row_offsets, device = self._get_offsets(head_count), self.rows.device
            heads = torch.arange(head_count, device=device)[:, None]
            src_index = heads.add(self.columns, alpha=head_count).flatten().to(row_offsets.dtype)
            starts = torch.arange(0, len(src_index), ROW_CHUNK_SIZE, device=device, dtype=row_offsets.dtype)
            offsets = torch.cat([row_offsets, starts]).sort().values
            rows = torch.searchsorted(row_offsets[1:-1], offsets[:-1], right=True)  # in [0, H * N)
            dst_index = rows % self.shape[0] * head_count + rows // self.shape[0]
            self._chunks[head_count] = _RowChunks(src_index, offsets, dst_index)
        return self._chunks[head_count]


def sum_weighted_rows(x: Tensor, index: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Sum `weights[:, None] * x[index]` between consecutive `offsets`, which gives `[num_segments, D]`."""
    # With detached inputs, `embedding_bag` skips the index tensors that only its backward pass needs.
    return embedding_bag(
        index, x.detach(), offsets, mode="sum", per_sample_weights=weights.detach(), include_last_offset=True
    )
