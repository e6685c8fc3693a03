"""Tests of the subgraph samplers, NRMSE, and the `sample` command."""

from collections import Counter
from itertools import permutations
from pathlib import Path
from random import Random

import networkx
import numpy as np
import pytest
import torch
from helpers import are_graphs_equal, get_builtin_subclasses, make_small_graph, read_csv_rows
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

from hetaug_pl import CNARW, DURW, ES, RW, TIES, TIWES, WES, Demo, InputError, PageRank, RankDegree, Sampler
from hetaug_pl.cli import main
from hetaug_pl.sampling import FlatGraph, Sample
from hetaug_pl.sampling.correlated import CorrelatedEdges
from hetaug_pl.sampling.nrmse import NRMSE

SAMPLERS = [cls for cls in get_builtin_subclasses(Sampler) if cls is not CorrelatedEdges]
INDUCED_SAMPLERS = (TIES, TIWES, RW, CNARW, DURW, PageRank)
parametrize_samplers = pytest.mark.parametrize("sampler", SAMPLERS)


def make_flat_graph(edges, node_count):
    data = HeteroData()
    data["n"].num_nodes = node_count
    data["n", "to", "n"].edge_index = torch.tensor(edges, dtype=torch.long).view(-1, 2).T
    return FlatGraph(data)


def compute_frequencies(outcomes):
    counts = Counter(outcomes)
    return {outcome: count / counts.total() for outcome, count in counts.items()}


@parametrize_samplers
@given(
    edges=st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=20), budget=st.integers(1, 13)
)
def test_sampler_meets_budget_on_disconnected_graphs(sampler, edges, budget):
    graph = make_flat_graph(edges, 13)
    sample = sampler().sample_indices(graph, budget, seed=3)

    induced_edges = np.flatnonzero(np.isin(graph.edge_index, sample.nodes).all(0))
    assert (
        set(sample.edges) == set(induced_edges)
        if sampler in INDUCED_SAMPLERS
        else set(sample.edges) <= set(induced_edges)
    )
    if sampler.is_edge_based or sampler is RankDegree:
        reachable_samples = {
            node for edge in edges for node in edge if sampler is not RankDegree or edge[0] != edge[1]
        }
        assert min(budget, len(reachable_samples)) <= len(sample.nodes) <= budget + 1
    else:
        assert len(sample.nodes) == budget
    assert all(
        map(
            np.array_equal,
            sample,
            sampler().sample_indices(make_flat_graph(edges, 13), budget, seed=3),
            strict=True,
        )
    )


@parametrize_samplers
def test_sample_returns_valid_heterogeneous_subgraph(sampler):
    data = make_small_graph(weighted=True)
    original_graph, subgraph = data.clone(), sampler().sample(data, 0.5)

    subgraph.validate(raise_on_error=True)
    assert subgraph.num_nodes in (46, 47)
    assert torch.equal(subgraph["paper"].x, data["paper"].x[subgraph["paper"].n_id])
    for relation, edges in subgraph.edge_items():
        original_index = torch.stack(
            [
                subgraph[node_type].n_id[ids]
                for node_type, ids in zip(relation[::2], edges.edge_index, strict=True)
            ]
        )
        original_edges = zip(
            *data[relation].edge_index.tolist(), data[relation].edge_weight.tolist(), strict=True
        )
        assert set(zip(*original_index.tolist(), edges.edge_weight.tolist(), strict=True)) <= set(
            original_edges
        )
    assert torch.equal(
        subgraph["paper", "by", "author"].edge_index, subgraph["author", "rev_by", "paper"].edge_index.flip(0)
    )
    assert are_graphs_equal(data, original_graph)
    assert not are_graphs_equal(subgraph, sampler().sample(data, 0.5, seed=1))


@parametrize_samplers
def test_budget_above_node_count_raises_input_error(sampler):
    with pytest.raises(InputError, match="budget must be between 1 and 3 nodes; got 4"):
        sampler().sample_indices(make_flat_graph([(0, 1)], 3), 4)
    with pytest.raises(InputError, match="fraction must be above 0 and at most 1"):
        sampler().sample(make_small_graph(), 1.5)


@pytest.mark.parametrize(("sampler", "increment"), [(ES(), 0), (WES(0), 0), (WES(3), 3), (WES(500), 500)])
def test_edges_are_sampled_in_proportion_to_weights(sampler, increment):
    edges = [(0, 1), (1, 2), (1, 3), (4, 5)]
    expected = {}
    for order in permutations(range(4)):
        expected[order] = 1
        for index, edge in enumerate(order):
            weight = {
                e: 1 + increment * sum(len({*edges[e]} & {*edges[d]}) for d in order[:index])
                for e in order[index:]
            }
            expected[order] *= weight[edge] / sum(weight.values())
    graph = make_flat_graph(edges, 6)

    actual = compute_frequencies(tuple(sampler.iterate_edges(graph, seed)) for seed in range(2500))

    assert dict.fromkeys(expected, 0) | actual == pytest.approx(expected, abs=0.02)


KITE_EDGES = [(0, 1), (0, 2), (2, 1), (3, 0), (3, 4), (2, 5)]


@pytest.mark.parametrize(("sampler", "weights"), [(RW(), [1, 1, 1]), (CNARW(), [1 / 2, 2 / 3, 1])])
def test_transition_fn_matches_expected_probabilities(sampler, weights):
    sample_next_node = sampler.make_transition_fn(make_flat_graph(KITE_EDGES, 7), Random(0))
    expected = dict(zip([1, 2, 3], np.divide(weights, sum(weights)), strict=True))

    assert compute_frequencies(sample_next_node(0) for _ in range(8000)) == pytest.approx(expected, abs=0.02)
    assert sample_next_node(6) is None


