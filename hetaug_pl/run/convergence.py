"""Reporting runs that a Trainer limit ended before they converged."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lightning import Trainer
from lightning.pytorch.callbacks import Timer

from hetaug_pl.utils.logging import log_warning

#: Without early stopping, a run has converged after this many validations with no improvement.
DEFAULT_PATIENCE = 50

_collected_limits: ContextVar[list[str] | None] = ContextVar("collected_limits", default=None)


def report_unconverged_run(trainer: Trainer, best_epoch: int) -> None:
    """Log a warning if training stopped at a limit while the validation metrics were still improving.

    Args:
        trainer: The trainer, after `fit`.
        best_epoch: The index of the epoch with the best validation metrics.
    """
    if early_stopping := trainer.early_stopping_callback:
        has_converged = early_stopping.wait_count >= early_stopping.patience
    else:
        validation_count = (trainer.current_epoch - 1 - best_epoch) // (trainer.check_val_every_n_epoch or 1)
        has_converged = validation_count >= DEFAULT_PATIENCE
    if has_converged or (limit := _find_reached_limit(trainer)) is None:
        return
    if (limits := _collected_limits.get()) is not None:
        limits.append(limit)
    else:
        log_warning(
            f"Training stopped at {limit} before it converged: the best epoch is {best_epoch} of "
            f"0 to {trainer.current_epoch - 1}. Increase that limit."
        )


@contextmanager
def collect_reached_limits() -> Iterator[list[str]]:
    """Yield a list that receives the limits that `report_unconverged_run` would log inside the block."""
    limits: list[str] = []
    with _collected_limits.set(limits):
        yield limits


def _find_reached_limit(trainer: Trainer) -> str | None:
    if trainer.current_epoch == trainer.max_epochs:
        return f"trainer.max_epochs={trainer.max_epochs}"
    if 0 <= trainer.max_steps <= trainer.global_step:
        return f"trainer.max_steps={trainer.max_steps}"
    for timer in (callback for callback in trainer.callbacks if isinstance(callback, Timer)):  # type: ignore[attr-defined]
        if (remaining_seconds := timer.time_remaining()) is not None and remaining_seconds <= 0:
            return "trainer.max_time"
    return None
