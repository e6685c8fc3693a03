"""Tests that a trained model's predictions are independent of the row order of the tables."""

import csv
import random
from pathlib import Path

import pytest
import torch
import yaml
from helpers import AUGMENTERS, BACKBONES, make_fast_augmenter

from hetaug_pl import GAUG, HAN, HGT, MAGNN, MAHGA, RCVAE, NodeClassifier, Tables, predict
from hetaug_pl.backbones.layers import SemanticAttention


def make_tables():
    """Return the rows of each file. Reader degrees are high enough to trigger neighbor sampling."""
    generator = random.Random(0)

    def sample_id(prefix, count):
        return f"{prefix}{generator.randrange(count)}"

    return {
        "books": [[f"b{i}", f"genre{i % 3}", generator.random()] for i in range(90)],
        "readers": [[f"r{i}", generator.random()] for i in range(8)],
        "loans": [[sample_id("r", 8), sample_id("b", 90), generator.randint(1, 3)] for _ in range(400)],
        "tags": [[sample_id("b", 90), sample_id("t", 4)] for _ in range(150)],
        "links": [[sample_id("b", 90), sample_id("b", 90)] for _ in range(300)],
    }


HEADERS = {
    "books": ["id", "genre", "price"],
    "readers": ["id", "age"],
    "loans": ["reader", "book", "count"],
    "tags": ["book", "tag"],
    "links": ["first", "second"],
}


