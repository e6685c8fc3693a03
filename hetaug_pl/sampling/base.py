"""The sampler interface and its node budget."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np
from torch_geometric.data import HeteroData

from hetaug_pl.core.configurable import Configurable
from hetaug_pl.sampling.flat import FlatGraph, Sample
from hetaug_pl.utils.errors import InputError


class Sampler(Configurable, ABC):
    """Base class of the subgraph samplers. A subclass implements `select_subgraph`.

    A sampler that selects edges may exceed the node budget by one, the second endpoint of its last edge.
    It returns fewer nodes than the budget if the graph has too few non-isolated nodes.
    """

    #: Whether the HES paper classifies the sampler as edge-based.
    is_edge_based = False

    def sample(self, data: HeteroData, fraction: float, seed: int = 0) -> HeteroData:
        """Sample a subgraph.

        Args:
            data: The graph. It is not modified.
            fraction: Fraction of the nodes of all types to sample, in (0, 1].
            seed: Random seed.

        Returns:
            The subgraph. Each node type's `n_id` holds the indices of its nodes in `data`.

        Raises:
            InputError: If `fraction` is out of range.
        """
        graph = FlatGraph(data)
        return graph.extract_subgraph(self.sample_indices(graph, compute_node_budget(graph, fraction), seed))

    def sample_indices(self, graph: FlatGraph, budget: int, seed: int = 0) -> Sample:
        """Sample the node and edge indices of a subgraph.

        Args:
            graph: The graph. Calls with the same `FlatGraph` reuse its cached sparse matrices.
            budget: Number of nodes to sample.
            seed: Random seed.

        Returns:
            The sampled indices.

        Raises:
            InputError: If `budget` is not between 1 and the number of nodes.
        """
        if not 1 <= budget <= graph.node_count:
            raise InputError(f"budget must be between 1 and {graph.node_count:,} nodes; got {budget:,}.")
        return self.select_subgraph(graph, budget, seed)

    @abstractmethod
    def select_subgraph(self, graph: FlatGraph, budget: int, seed: int) -> Sample:
        """Run the sampling algorithm. `sample_indices` calls this hook after validating `budget`.

        Args:
            graph: The graph.
            budget: Number of nodes to sample, between 1 and `graph.node_count`.
            seed: Random seed.

        Returns:
            The sampled indices.
        """


def compute_node_budget(graph: FlatGraph, fraction: float) -> int:
    """Convert a fraction of the nodes to a node count.

    Args:
        graph: The graph.
        fraction: Fraction of the nodes of all types.

    Returns:
        The rounded node count, at least 1.

    Raises:
        InputError: If `fraction` is not in (0, 1].
    """
    if not 0 < fraction <= 1:
        raise InputError(f"fraction must be above 0 and at most 1; got {fraction}.")
    return max(round(fraction * graph.node_count), 1)


def take_until_budget(graph: FlatGraph, edges: Iterable[int], budget: int) -> np.ndarray:
    """Consume edges until they have `budget` distinct endpoints or the iterable is exhausted.

    Args:
        graph: The graph.
        edges: Edge indices in sampling order.
        budget: Number of nodes to sample.

    Returns:
        The indices of the consumed edges, `[num_consumed]`.
    """
    src, dst = graph.edge_index[0].data, graph.edge_index[1].data
    edge_ids: list[int] = []
    endpoints: set[int] = set()
    for edge in edges:
        edge_ids.append(edge)
        endpoints.add(src[edge])
        endpoints.add(dst[edge])
        if len(endpoints) >= budget:
            break
    return np.array(edge_ids, dtype=np.int64)


def iterate_permutation(count: int, seed: int) -> Iterator[int]:
    """Iterate over a random permutation. The first 4,096 items do not require the full permutation.

    Args:
        count: Length of the permutation.
        seed: Random seed.

    Yields:
        Each integer of `range(count)` once.
    """
    rng = np.random.default_rng(seed)
    prefix = rng.choice(count, min(count, 4096), replace=False)
    yield from prefix.tolist()
    yield from rng.permutation(np.delete(np.arange(count), prefix)).data
