import gc
from collections import Counter

import pytest
import torch
from helpers import list_instances, make_random_edges, make_small_graph, to_dense, to_dense_metapath
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import leaky_relu
from torch_geometric.data import HeteroData

from hetaug_pl import GraphData, InputError, Schema
from hetaug_pl.graph import Adjacency, metapath_neighborhood, neighborhood
from hetaug_pl.graph.attention import apply_attention
from hetaug_pl.graph.instances import get_metapath_instances
from hetaug_pl.graph.metapaths import read_metapaths
from hetaug_pl.ops.cache import PerTensorCache


@st.composite
def generate_metapath_graph(draw):
    """Generate a random graph and a metapath of one to four hops, which may be asymmetric."""
    torch.manual_seed(draw(st.integers(0, 2**20)))
    node_counts = draw(st.lists(st.integers(1, 8), min_size=1, max_size=4))
    is_weighted, graph, path = draw(st.booleans()), HeteroData(), []
    for index, size in enumerate(node_counts):
        graph[f"t{index}"].num_nodes = size
    for dst in range(len(node_counts)):
        src, edge_count = (dst + 1) % len(node_counts), draw(st.integers(0, 14))
        path.append((f"t{src}", f"r{dst}", f"t{dst}"))
        graph[path[-1]].edge_index = make_random_edges(node_counts[src], node_counts[dst], edge_count)
        if is_weighted:
            graph[path[-1]].edge_weight = torch.randint(3, (edge_count,)).float()
    return graph, tuple(path)


@given(generate_metapath_graph())
def test_metapath_neighborhood_matches_dense_product(graph_and_path):
    assert torch.equal(
        to_dense(metapath_neighborhood(*graph_and_path).to_adjacency()), to_dense_metapath(*graph_and_path)
    )


@given(generate_metapath_graph(), st.sampled_from([1, 3, 10**6]))
def test_metapath_instances_are_distinct_valid_paths_up_to_cap(graph_and_path, cap):
    incidence, hops, _ = get_metapath_instances(*graph_and_path, cap)
    nodes = torch.stack([incidence.rows, *(hop.columns for hop in hops)], 1).tolist()
    instances = list(zip(map(tuple, nodes), incidence.values(torch.float32).tolist(), strict=True))

    for node in range(incidence.shape[0]):
        path_counts = Counter((path, weight) for path, weight in instances if path[0] == node)
        expected = Counter(list_instances(*graph_and_path, node))
        assert path_counts <= expected
        assert path_counts.total() == min(cap, expected.total())


def make_star_graph(size):
    graph = HeteroData()
    graph["item"].num_nodes, graph["hub"].num_nodes = size, 1
    graph["item", "in", "hub"].edge_index = edges = torch.stack(
        [torch.arange(size), torch.zeros(size).long()]
    )
    graph["hub", "has", "item"].edge_index = edges.flip(0)
    return graph, (("hub", "has", "item"), ("item", "in", "hub"))


def test_star_graph_has_one_neighbor_set_and_capped_instances():
    graph, path = make_star_graph(50_000)

    assert len(metapath_neighborhood(graph, path).sets.rows) == 50_000
    endpoints = get_metapath_instances(graph, path, 4).hops[-1].columns
    assert len(endpoints) == 200_000
    assert len(endpoints.unique()) > 45_000  # The samples differ between nodes.


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("name", ["PAPVP", "paper-cites-paper-venue-paper", "PVP"])
def test_neighborhood_over_budget_is_deterministic_sample(name, is_weighted, monkeypatch):
    monkeypatch.setattr(neighborhood, "MIN_SAMPLE_SIZE", 3)
    graph = make_small_graph(is_weighted)
    path, graph.metapath_entries = graph.metapaths[name], 20

    result = metapath_neighborhood(graph, path)
    sampled_matrix, exact_matrix = to_dense(result.to_adjacency()), to_dense_metapath(graph, path)

    assert result.is_sampled
    assert result.degrees.max() < 20 < (exact_matrix > 0).sum(1).max()
    assert torch.equal(sampled_matrix[sampled_matrix > 0], exact_matrix[sampled_matrix > 0])
    assert torch.equal(sampled_matrix.any(1), exact_matrix.any(1))
    assert torch.equal(sampled_matrix, to_dense(metapath_neighborhood(graph.clone(), path).to_adjacency()))


