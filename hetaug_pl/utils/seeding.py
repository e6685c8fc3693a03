"""Seeding of random streams that depend only on their keys."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hetaug_pl.utils.compat import is_torch_seeded

#: The root seed if the user has not seeded torch. It is the default of `--seed_everything`.
DEFAULT_SEED = 0
_AUTOMATIC_SEED = None if is_torch_seeded() else torch.initial_seed()


def get_root_seed() -> int:
    """Return the seed that the user set in torch, or else `DEFAULT_SEED`.

    torch starts from a random 64-bit seed. A seed counts as the user's if `torch.manual_seed` was called
    before this module was imported, if the seed changed after that, or if it fits in 32 bits.
    """
    seed = torch.initial_seed()
    return DEFAULT_SEED if seed == _AUTOMATIC_SEED and seed >= 2**32 else seed


@contextmanager
def seed_generators(*keys: object, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's default generators from `keys` inside the block, and restore them after it.

    Checkpoints store no generator state. Seeding by (seed, step, rank) makes a resumed run equal to an
    uninterrupted one, and gives each rank an independent stream.

    Args:
        *keys: The values whose `repr` is hashed into the seed. Tensors are ignored.
        device: A device whose generator is seeded as well, if it is a CUDA device.
    """
    gpu_indices = [device.index] if device is not None and device.type == "cuda" else []
    if gpu_indices and torch.cuda.is_current_stream_capturing():
        yield  # a CUDA graph samples from the generator state at the time of its replay
        return
    keys = tuple(key for key in keys if not isinstance(key, torch.Tensor))  # the step index during warm-up
    seed = int.from_bytes(hashlib.blake2b(repr(keys).encode(), digest_size=8).digest())
    with torch.random.fork_rng(gpu_indices, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu_index in gpu_indices:
            torch.cuda.default_generators[gpu_index].manual_seed(seed)
        yield
