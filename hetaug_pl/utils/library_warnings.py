"""Suppressing the warnings and log messages of libraries that users cannot act on."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

JIT_WARNING = "`torch.jit.script` is (deprecated|not supported)"  # PyG calls it when it is imported
IGNORED_WARNINGS = (
    JIT_WARNING,
    r".*isinstance\(treespec, LeafSpec\)",  # Lightning's use of torch
    r".*deprecated in v4\.|.*only one JsonargparseDeprecationWarning",  # Lightning's use of jsonargparse
    r"Be aware that when using `ckpt_path`",  # evaluation does not need the training callbacks
    r"LightningCLI's args parameter",
    r"GPU available but not used",  # emitted only if the user selected the CPU
    r"The `srun` command is available",  # a single task launches its own ranks
)
LOG_LEVELS = {
    "lightning.pytorch": logging.WARNING,
    "lightning.fabric": logging.WARNING,
    # These log only output that the user requested, such as a profiler's report or a model summary.
    "lightning.pytorch.callbacks": logging.INFO,
    "lightning.pytorch.profilers": logging.INFO,
}


@contextmanager
def suppress_library_warnings() -> Iterator[None]:
    """Ignore `IGNORED_WARNINGS` and apply `LOG_LEVELS` inside the block."""
    with ExitStack() as stack, warnings.catch_warnings():
        for logger in map(logging.getLogger, LOG_LEVELS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(LOG_LEVELS[logger.name])
        for pattern in IGNORED_WARNINGS:
            warnings.filterwarnings("ignore", f"(?s){pattern}")
        yield


@contextmanager
def suppress_import_warnings() -> Iterator[None]:
    """Ignore `JIT_WARNING` in the block. `catch_warnings` would discard the filters that libraries add."""
    warnings.filterwarnings("ignore", JIT_WARNING)
    added_filter = warnings.filters[0]
    try:
        yield
    finally:
        warnings.filters.remove(added_filter)  # type: ignore[attr-defined]