def test_durw_visits_in_proportion_to_jump_plus_degree():
    sample_next_node, node, visit_counts = (
        DURW(jump=2).make_transition_fn(make_flat_graph([(0, 1), (0, 2), (0, 3)], 5), Random(0)),
        0,
        [],
    )
    for _ in range(30_000):
        visit_counts.append(node := sample_next_node(node))
    # The walk starts at the hub, so it discovers all three edges and can traverse them in reverse.
    assert compute_frequencies(visit_counts) == pytest.approx(
        {0: 5 / 16, 1: 3 / 16, 2: 3 / 16, 3: 3 / 16, 4: 2 / 16}, abs=0.015
    )


def test_pagerank_scores_and_samples_match_networkx():
    graph, reference = make_flat_graph(KITE_EDGES, 7), networkx.DiGraph(KITE_EDGES)
    reference.add_node(6)
    expected = networkx.pagerank(reference, tol=1e-10)

    assert dict(enumerate(PageRank().compute_scores(graph))) == pytest.approx(expected, abs=1e-5)
    frequencies = compute_frequencies(
        int(PageRank().sample_indices(graph, 1, seed).nodes[0]) for seed in range(1500)
    )
    assert frequencies == pytest.approx(expected, abs=0.03)


def test_rank_degree_visits_highest_degree_neighbor_and_removes_edge():
    reference = networkx.gnm_random_graph(20, 45, seed=1)
    for node, neighbor in RankDegree(seeds=1, share=0.01).traverse_edges(
        make_flat_graph(list(reference.edges), 20), seed=0
    ):
        assert reference.degree[neighbor] == max(reference.degree[candidate] for candidate in reference[node])
        reference.remove_edge(node, neighbor)
    assert not reference.edges


def test_rank_degree_continues_from_both_mutually_selected_seeds(monkeypatch):
    monkeypatch.setattr("hetaug_pl.sampling.ranked.iterate_permutation", lambda count, seed: range(count))
    graph = make_flat_graph([(0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (0, 6), (1, 7)], 8)
    assert list(RankDegree(seeds=2).traverse_edges(graph, seed=0))[:3] == [(0, 1), (1, 3), (0, 2)]


def test_nrmse_matches_dense_reference():
    graph = FlatGraph(make_small_graph())
    nrmse, sample = NRMSE(graph), TIES().sample_indices(graph, 30)
    incidence = graph.incidence.toarray()
    edge_adjacency = incidence.T @ incidence * (1 - np.eye(graph.edge_count))
    expected, actual = (
        edge_adjacency[sample.edges] @ nrmse.features,
        edge_adjacency[np.ix_(sample.edges, sample.edges)] @ nrmse.features[sample.edges],
    )
    degrees = [
        Counter(edge_index.ravel()) for edge_index in (graph.edge_index, graph.edge_index[:, sample.edges])
    ]

    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert nrmse.compute_neighborhood_error(sample) == pytest.approx(np.sqrt(np.mean(errors**2)))
    errors = np.array([1 - degrees[1][node] / degrees[0][node] for node in sample.nodes])
    assert nrmse.compute_degree_error(sample) == pytest.approx(np.sqrt(np.mean(errors**2)))
    full_sample = Sample(np.arange(graph.node_count), np.arange(graph.edge_count))
    assert (
        nrmse.compute_degree_error(full_sample),
        nrmse.compute_neighborhood_error(full_sample),
    ) == pytest.approx((0, 0))


def test_sample_command_runs_all_samplers_and_archives_previous_results(capsys):
    command = ["sample", "--data=Demo", "--data.papers=60", "--repeats=2", "--out=out"]
    main([*command, "--fractions=[0.2,0.1]"])
    first_rows = read_csv_rows("out/results.csv")
    main([*command, "--samplers=[HES,TIES]", "--fractions=[0.3]"])

    assert Counter(row["sampler"] for row in first_rows) == {sampler.__name__: 4 for sampler in SAMPLERS}
    assert len(SAMPLERS) == 10
    assert read_csv_rows("out/earlier_1/results.csv") == first_rows
    assert [row["sampler"] for row in read_csv_rows("out/results.csv")] == ["HES", "HES", "TIES", "TIES"]
    assert {path.name for path in Path("out").glob("*.png")} == {"samplers.png", "edge_based.png"}
    assert "NRMSE of the degree" in capsys.readouterr().out


def test_save_graphs_writes_original_node_ids():
    Path("edges.csv").write_text("source,target\n=a,b\nb,007\n")
    main(
        [
            "sample",
            "--data=EdgeList",
            "--data.path=edges.csv",
            "--samplers=[ES]",
            "--fractions=[1]",
            "--save_graphs=true",
        ]
    )

    (edge_file,) = Path("samples").glob("*_edges.csv")
    assert [(row["source"], row["target"]) for row in read_csv_rows(edge_file)] == [
        ("'=a", "b"),
        ("b", "007"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "--data=Demo --samplers=[TEIS]",
            "Did you mean TIES? Valid choices: CNARW, DURW, ES, HES, PageRank,",
        ),
        ("--data=Demo --fractions=[0.1,2]", "at most 1; got 2"),
        ("--data=Demo --repeats=0", "repeats must be at least 1"),
        ("--data=Demo --fraktions=[1]", "Did you mean fractions?"),
        ("--data=EdgeList", "path"),
        ("--repeats=1", "--data is missing"),
    ],
)
def test_sample_command_reports_invalid_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["sample", *arguments.split()])
    assert message in capsys.readouterr().err
    assert not Path("samples").exists()


def test_edges_between_node_types_are_bidirectional():
    graph = FlatGraph(Demo().graph)
    papers = PageRank().compute_scores(graph)[:600]
    assert papers.max() > 1.2 * papers.min()
