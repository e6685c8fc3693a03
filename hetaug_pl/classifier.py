"""The LightningModule that trains any backbone with any augmenter."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

import hetaug_pl.utils.preload  # noqa: F401

# isort: split
import torch
from lightning import Callback, Trainer
from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.augment import Augmenter, Compose
from hetaug_pl.backbones import Backbone
from hetaug_pl.backbones.regularization import compute_regularization_factor
from hetaug_pl.callbacks.cuda_graph import OPTIMIZATION_HOOKS, CUDAGraphCallback, supports_cuda_graphs
from hetaug_pl.callbacks.early_stopping import ResumableEarlyStopping
from hetaug_pl.checkpoint_mixin import CheckpointMixin
from hetaug_pl.core.fingerprint import serialize_key
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.data import GraphDataModule
from hetaug_pl.data.loaders import SamplingSpec
from hetaug_pl.graph import Schema
from hetaug_pl.graph.ordering import sort_nodes
from hetaug_pl.graph.parts import is_reindexed
from hetaug_pl.ops.tensors import find_nonzero, promote_to_float32
from hetaug_pl.tasks import Task, get_monitor_modes
from hetaug_pl.tasks.calibration import TemperatureScaling
from hetaug_pl.utils import compat
from hetaug_pl.utils.distributed import disconnect_at_exit, gather_node_rows
from hetaug_pl.utils.errors import InputError, check_at_least, check_choice, check_instance, check_positive
from hetaug_pl.utils.logging import log_epoch_metrics
from hetaug_pl.utils.progress import show_progress
from hetaug_pl.utils.seeding import seed_generators


class PredictionOutput(NamedTuple):
    """The model's outputs for target nodes.

    Attributes:
        nodes: The node indices, `[num_nodes]`.
        logits: The calibrated logits, `[num_nodes, num_classes]`.
        embeddings: The input of the last layer, `[num_nodes, hidden]`.
    """

    nodes: Tensor
    logits: Tensor
    embeddings: Tensor


class NodeClassifier(CheckpointMixin):
    """Predicts the labels of a graph's target nodes. The labels determine the task.

    Args:
        backbone: The graph neural network.
        augmenter: The augmenter, or null for none.
        lr: Adam's learning rate. By default, the backbone's `lr`.
        weight_decay: Adam's L2 penalty on the backbone. By default, the backbone's `weight_decay`.
        monitor: The metric that selects the best epoch: val_loss, or a metric of the task such as
            val_micro_f1, val_macro_f1, val_roc_auc or val_average_precision. Auto is Micro-F1, or Macro-F1
            if one class has 70% of the training labels, with the validation loss as a second criterion.
        patience: The number of validations without improvement after which training stops. Null disables
            early stopping. Auto is 50, and down to 5 if an epoch has many mini-batches.
        replay: Whether a GPU runs the training and validation steps as CUDA graphs, if the backbone and the
            augmenter allow it. With "all", so does the optimizer step.
        adaptive: Whether the backbone adapts to the graph's statistics: it gets id embeddings and class
            priors, and a default dropout rate or weight decay is reduced if there are many labels.
        calibrate: Whether the logits are divided by a temperature that is fitted on the validation nodes.
    """

    search_space: ClassVar[SearchSpace] = {
        "lr": Range(5e-4, 0.05, log=True),
        "weight_decay": Range(1e-6, 0.01, log=True),
    }
    #: The task, which is set when the model is built.
    task: Task

    def __init__(
        self,
        backbone: Backbone,
        augmenter: Augmenter | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        monitor: str = "auto",
        patience: int | Literal["auto"] | None = "auto",
        replay: bool | Literal["all"] = True,
        adaptive: bool = True,
        calibrate: bool = True,
    ) -> None:
        super().__init__()
        check_instance("backbone", backbone, Backbone)
        check_instance("augmenter", augmenter, Augmenter, type(None))
        check_positive(lr=lr, patience=None if patience == "auto" else patience)
        check_at_least(0, weight_decay=weight_decay)
        check_choice("monitor", monitor, ["auto", *get_monitor_modes()])
        self.backbone, self.augmenter = backbone, augmenter or Augmenter()
        self.lr = backbone.lr if lr is None else lr
        self.weight_decay = backbone.weight_decay if weight_decay is None else weight_decay
        self.monitor, self.patience, self.replay = monitor, patience, replay
        self.adaptive, self.calibrate, self.calibration = adaptive, calibrate, TemperatureScaling()
        #: The per-class metrics of the latest `validate` or `test` call, by metric and class name.
        self.class_metrics: dict[str, dict[str, float]] = {}
        self._train_losses: list[Tensor] = []
        self._batch_outputs: list[Sequence[Tensor]] = []

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, with adopted callbacks as the augmenter."""
        names = "backbone", "lr", "weight_decay", "monitor", "patience", "replay", "adaptive", "calibrate"
        augmenter = self.augmenter if self._augmenters else None
        return {name: getattr(self, name) for name in names} | {"augmenter": augmenter}

    @property
    def _augmenters(self) -> list[Augmenter]:
        if isinstance(self.augmenter, Compose):
            return list(self.augmenter.parts)
        return [] if type(self.augmenter) is Augmenter else [self.augmenter]

    def adopt_augmenters(self, trainer: Trainer) -> None:
        """Move the augmenters among the callbacks of `trainer` into the model, so that their losses apply.

        Args:
            trainer: The trainer, whose `callbacks` are modified in place.
        """
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        new_augmenters = [callback for callback in callbacks if isinstance(callback, Augmenter)]
        callbacks[:] = [callback for callback in callbacks if not isinstance(callback, Augmenter)]
        # A model that was loaded from a checkpoint has them already.
        is_composed = len(new_augmenters) == 1 and isinstance(new_augmenters[0], Compose)
        last_augmenters = ([self.augmenter] if is_composed else self._augmenters)[-len(new_augmenters) :]
        last_key, new_key = serialize_key([last_augmenters, new_augmenters], ignore_defaults=True)
        if new_augmenters and last_key != new_key:
            augmenters = [*self._augmenters, *new_augmenters]
            self.augmenter = augmenters[0] if len(augmenters) == 1 else Compose(augmenters)

    def configure_callbacks(self) -> Sequence[Callback]:
        self.adopt_augmenters(self.trainer)
        callbacks: list[Callback] = []
        if supports_cuda_graphs(self.trainer):
            is_default = (
                getattr(type(self), name) is getattr(NodeClassifier, name) for name in OPTIMIZATION_HOOKS
            )
            callbacks.append(CUDAGraphCallback(captures_optimizer=self.replay == "all" and all(is_default)))
        if self.patience is not None and not self.trainer.early_stopping_callbacks:
            callbacks.append(ResumableEarlyStopping(self.monitor, self.patience))
        return callbacks

    def get_monitor(self, schema: Schema | None = None) -> str:
        """Resolve `monitor` to the metric that selects the best epoch.

        Args:
            schema: The schema that defines the task. By default, the model's.

        Returns:
            The name of a validation metric, such as "val_micro_f1".

        Raises:
            InputError: If the task does not have the metric that `monitor` names.
        """
        task = (schema or self.augmenter.schema).task
        monitor = task.default_monitor if self.monitor == "auto" else self.monitor
        names = [f"val_{name}" for name in (*task.metric_names, "loss")]
        if monitor not in names:
            raise InputError(f"monitor must be one of {', '.join(names)} for these labels; got {monitor}.")
        return monitor

    def setup(self, stage: str) -> None:
        data = self._datamodule
        if data is not None and stage == "fit":
            self.attach_datamodule(data)
        elif data is not None:  # attached later, since a checkpoint may still set the encoding
            self._apply_encoding(data, scoring=stage != "predict")
        elif self.backbone.is_built:
            self.task = self.augmenter.schema.task
        else:
            raise InputError("The model is not built. Pass datamodule=GraphData(graph), or call build first.")
        if self.trainer.world_size > 1:
            disconnect_at_exit()
            # DDP would copy these buffers in every step, which invalidates the caches built from them.
            compat.exclude_from_ddp(self, [name for name, _ in self.augmenter.named_buffers("augmenter")])

    def attach_datamodule(self, data: GraphDataModule, scoring: bool = True) -> None:
        """Bind the model to `data`: apply the training encoding, and build for its schema or check it.

        Args:
            data: The data module.
            scoring: Whether labels and a split are required.
        """
        self._apply_encoding(data, scoring)
        schema = data.schema
        if self.augmenter.is_built and is_reindexed(data.graph):
            schema = replace(schema, counts=self.augmenter.schema.counts)
        # Inferred metapaths depend on the labels, which may change.
        if self.augmenter.is_built and data.uses_inferred_metapaths:
            schema = replace(schema, metapaths=self.augmenter.schema.metapaths)
        self.build(schema)
        self.encoding, self.task = data.encoding, data.task

    def build(self, schema: Schema) -> None:
        """Create the parameters for `schema`, or check that they were created for it.

        Args:
            schema: The schema of the graph before augmentation.
        """
        if not schema.classes:
            raise InputError(f"Training requires labels in {schema.target}.y; `hetaug sample` does not.")
        self.augmenter.build(schema)
        schema = schema if self.adaptive else replace(schema, statistics=None)
        with seed_generators(self.augmenter.root_seed, "backbone"):
            self.backbone.build(self.augmenter.extend(schema))

    def make_sampling_spec(self, data: GraphDataModule) -> SamplingSpec:
        """Describe how to sample this model's mini-batches.

        Args:
            data: The data module to sample from.

        Returns:
            The augmenter's sampling view of the graph, the backbone's receptive field and the root seed.
        """
        if not self.backbone.is_built:  # Lightning requests an evaluation loader before any start hook
            self.attach_datamodule(data)
        graph = self.augmenter.make_sampling_view(data.graph)
        return SamplingSpec(graph, self.backbone.receptive_field, self.augmenter.root_seed)

    def on_fit_start(self) -> None:
        # A checkpoint has been restored by now, in which case the augmenter is prepared already.
        self._train_losses = []
        if (data := self._datamodule) is not None:
            self.digests = data.digests
            with show_progress(bool(self.trainer.progress_bar_callback) and self.trainer.is_global_zero):
                self.augmenter.prepare_distributed(self.trainer, data.graph.to(self.device))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        backbone_decay = self.weight_decay
        if self.backbone.is_built and backbone_decay == self.backbone.weight_decay:
            backbone_decay *= compute_regularization_factor(self.backbone.schema)
        groups = [
            {"params": [p for p in module.parameters() if p.requires_grad], "weight_decay": decay}
            for module, decay in ((self.backbone, backbone_decay), (self.augmenter, 0))
        ]
        # Lightning cannot clip gradients for a fused optimizer in mixed precision.
        uses_amp = compat.has_trainer(self) and "mixed" in self.trainer.precision
        return torch.optim.Adam([group for group in groups if group["params"]], self.lr, fused=not uses_amp)

    def forward(self, graph: HeteroData) -> Tensor:
        """Compute the calibrated logits on the evaluation view of `graph`.

        Args:
            graph: The full graph or a mini-batch.

        Returns:
            The logits of the target nodes, `[num_target_nodes, num_classes]`.
        """
        logits = self._apply_calibration(self.backbone(self.augmenter.evaluation_view(sort_nodes(graph))))
        index = graph[self.backbone.schema.target].get("canonical_index")
        return logits if index is None else logits[index]

    def compute_loss(self, graph: HeteroData, step: int | Tensor) -> Tensor:
        """Compute the training loss, including the augmenter's terms.

        Args:
            graph: The full graph or a mini-batch.
            step: The index of the training step, which seeds the views.

        Returns:
            A scalar.
        """
        return self.augmenter.objective(graph, self.backbone, step, self.global_rank)

    def compute_split_outputs(self, graph: HeteroData, split: str) -> Sequence[Tensor]:
        """Compute the uncalibrated logits of the nodes in a split.

        Args:
            graph: The full graph.
            split: "val" or "test".

        Returns:
            The logits, `[num_split_nodes, num_classes]`, and the labels, `[num_split_nodes, ...]`.
        """
        nodes = graph[self.backbone.schema.target]
        index = find_nonzero(nodes[f"{split}_mask"])
        logits = self.backbone.compute_selected_logits(self.augmenter.evaluation_view(graph), index)
        return [logits.float(), nodes.y.index_select(0, index)]

    def training_step(self, graph: HeteroData, batch_idx: int) -> Tensor:
        loss = self.compute_loss(graph, compat.get_total_batch_index(self.trainer))
        if self.trainer.world_size > 1:
            # DDP needs a gradient for every parameter, and some relations or steps produce none.
            loss = loss + 0 * sum(p.sum() for p in self.parameters() if p.requires_grad)
        self._train_losses.append(loss.detach())
        self.trainer.callback_metrics["train_loss"] = loss.detach()
        return loss

    def on_train_epoch_end(self) -> None:
        self._log_epoch({})  # the training loss of an epoch without validation

    def on_predict_start(self) -> None:
        self._batch_outputs = []
        if (data := self._datamodule) is not None and self.trainer.state.fn != "fit":
            self.attach_datamodule(data, scoring=not self.trainer.predicting)
            self.to(self.device)
            self.check_graph_digests(data, scoring=not self.trainer.predicting)

    on_validation_start = on_test_start = on_predict_start

    def validation_step(self, graph: HeteroData, batch_idx: int) -> None:
        split = "test" if self.trainer.testing else "val"
        if is_reindexed(graph):  # a mini-batch, whose seed nodes are scored at the end of the epoch
            nodes = graph[self.backbone.schema.target]
            seed_index = torch.arange(len(nodes.input_id), device=nodes.y.device)
            logits = self.backbone.compute_selected_logits(self.augmenter.evaluation_view(graph), seed_index)
            outputs = nodes.input_id, logits, nodes.y, nodes[f"{split}_mask"]
            self._batch_outputs.append([rows[: len(nodes.input_id)].clone() for rows in outputs])
        else:
            logits, labels = self.compute_split_outputs(graph, split)
            self._log_split(logits.cpu(), labels.cpu(), split)

    def on_validation_epoch_end(self) -> None:
        if self._batch_outputs:
            _, logits, labels, mask = gather_node_rows(self.trainer, self._batch_outputs)
            self._log_split(logits[mask].float(), labels[mask], "test" if self.trainer.testing else "val")

    test_step, on_test_epoch_end = validation_step, on_validation_epoch_end

    def predict_step(self, graph: HeteroData, batch_idx: int) -> PredictionOutput:
        logits, embeddings = self.backbone.compute_with_priors(self.augmenter.evaluation_view(graph))
        nodes = graph[self.backbone.schema.target].get("input_id", torch.arange(len(logits)))
        outputs = self._apply_calibration(logits), embeddings
        # A slice without a copy would keep all rows of the mini-batch in memory.
        return PredictionOutput(nodes, *(promote_to_float32(rows[: len(nodes)]).clone() for rows in outputs))

    def _apply_calibration(self, logits: Tensor) -> Tensor:
        return self.calibration(logits) if self.calibrate else logits

    def _log_split(self, logits: Tensor, labels: Tensor, split: str) -> None:
        """Compute and log the metrics of a split from its uncalibrated logits, which are on the CPU."""
        task, is_fitting = self.task, self.trainer.state.fn == "fit"
        if self.calibrate and is_fitting and not self.trainer.sanity_checking and logits.isfinite().all():
            self.calibration.temperature = task.fit_temperature(logits, labels)
        logits, names = self._apply_calibration(logits), task.metric_names
        if is_fitting:
            names = [n for n in names if not task.metric_specs[n].uses_scores or f"val_{n}" == self.monitor]
        values = {"loss": self._check_finite(task.compute_loss(logits, labels), split)}
        values |= task.compute_metrics(logits, labels, names)
        # GPUs can differ in the last digit.
        metrics = self.trainer.strategy.broadcast({f"{split}_{name}": v for name, v in values.items()})
        if not is_fitting:
            # Lightning moves floats to the device. NCCL would reject tensors on the CPU.
            scalars = {name: float(value) for name, value in metrics.items()}
            self.log_dict(scalars, batch_size=1, sync_dist=True, reduce_fx="max")
            self.class_metrics = {
                f"{split}_{name}": dict(zip(task.class_names, values.tolist(), strict=True))
                for name, values in task.compute_class_metrics(logits, labels).items()
            }
        elif self.monitor not in ("auto", *metrics):
            raise InputError(
                f"monitor={self.monitor} is undefined: no label has both positive and negative {split} nodes."
            )
        elif not self.trainer.sanity_checking:
            self._log_epoch(metrics)

    def _log_epoch(self, metrics: dict[str, Tensor]) -> None:
        if self._train_losses:
            loss, self._train_losses = torch.stack(self._train_losses).mean().cpu(), []
            metrics = {"train_loss": self._check_finite(loss, "training")} | metrics
        if metrics:
            log_epoch_metrics(self.trainer, metrics)

    def _check_finite(self, loss: Tensor, split: str) -> Tensor:
        if not math.isfinite(loss):
            raise InputError(
                f"The {split} loss is {float(loss)} in epoch {self.current_epoch}. Try a lower lr."
            )
        return loss
