"""A minimal task that the package lacks, for tests that register it in `TASKS`."""

from typing import ClassVar

import torch
from torchmetrics import MeanAbsoluteError

from hetaug_pl.tasks import MetricSpec, Task


class RegressionTask(Task):
    label_description = "float32 values of shape [num_nodes]"
    missing_label = torch.nan
    metric_specs: ClassVar = {
        "mae": MetricSpec("MAE", lambda _, **options: MeanAbsoluteError(**options), "min", is_fraction=False)
    }

    @staticmethod
    def accepts_labels(labels):
        return labels.dim() == 1 and labels.is_floating_point()

    @staticmethod
    def count_outputs(labels):
        return 1

    def compute_loss(self, logits, labels):
        is_labeled = ~labels.isnan()
        return (logits[is_labeled, 0] - labels[is_labeled]).square().mean()

    def predict(self, logits):
        return logits[:, 0]
