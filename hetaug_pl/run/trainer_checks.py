"""Checks that reject Trainer options and callbacks which would be ignored or give a wrong result."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lightning import Trainer
from lightning.pytorch import callbacks, strategies
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from hetaug_pl.data import GraphDataModule
from hetaug_pl.run.slurm import check_task_count
from hetaug_pl.utils import compat
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.file_io import check_local_path

ACCELERATORS = "auto", "cpu", "cuda", "gpu"
PRECISIONS = "32-true", "bf16-mixed", "16-mixed"
SHARDED_STRATEGIES = strategies.DeepSpeedStrategy, strategies.FSDPStrategy, strategies.ModelParallelStrategy
_WEIGHT_AVERAGING_REASON = "a run saves and evaluates the weights of its best epoch, not an average."
#: The callbacks that `fit` rejects, each with the reason.
UNSUPPORTED_CALLBACKS = {
    callbacks.BackboneFinetuning: "it freezes model.backbone, which includes the output layer.",
    callbacks.BatchSizeFinder: "set data.batch_size.",
    callbacks.LearningRateFinder: "set model.lr, or search it with `hetaug tune`.",
    callbacks.ModelPruning: "a checkpoint with pruning masks cannot be loaded.",
    callbacks.OnExceptionCheckpoint: "it resumes from any run's file. Resume from the run's last.ckpt.",
    callbacks.StochasticWeightAveraging: _WEIGHT_AVERAGING_REASON,
    callbacks.WeightAveraging: _WEIGHT_AVERAGING_REASON,
}


def check_accelerator(accelerator: object) -> None:
    """Check the name of an accelerator. `check_trainer` checks the device of an `Accelerator` object."""
    if isinstance(accelerator, str) and accelerator not in ACCELERATORS:
        raise InputError(
            f"trainer.accelerator={accelerator} is not supported: the sparse and float64 operations need "
            "cpu or cuda."
        )


def check_trainer(trainer: Trainer) -> None:
    """Check the options of `trainer` that apply to every command."""
    check_accelerator(trainer.strategy.root_device.type)
    check_local_path(trainer.default_root_dir, "trainer.default_root_dir")
    check_task_count(trainer)
    if trainer.precision not in PRECISIONS:
        raise InputError(
            f"trainer.precision={trainer.precision} is not supported: features and sums over edges are "
            f"float32. Use one of {', '.join(PRECISIONS)}."
        )
    if isinstance(trainer.strategy, SHARDED_STRATEGIES):
        raise InputError(f"trainer.strategy={type(trainer.strategy).__name__} is not supported. Use ddp.")


def check_fit_options(trainer: Trainer, options: Mapping[str, object]) -> None:
    """Check the options and callbacks of a training run that do not depend on the data.

    Args:
        trainer: The run's trainer.
        options: The options that it was created from, if they are known.
    """
    if options.get("enable_checkpointing") is False:
        raise InputError("trainer.enable_checkpointing=false is not supported: fit evaluates best.ckpt.")
    if trainer.overfit_batches:  # type: ignore[attr-defined]
        raise InputError(
            "trainer.overfit_batches is not supported: each epoch samples new batches. "
            "Use trainer.limit_train_batches."
        )
    if trainer.val_check_interval != 1.0 or isinstance(trainer.val_check_interval, int):
        raise InputError(
            "trainer.val_check_interval is not supported: checkpoints are selected per epoch. "
            "Use trainer.check_val_every_n_epoch."
        )
    if compat.get_model_registry(trainer):
        raise InputError("trainer.model_registry is not supported: checkpoints are in the run directory.")
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        for callback_class, reason in UNSUPPORTED_CALLBACKS.items():
            if isinstance(callback, callback_class):
                raise InputError(f"The callback {type(callback).__name__} is not supported: {reason}")


def check_batch_options(trainer: Trainer, data: GraphDataModule, *splits: str) -> None:
    """Check `limit_<split>_batches` and gradient accumulation against the batch count of each split.

    Args:
        trainer: The run's trainer.
        data: The data module.
        *splits: Any of "train", "val", "test" and "predict".
    """
    for split in splits:
        limit = getattr(trainer, f"limit_{split}_batches")
        total_count = len(data.make_loader(split, world_size=trainer.world_size))
        batch_count = min(limit, total_count) if isinstance(limit, int) else int(limit * total_count)
        if batch_count < 1:
            raise InputError(
                f"trainer.limit_{split}_batches={limit} leaves no batch: the {split} split has "
                f"{total_count}. Increase the limit, or set a smaller data.batch_size."
            )
        if split == "train":
            _check_accumulation(trainer, batch_count)


def _check_accumulation(trainer: Trainer, batch_count: int) -> None:
    """Check that the accumulation factor is at most `batch_count`.

    Lightning steps the optimizer at the end of each epoch, so a larger factor would only scale the loss down.
    """
    name, factor = "trainer.accumulate_grad_batches", trainer.accumulate_grad_batches
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, callbacks.GradientAccumulationScheduler):
            name, factor = "GradientAccumulationScheduler's factor", max(callback.scheduling.values())
    if not 1 <= factor <= batch_count:
        raise InputError(
            f"{name} must be between 1 and the number of batches per epoch, {batch_count}; got {factor}. "
            "Gradients do not accumulate across epochs. Decrease it, or set a smaller data.batch_size."
        )


@contextmanager
def convert_configuration_errors() -> Iterator[None]:
    """Raise `InputError` for the configuration errors that Lightning detects only while it runs."""
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        is_unknown_metric = str(error).startswith("Early stopping conditioned on metric")
        if not (isinstance(error, MisconfigurationException) or is_unknown_metric):
            raise
        raise make_trainer_error(error) from error


def make_trainer_error(error: Exception) -> InputError:
    """Convert Lightning's `error` to a one-line `InputError`."""
    return InputError(f"trainer: {' '.join(str(error).split())}")
