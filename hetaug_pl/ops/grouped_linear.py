"""Linear maps of several inputs, whose results are concatenated along the rows.

Shapes: G outputs, C input channels, D channels per output.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from hetaug_pl.ops.dense import IS_MKL_SLOW, linear


def apply_grouped_linear(
    inputs: Sequence[Tensor], maps: Iterable[tuple[Tensor, Tensor]], output_count: int = 1
) -> Sequence[Tensor]:
    """Compute `x @ weight + bias` for each input, concatenate the rows, and split the columns evenly.

    Args:
        inputs: A tensor of shape `[num_rows, C]` per map. The same tensor may occur several times.
        maps: The weight `[C, G * D]` and the bias `[G * D]` of each map.
        output_count: The number of outputs, G.

    Returns:
        G tensors of shape `[total_rows, D]`.
    """
    weights, biases = zip(*maps, strict=True)
    if len(inputs) > 1 and inputs[0].is_cpu and not IS_MKL_SLOW and not torch.is_autocast_enabled("cpu"):
        weight, bias = (torch.stack(x).unflatten(-1, (output_count, -1)) for x in (weights, biases))
        return _GroupedLinear.apply(weight, bias, *inputs)
    outputs = list(map(linear, inputs, weights, biases, strict=True))
    output = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
    return output.chunk(output_count, dim=1) if output_count > 1 else [output]


class _GroupedLinear(torch.autograd.Function):
    """Writes each product into its rows of the result, and accumulates the gradients of an input in place."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(weight, *inputs)
        ctx.row_counts = [len(x) for x in inputs]
        ctx.first_positions = [[id(y) for y in inputs].index(id(x)) for x in inputs]
        outputs = tuple(weight.new_empty(sum(ctx.row_counts), bias.shape[2]) for _ in range(bias.shape[1]))
        for group, output in enumerate(outputs):
            for position, (x, rows) in enumerate(zip(inputs, output.split(ctx.row_counts), strict=True)):
                torch.addmm(bias[position, group], x, weight[position, :, group], out=rows)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        weight, *inputs = ctx.saved_tensors
        grad_weight, grad_bias = torch.empty_like(weight), torch.empty_like(weight[:, 0])
        grad_inputs: dict[int, Tensor] = {}
        for group, grad in enumerate(grads):
            for position, (x, rows) in enumerate(zip(inputs, grad.split(ctx.row_counts), strict=True)):
                grad_weight[position, :, group], grad_bias[position, group] = x.T @ rows, rows.sum(0)
                if (first_position := ctx.first_positions[position]) in grad_inputs:
                    grad_inputs[first_position].addmm_(rows, weight[position, :, group].T)
                else:
                    grad_inputs[first_position] = rows @ weight[position, :, group].T
        return grad_weight, grad_bias, *map(grad_inputs.get, range(len(inputs)))
