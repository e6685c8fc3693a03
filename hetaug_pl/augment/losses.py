"""Consistency losses between the predictions on several views."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.augment.step import Step
from hetaug_pl.graph.parts import get_loss_node_count
from hetaug_pl.graph.schema import get_target_type


def sample_batch_nodes(graph: HeteroData, count: int | None) -> Tensor | None:
    """Sample `count` of the nodes that a mini-batch's loss covers, or return `None` for all of them."""
    target = get_target_type(graph)
    node_count = get_loss_node_count(graph, target) or graph[target].num_nodes
    if count is None or "batch_size" not in graph[target] or node_count <= count:
        return None
    return torch.randperm(node_count, device=graph[target].y.device)[:count].sort().values


def compute_consistency_loss(
    step: Step, views: Sequence[HeteroData], temperature: float, balanced: bool
) -> Tensor:
    """Return `Task.compute_consistency_loss` of the model's logits on `views`."""
    logits = [step.get_penalty_logits(view) for view in views]
    return step.task.compute_consistency_loss(logits, temperature, balanced)


def compute_divergence(target: Tensor, logits: Tensor) -> Tensor:
    """Return KL(softmax(target) || softmax(logits)) per node, `[num_nodes]`, from two `Step.decisions`."""
    return (target.softmax(-1) * (target.log_softmax(-1) - logits.log_softmax(-1))).flatten(1).sum(1)
