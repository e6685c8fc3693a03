"""The LA (local augmentation) augmenter, which appends generated neighbor features."""

from itertools import accumulate
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Step
from hetaug_pl.augment.consistency import Consistency
from hetaug_pl.augment.cvae import RelationTrainingData
from hetaug_pl.augment.losses import compute_consistency_loss, sample_batch_nodes
from hetaug_pl.augment.rcvae import RCVAE
from hetaug_pl.core.search_space import SearchSpace
from hetaug_pl.graph import Adjacency, Schema
from hetaug_pl.utils.errors import check_at_least, check_positive


class LA(RCVAE):
    """Append one block of generated neighbor features, from a conditional VAE that ignores edge types.

    The generator is that of `RCVAE`, pre-trained on the pooled edges of all relations into the target type.
    Features with fewer channels are zero-padded. With `p_k` the class probabilities of a node on view `k`:

        q    = normalize(mean_k(p_k) ^ (1 / temperature)), without gradient
        w    = consistency * min(step / warmup, 1)
        loss = mean(cross_entropy(p_k)) + w * mean(||p_k - q||^2), over the views k and the nodes

    Reference: Liu et al., Local Augmentation for Graph Neural Networks, 2022.

    Args:
        samples: Number of views per training step.
        consistency: Weight of the consistency loss.
        temperature: Sharpening temperature of the target probabilities. Values below 1 sharpen them.
        warmup: Number of steps over which the consistency weight increases linearly from 0.
        balanced: Whether to rescale the sharpened target to the class frequencies before sharpening.
        batch_nodes: Number of randomly sampled nodes of a mini-batch that the consistency loss covers.
            `None` covers all of them. A full graph is never sampled.
        **options: `width`, `scale`, `likelihood`, `latent`, `hidden`, `relation_width`, `steps`,
            `batch_size`, `lr`, `evaluate_on_draw` and `stabilize`, as in `RCVAE`.
    """

    replayable = True
    search_space: ClassVar[SearchSpace] = Consistency.search_space

    def __init__(
        self,
        samples: int = 4,
        consistency: float = 1,
        temperature: float = 0.5,
        warmup: int = 50,
        balanced: bool = True,
        batch_nodes: int | None = 1024,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_at_least(1, samples=samples)
        check_at_least(0, consistency=consistency, warmup=warmup)
        check_positive(temperature=temperature, batch_nodes=batch_nodes)
        self.samples, self.consistency, self.temperature = samples, consistency, temperature
        self.warmup, self.balanced, self.batch_nodes = warmup, balanced, batch_nodes

    def supervised_views(self, step: Step) -> list[HeteroData]:
        return step.get_views(self.samples)

    def select_penalty_nodes(self, graph: HeteroData) -> Tensor | None:
        return sample_batch_nodes(graph, self.batch_nodes) if self.inherits_penalty(LA) else None

    def penalty(self, step: Step) -> Tensor | float:
        loss = compute_consistency_loss(step, step.get_views(self.samples), self.temperature, self.balanced)
        return self.consistency * step.get_warmup_factor(self.warmup) * loss

    def _get_neighbor_channels(self, schema: Schema) -> list[int]:
        return sorted(super()._get_neighbor_channels(schema))[-1:]

    def _make_training_data(self, graph: HeteroData) -> list[RelationTrainingData]:
        """Pool all relations into one, zero-padding their features to the maximum channel count."""
        adjacencies, features, word_flags = zip(*super()._make_training_data(graph), strict=True)
        (channels,) = self._get_neighbor_channels(self.schema)
        neighbor_x = torch.cat([pad(x, (0, channels - x.shape[1])) for x in features])
        offsets = accumulate(map(len, features[:-1]), initial=0)
        rows = torch.cat([adj.rows for adj in adjacencies])
        columns = torch.cat([adj.columns + offset for adj, offset in zip(adjacencies, offsets, strict=True)])
        pooled_adjacency = Adjacency.from_coo(rows, columns, (adjacencies[0].shape[0], len(neighbor_x)))
        return [RelationTrainingData(pooled_adjacency, neighbor_x, all(word_flags))]
