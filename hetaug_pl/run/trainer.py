"""Creating a Lightning Trainer with defaults for full-batch training."""

from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import ClusterEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from hetaug_pl.callbacks.checkpoints import AtomicCheckpointIO
from hetaug_pl.callbacks.progress_bar import EpochProgressBar
from hetaug_pl.run.slurm import select_cluster_environment
from hetaug_pl.run.trainer_checks import check_accelerator, check_trainer, make_trainer_error
from hetaug_pl.utils.compat import disable_hpc_resume
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.library_warnings import suppress_library_warnings

TRAINER_DEFAULTS: dict[str, Any] = {
    "max_epochs": 1000,
    "devices": 1,
    "default_root_dir": "runs",
    "log_every_n_steps": 1,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}
#: The options that change a run's result, and that a Trainer exposes as attributes.
RESULT_OPTIONS = (
    "max_epochs",
    "min_epochs",
    "max_steps",
    "min_steps",
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "check_val_every_n_epoch",
    "limit_train_batches",
    "limit_val_batches",
    "limit_test_batches",
)


@suppress_library_warnings()
def make_trainer(**options: Any) -> Trainer:
    """Create a `Trainer` without the default logger and checkpoint callback, which `fit` replaces.

    Args:
        **options: The keyword arguments of `Trainer`, which override `TRAINER_DEFAULTS`. `None` is ignored.

    Returns:
        A trainer for `fit` or `predict`.

    Raises:
        InputError: If an option is invalid or not supported.
    """
    options = TRAINER_DEFAULTS | {key: value for key, value in options.items() if value is not None}
    check_accelerator(options.get("accelerator"))
    if options.get("barebones"):
        raise InputError("trainer.barebones is not supported: a run needs its logger and checkpoints.")
    callbacks = _to_list(options.pop("callbacks", []))
    if options.get("enable_progress_bar", True) and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks.append(EpochProgressBar())
    if options.get("accelerator", "auto") == "auto" and not torch.cuda.is_available():
        options["accelerator"] = "cpu"  # Lightning would select Apple's MPS, which has no float64
    if options.get("logger", True) is True:
        options["logger"] = False  # the run directory has its own CSV logger
    options["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
    options["plugins"] = plugins = _to_list(options.get("plugins", []))
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(AtomicCheckpointIO())
    try:
        if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins) and (
            environment := select_cluster_environment(options["devices"], options.get("num_nodes", 1))
        ):
            plugins.append(environment)
        trainer = Trainer(callbacks=callbacks, **options)
    except (MisconfigurationException, ImportError, RuntimeError, ValueError) as error:
        raise make_trainer_error(error) from error
    return prepare_trainer(trainer)


def prepare_trainer(trainer: Trainer) -> Trainer:
    """Check and return `trainer`, which the user may have created, with implicit HPC resuming disabled."""
    check_trainer(trainer)
    disable_hpc_resume(trainer)
    return trainer


def get_trainer_config(trainer: Trainer) -> dict[str, Any]:
    """Return the `RESULT_OPTIONS` of `trainer` that are set, for config.yaml."""
    values = {name: getattr(trainer, name) for name in RESULT_OPTIONS}
    return {name: getattr(value, "value", value) for name, value in values.items() if value is not None}


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value]
