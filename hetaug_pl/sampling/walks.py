"""Random walk samplers, which return the subgraph induced by the visited nodes."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from random import Random

import numpy as np

from hetaug_pl.sampling.base import Sampler, iterate_permutation
from hetaug_pl.sampling.flat import CSRRowView, FlatGraph, Sample
from hetaug_pl.utils.errors import check_at_least, check_positive

#: Maps the current node to the next node, or to `None` if it has no neighbors.
TransitionFn = Callable[[int], int | None]


class Walk(Sampler):
    """Base class of the random walks. A stalled walk restarts at an unvisited node, so it always terminates.

    Args:
        patience: Number of steps without a new node after which the walk restarts at an unvisited node.
    """

    def __init__(self, patience: int = 100) -> None:
        check_at_least(1, patience=patience)
        self.patience = patience

    def select_subgraph(self, graph: FlatGraph, budget: int, seed: int) -> Sample:
        """Walk until `budget` distinct nodes are visited."""
        sample_next_node = self.make_transition_fn(graph, Random(seed))
        start_nodes = iterate_permutation(graph.node_count, seed)
        is_visited, node = bytearray(graph.node_count), None
        for _ in range(budget):
            idle_steps = 0
            while node is not None and is_visited[node] and idle_steps < self.patience:
                node, idle_steps = sample_next_node(node), idle_steps + 1
            while node is None or is_visited[node]:
                node = next(start_nodes)
            is_visited[node] = True
        return graph.induce_from_nodes(np.frombuffer(is_visited, dtype=bool))

    @abstractmethod
    def make_transition_fn(self, graph: FlatGraph, rng: Random) -> TransitionFn:
        """Create the transition function of one walk.

        Args:
            graph: The graph.
            rng: The random number generator of the walk.

        Returns:
            A function from the current node to the next node, or to `None` to restart the walk.
        """


class RW(Walk):
    """Random walk: moves to a uniformly sampled neighbor, ignoring edge directions."""

    def make_transition_fn(self, graph: FlatGraph, rng: Random) -> TransitionFn:
        """Return a function that samples a neighbor uniformly."""
        offsets, columns, get_uniform = graph.neighbors.indptr.data, graph.neighbors.indices.data, rng.random

        def sample_next_node(node: int) -> int | None:
            start, stop = offsets[node], offsets[node + 1]
            return columns[start + int(get_uniform() * (stop - start))] if stop > start else None

        return sample_next_node


class CNARW(Walk):
    """Common-neighbor-aware random walk (Li et al., 2019): favors neighbors with few common neighbors."""

    def make_transition_fn(self, graph: FlatGraph, rng: Random) -> TransitionFn:
        """Return a function that rejects a neighbor with probability `common neighbors / smaller degree`."""
        neighbors = CSRRowView(graph.neighbors)
        get_neighbor_set = cache(lambda node: frozenset(neighbors[node]))

        def sample_next_node(node: int) -> int | None:
            while candidates := neighbors[node]:
                candidate = rng.choice(candidates)
                common_count = len(get_neighbor_set(node) & get_neighbor_set(candidate))
                if rng.random() >= common_count / min(len(candidates), len(neighbors[candidate])):
                    return candidate
            return None

        return sample_next_node


class DURW(Walk):
    """Directed unbiased random walk (Ribeiro et al., 2012): traverses discovered edges in both directions.

    Args:
        jump: From a node with g discovered edges, the walk jumps to a uniformly sampled node with
            probability jump / (jump + g).
        patience: Number of steps without a new node after which the walk restarts at an unvisited node.
    """

    def __init__(self, jump: float = 1, patience: int = 100) -> None:
        super().__init__(patience)
        check_positive(jump=jump)
        self.jump = jump

    def make_transition_fn(self, graph: FlatGraph, rng: Random) -> TransitionFn:
        """Return a function that builds an undirected graph from the discovered edges and walks on it."""
        successors = CSRRowView(graph.successors)
        adjacency: dict[int, list[int]] = defaultdict(list)
        visited_nodes: set[int] = set()

        def sample_next_node(node: int) -> int:
            if node not in visited_nodes:
                visited_nodes.add(node)
                for successor in successors[node]:
                    if successor not in visited_nodes:  # the degree of a visited node must stay constant
                        adjacency[node].append(successor)
                        adjacency[successor].append(node)
            if rng.random() * (self.jump + len(adjacency[node])) < self.jump:
                return rng.randrange(graph.node_count)
            return rng.choice(adjacency[node])

        return sample_next_node
