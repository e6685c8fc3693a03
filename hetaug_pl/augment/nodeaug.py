"""The NodeAug augmenter, which modifies the features and edges of sampled center nodes."""

from typing import ClassVar

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Augmenter, Step
from hetaug_pl.augment.losses import compute_divergence
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Adjacency, EdgeType, Schema
from hetaug_pl.graph.derived_features import replace_rows
from hetaug_pl.graph.editing import isin_edge_index, rewire
from hetaug_pl.graph.parts import get_loss_node_count
from hetaug_pl.graph.relations import get_edges, get_nonzero_adjacency
from hetaug_pl.ops.tensors import compute_safe_reciprocal
from hetaug_pl.utils.errors import check_at_least, check_fraction


class NodeAug(Augmenter):
    """Modify the features and edges of random target nodes, and penalize changes in their predictions.

    For each center node `v`, the donors are the endpoints of random walks along the metapaths. With
    `rel(a) = a / mean(a)` over the features or edges of `v`, each modification has the probability:

        replace feature j:   strength * rel(max(x_v) - x_v[j])
        remove edge u -> v:  strength * rel(max(s) - s_u), with s_u = log(min(degree(u), degree(v)))
        add edge u -> v:     strength / 2 * rel(s_u - min(s)), with s_u = log(degree(u))

    A replaced feature takes a donor's value, sampled with probabilities `softmax(rel(value - min(value)))`.
    Added neighbors are neighbors of the donors. With `p` the class probabilities, and no gradient through
    `p_input` in the divergence:

        loss = cross_entropy(p_input) + consistency * mean(KL(p_input || p_view) over the center nodes)

    The paper modifies a separate copy of the graph per center node. Here the center nodes of a step share
    one copy, and their number is small so that their modifications rarely overlap. Evaluation uses the
    input graph.

    Reference: Wang et al., NodeAug: Semi-Supervised Node Classification with Data Augmentation, 2020.

    Args:
        strength: Mean probability of replacing a feature or removing an edge. Edges are added at half of it.
        centres: Number of center nodes to modify in each step.
        donors: Number of metapath neighbors sampled per center node, which supply features and neighbors.
        consistency: Weight of the KL divergence between the predictions on the input graph and on the view.
    """

    search_space: ClassVar[SearchSpace] = {
        "strength": Range(0.05, 0.6),
        "centres": [64, 128, 256, 512],
        "consistency": Range(0.1, 10.0, log=True),
    }

    def __init__(
        self, strength: float = 0.3, centres: int = 128, donors: int = 8, consistency: float = 1
    ) -> None:
        super().__init__()
        check_fraction(strength=strength)
        check_at_least(1, centres=centres, donors=donors)
        check_at_least(0, consistency=consistency)
        self.strength, self.centres, self.donors, self.consistency = strength, centres, donors, consistency

    def create(self, schema: Schema) -> None:
        self.paths = [schema.metapaths[name] for name in schema.select_metapaths(None, self)]

    def draw(self, graph: HeteroData) -> HeteroData:
        nodes = graph[self.schema.target]
        candidate_count = get_loss_node_count(graph, self.schema.target) or nodes.num_nodes
        order = torch.randperm(candidate_count, device=graph.edge_stores[0].edge_index.device)
        centers = order[: self.centres]
        nodes.center_mask = order.new_zeros(nodes.num_nodes, dtype=torch.bool).index_fill(0, centers, True)
        donors = self._sample_donors(graph, centers)
        relations = self.schema.get_incoming_edge_types(self.schema.target)
        edits = {edge_type: self._sample_edits(graph, edge_type, centers, donors) for edge_type in relations}
        for relation, (removed_edges, added_edges) in edits.items():
            rewire(graph, self.schema, relation, removed_edges, added_edges)
        if "x" in nodes:
            nodes.x = replace_rows(nodes.x, centers, self._sample_features(nodes.x, centers, donors))
        return graph

    def supervised_views(self, step: Step) -> list[HeteroData]:
        return [step.reference]

    def penalty(self, step: Step) -> Tensor | float:
        mask = step.view[self.schema.target].center_mask[: step.node_count]
        input_logits, view_logits = step.decisions(step.reference)[mask], step.decisions(step.view)[mask]
        return self.consistency * compute_divergence(input_logits.detach(), view_logits).mean()

    def _sample_donors(self, graph: HeteroData, centers: Tensor) -> Tensor:
        """Return the endpoints `[num_centers, donors]` of random walks, cycling through the metapaths.

        A walk that reaches a node without neighbors returns its center node.
        """
        starts = centers[:, None].repeat(1, self.donors)
        donors = starts.clone()
        for offset, path_index in enumerate(torch.randperm(len(self.paths)).tolist()):
            columns = slice(offset, None, len(self.paths))
            for relation in self.paths[path_index]:
                adjacency = get_nonzero_adjacency(get_edges(graph, relation))
                donors[:, columns] = adjacency.sample_columns(donors[:, columns])
        return torch.where(donors < 0, starts, donors)

    def _sample_features(self, x: Tensor, centers: Tensor, donors: Tensor) -> Tensor:
        """Return the center features `[num_centers, channels]`, with some entries taken from donors."""
        center_x = x[centers]
        gaps = center_x.amax(1, keepdim=True) - center_x
        probabilities = _compute_probabilities(gaps, gaps.mean(1, keepdim=True), self.strength)
        # [num_centers, donors, channels]
        donor_x = x.index_select(0, donors.flatten()).unflatten(0, donors.shape)
        # In a bag of words, most replacements would replace 0 with 0, so skip those entries.
        change_mask = (donor_x.amax(1) != center_x) | (donor_x.amin(1) != center_x)
        row, column = (change_mask & (torch.rand_like(center_x) < probabilities)).nonzero().T
        candidates = donor_x[row, :, column]  # [num_replaced_entries, donors]
        offsets = candidates - candidates.amin(1, keepdim=True)
        weights = (offsets * compute_safe_reciprocal(offsets.mean(1, keepdim=True))).softmax(1)
        donor_index = (weights.cumsum(1)[:, :-1] < torch.rand_like(weights[:, :1])).sum(1, keepdim=True)
        return center_x.index_put_((row, column), candidates.gather(1, donor_index)[:, 0])

    def _sample_edits(
        self, graph: HeteroData, relation: EdgeType, centers: Tensor, donors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the edges to remove and the edges to add, each of shape `[2, num_edges]`."""
        adjacency = get_nonzero_adjacency(get_edges(graph, relation))
        old_edges, src_count = adjacency.select_rows(centers), adjacency.shape[1]
        src_degrees, dst_degrees = (self._compute_degrees(graph, node_type) for node_type in relation[::2])
        scores = torch.minimum(dst_degrees[centers[old_edges.rows]], src_degrees[old_edges.columns]).log()
        gaps = old_edges.gather_rows(old_edges.max_rows(scores)) - scores
        removed_edges = self._sample_edges(old_edges, gaps, self.strength, centers)

        donor_edges = adjacency.select_rows(donors.flatten())
        coords = torch.stack([donor_edges.rows // self.donors, donor_edges.columns])
        is_new_edge = ~isin_edge_index(coords, torch.stack([old_edges.rows, old_edges.columns]), src_count)
        if relation[0] == relation[2]:
            is_new_edge &= coords[1] != centers[coords[0]]
        keys = (coords[0] * src_count + coords[1])[is_new_edge].unique()
        candidates = Adjacency(keys // src_count, keys % src_count, old_edges.shape)
        scores = src_degrees[candidates.columns].log()
        gaps = scores + candidates.gather_rows(candidates.max_rows(-scores))
        return removed_edges, self._sample_edges(candidates, gaps, self.strength / 2, centers)

    def _sample_edges(self, edges: Adjacency, gaps: Tensor, rate: float, centers: Tensor) -> Tensor:
        """Sample edges with probabilities proportional to `gaps`, and with the mean `rate` per center."""
        means = edges.gather_rows(edges.sum_rows(gaps) / edges.offsets.diff())
        is_sampled = torch.rand_like(gaps) < _compute_probabilities(gaps, means, rate)
        return torch.stack([edges.columns, centers[edges.rows]])[:, is_sampled]

    def _compute_degrees(self, graph: HeteroData, node_type: str) -> Tensor:
        """Return the in-degrees `[num_nodes]`, summed over the relations and clamped to at least 1."""
        degrees = graph.edge_stores[0].edge_index.new_zeros(graph[node_type].num_nodes)
        for relation in self.schema.get_incoming_edge_types(node_type):
            degrees += get_nonzero_adjacency(get_edges(graph, relation)).offsets.diff()
        return degrees.clamp(min=1).float()


def _compute_probabilities(gaps: Tensor, means: Tensor, rate: float) -> Tensor:
    """Return `rate * gaps / means`, or `rate` where the mean is 0."""
    return rate * torch.where(means > 0, gaps / means, 1)
