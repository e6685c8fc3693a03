"""Logging a run to Weights & Biases."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import WandbLogger
from torch_geometric.data import HeteroData

from hetaug_pl.graph.editing import count_edge_changes
from hetaug_pl.utils import compat
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.plotting import create_figure, escape_matplotlib_text, plot_graphon, plot_tsne

#: Diagnostics sample an additional view, so they are computed only at this interval.
DIAGNOSTICS_INTERVAL_EPOCHS = 10


@contextmanager
def convert_wandb_errors() -> Iterator[Any]:
    """Yield the `wandb` module, and convert its errors inside the block to `InputError`."""
    import wandb

    try:
        yield wandb
    except wandb.errors.Error as error:
        hint = "Set WANDB_MODE=offline to log without an account."
        raise InputError(f"W&B could not start: {error} {hint}") from error


@contextmanager
def open_wandb_logger(directory: Path, **options: Any) -> Iterator[WandbLogger]:
    """Yield a logger for a new W&B run, and finish the run, so that the next logger does not reuse it.

    A run that the caller has opened, as in a function for `wandb.agent`, is reused and left open.

    Args:
        directory: The directory for W&B's files. Its name is the default name of the run.
        **options: The keyword arguments of `wandb.init`.
    """
    options = {"name": directory.name, "project": os.environ.get("WANDB_PROJECT", "hetaug_pl")} | options
    with convert_wandb_errors() as wandb:
        active_run = wandb.run
        # W&B's service would resolve a relative path against its own working directory.
        run = active_run or wandb.init(**{"dir": directory.absolute()} | options)
    if active_run:
        run.config.setdefaults(options.get("config", {}))
    else:
        run.define_metric("trainer/global_step")
        run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
    with nullcontext() if active_run else run:
        # If Lightning created the run, it would pass options that cause W&B warnings.
        yield WandbLogger(save_dir=directory, experiment=run)


class WandbDiagnostics(Callback):
    """Logs the augmenter's diagnostics to W&B during training, and plots and summary metrics after it.

    Args:
        logger: The run's W&B logger.
    """

    def __init__(self, logger: WandbLogger) -> None:
        self.logger = logger

    def on_train_batch_start(self, trainer: Trainer, model: Any, batch: HeteroData, batch_idx: int) -> None:
        if batch_idx or trainer.current_epoch % DIAGNOSTICS_INTERVAL_EPOCHS:
            return
        step = compat.get_total_batch_index(trainer)
        with torch.no_grad():
            # Sample this step's view from a copy, since sampling can change the augmenter's state.
            view = copy.deepcopy(model.augmenter).make_training_view(batch, step)
        added_count, removed_count = count_edge_changes(batch, view)
        scalars = {"edges_added": added_count, "edges_removed": removed_count}
        diagnostics = model.augmenter.diagnostics()
        scalars |= {name: value.item() for name, value in diagnostics.items() if not value.dim()}
        metrics = {f"augmenter/{name}": value for name, value in scalars.items()}
        self.logger.log_metrics(metrics | {"epoch": trainer.current_epoch}, trainer.global_step)

    def log_summary(self, model: Any, embeddings: dict[str, Any], result: dict[str, Any]) -> None:
        """Log the t-SNE plot, the augmenter's curves and matrices, and the final metrics.

        Args:
            model: The trained classifier.
            embeddings: The result of `compute_validation_embeddings`.
            result: The contents of result.json.
        """
        import wandb

        run, figure = self.logger.experiment, create_figure(5, 4.5)
        plot_tsne(figure.add_subplot(), **embeddings, class_names=model.task.class_names)
        images = {"tsne": wandb.Image(figure)}
        for name, value in model.augmenter.diagnostics().items():
            if value.dim() == 1:
                run.define_metric(f"augmenter/{name}", step_metric="preparation_step")
                for step, point in enumerate(value.tolist()):
                    run.log({f"augmenter/{name}": point, "preparation_step": step})
            elif value.dim() == 2:
                figure = create_figure(5, 4.2)
                plot_graphon(figure.add_subplot(title=escape_matplotlib_text(name)), value)
                images[f"augmenter/{name}"] = wandb.Image(figure)
        run.log(images)
        # W&B's summary defaults to each metric's last value, but a sweep must compare the best epochs.
        run.summary.update({name: value for name, value in result.items() if isinstance(value, int | float)})
