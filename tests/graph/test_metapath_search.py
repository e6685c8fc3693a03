import numpy as np
import pytest
import torch
from helpers import to_dense_adjacency
from torch_geometric.data import HeteroData

from hetaug_pl import HPN, GraphData, NodeClassifier, fit, predict
from hetaug_pl.graph.label_signal import RIDGE_PENALTY, LabelProbe


def make_author_graph(author_count=300, is_informative=True):
    """Build a graph with one paper per author, in which only the paper's venue predicts the class."""
    graph, authors = HeteroData(), torch.arange(author_count)
    venues = torch.randint(12, (author_count,))
    graph["author"].x = torch.randn(author_count, 4)
    graph["author"].y = venues % 3 if is_informative else torch.randint(3, (author_count,))
    graph["paper"].num_nodes, graph["venue"].num_nodes = author_count, 12
    graph["author", "writes", "paper"].edge_index = torch.stack([authors, authors])
    graph["paper", "in", "venue"].edge_index = torch.stack([authors, venues])
    graph["author"].update({f"{split}_mask": authors % 3 == index for index, split in enumerate(SPLITS)})
    return graph


SPLITS = ("train", "val", "test")


def test_label_probe_matches_dense_formula():
    data = GraphData(make_author_graph(60), metapaths=["APVPA"])
    graph, path = data.graph, data.schema.metapaths["APVPA"]
    probe = LabelProbe(graph, "author")
    transitions = np.linalg.multi_dot(
        [(m := to_dense_adjacency(graph, r).numpy()) / m.sum(1, keepdims=True).clip(1) for r in path]
    )
    transitions = transitions[probe.query_nodes][:, probe.query_nodes]  # all training nodes are queried
    expected = np.zeros_like(probe.targets)
    for row, fold in enumerate(probe.query_folds):
        is_source = probe.query_folds != fold
        labels, weights = probe.targets[is_source], transitions[row, is_source]
        expected[row] = weights @ (labels - labels.mean(0)) / max(weights.sum(), 1e-30)
    squared_error = 0
    for row in range(len(expected)):
        x, y = np.delete(expected, row, 0), np.delete(probe.targets, row, 0)
        coefficients = np.linalg.solve(x.T @ x + RIDGE_PENALTY * np.eye(3), x.T @ y)
        squared_error += np.square(probe.targets[row] - expected[row] @ coefficients).sum()

    np.testing.assert_allclose(probe.propagate_labels(path), expected, atol=1e-6)
    assert probe.compute_r2([expected]) == pytest.approx(1 - squared_error / np.square(probe.targets).sum())


@pytest.mark.parametrize(("is_informative", "expected"), [(True, ["APA", "APVPA"]), (False, ["APA"])])
def test_search_adds_longer_metapath_only_if_predictive(is_informative, expected):
    assert list(GraphData(make_author_graph(is_informative=is_informative)).schema.metapaths) == expected


def test_metapath_search_can_be_disabled():
    assert list(GraphData(make_author_graph(), metapath_search=False).schema.metapaths) == ["APA"]


def test_schema_ignores_validation_and_test_labels():
    graph = make_author_graph()
    expected, authors = GraphData(graph).schema, graph["author"]
    authors.y = authors.y.where(authors.train_mask, torch.randint(3, authors.y.shape))

    assert GraphData(graph).schema == expected


def test_search_removes_large_complete_metapath_graph():
    graph = make_author_graph(1500)
    graph["country"].num_nodes = 1
    graph["author", "lives_in", "country"].edge_index = torch.stack(
        [torch.arange(1500), torch.zeros(1500).long()]
    )

    assert list(GraphData(graph).schema.metapaths) == ["APA", "APVPA"]


@pytest.mark.parametrize("batch_size", [None, 50])
def test_trained_model_keeps_metapaths_when_labels_change(batch_size):
    graph, model = make_author_graph(), NodeClassifier(HPN(hidden=16), lr=0.03)
    assert fit(model, GraphData(graph, batch_size=batch_size), {"max_epochs": 40})["test_micro_f1"] > 0.95
    expected = predict(model, GraphData(graph, batch_size=batch_size)).logits
    graph["author"].y = torch.randint(3, (300,))

    torch.testing.assert_close(predict(model, GraphData(graph, batch_size=batch_size)).logits, expected)
