"""Consistency regularization without augmentation: the control that isolates the effect of views."""

from typing import ClassVar

from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.augment.base import Augmenter, Step
from hetaug_pl.augment.losses import compute_consistency_loss, sample_batch_nodes
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.utils.errors import check_at_least, check_positive


class Consistency(Augmenter):
    """Train on the training view and the evaluation view, and penalize differences in their predictions.

    With `p1` and `p2` the class probabilities of a node on the two views:

        q    = normalize(((p1 + p2) / 2) ^ (1 / temperature)), without gradient
        w    = consistency * min(step / warmup, 1)
        loss = mean(cross_entropy(p_k)) + w * mean(||p_k - q||^2), over both views k and the nodes

    This class does not modify the graph, so the two predictions differ only by the backbone's dropout.

    Args:
        consistency: Weight of the consistency loss.
        temperature: Sharpening temperature of the target probabilities. Values below 1 sharpen them.
        balanced: Whether to rescale the sharpened target to the class frequencies before sharpening.
        warmup: Number of steps over which the consistency weight increases linearly from 0.
        steady_norms: Whether only the evaluation view updates the running statistics of batch normalization.
        batch_nodes: Number of randomly sampled nodes of a mini-batch that the consistency loss covers.
            `None` covers all of them. A full graph is never sampled.
    """

    replayable = True
    search_space: ClassVar[SearchSpace] = {
        "consistency": Range(0.1, 5.0, log=True),
        "temperature": Range(0.2, 1.0),
        "balanced": [True, False],
    }

    def __init__(
        self,
        consistency: float = 1,
        temperature: float = 0.5,
        balanced: bool = True,
        warmup: int = 50,
        steady_norms: bool = True,
        batch_nodes: int | None = 1024,
    ) -> None:
        super().__init__()
        check_positive(temperature=temperature, batch_nodes=batch_nodes)
        check_at_least(0, consistency=consistency, warmup=warmup)
        self.consistency, self.temperature, self.batch_nodes = consistency, temperature, batch_nodes
        self.balanced, self.warmup, self.steady_norms = balanced, warmup, steady_norms

    def supervised_views(self, step: Step) -> list[HeteroData]:
        step.steady_norms &= self.steady_norms
        return [step.view, step.reference]

    def select_penalty_nodes(self, graph: HeteroData) -> Tensor | None:
        return sample_batch_nodes(graph, self.batch_nodes) if self.inherits_penalty(Consistency) else None

    def penalty(self, step: Step) -> Tensor | float:
        if not self.consistency:
            return 0
        loss = compute_consistency_loss(step, [step.view, step.reference], self.temperature, self.balanced)
        return self.consistency * step.get_warmup_factor(self.warmup) * loss
