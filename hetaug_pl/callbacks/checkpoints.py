"""Writing a run's best.ckpt and last.ckpt."""

import io
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning_utilities import apply_to_collection

from hetaug_pl.core.checkpoint_format import read_checkpoint
from hetaug_pl.tasks import get_monitor_modes
from hetaug_pl.utils import compat
from hetaug_pl.utils.file_io import write_file_atomically

#: A write takes as long as a small epoch. A crash loses at most this much training time.
SAVE_INTERVAL_SECONDS = 2
#: The checkpoint entry that holds the bytes of best.ckpt.
BEST_CHECKPOINT_KEY = "hetaug_pl_best"


def _write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    # With a buffer, a full disk raises OSError instead of torch's uninformative RuntimeError.
    torch.save(checkpoint, buffer := io.BytesIO())
    with write_file_atomically(path) as temp_path:
        temp_path.write_bytes(buffer.getbuffer())


class AtomicCheckpointIO(TorchCheckpointIO):
    """Checkpoint I/O that replaces files atomically, and always loads with `weights_only=True`."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        _write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> Any:
        return read_checkpoint(path)


class RunCheckpoints(Checkpoint):
    """Writes best.ckpt and last.ckpt, and tracks the best epoch's metrics and the elapsed time.

    `ModelCheckpoint` is unsuitable: it discards its best score if the directory has moved, and it
    updates last.ckpt only on an improvement.

    Args:
        directory: The run directory.
        monitors: The metrics that select the best epoch. Each later one breaks ties of those before it.
        start_time: The `time.perf_counter()` value at the start of the run.
    """

    def __init__(self, directory: Path, monitors: Sequence[str], start_time: float) -> None:
        self.best_path, self.last_path = directory / "best.ckpt", directory / "last.ckpt"
        self.monitors, self.modes = monitors, get_monitor_modes()
        self.best_scores: dict[str, float] = {}
        self.seconds = {"prepare_seconds": 0.0, "train_seconds": 0.0}
        self._last_timestamp, self._next_save_time = start_time, -float("inf")
        self._pending_checkpoint: dict[str, Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"best_scores": self.best_scores, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = dict(state_dict["seconds"])
        self.best_scores = state_dict["best_scores"]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Embed best.ckpt in later checkpoints, so that a run can be resumed from any single one."""
        if trainer.is_global_zero and self.best_scores.get("best_epoch") not in (None, trainer.current_epoch):
            self._flush_best(trainer)
            content = bytearray(self.best_path.read_bytes())
            checkpoint[BEST_CHECKPOINT_KEY] = torch.frombuffer(content, dtype=torch.uint8)

    def restore_best(self, checkpoint: dict[str, Any], path: Path) -> None:
        """Write the best.ckpt that belongs to the checkpoint from which a run resumes.

        Args:
            checkpoint: The loaded checkpoint. It either embeds best.ckpt, or is the best itself.
            path: The file of `checkpoint`.
        """
        if checkpoint["callbacks"].get(self.state_key, {}).get("best_scores"):
            with write_file_atomically(self.best_path) as temp_path:
                payload = checkpoint.get(BEST_CHECKPOINT_KEY)
                temp_path.write_bytes(path.read_bytes() if payload is None else payload.numpy().tobytes())

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._add_elapsed_time("prepare_seconds")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._add_elapsed_time("train_seconds")
        metrics = {key: float(value) for key, value in trainer.callback_metrics.items() if key in self.modes}
        if metrics and (not self.best_scores or self._is_improvement(metrics)):
            self.best_scores = metrics | {"best_epoch": trainer.current_epoch}
            # The best epoch changes often, so keep a copy in memory and write it with the next last.ckpt.
            checkpoint = compat.dump_checkpoint(trainer)
            self._pending_checkpoint = apply_to_collection(checkpoint, torch.Tensor, torch.clone)
        is_last_epoch = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        is_last_epoch |= trainer.global_step == trainer.max_steps
        if trainer.strategy.broadcast(is_last_epoch or self._last_timestamp > self._next_save_time):
            self._flush_best(trainer)
            trainer.save_checkpoint(self.last_path, weights_only=False)
            self._next_save_time = self._last_timestamp + SAVE_INTERVAL_SECONDS

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._flush_best(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._flush_best(trainer)

    def _is_improvement(self, metrics: dict[str, float]) -> bool:
        """Return whether `metrics` is better than `best_scores`, comparing `monitors` lexicographically."""
        signs = {name: 1 if self.modes[name] == "max" else -1 for name in self.monitors}
        key, best_key = ([signs[name] * row[name] for name in signs] for row in (metrics, self.best_scores))
        return key > best_key

    def _flush_best(self, trainer: Trainer) -> None:
        checkpoint, self._pending_checkpoint = self._pending_checkpoint, None
        if checkpoint is not None and trainer.is_global_zero:
            self.best_path.with_name("result.json").unlink(missing_ok=True)  # it describes the old best.ckpt
            _write_checkpoint(checkpoint, self.best_path)

    def _add_elapsed_time(self, key: str) -> None:
        start_time, self._last_timestamp = self._last_timestamp, time.perf_counter()
        self.seconds[key] += self._last_timestamp - start_time