def test_hub_sampling_respects_budget_and_preserves_small_sets(caplog):
    graph, papers = HeteroData(), torch.arange(50_010)
    graph["paper"].y, graph["author"].num_nodes = papers % 2, 10_003
    graph["paper"].num_nodes = len(papers)
    hub_edges = torch.stack([papers[:50_000], torch.full((50_000,), 10_002)])
    graph["paper", "by", "author"].edge_index = torch.cat([hub_edges, torch.stack([papers, papers // 5])], 1)
    graph = GraphData(graph).graph

    result = metapath_neighborhood(graph, graph.metapaths["PAP"])

    assert len(result.attention_partition.direct.rows) <= neighborhood.DEFAULT_MAX_ENTRIES + len(papers)
    assert result.sets.select_rows(result.set_index[-1:]).columns.tolist() == list(range(50_005, 50_010))
    assert "paper-author-paper exceeds data.metapath_entries=2000000" in caplog.text


@pytest.mark.parametrize("scale", [0, 1, 300])
def test_shared_attention_is_exact_with_ties_and_extreme_scores(scale):
    graph = make_small_graph()
    path = graph.metapaths["PVP"]
    metapath_graph = metapath_neighborhood(graph, path)
    assert len(metapath_graph.attention_partition.shared_node_index) > 0
    dst_scores, src_scores = scale * torch.randn(2, 60), scale * torch.randn(2, 60)
    x = torch.randn(60, 2, 3)

    is_adjacent = (to_dense_metapath(graph, path) + torch.eye(60)) > 0
    scores = leaky_relu(dst_scores[:, :, None].double() + src_scores[:, None, :], 0.2).masked_fill(
        ~is_adjacent, -torch.inf
    )
    expected = torch.einsum("hij,jhd->ihd", scores.softmax(2), x.double()).float()
    torch.testing.assert_close(
        apply_attention(metapath_graph, dst_scores, src_scores, x, 0.2, 0), expected, rtol=1e-3, atol=1e-4
    )


def test_attention_dropout_is_unbiased():
    graph = make_small_graph()
    metapath_graph = metapath_neighborhood(graph, graph.metapaths["PVP"])
    arguments = metapath_graph, torch.randn(1, 60), torch.randn(1, 60), 1 + torch.rand(60, 1, 2), 0.2

    samples = torch.stack([apply_attention(*arguments, 0.5) for _ in range(600)])

    assert samples.std(0).min() > 0.05
    torch.testing.assert_close(samples.mean(0), apply_attention(*arguments, 0), rtol=0.15, atol=0)


def test_cache_entry_expires_when_tensor_is_modified_or_freed():
    double_values, x = PerTensorCache(lambda values: 2 * values), torch.ones(2)
    assert double_values(x) is double_values(x)

    x += 1
    assert double_values(x).tolist() == [4, 4]

    del x
    gc.collect()
    assert not double_values.entries


def test_schema_round_trips_through_dict():
    schema = Schema.from_data(make_small_graph())
    assert Schema.from_dict(schema.to_dict()) == schema
    assert schema.reverses["author", "rev_by", "paper"] == ("paper", "by", "author")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("PXP", "Unknown metapath 'PXP'.*Valid choices: PAP, PVP"),
        (["paper", "autor", "paper"], "'autor'. Did you mean author?"),
        (["paper", "author"], "must be a path from the target type 'paper' to itself"),
        (["paper", "paper"], "specify one relation from paper to paper: cites, rev_cites"),
        (["paper", "tag", "paper"], "no relation exists from tag to paper"),
    ],
)
def test_invalid_metapaths_raise_input_error(spec, message):
    graph = make_small_graph()
    with pytest.raises(InputError, match=message):
        read_metapaths([spec], graph.edge_types, "paper", graph.metapaths)


@pytest.mark.usefixtures("device_code_paths")
@pytest.mark.parametrize("offset", [0, 55, -55, 500, -500])
def test_softmax_is_stable_for_large_score_offsets(offset):
    rows, scores = torch.arange(4).repeat_interleave(50), offset + torch.randn(2, 200)
    actual = Adjacency(rows, torch.zeros_like(rows), (4, 1)).softmax(scores)
    torch.testing.assert_close(actual, scores.view(2, 4, 50).softmax(2).flatten(1))


def test_metapath_with_bottleneck_type_stays_within_budget():
    graph, items = HeteroData(), torch.arange(2000)
    for name, node_count, edge_count in (("user", 600, 8000), ("level", 5, 2000)):
        graph["item"].num_nodes, graph[name].num_nodes = 2000, node_count
        edges = torch.stack([items.repeat(edge_count // 2000), torch.randint(node_count, (edge_count,))])
        graph["item", "to", name].edge_index, graph[name, "to", "item"].edge_index = edges, edges.flip(0)
    path = read_metapaths(["IUILI"], graph.edge_types, "item", {})["IUILI"]

    graph.metapath_entries = 100_000

    result = metapath_neighborhood(graph, path)

    assert result.sets.shape[0] <= 2**5
    assert not result.is_sampled
