"""The executor interface, and the executors that run a study's jobs on this machine."""

import gc
import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack
from typing import Any, Self

from tqdm import tqdm

from hetaug_pl.run.slurm import requeue_on_signal
from hetaug_pl.study.jobs import Dataset, Job, JobResult, run_job
from hetaug_pl.utils.forking import get_fork_context, reset_forked_worker
from hetaug_pl.utils.logging import log_warning
from hetaug_pl.utils.signals import override_default_handler, raise_sigterm_exit

#: The number of times that a job is restarted after its worker crashes.
MAX_RETRIES = 2
CRASH_MESSAGE = "The worker crashed in every attempt, possibly out of memory. Try a lower value of workers."
RESUME_ADVICE = "Finished runs and trials are saved. Run the same command again to continue."


class Executor(ABC):
    """A context manager that accepts up to `capacity` jobs and returns their results as they complete."""

    def __init__(self) -> None:
        self.running: dict[Future, tuple[Hashable, Job, Dataset]] = {}
        #: The number of finished runs by `JobResult.reached_limit`.
        self.limit_counts: Counter[str | None] = Counter()
        self.signal_handlers = ExitStack()

    def __enter__(self) -> Self:
        self.signal_handlers.enter_context(override_default_handler(signal.SIGTERM, raise_sigterm_exit))
        self.signal_handlers.enter_context(requeue_on_signal())
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.signal_handlers.close()
        self._shut_down()
        if isinstance(error, KeyboardInterrupt | SystemExit):
            error.__notes__ = [RESUME_ADVICE]  # replaces the note on --ckpt_path of an in-process run
        elif error is None and (limits := sorted(filter(None, self.limit_counts))):
            run_count = self.limit_counts.total()
            log_warning(
                f"{run_count - self.limit_counts[None]} of {run_count} runs stopped at {' or '.join(limits)} "
                "before they converged. Increase that limit."
            )

    @abstractmethod
    def _shut_down(self) -> None:
        """Terminate the workers, including those that are running a job."""

    @property
    @abstractmethod
    def capacity(self) -> int:
        """The maximum number of submitted jobs."""

    @abstractmethod
    def _start_job(self, job: Job, dataset: Dataset) -> Future: ...

    def _collect_result(self, future: Future, job: Job) -> JobResult | None:
        """Return the result of the completed `future`, or `None` if `job` must be restarted."""
        return future.result()

    @property
    def has_capacity(self) -> bool:
        """Whether another job can be submitted."""
        return len(self.running) < self.capacity

    def submit(self, tag: Hashable, job: Job, dataset: Dataset) -> None:
        """Start `job` on `dataset`. `wait_for_result` returns `tag` with the job's result."""
        self.running[self._start_job(job, dataset)] = tag, job, dataset

    def wait_for_result(self) -> tuple[Any, JobResult]:
        """Block until a job completes, and return its tag and its result."""
        while True:
            future = wait(self.running, return_when=FIRST_COMPLETED).done.pop()
            tag, job, dataset = self.running.pop(future)
            if (job_result := self._collect_result(future, job)) is not None:
                self.limit_counts[job_result.reached_limit] += job_result.result is not None
                return tag, job_result
            self.submit(tag, job, dataset)


class SerialExecutor(Executor):
    """Runs one job at a time in the calling process, where a debugger can step through it.

    Args:
        gpu: The CUDA device index, or `None` for the CPU.
    """

    capacity = 1

    def __init__(self, gpu: int | None) -> None:
        super().__init__()
        self.gpu = gpu
        self.dataset_cache: dict[str, Any] = {}

    def _shut_down(self) -> None:
        self.dataset_cache.clear()

    def _start_job(self, job: Job, dataset: Dataset) -> Future:
        future: Future = Future()
        future.set_result(run_job(job, dataset.pickled, self.gpu, self.dataset_cache))
        return future


class Worker:
    """One worker process. It has its own pool, since a crash fails all jobs of a pool.

    Args:
        gpu: The CUDA device index, or `None` for the CPU.
        thread_count: The number of threads of the numerical libraries.
    """

    def __init__(self, gpu: int | None, thread_count: int) -> None:
        from loky import ProcessPoolExecutor

        self.gpu, self.thread_count = gpu, thread_count
        self.data_digest: str | None = None
        env = {f"{library}_NUM_THREADS": str(thread_count) for library in ("OMP", "MKL", "OPENBLAS")}
        # loky would treat a growth of 300 MB as a leak, and replace the process that caches the dataset.
        env["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e18"
        options = {"initializer": _initialize_worker, "initargs": (os.getpid(),), "env": env}
        self.pool = ProcessPoolExecutor(1, context=get_fork_context(thread_count), **options)
        self.future: Future | None = None


class ProcessExecutor(Executor):
    """Runs jobs in worker processes, and replaces a worker that crashes.

    Args:
        gpus: The CUDA device index of each worker, or `None` for the CPU.
        thread_count: The number of threads per worker.
    """

    def __init__(self, gpus: list[int | None], thread_count: int) -> None:
        super().__init__()
        self.workers = [Worker(gpu, thread_count) for gpu in gpus]
        self.crashed_jobs: list[Job] = []

    def _shut_down(self) -> None:
        for worker in self.workers:
            worker.pool.shutdown(kill_workers=True)

    @property
    def capacity(self) -> int:
        return len(self.workers)

    def _start_job(self, job: Job, dataset: Dataset) -> Future:
        worker = next(worker for worker in self.workers if worker.future is None)
        is_cached, worker.data_digest = worker.data_digest == job.data_digest, job.data_digest
        try:
            pickled_data = None if is_cached else dataset.pickled
            worker.future = worker.pool.submit(run_job, job, pickled_data, worker.gpu)
        except BrokenExecutor as error:  # the worker crashed while idle
            worker.future = Future()
            worker.future.set_exception(error)
        return worker.future

    def _collect_result(self, future: Future, job: Job) -> JobResult | None:
        from loky.process_executor import TerminatedWorkerError

        worker = next(worker for worker in self.workers if worker.future is future)
        worker.future, error = None, future.exception()
        # After a failed job, the CUDA context may be unusable.
        if error or (worker.gpu is not None and future.result().error):
            worker.pool.shutdown(kill_workers=True)
            self.workers[self.workers.index(worker)] = Worker(worker.gpu, worker.thread_count)
        if error is None:
            worker.data_digest = None if future.result().error else worker.data_digest
            return future.result()
        if not isinstance(error, TerminatedWorkerError):  # for example, the worker cannot import a class
            trace = str(error.__cause__ or repr(error)).strip('"\n')
            return JobResult(error=trace.splitlines()[-1], traceback=trace)
        self.crashed_jobs.append(job)
        crash_count = sum(crashed_job is job for crashed_job in self.crashed_jobs)
        return None if crash_count <= MAX_RETRIES else JobResult(error=CRASH_MESSAGE, traceback=str(error))


def _initialize_worker(parent_pid: int) -> None:
    reset_forked_worker()
    gc.freeze()  # the collection after each run then skips the objects of the imported libraries
    tqdm.set_lock(threading.RLock())  # the default lock is a semaphore, which a killed worker would leak
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and terminates its workers
    if hasattr(signal, "SIGUSR1"):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # the parent requeues the SLURM job

    def exit_with_parent() -> None:
        """Exit when the parent does. An orphaned worker would write to the files of a restarted study."""
        while os.getppid() == parent_pid:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
