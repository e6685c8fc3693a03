"""The MH-Aug augmenter, which samples views from a Metropolis-Hastings chain."""

import copy
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.special import ndtr, ndtri
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Augmenter, Step
from hetaug_pl.augment.dropedge import drop_edges
from hetaug_pl.augment.losses import compute_divergence
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import EdgeType, Schema
from hetaug_pl.graph.derived_features import scale_rows
from hetaug_pl.graph.editing import find_distinct_edges
from hetaug_pl.graph.parts import get_training_node_ids, rows_for
from hetaug_pl.utils.errors import check_at_least, check_fraction, check_positive
from hetaug_pl.utils.seeding import seed_generators

#: Normalized entropy before the first prediction. At 1, the target density would be almost uniform.
INITIAL_ENTROPY = 0.1


class ChainState(NamedTuple):
    """A state of the Markov chain.

    Attributes:
        rates: The edge drop rate of each relation, followed by the node mask rate, `[num_relations + 1]`.
        seed: The random seed that determines which edges are dropped and which nodes are masked.
    """

    rates: Tensor
    seed: int


class MHAug(Augmenter):
    """Sample views with dropped edges and masked nodes from a Metropolis-Hastings chain.

    A state has an edge drop rate per relation and one node mask rate. A masked node's features are zeroed,
    and the others are divided by the unmasked fraction. `change_k(v)` is the fraction of the walks counted
    by `(A + I) ^ hops` that node `v` loses to the dropped edges of relation `k`, or to the mask. With `mu_k`
    equal to `edge_change` or `node_change`, the target density is:

        log P    = -sum_k sum_v (change_k(v) - mu_k)^2 / (2 * sigma(v)^2) + constant
        sigma(v) = spread + entropy_spread * (normalized entropy of the prediction for v)

    Proposed rates follow a normal distribution around the current rates, truncated to [0, 1]. With `p` the
    class probabilities on the previous state, the current state and the input graph:

        penalty = consistency * mean(KL(p_previous || p_current)) + confidence * mean(entropy(p_input))
        loss    = cross_entropy(p_previous) + min(step / warmup, 1) * penalty

    Reference: Park et al., Metropolis-Hastings Data Augmentation for Graph Neural Networks, 2021.

    Args:
        edge_change: Target fraction of a node's walks that dropped edges remove.
        node_change: Target fraction of a node's walks that end at masked nodes.
        spread: Standard deviation of a node's change under the target density, at zero entropy.
        entropy_spread: Increase in this standard deviation per unit of normalized prediction entropy.
        step_size: Standard deviation of the proposed rates around the current rates.
        counting: Exponent of the proposal's correction for the number of graphs with the same rates.
        hops: Walk length, typically the number of layers of the backbone.
        consistency: Weight of the KL divergence between the predictions on successive states.
        confidence: Weight of the entropy of the predictions on the input graph.
        warmup: Number of steps over which these two weights increase linearly from 0.
        proposals: Maximum number of proposals per step. If all are rejected, the state does not change.
    """

    search_space: ClassVar[SearchSpace] = {
        "edge_change": Range(0.1, 0.8),
        "node_change": Range(0.0, 0.5),
        "consistency": Range(0.1, 5.0, log=True),
        "confidence": Range(0.0, 0.5),
    }

    def __init__(
        self,
        edge_change: float = 0.6,
        node_change: float = 0.2,
        spread: float = 1,
        entropy_spread: float = 100,
        step_size: float = 0.03,
        counting: float = 0,
        hops: int = 2,
        consistency: float = 2,
        confidence: float = 0.2,
        warmup: int = 50,
        proposals: int = 20,
    ) -> None:
        super().__init__()
        check_fraction(edge_change=edge_change, node_change=node_change)
        check_positive(spread=spread, step_size=step_size, hops=hops, proposals=proposals)
        check_at_least(0, entropy_spread=entropy_spread, counting=counting, warmup=warmup)
        check_at_least(0, consistency=consistency, confidence=confidence)
        self.edge_change, self.node_change, self.hops = edge_change, node_change, hops
        self.spread, self.entropy_spread = spread, entropy_spread
        self.step_size, self.counting, self.proposals = step_size, counting, proposals
        self.consistency, self.confidence, self.warmup = consistency, confidence, warmup

    def create(self, schema: Schema) -> None:
        # The buffer names are state_dict keys. `shares` holds the rates and `keys` the seeds of the previous
        # state (row 0) and the current state (row 1). The chain starts at the input graph.
        rate_count = len(schema.forward_relations) + 1
        self.shares: Tensor = nn.Buffer(torch.zeros(2, rate_count, dtype=torch.float64))
        self.keys: Tensor = nn.Buffer(torch.zeros(2, dtype=torch.long))
        self.entropy: Tensor = nn.Buffer(torch.full((schema.counts[schema.target],), INITIAL_ENTROPY))
        self.proposed, self.accepted = nn.Buffer(torch.tensor(0)), nn.Buffer(torch.tensor(0))

    def draw(self, graph: HeteroData) -> HeteroData:
        old_state = new_state = ChainState(self.shares[1], int(self.keys[1]))
        old_log_density = self.compute_log_density(graph, old_state)
        for _ in range(self.proposals):
            proposal = ChainState(self._propose_rates(old_state.rates), int(torch.randint(2**62, ())))
            self.proposed.add_(1)
            log_ratio = self.compute_log_density(graph, proposal) - old_log_density
            if torch.rand(()).log() < log_ratio + self.compute_log_correction(graph, old_state, proposal):
                new_state = proposal
                self.accepted.add_(1)
                break
        self.shares = torch.stack([old_state.rates, new_state.rates])
        self.keys = self.keys.new_tensor([old_state.seed, new_state.seed])
        return self._make_view(graph, new_state)

    def supervised_views(self, step: Step) -> list[HeteroData]:
        """Return the view of the chain's previous state."""

        def make_previous_view() -> HeteroData:
            return self._make_view(step.reference, ChainState(self.shares[0], int(self.keys[0])))

        return [step.get_cached_view(self, make_previous_view)]

    def penalty(self, step: Step) -> Tensor | float:
        (previous_view,), logits = self.supervised_views(step), step.decisions(step.reference)
        entropy = -(logits.softmax(-1) * logits.log_softmax(-1)).flatten(1).sum(1)
        max_entropy = math.log(logits.shape[-1]) * logits.shape[1:-1].numel()
        node_ids = get_training_node_ids(step.graph, self.schema.target)
        rows = slice(step.node_count)
        self.entropy[rows if node_ids is None else node_ids[rows]] = entropy.detach().float() / max_entropy
        divergence = compute_divergence(step.decisions(previous_view), step.decisions(step.view)).mean()
        loss = self.consistency * divergence + self.confidence * entropy.mean()
        return step.get_warmup_factor(self.warmup) * loss

    def diagnostics(self) -> dict[str, Tensor]:
        return {"acceptance_rate": self.accepted / self.proposed} if self.proposed else {}

    def compute_log_density(self, graph: HeteroData, state: ChainState) -> Tensor:
        """Compute the unnormalized log target density, summed over the relations and the node mask.

        Args:
            graph: The graph or mini-batch.
            state: The state to evaluate.

        Returns:
            A scalar tensor.
        """
        target_changes = [*[self.edge_change] * (len(state.rates) - 1), self.node_change]
        log_prob = state.rates.new_zeros(())
        node_entropy = rows_for(graph, self.schema.target, self.entropy, "MHAug stores an entropy")
        for (node_type, change), mean in zip(self.compute_changes(graph, state), target_changes, strict=True):
            entropy = node_entropy if node_type == self.schema.target else node_entropy.mean()
            log_prob -= ((change - mean) / (self.spread + self.entropy_spread * entropy)).square().sum() / 2
        return log_prob

    def compute_changes(self, graph: HeteroData, state: ChainState) -> list[tuple[str, Tensor]]:
        """Compute the fraction of its walks that each node loses in a state.

        Args:
            graph: The graph or mini-batch.
            state: The state to evaluate.

        Returns:
            For each relation and then for the node mask, a node type and its fractions, `[num_nodes]`. The
            type is the target type if the relation is incident to it, and otherwise the destination type.
        """
        schema, (subgraph, keep_masks) = self.schema, self._subsample_graph(graph, state)
        ones = {name: torch.ones_like(mask) for name, mask in keep_masks.items()}
        walk_counts = []
        for relation in schema.forward_relations:
            edge_types = [r for r in (relation, schema.get_reverse_edge_type(relation)) if r]
            walks, total_walks = (self._count_walks(data, edge_types, ones) for data in (subgraph, graph))
            node_type = schema.target if schema.target in relation[::2] else relation[2]
            walk_counts.append((node_type, walks, total_walks))
        walks = self._count_walks(graph, schema.relations, keep_masks)
        total_walks = self._count_walks(graph, schema.relations, ones)
        walk_counts.append((schema.target, walks, total_walks))
        return [(name, 1 - walks[name] / total_walks[name]) for name, walks, total_walks in walk_counts]

    def compute_log_correction(
        self, graph: HeteroData, old_state: ChainState, new_state: ChainState
    ) -> Tensor:
        """Compute the Hastings correction, `log Q(old | new) - log Q(new | old)`.

        The Gaussian kernels cancel, so only the truncation and the `counting` terms remain.

        Args:
            graph: The graph or mini-batch.
            old_state: The current state.
            new_state: The proposed state.

        Returns:
            A scalar tensor.
        """
        edge_counts = [len(find_distinct_edges(graph, self.schema, r)) for r in self.schema.forward_relations]
        element_counts = old_state.rates.new_tensor([*edge_counts, graph.num_nodes])

        def compute_log_factor(rates: Tensor) -> Tensor:
            low_cdf, high_cdf = self._compute_cdf_bounds(rates)
            log_beta = (element_counts * (1 - rates) + 1).lgamma() + (element_counts * rates + 1).lgamma()
            return ((high_cdf - low_cdf).log() + self.counting * log_beta).sum()

        return compute_log_factor(old_state.rates) - compute_log_factor(new_state.rates)

    def _compute_cdf_bounds(self, rates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the CDF at 0 and at 1 of the untruncated proposal distribution around `rates`."""
        return ndtr(-rates / self.step_size), ndtr((1 - rates) / self.step_size)

    def _propose_rates(self, rates: Tensor) -> Tensor:
        low_cdf, high_cdf = self._compute_cdf_bounds(rates)
        return (rates + self.step_size * ndtri(low_cdf.lerp(high_cdf, torch.rand_like(rates)))).clamp(0, 1)

    def _subsample_graph(self, graph: HeteroData, state: ChainState) -> tuple[HeteroData, dict[str, Tensor]]:
        """Return the graph without the dropped edges, and a float keep mask per node type."""
        subgraph, device = copy.copy(graph), state.rates.device
        node_counts = {name: graph[name].num_nodes for name in self.schema.counts}
        *drop_rates, mask_rate = state.rates.tolist()
        with seed_generators(state.seed, device=device):
            total_count = sum(node_counts.values())
            keep_mask = (torch.randperm(total_count, device=device) >= int(mask_rate * total_count)).float()
            for relation, rate in zip(self.schema.forward_relations, drop_rates, strict=True):
                drop_edges(subgraph, self.schema, relation, rate)
        return subgraph, dict(zip(node_counts, keep_mask.split(list(node_counts.values())), strict=True))

    def _make_view(self, graph: HeteroData, state: ChainState) -> HeteroData:
        view, keep_masks = self._subsample_graph(graph, state)
        scale = graph.num_nodes / torch.cat(list(keep_masks.values())).sum().clamp(min=1)
        for name, mask in keep_masks.items():
            if "x" in view[name]:
                view[name].x = scale_rows(view[name].x, scale * mask)
        return view

    def _count_walks(
        self, graph: HeteroData, edge_types: Sequence[EdgeType], counts: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return `(A + I) ^ hops @ counts` per node type, where `A` is the adjacency of `edge_types`."""
        for _ in range(self.hops):
            old_counts, counts = counts, dict(counts)
            for src_type, name, dst_type in edge_types:
                src, dst = graph[src_type, name, dst_type].edge_index
                counts[dst_type] = counts[dst_type].scatter_add(0, dst, old_counts[src_type].gather(0, src))
        return counts
