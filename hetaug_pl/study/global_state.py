"""Restore the process-wide state that a study changes."""

import logging
import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Undo `lightning.seed_everything` after the block, also if it raises.

    This restores the generators of Python, NumPy and torch, `torch.initial_seed()`, and Lightning's
    environment variables.
    """
    with ExitStack() as stack:
        for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
            if name in os.environ:
                stack.callback(os.environ.update, {name: os.environ[name]})
            stack.callback(os.environ.pop, name, None)
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        else:  # reading the state would initialize CUDA, whose generators have only a seed so far
            stack.callback(torch.cuda.manual_seed_all, torch.initial_seed())
        yield


@contextmanager
def suppress_optuna_logging() -> Iterator[None]:
    """Let Optuna log only errors inside the block, and restore the log levels after it."""
    import optuna

    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("optuna", "alembic")):  # Optuna's storage sets alembic's level
            stack.callback(logger.setLevel, logger.level)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        yield
