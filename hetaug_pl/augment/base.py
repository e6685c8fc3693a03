"""The base class of augmenters."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain

import torch
from lightning import Trainer
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from hetaug_pl.augment.callback import ViewCallback
from hetaug_pl.augment.hook_checks import forbid_inplace_writes, forbid_unregistered_state
from hetaug_pl.augment.step import Model, Step
from hetaug_pl.core.component import Component
from hetaug_pl.core.fingerprint import serialize_key
from hetaug_pl.graph import Schema
from hetaug_pl.graph.checks import check_graph
from hetaug_pl.graph.ordering import sort_nodes
from hetaug_pl.graph.parts import is_reindexed
from hetaug_pl.graph.schema import get_target_type
from hetaug_pl.utils.distributed import call_on_rank_zero, copy_state_to_cpu
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.seeding import get_root_seed, seed_generators

#: The node attributes that are masked or removed while a hook runs, and restored in its view.
LABEL_KEYS = ("y", "val_mask", "test_mask")


class Augmenter(Component, ViewCallback, BaseTransform):
    """The base class of augmenters, which create views of a graph. The base class itself is the identity.

    A view is an augmented copy of a graph. An augmenter can be an argument of `NodeClassifier`, a Lightning
    callback or a PyG transform. A subclass overrides any of the hooks `extend`, `create`, `learn`, `draw`,
    `fix`, `ground`, `supervised_views`, `penalty`, `select_penalty_nodes` and `diagnostics`.

    - A hook receives a shallow copy of the graph, without `val_mask` and `test_mask`, in which only the
      training nodes are labeled. Rebind its attributes; an in-place write to a tensor raises `InputError`.
    - Hooks run with torch's default generator seeded, so functions such as `torch.rand` are reproducible.
    - Parameters and buffers are stored in the checkpoint, and parameters train with the backbone.
    - After `learn`, the graph can be a mini-batch. Use `rows_for` and `edges_for` from
      `hetaug_pl.graph.parts` to index per-node and per-edge state by its nodes.

    Attributes:
        schema: The schema of the input graph. It is set after `create` returns.
        seed: The root seed of all random streams. By default, the run's seed when the augmenter is built.
        is_prepared: Whether `learn` has run, or its state has been loaded.
        calls: The number of training views that the augmenter has returned as a transform.
        remembered: The names of JSON-serializable attributes that the checkpoint stores. Extend it as in
            `(*Augmenter.remembered, "words")`.
        search_space: The constructor arguments that `tune` searches, each with a `Range` or a list of values.
        replayable: Whether a training step can be captured as a CUDA graph. That requires fixed shapes, no
            host-side random numbers or synchronization, and no Python state that changes between steps.
            It is not inherited.

    Examples:
        ```python
        class FeatureNoise(Augmenter):
            def __init__(self, scale: float = 0.1):
                super().__init__()
                self.scale = scale

            def draw(self, graph):
                nodes = graph[self.schema.target]
                nodes.x = nodes.x + self.scale * torch.randn_like(nodes.x)
                return graph


        model = NodeClassifier(HGT(), FeatureNoise())
        ```
    """

    remembered = ("seed", "is_prepared", "calls")
    replayable = True

    def __init__(self) -> None:
        super().__init__()
        self.seed: int | None = None
        self.is_prepared = False
        self.calls = 0

    # Hooks for subclasses

    def extend(self, schema: Schema) -> Schema:
        """Declare the features and relations that the views add, so that the backbone is built for them.

        Args:
            schema: The schema of the input graph.

        Returns:
            The schema of the views, from `with_width` or `with_target_graphs`. By default, `schema`.
        """
        return schema

    def learn(self, graph: HeteroData) -> None:
        """Fit the augmenter's state, once before training. By default, do nothing.

        The only public attributes that it may set are parameters, buffers and those in `remembered`.

        Args:
            graph: The full graph.
        """

    def draw(self, graph: HeteroData) -> HeteroData:
        """Sample a training view. The random stream differs per step and rank.

        Args:
            graph: The full graph or a mini-batch.

        Returns:
            The view, which can be `graph` with rebound attributes. By default, `fix(graph)`.
        """
        return self.fix(graph)

    def fix(self, graph: HeteroData) -> HeteroData:
        """Create the evaluation view. The random stream is the same in every call.

        Args:
            graph: The full graph or a mini-batch.

        Returns:
            The view for validation, testing and prediction. By default, `graph`.
        """
        return graph

    def ground(self, graph: HeteroData) -> HeteroData:
        """Create the graph from which mini-batches are sampled.

        Override it if `fix` adds edges whose source nodes a mini-batch must contain.

        Args:
            graph: The full graph.

        Returns:
            The graph with those edges. By default, `graph`.
        """
        return graph

    def supervised_views(self, step: Step) -> list[HeteroData]:
        """Select the views over which the supervised loss is averaged.

        Args:
            step: The current training step.

        Returns:
            At least one view. By default, `[step.view]`.
        """
        return [step.view]

    def penalty(self, step: Step) -> Tensor | float:
        """Compute a term to add to the supervised loss, such as a consistency loss.

        Args:
            step: The current training step.

        Returns:
            A scalar. By default, 0.
        """
        return 0

    def select_penalty_nodes(self, graph: HeteroData) -> Tensor | None:
        """Select the target nodes whose logits `penalty` reads, so that a step can skip the unread ones.

        Args:
            graph: The full graph or a mini-batch.

        Returns:
            The sorted nodes for `Step.get_penalty_logits`, or `None` for all nodes. By default, all nodes
            if `penalty` is overridden, and otherwise none.
        """
        return graph.edge_stores[0].edge_index[0, :0] if self.inherits_penalty(Augmenter) else None

    def diagnostics(self) -> dict[str, Tensor]:
        """Return the tensors to log to W&B as `augmenter/<name>`.

        A scalar is logged periodically during training. At the end of the run, a vector `[num_steps]` is
        plotted over the steps of `learn`, and a matrix is plotted as a heat map.

        Returns:
            The tensors by name. By default, none.
        """
        return {}

    # Methods for callers

    def build(self, schema: Schema) -> Augmenter:
        """Run `create` for `schema` in its own random stream, or check `schema` if already built."""
        if type(self).forward is not Augmenter.forward:
            raise InputError(f"{self.name} overrides `forward`, which training never calls. Override `draw`.")
        # A separate stream keeps the backbone's initial weights independent of the augmenter.
        with seed_generators(self.root_seed, "create"):
            return super().build(schema)

    def prepare(self, data: HeteroData) -> Schema:
        """Build the augmenter and run `learn`, unless it is already prepared.

        Args:
            data: The full graph.

        Returns:
            The schema of the views, for which a model must be built.

        Raises:
            InputError: If the augmenter is not prepared and `data` is invalid or a mini-batch.
        """
        if not self.is_prepared:
            if isinstance(data, HeteroData) and is_reindexed(data):
                raise InputError(f"Call prepare on {self.name} with the full graph first; got a mini-batch.")
            check_graph(data, get_target_type(data), requires_labels=False)
            with torch.inference_mode(False):
                self.build(Schema.from_data(data, with_statistics=not self.is_built))
                write_guard = forbid_inplace_writes(data, f"{self.name}.learn")
                with self._seed_stream(data, "learn"), write_guard, forbid_unregistered_state(self):
                    self.learn(self._mask_labels(data))
            self.is_prepared = True
        return self.extend(self.schema)

    def prepare_distributed(self, trainer: Trainer, data: HeteroData) -> None:
        """Run `prepare` on rank zero, and broadcast the fitted state to all ranks.

        Args:
            trainer: The trainer, whose strategy performs the broadcast.
            data: The full graph.
        """

        def prepare_state() -> dict[str, Tensor]:
            self.prepare(data)
            return copy_state_to_cpu(self)

        if trainer.world_size == 1:
            self.prepare(data)
        elif not self.is_prepared:
            self.load_state_dict(call_on_rank_zero(trainer, prepare_state))

    def make_training_view(self, data: HeteroData, step: int, rank: int = 0) -> HeteroData:
        """Run `draw` in the random stream of a step and rank, after `prepare`.

        Args:
            data: The full graph or a mini-batch. It is not modified.
            step: The index of the training step.
            rank: The rank of this process.

        Returns:
            The training view, with the labels and masks of `data`.
        """
        self.prepare(data)
        return self._draw_with_seed(data, step, rank, 0)

    def evaluation_view(self, data: HeteroData) -> HeteroData:
        """Run `fix` in its fixed random stream, after `prepare`.

        Args:
            data: The full graph or a mini-batch. It is not modified.

        Returns:
            The view for validation, testing and prediction, with the labels and masks of `data`.
        """
        self.prepare(data)
        with self._seed_stream(data, "fix"):
            return self._run_view_hook(self.fix, data)

    def make_sampling_view(self, data: HeteroData) -> HeteroData:
        """Run `ground` in the random stream of `fix`, after `prepare`.

        Args:
            data: The full graph. It is not modified.

        Returns:
            The graph from which mini-batches are sampled, with its nodes in canonical order.
        """
        self.prepare(data)
        with self._seed_stream(data, "fix"):
            return self._run_view_hook(self.ground, sort_nodes(data))

    def objective(self, data: HeteroData, model: Model, step: int | Tensor, rank: int = 0) -> Tensor:
        """Compute the loss of a training step: the mean loss on `supervised_views`, plus `penalty`.

        Args:
            data: The full graph or a mini-batch, with `y` and `train_mask`. It is not modified.
            model: A function from a view to the target nodes' logits, `[num_nodes, num_classes]`.
            step: The index of the training step, which seeds the views.
            rank: The rank of this process, which also seeds the views.

        Returns:
            The scalar loss.

        Raises:
            InputError: If the target type lacks `y` or `train_mask`.
        """
        self.prepare(data)
        graph = self._mask_labels(data)
        if "y" not in graph[self.schema.target]:
            raise InputError("data needs `y` and `train_mask` for a loss. GraphData(data).graph adds masks.")
        draw_fn, fix = partial(self._draw_with_seed, graph, step, rank), partial(self.evaluation_view, graph)
        with self._seed_stream(data, "loss", step, rank):
            context = Step(
                step, model, self.schema.task, graph, draw_fn, fix, self.select_penalty_nodes(graph)
            )
            context.labeled_views = self.supervised_views(context)
            losses = [context.compute_supervised_loss(view) for view in context.labeled_views]
            return torch.stack(losses).mean() + self.penalty(context)

    def forward(self, data: HeteroData) -> HeteroData:
        """Apply the augmenter as a PyG transform. Subclasses must not override this method.

        Args:
            data: The full graph or a mini-batch. It is not modified.

        Returns:
            The next training view, or the evaluation view after `eval()`.
        """
        if not self.training:
            return self.evaluation_view(data)
        self.calls += 1
        # DataLoader workers increment copies of `calls` that reset every epoch, but their seeds change.
        worker = get_worker_info()
        return self.make_training_view(data, self.calls - 1, worker.seed if worker else 0)

    def inherits_penalty(self, base_class: type[Augmenter]) -> bool:
        """Return whether `penalty` is the method of `base_class`."""
        return getattr(self.penalty, "__func__", None) is base_class.penalty

    @property
    def name(self) -> str:
        """The name in run directories and results: the class name, or "none" for the base class."""
        return "none" if type(self) is Augmenter else type(self).__name__

    @property
    def state_key(self) -> str:
        """The key of this callback's state in a Lightning checkpoint."""
        return repr(serialize_key(self, ignore_defaults=True))

    @property
    def root_seed(self) -> int:
        """The value of `seed`, which the first access sets to the run's seed if it is `None`."""
        if self.seed is None:
            self.seed = get_root_seed()
        return self.seed

    def _draw_with_seed(self, data: HeteroData, step: int | Tensor, rank: int, index: int) -> HeteroData:
        """Return the training view with this `index` among the views of `step` and `rank`."""
        with self._seed_stream(data, "draw", step, rank, index):
            return self._run_view_hook(self.draw, data)

    def _seed_stream(self, data: HeteroData, *keys: object) -> AbstractContextManager[None]:
        """Move the augmenter to the device of `data`, and return a context that is seeded from `keys`."""
        device = data.edge_stores[0].edge_index.device
        if any(tensor.device != device for tensor in chain(self.buffers(), self.parameters())):
            self.to(device)
        return seed_generators(self.root_seed, *keys, device=device)

    def _mask_labels(self, data: HeteroData) -> HeteroData:
        """Return a shallow copy of `data` without validation and test labels and masks."""
        self.schema.check_compatible(data, self)
        graph = copy.copy(data)
        graph.target_type = self.schema.target
        for nodes in graph.node_stores:
            labels = {key: nodes.pop(key) for key in LABEL_KEYS if key in nodes}.get("y")
            if labels is not None and "train_mask" in nodes:
                is_held_out = nodes.train_mask.logical_not()  # `~` is bitwise on an integer mask
                missing_label = self.schema.task.missing_label if nodes is graph[self.schema.target] else -1
                nodes.y = labels.masked_fill(is_held_out.view(-1, *[1] * (labels.dim() - 1)), missing_label)
        return graph

    def _run_view_hook(self, hook: Callable[[HeteroData], HeteroData], data: HeteroData) -> HeteroData:
        """Call `hook` on `data` with masked labels, and restore the labels in the view that it returns."""
        if type(self) is Augmenter:  # its hooks read nothing and return their argument
            self.schema.check_compatible(data, self)
            return copy.copy(data)
        with forbid_inplace_writes(data, hook_name := f"{self.name}.{hook.__name__}"):
            view = hook(self._mask_labels(data))
        if not isinstance(view, HeteroData):
            raise InputError(f"{hook_name} must return the graph as a HeteroData; got {view!r:.40}.")
        for node_type, nodes in data.node_items():
            view[node_type].update({key: nodes[key] for key in LABEL_KEYS if key in nodes})
        view.metapaths = self.extend(self.schema).metapaths
        return view
