"""Forked worker processes, which inherit the imported libraries instead of importing them again."""

import multiprocessing
import os
import signal
import sys
from multiprocessing.context import BaseContext

_is_fork_allowed = False


def allow_forked_workers() -> None:
    """Let `get_fork_context` fork this process. A user's program may have threads that make a fork unsafe."""
    global _is_fork_allowed
    _is_fork_allowed = True
    # A forked worker keeps the limit that loky read in its parent, and must not be replaced when it grows.
    os.environ["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e18"


def get_fork_context(thread_count: int) -> BaseContext | None:
    """Return the context that forks a worker with `thread_count` threads, or `None` if that is unsafe.

    OpenMP's thread pool, CUDA, W&B's client and the system libraries of macOS do not survive a fork.
    """
    import torch

    is_safe = sys.platform == "linux" and thread_count == 1 and not torch.cuda.device_count()
    if _is_fork_allowed and is_safe and "wandb" not in sys.modules:
        return multiprocessing.get_context("fork")
    return None


def reset_forked_worker() -> None:
    """In a forked worker, limit the numerical libraries to one thread, and restore the default of SIGTERM."""
    if _is_fork_allowed:  # only a forked worker inherits this
        import torch
        from threadpoolctl import threadpool_limits

        torch.set_num_threads(1)
        threadpool_limits(1)
        os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")})
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
