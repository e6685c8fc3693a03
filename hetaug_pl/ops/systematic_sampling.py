"""Systematic sampling of a bounded number of items per group, in time linear in the sample size."""

from bisect import bisect_right

import torch
from torch import Tensor

from hetaug_pl.ops.tensors import enumerate_groups, gather_last_dim


def sample_ranks(group_sizes: Tensor, cap: int, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Sample evenly spaced items of each group, without replacement.

    With uniformly distributed `offsets`, all items of a group have the same inclusion probability.

    Args:
        group_sizes: The number of items in each group, `[num_groups]`.
        cap: The maximum sample size per group.
        offsets: The start offset of each group, `[num_groups]`, as a fraction in [0, 1) of the spacing.

    Returns:
        The group index of each sampled item and its rank within the group, both `[num_samples]`.
    """
    sample_sizes, starts = group_sizes.clamp(max=cap), (offsets * group_sizes).long()
    groups, steps = enumerate_groups(sample_sizes)
    numerators = steps * gather_last_dim(group_sizes, groups) + gather_last_dim(starts, groups)
    return groups, numerators // gather_last_dim(sample_sizes, groups)


def make_fixed_offsets(reference: Tensor) -> Tensor:
    """Generate pseudorandom offsets for `sample_ranks` that are identical on every call and device.

    Args:
        reference: A tensor with the length and the device of the result.

    Returns:
        Float64 values in [0, 1), `[len(reference)]`.
    """
    generator = torch.Generator().manual_seed(0)
    return torch.rand(len(reference), generator=generator, dtype=torch.float64).to(reference.device)


def get_node_offsets(node_ids: Tensor) -> Tensor:
    """Return the offset that `make_fixed_offsets` assigns to each node in the training graph.

    Args:
        node_ids: The index of each node in the training graph, `[num_nodes]`. A new node has -1, and gets
            the offset for its index in `node_ids`.

    Returns:
        Float64 values in [0, 1), `[num_nodes]`.
    """
    indices = node_ids.where(node_ids >= 0, torch.arange(len(node_ids), device=node_ids.device))
    return make_fixed_offsets(indices.new_empty(int(indices.max()) + 1))[indices]


def find_max_cap(sizes: Tensor, budget: int, costs: Tensor | int = 1) -> int:
    """Find the largest sample size per group whose total cost is within `budget`, by binary search.

    Args:
        sizes: The number of items in each group, `[num_groups]`.
        budget: The maximum total cost.
        costs: The cost of one item, per group (`[num_groups]`) or for all groups.

    Returns:
        A `cap` for `sample_ranks`, between 0 and `sizes.max()`.
    """
    caps = range(1, int(sizes.max()) + 1 if len(sizes) else 1)
    return bisect_right(caps, budget, key=lambda cap: int((sizes.clamp(max=cap) * costs).sum()))
