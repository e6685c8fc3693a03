"""Running as a SLURM job: process launch, requeueing, and resuming after a requeue."""

import hashlib
import json
import os
import signal
import subprocess
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.utilities import rank_zero_only

from hetaug_pl.utils.compat import get_cluster_environment
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.file_io import write_text_atomically
from hetaug_pl.utils.logging import log_warning
from hetaug_pl.utils.signals import override_default_handler

#: The file in a run directory that holds its job key and the job's restart count.
JOB_FILE = ".slurm_job"


def select_cluster_environment(devices: object, num_nodes: int) -> ClusterEnvironment | None:
    """Return the environment plugin for a Trainer in a SLURM job, or `None` to use Lightning's choice.

    Lightning assumes that `srun` started one task per rank. A single-device run needs no other task,
    and a single task has to launch the other ranks itself.

    Args:
        devices: The Trainer's `devices` option.
        num_nodes: The Trainer's `num_nodes` option.
    """
    if not SLURMEnvironment.detect() or TorchElasticEnvironment.detect():
        return None
    is_single_device = devices in (1, "1") or (isinstance(devices, list) and len(devices) == 1)
    if num_nodes == 1 and (is_single_device or _get_task_count() == 1):
        # Lightning read SLURM_PROCID at import, which would silence the output of every task but the first.
        rank_zero_only.rank = int(os.environ.get("LOCAL_RANK", 0))  # type: ignore[attr-defined]
        return LightningEnvironment()
    return SLURMEnvironment()


def check_task_count(trainer: Trainer) -> None:
    """Check that `srun` started one task per rank. Otherwise the ranks would deadlock."""
    if isinstance(getattr(trainer.strategy, "cluster_environment", None), SLURMEnvironment):
        device_count, node_count = trainer.num_devices, trainer.num_nodes
        if (task_count := _get_task_count()) != (rank_count := device_count * node_count):
            raise InputError(
                f"trainer.devices={device_count} and trainer.num_nodes={node_count} need {rank_count} SLURM "
                f"tasks; got {task_count}. Use srun --nodes={node_count} --ntasks-per-node={device_count}."
            )


def _get_task_count() -> int:
    """Return the number of running tasks. In a batch script, SLURM_NTASKS is only the allocation's size."""
    if os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ:
        return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1"))


def requeue_on_signal(trainer: Trainer | None = None) -> AbstractContextManager[None]:
    """Requeue the SLURM job on SIGUSR1, or as the `SLURMEnvironment` plugin of `trainer` specifies.

    This replaces Lightning's handler. It saves no checkpoint, since a run keeps its `last.ckpt` current.
    """
    signal_number = getattr(signal, "SIGUSR1", None)
    if trainer and isinstance(plugin := get_cluster_environment(trainer), SLURMEnvironment):
        signal_number = plugin.requeue_signal if plugin.auto_requeue else None
    if signal_number is None or _get_job_id() is None:
        return nullcontext()
    return override_default_handler(signal_number, _requeue_job)


@rank_zero_only
def _requeue_job(*_: object) -> None:
    job_id = str(_get_job_id())
    try:
        subprocess.run(["scontrol", "requeue", job_id], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        log_warning(f"Could not requeue SLURM job {job_id}: {error}")
    else:
        log_warning(f"Requeued SLURM job {job_id}.")


def _get_job_id() -> str | None:
    if array_job_id := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array_job_id}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def _get_restart_count() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def compute_job_key(config: dict[str, Any], ckpt_path: Path | None) -> str | None:
    """Return a digest of the job, the task and the arguments of `fit`, or `None` outside of SLURM."""
    if (job_id := _get_job_id()) is None:
        return None
    key_fields = job_id, os.environ.get("SLURM_PROCID"), config, ckpt_path
    return hashlib.sha256(json.dumps(key_fields, default=str).encode()).hexdigest()


def write_job_file(run_directory: Path, job_key: str) -> None:
    """Mark `run_directory` as used by the current start of the job."""
    write_text_atomically(run_directory / JOB_FILE, f"{job_key} {_get_restart_count()}\n")


def find_requeued_checkpoint(root: Path, job_key: str | None) -> Path | None:
    """Return the `last.ckpt` under `root` that an earlier start of the job wrote for `job_key`, if any.

    Several calls with the same key get their directories in the order of creation.
    """
    if job_key is None or not _get_restart_count():
        return None
    for job_file in sorted(root.glob(f"*/{JOB_FILE}"), key=lambda path: (len(str(path)), path)):
        with suppress(OSError, ValueError):  # another job may remove its directory meanwhile
            stored_key, restart_count = job_file.read_text().split()
            checkpoint = job_file.with_name("last.ckpt")
            if stored_key == job_key and int(restart_count) < _get_restart_count() and checkpoint.exists():
                return checkpoint
    return None
