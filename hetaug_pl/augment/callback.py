"""The Lightning callback interface of an augmenter, which works with any LightningModule."""

from abc import ABC, abstractmethod
from typing import Any

from lightning import Callback, Trainer
from torch_geometric.data import HeteroData

from hetaug_pl.graph.parts import is_reindexed
from hetaug_pl.utils import compat


class ViewCallback(Callback, ABC):
    """Replaces the contents of each batch with its view for the duration of one step.

    A callback cannot return a new batch to Lightning, so the batch's attributes are swapped in place. They
    are restored after the step, so that edits do not accumulate if a loader yields the same object again.
    """

    #: During a step: the batch, its original attributes, and the view.
    _original_batch: tuple[HeteroData, dict[str, Any], HeteroData] | None = None

    @abstractmethod
    def prepare_distributed(self, trainer: Trainer, data: HeteroData) -> None:
        """Fit the state on the graph `data`, once for all ranks of `trainer`.

        Args:
            trainer: The trainer.
            data: The full graph.
        """

    @abstractmethod
    def make_training_view(self, data: HeteroData, step: int, rank: int = 0) -> HeteroData:
        """Sample the view for a training step.

        Args:
            data: The full graph or a mini-batch.
            step: The index of the step, which seeds the view.
            rank: The process rank, which also seeds the view.

        Returns:
            The augmented graph.
        """

    @abstractmethod
    def evaluation_view(self, data: HeteroData) -> HeteroData:
        """Create the view for validation, testing and prediction.

        Args:
            data: The full graph or a mini-batch.

        Returns:
            The augmented graph.
        """

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        """Swap the training view into `batch`."""
        self._prepare_for_batch(trainer, batch)
        step = compat.get_total_batch_index(trainer)
        self._swap_in_view(batch, self.make_training_view(batch, step, trainer.global_rank))

    def _on_evaluation_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._prepare_for_batch(trainer, batch)
        self._swap_in_view(batch, self.evaluation_view(batch))

    def _prepare_for_batch(self, trainer: Trainer, batch: HeteroData) -> None:
        """Prepare on `batch`, or on the data module's full graph if `batch` is a mini-batch."""
        data = trainer.datamodule  # type: ignore[attr-defined]
        self.prepare_distributed(trainer, getattr(data, "graph", batch) if is_reindexed(batch) else batch)

    def _swap_in_view(self, batch: HeteroData, view: HeteroData) -> None:
        self._original_batch = batch, dict(vars(batch)), view  # the stores refer to `view` only weakly
        vars(batch).update(vars(view))

    def _restore_batch(self, *_: Any, **__: Any) -> None:
        if self._original_batch is not None:
            batch, attributes, _view = self._original_batch
            vars(batch).update(attributes)
            self._original_batch = None

    on_validation_batch_start = on_test_batch_start = on_predict_batch_start = _on_evaluation_batch_start
    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _restore_batch
    on_exception = _restore_batch
