"""Allocator settings that reuse freed memory and limit heap fragmentation."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

#: glibc's parameter constants for mallopt(3).
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4
NO_TRIM_OPTIONS = {MMAP_MAX: 0, TRIM_THRESHOLD: -1}
#: The limits of glibc's dynamic thresholds in a process with large tensors. Any mallopt call freezes them.
DEFAULT_OPTIONS = {MMAP_MAX: 2**16, MMAP_THRESHOLD: 2**25, TRIM_THRESHOLD: 2**26}


@contextmanager
def disable_malloc_trim() -> Iterator[None]:
    """Make glibc reuse the pages of freed tensors inside the block.

    Page faults on newly mapped memory would otherwise take a third of an epoch.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option in NO_TRIM_OPTIONS.items():
        libc.mallopt(*option)
    try:
        yield
    finally:
        for option in DEFAULT_OPTIONS.items():
            libc.mallopt(*option)
        libc.malloc_trim(0)


@contextmanager
def disable_onednn(has_dynamic_shapes: bool) -> Iterator[None]:
    """Disable oneDNN inside the block if `has_dynamic_shapes`, as with mini-batches.

    oneDNN caches a small entry per shape. These entries fragment the heap and triple its size.
    """
    was_enabled = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = was_enabled and not has_dynamic_shapes  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = was_enabled
