"""Checks for errors in an augmenter's hooks that would otherwise silently produce incorrect metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.core.component import Component
from hetaug_pl.utils import compat
from hetaug_pl.utils.errors import InputError


@contextmanager
def forbid_inplace_writes(graph: HeteroData, hook_name: str) -> Iterator[None]:
    """Check that the block modifies no tensor of `graph` in place, which would affect later steps and runs.

    Args:
        graph: The graph whose node and edge tensors are checked.
        hook_name: The name of the code in the block, for the error message.

    Raises:
        InputError: If the version counter of a tensor has changed when the block exits.
    """
    versions = [
        (key, name, value, compat.get_tensor_version(value))
        for key, store in (*graph.node_items(), *graph.edge_items())
        for name, value in store.items()
        if isinstance(value, Tensor)
    ]
    yield
    for key, name, value, version in versions:
        if compat.get_tensor_version(value) != version:
            raise InputError(
                f"{hook_name} wrote into graph[{key!r}].{name} in place, but all steps share that tensor. "
                "Clone it, or rebind the attribute: `x = x * mask` instead of `x *= mask`."
            )


@contextmanager
def forbid_unregistered_state(augmenter: nn.Module) -> Iterator[None]:
    """Check that the block sets only attributes that the checkpoint of `augmenter` stores.

    Args:
        augmenter: The augmenter. Nested augmenters are checked too.

    Raises:
        InputError: If it sets a public attribute that is not a parameter, a buffer or listed in `remembered`.
    """
    snapshots = {m: _get_unregistered_state(m) for m in augmenter.modules() if isinstance(m, Component)}
    yield
    for module, snapshot in snapshots.items():
        for name, value in _get_unregistered_state(module).items():
            if name not in snapshot or snapshot[name] is not value:
                raise InputError(
                    f"{type(module).__name__}.learn set self.{name}, which checkpoints do not store. "
                    "Register a torch.nn.Buffer in `create`, or list a serializable value in `remembered`."
                )


def _get_unregistered_state(module: Component) -> dict[str, Any]:
    return {k: v for k, v in vars(module).items() if k[0] != "_" and k not in module.remembered}
