"""The graphon estimator interface and its result type."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetaug_pl.core.configurable import Configurable
from hetaug_pl.graph import Neighborhood

#: Without this limit, the size of a coupling would be almost quadratic in the number of nodes.
MAX_DEFAULT_BLOCKS = 512


class Graphon(NamedTuple):
    """A step-function graphon, with the soft assignment of each observed graph's nodes to its blocks.

    Attributes:
        values: The probability of an edge from a node of the column's block to a node of the row's block,
            `[num_blocks, num_blocks]`.
        widths: The length of each block's subinterval of the unit interval, `[num_blocks]`.
        couplings: For each graph, the mass transported between blocks and nodes, `[num_blocks, num_nodes]`.
    """

    values: Tensor
    widths: Tensor
    couplings: list[Tensor]

    def place(self) -> Tensor:
        """Sample a block for each node of the first graph, in proportion to its column of the coupling.

        Returns:
            Block indices, `[num_nodes]`.
        """
        return torch.multinomial(self.couplings[0].T, 1)[:, 0]


class Estimator(Configurable, ABC):
    """Base class of the estimators that fit one graphon to one or more graphs."""

    #: Whether nodes are assigned to blocks by their features. Otherwise they are assigned by degree.
    is_feature_based = False

    @abstractmethod
    def __call__(self, graphs: Sequence[Neighborhood], features: Sequence[Tensor] | None = None) -> Graphon:
        """Estimate a graphon.

        Args:
            graphs: The observed graphs, which may differ in size.
            features: For each graph, node features `[num_nodes, channels]`, which an estimator may use
                to align the nodes.

        Returns:
            The graphon, with one coupling per graph.
        """


def get_default_block_count(node_count: int) -> int:
    """Return the default number of blocks.

    Args:
        node_count: Number of nodes in the largest graph.

    Returns:
        The count that gives about `log2(node_count)` nodes per block, at most `MAX_DEFAULT_BLOCKS`.
    """
    return min(node_count // int(math.log2(node_count) + 1), MAX_DEFAULT_BLOCKS)
