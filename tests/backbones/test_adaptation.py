"""Tests of the backbone defaults that adapt to a graph's statistics."""

import copy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import BACKBONES, make_fast_augmenter, make_random_edges
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from hetaug_pl import HGT, HPN, MAHGA, RCVAE, CompGCN, Demo, GraphData, NodeClassifier, Tables, fit, predict
from hetaug_pl.backbones.layers import Inputs
from hetaug_pl.utils.file_io import write_csv

CARRIER_COUNT = 12
FLIGHT_SCHEMA = """
target: flight
nodes:
  flight: {file: flights.csv, id: id, label: label, numeric: %s}
  carrier: {}
edges:
  operates: {file: flights.csv, source: {carrier: carrier}, target: {flight: id}}
"""


def write_flights(flight_count, has_features=True, extra_rows=()):
    """Write a table and its schema. The carrier determines the label, and the numeric column is noise."""
    carriers = [index % CARRIER_COUNT for index in range(flight_count)]
    rows = [(index, f"c{c}", index * 7919 % 101, f"class{c % 3}") for index, c in enumerate(carriers)]
    write_csv(Path("flights.csv"), ["id", "carrier", "distance", "label"], [*rows, *extra_rows])
    Path("graph.yaml").write_text(FLIGHT_SCHEMA % ("[distance]" if has_features else "[]"))


def make_rare_class_graph(node_count=1000):
    graph = HeteroData()
    graph["user"].y = (torch.arange(node_count) % 25 == 0).long()
    graph["user"].x = torch.randn(node_count, 4) + 6 * graph["user"].y[:, None] * torch.eye(4)[0]
    graph["shop"].num_nodes = 200
    graph["user", "visits", "shop"].edge_index = make_random_edges(node_count, 200, node_count)
    return graph


@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_learns_from_neighbor_ids(backbone):
    write_flights(360)
    data = Tables("graph.yaml")

    result = fit(NodeClassifier(backbone(hidden=16), lr=0.03), data, {"max_epochs": 30})

    assert data.schema.id_types == ["carrier"]
    assert result["test_micro_f1"] > 0.95


@pytest.mark.parametrize("batch_size", [None, 64])
@pytest.mark.parametrize("has_features", [True, False])
@pytest.mark.parametrize("augmenter", [None, MAHGA])
def test_new_nodes_are_predicted_from_known_neighbor_ids(augmenter, has_features, batch_size):
    write_flights(240, has_features)
    model = NodeClassifier(HPN(hidden=16), augmenter and make_fast_augmenter(augmenter), lr=0.03)
    result = fit(model, Tables("graph.yaml", batch_size=batch_size), {"max_epochs": 15})
    new_rows = [
        (1000 + index, carrier, 50, "") for index, carrier in enumerate(["c3", "c4", "c5", "unknown"])
    ]
    write_flights(240, has_features, new_rows)

    loaded_model = NodeClassifier.load_from_checkpoint(result["folder"] / "best.ckpt")
    logits = predict(loaded_model, Tables("graph.yaml", batch_size=batch_size)).logits

    assert logits[-4:-1].argmax(1).tolist() == [0, 1, 2]
    assert logits.isfinite().all()


def test_uninformative_ids_get_no_embeddings():
    assert GraphData(make_rare_class_graph()).schema.id_types == []


@pytest.mark.parametrize("backbone", [cls for cls in BACKBONES if cls.__name__ not in ("GCN", "GAT")])
def test_model_fits_rare_class_from_few_dense_features(backbone):
    model = NodeClassifier(backbone(hidden=16), lr=0.03)

    result = fit(model, GraphData(make_rare_class_graph()), {"max_epochs": 40})

    assert model.get_monitor() == "val_macro_f1"
    assert result["test_macro_f1"] > 0.9


def test_only_default_regularization_is_reduced():
    schema, factor = GraphData(make_rare_class_graph()).schema, 4 * 4 / 600
    expected = {
        NodeClassifier(CompGCN()): (factor / (1 + factor), 1e-4 * factor),
        NodeClassifier(CompGCN(dropout=0.4), weight_decay=0.01): (0.4, 0.01),
        NodeClassifier(CompGCN(), adaptive=False): (0.5, 1e-4),
    }

    for model, values in expected.items():
        model.build(schema)
        weight_decay = model.configure_optimizers().param_groups[0]["weight_decay"]
        assert (model.backbone.drop, weight_decay) == pytest.approx(values)


def test_few_labels_keep_the_default_regularization_and_monitor():
    model = NodeClassifier(HGT())
    model.build(Demo().schema)

    assert (model.backbone.drop, model.get_monitor()) == (0.7, "val_micro_f1")


def test_dense_columns_get_less_dropout_than_sparse_ones():
    graph = make_rare_class_graph(4000)
    graph["user"].x = torch.cat([torch.ones(4000, 4), (torch.rand(4000, 12) < 0.1).float()], dim=1)
    data = GraphData(graph)
    inputs = Inputs(data.schema, ["user"], 16, bias=False)
    inputs.weights[0].data = torch.eye(16)

    output = inputs(data.graph, 0.5)["user"]

    is_dropped = (output == 0) & (graph["user"].x != 0)
    assert is_dropped[:, :4].float().mean() == pytest.approx(1 / 17, abs=0.01)  # odds of 1 times 4 / 64
    assert is_dropped[:, 4:].sum() / graph["user"].x[:, 4:].sum() == pytest.approx(0.5, abs=0.03)
    assert output[:, :4].mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("density", [0.002, 1])
def test_rcvae_pretraining_is_stable_on_high_dimensional_signed_features(density):
    graph = make_rare_class_graph(1500)
    x = torch.randn(1500, 2000) * (torch.rand(1500, 2000) < density)
    graph["user"].x = normalize(torch.cat([graph["user"].x, x], dim=1))
    rcvae = RCVAE(steps=60, batch_size=128)

    view = rcvae(copy.copy(GraphData(graph).graph))

    assert view["user"].x.isfinite().all()
    assert rcvae.elbo[-10:].mean() > rcvae.elbo[:3].mean()
    assert rcvae.elbo.min() > 1.5 * rcvae.elbo[0]


def test_load_state_dict_restores_the_stored_statistics():
    data = GraphData(make_rare_class_graph())
    stored_backbone = HPN().build(replace(data.schema, statistics=None)).eval()
    backbone = HPN().build(data.schema).eval()
    optimized_weight = backbone.classifier.weight

    backbone.load_state_dict(stored_backbone.state_dict())

    torch.testing.assert_close(backbone(data.graph), stored_backbone(data.graph))
    assert backbone.classifier.weight is optimized_weight


@pytest.mark.parametrize(("max_id_count", "expected"), [(50_000, []), (100, ["user"])])
def test_a_featureless_target_keeps_its_vector_unless_ids_cover_its_edges(
    max_id_count, expected, monkeypatch
):
    monkeypatch.setattr("hetaug_pl.graph.statistics.MAX_ID_COUNT", max_id_count)
    graph = make_rare_class_graph()
    del graph["user"].x
    graph["user"].num_nodes, graph["language"].num_nodes = 1000, 2
    graph["user", "speaks", "language"].edge_index = make_random_edges(1000, 2, 500)

    assert Inputs(GraphData(graph).schema, ["user"], 8).projected_types == expected
