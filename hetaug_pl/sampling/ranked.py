"""Samplers that favor nodes of high centrality."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from hetaug_pl.sampling.base import Sampler, iterate_permutation
from hetaug_pl.sampling.flat import CSRRowView, FlatGraph, Sample
from hetaug_pl.utils.errors import InputError, check_at_least, check_fraction, check_positive


class PageRank(Sampler):
    """Samples nodes in proportion to their PageRank, and returns the induced subgraph.

    Args:
        damping: Probability of following an edge instead of teleporting, in [0, 1).
    """

    def __init__(self, damping: float = 0.85) -> None:
        if not 0 <= damping < 1:
            raise InputError(f"damping must be in [0, 1); got {damping}.")
        self.damping = damping

    def select_subgraph(self, graph: FlatGraph, budget: int, seed: int) -> Sample:
        """Sample `budget` nodes without replacement."""
        # The smallest exponential variates with rates `scores` are a weighted sample without replacement.
        keys = np.random.default_rng(seed).exponential(size=graph.node_count) / self.compute_scores(graph)
        return graph.induce_from_nodes(keys.argpartition(budget - 1)[:budget])

    def compute_scores(self, graph: FlatGraph) -> np.ndarray:
        """Compute PageRank by power iteration.

        Args:
            graph: The graph. The score of a node without successors is distributed uniformly.

        Returns:
            Scores that sum to one, `[num_nodes]`.
        """
        predecessors = graph.successors.T.astype(np.float64)
        edge_probability = self.damping / np.diff(graph.successors.indptr).clip(min=1)
        scores, residual = np.full(graph.node_count, 1 / graph.node_count), 1.0
        while residual > 1e-5:
            link_scores = predecessors @ (scores * edge_probability)
            old_scores, scores = scores, link_scores + (1 - link_scores.sum()) / graph.node_count
            residual = np.abs(scores - old_scores).sum()
        return scores


class RankDegree(Sampler):
    """Rank Degree (Voudigari et al., 2016): traverses the edges from seeds to their highest-degree neighbors.

    Args:
        seeds: Number of initial seed nodes.
        share: Fraction of each seed's neighbors to visit, in (0, 1]. At least one is visited.
    """

    def __init__(self, seeds: int = 10, share: float = 0.1) -> None:
        check_at_least(1, seeds=seeds)
        check_positive(share=share)
        check_fraction(share=share)
        self.seeds, self.share = seeds, share

    def select_subgraph(self, graph: FlatGraph, budget: int, seed: int) -> Sample:
        """Take edges from `traverse_edges` up to the node budget, including their parallel edges."""
        nodes: set[int] = set()
        edges = []
        for edge in self.traverse_edges(graph, seed):
            edges.append(edge)
            nodes.update(edge)
            if len(nodes) >= budget:
                break
        sample = graph.induce_from_nodes(np.fromiter(nodes, int))
        edge_lists = graph.edge_index[:, sample.edges].T, np.reshape(edges, (-1, 2))
        keys = [np.sort(edge_list, axis=1) @ [graph.node_count, 1] for edge_list in edge_lists]
        return Sample(sample.nodes, sample.edges[np.isin(*keys)])

    def traverse_edges(self, graph: FlatGraph, seed: int) -> Iterator[tuple[int, int]]:
        """Traverse the simple undirected graph in rounds, removing each round's edges before the next.

        Args:
            graph: The graph. It is not modified.
            seed: Random seed.

        Yields:
            The seed node and the neighbor of each traversed edge.
        """
        neighbors, rng = CSRRowView(graph.neighbors), np.random.default_rng(seed)
        degrees = np.diff(graph.neighbors.indptr)
        remaining_neighbors: dict[int, set[int]] = {}
        seeds: list[int] = []
        while seeds or degrees.any():
            permutation = iterate_permutation(graph.node_count, int(rng.integers(2**63)))
            round_edges: dict[frozenset[int], tuple[int, int]] = {}
            frontier = []
            for node in seeds or list(islice((node for node in permutation if degrees[node]), self.seeds)):
                candidates = np.fromiter(remaining_neighbors.get(node, neighbors[node]), int)
                # Uniform noise in [0, 1) breaks ties between equal degrees.
                candidates = candidates[np.argsort(-degrees[candidates] - rng.random(len(candidates)))]
                for neighbor in candidates[: max(int(self.share * len(candidates)), 1)].tolist():
                    round_edges.setdefault(frozenset((node, neighbor)), (node, neighbor))
                    frontier.append(neighbor)
            yield from round_edges.values()
            for edge in round_edges.values():
                for node, neighbor in (edge, edge[::-1]):
                    if node not in remaining_neighbors:
                        remaining_neighbors[node] = set(neighbors[node])
                    remaining_neighbors[node].remove(neighbor)
                    degrees[node] -= 1
            seeds = list(dict.fromkeys(node for node in frontier if degrees[node]))
