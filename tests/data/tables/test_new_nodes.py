"""Tests of prediction on tables that changed after training."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import AUGMENTERS, BACKBONES, capture_cli_error, make_fast_augmenter, read_csv_rows
from pyarrow import parquet
from shop_tables import ITEMS, NO_FEATURES, ORDERS, make_shop_tables

from hetaug_pl import GCN, HES, HGT, MAHGA, RCVAE, InputError, NodeClassifier, fit, make_trainer, predict
from hetaug_pl.cli import main

FIT_ARGS = [
    "fit",
    "--data=Tables",
    "--data.schema=old/graph.yaml",
    "--model.backbone=HGT",
    "--trainer.max_epochs=3",
]
CHECKPOINT_ARG = "--ckpt_path=runs/tables_hgt_none_seed0/best.ckpt"


def reverse_rows(text):
    header, *lines = text.splitlines(True)
    return "".join([header, *lines[::-1]])


def train_model(backbone, augmenter=None, **overrides):
    model, data = NodeClassifier(backbone, augmenter), make_shop_tables(directory="old", **overrides)
    fit(model, data, make_trainer(max_epochs=2))
    return model, predict_by_id(model, data)


def predict_by_id(model, data):
    logits = predict(model, data).logits
    return dict(zip(data.ids, logits, strict=True))


@pytest.mark.parametrize(("index", "augmenter"), list(enumerate(AUGMENTERS)))
def test_predictions_are_invariant_to_row_order(index, augmenter):
    model, expected = train_model(
        BACKBONES[index % len(BACKBONES)](hidden=16), make_fast_augmenter(augmenter)
    )
    torch.testing.assert_close(
        predict_by_id(model, make_shop_tables(reverse_rows(ITEMS), reverse_rows(ORDERS))), expected
    )


@pytest.mark.parametrize("batch_size", [None, 2])
def test_new_nodes_words_and_classes_do_not_refit_the_encoders(batch_size):
    model, expected = train_model(HGT(), make_fast_augmenter(MAHGA))
    items = reverse_rows(ITEMS + "copy,robot,,2,RED,toy apple unheard\nodd,,,9e9,pink,Zither\n")

    actual = predict_by_id(model, make_shop_tables(items, ORDERS + "cy,odd,1\n", batch_size=batch_size))

    torch.testing.assert_close({name: actual[name] for name in expected}, expected)
    torch.testing.assert_close(actual["copy"], expected["77"])
    assert actual["odd"].isfinite().all()


@pytest.mark.parametrize(
    ("make_augmenter", "item", "reason"),
    [
        (HES, {}, "HES stores selected neighbors for each item"),
        (lambda: make_fast_augmenter(RCVAE, stabilize=False), NO_FEATURES, "uses structural codes"),
    ],
)
def test_transductive_model_rejects_new_nodes_with_a_reason(make_augmenter, item, reason):
    model, _ = train_model(GCN(), make_augmenter(), item=item)
    with pytest.raises(InputError, match=f"{reason}.*Train it again"):
        predict(model, make_shop_tables(ITEMS + "new,,,1,red,Toy\n", item=item), "out.csv")
    assert not Path("out.csv").exists()


def test_stale_feature_matrix_raises_input_error():
    np.save("x.npy", matrix := np.random.default_rng(0).random((7, 3)))
    item = NO_FEATURES | {"features": str(Path("x.npy").absolute())}
    model, expected = train_model(GCN(), item=item)
    with pytest.raises(InputError, match=r"changed since training, but .*x\.npy did not"):
        predict(model, make_shop_tables(reverse_rows(ITEMS), item=item))
    np.save("x.npy", matrix[::-1])
    torch.testing.assert_close(
        predict_by_id(model, make_shop_tables(reverse_rows(ITEMS), item=item)), expected
    )


def test_changed_relation_raises_and_empty_column_warns(caplog):
    model, _ = train_model(GCN())
    with pytest.raises(InputError, match="has no unweighted relation bought from user to item"):
        predict(model, make_shop_tables(bought={"weight": None}))
    predict(model, make_shop_tables("id,price,color,name\n12,,pink,\n", "buyer,item,count\nann,12,1\n"))
    assert caplog.text.count("so it is encoded as missing") == 3


def test_metrics_are_invariant_to_row_order_and_new_unlabeled_nodes(capsys):
    make_shop_tables(directory="old")
    main(FIT_ARGS)
    fit_output = capsys.readouterr().out
    make_shop_tables(reverse_rows(ITEMS + "new,,,1,red,Toy\n"), directory="old")
    main(["test", CHECKPOINT_ARG])
    assert fit_output.endswith(capsys.readouterr().out)


def test_node_embeddings_are_looked_up_by_id():
    model, expected = train_model(GCN(), item=NO_FEATURES)
    torch.testing.assert_close(
        predict_by_id(model, make_shop_tables(reverse_rows(ITEMS), item=NO_FEATURES)), expected
    )


def test_new_model_refits_the_encoders_of_a_reused_datamodule():
    model, _ = train_model(GCN())
    data = make_shop_tables(ITEMS + "new,toy,train,1,pink,Zither\n")
    predict(model, data)
    fit(new_model := NodeClassifier(GCN()), data, make_trainer(max_epochs=1))
    assert new_model.backbone.schema.widths["item"] == model.backbone.schema.widths["item"] + 2


def test_cli_predicts_unlabeled_tables_from_another_directory_and_escapes_formulas(monkeypatch):
    make_shop_tables(ITEMS.replace("toy", "@toy"), directory="old")
    main(FIT_ARGS)
    make_shop_tables(
        "id,price,color,name\n=1+1,2,red,Toy apple\n12,1,red,x\n",
        "buyer,item,count\nann,12,1\n",
        directory="new",
    )
    monkeypatch.chdir("new")
    checkpoint = CHECKPOINT_ARG.replace("runs", "../runs")

    main(["predict", checkpoint, "--output=old.csv"])
    main(["predict", checkpoint, "--data.schema=graph.yaml", "--embeddings=e.parquet"])

    (first_row, _), last_row = read_csv_rows("predictions.csv"), read_csv_rows("old.csv")[-1]
    assert list(first_row) == ["id", "prediction", "probability_@toy", "probability_food"]
    assert (first_row["id"], last_row["id"]) == ("'=1+1", "77")
    assert first_row["prediction"] == last_row["prediction"] in ("'@toy", "food")
    assert float(first_row["probability_food"]) == pytest.approx(float(last_row["probability_food"]))
    assert parquet.read_table("e.parquet")["id"].to_pylist() == ["=1+1", "12"]


def test_cli_rejects_mismatched_tables_and_overwriting_inputs(capsys):
    make_shop_tables(directory="old")
    main(FIT_ARGS)
    shutil.copy("old/items.csv", "backup.csv")

    assert "is an input of the graph" in capture_cli_error(
        capsys, "predict", CHECKPOINT_ARG, "--output=old/items.csv"
    )
    assert Path("old/items.csv").read_text() == ITEMS
    make_shop_tables(item={"text": []}, directory="old")
    assert "trained on the item features" in capture_cli_error(capsys, "predict", CHECKPOINT_ARG)
    make_shop_tables(ITEMS.replace("007", "008"), ORDERS.replace("007", "008"), directory="old")
    assert "another graph or split" in capture_cli_error(capsys, "test", CHECKPOINT_ARG)
    assert "another graph or split" in capture_cli_error(
        capsys, "fit", CHECKPOINT_ARG.replace("best", "last")
    )
    make_shop_tables(ITEMS.replace("b-9,toy", "b-9,kite"), directory="old")
    assert "not trained on the class 'kite'" in capture_cli_error(capsys, "test", CHECKPOINT_ARG)
    assert len(list(Path("runs").iterdir())) == 1


def test_trainer_predict_applies_the_checkpoint_encoding():
    _, expected = train_model(GCN())
    data = make_shop_tables(ITEMS + "new,toy,train,1,pink,Zither\n")
    (output,) = make_trainer().predict(
        NodeClassifier(GCN()), data, ckpt_path="runs/tables_gcn_none_seed0/best.ckpt"
    )
    torch.testing.assert_close(output.logits[:7].cpu(), torch.stack(list(expected.values())))
