"""Loaders of the full graph and of sampled mini-batches."""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.data.neighbor_sampler import NeighborSampler
from hetaug_pl.graph.ordering import sort_nodes
from hetaug_pl.graph.receptive_field import ReceptiveField
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.seeding import seed_generators


class SamplingSpec(NamedTuple):
    """What a model requires of its mini-batches.

    Attributes:
        graph: The graph to sample from, with any edges that the augmenter adds for evaluation.
        receptive_field: The neighborhood of each seed node that a mini-batch must contain.
        seed: The random seed of the training batches.
    """

    graph: HeteroData
    receptive_field: ReceptiveField
    seed: int


class FullBatchLoader:
    """Yields one batch on every rank: `graph`, with its nodes in canonical order."""

    def __init__(self, graph: HeteroData) -> None:
        self.graph = sort_nodes(graph)

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[HeteroData]:
        # Callbacks rebind a batch's attributes, so each epoch gets its own shallow copy.
        yield copy.copy(self.graph)


class NeighborBatchLoader:
    """Yields the same evaluation mini-batches in every epoch, for any number of ranks.

    Args:
        spec: The graph and the receptive field.
        fanouts: The maximum number of neighbors per node and relation at each hop.
        groups: Tensors of seed node indices. No mini-batch mixes two groups.
        batch_size: The maximum number of seed nodes per mini-batch.
        rank: The rank of this process.
        world_size: The number of processes.
    """

    def __init__(
        self,
        spec: SamplingSpec,
        fanouts: Sequence[int],
        groups: Sequence[Tensor],
        batch_size: int,
        rank: int,
        world_size: int,
    ) -> None:
        self.spec, self.fanouts, self.groups = spec, fanouts, [group for group in groups if len(group)]
        self.batch_size, self.rank, self.world_size = batch_size, rank, world_size

    def __len__(self) -> int:
        batch_count = sum(math.ceil(len(group) / self.batch_size) for group in self.groups)
        return math.ceil(batch_count / self.world_size)

    def __iter__(self) -> Iterator[HeteroData]:
        batches = [
            seeds
            for group in map(self._sampler.find_node_indices, self.groups)
            for seeds in _shuffle_and_split(group, math.ceil(len(group) / self.batch_size), "same")
        ]
        for step in range(len(self)):
            # All ranks must take the same number of steps. A repeated mini-batch is counted once.
            seeds = batches[(step * self.world_size + self.rank) % len(batches)]
            yield self._sample_batch(seeds, int(seeds[0]))

    def _sample_batch(self, seeds: Tensor, *keys: object) -> HeteroData:
        with seed_generators("batch", *keys, device=seeds.device):
            return self._sampler(seeds)

    @cached_property
    def _sampler(self) -> NeighborSampler:
        return NeighborSampler(self.spec.graph, self.spec.receptive_field, self.fanouts)


class TrainingBatchLoader(NeighborBatchLoader):
    """Shuffles the seed nodes in each epoch, into mini-batches of equal size that no two ranks share."""

    epoch = 0

    @property
    def sampler(self) -> TrainingBatchLoader:
        """The object on which Lightning calls `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch that seeds the next shuffle."""
        self.epoch = epoch

    def __len__(self) -> int:
        if (node_count := len(self.groups[0])) < self.world_size:
            raise InputError(f"{node_count} training nodes cannot be split between {self.world_size} ranks.")
        return min(super().__len__(), node_count // self.world_size)

    def __iter__(self) -> Iterator[HeteroData]:
        keys, self.epoch = (self.spec.seed, self.epoch), self.epoch + 1
        nodes = self._sampler.find_node_indices(self.groups[0])
        for step, seeds in enumerate(_shuffle_and_split(nodes, len(self) * self.world_size, *keys)):
            if step % self.world_size == self.rank:
                yield self._sample_batch(seeds, *keys, step)


def _shuffle_and_split(nodes: Tensor, batch_count: int, *keys: object) -> Sequence[Tensor]:
    with seed_generators("deal", *keys):
        return nodes[torch.randperm(len(nodes)).to(nodes.device)].tensor_split(batch_count)
