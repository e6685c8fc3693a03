"""Tests of the conversion of PyG graph representations by `GraphData`."""

import numpy as np
import pytest
import torch
import torch_geometric.transforms as transforms
from helpers import BACKBONES, are_graphs_equal, to_dense_adjacency
from scipy.sparse import csr_array
from torch.nn.functional import one_hot
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import KarateClub

from hetaug_pl import GraphData, InputError, NodeClassifier
from hetaug_pl.graph.checks import MASK_KEYS

WRITES, WRITTEN_BY = ("author", "writes", "paper"), ("paper", "rev_writes", "author")
NODES = torch.arange(60)
LABELS = NODES % 3
SPLITS = NODES.split([30, 12, 18])
EXPECTED_MASKS = [torch.isin(NODES, indices) for indices in SPLITS]


def make_graph(has_split=True):
    graph = HeteroData()
    graph["paper"].update({"x": one_hot(NODES % 5).float(), "y": LABELS})
    graph["author"].num_nodes = 7
    graph[WRITES].edge_index = torch.stack([torch.arange(120) // 2 % 7, torch.arange(120) * 7 // 2 % 60])
    graph[WRITES].edge_index = graph[WRITES].edge_index.unique(dim=1).contiguous()
    if has_split:
        graph["paper"].update(dict(zip(MASK_KEYS, EXPECTED_MASKS, strict=True)))
    return graph


def assert_masks_equal(data, expected=EXPECTED_MASKS):
    torch.testing.assert_close([data.graph[data.schema.target][mask] for mask in MASK_KEYS], expected)


@pytest.mark.parametrize(
    ("store", "key", "converter"),
    [
        ("paper", "x", lambda x: x.double().numpy()),
        ("paper", "x", lambda x: x.numpy().astype(np.uint16)[::-1].copy()[::-1]),
        ("paper", "x", lambda x: x.tolist()),
        ("paper", "x", lambda x: x.bool()),
        ("paper", "x", lambda x: x.requires_grad_()),
        ("paper", "x", lambda x: x.to_sparse()),
        ("paper", "x", lambda x: x.to_sparse_csr()),
        ("paper", "x", lambda x: csr_array(x.numpy())),
        ("paper", "y", lambda y: y.int().numpy()),
        ("paper", "y", lambda y: y.tolist()),
        ("paper", "y", lambda y: y.float()[:, None]),
        ("paper", "y", lambda y: np.array(["a", "b", "c"], dtype=object)[y]),
        ("paper", "val_mask", lambda mask: mask.float().numpy()),
        ("paper", "val_mask", lambda mask: mask.to(torch.uint8)[:, None]),
        ("paper", "val_mask", lambda mask: mask[None]),
        ("paper", "val_mask", lambda mask: mask.nonzero()),
        ("author", "num_nodes", torch.tensor),
        ("author", "num_nodes", lambda _: None),
        (WRITES, "edge_index", lambda edge_index: edge_index.int().numpy()),
        (WRITES, "edge_index", lambda edge_index: edge_index.float()),
        (WRITES, "edge_index", lambda edge_index: edge_index.tolist()),
        (WRITES, "edge_index", lambda edge_index: EdgeIndex(edge_index, sparse_size=(7, 60))),
    ],
)
def test_attribute_representations_convert_to_the_same_graph(store, key, converter):
    graph, expected = make_graph(), GraphData(make_graph())
    setattr(graph[store], key, original_value := converter(graph[store][key]))

    data = GraphData(graph)

    assert are_graphs_equal(data.graph, expected.graph)
    assert data.schema == expected.schema
    assert type(data.graph[WRITES].edge_index) is torch.Tensor
    assert graph[store].get(key) is original_value


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_adj_t_converts_to_edge_index_and_edge_weight(layout, is_weighted):
    graph = make_graph()
    if is_weighted:
        graph[WRITES].edge_weight = torch.rand(graph[WRITES].num_edges)
    converted_graph = GraphData(transforms.ToSparseTensor(layout=layout)(graph)).graph

    torch.testing.assert_close(to_dense_adjacency(converted_graph, WRITES), to_dense_adjacency(graph, WRITES))
    assert ("edge_weight" in converted_graph[WRITES]) == is_weighted


def test_node_counts_are_inferred():
    graph = make_graph()
    del graph["author"], graph["paper"].x
    graph["venue"].node_id = torch.arange(5)
    graph["editor"].x = torch.arange(4)
    graph["venue", "has", "editor"].edge_index = torch.tensor([])
    _ = graph["unused"], graph["paper", "unused", "paper"]

    schema = GraphData(graph).schema

    assert schema.counts == {"paper": 60, "venue": 5, "editor": 4, "author": 7}
    assert not any(schema.widths.values())


@pytest.mark.parametrize(
    "keys",
    [
        ("train_idx", "val_idx", "test_idx"),
        ("train_index", "valid_index", "test_index"),
        ("idx_train", "idx_val", "idx_test"),
        ("train_node_ids", "validation_nodes", "test_indices"),
        ("train_mask", "valid_mask", "test_idx"),
        ("train", "valid", "test"),
    ],
)
@pytest.mark.parametrize("converter", [torch.clone, torch.Tensor.numpy, torch.Tensor.tolist])
def test_index_splits_are_used(keys, converter):
    graph = make_graph(has_split=False)
    graph["paper"].update({key: converter(indices) for key, indices in zip(keys, SPLITS, strict=True)})
    assert_masks_equal(GraphData(graph))


def test_graph_level_and_combined_splits_are_used():
    graphs = [make_graph(has_split=False) for _ in range(3)]
    graphs[0].train_idx, graphs[0].val_idx, graphs[0].test_idx = SPLITS
    graphs[1].split_idx = {k: {"paper": v} for k, v in zip(("train", "valid", "test"), SPLITS, strict=True)}
    graphs[2]["paper"].split = ["train"] * 30 + ["Val"] * 12 + ["test"] * 18
    for graph in graphs:
        assert_masks_equal(GraphData(graph))


def test_split_seed_selects_the_mask_column():
    graph = transforms.RandomNodeSplit(num_splits=3, num_val=10, num_test=10)(make_graph(has_split=False))
    assert_masks_equal(GraphData(graph, split_seed=2), [graph["paper"][mask][:, 2] for mask in MASK_KEYS])
    with pytest.raises(InputError, match=r"split_seed must be in \[0, 3\).* got 3"):
        GraphData(graph, split_seed=3).prepare_data()


@pytest.mark.parametrize("missing_key", ["val_mask", "test_mask"])
@pytest.mark.parametrize("value", [None, NODES < 0])
def test_missing_split_is_held_out_of_the_training_nodes(missing_key, value):
    graph = make_graph()
    setattr(graph["paper"], missing_key, value)

    papers = GraphData(graph).graph["paper"]

    assert papers.y[papers[missing_key]].bincount().tolist() == [2, 2, 2]
    assert torch.equal(papers.train_mask ^ papers[missing_key], EXPECTED_MASKS[0])
    (other_key,) = {"val_mask", "test_mask"} - {missing_key}
    assert torch.equal(papers[other_key], graph["paper"][other_key])
    assert graph["paper"].train_mask.sum() == 30


def test_missing_train_mask_selects_the_remaining_nodes():
    graph = make_graph()
    del graph["paper"].train_mask
    assert_masks_equal(GraphData(graph))


@pytest.mark.parametrize("missing_label", [torch.nan, -1, -100])
def test_unlabeled_nodes_are_removed_from_the_masks(missing_label):
    graph, is_unlabeled = make_graph(), NODES % 10 == 0
    graph["paper"].y = LABELS.float().masked_fill(is_unlabeled, missing_label)
    data = GraphData(graph)

    assert torch.equal(data.graph["paper"].y, LABELS.masked_fill(is_unlabeled, -1))
    assert_masks_equal(data, [mask & ~is_unlabeled for mask in EXPECTED_MASKS])


def test_labels_are_scattered_by_y_index():
    graph = make_graph(has_split=False)
    graph["paper"].y, graph["paper"].y_index = LABELS[20:].flip(0), NODES[20:].flip(0)
    assert torch.equal(GraphData(graph).graph["paper"].y, LABELS.masked_fill(NODES < 20, -1))


def test_string_labels_follow_the_order_of_classes():
    graph = make_graph()
    graph["paper"].y = [["z", "m", "a"][label] for label in LABELS[:59]] + [None]
    assert GraphData(graph).classes == ["a", "m", "z"]
    assert GraphData(graph, classes=["z", "m", "a"]).graph["paper"].y.tolist() == [*LABELS[:59].tolist(), -1]


def test_homogeneous_dataset_becomes_one_node_type():
    data = GraphData(dataset := KarateClub())

    assert data.schema.counts == {"node": 34}
    assert data.schema.symmetric == (("node", "to", "node"),)
    nodes = data.graph["node"]
    assert torch.equal(nodes.y, dataset[0].y)
    assert torch.equal(nodes.train_mask, dataset[0].train_mask)  # one node per class, so none is held out
    assert torch.equal(nodes.val_mask ^ nodes.test_mask, ~nodes.train_mask)
    assert abs(nodes.val_mask.sum() - nodes.test_mask.sum()) <= 4


def test_homogeneous_edge_types_and_per_split_labels_are_converted():
    edge_index, edge_type = torch.stack([NODES, (NODES + 1) % 60]), NODES % 2 * 3
    graph = Data(edge_index=edge_index, edge_type=edge_type, num_nodes=60, train_idx=SPLITS[0])
    graph.update({"train_y": LABELS[:30], "test_idx": SPLITS[2], "test_y": LABELS[42:]})

    converted_graph = GraphData(graph).graph

    assert torch.equal(converted_graph["node", "3", "node"].edge_index, edge_index[:, 1::2])
    assert torch.equal(converted_graph["node"].y, LABELS.masked_fill(EXPECTED_MASKS[1], -1))
    assert torch.equal(converted_graph["node"].test_mask, EXPECTED_MASKS[2])


def test_to_homogeneous_output_is_converted_to_the_original_graph():
    expected = GraphData(make_graph())
    data = GraphData(make_graph().to_homogeneous())

    assert data.schema == expected.schema
    assert_masks_equal(data)
    torch.testing.assert_close(data.graph.edge_index_dict, expected.graph.edge_index_dict)


@pytest.mark.parametrize("drops_relations", [False, True])
def test_each_backbone_runs_on_add_metapaths_output(drops_relations):
    add_metapaths = transforms.AddMetaPaths([[WRITTEN_BY, WRITES]], drops_relations, weighted=True)
    data = GraphData(add_metapaths(transforms.ToUndirected()(make_graph())))

    assert data.schema.symmetric == (("paper", "metapath_0", "paper"),)
    for backbone in BACKBONES:
        model = NodeClassifier(backbone(hidden=16))
        model.attach_datamodule(data)
        logits = model(data.graph.to("cpu"))
        assert logits.shape == (60, 3)
        assert logits.isfinite().all()


def test_per_edge_attributes_are_copied_to_reverse_edges():
    graph = make_graph()
    edge_count = graph[WRITES].num_edges
    edge_attributes = {
        "edge_attr": torch.rand(edge_count, 2),
        "time": torch.arange(edge_count),
        "role": ["lead"] * edge_count,
    }
    link_labels = {
        "edge_label": torch.ones(edge_count),
        "edge_label_index": torch.zeros(2, edge_count).long(),
    }
    graph[WRITES].update(edge_attributes | link_labels)

    reverse_store = GraphData(graph).graph[WRITTEN_BY]

    assert set(reverse_store) == {"edge_index", *edge_attributes}
    assert reverse_store.role == edge_attributes.pop("role")
    torch.testing.assert_close({key: reverse_store[key] for key in edge_attributes}, edge_attributes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train_idx": torch.tensor([3, 60])}, r"train_idx must contain node indices in \[0, 60\); got 60"),
        ({"train_idx": torch.tensor([3, -1])}, "train_idx must contain .* got -1"),
        ({"train_idx": [2, 3], "train_index": [4]}, "train_idx and paper.train_index select different nodes"),
        ({"train_idx": SPLITS[0], "test_idx": NODES[29:]}, "in more than one"),
        ({"split": NODES % 3}, "paper.split must contain split names; got numbers"),
        ({"split": ["holdout"] * 60}, "paper.split must be .* got 'holdout'"),
        ({"y": NODES % 2 * 2 - 1}, "at least two classes"),
        ({"y": NODES / 7}, "Regression targets are not supported"),
        ({"x": [[1.0], [1.0, 2.0]]}, "paper.x must be a rectangular array"),
        ({"x": np.array(["a"] * 60)}, "paper.x must be a numeric tensor"),
        ({"x": csr_array((60, 10**12))}, "GB as a dense float32 tensor"),
    ],
)
def test_invalid_attributes_raise_input_error(changes, message):
    graph = make_graph(has_split=False)
    graph["paper"].update(changes)
    with pytest.raises(InputError, match=message):
        GraphData(graph).prepare_data()
