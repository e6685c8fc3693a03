"""Dense operations that are faster on a CPU than their `torch.nn.functional` equivalents."""

from collections.abc import Sequence
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor, nn
from torch.nn import functional

#: Torch calls MKL for matrix products and `tanh`, and MKL selects its fastest code only on Intel CPUs.
IS_MKL_SLOW = get_host_cpu_name().startswith("znver")
#: With fewer multiplications or fewer output channels, the overhead of oneDNN exceeds its speedup.
MIN_ONEDNN_MULTIPLICATIONS, MIN_ONEDNN_CHANNELS = 2**22, 16


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `x @ weight + bias`.

    Args:
        x: The input, `[num_rows, in_channels]`.
        weight: The weight, `[in_channels, out_channels]`, which is the transpose of torch's layout.
        bias: The bias, `[out_channels]`, or `None`.

    Returns:
        A tensor of shape `[num_rows, out_channels]`.
    """
    row_count, (in_channels, out_channels) = len(x), weight.shape
    is_small_op = out_channels < MIN_ONEDNN_CHANNELS or x.numel() * out_channels < MIN_ONEDNN_MULTIPLICATIONS
    uses_onednn = IS_MKL_SLOW and x.is_cpu and torch.backends.mkldnn.enabled and x.dtype == torch.float32
    if is_small_op or not uses_onednn:
        return functional.linear(x, weight.T, bias)
    # Torch dispatches convolutions to oneDNN, which is twice as fast as MKL on AMD CPUs.
    # The dilation has no effect on a 1x1 kernel, but prevents the fallback to MKL on a single thread.
    image = x.reshape(1, row_count, 1, in_channels).permute(0, 3, 1, 2)
    kernel = weight.T.reshape(out_channels, 1, 1, in_channels).permute(0, 3, 1, 2)
    output = functional.conv2d(image, kernel, bias, dilation=2)
    return output.permute(0, 2, 3, 1).reshape(row_count, out_channels)


class Linear(nn.Linear):
    """An `nn.Linear` for two-dimensional inputs that calls `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` from `[num_rows, in_features]` to `[num_rows, out_features]`."""
        return linear(x, self.weight.T, self.bias)


def elu(x: Tensor) -> Tensor:
    """Compute the exponential linear unit of each element.

    Args:
        x: The input, of any shape.

    Returns:
        A tensor of the same shape.
    """
    return _ELU.apply(x) if x.is_cpu and x.dtype == torch.float32 else functional.elu(x)


class _ELU(torch.autograd.Function):
    """The ELU through `exp`, which is twice as fast as the `expm1` that torch uses."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = x.clamp(max=0).exp_().sub_(1)
        ctx.save_for_backward(torch.maximum(x, y, out=y))
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(grad, 1, 1, 1, True, *ctx.saved_tensors)


def tanh(x: Tensor) -> Tensor:
    """Compute the hyperbolic tangent of each element.

    Args:
        x: The input, of any shape.

    Returns:
        A tensor of the same shape.
    """
    return _Tanh.apply(x) if IS_MKL_SLOW and x.is_cpu and x.dtype == torch.float32 else x.tanh()


class _Tanh(torch.autograd.Function):
    """The hyperbolic tangent as `2 * sigmoid(2 * x) - 1`, four times as fast as MKL's on AMD CPUs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(y := x.mul(2).sigmoid_().mul_(2).sub_(1))
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(grad, *ctx.saved_tensors)


def compute_weighted_sum(weights: Tensor, tensors: Sequence[Tensor]) -> Tensor:
    """Compute `sum(weight * tensor)` without stacking the tensors.

    Args:
        weights: One scalar per tensor, `[num_tensors]`.
        tensors: Tensors of equal shape.

    Returns:
        A tensor of that shape.
    """
    return _WeightedSum.apply(weights, *tensors)


class _WeightedSum(torch.autograd.Function):
    """Accumulates in place, and computes the gradient of a weight without an intermediate tensor."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(weights, *tensors)
        total = tensors[0] * weights[0]
        for weight, x in zip(weights[1:], tensors[1:], strict=True):
            total.addcmul_(x, weight)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        weights, *tensors = ctx.saved_tensors
        products = [torch.dot(grad.flatten(), x.flatten().to(grad.dtype)) for x in tensors]
        return torch.stack(products), *(grad * weight for weight in weights)
