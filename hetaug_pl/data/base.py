"""The base class of data modules, which provide one graph as a full batch or as sampled mini-batches."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from lightning import LightningDataModule
from torch_geometric.data import HeteroData

from hetaug_pl.core.configurable import Configurable
from hetaug_pl.data.digests import Digests, compute_digests
from hetaug_pl.data.loaders import FullBatchLoader, NeighborBatchLoader, SamplingSpec, TrainingBatchLoader
from hetaug_pl.graph import Schema
from hetaug_pl.graph.checks import check_graph
from hetaug_pl.graph.labels import count_classes
from hetaug_pl.graph.metapath_search import search_metapaths
from hetaug_pl.graph.metapaths import MetapathSpec, read_metapaths
from hetaug_pl.graph.receptive_field import ReceptiveField
from hetaug_pl.graph.relations import add_reverses
from hetaug_pl.graph.schema import get_target_type
from hetaug_pl.tasks import Task
from hetaug_pl.utils.errors import InputError, check_at_least, check_instance
from hetaug_pl.utils.logging import log_warning

#: Under `batch_size="auto"`, a graph with more nodes or edges (including reverse edges) uses mini-batches.
MAX_FULL_BATCH_NODES, MAX_FULL_BATCH_EDGES = 200_000, 3_000_000
DEFAULT_BATCH_SIZE = 1024

#: The state that a data module has fitted on its files, such as a vocabulary: tensors and serializable data.
Encoding = dict[str, Any]
Loader = FullBatchLoader | NeighborBatchLoader


class LoadedGraph(NamedTuple):
    """The result of `GraphDataModule.load`: a graph, and the names that predictions use.

    Attributes:
        graph: The graph.
        ids: The id of each target node, or `None` to use node indices.
        classes: The name of each class, or `None` to use class indices.
        encoding: The fitted state of the feature encoders, which checkpoints store, or `None`.
        node_ids: The ids of the other node types, as one PyArrow array per type, or `None`.
    """

    graph: HeteroData
    ids: Sequence[str | int] | None = None
    classes: Sequence[str] | None = None
    encoding: Encoding | None = None
    node_ids: Mapping[str, Any] | None = None


class GraphDataModule(Configurable, LightningDataModule, ABC):
    """The base class of data modules, which load a graph and create its loaders.

    A subclass implements `load`. The graph is loaded once, on first access. It is then validated, and its
    missing reverse relations and its metapaths are added.

    Args:
        metapaths: The metapaths, as names such as PAP or as lists of node types. By default, the dataset's.
        batch_size: The number of target nodes per mini-batch, or null for full-batch training. Auto uses
            mini-batches of 1024 for a graph with over 200,000 nodes or 3 million edges.
        fanout: The number of neighbors to sample per node and relation, or a list with one value per hop.
            -1 selects all neighbors. By default at most 16, and fewer as a mini-batch grows.
        metapath_entries: The maximum number of entries in a metapath's adjacency structure. A larger one is
            subsampled. By default, 2 million.
        metapath_search: Whether to select metapaths, including longer ones, with the training labels.
            It applies only if neither `metapaths` nor the dataset specifies any.

    Attributes:
        default_metapaths: The dataset's metapaths. If it is empty, they are inferred from the graph.
        requires_labels: Whether the target type must have labels and a split.
        label_separator: The separator of class names in a multi-label prediction.
        fanouts: `fanout` as a list with one value per hop, which is empty for the default.
    """

    default_metapaths: Sequence[MetapathSpec] = ()
    requires_labels = True
    label_separator = "|"

    def __init__(
        self,
        metapaths: list[str | list[str]] | None = None,
        batch_size: int | Literal["auto"] | None = "auto",
        fanout: int | list[int] | None = None,
        metapath_entries: int | None = None,
        metapath_search: bool = True,
    ) -> None:
        super().__init__()
        self.metapaths, self.batch_size, self.metapath_entries = metapaths, batch_size, metapath_entries
        self.metapath_search = metapath_search
        self.fanouts = [fanout] if isinstance(fanout, int) else fanout or []
        check_at_least(1, batch_size=None if batch_size == "auto" else batch_size)
        check_at_least(1, metapath_entries=metapath_entries)
        if any(count < 1 and count != -1 for count in self.fanouts):
            raise InputError(f"fanout must be at least 1, or -1 for all neighbors; got {fanout}.")

    @abstractmethod
    def load(self) -> LoadedGraph:
        """Read or generate the graph.

        Each node type has float32 features `x`, `[num_nodes, channels]`, or `num_nodes`. Each relation has an
        int64 `edge_index`, `[2, num_edges]`. The target type has int64 labels `y`, `[num_nodes]` or
        `[num_nodes, num_classes]`, and the boolean `train_mask`, `val_mask` and `test_mask`, `[num_nodes]`.

        Returns:
            The graph, with optional node ids, class names and encoder state.
        """

    def set_encoding(self, encoding: Encoding | None, scoring: bool = True) -> None:
        """Set the fitted feature encoding that `load` applies. By default, do nothing.

        Args:
            encoding: Encoder state from a checkpoint, or `None` to fit new encoders.
            scoring: If `True`, the label and split columns are required.
        """

    @property
    def graph(self) -> HeteroData:
        """The full graph, with its reverse relations and metapaths."""
        return self._loaded.graph

    @property
    def source_files(self) -> list[Path]:
        """The user's input files, which no output may overwrite."""
        return []

    @property
    def uses_inferred_metapaths(self) -> bool:
        """Whether neither the user nor the dataset specifies the metapaths."""
        return self.metapaths is None and not self.default_metapaths

    @property
    def encoding(self) -> Encoding | None:
        """The fitted state of the feature encoders, or `None` if there are none."""
        return self._loaded.encoding

    @cached_property
    def schema(self) -> Schema:
        """The schema of `graph`."""
        return Schema.from_data(self.graph)

    @cached_property
    def digests(self) -> Digests:
        """Hashes of the graph's contents, which do not depend on the order of its nodes and edges."""
        return compute_digests(self.graph, self.schema)

    @property
    def ids(self) -> list[str | int]:
        """The id of each target node, in the row order of `graph`. By default, its index."""
        ids = self._loaded.ids
        return list(range(self.schema.counts[self.schema.target]) if ids is None else ids)

    def get_node_ids(self, node_type: str) -> list[str | int]:
        """List the user's ids of a node type.

        Args:
            node_type: The node type.

        Returns:
            The id of each node, or its index if the type has no ids.
        """
        if node_type == self.schema.target:
            return self.ids
        ids = (self._loaded.node_ids or {}).get(node_type)
        return list(range(self.schema.counts[node_type])) if ids is None else ids.to_pylist()

    @property
    def classes(self) -> list[str]:
        """The name of each class, in the order of the logits. By default, its index."""
        classes = self._loaded.classes
        return list(map(str, range(self.schema.classes) if classes is None else classes))

    @property
    def task(self) -> Task:
        """The task that the labels imply, with the names of the classes."""
        task = self.schema.task
        return type(task)(task.output_channels, task.priors, self.classes, self.label_separator)

    @cached_property
    def seeds_per_batch(self) -> int | None:
        """The resolved `batch_size`: the seed nodes per mini-batch, or `None` for full-batch training."""
        if self.batch_size != "auto":
            return self.batch_size
        node_count, edge_count = self.graph.num_nodes, self.graph.num_edges
        if node_count <= MAX_FULL_BATCH_NODES and edge_count <= MAX_FULL_BATCH_EDGES:
            if self.fanouts:
                log_warning("data.fanout is unused: data.batch_size=auto selects full-batch for this graph.")
            return None
        log_warning(
            f"Using mini-batches of {DEFAULT_BATCH_SIZE:,} target nodes, since the graph has {node_count:,} "
            f"nodes and {edge_count:,} edges with reverses. Set data.batch_size to null for full-batch."
        )
        return DEFAULT_BATCH_SIZE

    @cached_property
    def _loaded(self) -> LoadedGraph:
        """The validated result of `load`, with reverse relations and metapaths added to its graph."""
        graph, ids, classes, *_ = loaded_graph = self.load()
        graph.target_type = target = get_target_type(graph)
        check_graph(graph, target, self.requires_labels)
        nodes = graph[target]
        if ids is not None and len(ids) != nodes.num_nodes:
            raise InputError(f"ids must match the {nodes.num_nodes} {target} nodes; got {len(ids)} ids.")
        if classes is not None:
            class_count, name_count = count_classes(nodes.y), len(set(classes))
            has_extra_names = nodes.y.dim() == 2 and name_count > class_count  # valid for class indices
            if name_count != len(classes) or name_count < class_count or has_extra_names:
                raise InputError(f"classes must have {class_count} distinct names; got {list(classes)}.")
            graph.num_classes = len(classes)
        add_reverses(graph)
        schema = Schema.from_data(graph, with_statistics=False)
        should_search = self.metapath_search and self.uses_inferred_metapaths and "metapaths" not in graph
        paths = search_metapaths(graph, schema) if should_search else schema.metapaths
        for specs in (self.default_metapaths or None, self.metapaths):
            if specs is not None:
                paths = read_metapaths(specs, graph.edge_types, target, predefined=paths)
        graph.metapaths, graph.metapath_entries = paths, self.metapath_entries
        return loaded_graph

    def update_arguments(self, values: dict[str, Any]) -> None:
        """Set the constructor arguments in `values`, and discard the cached graph."""
        super().update_arguments(values)
        self._clear_cache()

    def _clear_cache(self) -> None:
        for name in ("_loaded", "schema", "digests", "seeds_per_batch"):
            vars(self).pop(name, None)

    def prepare_data(self) -> None:
        """Load the graph. Lightning calls this on one process per machine, so downloads do not race."""
        _ = self._loaded

    def make_loader(
        self, split: str, spec: SamplingSpec | None = None, rank: int = 0, world_size: int = 1
    ) -> Loader:
        """Create the loader of a split.

        Args:
            split: "train", "val", "test", or "predict" for all target nodes.
            spec: How to sample mini-batches. By default, one hop per fan-out and at least two.
            rank: The rank of this process.
            world_size: The number of processes.

        Returns:
            An iterable of `HeteroData` batches.
        """
        if self.seeds_per_batch is None:
            return FullBatchLoader(self.graph)
        nodes = self.graph[self.schema.target]
        # Predictions use the same mini-batches as the metrics, so that the two are consistent.
        predict_masks = [nodes.val_mask, nodes.test_mask, ~(nodes.val_mask | nodes.test_mask)]
        masks = predict_masks if split == "predict" else [nodes[f"{split}_mask"]]
        default_field = ReceptiveField(self.schema, max(len(self.fanouts), 2))
        spec = spec or SamplingSpec(self.graph, default_field, torch.initial_seed())
        loader_class = TrainingBatchLoader if split == "train" else NeighborBatchLoader
        groups = [mask.nonzero()[:, 0] for mask in masks]
        return loader_class(spec, self.fanouts, groups, self.seeds_per_batch, rank, world_size)

    def _make_trainer_loader(self, split: str) -> Loader:
        if (trainer := self.trainer) is None:
            return self.make_loader(split)
        # The graph is moved to the device once, because index structures are cached per tensor.
        self.graph.to(trainer.strategy.root_device)
        make_spec = getattr(trainer.lightning_module, "make_sampling_spec", None)
        spec = make_spec(self) if make_spec and self.seeds_per_batch else None
        return self.make_loader(split, spec, trainer.global_rank, trainer.world_size)

    def train_dataloader(self) -> Loader:
        """Return the loader of the training nodes, which shuffles mini-batches in each epoch."""
        return self._make_trainer_loader("train")

    def val_dataloader(self) -> Loader:
        """Return the loader of the validation nodes."""
        return self._make_trainer_loader("val")

    def test_dataloader(self) -> Loader:
        """Return the loader of the test nodes."""
        return self._make_trainer_loader("test")

    def predict_dataloader(self) -> Loader:
        """Return the loader of all target nodes."""
        return self._make_trainer_loader("predict")

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Return `batch` unchanged, since the loader's graph is already on `device`."""
        return batch


def check_datamodule(data: object) -> None:
    """Check the `data` argument of a public function.

    Args:
        data: The argument.

    Raises:
        InputError: If it is not a `GraphDataModule`.
    """
    if isinstance(data, HeteroData):
        raise InputError("data must be a GraphDataModule; got a HeteroData. Pass GraphData(graph).")
    check_instance("data", data, GraphDataModule)
