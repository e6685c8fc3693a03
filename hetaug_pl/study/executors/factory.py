"""Select the executor of a study and its number of workers."""

from itertools import cycle, islice
from typing import Any

import torch

from hetaug_pl.study.executors.local import Executor, ProcessExecutor, SerialExecutor
from hetaug_pl.study.executors.ray_cluster import RayExecutor
from hetaug_pl.study.executors.resources import get_available_memory, get_core_count, get_shareable_gpu_memory
from hetaug_pl.study.jobs import Dataset
from hetaug_pl.utils.errors import InputError

#: The estimated memory of a worker: a constant for libraries and activations, plus copies of the graph.
BYTES_PER_WORKER, GRAPH_COPY_COUNT = 2**30, 8
#: The constant for a worker that also loads the CUDA libraries.
HOST_BYTES_PER_GPU_WORKER = 2 * 2**30
#: The estimated GPU memory of a worker. CUDA graphs retain the activations of training and of validation.
GPU_BYTES_PER_WORKER, GPU_GRAPH_COPY_COUNT = 4 * 2**30, 32
#: A GPU is idle while its worker runs Python, so several workers share it.
MAX_WORKERS_PER_GPU = 8


def create_executor(
    workers: int | None,
    ray_address: str | None,
    trainer: dict[str, Any],
    datasets: list[Dataset],
    job_count: int,
) -> Executor:
    """Create a Ray executor if `ray_address` is set, and otherwise a local one.

    Args:
        workers: The number of concurrent jobs, or `None` to derive it from the hardware.
        ray_address: The address of a Ray cluster, or `None`.
        trainer: The trainer options, of which `accelerator` is read.
        datasets: The datasets, whose size limits the default number of local workers.
        job_count: The number of jobs, which is the maximum number of local workers.
    """
    accelerator = trainer.get("accelerator") or "auto"
    if ray_address is None:
        return create_local_executor(workers, accelerator, datasets, job_count)
    return RayExecutor(ray_address, workers, accelerator)


def create_local_executor(
    workers: int | None, accelerator: str, datasets: list[Dataset], job_count: int
) -> Executor:
    """Create an executor on this machine.

    Args:
        workers: The number of workers. By default one per core, and up to `MAX_WORKERS_PER_GPU` per GPU,
            as the memory of the host and of each GPU allows.
        accelerator: The trainer's `accelerator`.
        datasets: The datasets, whose size determines the memory per worker.
        job_count: The number of jobs, which is the maximum number of workers.

    Raises:
        InputError: If `accelerator` requires a GPU and this machine has none.
    """
    core_count, gpu_count = get_core_count(), 0 if accelerator == "cpu" else torch.cuda.device_count()
    if not gpu_count and accelerator not in ("auto", "cpu"):
        raise InputError(f"trainer.accelerator={accelerator} requires a CUDA device; this machine has none.")
    graph_bytes = max(len(dataset.pickled) for dataset in datasets)
    slots: list[int | None] = [*range(gpu_count)] or [None]
    if not workers:
        worker_bytes = (
            HOST_BYTES_PER_GPU_WORKER if gpu_count else BYTES_PER_WORKER
        ) + GRAPH_COPY_COUNT * graph_bytes
        slots = [*_list_gpu_slots(gpu_count, graph_bytes)] or [None] * core_count
        workers = min(len(slots), max(core_count, gpu_count), get_available_memory() // worker_bytes)
    gpus = list(islice(cycle(slots), max(min(workers, job_count), 1)))
    return (
        SerialExecutor(gpus[0]) if len(gpus) == 1 else ProcessExecutor(gpus, max(core_count // len(gpus), 1))
    )


def _list_gpu_slots(gpu_count: int, graph_bytes: int) -> list[int]:
    """List the GPU indices in round-robin order, each once per worker that fits, and at least once."""
    worker_bytes = GPU_BYTES_PER_WORKER + GPU_GRAPH_COPY_COUNT * graph_bytes
    capacities = {gpu: max(get_shareable_gpu_memory(gpu) // worker_bytes, 1) for gpu in range(gpu_count)}
    return [gpu for slot in range(MAX_WORKERS_PER_GPU) for gpu in capacities if slot < capacities[gpu]]
