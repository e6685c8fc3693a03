"""Dropout, which takes one pass on a CPU and gives a subset of a tensor the mask of the whole."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn import functional

from hetaug_pl.ops.jit import jit_kernel
from hetaug_pl.ops.tensors import Subset, promote_to_float32

#: On a CPU, a dropout rate is rounded to a multiple of `1 / DROPOUT_RESOLUTION`.
DROPOUT_RESOLUTION = 2**16


def dropout(x: Tensor, rate: float, subset: Subset | None = None, dim: int = 0) -> Tensor:
    """Set random elements of `x` to zero, and scale the others by `1 / (1 - rate)`.

    Args:
        x: The input, of any shape.
        rate: The probability of dropping an element. Pass 0 in evaluation mode.
        subset: The indices of `x` in a larger tensor. On a CPU, `x` then gets the mask of that tensor.
        dim: The dimension that `subset` indexes.

    Returns:
        A tensor of the same shape, or `x` itself if `rate` is 0.
    """
    if rate == 0 or not x.is_cpu:
        return functional.dropout(x, rate) if rate else x
    if (threshold := round(rate * DROPOUT_RESOLUTION)) == DROPOUT_RESOLUTION:
        return x * 0
    shape = x.shape if subset is None else torch.Size([*x.shape[:dim], subset.size, *x.shape[dim + 1 :]])
    # NumPy generates raw bits five times as fast as `torch.rand` generates floats. Torch provides the seed.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(shape.numel() // 4 + 1).view(np.int16)
    samples = bits[: shape.numel()].reshape(shape)
    if subset is not None:
        samples = samples.take(subset.ids.numpy(), dim)
    scale = DROPOUT_RESOLUTION / (DROPOUT_RESOLUTION - threshold)
    return _Dropout.apply(x, torch.from_numpy(samples.ravel()), threshold - DROPOUT_RESOLUTION // 2, scale)


class _Dropout(torch.autograd.Function):
    """`x * (samples >= threshold) * scale` in one pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, samples: Tensor, threshold: int, scale: float) -> Tensor:
        ctx.arguments = samples, threshold, scale
        values = promote_to_float32(x).contiguous()
        _mask_values(values.view(-1), *ctx.arguments, (output := torch.empty_like(values)).view(-1))
        return output.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _Dropout.apply(grad, *ctx.arguments), None, None, None


@jit_kernel
def _mask_values(
    x: np.ndarray, samples: np.ndarray, threshold: int, scale: float, output: np.ndarray
) -> None:
    factor, zero, min_sample = x.dtype.type(scale), x.dtype.type(0), np.int16(threshold)
    for index in prange(len(x)):
        output[index] = x[index] * (factor if samples[index] >= min_sample else zero)
