"""Edited node features, which are projected from their parts instead of being materialized.

A view's features usually differ from the input's by a few columns, a few rows or a factor per row. A dense
copy would take longer than the projection, and would lose the sparsity of the input.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hetaug_pl.ops.adjacency import Adjacency
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.ops.dense import linear
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.utils.compat import VERSION_GETTER, get_tensor_version

#: Features with at most this fraction of nonzero elements are projected as a sparse matrix.
MAX_SPARSE_DENSITY = 0.15

#: A function from a weight and a dropout rate to `dropout(x) @ weight`.
Projection = Callable[[Tensor, float], Tensor]

_METADATA_PROPERTIES = "shape", "ndim", "dtype", "device", "layout", "is_cpu", "requires_grad"
_METADATA_FUNCTIONS = {
    *(Tensor.__len__, Tensor.dim, Tensor.size, Tensor.numel, Tensor.is_inference, VERSION_GETTER),
    *(getattr(Tensor, name).__get__ for name in _METADATA_PROPERTIES),
}


class DerivedFeatures(Tensor):
    """A tensor whose values are computed when an operation first reads them.

    Its own storage is one NaN. Every torch function receives `dense_x` instead.

    Attributes:
        compute_values: A function that returns the values as a new tensor.
        project: The projection of these values.
    """

    compute_values: Callable[[], Tensor]
    project: Projection

    @cached_property
    @torch.inference_mode(False)  # Inference tensors have no version counter.
    def dense_x(self) -> Tensor:
        """The values, as an ordinary tensor."""
        return self.compute_values()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _METADATA_FUNCTIONS and "dense_x" not in vars(args[0]):
            return super().__torch_function__(function, types, args, kwargs)
        return cls.__torch_dispatch__(function, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        # Constructors such as `torch.tensor` skip `__torch_function__`, and only arrive here.
        return function(*_materialize(args), **{name: _materialize(x) for name, x in (kwargs or {}).items()})


def _materialize(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_materialize, value))
    return value.dense_x if isinstance(value, DerivedFeatures) else value


def _derive_features(
    x: Tensor, operand: Tensor, channels: int, compute_values: Callable[[], Tensor], project: Projection
) -> Tensor:
    """Return features with `channels` columns that depend on `x` and `operand`."""
    if x.requires_grad or operand.requires_grad:
        return compute_values()
    with torch.inference_mode(False):
        placeholder = torch.full((), torch.nan, dtype=x.dtype, device=x.device).expand(len(x), channels)
        features = placeholder.as_subclass(DerivedFeatures)
    features.compute_values, features.project = compute_values, project
    return features


def append_columns(x: Tensor, extra_x: Tensor) -> Tensor:
    """Concatenate features.

    Args:
        x: The features, `[num_nodes, channels]`.
        extra_x: The features to append, `[num_nodes, extra_channels]`.

    Returns:
        A new tensor, `[num_nodes, channels + extra_channels]`.
    """

    def project_blocks(weight: Tensor, drop_rate: float) -> Tensor:
        x_weight, extra_weight = weight.split([x.shape[1], extra_x.shape[1]])
        return project_features(x, x_weight, drop_rate) + linear(dropout(extra_x, drop_rate), extra_weight)

    def concat_blocks() -> Tensor:
        return torch.cat([x, extra_x.to(x.dtype)], dim=1)

    return _derive_features(x, extra_x, x.shape[1] + extra_x.shape[1], concat_blocks, project_blocks)


def scale_rows(x: Tensor, factors: Tensor) -> Tensor:
    """Scale each row.

    Args:
        x: The features, `[num_nodes, channels]`.
        factors: One multiplier per row, `[num_nodes]`.

    Returns:
        A new tensor, `[num_nodes, channels]`.
    """

    def project_rows(weight: Tensor, drop_rate: float) -> Tensor:
        return project_features(x, weight, drop_rate) * factors[:, None]

    return _derive_features(x, factors, x.shape[1], lambda: x * factors[:, None].to(x.dtype), project_rows)


def replace_rows(x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Replace some rows.

    Args:
        x: The features, `[num_nodes, channels]`.
        rows: Distinct row indices, `[num_rows]`.
        values: The new rows, `[num_rows, channels]`.

    Returns:
        A new tensor, `[num_nodes, channels]`.
    """

    def project_rows(weight: Tensor, drop_rate: float) -> Tensor:
        projected_x = project_features(x, weight, drop_rate)
        return projected_x.index_copy(0, rows, (dropout(values, drop_rate) @ weight).to(projected_x.dtype))

    return _derive_features(x, values, x.shape[1], lambda: x.index_copy(0, rows, values), project_rows)


def project_features(x: Tensor, weight: Tensor, drop_rate: float = 0) -> Tensor:
    """Compute `dropout(x) @ weight`, with a sparse product if `x` is mostly zero.

    Args:
        x: The features, `[num_nodes, in_channels]`.
        weight: The projection matrix, `[in_channels, out_channels]`.
        drop_rate: The dropout rate of `x`.

    Returns:
        The projected features, `[num_nodes, out_channels]`.
    """
    if isinstance(x, DerivedFeatures) and not get_tensor_version(x) and not x.requires_grad:
        return x.project(weight, drop_rate)
    if not x.requires_grad and (sparse_x := _to_sparse(x)) is not None:
        return sparse_x.aggregate(dropout(sparse_x.values(x.dtype), drop_rate), weight)
    return linear(dropout(x, drop_rate), weight)


@PerTensorCache
def _to_sparse(x: Tensor) -> Adjacency | None:
    """Convert `x` to a sparse matrix, or return `None` if its density exceeds `MAX_SPARSE_DENSITY`."""
    if x.count_nonzero() > MAX_SPARSE_DENSITY * x.numel():
        return None
    rows, columns = x.nonzero().T.contiguous()
    return Adjacency(rows, columns, (x.shape[0], x.shape[1]), x[rows, columns])
