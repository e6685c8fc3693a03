"""The base class of tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection

from hetaug_pl.utils.errors import InputError


class MetricSpec(NamedTuple):
    """A scalar metric of a task.

    Attributes:
        label: The name in tables and plots.
        make_metric: A function from the task and the keyword arguments of a torchmetrics `Metric` to one.
        mode: Whether the best value is the maximum or the minimum.
        is_fraction: Whether the value lies in [0, 1], so that reports show it as a percentage.
        uses_scores: Whether the metric reads `Task.compute_scores` instead of `Task.predict`.
            These are computed during training only if they are the monitor.
    """

    label: str
    make_metric: Callable[..., Metric]
    mode: Literal["max", "min"] = "max"
    is_fraction: bool = True
    uses_scores: bool = False


class Task(ABC):
    """A kind of target: its validation, output head, loss, consistency distance, metrics and predictions.

    Logits have shape `[num_nodes, output_channels]`, and labels have `num_nodes` rows. An unlabeled
    node has `missing_label` in its row.

    Args:
        output_channels: The number of logits per node.
        priors: The frequency of each class among the training nodes, if the task has classes.
        class_names: The name of each logit. By default, its index.
        separator: The separator of several class names in one cell of a predictions file.
    """

    #: The labels that `accepts_labels` accepts, for error messages.
    label_description: ClassVar[str]
    missing_label: ClassVar[float] = -1
    #: The scalar metrics by name. The first is the default `monitor` and `metric`.
    metric_specs: ClassVar[dict[str, MetricSpec]]

    def __init__(
        self,
        output_channels: int,
        priors: Sequence[float] = (),
        class_names: Sequence[str] = (),
        separator: str = "|",
    ) -> None:
        self.output_channels, self.priors, self.separator = output_channels, priors, separator
        self.class_names = class_names or list(map(str, range(output_channels)))
        self._metric_cache: dict[tuple[str, ...], MetricCollection] = {}

    @staticmethod
    @abstractmethod
    def accepts_labels(labels: Tensor) -> bool:
        """Check whether `labels` have the format of this task.

        Args:
            labels: The labels of any task, `[num_nodes, ...]`.

        Returns:
            Whether their dtype and number of dimensions match `label_description`.
        """

    @staticmethod
    @abstractmethod
    def count_outputs(labels: Tensor) -> int:
        """Infer `output_channels` from the labels.

        Args:
            labels: The labels, `[num_nodes]` or `[num_nodes, output_channels]`.

        Returns:
            The number of logits per node.
        """

    @staticmethod  # noqa: B027
    def check_labels(labels: Tensor, location: str) -> None:
        """Validate the values of `labels`.

        Args:
            labels: The labels, `[num_nodes]` or `[num_nodes, output_channels]`.
            location: The name of the labels in error messages, such as "paper.y".

        Raises:
            InputError: If the values are invalid.
        """

    def make_head(self, in_channels: int) -> nn.Module:
        """Create the output layer of a backbone.

        Args:
            in_channels: The dimension of the embeddings.

        Returns:
            A module that maps `[num_nodes, in_channels]` to `[num_nodes, output_channels]`.
        """
        return nn.Linear(in_channels, self.output_channels)

    def compute_prior_logits(self) -> Tensor:
        """Compute the offset that is added to every node's logits.

        Returns:
            A tensor of shape `[output_channels]`, or `[0]` for no offset.
        """
        return torch.zeros(0)

    @abstractmethod
    def compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Compute the supervised loss.

        Args:
            logits: The logits, `[num_nodes, output_channels]`.
            labels: The labels, `[num_nodes]` or `[num_nodes, output_channels]`.

        Returns:
            The mean loss of the labeled nodes, as a scalar.
        """

    def compute_consistency_loss(
        self, logits: Sequence[Tensor], temperature: float, balanced: bool
    ) -> Tensor:
        """Compute the mean squared distance of several views' outputs from their mean.

        Args:
            logits: The logits of each view, each `[num_nodes, output_channels]`.
            temperature: The sharpening temperature, for tasks with classes.
            balanced: Whether sharpening preserves the class frequencies, for tasks with classes.

        Returns:
            A scalar.
        """
        outputs = torch.stack(list(logits))
        return (outputs - outputs.detach().mean(0)).square().sum(2).mean()

    def to_decisions(self, logits: Tensor) -> Tensor:
        """Reshape `logits` so that a softmax over the last dimension gives probabilities.

        Args:
            logits: The logits, `[num_nodes, output_channels]`.

        Returns:
            `[num_nodes, output_channels]`, or `[num_nodes, output_channels, 2]` for multi-label targets.

        Raises:
            InputError: If the task has no classes.
        """
        raise InputError(f"This augmenter requires class labels; got a {type(self).__name__}.")

    def fit_temperature(self, logits: Tensor, labels: Tensor) -> float:
        """Fit the temperature that calibrates `logits`.

        Args:
            logits: The finite logits of labeled nodes, `[num_nodes, output_channels]`.
            labels: The labels, `[num_nodes]` or `[num_nodes, output_channels]`.

        Returns:
            The divisor of the logits.
        """
        return 1.0

    @abstractmethod
    def predict(self, logits: Tensor) -> Tensor:
        """Convert logits to predicted labels.

        Args:
            logits: The logits, `[num_nodes, output_channels]`.

        Returns:
            A tensor in the shape of the labels, `[num_nodes]` or `[num_nodes, output_channels]`.
        """

    def compute_scores(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the inputs of the metrics that have `uses_scores`.

        Args:
            logits: The logits, `[num_nodes, output_channels]`.
            labels: The labels, `[num_nodes]` or `[num_nodes, output_channels]`.

        Returns:
            The scores and their targets. For tasks with classes, both are `[num_nodes, num_scores]`.
        """
        return logits, labels

    def make_prediction_columns(self, logits: Tensor) -> dict[str, Any]:
        """Create the columns of a predictions file that follow `id`.

        Args:
            logits: The logits, `[num_nodes, output_channels]`.

        Returns:
            A list of strings or a NumPy array per column name, each of length `num_nodes`.
        """
        return {"prediction": self.predict(logits).numpy()}

    @property
    def metric_names(self) -> list[str]:
        """The keys of `metric_specs` that apply to this number of outputs."""
        return list(self.metric_specs)

    @property
    def default_monitor(self) -> str:
        """The metric that selects the best epoch under `monitor="auto"`."""
        return f"val_{self.metric_names[0]}"

    def compute_metrics(self, logits: Tensor, labels: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        """Compute metrics of labeled nodes on the CPU.

        Args:
            logits: The calibrated logits, `[num_nodes, output_channels]`.
            labels: The labels, `[num_nodes]` or `[num_nodes, output_channels]`.
            names: A subset of `metric_names`.

        Returns:
            A scalar per name. A metric that is undefined for these labels is omitted.
        """
        values: dict[str, Tensor] = {}
        for uses_scores in (False, True):
            if group := tuple(name for name in names if self.metric_specs[name].uses_scores == uses_scores):
                inputs = (
                    self.compute_scores(logits, labels) if uses_scores else (self.predict(logits), labels)
                )
                values |= self._run_collection(group, *inputs)
        return {name: value for name, value in values.items() if not value.isnan()}

    def compute_class_metrics(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Compute the metrics that have a value per class.

        Args:
            logits: The logits, `[num_nodes, output_channels]`.
            labels: The labels, `[num_nodes]` or `[num_nodes, output_channels]`.

        Returns:
            A tensor of shape `[output_channels]` per metric name.
        """
        return {}

    def _run_collection(self, names: tuple[str, ...], *inputs: Tensor) -> dict[str, Tensor]:
        if names not in self._metric_cache:
            # Every rank holds all rows, so nothing is synchronized.
            metrics: Any = {
                name: self.metric_specs[name].make_metric(self, sync_on_compute=False) for name in names
            }
            self._metric_cache[names] = MetricCollection(metrics, compute_groups=False)
        collection = self._metric_cache[names]
        try:
            collection.update(*inputs)
            return collection.compute()
        finally:
            collection.reset()