def write_tables(tables, directory, has_features=True, **options):
    (directory := Path(directory)).mkdir(exist_ok=True)
    for name, rows in tables.items():
        with (directory / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([HEADERS[name], *rows])
    nodes = {
        "book": {"file": "books.csv", "id": "id", "label": "genre", "numeric": ["price"] * has_features},
        "reader": {"file": "readers.csv", "id": "id", "numeric": ["age"] * has_features},
        "tag": {},
    }
    edges = {
        "loans": {"source": {"reader": "reader"}, "target": {"book": "book"}, "weight": "count"},
        "tags": {"source": {"book": "book"}, "target": {"tag": "tag"}},
        "links": {"source": {"book": "first"}, "target": {"book": "second"}, "undirected": True},
    }
    edges = {name: {"file": f"{name}.csv"} | section for name, section in edges.items()}
    (directory / "graph.yaml").write_text(yaml.safe_dump({"target": "book", "nodes": nodes, "edges": edges}))
    return Tables(directory / "graph.yaml", metapath_entries=200, **options)


def shuffle_tables(tables, names=tuple(HEADERS)):
    generator = random.Random(1)
    return tables | {name: generator.sample(tables[name], len(tables[name])) for name in names}


def build_model(backbone, augmenter, data):
    model = NodeClassifier(backbone, augmenter)
    model.attach_datamodule(data)
    model.augmenter.prepare(data.graph)
    return model


def predict_by_id(model, data):
    logits = predict(model, data).logits
    return dict(zip(data.ids, logits, strict=True))


def assert_order_invariant(backbone, augmenter, **options):
    tables = make_tables()
    data = write_tables(tables, "original", **options)
    model = build_model(backbone, augmenter, data)
    shuffled_data = write_tables(shuffled_tables := shuffle_tables(tables), "shuffled", **options)

    torch.testing.assert_close(predict_by_id(model, shuffled_data), predict_by_id(model, data))

    assert shuffled_data.ids == [row[0] for row in shuffled_tables["books"]]
    assert shuffled_data.digests["split"] == data.digests["split"]


parametrize_batching = pytest.mark.parametrize(
    "options", [{}, {"batch_size": 16, "fanout": 2}], ids=["full", "batches"]
)


@parametrize_batching
@pytest.mark.parametrize("backbone", BACKBONES)
def test_backbone_predictions_ignore_row_order(backbone, options):
    assert_order_invariant(backbone(hidden=16), None, **options)


@parametrize_batching
@pytest.mark.parametrize("augmenter", AUGMENTERS)
def test_augmenter_predictions_ignore_row_order(augmenter, options):
    assert_order_invariant(MAGNN(hidden=16, instances=4), make_fast_augmenter(augmenter), **options)


@parametrize_batching
@pytest.mark.parametrize("has_features", [True, False])
def test_random_evaluation_views_ignore_row_order(has_features, options):
    augmenter = make_fast_augmenter(
        MAHGA, rcvae=make_fast_augmenter(RCVAE, evaluate_on_draw=True), evaluate_on_synthetic=True
    )
    assert_order_invariant(HGT(hidden=16), augmenter, has_features=has_features, **options)


@parametrize_batching
def test_predictions_ignore_row_order_of_edited_tables(options):
    tables = make_tables()
    model = build_model(
        MAGNN(hidden=16, instances=4), make_fast_augmenter(GAUG), write_tables(tables, "original", **options)
    )
    tables["books"] += [[f"new{i}", "", i / 9] for i in range(9)]
    tables["loans"] = tables["loans"][20:] + [[f"r{i % 8}", f"new{i % 9}", 1 + i % 2] for i in range(90)]

    expected = predict_by_id(model, write_tables(tables, "edited", **options))
    actual = predict_by_id(model, write_tables(shuffle_tables(tables), "shuffled", **options))

    torch.testing.assert_close(actual, expected)


def test_encoding_without_edge_hashes_ignores_node_order():
    tables = make_tables()
    model = build_model(MAGNN(hidden=16, instances=4), None, data := write_tables(tables, "original"))
    expected = predict_by_id(model, data)
    model.encoding = {key: value for key, value in model.encoding.items() if key != "edges"}  # as in format 1

    actual = predict_by_id(model, write_tables(shuffle_tables(tables, ["books", "readers"]), "shuffled"))

    torch.testing.assert_close(actual, expected)


def test_deleting_an_isolated_node_keeps_the_sampled_instances():
    tables = make_tables()
    tables["books"].insert(0, ["isolated", "", 0.5])
    model = build_model(MAGNN(hidden=16, instances=4), None, data := write_tables(tables, "original"))
    for module in model.modules():
        if isinstance(module, SemanticAttention):
            torch.nn.init.zeros_(module.query.weight)  # otherwise it averages over all target nodes
    expected = predict_by_id(model, data)
    del expected["isolated"], tables["books"][0]

    torch.testing.assert_close(predict_by_id(model, write_tables(tables, "edited")), expected)


def test_training_batches_ignore_row_order():
    tables, options = make_tables(), {"batch_size": 16, "fanout": 2}
    model = build_model(HAN(hidden=16), None, data := write_tables(tables, "original", **options))
    model.attach_datamodule(shuffled_data := write_tables(shuffle_tables(tables), "shuffled", **options))

    for actual, expected in zip(
        shuffled_data.make_loader("train", model.make_sampling_spec(shuffled_data)),
        data.make_loader("train", model.make_sampling_spec(data)),
        strict=True,
    ):
        torch.testing.assert_close(actual.x_dict, expected.x_dict)
        torch.testing.assert_close(actual.edge_index_dict, expected.edge_index_dict)


@pytest.mark.parametrize("names", [["loans", "tags"], ["books", "readers"]])
def test_forward_ignores_row_order_of_preloaded_tables(names):
    tables = make_tables()
    model = build_model(MAGNN(hidden=16, instances=4), None, data := write_tables(tables, "original"))
    expected = predict_by_id(model, data)
    shuffled_data = write_tables(shuffle_tables(tables, names), "shuffled")
    assert shuffled_data.graph.num_edges == data.graph.num_edges  # loads it without the model's encoding

    model.attach_datamodule(shuffled_data)

    actual = dict(zip(shuffled_data.ids, model.eval()(shuffled_data.graph), strict=True))
    torch.testing.assert_close(actual, expected)
