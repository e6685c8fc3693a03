"""Tests of the graphon estimators and of graph sampling from graphons."""

from itertools import permutations

import numpy as np
import ot
import pytest
import torch
from skimage.restoration import denoise_tv_chambolle

from hetaug_pl import GWB, SAS, SBA, SGWB, USVT, InputError
from hetaug_pl.graph import Neighborhood
from hetaug_pl.graphon import GraphSampler, sample_graph, sampling, sorting
from hetaug_pl.graphon.barycenter import compute_block_masses, compute_gw_cost, compute_node_masses
from hetaug_pl.graphon.large_graphs import estimate_blocks
from hetaug_pl.graphon.transport import run_sinkhorn


def make_random_adjacency(node_count, symmetric):
    position = torch.rand(node_count)
    matrix = torch.rand(node_count, node_count) < 0.1 + 0.8 * position.outer(position)
    return (matrix.triu() | matrix.triu().T if symmetric else matrix).double()


def to_neighborhood(matrix):
    return Neighborhood.from_edge_index(matrix.nonzero().T.flip(0), len(matrix))


def compute_dense_barycenter(matrices, block_count, smoothness, iterations):
    masses = [a.sum(1) / a.sum() for a in matrices]
    mu = sum(
        np.interp(np.linspace(0, 1, block_count), np.linspace(0, 1, len(m)), np.sort(m)[::-1]) + 1e-3
        for m in masses
    )
    mu /= mu.sum()

    def solve_coupling(cost, mass, prior):
        kernel, a = np.exp(-cost / cost.max() / 0.005) * prior, np.ones(block_count) / block_count
        for _ in range(50):
            b = mass / (kernel.T @ a)
            a = mu / (kernel @ b)
        return a[:, None] * kernel * b

    second_difference = np.diff(np.eye(block_count), 2, axis=0)
    penalty = smoothness * second_difference.T @ second_difference
    system = np.kron(penalty, penalty) + np.kron(np.diag(mu), np.diag(mu))
    couplings = initial_couplings = [solve_coupling((mu[:, None] - mass) ** 2, mass, 1) for mass in masses]
    for _ in range(iterations):
        pooled_adjacency = np.mean([t @ a @ t.T for t, a in zip(couplings, matrices, strict=True)], 0)
        w = np.linalg.solve(system, pooled_adjacency.ravel()).reshape(block_count, block_count)
        couplings = [
            solve_coupling((w**2 @ mu)[:, None] + a**2 @ mass - 2 * w @ t @ a.T, mass, prior + 1e-16)
            for a, mass, t, prior in zip(matrices, masses, couplings, initial_couplings, strict=True)
        ]
    return w.clip(0, 1)


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize("smoothness", [None, 0, 0.02])
def test_barycenter_matches_dense_reference(is_symmetric, smoothness):
    matrices = [make_random_adjacency(node_count, is_symmetric) for node_count in (50, 40)]
    estimator = GWB(iterations=4) if smoothness is None else SGWB(smoothness, iterations=4)

    values = estimator([to_neighborhood(matrix) for matrix in matrices]).values

    expected = compute_dense_barycenter([matrix.numpy() for matrix in matrices], 8, smoothness or 0, 4)
    np.testing.assert_allclose(values, expected, atol=1e-5)
    assert torch.allclose(values, values.T) == is_symmetric


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_gw_cost_and_barycenter_update_match_pot(is_symmetric):
    matrix = make_random_adjacency(40, is_symmetric).float()
    graph = to_neighborhood(matrix)
    mass = compute_node_masses(graph)
    block_mass = compute_block_masses([mass], 5)
    values, _, (coupling,) = GWB(blocks=5, iterations=3)([graph])

    torch.testing.assert_close(coupling.sum(1), block_mass)
    update = ot.gromov.update_barycenter_structure([coupling], [matrix], [1.0], block_mass, target=False)
    torch.testing.assert_close(values, update.clamp(0, 1))
    cost = ot.gromov.tensor_product(*ot.gromov.init_matrix(values, matrix, block_mass, mass), coupling)
    torch.testing.assert_close(
        compute_gw_cost(values, block_mass, graph, mass, graph.sum_sets(coupling.T)).T, cost
    )


