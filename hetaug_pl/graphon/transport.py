"""Entropic optimal transport between N nodes and K blocks."""

import torch
from torch import Tensor

#: Lower bound of the log kernel, relative to the row and column maxima. It prevents denormal numbers.
MIN_LOG_KERNEL, MIN_FLOAT64_LOG_KERNEL = -64, -640
#: While the ratio between scaling factors is below this, the clamped entries do not affect the result.
MAX_SCALING_RATIO = 1e20
#: Smaller entries become zero. The product of two of them would be denormal, which is slow on a CPU.
MIN_COUPLING = 1e-18


def run_sinkhorn(log_kernel: Tensor, mass: Tensor, block_mass: Tensor, iteration_count: int) -> Tensor:
    """Run Sinkhorn iterations, starting from uniform scaling factors.

    This takes a fifth of POT's time: float32 suffices once each row and column of the kernel is normalized
    to a maximum of one. If the scaling factors exceed `MAX_SCALING_RATIO`, it starts again in float64.

    Args:
        log_kernel: The logarithm of the Gibbs kernel, `[N, K]`. It is overwritten.
        mass: The node marginal, `[N]`.
        block_mass: The block marginal, `[K]`.
        iteration_count: Number of iterations.

    Returns:
        The coupling, `[N, K]`.
    """
    log_kernel -= log_kernel.amax(1, keepdim=True)
    coupling, scaling_ratio = _scale_kernel(log_kernel, MIN_LOG_KERNEL, mass, block_mass, iteration_count)
    if not scaling_ratio < MAX_SCALING_RATIO:
        arguments = log_kernel.double(), MIN_FLOAT64_LOG_KERNEL, mass.double(), block_mass.double()
        coupling = _scale_kernel(*arguments, iteration_count)[0].to(mass.dtype)
    return torch.threshold_(coupling, MIN_COUPLING, 0)


def _scale_kernel(
    log_kernel: Tensor, lower_bound: float, mass: Tensor, block_mass: Tensor, iteration_count: int
) -> tuple[Tensor, Tensor]:
    """Return the coupling, and the maximum ratio between two scaling factors of the blocks."""
    column_max = log_kernel.amax(0)
    kernel = log_kernel.sub(column_max).clamp_(min=lower_bound).exp_()
    block_scaling, history = column_max.exp(), []
    for _ in range(iteration_count):
        node_scaling = mass / kernel.mv(block_scaling)
        history.append(block_scaling := block_mass / kernel.T.mv(node_scaling))
    scalings = torch.stack(history)
    return kernel.mul_(node_scaling[:, None]).mul_(block_scaling), (scalings.amax(1) / scalings.amin(1)).max()
