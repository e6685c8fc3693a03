"""The NASA augmenter: neighbor replacement with a neighborhood consistency loss."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Augmenter, Step
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import EdgeType, Neighborhood, Schema, metapath_neighborhood
from hetaug_pl.graph.editing import isin_edge_index, restrict_schema, rewire
from hetaug_pl.graph.relations import get_edges, get_nonzero_adjacency
from hetaug_pl.tasks.classification import sharpen_probabilities
from hetaug_pl.utils.errors import check_at_least, check_fraction, check_positive

#: Number of random walks per edge that search for a three-hop node that is not yet a neighbor.
WALK_COUNT = 4


class NASA(Augmenter):
    """Replace neighbors of target nodes with more distant nodes, and regularize the metapath neighborhoods.

    With probability `rate`, each edge `u -> v` into a target node is replaced by `w -> v`. The node `w` is a
    random neighbor of `u`, or, if `u` and `v` have different types, a random node three hops from `v` that
    is not yet its neighbor. With `N(v)` a metapath neighborhood that includes `v`, and `p` the class
    probabilities on the training view:

        q_v     = normalize(mean(p_u for u in N(v)) ^ (1 / temperature)), without gradient
        penalty = mean over the metapaths and the nodes v of mean(KL(q_v || p_u) for u in N(v))
        loss    = cross_entropy(p) + consistency * min(step / warmup, 1) * penalty

    Evaluation uses the input graph.

    Reference: Bo et al., Regularizing Graph Neural Networks via Consistency-Diversity Graph
    Augmentations, 2022.

    Args:
        rate: Probability of replacing each neighbor.
        consistency: Weight of the neighborhood consistency loss.
        temperature: Sharpening temperature of each neighborhood's mean prediction. Values below 1 sharpen it.
        warmup: Number of steps over which the consistency weight increases linearly from 0.
        metapaths: Names of the metapaths whose neighborhoods the loss covers. Defaults to all metapaths.
    """

    search_space: ClassVar[SearchSpace] = {
        "rate": Range(0.1, 0.9),
        "consistency": Range(0.01, 3.0, log=True),
        "temperature": Range(0.2, 1.0),
    }

    def __init__(
        self,
        rate: float = 0.5,
        consistency: float = 0.1,
        temperature: float = 0.5,
        warmup: int = 50,
        metapaths: list[str] | None = None,
    ) -> None:
        super().__init__()
        check_fraction(rate=rate)
        check_at_least(0, consistency=consistency, warmup=warmup)
        check_positive(temperature=temperature)
        self.rate, self.consistency, self.temperature = rate, consistency, temperature
        self.warmup, self.metapaths = warmup, metapaths

    def create(self, schema: Schema) -> None:
        self.paths = [schema.metapaths[name] for name in schema.select_metapaths(self.metapaths, self)]

    def draw(self, graph: HeteroData) -> HeteroData:
        relations = self.schema.get_incoming_edge_types(self.schema.target)
        edits = {relation: self._sample_replacements(graph, relation) for relation in relations}
        # All removals must precede all additions, so the edits of a relation and its reverse are merged.
        schemas = {relation: restrict_schema(graph, self.schema, relation) for relation in edits}
        for relation, (removed_edges, added_edges) in edits.items():
            reverse_type = schemas[relation].get_reverse_edge_type(relation)
            if reverse_type in edits:
                if relation in self.schema.reverses:
                    continue
                removed_edges = torch.cat([removed_edges, edits[reverse_type][0].flip(0)], dim=1)
                added_edges = torch.cat([added_edges, edits[reverse_type][1].flip(0)], dim=1)
            rewire(graph, schemas[relation], relation, removed_edges, added_edges)
        return graph

    def _sample_replacements(self, graph: HeteroData, relation: EdgeType) -> tuple[Tensor, Tensor]:
        """Return the edges to remove and the edges to add, each of shape `[2, num_edges]`."""
        adjacency = get_nonzero_adjacency(get_edges(graph, relation))
        is_selected = torch.rand_like(adjacency.rows, dtype=torch.float32) < self.rate
        dst, old_src = adjacency.rows[is_selected], adjacency.columns[is_selected]
        if relation[0] == relation[2]:
            new_src = adjacency.sample_columns(old_src)
            is_removed = (new_src >= 0) & (new_src != old_src)
            is_added = is_removed & (new_src != dst)
        else:
            # Two hops from `dst` end at the destination type, so take three.
            hop2_nodes = adjacency.transposed[0].sample_columns(old_src.expand(WALK_COUNT, -1))
            hop3_nodes = adjacency.sample_columns(hop2_nodes)
            candidates = torch.stack([hop3_nodes, dst.expand(WALK_COUNT, -1)]).flatten(1)
            edge_exists = isin_edge_index(candidates, graph[relation].edge_index, adjacency.shape[0])
            is_removed, walk_index = (~edge_exists).view_as(hop3_nodes).max(0)
            new_src, is_added = hop3_nodes.gather(0, walk_index[None])[0], is_removed
        return torch.stack([old_src, dst])[:, is_removed], torch.stack([new_src, dst])[:, is_added]

    def penalty(self, step: Step) -> Tensor | float:
        logits = step.decisions(step.view)
        losses = [self._compute_loss(metapath_neighborhood(step.view, path), logits) for path in self.paths]
        return self.consistency * step.get_warmup_factor(self.warmup) * torch.stack(losses).mean()

    def _compute_loss(self, neighborhood: Neighborhood, logits: Tensor) -> Tensor:
        """Return the mean of `KL(q_v || p_u)` over the nodes `v`, and over `u` in `N(v)` including `v`.

        The divergence is linear in `log p_u`, so one aggregation of `p` and `log p` suffices.
        """
        row_count, node_count = len(logits), len(neighborhood.set_index)
        needs_loop = neighborhood.get_missing_loop_mask()[:row_count, None]
        values = torch.cat([logits.softmax(-1).detach(), logits.log_softmax(-1)], dim=1).flatten(1)
        if row_count == node_count:
            sums, degrees = neighborhood.sum_neighbors(values), neighborhood.degrees[:, None]
        else:  # only the seed nodes have logits, so only they count as neighbors
            inputs = pad(pad(values, (0, 1), value=1), (0, 0, 0, node_count - row_count))
            sums, degrees = neighborhood.sum_neighbors(inputs)[:row_count].split([values.shape[1], 1], dim=1)
        mean, mean_log_prob = ((sums + needs_loop * values) / (degrees + needs_loop)).chunk(2, 1)
        target = sharpen_probabilities(mean.view_as(logits), self.temperature).flatten(1)
        return (target.xlogy(target) - target * mean_log_prob).sum(1).mean()
