"""The context of one training step, which an augmenter's loss hooks receive."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from typing import cast

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.backbones import Backbone
from hetaug_pl.graph.parts import get_loss_node_count
from hetaug_pl.ops.tensors import find_nonzero
from hetaug_pl.tasks import Task

#: A function from a graph to the logits of its target nodes, `[num_nodes, num_classes]`.
Model = Callable[[HeteroData], Tensor]


class Step:
    """The views and the model of one training step, which `Augmenter.objective` passes to the loss hooks.

    No view has validation or test labels. Views and their logits are cached for the duration of the step.

    Args:
        number: The zero-based index of the step.
        model: The model that is being trained.
        task: The prediction task.
        graph: The input graph or mini-batch.
        draw: A function from a sample index to a training view.
        fix: A function that returns the evaluation view.
        penalty_index: The sorted target nodes whose logits the penalty reads, or `None` for all.

    Attributes:
        number: The zero-based index of the step. It is a scalar tensor in a CUDA graph.
        task: The prediction task, which defines the supervised loss and the consistency distance.
        graph: The input graph or mini-batch, before any augmentation.
        view: The training view that `draw` sampled for this step.
        node_count: The number of leading target nodes that the loss covers: the seed nodes in a batch from
            a PyG loader, and otherwise `None` for all nodes.
        labeled_views: The result of `supervised_views`, which is set before `penalty` runs.
        steady_norms: Whether only `reference` updates the running statistics of batch normalization.
            It applies if `reference` is one of `labeled_views`.
    """

    def __init__(
        self,
        number: int | Tensor,
        model: Model,
        task: Task,
        graph: HeteroData,
        draw: Callable[[int], HeteroData],
        fix: Callable[[], HeteroData],
        penalty_index: Tensor | None = None,
    ) -> None:
        self.number, self.task, self.graph, self.penalty_index = number, task, graph, penalty_index
        self.node_count = get_loss_node_count(graph, graph.target_type)
        self.view = draw(0)
        self.labeled_views: list[HeteroData] = []
        self.steady_norms = True
        self._model, self._draw_view, self._make_reference = model, draw, fix
        self._view_cache: dict[Hashable, HeteroData] = {0: self.view}
        self._logit_cache: dict[int, tuple[HeteroData, Tensor]] = {}
        self._pruned_logit_cache: dict[int, tuple[HeteroData, Tensor]] = {}

    @cached_property
    def reference(self) -> HeteroData:
        """The evaluation view of `graph`, from the augmenter's `fix`. It is created on first access."""
        return self._make_reference()

    def get_views(self, count: int) -> list[HeteroData]:
        """Return independently sampled training views.

        Args:
            count: The number of views.

        Returns:
            The views, of which the first is `view`.
        """
        return [self.get_cached_view(index, partial(self._draw_view, index)) for index in range(count)]

    def get_cached_view(self, key: Hashable, make_view: Callable[[], HeteroData]) -> HeteroData:
        """Return a view that is created at most once per step.

        Args:
            key: The cache key. Integer keys are reserved for `get_views`.
            make_view: The function that creates the view on a cache miss.

        Returns:
            The view that is cached under `key`.
        """
        if key not in self._view_cache:
            self._view_cache[key] = make_view()
        return self._view_cache[key]

    def get_logits(self, view: HeteroData) -> Tensor:
        """Return the model's logits on a view. The model runs at most once per view.

        Args:
            view: A view of this step.

        Returns:
            The logits of the target nodes that the loss covers, `[num_nodes, num_classes]`.
        """
        if id(view) not in self._logit_cache:
            with self._select_norm_mode(view):
                logits = self._model(view)[: self.node_count]
            self._logit_cache[id(view)] = view, logits  # the reference to `view` prevents reuse of its id
        return self._logit_cache[id(view)][1]

    def get_penalty_logits(self, view: HeteroData) -> Tensor:
        """Return the rows `penalty_index` of `get_logits`, without computing the other rows if possible.

        Args:
            view: A view of this step.

        Returns:
            The logits, `[num_selected, num_classes]`.
        """
        if (index := self.penalty_index) is None:
            return self.get_logits(view)
        return self._get_pruned_logits(view, index) if self._can_prune(view) else self.get_logits(view)[index]

    def decisions(self, view: HeteroData) -> Tensor:
        """Return the model's logits on a view, shaped for a softmax over the last dimension.

        Args:
            view: A view of this step.

        Returns:
            Logits `[num_nodes, num_classes]`, or `[num_nodes, num_classes, 2]` for a multi-label task.

        Raises:
            InputError: If the task has no classes.
        """
        return self.task.to_decisions(self.get_logits(view))

    def compute_supervised_loss(self, view: HeteroData) -> Tensor:
        """Compute the task's loss on the training nodes.

        Args:
            view: A view of this step.

        Returns:
            The scalar loss.
        """
        labels = self.graph[self.graph.target_type].y
        if self._can_prune(view):
            index = self._train_index
            return self.task.compute_loss(self._get_pruned_logits(view, index), labels[index])
        return self.task.compute_loss(self.get_logits(view), labels[: self.node_count])

    def get_warmup_factor(self, warmup: int) -> Tensor | float:
        """Return the multiplier of a linear warm-up.

        Without a warm-up, a consistency loss can collapse the predictions to one class.

        Args:
            warmup: The number of warm-up steps, or 0 for none.

        Returns:
            The scalar `min(number / warmup, 1)`, or 1 if `warmup` is 0.
        """
        return torch.as_tensor(self.number / warmup).clamp(max=1) if warmup else 1

    @cached_property
    def _train_index(self) -> Tensor:
        return find_nonzero(self.graph[self.graph.target_type].train_mask, self.node_count)

    @cached_property
    def _loss_index(self) -> Tensor:
        """The nodes that a loss term reads. `_train_index` is not copied, as it keys the cached blocks."""
        if self.penalty_index is None or not len(self.penalty_index):
            return self._train_index
        return torch.cat([self._train_index, self.penalty_index]).unique()

    def _can_prune(self, view: HeteroData) -> bool:
        index, model = self.penalty_index, self._model
        is_supported = index is not None and isinstance(model, Backbone) and model.can_prune(index)
        return is_supported and id(view) not in self._logit_cache

    def _get_pruned_logits(self, view: HeteroData, index: Tensor) -> Tensor:
        """Return the logits of `index`, a subset of `_loss_index`. The model runs at most once per view."""
        if id(view) not in self._pruned_logit_cache:
            with self._select_norm_mode(view):
                logits = cast(Backbone, self._model).compute_selected_logits(view, self._loss_index)
            self._pruned_logit_cache[id(view)] = view, logits
        return self._pruned_logit_cache[id(view)][1][torch.searchsorted(self._loss_index, index)]

    def _select_norm_mode(self, view: HeteroData) -> AbstractContextManager[None]:
        """Return the context in which the model runs on `view`, as `steady_norms` describes."""
        reference = vars(self).get("reference", view)  # does not evaluate the cached property
        is_other_view = view is not reference and any(v is reference for v in self.labeled_views)
        return _freeze_norm_stats(self._model) if self.steady_norms and is_other_view else nullcontext()


@contextmanager
def _freeze_norm_stats(model: Model) -> Iterator[None]:
    """Keep the running mean and variance of the batch normalization layers in `model` constant."""
    modules = model.modules() if isinstance(model, nn.Module) else ()
    momenta = {norm: norm.momentum for norm in modules if isinstance(norm, nn.BatchNorm1d | nn.SyncBatchNorm)}
    try:
        for norm in momenta:
            norm.momentum = 0
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
