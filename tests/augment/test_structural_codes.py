"""Tests of the spectral codes for node types without features."""

import copy

import torch
from helpers import make_fast_augmenter, to_dense_adjacency
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from hetaug_pl import LA, GraphData
from hetaug_pl.augment.structural_codes import StructuralCodes

HAS_TAG = ("tag", "rev_has", "item")


def make_featureless_data(item_count=120, tag_count=60):
    """Make a graph in which each item has three tags, all from the subset of tags of its class."""
    graph, items = HeteroData(), torch.arange(item_count).repeat(3)
    graph["item"].num_nodes, graph["tag"].num_nodes = item_count, tag_count
    graph["item"].y = torch.arange(item_count) % 3
    tags = 3 * torch.randint(tag_count // 3, items.shape) + items % 3
    tags[:tag_count] = torch.arange(tag_count)  # no tag is isolated
    graph["item", "has", "tag"].edge_index = torch.stack([items, tags])
    return GraphData(graph)


def test_codes_match_dense_reference():
    data, module = make_featureless_data(), StructuralCodes()
    matrix = torch.eye(180)
    matrix[:120, 120:] = to_dense_adjacency(data.graph, HAS_TAG)
    matrix[120:, :120] = matrix[:120, 120:].T
    degrees = matrix.sum(1)
    scale = torch.diag((degrees + 3 * degrees.mean()).rsqrt())
    round_operator = (scale @ matrix @ scale).matrix_power(4)
    torch.manual_seed(1)
    expected = round_operator @ torch.randn(180, 32)
    for _ in range(6):
        expected = round_operator @ torch.linalg.qr(expected).Q
    smoothed_codes = [
        (matrix / degrees[:, None]).matrix_power(count) @ normalize(expected) for count in range(33)
    ]
    component_mask = matrix.double().matrix_power(64)[0] > 0  # the components have equal sizes
    variances = torch.stack([x[component_mask].var(0).sum() for x in smoothed_codes])
    expected = normalize(smoothed_codes[int((variances >= 1e-3 * variances[0]).sum()) - 1])[:120]
    expected = normalize(expected - expected[component_mask[:120]].mean(0))

    torch.manual_seed(1)
    module.fit(data.graph, data.schema)
    codes = module(data.graph, data.schema, "item")

    torch.testing.assert_close(codes @ codes.T, expected @ expected.T, atol=1e-3, rtol=0)


def test_codes_separate_classes_in_well_mixed_graph_with_isolated_nodes():
    graph, labels = HeteroData(), torch.arange(900) % 3
    sources, destinations = torch.randint(600, (2, 6000))
    destinations = destinations.where(torch.rand(6000) > 0.55, destinations - destinations % 3 + sources % 3)
    graph["user"].num_nodes, graph["user"].y = 900, labels
    graph["user", "follows", "user"].edge_index = torch.stack([sources, destinations])
    data, module = GraphData(graph), StructuralCodes()

    module.fit(data.graph, data.schema)

    codes = module.codes[:600]
    centroids = codes.view(200, 3, 32).mean(0)
    assert ((codes @ centroids.T).argmax(1) == labels[:600]).float().mean() > 0.95


def test_new_node_code_is_mean_of_neighbor_codes():
    data, module = make_featureless_data(), StructuralCodes()
    module.fit(data.graph, data.schema)
    updated_graph = copy.copy(data.graph)
    updated_graph["item"].input_id = torch.arange(120)
    updated_graph["item"].n_id = torch.arange(120).index_fill(0, torch.tensor(7), -1)
    expected = module.codes[:120].clone()
    expected[7] = normalize(to_dense_adjacency(data.graph, HAS_TAG)[7].float() @ module.codes[120:], dim=0)

    torch.testing.assert_close(module(updated_graph, data.schema, "item"), expected)


def test_featureless_target_uses_both_id_embeddings_and_codes():
    data = make_featureless_data()

    schema = make_fast_augmenter(LA).prepare(data.graph)

    assert (schema.widths["item"], schema.id_types) == (64, ["tag"])
