"""Logging warnings for the user, and the metrics of an epoch."""

import logging
from collections.abc import Mapping

from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor


@rank_zero_only
def log_warning(message: str) -> None:
    """Log `message` as a warning on rank zero."""
    logging.getLogger("hetaug_pl").warning(message)


def log_epoch_metrics(trainer: Trainer, metrics: Mapping[str, Tensor]) -> None:
    """Pass scalar `metrics` to the callbacks, the progress bar and the loggers of `trainer`.

    `LightningModule.log` does the same, but adds about 2 ms to each epoch: see
    scripts/speed/metric_logging.py.
    """
    values = {name: float(value) for name, value in metrics.items()}
    trainer.callback_metrics.update(metrics)
    trainer.logged_metrics.update(metrics)
    trainer.progress_bar_metrics.update(values)
    for logger in trainer.loggers:
        logger.log_metrics(values | {"epoch": trainer.current_epoch}, trainer.global_step - 1)
        logger.save()
