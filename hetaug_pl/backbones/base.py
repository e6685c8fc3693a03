"""The base class of backbones."""

from abc import ABC, abstractmethod
from functools import cache
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.regularization import compute_regularization_factor, scale_odds
from hetaug_pl.core.component import Component
from hetaug_pl.core.configurable import get_default_arguments
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema
from hetaug_pl.graph.receptive_field import ReceptiveField
from hetaug_pl.utils.errors import InputError, check_at_least, check_fraction


class Output(NamedTuple):
    """The result of a backbone, with one row per target node.

    Attributes:
        logits: The unnormalized class scores, `[num_nodes, num_classes]`.
        embeddings: The input of the last layer, `[num_nodes, channels]`.
    """

    logits: Tensor
    embeddings: Tensor


class Backbone(Component, ABC):
    """The base class of graph neural networks, which map a graph to the logits of its target nodes.

    A subclass implements `create` and `compute`. The constructor only stores hyperparameters. The parameters
    are created by `build(schema)`, which `NodeClassifier` calls when it receives the data.

    Args:
        hidden: The number of hidden channels, summed over all heads.
        layers: The number of message-passing layers, which determines the receptive field of a mini-batch.
        dropout: The dropout rate.
        heads: The number of attention heads, which must divide `hidden`.

    Attributes:
        schema: The schema of the views. It is set after `create` returns.
        depth: The value of `layers`.
        lr: The learning rate that `NodeClassifier` uses by default.
        weight_decay: The weight decay that `NodeClassifier` uses by default.
        reads_metapaths: Whether each layer aggregates along the metapaths instead of the relations.
            Mini-batches are sampled along the same paths.
        search_space: The constructor arguments that `tune` searches, each with a `Range` or a list of values.
        replayable: Whether a training step can be captured as a CUDA graph. That requires fixed shapes, no
            host-side random numbers or synchronization, and no Python state that changes between steps.
            It is not inherited.
        prunes_nodes: Whether `compute` takes a second argument: the sorted indices of the only target nodes
            to compute. It is not inherited.

    Examples:
        ```python
        from hetaug_pl.backbones.layers import Inputs


        class MLP(Backbone):
            def __init__(self, hidden: int = 32, dropout: float = 0.5):
                super().__init__(hidden, layers=1, dropout=dropout)

            def create(self, schema):
                self.inputs = Inputs(schema, [schema.target], self.hidden)
                self.head = schema.task.make_head(self.hidden)

            def compute(self, graph):
                h = self.inputs(graph, self.drop)[self.schema.target].relu()
                return Output(self.head(h), h)


        model = NodeClassifier(MLP())
        ```
    """

    lr = 0.005
    weight_decay = 1e-4
    reads_metapaths = False
    prunes_nodes = False
    search_space: ClassVar[SearchSpace] = {"hidden": [32, 64, 128, 256], "dropout": Range(0.1, 0.8)}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.prunes_nodes = vars(cls).get("prunes_nodes", False)

    def __init__(self, hidden: int, layers: int, dropout: float, heads: int = 1) -> None:
        super().__init__()
        check_at_least(1, hidden=hidden, layers=layers, heads=heads)
        check_fraction(dropout=dropout)
        if hidden % heads:
            raise InputError(f"hidden must be a multiple of heads={heads}; got {hidden}.")
        self.hidden, self.depth, self.dropout, self.heads = hidden, layers, dropout, heads

    @abstractmethod
    def create(self, schema: Schema) -> None:
        """Create the parameters and submodules.

        Args:
            schema: The schema of the views, including the features and relations that an augmenter adds.
                `schema.task.make_head` creates the output layer.
        """

    @abstractmethod
    def compute(self, graph: HeteroData) -> Output:
        """Run the network.

        Args:
            graph: A view of the full graph or of a mini-batch.

        Returns:
            The logits `[num_nodes, num_classes]` and embeddings `[num_nodes, channels]` of all target nodes.
        """

    def build(self, schema: Schema) -> Self:
        """Create the prior logits and run `create` for `schema`, or check `schema` if already built."""
        if not self.is_built:
            with torch.inference_mode(False):
                self.prior_logits = nn.Buffer(schema.task.compute_prior_logits(), persistent=False)
        return super().build(schema)

    def build_for_loading(self, schema: Schema) -> None:
        """Rebuild if the statistics in `schema` differ, since they determine the layers and the priors."""
        if self.build(schema).schema.statistics == schema.statistics:
            return
        old_state, device = dict(self.named_parameters()), self.prior_logits.device
        self.update_arguments({})
        self.build(schema).to(device)
        for name, parameter in list(self.named_parameters()):
            if name in old_state and old_state[name].shape == parameter.shape:  # an optimizer may refer to it
                module_name, _, attribute = name.rpartition(".")
                setattr(self.get_submodule(module_name), attribute, old_state[name])

    def compute_with_priors(self, graph: HeteroData, index: Tensor | None = None) -> Output:
        """Run `compute` and add the task's prior logits.

        Without this offset, the network would use hidden channels and early epochs to fit the class priors.

        Args:
            graph: A view of the full graph or of a mini-batch.
            index: The sorted, distinct indices of the target nodes to return, or `None` for all.

        Returns:
            The offset logits and the embeddings of those nodes.

        Raises:
            InputError: If `build` has not been called.
        """
        if not self.is_built:
            raise InputError(f"{type(self).__name__} is not built. Call build(Schema.from_data(graph)).")
        if index is not None and self.can_prune(index):
            output = self.compute(graph, index)  # type: ignore[call-arg]
        else:
            output = self.compute(graph)
            output = output if index is None else Output(*(rows.index_select(0, index) for rows in output))
        return output._replace(logits=output.logits + self.prior_logits) if len(self.prior_logits) else output

    def compute_selected_logits(self, graph: HeteroData, index: Tensor) -> Tensor:
        """Compute the logits of some target nodes, and skip the other nodes if `can_prune` allows it.

        Args:
            graph: A view of the full graph or of a mini-batch.
            index: The sorted, distinct indices of the target nodes, `[num_selected]`.

        Returns:
            The rows `index` of the result of `forward`.
        """
        return self(graph, index) if self.can_prune(index) else self(graph).index_select(0, index)

    def can_prune(self, x: Tensor) -> bool:
        """Return whether nodes are pruned on the device of `x`. A GPU would synchronize with the host."""
        return self.prunes_nodes and x.is_cpu

    def forward(self, graph: HeteroData, index: Tensor | None = None) -> Tensor:
        """Compute the logits of the target nodes, including the prior logits.

        Args:
            graph: The full graph or a mini-batch.
            index: The sorted, distinct indices of the target nodes to return, or `None` for all.

        Returns:
            A tensor of shape `[num_nodes, num_classes]`.
        """
        return self.compute_with_priors(graph, index).logits

    @property
    def receptive_field(self) -> ReceptiveField:
        """The neighborhood of each seed node that a mini-batch must contain."""
        return ReceptiveField(self.schema, self.depth, self.reads_metapaths)

    @property
    def drop(self) -> float:
        """The effective dropout rate, `get_dropout_rate("dropout")`, which is 0 in evaluation mode."""
        return self.get_dropout_rate("dropout")

    def get_dropout_rate(self, name: str) -> float:
        """Return the effective value of a dropout option.

        A rate that equals its default is reduced on a graph with many training labels per feature.

        Args:
            name: The name of the constructor argument, and of the attribute that stores it.

        Returns:
            The rate, or 0 in evaluation mode.
        """
        if not self.training:
            return 0
        rate = getattr(self, name)
        is_default = rate == _get_cached_defaults(type(self)).get(name)
        return scale_odds(rate, compute_regularization_factor(self.schema)) if is_default else rate


_get_cached_defaults = cache(get_default_arguments)
