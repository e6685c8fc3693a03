"""The schema of a graph, from which backbones and augmenters create their parameters."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import count, islice
from typing import Any

from torch_geometric.data import HeteroData

from hetaug_pl.graph.label_signal import has_training_labels
from hetaug_pl.graph.labels import compute_label_priors
from hetaug_pl.graph.metapaths import Metapath, find_metapaths
from hetaug_pl.graph.parts import is_reindexed
from hetaug_pl.graph.relations import EdgeType, find_reverses, format_edge_type, is_symmetric
from hetaug_pl.graph.statistics import GraphStatistics, compute_statistics
from hetaug_pl.tasks import TASKS, Task, find_task_name
from hetaug_pl.utils.errors import InputError, check_choice

#: The name prefix of the generated relations that augmenters add to training views.
SYNTHETIC_PREFIX = "synthetic_"


@dataclass(frozen=True)
class Schema:
    """An immutable description of a graph's node types, relations, metapaths and prediction task.

    A relation is a PyG edge type, `(source type, name, destination type)`. Checkpoints store all fields.

    Attributes:
        target: The node type whose labels are predicted.
        classes: The number of logits per target node, or 0 for a graph without labels.
        counts: The number of nodes per node type, with the target type first.
        widths: The feature dimension per node type, which is 0 for a type without features.
        relations: All relations, including the reverse ones.
        reverses: A mapping from each reverse relation to its forward relation.
        symmetric: The relations that are their own reverse.
        metapaths: The metapaths by name. Each is a tuple of relations, of which the first has the target type
            as its destination, and each later one has the source of its predecessor.
        base_rates: The prior of each class among the training nodes if multi-label, and otherwise empty.
        statistics: The statistics to which a backbone adapts its defaults, or `None` for fixed defaults.
        task_name: The key of the task in `hetaug_pl.tasks.TASKS`.
    """

    target: str
    classes: int
    counts: dict[str, int]
    widths: dict[str, int]
    relations: tuple[EdgeType, ...]
    reverses: dict[EdgeType, EdgeType]
    symmetric: tuple[EdgeType, ...]
    metapaths: dict[str, Metapath]
    base_rates: tuple[float, ...] = ()
    statistics: GraphStatistics | None = None
    task_name: str = "multiclass"

    @staticmethod
    def from_data(graph: HeteroData, with_statistics: bool = True) -> Schema:
        """Create the schema of a graph.

        Args:
            graph: The graph. Its `target_type`, `num_classes` and `metapaths` are inferred if absent.
            with_statistics: Whether to compute `statistics`, which may propagate labels over the edges.

        Returns:
            The schema.

        Raises:
            InputError: If `graph` is not a `HeteroData`, or its target type is ambiguous.
        """
        target = get_target_type(graph)
        node_types = [target, *(name for name in graph.node_types if name != target)]
        relations, reverses = tuple(graph.edge_types), find_reverses(graph)
        paired_relations = {*reverses, *reverses.values()}
        metapaths = short_metapaths = find_metapaths(relations, reverses, target)
        if "metapaths" in graph:
            metapaths = {name: _to_edge_types(path) for name, path in graph.metapaths.items()}
        labels, train_mask = graph[target].get("y"), graph[target].get("train_mask")
        is_multilabel = labels is not None and labels.dim() == 2
        default_task_name = "multilabel" if is_multilabel else "multiclass"
        task_name = (labels is not None and find_task_name(labels)) or default_task_name
        class_count = 0 if labels is None else TASKS[task_name].count_outputs(labels)
        class_count = class_count if is_multilabel else getattr(graph, "num_classes", class_count)
        train_rows = slice(0) if train_mask is None or not is_multilabel else train_mask.bool()
        paths = [*short_metapaths.values(), *metapaths.values()]
        has_statistics = with_statistics and has_training_labels(graph, target)
        return Schema(
            target=target,
            classes=class_count,
            counts={name: graph[name].num_nodes for name in node_types},
            widths={name: graph[name].x.shape[1] if "x" in graph[name] else 0 for name in node_types},
            relations=relations,
            reverses=reverses,
            symmetric=tuple(r for r in relations if r not in paired_relations and is_symmetric(graph, r)),
            metapaths=metapaths,
            base_rates=compute_label_priors(labels[train_rows]) if is_multilabel else (),
            statistics=compute_statistics(graph, target, class_count, paths) if has_statistics else None,
            task_name=task_name,
        )

    @cached_property
    def task(self) -> Task:
        """The prediction task, with class indices as class names."""
        priors = self.base_rates or (self.statistics.class_priors if self.statistics else ())
        return TASKS[self.task_name](self.classes, priors)

    @property
    def is_multilabel(self) -> bool:
        """Whether the labels have shape `[num_nodes, num_classes]`."""
        return bool(self.base_rates)

    @property
    def node_types(self) -> list[str]:
        """The node types, with the target type first."""
        return list(self.counts)

    @property
    def id_paths(self) -> list[Metapath]:
        """The paths along which a target node aggregates id embeddings."""
        return self.statistics.id_paths if self.statistics else []

    @property
    def id_types(self) -> list[str]:
        """The node types that have id embeddings."""
        return list(dict.fromkeys(path[-1][0] for path in self.id_paths))

    @property
    def forward_relations(self) -> list[EdgeType]:
        """The relations that are not the reverse of another relation."""
        return [relation for relation in self.relations if relation not in self.reverses]

    def get_reverse_edge_type(self, relation: EdgeType) -> EdgeType | None:
        """Return the relation with the opposite direction.

        Args:
            relation: A forward or a reverse relation.

        Returns:
            The other relation of the pair, or `None` if `relation` is symmetric or has no reverse.
        """
        matches = (reverse_type for reverse_type, edge_type in self.reverses.items() if edge_type == relation)
        return self.reverses.get(relation) or next(matches, None)

    def get_incoming_edge_types(self, node_type: str) -> list[EdgeType]:
        """List the relations into a node type.

        Args:
            node_type: The destination node type.

        Returns:
            The edge types, in the order of `relations`.
        """
        return [relation for relation in self.relations if relation[2] == node_type]

    def get_source_types(self, node_types: Iterable[str]) -> list[str]:
        """Return the node types that one layer of message passing reads.

        Args:
            node_types: The destination types of the layer.

        Returns:
            These types and the source types of their incoming relations, in the order of `counts`.
        """
        required_types = set(node_types)
        required_types |= {src for src, _, dst in self.relations if dst in required_types}
        return [name for name in self.counts if name in required_types]

    def check_has_metapaths(self, component: object) -> None:
        """Check that there is at least one metapath.

        Args:
            component: The backbone or augmenter that requires metapaths, for the error message.

        Raises:
            InputError: If `metapaths` is empty.
        """
        if not self.metapaths:
            raise InputError(
                f"{type(component).__name__} needs a metapath from {self.target} to {self.target}; "
                "got none. If the graph lacks reverse relations, GraphData(graph).graph adds them."
            )

    def select_metapaths(self, names: list[str] | None, component: object) -> list[str]:
        """Resolve an option that selects metapaths.

        Args:
            names: The names of metapaths. `None` or an empty list selects all that are not synthetic.
            component: The backbone or augmenter that has the option, for the error message.

        Returns:
            The selected keys of `metapaths`.

        Raises:
            InputError: If a name is unknown, or there is no metapath.
        """
        self.check_has_metapaths(component)
        for name in names or ():
            check_choice("metapath", name, self.metapaths)
        return names or [name for name in self.metapaths if not name.startswith(SYNTHETIC_PREFIX)]

    def select_relations(self, names: list[str] | None) -> list[EdgeType]:
        """Resolve an option that selects relations.

        Args:
            names: The names of forward or reverse relations, or `None` for all.

        Returns:
            The corresponding forward relations, in the order of `relations`.

        Raises:
            InputError: If a name is unknown.
        """
        for name in names or ():
            check_choice("relation", name, (relation[1] for relation in self.relations))
        selected_types = {self.reverses.get(r, r) for r in self.relations if names is None or r[1] in names}
        return [relation for relation in self.relations if relation in selected_types]

    def check_compatible(self, graph: HeteroData, component: object) -> None:
        """Check that per-node state that was fitted for this schema can be applied to a graph.

        Args:
            graph: The graph or mini-batch.
            component: The augmenter that has the state, for the error message.

        Raises:
            InputError: If `graph` has a different number of target nodes and is not a reindexed graph.
        """
        expected_count = self.counts[self.target]
        node_count = graph[self.target].num_nodes if self.target in graph.node_types else 0
        if node_count != expected_count and not (node_count and is_reindexed(graph)):
            raise InputError(
                f"{type(component).__name__} was prepared on {expected_count} {self.target} nodes, "
                f"and this graph has {node_count}."
            )

    def with_width(self, node_type: str, width: int) -> Schema:
        """Return a copy with a different feature dimension for one node type.

        Args:
            node_type: The node type.
            width: Its total feature dimension, for features `[num_nodes, width]`.

        Returns:
            The new schema.
        """
        return replace(self, widths={**self.widths, node_type: width})

    def with_target_graphs(self, names: Iterable[str]) -> Schema:
        """Return a copy with additional relations between target nodes.

        Args:
            names: Each name adds the relation `(target, name, target)`, and a one-hop metapath of that name.

        Returns:
            The new schema.
        """
        new_relations = {name: (self.target, name, self.target) for name in names}
        metapaths = self.metapaths | {name: (relation,) for name, relation in new_relations.items()}
        return replace(self, relations=(*self.relations, *new_relations.values()), metapaths=metapaths)

    def make_unused_names(self, prefix: str, name_count: int) -> list[str]:
        """Generate names that no relation or metapath has.

        Args:
            prefix: The prefix of each name.
            name_count: The number of names.

        Returns:
            The unused names `<prefix><index>` with the lowest indices.
        """
        used_names = {*self.metapaths, *(name for _, name, _ in self.relations)}
        candidates = (f"{prefix}{index}" for index in count())
        return list(islice((name for name in candidates if name not in used_names), name_count))

    def describe_difference(self, other: Schema) -> str | None:
        """Describe the first incompatibility with another schema.

        Args:
            other: The schema to compare with.

        Returns:
            The text `<property> <this value>, not <other value>`, or `None` if the schemas are compatible.
        """
        expected, actual = map(Schema._get_compared_values, (self, other))
        differing_keys = (key for key in expected if expected[key] != actual[key])
        return next((f"{key} {expected[key]}, not {actual[key]}" for key in differing_keys), None)

    def _get_compared_values(self) -> dict[str, object]:
        return {
            "target type": self.target,
            "node counts": self.counts,
            "feature dimensions": self.widths,
            "classes": self.classes,
            "task": self.task_name,
            "relations": sorted(map(format_edge_type, self.relations)),
            "metapaths": sorted(self.metapaths),
            "metapath relations": self.metapaths,
        }

    def to_dict(self) -> dict[str, Any]:
        """Serialize the schema.

        Returns:
            The fields as a JSON-serializable dictionary, which `from_dict` accepts.
        """
        return asdict(self) | {"reverses": list(self.reverses.items())}

    @staticmethod
    def from_dict(state: dict[str, Any]) -> Schema:
        """Deserialize a schema.

        Args:
            state: The result of `to_dict`, in which JSON may have converted tuples to lists.

        Returns:
            The schema.
        """
        field_values: dict[str, Any] = {
            "relations": _to_edge_types(state["relations"]),
            "base_rates": tuple(state["base_rates"]),
            "task_name": state.get("task_name", "multilabel" if state["base_rates"] else "multiclass"),
            "statistics": (fields := state.get("statistics")) and GraphStatistics.from_dict(fields),
            "symmetric": _to_edge_types(state["symmetric"]),
            "reverses": {tuple(rev_type): tuple(relation) for rev_type, relation in state["reverses"]},
            "metapaths": {name: _to_edge_types(path) for name, path in state["metapaths"].items()},
        }
        return Schema(**state | field_values)


def get_target_type(graph: HeteroData) -> str:
    """Return the node type whose labels are predicted.

    Args:
        graph: The graph.

    Returns:
        `graph.target_type` if it is set, and otherwise the only node type that has `y`.

    Raises:
        InputError: If `graph` is not a `HeteroData`, or its target type is ambiguous.
    """
    if not isinstance(graph, HeteroData):
        raise InputError(f"graph must be a HeteroData; got {type(graph).__name__}.")
    if "target_type" in graph:
        return graph.target_type
    labeled_types = [name for name, store in graph.node_items() if "y" in store]
    if len(labeled_types) != 1:
        raise InputError(
            f"{len(labeled_types)} node types have labels `y`; expected exactly 1. Label one type, "
            f"or set graph.target_type to one of: {', '.join(graph.node_types)}."
        )
    return labeled_types[0]


def _to_edge_types(triples: Iterable[Iterable[str]]) -> tuple[EdgeType, ...]:
    # JSON and HeteroData.to both convert tuples to lists.
    return tuple((src, name, dst) for src, name, dst in triples)
