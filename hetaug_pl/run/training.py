"""Training a model, evaluating its best epoch, and writing the run directory."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning import Trainer

from hetaug_pl.callbacks.checkpoints import RunCheckpoints
from hetaug_pl.callbacks.wandb import WandbDiagnostics, open_wandb_logger
from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.core.checkpoint_format import read_checkpoint
from hetaug_pl.core.relocation import describe_location
from hetaug_pl.data import GraphDataModule
from hetaug_pl.data.base import check_datamodule
from hetaug_pl.run.convergence import report_unconverged_run
from hetaug_pl.run.directory import make_csv_logger, open_run_directory, write_config, write_result
from hetaug_pl.run.evaluation import compute_split_metrics, compute_validation_embeddings
from hetaug_pl.run.slurm import compute_job_key, find_requeued_checkpoint, requeue_on_signal, write_job_file
from hetaug_pl.run.trainer import get_trainer_config, make_trainer, prepare_trainer
from hetaug_pl.run.trainer_checks import check_batch_options, check_fit_options, convert_configuration_errors
from hetaug_pl.utils.distributed import call_on_all_ranks, call_on_rank_zero
from hetaug_pl.utils.errors import InputError, check_instance
from hetaug_pl.utils.library_warnings import suppress_library_warnings
from hetaug_pl.utils.logging import log_warning
from hetaug_pl.utils.memory import disable_malloc_trim, disable_onednn
from hetaug_pl.utils.signals import propagate_exit_signals


@suppress_library_warnings()
def fit(
    model: NodeClassifier,
    data: GraphDataModule,
    trainer: Trainer | dict[str, Any] | None = None,
    ckpt_path: str | Path | None = None,
    wandb: bool | dict[str, Any] = False,
    trainer_config: dict[str, Any] | None = None,
    test: bool = True,
) -> dict[str, Any]:
    """Train `model`, load the weights of its best epoch, evaluate them, and write a run directory.

    Args:
        model: The classifier.
        data: The data module.
        trainer: A trainer that has not run yet, or options for `make_trainer`.
        ckpt_path: A checkpoint to resume from. A run's last.ckpt continues in that run's directory.
        wandb: Whether to log to Weights & Biases as well, or a dict of options for `wandb.init`.
        trainer_config: The trainer's serializable options, for config.yaml. By default, read from `trainer`.
        test: Whether to evaluate on the test split.

    Returns:
        The contents of result.json, and the run directory under the key `folder`.

    Raises:
        InputError: If the data, an option or the checkpoint is invalid, or the loss is not finite.
    """
    check_instance("model", model, NodeClassifier)
    check_datamodule(data)
    options = trainer if isinstance(trainer, dict) else {}
    trainer = prepare_trainer(trainer) if isinstance(trainer, Trainer) else make_trainer(**options)
    check_fit_options(trainer, trainer_config or options)
    if trainer_config is None:
        trainer_config = get_trainer_config(trainer)
    model.adopt_augmenters(trainer)
    resume_path = None if ckpt_path is None else Path(ckpt_path)
    wandb_options = {} if wandb is True else wandb or None
    run = TrainingRun(model, data, trainer, resume_path, wandb_options, trainer_config, test)
    with requeue_on_signal(trainer), convert_configuration_errors():
        result = call_on_all_ranks(trainer, run.train_and_evaluate)
    if trainer.state.fn is None:  # the ranks were forked, and trained copies of the model
        model.restore_checkpoint(read_checkpoint(result["folder"] / "best.ckpt"))
    return result


@dataclass
class TrainingRun:
    """The part of `fit` that every rank executes. Only rank zero writes files.

    Attributes:
        model: The classifier.
        data: The data module.
        trainer: The trainer.
        ckpt_path: The checkpoint to resume from, if any.
        wandb_options: The options for `wandb.init`, or `None` to disable W&B.
        trainer_config: The trainer's options for config.yaml.
        should_test: Whether to evaluate on the test split.
    """

    model: NodeClassifier
    data: GraphDataModule
    trainer: Trainer
    ckpt_path: Path | None
    wandb_options: dict[str, Any] | None
    trainer_config: dict[str, Any]
    should_test: bool

    def train_and_evaluate(self) -> dict[str, Any]:
        """Train the model, evaluate its best epoch, and return the result of `fit`."""
        model, data, trainer, start_time = self.model, self.data, self.trainer, time.perf_counter()
        self._resume_requeued_job()
        checkpoint = self._restore_checkpoint() if self.ckpt_path else None
        model.attach_datamodule(data)  # raises errors in the data or the config before any file is written
        monitors = [model.get_monitor(), *(["val_loss"] if model.monitor == "auto" else [])]
        check_batch_options(trainer, data, "train", "val", *(["test"] if self.should_test else []))
        with disable_malloc_trim(), disable_onednn(bool(data.seeds_per_batch)), ExitStack() as stack:
            self.diagnostics: WandbDiagnostics | None = None
            directory = call_on_rank_zero(trainer, lambda: self._open_outputs(stack, checkpoint))
            saver = RunCheckpoints(directory, monitors, start_time)
            if self.ckpt_path and checkpoint and trainer.is_global_zero:
                saver.restore_best(checkpoint, self.ckpt_path)
            trainer.callbacks.append(saver)  # type: ignore[attr-defined]
            with propagate_exit_signals():
                trainer.fit(model, datamodule=data, ckpt_path=self.ckpt_path, weights_only=True)
            if not saver.best_scores:
                options = f"max_epochs={trainer.max_epochs}"
                options += f" and check_val_every_n_epoch={trainer.check_val_every_n_epoch}"
                raise InputError(f"No epoch was validated with {options}, so there is no best.ckpt.")
            report_unconverged_run(trainer, int(saver.best_scores["best_epoch"]))

            result = self._metadata | {"epochs": trainer.current_epoch} | saver.best_scores | saver.seconds
            state_dict = call_on_rank_zero(trainer, lambda: read_checkpoint(saver.best_path)["state_dict"])
            model.load_state_dict(state_dict)
            with propagate_exit_signals():
                # Training omits the ranking and per-class metrics. The loggers already have this epoch's row.
                loggers, trainer.loggers = trainer.loggers, []
                result |= compute_split_metrics(model, data, trainer, "val") | saver.best_scores
                trainer.loggers = loggers
                result |= compute_split_metrics(model, data, trainer, "test") if self.should_test else {}
            if trainer.is_global_zero:
                write_result(directory, result)
            if self.diagnostics:
                self.diagnostics.log_summary(model, compute_validation_embeddings(model, data), result)
        return result | {"folder": directory}

    @property
    def _metadata(self) -> dict[str, Any]:
        """The entries that identify the run in result.json, in W&B and in the directory name."""
        return {
            "data": type(self.data).__name__,
            "backbone": type(self.model.backbone).__name__,
            "augmenter": self.model.augmenter.name,
            "seed": self.model.augmenter.root_seed,
        }

    def _resume_requeued_job(self) -> None:
        """Resume from the checkpoint that this call wrote before its SLURM job was requeued, if any."""
        config = make_run_config(self.model, self.data, self._metadata["seed"], self.trainer_config)
        self.job_key, root = compute_job_key(config, self.ckpt_path), Path(self.trainer.default_root_dir)
        if path := call_on_rank_zero(self.trainer, lambda: find_requeued_checkpoint(root, self.job_key)):
            log_warning(f"The SLURM job was requeued. Resuming from {path}.")
            self.ckpt_path = path

    def _restore_checkpoint(self) -> dict[str, Any]:
        """Check that training can resume from `ckpt_path`, load it into the model, and return it."""
        checkpoint = read_checkpoint(str(self.ckpt_path))
        fixed_names = "backbone", "augmenter", "lr", "weight_decay", "monitor", "adaptive", "calibrate"
        self.model.check_stored_arguments(checkpoint, *fixed_names)
        if 0 <= (max_epochs := self.trainer.max_epochs or 0) < (epoch_count := checkpoint["epoch"] + 1):
            raise InputError(f"The checkpoint has {epoch_count} epochs, more than max_epochs={max_epochs}.")
        self.model.restore_checkpoint(checkpoint)
        self.model.check_graph_unchanged(self.data)
        return checkpoint

    def _open_outputs(self, stack: ExitStack, checkpoint: dict[str, Any] | None) -> Path:
        """Open the run directory and the loggers on `stack`, write config.yaml, and return the directory."""
        trainer, metadata, root = self.trainer, self._metadata, Path(self.trainer.default_root_dir)
        config = make_run_config(self.model, self.data, metadata["seed"], self.trainer_config)
        name = "{data}_{backbone}_{augmenter}_seed{seed}".format(**metadata).lower()
        directory = stack.enter_context(open_run_directory(root, name, self.ckpt_path))
        if self.job_key:
            write_job_file(directory, self.job_key)
        write_config(directory / "config.yaml", config | describe_location(self.data, directory))
        self.model.run_directory = directory
        global_step = checkpoint["global_step"] if checkpoint else 0
        trainer.loggers = [make_csv_logger(directory, global_step), *trainer.loggers]
        if (options := self.wandb_options) is not None:
            options = options | {"config": metadata | options.get("config", {}) | {"settings": config}}
            trainer.loggers.append(logger := stack.enter_context(open_wandb_logger(directory, **options)))
            self.diagnostics = WandbDiagnostics(logger)
            trainer.callbacks.append(self.diagnostics)  # type: ignore[attr-defined]
        return directory


def make_run_config(
    model: NodeClassifier, data: GraphDataModule, seed: int, trainer_config: dict[str, Any]
) -> dict[str, Any]:
    """Return the config with which `hetaug fit --config` repeats a run.

    Args:
        model: The classifier.
        data: The data module. It is omitted if it has no serializable config.
        seed: The root seed.
        trainer_config: The trainer's serializable options.
    """
    config = {"seed_everything": seed, "model": model.settings, "trainer": trainer_config}
    return config | ({"data": data.get_config()} if data.get_config() else {})
