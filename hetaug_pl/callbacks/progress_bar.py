"""The progress bar of a training run."""

import time
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from hetaug_pl.utils.progress import get_refresh_interval, make_progress_bar


class EpochProgressBar(ProgressBar):
    """A progress bar that counts epochs. Lightning's bars count batches, and an epoch often has only one."""

    def __init__(self) -> None:
        super().__init__()
        self.is_enabled, self.refresh_interval = True, get_refresh_interval()

    def enable(self) -> None:
        self.is_enabled = True

    def disable(self) -> None:
        self.is_enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        options = {"total": max(trainer.max_epochs or 0, 0) or None, "initial": trainer.current_epoch}
        self.bar = make_progress_bar("Training", unit="epoch", disable=not self.is_enabled, **options)
        self.refresh_time = time.monotonic()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Display the batch index, since an epoch of mini-batches can take minutes."""
        if trainer.num_training_batches > 1 and time.monotonic() - self.refresh_time > self.refresh_interval:
            self.bar.set_description(f"Training (batch {batch_idx + 1}/{trainer.num_training_batches})")
            self.refresh_time = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        names = "train_loss", getattr(pl_module, "get_monitor", lambda: "val_loss")()
        self.bar.set_postfix({name: trainer.progress_bar_metrics.get(name) for name in names}, refresh=False)
        self.bar.update()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
