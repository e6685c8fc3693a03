"""A cache for index structures, keyed by the identity of the tensors that they are built from."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from hetaug_pl.utils.compat import get_tensor_version


class PerTensorCache[**Arguments, Result]:
    """A decorator that caches a result until one of its tensor arguments is freed or modified in place.

    A view of a graph shares the tensors that an augmenter did not replace, so only the structures of the
    replaced tensors are rebuilt. A call with a tensor that requires a gradient is not cached.

    Args:
        function: A function of hashable values and tensors, which may be nested in tuples. Its result must
            not reference a tensor argument, or neither is ever freed.
    """

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        # Tensors that are created in inference mode cannot be used in a later training step.
        self.function = torch.inference_mode(False)(function)
        self.entries: dict[Hashable, tuple[list[int], Result, list[weakref.ref]]] = {}
        functools.update_wrapper(self, function)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        """Return the cached result for these arguments, and compute it on a cache miss."""
        tensors: list[Tensor] = []
        key = _make_key((args, tuple(kwargs.items())), tensors)
        if any(tensor.requires_grad for tensor in tensors):
            return self.function(*args, **kwargs)
        versions = list(map(get_tensor_version, tensors))
        if key not in self.entries or self.entries[key][0] != versions:
            weak_refs = [weakref.ref(tensor, lambda _: self.entries.pop(key, None)) for tensor in tensors]
            self.entries[key] = (versions, self.function(*args, **kwargs), weak_refs)
        return self.entries[key][1]


def _make_key(value: Any, tensors: list[Tensor]) -> Hashable:
    """Replace each tensor in `value` with its `id`, and append the tensor to `tensors`."""
    if isinstance(value, tuple):
        return tuple([item if isinstance(item, str) else _make_key(item, tensors) for item in value])
    if isinstance(value, Tensor):
        tensors.append(value)
        return ("tensor", id(value))
    return value
