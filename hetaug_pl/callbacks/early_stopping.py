"""Early stopping whose state is restored when a run resumes."""

import math
from typing import Any, Literal

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping

from hetaug_pl.tasks import get_monitor_modes

#: `patience="auto"` is the number of epochs that contain this many steps, clamped to these bounds.
AUTO_PATIENCE_STEPS, MIN_PATIENCE, MAX_PATIENCE = 200, 5, 50
#: With `monitor="auto"`, this relative decrease of the validation loss also resets `wait_count`.
MIN_LOSS_DECREASE = 0.005


class ResumableEarlyStopping(EarlyStopping):
    """Early stopping that stays stopped when a finished run is resumed.

    Args:
        monitor: The metric to monitor. With "auto", training also continues while the validation loss
            decreases, because an F1 score can stay constant for many epochs in which the model improves.
        patience: The number of validations without improvement after which training stops, or "auto" to
            derive it from the number of batches per epoch.
    """

    def __init__(self, monitor: str, patience: int | Literal["auto"]) -> None:
        self.monitor_option, self.patience_option, self.best_loss = monitor, patience, math.inf
        patience = MAX_PATIENCE if patience == "auto" else patience
        super().__init__(monitor, patience=patience, mode=self._initial_mode, strict=False)

    @property
    def state_key(self) -> str:
        """The key under which checkpoints have stored this state since format 1."""
        return f"StopForGood{ {'monitor': self.monitor_option, 'mode': self._initial_mode}!r}"

    @property
    def _initial_mode(self) -> str:
        """The mode of `monitor_option`. It is "max" for "auto", which `on_train_start` resolves."""
        return get_monitor_modes().get(self.monitor_option, "max")

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.monitor = pl_module.get_monitor()
        if self.mode != (mode := get_monitor_modes()[self.monitor]):  # "auto" resolved to a "min" metric
            self.mode = mode
            self.best_score = self.best_score if self.best_score.isfinite() else -self.best_score
        if self.patience_option == "auto":
            epoch_count = math.ceil(AUTO_PATIENCE_STEPS / trainer.num_training_batches)
            self.patience = min(max(epoch_count, MIN_PATIENCE), MAX_PATIENCE)
        trainer.should_stop |= self.wait_count >= self.patience

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor_option == "auto" and trainer.state.fn == "fit" and not trainer.sanity_checking:
            loss = float(trainer.callback_metrics.get("val_loss", math.inf))
            if loss < (1 - MIN_LOSS_DECREASE) * self.best_loss:
                self.best_loss, self.wait_count = loss, -1  # the base class then increments it to 0
        super().on_validation_end(trainer, pl_module)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self.monitor_option = pl_module.monitor  # a format-1 checkpoint has just replaced "auto"

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"best_loss": self.best_loss}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # Lightning would overwrite the requested `patience` with the stored one.
        super().load_state_dict(state_dict | {"patience": self.patience})
        self.best_loss = state_dict.get("best_loss", math.inf)
