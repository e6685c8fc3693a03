"""The autograd functions of `Adjacency`, which check their operands and call its kernels.

Shapes: N rows, M columns, E entries, H heads, D channels.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from hetaug_pl.ops.adjacency import Adjacency


def _check_shape(tensor: Tensor, *expected_shape: int) -> None:
    """Reject an operand of another shape, which a compiled kernel would read out of bounds."""
    if tensor.shape != expected_shape:
        raise ValueError(f"Expected a tensor of shape {list(expected_shape)}; got {list(tensor.shape)}.")


class Gather(torch.autograd.Function):
    """The value of each entry's row (`dim` 0) or column (`dim` 1)."""

    @staticmethod
    def forward(ctx: Any, matrix: Adjacency, values: Tensor, dim: int) -> Tensor:
        _check_shape(values, len(values), matrix.shape[dim])
        ctx.matrix, ctx.dim, kernels = matrix, dim, matrix.kernels
        return kernels.gather(values, kernels.columns if dim else kernels.rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, Sum.apply(ctx.matrix, grad, ctx.dim), None


class Sum(torch.autograd.Function):
    """The sum over the entries of each row (`dim` 0) or column (`dim` 1)."""

    @staticmethod
    def forward(ctx: Any, matrix: Adjacency, values: Tensor, dim: int) -> Tensor:
        _check_shape(values, len(values), len(matrix.rows))
        ctx.matrix, ctx.dim = matrix, dim
        return matrix.kernels.sum_columns(values) if dim else matrix.kernels.sum_rows(values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, Gather.apply(ctx.matrix, grad, ctx.dim), None


class CumulativeSum(torch.autograd.Function):
    """A scan within each row, whose gradient is the scan in the opposite direction."""

    @staticmethod
    def forward(ctx: Any, matrix: Adjacency, x: Tensor, reverse: bool) -> Tensor:
        _check_shape(x, len(matrix.rows), x.shape[1])
        ctx.matrix, ctx.reverse = matrix, reverse
        return matrix.kernels.cumsum_rows(x, reverse)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, ctx.matrix.kernels.cumsum_rows(grad, not ctx.reverse), None


class AdditiveScores(torch.autograd.Function):
    """The LeakyReLU of the sum of a row term, a column term and an optional entry term."""

    @staticmethod
    def forward(ctx: Any, matrix: Adjacency, slope: float, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
        for term, size in zip((a, b, c), (*matrix.shape, len(matrix.rows)), strict=True):
            if term is not None:
                _check_shape(term, len(a), size)
        ctx.kernels, ctx.slope, ctx.has_entry_term = matrix.kernels, slope, c is not None
        ctx.save_for_backward(scores := matrix.kernels.compute_additive_scores(slope, a, b, c))
        return scores

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = torch.ops.aten.leaky_relu_backward(grad, *ctx.saved_tensors, ctx.slope, True)
        grad_c = grad if ctx.has_entry_term else None
        return None, None, ctx.kernels.sum_rows(grad), ctx.kernels.sum_columns(grad), grad_c


class Softmax(torch.autograd.Function):
    """A row-wise softmax that saves one `[H, E]` tensor for the backward pass, where autograd saves three."""

    @staticmethod
    def forward(ctx: Any, matrix: Adjacency, scores: Tensor) -> Tensor:
        _check_shape(scores, len(scores), len(matrix.rows))
        ctx.matrix = matrix
        ctx.save_for_backward(weights := matrix.kernels.softmax(scores))
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix.kernels.backpropagate_softmax(*ctx.saved_tensors, grad)


class Aggregate(torch.autograd.Function):
    """A sparse-dense matrix product.

    The backward pass of `torch.sparse` allocates a dense `[N, M]` matrix, and that of `embedding_bag`
    sorts the indices on every call. This one does neither.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Adjacency, values: Tensor, x: Tensor) -> Tensor:
        _check_shape(values, x.shape[1], len(matrix.rows))
        _check_shape(x, matrix.shape[1], *x.shape[1:])
        ctx.matrix = matrix
        ctx.save_for_backward(values, x)
        return matrix.kernels.matmul(values, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        values, x = ctx.saved_tensors
        grad_values = ctx.matrix.kernels.compute_entry_products(grad, x) if ctx.needs_input_grad[1] else None
        grad_x = _multiply_transposed(ctx.matrix, values, grad) if ctx.needs_input_grad[2] else None
        return None, grad_values, grad_x


class Dot(torch.autograd.Function):
    """Per-entry inner products that save no `[E, H, D]` tensor for the backward pass."""

    @staticmethod
    def forward(ctx: Any, matrix: Adjacency, left: Tensor, right: Tensor) -> Tensor:
        for features, node_count in zip((left, right), matrix.shape, strict=True):
            _check_shape(features, node_count, *left.shape[1:])
        ctx.matrix = matrix
        ctx.save_for_backward(left, right)
        with torch.autocast(left.device.type, enabled=False):
            return matrix.kernels.compute_entry_products(left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        left, right = ctx.saved_tensors
        return None, ctx.matrix.kernels.matmul(grad, right), _multiply_transposed(ctx.matrix, grad, left)


def _multiply_transposed(matrix: Adjacency, values: Tensor, x: Tensor) -> Tensor:
    transpose, order = matrix.transposed
    return transpose.kernels.matmul(matrix.kernels.gather(values, order), x)
