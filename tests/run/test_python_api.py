"""Tests of the Python API: `fit`, `predict` and `make_trainer`."""

import csv
from pathlib import Path

import pytest
import torch
from helpers import make_fast_augmenter, make_small_graph
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from hetaug_pl import HAN, HPN, MAHGA, Demo, GraphData, InputError, NodeClassifier, fit, make_trainer
from hetaug_pl.cli import main
from hetaug_pl.run import predict


def test_checkpoint_of_a_default_trainer_loads_in_python_and_the_cli(demo, capsys):
    model = NodeClassifier(HAN(16, heads=2), make_fast_augmenter(MAHGA))
    trainer = Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_progress_bar=False)
    trainer.fit(model, demo)
    path = trainer.checkpoint_callback.best_model_path
    metrics = trainer.test(model, demo, ckpt_path=path, weights_only=True, verbose=False)[0]
    torch.manual_seed(1)

    loaded_model = NodeClassifier.load_from_checkpoint(path)
    main(["test", f"--ckpt_path={path}"])

    assert torch.equal(loaded_model.eval()(demo.graph), model.eval()(demo.graph))
    assert f"{metrics['test_macro_f1']:.4f}" in capsys.readouterr().out


def test_mahga_reaches_high_micro_f1_on_the_demo_graph():
    result = fit(NodeClassifier(HPN(), MAHGA(), patience=30), Demo())
    assert result["test_micro_f1"] > 0.8


def test_training_is_independent_of_test_labels():
    graph, results = make_small_graph(), []
    for shift in (0, 1):
        graph["paper"].y = (graph["paper"].y + shift * graph["paper"].test_mask) % 3
        model = NodeClassifier(HPN(), make_fast_augmenter(MAHGA))
        results.append(fit(model, GraphData(graph), make_trainer(max_epochs=8)))

    assert results[0]["val_loss"] == results[1]["val_loss"]
    assert results[0]["test_loss"] != results[1]["test_loss"]


def test_fit_keeps_user_defined_early_stopping_and_checkpoint_callbacks(demo):
    early_stopping = EarlyStopping("train_loss", patience=1, min_delta=10)
    trainer = make_trainer(callbacks=[early_stopping, ModelCheckpoint("custom"), make_fast_augmenter(MAHGA)])

    result = fit(NodeClassifier(HPN()), demo, trainer)

    assert (result["epochs"], result["augmenter"]) == (2, "MAHGA")
    assert len(list(Path("custom").glob("*.ckpt"))) == 1


def test_predictions_use_original_ids_and_class_names_and_escape_formulas():
    ids = ["=1+1", "007", *(f"p{index}" for index in range(58))]
    data, model = GraphData(make_small_graph(), ids=ids, classes=["@a", "b,c", 'd"e']), NodeClassifier(HPN())
    fit(model, data, make_trainer(max_epochs=1))

    predict(model, data, "out.csv")

    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["id"] for row in rows] == ["'=1+1", *ids[1:]]
    assert {row["prediction"] for row in rows} <= {"'@a", "b,c", 'd"e'}
    assert sum(float(rows[0][f"probability_{name}"]) for name in data.classes) == pytest.approx(1)


def test_failed_write_preserves_the_previous_checkpoint(demo, monkeypatch):
    fit(model := NodeClassifier(HPN()), demo, trainer := make_trainer(max_epochs=1))
    trainer.save_checkpoint("checkpoints/model.ckpt")

    def raise_disk_full(path, content):
        path.write_text("truncated")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        trainer.save_checkpoint("checkpoints/model.ckpt")

    assert [path.name for path in Path("checkpoints").iterdir()] == ["model.ckpt"]
    assert NodeClassifier.load_from_checkpoint("checkpoints/model.ckpt").settings == model.settings
