"""Indexing, normalization and dtype helpers for dense tensors."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from hetaug_pl.ops.cache import PerTensorCache


class Subset(NamedTuple):
    """Some of the indices of a tensor dimension.

    Attributes:
        ids: The sorted, distinct indices, `[subset_size]`.
        size: The size of the full dimension.
    """

    ids: Tensor
    size: int


def select_subset(x: Tensor, subset: Subset | None) -> Tensor:
    """Select rows of `x`.

    Args:
        x: The tensor to index, `[size, ...]`.
        subset: The rows, or `None` for all.

    Returns:
        A tensor of shape `[subset_size, ...]`, which is `x` itself if all rows are selected.
    """
    return x if subset is None or len(subset.ids) == subset.size else x.index_select(0, subset.ids)


def gather_last_dim(values: Tensor, index: Tensor) -> Tensor:
    """Compute `values[..., index]`, with a backward pass that is fast and reproducible.

    Args:
        values: The tensor to index, `[..., N]`.
        index: Indices into the last dimension, `[K]`.

    Returns:
        A tensor of shape `[..., K]`.
    """
    return values.gather(-1, index.expand(*values.shape[:-1], -1))


def compute_safe_reciprocal(totals: Tensor) -> Tensor:
    """Compute `1 / totals` without dividing by zero.

    Args:
        totals: Normalization sums, of any shape.

    Returns:
        The reciprocals, with 1 where `totals` is 0, since an empty sum has no terms to normalize.
    """
    return totals.masked_fill(totals == 0, 1).reciprocal()


def enumerate_groups(group_sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Enumerate the items of consecutive groups.

    Args:
        group_sizes: The number of items in each group, `[num_groups]`.

    Returns:
        The group index of each item and its rank within the group, both `[group_sizes.sum()]`.
        The sizes `[2, 1]` give `[0, 0, 1]` and `[0, 1, 0]`.
    """
    groups, starts = torch.repeat_interleave(group_sizes), group_sizes.cumsum(0) - group_sizes
    return groups, torch.arange(len(groups), device=group_sizes.device) - gather_last_dim(starts, groups)


def promote_to_float32(x: Tensor) -> Tensor:
    """Cast to at least float32: long sums are inaccurate in 16 bits, and the sparse CPU kernels reject them.

    Args:
        x: A tensor of any dtype.

    Returns:
        `x` itself if it is float32 or float64, and otherwise a float32 copy.
    """
    return x.to(torch.promote_types(x.dtype, torch.float32))


@PerTensorCache
def find_nonzero(mask: Tensor, limit: int | None = None) -> Tensor:
    """Find the indices of a mask. They are cached, since finding them synchronizes a GPU with the host.

    Args:
        mask: The mask, `[size]`.
        limit: The number of leading elements to search, or `None` for all.

    Returns:
        The sorted indices of the nonzero elements, `[num_nonzero]`.
    """
    return mask[:limit].nonzero()[:, 0]


def concat_subsets(subsets: Sequence[Subset]) -> Subset | None:
    """Join the subsets of several tensors.

    Args:
        subsets: One subset per tensor.

    Returns:
        The subset of the concatenated tensors, or `None` if `subsets` is empty.
    """
    *starts, size = accumulate((subset.size for subset in subsets), initial=0)
    ids = [subset.ids + start for subset, start in zip(subsets, starts, strict=True)]
    return Subset(torch.cat(ids), size) if ids else None
