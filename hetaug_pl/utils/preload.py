"""Import PyG and Lightning without their warnings, and with the garbage collector paused.

A module that imports PyG, or its subpackage, imports this module first.
"""

from hetaug_pl.utils.imports import pause_garbage_collection
from hetaug_pl.utils.library_warnings import suppress_import_warnings

with pause_garbage_collection(), suppress_import_warnings():
    import lightning  # noqa: F401
    import torch_geometric  # noqa: F401
