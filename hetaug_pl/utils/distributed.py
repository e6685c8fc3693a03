"""Launching the ranks of a distributed run, and exchanging results between them."""

import atexit
import gc
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor, distributed, nn

from hetaug_pl.utils.compat import disable_fork_launcher
from hetaug_pl.utils.errors import InputError


def call_on_all_ranks[Result](trainer: Trainer, function: Callable[[], Result]) -> Result:
    """Launch the ranks and call `function` on each, so that they can communicate before training starts.

    Args:
        trainer: The trainer whose strategy launches and connects the processes.
        function: The function that each rank calls.

    Returns:
        The result of `function` in this process, or that of rank zero if the ranks are forked.
    """
    launcher = trainer.strategy.launcher
    return function() if launcher is None else launcher.launch(_connect_and_call, trainer, function)


def _connect_and_call[Result](trainer: Trainer, function: Callable[[], Result]) -> Result:
    disable_fork_launcher(trainer)
    trainer.strategy.setup_environment()
    return function()


@cache
def disconnect_at_exit() -> None:
    """Destroy a gloo process group at interpreter exit, which Lightning does only for NCCL.

    A gloo thread that outlives the interpreter aborts the process.
    """

    @atexit.register
    def destroy_gloo_group() -> None:
        if distributed.is_initialized() and distributed.get_backend() == "gloo":
            gc.collect()  # the threads end with the last reference to their group, and DDP holds one
            distributed.destroy_process_group()


def call_on_rank_zero[Result](trainer: Trainer, function: Callable[[], Result]) -> Result:
    """Call `function` on rank zero, and broadcast its result or its `InputError` to all ranks.

    Args:
        trainer: The trainer whose strategy broadcasts.
        function: A function with a picklable result.

    Returns:
        The result of `function`, on every rank.
    """
    result: Result | InputError | None = None
    if trainer.is_global_zero:
        try:
            result = function()
        except InputError as error:
            result = error
    broadcast_result = trainer.strategy.broadcast(result)
    if isinstance(broadcast_result, InputError):
        raise result or broadcast_result  # type: ignore[misc]
    return broadcast_result  # type: ignore[return-value]


def copy_state_to_cpu(module: nn.Module) -> dict[str, Tensor]:
    """Return a CPU copy of the state dict of `module`, which any device can load.

    A broadcast CUDA tensor would be deserialized on the source rank's GPU.
    """
    return {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}


def gather_node_rows(trainer: Trainer, batches: list[Sequence[Tensor]]) -> list[Tensor]:
    """Concatenate the batches of all ranks on the CPU, with one row per node in ascending order.

    Args:
        trainer: The trainer whose ranks are gathered.
        batches: Per batch, the node indices `[num_nodes]` and then any tensors with `num_nodes` rows.

    Returns:
        The unique node indices, and then each tensor's rows for these nodes.
    """
    batches = [[rows.cpu() for rows in batch] for batch in batches]
    if trainer.world_size > 1:
        batches_by_rank: list[Any] = [None] * trainer.world_size
        distributed.all_gather_object(batches_by_rank, batches)
        batches = [batch for rank_batches in batches_by_rank for batch in rank_batches]
    tensors = [torch.cat(rows) for rows in zip(*batches, strict=True)]
    first_index = torch.from_numpy(np.unique(tensors[0].numpy(), return_index=True)[1])
    return [rows[first_index] for rows in tensors]
