"""Sorting along the last dimension.

On a CPU these functions use NumPy's vectorized sort, which is up to ten times as fast as `torch.sort`.
"""

import torch
from torch import Tensor


def argsort_keys(keys: Tensor) -> Tensor:
    """Return the indices that sort `keys` in ascending order. The sort is stable for integers only.

    Args:
        keys: Floats or non-negative integers, `[..., num_keys]`.

    Returns:
        A permutation along the last dimension, `[..., num_keys]`.
    """
    if not keys.is_cpu or not keys.numel():
        return keys.argsort(stable=not keys.is_floating_point())
    if keys.is_floating_point():
        return torch.from_numpy(keys.detach().numpy().argsort())
    # Only NumPy's unstable sort is vectorized, so the index of each key is packed into its low bits.
    index_bits = keys.shape[-1].bit_length()
    if int(keys.max()).bit_length() + index_bits > 63:
        return keys.argsort(stable=True)
    packed_keys = torch.arange(keys.shape[-1]).add(keys, alpha=2**index_bits)
    packed_keys.numpy().sort()
    return packed_keys.bitwise_and_(2**index_bits - 1)


def invert_permutation(order: Tensor) -> Tensor:
    """Compute the inverse of a permutation.

    Args:
        order: A permutation along the last dimension, `[..., num_items]`.

    Returns:
        The index of each item in `order`, `[..., num_items]`.
    """
    indices = torch.arange(order.shape[-1], device=order.device)
    return torch.empty_like(order).scatter_(-1, order, indices.expand_as(order))


def find_run_starts(sorted_keys: Tensor) -> Tensor:
    """Find the first key of each run of equal keys.

    Args:
        sorted_keys: Non-negative keys, `[..., num_keys]`, sorted along the last dimension.

    Returns:
        A mask of the same shape that is `True` where a key differs from the preceding one.
    """
    return sorted_keys.diff(prepend=torch.full_like(sorted_keys[..., :1], -1)) != 0


def find_unique(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `keys.unique(return_inverse=True)`.

    Args:
        keys: Floats or non-negative integers, `[num_keys]`.

    Returns:
        The sorted unique keys, `[num_unique]`, and the index of each key among them, `[num_keys]`.
    """
    order = argsort_keys(keys)
    unique_keys, inverse_index = keys.index_select(0, order).unique_consecutive(return_inverse=True)
    return unique_keys, torch.empty_like(order).scatter_(0, order, inverse_index)
