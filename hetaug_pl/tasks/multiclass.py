"""Classification with one class per node."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hetaug_pl.tasks.classification import ClassificationTask
from hetaug_pl.utils.errors import InputError

#: From this frequency of the largest class, Micro-F1 hardly separates a model from a constant prediction.
DOMINANT_CLASS_PRIOR = 0.7
#: Lowercase names that mark the positive class of a binary target.
POSITIVE_CLASS_NAMES = {"1", "+1", "1.0", "true", "t", "yes", "y", "positive", "pos"}


class MulticlassTask(ClassificationTask):
    """Predicts one class per node. Labels are class indices `[num_nodes]`.

    With two classes it also has ROC-AUC and average precision. The positive class is the one whose name
    is in `POSITIVE_CLASS_NAMES`, or else the less frequent one among the training nodes.
    """

    label_description = "int64 class indices of shape [num_nodes]"

    @staticmethod
    def accepts_labels(labels: Tensor) -> bool:
        return labels.dim() == 1 and not labels.is_floating_point()

    @staticmethod
    def count_outputs(labels: Tensor) -> int:
        return int(labels.max()) + 1

    @staticmethod
    def check_labels(labels: Tensor, location: str) -> None:
        if labels.max() < 1 or labels[labels >= 0].min() == labels.max():
            raise InputError(f"{location} needs at least two classes. Negative labels mark unlabeled nodes.")

    @property
    def options(self) -> dict[str, Any]:
        return {"task": "multiclass", "num_classes": self.output_channels, "validate_args": False}

    @property
    def metric_names(self) -> list[str]:
        is_binary = self.output_channels == 2
        return [name for name, spec in self.metric_specs.items() if is_binary or not spec.uses_scores]

    @property
    def default_monitor(self) -> str:
        return "val_macro_f1" if max(self.priors, default=0) >= DOMINANT_CLASS_PRIOR else "val_micro_f1"

    def compute_prior_logits(self) -> Tensor:
        log_priors = torch.tensor(self.priors).log()
        return log_priors - log_priors.mean()

    def compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(logits, labels, ignore_index=-1)

    def to_decisions(self, logits: Tensor) -> Tensor:
        return logits

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def predict(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def compute_scores(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        has_positive_name = [name.lower() in POSITIVE_CLASS_NAMES for name in self.class_names]
        is_first_rarer = bool(self.priors) and self.priors[0] < self.priors[1]
        positive_id = has_positive_name.index(True) if any(has_positive_name) else int(not is_first_rarer)
        return logits[:, [positive_id]] - logits[:, [1 - positive_id]], labels[:, None] == positive_id

    def format_predictions(self, labels: Tensor) -> list[str]:
        return [self.class_names[index] for index in labels.tolist()]
