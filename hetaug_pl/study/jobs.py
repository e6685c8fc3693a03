"""Execute one training run of a study in a worker."""

import copy
import gc
import shutil
import time
import traceback
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from lightning import Trainer, seed_everything

from hetaug_pl.augment.hook_checks import forbid_inplace_writes
from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.data import GraphDataModule
from hetaug_pl.run import fit, make_trainer
from hetaug_pl.run.convergence import collect_reached_limits
from hetaug_pl.run.directory import write_result
from hetaug_pl.run.evaluation import compute_validation_embeddings
from hetaug_pl.study.fingerprint import compute_data_digest
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.library_warnings import suppress_library_warnings
from hetaug_pl.utils.memory import disable_malloc_trim

EMBEDDINGS_FILE_NAME = "validation_embeddings.npz"
#: A shorter run leaves too little garbage to justify a collection.
MIN_SECONDS_FOR_GC = 1


class Dataset:
    """A data module that is loaded once and sent to the workers in its loaded state.

    Args:
        data: The data module.

    Raises:
        InputError: If `data` has no labels.
    """

    def __init__(self, data: GraphDataModule) -> None:
        if not data.schema.classes:
            raise InputError(f"data={type(data).__name__} has no labels to train on.")
        self.data, self.digest = data, compute_data_digest(data)

    @cached_property
    def pickled(self) -> bytes:
        """The serialized data module, on the CPU and without a trainer."""
        data = copy.copy(self.data)
        data.trainer = None
        data.graph.cpu()
        return cloudpickle.dumps(data)


class PreparedAugmenter(NamedTuple):
    """A serialized augmenter after `prepare` and before any training, and the duration of `prepare`."""

    pickled: bytes
    seconds: float


@dataclass(frozen=True)
class Job:
    """The inputs of one run.

    Attributes:
        data_digest: The digest of the dataset.
        model: The classifier, which the worker clones.
        seed: The root seed.
        trainer: The options of Lightning's `Trainer`.
        work_directory: The parent of the run directory. An interrupted run in it is resumed.
        prepared: The augmenter, if another run has prepared it.
        wandb: The `wandb` argument of `fit`.
        test: Whether to evaluate the test split.
    """

    data_digest: str
    model: NodeClassifier
    seed: int
    trainer: dict[str, Any]
    work_directory: Path
    prepared: PreparedAugmenter | None = None
    wandb: dict[str, Any] | bool = False
    test: bool = True


class JobResult(NamedTuple):
    """The outputs of one run.

    Attributes:
        result: The contents of result.json, or `None` if the run failed.
        prepared: The augmenter, for other runs to reuse.
        error: The first line of the error message of a failed run.
        traceback: The traceback of a failed run.
        reached_limit: The `Trainer` limit that ended the run before it converged, if any.
    """

    result: dict[str, Any] | None = None
    prepared: PreparedAugmenter | None = None
    error: str = ""
    traceback: str = ""
    reached_limit: str | None = None


#: A worker process's most recent data module by digest. Reusing it keeps the graph's index structures.
_dataset_cache: dict[str, GraphDataModule] = {}


def run_job(job: Job, pickled_data: bytes | None, gpu: int | None, cache: dict | None = None) -> JobResult:
    """Seed the global generators, and train and evaluate one model.

    Args:
        job: The inputs of the run.
        pickled_data: `Dataset.pickled`. It may be `None` after a successful job with the same data and cache.
        gpu: The CUDA device index, or `None` for the CPU.
        cache: The dataset cache. By default, the one that lasts as long as this worker process.

    Returns:
        The result, or the error if the run raised an `Exception`.
    """
    start_time = time.perf_counter()
    job_result = _train_model(job, pickled_data, gpu, _dataset_cache if cache is None else cache)
    if time.perf_counter() - start_time > MIN_SECONDS_FOR_GC:
        gc.collect()  # a trainer has reference cycles, which retain its model and that model's views
    return job_result


def _train_model(job: Job, pickled_data: bytes | None, gpu: int | None, cache: dict) -> JobResult:
    snapshot = job.prepared
    try:
        if job.data_digest not in cache:
            cache.clear()
            cache[job.data_digest] = cloudpickle.loads(pickled_data)
        data, model, root = cache[job.data_digest], job.model.clone_unfitted(), job.work_directory
        with suppress_library_warnings():
            seed_everything(job.seed, verbose=False)
            device = {"accelerator": "cpu"} if gpu is None else {"accelerator": "cuda", "devices": [gpu]}
            trainer = make_trainer(**job.trainer | device, default_root_dir=root, enable_progress_bar=False)
            snapshot = snapshot or _prepare_augmenter(model, data, trainer)
            model.augmenter = cloudpickle.loads(snapshot.pickled)
            seed_everything(job.seed, verbose=False)  # the same state whether or not this run prepared
            if (checkpoint := next(root.glob("*/last.ckpt"), None)) is None:
                shutil.rmtree(root, ignore_errors=True)
            with forbid_inplace_writes(data.graph, "The model"), collect_reached_limits() as limits:
                result = fit(model, data, trainer, checkpoint, job.wandb, job.trainer, job.test)
        directory, result["prepare_seconds"] = result.pop("folder"), snapshot.seconds
        np.savez(directory / EMBEDDINGS_FILE_NAME, **compute_validation_embeddings(model, data))  # type: ignore[arg-type]
        write_result(directory, result)
    except Exception as error:  # an error in one run, also in a user-defined class, must not stop the study
        cache.clear()  # the run may have modified the graph
        summary = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return JobResult(None, snapshot, summary.partition("\n")[0], traceback.format_exc())
    return JobResult(result, None if job.prepared else snapshot, reached_limit=next(iter(limits), None))


@disable_malloc_trim()
def _prepare_augmenter(model: NodeClassifier, data: GraphDataModule, trainer: Trainer) -> PreparedAugmenter:
    start_time = time.perf_counter()
    model.augmenter.prepare(data.graph.to(trainer.strategy.root_device))
    return PreparedAugmenter(cloudpickle.dumps(model.augmenter.cpu()), time.perf_counter() - start_time)
