"""Utilities for label tensors.

Class labels are indices `[num_nodes]`, or zeros and ones `[num_nodes, num_classes]`. An unlabeled node has
-1 in every column, or NaN if the labels are floating-point.
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor


def count_classes(labels: Tensor) -> int:
    """Return the number of classes that `labels` requires."""
    return labels.shape[1] if labels.dim() == 2 else int(labels.max()) + 1


def is_labeled(labels: Tensor) -> Tensor:
    """Return the mask `[num_nodes]` of the labeled nodes."""
    column = labels[:, 0] if labels.dim() == 2 else labels
    return ~column.isnan() if labels.is_floating_point() else column >= 0


def to_sparse_multi_hot(labels: Tensor, class_count: int) -> csr_array:
    """Return a matrix `[num_nodes, class_count]` with a one for each known class of a node."""
    rows, *columns = (labels > 0 if labels.dim() == 2 else labels >= 0).nonzero().T.cpu().numpy()
    columns = columns or [labels.cpu().numpy()[rows]]
    return csr_array((np.ones(len(rows)), (rows, *columns)), shape=(len(labels), class_count))


def count_class_members(labels: Tensor, class_count: int) -> Tensor:
    """Return the number of nodes in each class, `[class_count]`."""
    return torch.from_numpy(to_sparse_multi_hot(labels, class_count).sum(0)).long()


def find_rarest_class(labels: Tensor) -> Tensor:
    """Return one class per node, `[num_nodes]`, for stratification and plots.

    A multi-label node gets its least frequent class, or `num_classes` if it has none. Floating-point labels
    form one class. An unlabeled node gets -1.
    """
    if labels.is_floating_point():
        return is_labeled(labels).long() - 1
    if labels.dim() == 1:
        return labels
    is_member = labels > 0
    rarest_class = torch.where(is_member, is_member.sum(0), len(labels) + 1).argmin(1)
    return rarest_class.where(is_member.any(1), labels.shape[1]).where(is_labeled(labels), -1)


def compute_label_priors(labels: Tensor) -> tuple[float, ...]:
    """Return each class's frequency in multi-label `labels`, smoothed to lie in (0, 1)."""
    return tuple((((labels > 0).sum(0) + 0.5) / (len(labels) + 1)).tolist())