def test_barycenter_gw_distance_is_close_to_pot():
    matrix = make_random_adjacency(80, symmetric=True).float()
    mass = compute_node_masses(to_neighborhood(matrix))
    block_mass = compute_block_masses([mass], 6)

    actual = GWB(blocks=6)([to_neighborhood(matrix)]).values
    reference = ot.gromov.gromov_barycenters(6, [matrix], [mass], block_mass, [1.0], random_state=0)

    distances = [
        float(ot.gromov.gromov_wasserstein2(w, matrix, block_mass, mass)) for w in (actual, reference)
    ]
    assert distances[0] < 1.05 * distances[1]


def test_sgwb_reduces_second_differences():
    graphs = [to_neighborhood(make_random_adjacency(120, symmetric=True))]
    baseline_norm, smoothed_norm = (
        estimator(graphs).values.diff(n=2, dim=0).diff(n=2).norm() for estimator in (GWB(), SGWB(0.1))
    )
    assert smoothed_norm < baseline_norm / 2


@pytest.mark.parametrize("node_count", [1, 2, 9])
@pytest.mark.parametrize("fill_value", [0, 1])
@pytest.mark.parametrize("estimator", [GWB(), SGWB(), SAS(), SBA(), USVT()])
def test_empty_and_complete_graphs_give_constant_graphons(estimator, node_count, fill_value):
    graphon = estimator(
        [to_neighborhood(torch.full((node_count, node_count), fill_value))], [torch.zeros(node_count, 2)]
    )
    torch.testing.assert_close(graphon.values, torch.full_like(graphon.values, fill_value))
    assert graphon.place().shape == (node_count,)


VALUES = torch.tensor([[0.9, 0.0, 0.3], [0.1, 0.5, 0.7], [0.2, 1.0, 0.0]])
BLOCKS = torch.tensor([2, 0, 0, 2, 1, 0])


def estimate_edge_frequencies(sample_edges, sample_count=3000):
    counts = torch.zeros(6, 6)
    for _ in range(sample_count):
        src, dst = sample_edges()
        counts.index_put_((dst, src), torch.tensor(1.0), accumulate=True)
    return counts / sample_count


@pytest.mark.parametrize("edges_per_node", [None, 2])
def test_sample_graph_matches_edge_probabilities(edges_per_node):
    expected = VALUES[BLOCKS][:, BLOCKS]
    if edges_per_node:
        expected = expected * (edges_per_node / expected.sum(1, keepdim=True)).clamp(max=1)

    actual = estimate_edge_frequencies(lambda: sample_graph(VALUES, BLOCKS, edges_per_node))

    torch.testing.assert_close(actual, expected, atol=0.035, rtol=0)
    assert not actual[expected == 0].any()


def test_mix_interpolates_edge_probabilities():
    other_blocks = BLOCKS.roll(2)
    sampler = GraphSampler(torch.stack([VALUES.T, VALUES]), torch.stack([other_blocks, BLOCKS]))
    actual = estimate_edge_frequencies(
        lambda: sampler.mix(torch.tensor([1, 0]), torch.tensor(0.3)).to_edge_index()
    )
    expected = 0.3 * VALUES[BLOCKS][:, BLOCKS] + 0.7 * VALUES.T[other_blocks][:, other_blocks]
    torch.testing.assert_close(actual, expected, atol=0.035, rtol=0)


def test_sample_graph_requires_edges_per_node_for_large_graphs():
    blocks = torch.randint(3, (200_000,))
    assert sample_graph(VALUES, blocks, 2).shape[1] == pytest.approx(400_000, rel=0.01)
    with pytest.raises(InputError, match=f"the limit is {sampling.MAX_SAMPLE_COUNT:,}"):
        sample_graph(VALUES, blocks)


def sort_and_pad(matrices):
    size = max(map(len, matrices))
    orders = [np.argsort(-(a.sum(0) + a.sum(1)).numpy(), kind="stable") for a in matrices]
    return np.stack(
        [np.pad(a.numpy()[np.ix_(o, o)], (0, size - len(a))) for a, o in zip(matrices, orders, strict=True)]
    )


def test_usvt_and_sas_match_dense_references(monkeypatch):
    # Break degree ties by node index, as the reference does.
    monkeypatch.setattr(
        torch,
        "rand_like",
        lambda template_tensor, dtype: torch.linspace(0.5, 0, len(template_tensor), dtype=dtype),
    )
    matrices = [make_random_adjacency(node_count, symmetric=False) for node_count in (48, 40, 44)]
    graphs, mean = list(map(to_neighborhood, matrices)), sort_and_pad(matrices).mean(0)

    left_vectors, singular_values, right_vectors = np.linalg.svd(mean)
    expected = (
        left_vectors * np.where(singular_values < 0.4 * 48**0.5, 0, singular_values) @ right_vectors
    ).clip(0, 1)
    np.testing.assert_allclose(USVT(0.4)(graphs).values, expected, atol=1e-8)
    np.testing.assert_allclose(
        USVT(0.4, blocks=24)(graphs).values, expected.reshape(24, 2, 24, 2).mean((1, 3)), atol=1e-8
    )
    expected = denoise_tv_chambolle(mean.reshape(8, 6, 8, 6).mean((1, 3)), weight=6)
    np.testing.assert_allclose(SAS()(graphs).values, expected, atol=1e-8)


