"""The deferred import of the package's public names."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector inside the block, and restore its previous state after it.

    Importing torch and Lightning creates many long-lived objects, which each full collection traverses.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@pause_garbage_collection()
def import_exports() -> None:
    """Import `hetaug_pl.exports`, and bind its public names and its `__all__` in `hetaug_pl`."""
    exports, namespace = vars(import_module("hetaug_pl.exports")), vars(sys.modules["hetaug_pl"])
    if "__all__" in exports and "__all__" not in namespace:  # `exports` lacks it during its own import
        namespace.update({name: exports[name] for name in (*exports["__all__"], "__all__")})
