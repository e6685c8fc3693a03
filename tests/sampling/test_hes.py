"""Tests of HES, its edge features, and the WalkNeighbors baseline."""

import cvxpy
import numpy as np
import pytest
import torch
from helpers import make_random_edges, make_small_graph
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from hetaug_pl import HES, WalkNeighbors
from hetaug_pl.sampling import FlatGraph
from hetaug_pl.sampling.edge_features import compute_edge_features

EDGE_TYPE = ("n", "to", "n")


def make_homogeneous_graph(edge_index, node_count):
    data = HeteroData(target_type="n")
    data["n"].num_nodes, data[EDGE_TYPE].edge_index = node_count, edge_index
    return data


@pytest.mark.parametrize("order", [1, 2])
def test_coefficients_match_cvxpy(order):
    candidate_edges = torch.combinations(torch.arange(9))
    data = make_homogeneous_graph(candidate_edges[torch.randperm(len(candidate_edges))[:16]].T, 9)
    data[EDGE_TYPE].edge_attr = torch.randn(16, 24)
    graph, hes = FlatGraph(data), HES(selected=16, group=5, order=order, shrinkage=0.5, iterations=600)
    groups = list(hes.iterate_groups(graph))
    hes.iterate_groups = lambda _: groups
    x, degrees = compute_edge_features(graph).double().numpy(), np.bincount(graph.edge_index.ravel())

    objective, constraints, subproblems = 0, [], []
    for members, incident_count, nodes in groups:
        for edges, node in zip(members.numpy(), nodes, strict=True):
            edges = edges[edges >= 0]
            beta = cvxpy.Variable((len(edges), len(edges)), symmetric=True)
            objective += degrees[node] / 2 * cvxpy.sum_squares((x[edges] - beta @ x[edges])[:incident_count])
            objective += 0.5 * cvxpy.sum(cvxpy.abs(beta)) / 2
            constraints.append(cvxpy.diag(beta) == 0)
            subproblems.append((edges, incident_count, beta))
    cvxpy.Problem(cvxpy.Minimize(objective), constraints).solve(cvxpy.CLARABEL)
    expected = np.zeros((16, 16))
    for edges, incident_count, beta in subproblems:
        np.maximum.at(expected, np.ix_(edges[:incident_count], edges), beta.value[:incident_count])

    actual = hes.select_edges(graph).toarray()
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    assert actual.max() > 0.2
    assert order == 2 or np.allclose(actual, actual.T)


@pytest.mark.parametrize("order", [1, 2])
def test_selection_keeps_top_coefficients_within_order_hops(order):
    graph = FlatGraph(make_small_graph())
    all_edges, top_edges = (
        HES(selected=count, group=6, order=order).select_edges(graph).toarray() for count in (14, 2)
    )
    incidence = graph.incidence.toarray()
    first_order = incidence.T @ incidence

    assert not all_edges.diagonal().any()
    assert (np.linalg.matrix_power(first_order, order)[all_edges > 0] > 0).all()
    assert (first_order[all_edges > 0] == 0).any() == (order == 2)
    np.testing.assert_array_equal(np.sort(top_edges)[:, -2:], np.sort(all_edges)[:, -2:])
    assert np.count_nonzero(top_edges, axis=1).max() == 2


@pytest.mark.parametrize("order", [1, 2])
def test_selection_favors_correlated_edges(order):
    data, clusters = make_homogeneous_graph(make_random_edges(150, 150, 1500), 150), torch.randint(5, (1500,))
    data[EDGE_TYPE].edge_attr = torch.randn(5, 24)[clusters] + torch.randn(1500, 24)

    rows, columns = HES(selected=3, order=order).select_edges(FlatGraph(data)).nonzero()

    assert (clusters[rows] == clusters[columns]).float().mean() > 0.4  # a random selection gives 0.2


def test_selection_breaks_ties_uniformly():
    star_graph = FlatGraph(
        make_homogeneous_graph(torch.stack([torch.zeros(9).long(), torch.arange(1, 10)]), 10)
    )
    selected_edges = [
        HES(selected=1, iterations=3).select_edges(star_graph, seed).indices[0] for seed in range(400)
    ]
    assert np.bincount(selected_edges)[1:] / 400 == pytest.approx(np.full(8, 1 / 8), abs=0.055)


def test_edge_features_with_zero_channels_encode_only_meta_relation():
    graph = FlatGraph(make_small_graph(weighted=True))
    x = compute_edge_features(graph, channels=0)

    assert len(x.unique(dim=0)) == len(graph.edge_ids)
    assert ((x == 0.5).sum(1) == 4).all()
    assert len(compute_edge_features(graph).unique(dim=0)) > 0.9 * graph.edge_count


def test_hes_neighbors_are_top_scoring_endpoints_of_selected_edges():
    data, classes = make_homogeneous_graph(make_random_edges(200, 200, 700), 200), torch.arange(200) % 4
    data["n"].x = normalize(torch.randn(4, 40)[classes] + torch.randn(200, 40))
    graph, hes = FlatGraph(data), HES(neighbors=12, real_weight=0)
    selection = hes.select_edges(graph)
    hes.select_edges = lambda *_: selection
    incidence = graph.incidence.toarray()
    scores = incidence @ selection.toarray() @ incidence.T * (1 - np.eye(200))

    view = hes(data)

    src, dst = view["n", "selected_0", "n"].edge_index
    selected_scores = np.zeros_like(scores)
    selected_scores[dst, src] = scores[dst, src]
    np.testing.assert_allclose(np.sort(selected_scores)[:, -12:], np.sort(scores)[:, -12:], atol=1e-5)
    assert dst.bincount().max() == 12
    assert view[EDGE_TYPE].num_edges == 0
    # The real edges are random, so only the selection can give second-hop neighbors the node's class.
    is_second_hop = torch.from_numpy(graph.neighbors.toarray()[dst, src] == 0)
    assert (classes[src] == classes[dst])[is_second_hop].float().mean() > 0.4


@pytest.mark.parametrize("augmenter_class", [HES, WalkNeighbors])
def test_view_applies_weight_and_real_weight(augmenter_class):
    graph = make_small_graph(weighted=True)

    view = augmenter_class(weight=0.25, real_weight=0.5)(graph)

    assert view["paper", "selected_0", "paper"].edge_weight.unique().tolist() == [0.25]
    assert all(torch.equal(view[r].edge_weight, graph[r].edge_weight / 2) for r in graph.edge_types)


def test_walk_neighbors_visits_match_transition_probabilities():
    graph = FlatGraph(make_homogeneous_graph(make_random_edges(12, 12, 20), 13))  # the last node is isolated
    adjacency = graph.neighbors.toarray()
    transition = adjacency / adjacency.sum(1, keepdims=True).clip(min=1)

    visit_counts = WalkNeighbors(walks=5000).compute_scores(graph, 13).toarray()

    np.testing.assert_allclose(visit_counts / 5000, transition + transition @ transition, atol=0.03)


def test_edge_features_preserve_weight_magnitude_and_separate_node_types():
    data = make_homogeneous_graph(torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]]), 5)
    data[EDGE_TYPE].edge_weight = torch.tensor([1.0, 2, 8, 9])
    assert len(compute_edge_features(FlatGraph(data)).unique(dim=0)) == 4

    graph = FlatGraph(make_small_graph())
    codes = compute_edge_features(graph, channels=1)[:, -3:]  # of papers, authors and venues
    citation_mask = graph.relation_index == list(graph.edge_ids).index(("paper", "cites", "paper"))
    assert codes[citation_mask, 0].any()
    assert not codes[citation_mask, 1:].any()