@pytest.mark.parametrize("graph_count", [1, 5])
def test_node_distances_match_explicit_sums(graph_count):
    matrices = torch.stack([make_random_adjacency(7, symmetric=False) for _ in range(graph_count)])
    first_half, second_half = (
        (matrices[:2].sum(0), matrices[2:].sum(0)) if graph_count == 5 else (matrices[0], matrices[0])
    )
    expected = torch.zeros(7, 7, dtype=torch.float64)
    for i, j in permutations(range(7), 2):
        other_indices = [k for k in range(7) if k not in (i, j)]
        sums = [
            ((a[i] - a[j]) * (b[i] - b[j]))[other_indices].sum().abs()
            for a, b in ((first_half, second_half), (first_half.T, second_half.T))
        ]
        expected[i, j] = sum(sums) / (6 if graph_count == 5 else 1) / (2 * 5)

    torch.testing.assert_close(sorting.compute_node_distances(matrices) ** 2, expected)


def test_sba_separates_blocks_of_equal_degree():
    community = torch.arange(40) % 2
    graphon = SBA()([to_neighborhood((community[:, None] == community).double())])

    assert torch.equal(graphon.values.round(decimals=6), torch.eye(2, dtype=torch.float64))
    assert graphon.place().tolist() in (community.tolist(), (1 - community).tolist())


def test_sorting_estimator_rejects_large_graphs():
    with pytest.raises(InputError, match="USVT supports at most 10,000 nodes; got 10,001"):
        USVT()([Neighborhood.from_edge_index(torch.zeros(2, 0).long(), 10_001)])


@pytest.mark.parametrize("cost_scale", [1, 40, 200, 500])
def test_sinkhorn_matches_float64_pot_at_any_cost_scale(cost_scale):
    cost = cost_scale * (torch.rand(90, 1) - torch.rand(12) ** 4).abs()
    mass, block_mass = (
        weights / weights.sum() for weights in (torch.rand(90) + 0.01, torch.rand(12) ** 3 + 0.01)
    )

    problem = block_mass.double(), mass.double(), cost.double().T
    expected = ot.sinkhorn(*problem, 1, numItermax=50, warn=False).T.float()
    torch.testing.assert_close(run_sinkhorn(-cost, mass, block_mass, 50), expected, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("has_features", [False, True])
def test_estimate_blocks_fits_on_sample_and_counts_all_edges(has_features, monkeypatch):
    monkeypatch.setattr("hetaug_pl.graphon.large_graphs.MAX_SAMPLED_NODES", 200)
    community = torch.arange(900) % 2
    adjacency = torch.rand(900, 900) < torch.tensor([[0.2, 0.005], [0.005, 0.04]])[community][:, community]
    graph = Neighborhood.from_edge_index(adjacency.nonzero().T.flip(0), 900)
    features = community[:, None] + 0.1 * torch.randn(900, 3) if has_features else None

    values, widths, block_index = estimate_blocks(GWB(blocks=6), graph, features)

    membership = torch.eye(6)[block_index]
    torch.testing.assert_close(widths, membership.mean(0))
    torch.testing.assert_close(
        values * membership.sum(0).outer(membership.sum(0)), membership.T @ adjacency.float() @ membership
    )
    src, dst = sample_graph(values, block_index)
    assert (community[src] == community[dst]).float().mean() > 0.85


@pytest.mark.parametrize("estimator", [SAS(), USVT(blocks=10), GWB(blocks=10)], ids=type)
def test_block_assignment_is_independent_of_node_order(estimator):
    """Check the case in which all degrees are equal and the node indices are sorted by class."""
    nodes = torch.arange(400)
    ring_graph = Neighborhood.from_edge_index(torch.stack([nodes[torch.randperm(400)], nodes]), 400)

    block_index = estimator([ring_graph]).place()

    is_same_half = (nodes < 200)[:, None] == (nodes < 200)
    assert is_same_half[block_index[:, None] == block_index].float().mean() < 0.65
