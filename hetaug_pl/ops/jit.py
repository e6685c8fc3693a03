"""Compilation of CPU kernels with Numba, and calls to them with tensors."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

#: A call whose largest tensor has fewer elements runs on one thread, as torch's operations do.
MIN_PARALLEL_SIZE = 2**15

_PROCESS_ID = os.getpid()
#: Numba's fallback thread pool aborts the process if two threads use it at the same time.
_parallel_lock = threading.Lock()


def jit_kernel(function: Any) -> Callable[..., None]:
    """Decorate a function of arrays and scalars that writes its result into one of its arguments.

    The kernel is compiled on its first call with each combination of dtypes, and cached on disk. Its
    `numba.prange` loops use as many threads as torch does. It checks no bounds, so the caller must.

    Args:
        function: The kernel. It receives int64 tensors as unsigned arrays, for which Numba omits the test for
            negative indices. A three-dimensional tensor may be strided in its first two dimensions, and
            any other tensor must be contiguous.

    Returns:
        A function that takes CPU tensors in place of the arrays.
    """

    def run_kernel(*arguments: Tensor | float) -> None:
        values = [_to_array(value) if isinstance(value, Tensor) else value for value in arguments]
        kinds: Any = tuple((v.dtype, v.ndim) if isinstance(v, np.ndarray) else type(v) for v in values)
        thread_count = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        size = max(value.size for value in values if isinstance(value, np.ndarray))
        # OpenMP's threads do not survive a fork.
        if thread_count == 1 or size < MIN_PARALLEL_SIZE or os.getpid() != _PROCESS_ID:
            return _compile_kernel(function, kinds, False)(*values)
        with _parallel_lock:
            numba.set_num_threads(thread_count)
            return _compile_kernel(function, kinds, True)(*values)

    return run_kernel


def _to_array(tensor: Tensor) -> np.ndarray:
    array = tensor.detach().numpy()
    return array.view(np.uint64) if tensor.dtype == torch.int64 else array


@cache
def _compile_kernel(function: Any, kinds: tuple[Any, ...], is_parallel: bool) -> Callable[..., None]:
    """Compile `function` for `kinds`, which has the (dtype, ndim) of each array or the type of a scalar."""
    # The key of Numba's disk cache includes the function's name, but not its compiler options.
    variant = FunctionType(function.__code__, function.__globals__)
    variant.__qualname__ += "_parallel" if is_parallel else "_serial"
    dispatcher = numba.njit(parallel=is_parallel, fastmath={"contract", "reassoc"}, error_model="numpy")(
        variant
    )
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher.enable_caching()
    return dispatcher.compile(tuple(map(_to_numba_type, kinds)))


def _to_numba_type(kind: Any) -> numba.types.Type:
    if not isinstance(kind, tuple):
        return numba.typeof(kind())
    dtype, ndim = kind
    return numba.types.Array(numba.from_dtype(dtype), ndim, "A" if ndim == 3 else "C")
