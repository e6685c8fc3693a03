"""Run a study's jobs on a Ray cluster, which needs no shared file system."""

import logging
import os
import shutil
import signal
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hetaug_pl.study.executors.local import CRASH_MESSAGE, MAX_RETRIES, Executor
from hetaug_pl.study.jobs import Dataset, Job, JobResult, run_job
from hetaug_pl.utils import compat
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.logging import log_warning
from hetaug_pl.utils.signals import preserve_handler

#: The bounds on the number of submitted tasks. The minimum applies while no node can run one.
MIN_PENDING_TASKS, MAX_TASKS = 16, 10_000


class RayExecutor(Executor):
    """Runs each job as a Ray task, with one GPU if the cluster has or can start a GPU node, or else one core.

    Args:
        address: The address of the cluster, or "auto".
        workers: The number of tasks to keep submitted, or `None` to derive it from the cluster's size.
        accelerator: The trainer's `accelerator`.

    Raises:
        InputError: If Ray is not installed or the connection fails.
    """

    def __init__(self, address: str, workers: int | None, accelerator: str) -> None:
        super().__init__()
        try:
            import ray
        except ImportError:
            raise InputError("ray_address requires Ray. Install hetaug_pl with its `ray` extra.") from None
        self.ray, self.workers, self.was_connected = ray, workers, ray.is_initialized()
        try:
            with preserve_handler(signal.SIGTERM):  # Ray's handler exits with status 15 and no message
                ray.init(address, ignore_reinit_error=True, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"No Ray cluster at ray_address={address}. Run `ray start --head`.") from error
        # Ray Train and Ray Data use this too. It is None on a static cluster, and with autoscaler v1.
        self.max_resources = compat.get_ray_max_resources()
        has_gpus = "GPU" in ray.cluster_resources() or self.max_resources.get("GPU", 0) > 0
        self.resource = "GPU" if accelerator != "cpu" and (has_gpus or accelerator != "auto") else "CPU"
        if not self._count_slots():
            log_warning(f"The Ray cluster has no {self.resource} yet. Runs wait until a node with one joins.")
        # Ray starts a new process for each run on a GPU, which is required: a process cannot change its GPU.
        decorator = ray.remote(num_cpus=1, num_gpus=int(self.resource == "GPU"), max_retries=MAX_RETRIES)
        self.task = decorator(_run_remote_job)
        self.data_references: dict[str, Any] = {}
        self.task_references: dict[Future, Any] = {}

    def _shut_down(self) -> None:
        for reference in self.task_references.values():
            self.ray.cancel(reference, force=True)
        if not self.was_connected:
            self.ray.shutdown()

    @property
    def capacity(self) -> int:
        """The number of tasks to keep submitted. The autoscaler adds nodes only for pending tasks."""
        slot_count = self._count_slots()
        # Where the maximum size is unknown, a backlog as large as the cluster lets it double repeatedly.
        resource_demand = self.max_resources.get(self.resource) or 2 * slot_count or MIN_PENDING_TASKS
        return self.workers or max(min(resource_demand, MAX_TASKS), slot_count)

    def _count_slots(self) -> int:
        """Return the number of runs that the current nodes can execute at once."""
        return int(self.ray.cluster_resources().get(self.resource, 0))

    def _start_job(self, job: Job, dataset: Dataset) -> Future:
        if job.data_digest not in self.data_references:
            self.data_references[job.data_digest] = self.ray.put(dataset.pickled)
        environment = {key: os.environ[key] for key in WANDB_VARIABLES if key in os.environ}
        gpu = 0 if self.resource == "GPU" else None
        reference = self.task.remote(job, self.data_references[job.data_digest], gpu, environment)
        self.task_references[future := reference.future()] = reference
        return future

    def _collect_result(self, future: Future, job: Job) -> JobResult:
        del self.task_references[future]
        if (error := future.exception()) is not None:
            is_crash, trace = not isinstance(error, self.ray.exceptions.RayTaskError), str(error)
            summary = CRASH_MESSAGE if is_crash else trace.strip().splitlines()[-1]
            return JobResult(error=summary, traceback=trace)
        (job_result, files), root = future.result(), job.work_directory
        shutil.rmtree(root, ignore_errors=True)
        for name, content in files.items():
            if not (path := root / name).resolve().is_relative_to(root.resolve()):
                return JobResult(error=f"A worker sent a file outside its run directory: {name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return job_result


#: The environment variables that workers inherit. The API key is excluded: each machine logs in itself.
WANDB_VARIABLES = ("WANDB_MODE", "WANDB_PROJECT", "WANDB_ENTITY", "WANDB_BASE_URL", "WANDB_ERROR_REPORTING")


def _run_remote_job(job: Job, data: bytes, gpu: int | None, environment: dict) -> tuple[JobResult, dict]:
    """Run `job` in a temporary directory, and return its result and its files' contents by relative path."""
    os.environ.update(environment)
    with TemporaryDirectory() as directory:
        root = Path(directory, "run")
        job_result = run_job(replace(job, work_directory=root), data, gpu)
        files = (p for p in root.rglob("*") if p.is_file() and not p.is_symlink() and p.name != "last.ckpt")
        return job_result, {path.relative_to(root).as_posix(): path.read_bytes() for path in files}
