"""The base class and the metrics of multi-class and multi-label classification."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import F1Score, Metric
from torchmetrics.functional import precision, recall
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from hetaug_pl.tasks.base import MetricSpec, Task
from hetaug_pl.tasks.calibration import fit_temperature

BALANCING_ITERATIONS = 2


class RankingMetric(Metric):
    """The mean of a binary metric over the columns that have positive and negative rows, or else NaN.

    torchmetrics' own macro average counts any other column as zero.

    Args:
        function: The binary metric of scores `[num_nodes]` in [0, 1] and labels `[num_nodes]`.
    """

    def __init__(self, function: Callable[..., Tensor], **options: Any) -> None:
        super().__init__(**options)
        self.function = function
        self.batches: list[Tensor]
        self.add_state("batches", [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Add logits and binary labels, both of shape `[num_nodes, num_columns]`."""
        # Unlike a sigmoid, softsign does not saturate, so it creates no ties.
        scores = (torch.nn.functional.softsign(logits.double()) + 1) / 2
        self.batches.append(torch.stack([scores, labels], dim=2))

    def compute(self) -> Tensor:
        columns = (column.T for column in torch.cat(self.batches).unbind(1))
        values = [self.function(scores, y.long()) for scores, y in columns if y.any() and not y.all()]
        return torch.tensor([float(value) for value in values]).mean()


def _make_f1_spec(label: str, average: Any) -> MetricSpec:
    return MetricSpec(label, lambda task, **options: F1Score(**task.options, average=average, **options))


def _make_ranking_spec(label: str, function: Callable[..., Tensor]) -> MetricSpec:
    return MetricSpec(label, lambda _, **options: RankingMetric(function, **options), uses_scores=True)


class ClassificationTask(Task):
    """A task whose logits belong to classes."""

    metric_specs: ClassVar[dict[str, MetricSpec]] = {
        "micro_f1": _make_f1_spec("Micro-F1", "micro"),
        "macro_f1": _make_f1_spec("Macro-F1", "macro"),
        "roc_auc": _make_ranking_spec("ROC-AUC", binary_auroc),
        "average_precision": _make_ranking_spec("Average precision", binary_average_precision),
    }

    @property
    @abstractmethod
    def options(self) -> dict[str, Any]:
        """The arguments that select this task in torchmetrics' classification metrics."""

    @abstractmethod
    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Return each class's probability, `[num_nodes, num_classes]`."""

    @abstractmethod
    def format_predictions(self, labels: Tensor) -> list[str]:
        """Return the text of each row of predicted `labels`."""

    def compute_consistency_loss(
        self, logits: Sequence[Tensor], temperature: float, balanced: bool
    ) -> Tensor:
        """Return the mean squared distance of the views' probabilities from their sharpened mean."""
        probabilities = torch.stack([self.to_decisions(view_logits).softmax(-1) for view_logits in logits])
        target = sharpen_probabilities(mean := probabilities.detach().mean(0), temperature)
        target = rebalance_classes(target, mean) if balanced else target
        return (probabilities - target).square().flatten(2).sum(2).mean()

    def fit_temperature(self, logits: Tensor, labels: Tensor) -> float:
        return fit_temperature(self.to_decisions(logits), labels)

    def make_prediction_columns(self, logits: Tensor) -> dict[str, Any]:
        columns = zip(self.class_names, self.compute_probabilities(logits).numpy().T, strict=True)
        predictions = self.format_predictions(self.predict(logits))
        return {"prediction": predictions} | {f"probability_{name}": values for name, values in columns}

    def compute_class_metrics(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        predictions = self.predict(logits)
        return {f.__name__: f(predictions, labels, **self.options, average=None) for f in (precision, recall)}


def sharpen_probabilities(probabilities: Tensor, temperature: float) -> Tensor:
    """Raise `probabilities` to the power `1 / temperature` and normalize the last dimension, detached."""
    return (probabilities.detach().log() / temperature).softmax(-1)


def rebalance_classes(targets: Tensor, probabilities: Tensor) -> Tensor:
    """Rescale `targets`, `[num_nodes, ..., num_classes]`, to the class frequencies of `probabilities`.

    Sharpening amplifies the most frequently predicted classes, which can collapse the predictions.
    """
    for _ in range(BALANCING_ITERATIONS):
        targets = targets * (probabilities.mean(0) / targets.mean(0).clamp(min=1e-9))
        targets = targets / targets.sum(-1, keepdim=True)
    return targets
