"""Samplers that select edges at random."""

from bisect import bisect
from collections.abc import Iterator
from random import Random

import numpy as np

from hetaug_pl.sampling.base import Sampler, iterate_permutation, take_until_budget
from hetaug_pl.sampling.flat import CSRRowView, FlatGraph, Sample
from hetaug_pl.utils.errors import check_at_least


class ES(Sampler):
    """Edge sampling: uniformly sampled edges, with their endpoints."""

    is_edge_based = True
    #: Whether the sample contains all edges between the sampled nodes.
    is_induced = False

    def select_subgraph(self, graph: FlatGraph, budget: int, seed: int) -> Sample:
        """Take edges from `iterate_edges` up to the node budget."""
        edges = take_until_budget(graph, self.iterate_edges(graph, seed), budget)
        if self.is_induced:
            return graph.induce_from_nodes(graph.edge_index[:, edges])
        return graph.induce_from_edges(edges)

    def iterate_edges(self, graph: FlatGraph, seed: int) -> Iterator[int]:
        """Sample edges without replacement.

        Args:
            graph: The graph.
            seed: Random seed.

        Returns:
            An iterator over all edge indices, in sampling order.
        """
        return iterate_permutation(graph.edge_count, seed)


class TIES(ES):
    """Totally induced edge sampling: the subgraph induced by the nodes that ES samples."""

    is_induced = True


class WES(ES):
    """Weighted edge sampling: each sampled edge increases the sampling weight of its adjacent edges.

    Args:
        increment: Weight added to the edges at each endpoint of a sampled edge. All weights start at one.
    """

    def __init__(self, increment: float = 1) -> None:
        check_at_least(0, increment=increment)
        self.increment = increment

    def iterate_edges(self, graph: FlatGraph, seed: int) -> Iterator[int]:
        """Sample edges in proportion to their current weights, rejecting those already sampled."""
        # The distribution is a mixture. Component 0 holds the base weights, and each increment adds
        # a component that is uniform over the edges incident to one node.
        rng, incident_edges = Random(seed), CSRRowView(graph.incidence)
        src, dst = graph.edge_index[0].data, graph.edge_index[1].data
        is_sampled = np.zeros(graph.edge_count, dtype=bool)
        while not is_sampled.all():
            # After many rejections, merge the current weights of the remaining edges into component 0.
            adjacent_counts = graph.incidence.T @ (graph.incidence @ is_sampled)
            base_cumsum = ((1 + self.increment * adjacent_counts) * ~is_sampled).astype(np.float64).cumsum()
            component_cumsum, rejection_count = [float(base_cumsum[-1])], 0
            component_nodes: list[int] = []
            while rejection_count < 100 + graph.edge_count / 100:
                point = rng.random() * component_cumsum[-1]
                if component := bisect(component_cumsum, point):
                    edge = rng.choice(incident_edges[component_nodes[component - 1]])
                else:
                    edge = int(base_cumsum.searchsorted(point, "right"))
                if is_sampled[edge]:
                    rejection_count += 1
                    continue
                is_sampled[edge] = True
                yield edge
                for node in {src[edge], dst[edge]}:
                    component_nodes.append(node)
                    component_cumsum.append(component_cumsum[-1] + self.increment * len(incident_edges[node]))


class TIWES(WES):
    """Totally induced weighted edge sampling: the subgraph induced by the nodes that WES samples."""

    is_induced = True
