"""Data augmentation for heterogeneous graph neural networks, on PyTorch Lightning."""

import typing as _typing
from importlib.metadata import version as _get_version

from hetaug_pl.utils.imports import import_exports as _import_exports

__version__ = _get_version("hetaug_pl")

if _typing.TYPE_CHECKING:
    from hetaug_pl.exports import *  # noqa: F403
else:  # the exports are lazy, so that `hetaug --help` does not import torch

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            _import_exports()
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _import_exports()
        return list(globals())
