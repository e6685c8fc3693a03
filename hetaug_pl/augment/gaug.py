"""The GAUG augmenter, which adds and removes edges according to an edge predictor."""

import copy
from collections.abc import Sequence
from typing import ClassVar, Literal, cast

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Augmenter, Step
from hetaug_pl.augment.edge_predictor import EdgePredictor, find_top_new_edges, score_edges
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import EdgeType, Schema
from hetaug_pl.graph.editing import find_distinct_edges, keep_edges, orient_edges, restrict_schema, rewire
from hetaug_pl.graph.parts import edges_for
from hetaug_pl.graph.relations import get_edges
from hetaug_pl.utils.errors import check_at_least, check_choice, check_fraction, check_positive
from hetaug_pl.utils.progress import track_progress

#: The hidden and embedding channels of the edge predictors, by variant.
PREDICTOR_CHANNELS = {"M": (32, 16), "O": (128, 32)}


class GAUG(Augmenter):
    """Add and remove edges according to one pre-trained graph autoencoder per relation.

    The autoencoder scores a node pair by `s(u, v) = dot(z_u, z_v)`. The candidate edges are the
    `floor(add * num_edges)` highest-scoring pairs that are not adjacent.

    Variant M adds the candidates and removes the `floor(remove * num_edges)` lowest-scoring edges once, for
    training and evaluation. Variant O evaluates on the input graph. In each step it samples from the
    existing edges (`A = 1`) and the candidates (`A = 0`), with a straight-through gradient:

        P(u -> v) = interpolation * s(u, v) / max(s) + (1 - interpolation) * A(u, v)
        loss      = cross_entropy(view) + reconstruction * sum(autoencoder loss of each relation)

    Reference: Zhao et al., Data Augmentation for Graph Neural Networks, 2021.

    Args:
        variant: M modifies the graph once. O samples a graph in each step, and trains the edge predictors
            jointly with the backbone.
        add: Number of candidate edges to add (M) or sample from (O), as a fraction of the existing edges.
        remove: Fraction of the edges to remove, lowest scores first (M).
        interpolation: Weight of the predicted probabilities relative to the input adjacency (O).
        reconstruction: Weight of the edge predictors' reconstruction loss (O).
        temperature: Temperature of the relaxed Bernoulli sample that passes gradients to the predictors (O).
        warmup: Number of initial steps in which the backbone trains on the input graph (O).
        steps: Number of pre-training steps of each edge predictor.
        lr: Learning rate of pre-training.
        relations: Names of the relations to modify. Defaults to all relations.
    """

    replayable = True
    search_space: ClassVar[SearchSpace] = {
        "variant": ["M", "O"],
        "add": Range(0.0, 0.6),
        "remove": Range(0.0, 0.3),
    }

    def __init__(
        self,
        variant: Literal["M", "O"] = "M",
        add: float = 0.2,
        remove: float = 0.02,
        interpolation: float = 0.5,
        reconstruction: float = 0.5,
        temperature: float = 0.2,
        warmup: int = 20,
        steps: int = 200,
        lr: float = 0.01,
        relations: list[str] | None = None,
    ) -> None:
        super().__init__()
        check_choice("variant", variant, PREDICTOR_CHANNELS)
        check_fraction(add=add, remove=remove, interpolation=interpolation)
        check_at_least(0, reconstruction=reconstruction, warmup=warmup, steps=steps)
        check_positive(temperature=temperature, lr=lr)
        self.variant, self.add, self.remove, self.interpolation = variant, add, remove, interpolation
        self.reconstruction, self.temperature, self.warmup = reconstruction, temperature, warmup
        self.steps, self.lr, self.relations = steps, lr, relations
        self.replayable &= variant == "M"

    def create(self, schema: Schema) -> None:
        channels = PREDICTOR_CHANNELS[self.variant]
        predictors = nn.ModuleList(
            EdgePredictor(schema, relation, *channels, variational=self.variant == "M")
            for relation in schema.select_relations(self.relations)
        )
        self.predictors = cast(Sequence[EdgePredictor], predictors.requires_grad_(self.variant == "O"))

    def learn(self, graph: HeteroData) -> None:
        for predictor in self.predictors:
            if not graph[predictor.relation].num_edges:
                continue
            optimizer = torch.optim.Adam(predictor.requires_grad_(True).parameters(), self.lr, fused=True)
            for _ in track_progress(self.steps, f"Edge predictor for {predictor.relation[1]}"):
                predictor.compute_loss(graph).backward()
                optimizer.step()
                optimizer.zero_grad()
            self._select_edits(graph, predictor.requires_grad_(self.variant == "O"))

    @torch.no_grad()
    def _select_edits(self, graph: HeteroData, predictor: EdgePredictor) -> None:
        relation, (dst_z, src_z, _) = predictor.relation, predictor(graph)
        edges = get_edges(graph, relation)
        edge_index = edges.edge_index[:, find_distinct_edges(graph, self.schema, relation)]
        remove_count, add_count = (int(rate * edge_index.shape[1]) for rate in (self.remove, self.add))
        is_same_type, is_symmetric = relation[0] == relation[2], relation in self.schema.symmetric
        predictor.removed = edge_index[:, score_edges(dst_z, src_z, edge_index).argsort()[:remove_count]]
        predictor.added = find_top_new_edges(dst_z, src_z, edges, add_count, is_same_type, is_symmetric)

    def fix(self, graph: HeteroData) -> HeteroData:
        for predictor in self.predictors if self.variant == "M" else ():
            schema = restrict_schema(graph, self.schema, predictor.relation)
            removed_edges = self._orient_edges(graph, predictor.relation, predictor.removed)
            added_edges = self._orient_edges(graph, predictor.relation, predictor.added)
            for relation in removed_edges:
                rewire(graph, schema, relation, removed_edges[relation], added_edges[relation])
        return graph

    ground = fix

    def draw(self, graph: HeteroData) -> HeteroData:
        if self.variant == "M":
            return self.fix(graph)
        # In a `Compose`, only this graph has the predictors' input features, which `penalty` needs.
        self._input_graph = copy.copy(graph)
        edits = []
        for predictor in self.predictors:
            schema = restrict_schema(graph, self.schema, predictor.relation)
            for relation, new_edges in self._orient_edges(graph, predictor.relation, predictor.added).items():
                edge_ids, probabilities = self.compute_edge_probabilities(graph, predictor, relation)
                edits.append((schema, relation, new_edges, edge_ids, probabilities))
        for schema, relation, new_edges, edge_ids, probabilities in edits:
            keep_edges(graph, schema, relation, edge_ids, new_edges, self._sample_bernoulli(probabilities))
        return graph

    def _orient_edges(self, graph: HeteroData, relation: EdgeType, edges: Tensor) -> dict[EdgeType, Tensor]:
        """Restrict `edges` of the training graph to `graph`, and return them per edge type to modify."""
        return orient_edges(graph, self.schema, relation, edges_for(graph, relation, edges))

    def compute_edge_probabilities(
        self, graph: HeteroData, predictor: EdgePredictor, relation: EdgeType
    ) -> tuple[Tensor, Tensor]:
        """Compute variant O's sampling probabilities for one relation.

        Args:
            graph: The graph or mini-batch.
            predictor: The edge predictor of the relation.
            relation: The predictor's edge type or its reverse.

        Returns:
            The indices of the existing edges, `[num_edges]`, and the probabilities of these edges followed
            by those of the candidates, `[num_edges + num_candidates]`.
        """
        edge_ids = find_distinct_edges(graph, self.schema, relation)
        candidates = self._orient_edges(graph, predictor.relation, predictor.added)[relation]
        edge_index = torch.cat([graph[relation].edge_index[:, edge_ids], candidates], dim=1)
        if relation != predictor.relation:
            edge_index = edge_index.flip(0)
        dst_z, src_z, _ = predictor(graph)
        scores = score_edges(dst_z, src_z, edge_index)
        normalized_scores = scores / torch.cat([scores, scores.new_full((1,), 1e-12)]).max()
        is_input_edge = torch.arange(len(scores), device=scores.device) < len(edge_ids)
        return edge_ids, self.interpolation * normalized_scores + (1 - self.interpolation) * is_input_edge

    def _sample_bernoulli(self, probabilities: Tensor) -> Tensor:
        """Sample binary values, with the gradient of the relaxed sample (straight-through estimator)."""
        noise = torch.rand_like(probabilities)
        soft_sample = ((probabilities.logit(eps=1e-6) - noise.logit(eps=1e-6)) / self.temperature).sigmoid()
        return (noise < probabilities) + (soft_sample - soft_sample.detach())

    def supervised_views(self, step: Step) -> list[HeteroData]:
        return [step.reference if self.variant == "O" and step.number < self.warmup else step.view]

    def penalty(self, step: Step) -> Tensor | float:
        if self.variant == "M" or step.number < self.warmup:
            return 0
        losses = (predictor.compute_loss(self._input_graph) for predictor in self.predictors)
        return self.reconstruction * sum(losses)
