"""An augmenter that applies a sequence of augmenters."""

import copy
from collections.abc import Sequence
from typing import cast

from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Augmenter, Step
from hetaug_pl.graph import Schema


class Compose(Augmenter):
    """Apply several augmenters in order, each to the output of the previous one.

        view = augmenter_n(... augmenter_1(graph))
        loss = mean(cross_entropy(v) for v in supervised_views) + sum(penalty_i)

    `supervised_views` is the union of the augmenters' supervised views, so each view counts once.

    Args:
        augmenters: The augmenters to apply. Each is fitted on the evaluation view of the preceding ones.
    """

    def __init__(self, augmenters: list[Augmenter]) -> None:
        super().__init__()
        # The attribute name is a state_dict key.
        self.parts = cast(Sequence[Augmenter], nn.ModuleList(augmenters))

    @property
    def name(self) -> str:
        return "+".join(augmenter.name for augmenter in self.parts) or "none"

    def extend(self, schema: Schema) -> Schema:
        for augmenter in self.parts:
            schema = augmenter.extend(schema)
        return schema

    def create(self, schema: Schema) -> None:
        for index, augmenter in enumerate(self.parts):
            if augmenter.seed is None:
                augmenter.seed = self.root_seed + index
            schema = augmenter.build(schema).extend(schema)

    def learn(self, graph: HeteroData) -> None:
        for augmenter in self.parts:
            augmenter.learn(copy.copy(graph))
            graph = augmenter.fix(graph)

    def draw(self, graph: HeteroData) -> HeteroData:
        for augmenter in self.parts:
            graph = augmenter.draw(graph)
        return graph

    def fix(self, graph: HeteroData) -> HeteroData:
        for augmenter in self.parts:
            graph = augmenter.fix(graph)
        return graph

    def ground(self, graph: HeteroData) -> HeteroData:
        view = copy.copy(graph)
        for augmenter in self.parts:
            # An augmenter reads the preceding ones' features, but mini-batches need the input features.
            sampling_view = augmenter.ground(copy.copy(view))
            for key, store in (*sampling_view.node_items(), *sampling_view.edge_items()):
                old_store = view[key] if key in (*view.node_types, *view.edge_types) else {}
                if updates := {name: item for name, item in store.items() if item is not old_store.get(name)}:
                    graph[key].update(updates)
            view = augmenter.fix(view)
        return graph

    def supervised_views(self, step: Step) -> list[HeteroData]:
        views = {id(view): view for augmenter in self.parts for view in augmenter.supervised_views(step)}
        return list(views.values()) or [step.view]

    def diagnostics(self) -> dict[str, Tensor]:
        return {name: value for augmenter in self.parts for name, value in augmenter.diagnostics().items()}

    def penalty(self, step: Step) -> Tensor | float:
        return sum(augmenter.penalty(step) for augmenter in self.parts)

    def select_penalty_nodes(self, graph: HeteroData) -> Tensor | None:
        indices = [augmenter.select_penalty_nodes(graph) for augmenter in self.parts]
        selections = [index for index in indices if index is None or len(index)]
        # A step has one selection, so several penalties all get every node.
        if not indices or not self.inherits_penalty(Compose) or len(selections) > 1:
            return None
        return (selections or indices)[0]
