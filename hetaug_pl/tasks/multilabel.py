"""Classification with any number of classes per node."""

from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from hetaug_pl.tasks.classification import ClassificationTask
from hetaug_pl.utils.errors import InputError


class MultilabelTask(ClassificationTask):
    """Predicts a set of classes per node. Labels are zeros and ones `[num_nodes, num_classes]`."""

    label_description = "int64 zeros and ones of shape [num_nodes, num_classes]"

    @staticmethod
    def accepts_labels(labels: Tensor) -> bool:
        return labels.dim() == 2 and not labels.is_floating_point()

    @staticmethod
    def count_outputs(labels: Tensor) -> int:
        return labels.shape[1]

    @staticmethod
    def check_labels(labels: Tensor, location: str) -> None:
        if not (((labels == 0) | (labels == 1)).all(1) | (labels < 0).all(1)).all():
            raise InputError(
                f"{location} has two dimensions, so each row must be zeros and ones, or all -1. "
                "Pass class indices in one dimension."
            )
        if labels.max() < 1:
            raise InputError(f"{location} needs at least two classes; got no positive label.")

    @property
    def options(self) -> dict[str, Any]:
        return {"task": "multilabel", "num_labels": self.output_channels, "validate_args": False}

    def compute_prior_logits(self) -> Tensor:
        return torch.tensor(self.priors).logit()

    def compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        is_labeled = labels[:, 0] >= 0
        losses = binary_cross_entropy_with_logits(logits, (labels > 0).to(logits.dtype), reduction="none")
        return (losses.sum(1) * is_labeled).sum() / is_labeled.sum()

    def to_decisions(self, logits: Tensor) -> Tensor:
        """Return a negative and a positive logit per class, `[num_nodes, num_classes, 2]`."""
        return torch.stack([torch.zeros_like(logits), logits], dim=2)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def predict(self, logits: Tensor) -> Tensor:
        """Select for each node the top-k classes with the highest expected F1.

        A threshold of 0.5 would predict no class for most nodes of a hard task.
        """
        probabilities, order = logits.float().sigmoid().sort(dim=1, descending=True, stable=True)
        counts = torch.arange(1, logits.shape[1] + 1, device=logits.device)
        # A ratio of expectations approximates the expected ratio. The empty set scores 1 if it is correct.
        expected_f1 = 2 * probabilities.cumsum(1) / (counts + probabilities.sum(1, keepdim=True))
        empty_set_f1 = (1 - probabilities).prod(1, keepdim=True)
        best_count = torch.cat([empty_set_f1, expected_f1], dim=1).argmax(1, keepdim=True)
        return torch.empty_like(order).scatter_(1, order, (counts <= best_count).long())

    def format_predictions(self, labels: Tensor) -> list[str]:
        return [self.separator.join(compress(self.class_names, row)) for row in labels.tolist()]
