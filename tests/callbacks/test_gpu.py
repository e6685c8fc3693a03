"""Tests that require a CUDA device."""

import csv

import pytest
import torch
from cuda_graphs import (
    OPTIMIZATION_CASES,
    CaptureCounter,
    check_replayed_optimization,
    is_capturable,
    make_lr_callback,
)
from helpers import AUGMENTERS, BACKBONES, make_fast_augmenter, make_small_graph
from lightning.pytorch.callbacks import LambdaCallback

from hetaug_pl import (
    HAN,
    HGT,
    MAHGA,
    CompGCN,
    Demo,
    DropEdge,
    GraphData,
    NodeClassifier,
    Schema,
    fit,
    grid,
    make_trainer,
    predict,
)
from hetaug_pl.backbones.layers import SemanticAttention

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def train_on_gpu(backbone, augmenter=None, epochs=6, replay=True, ckpt_path=None, **options):
    """Return the result of `fit`, the losses `[num_epochs, 2]`, and the training step's capture count."""
    torch.manual_seed(0)
    model, counter = NodeClassifier(backbone, augmenter, replay=replay), CaptureCounter()
    callbacks = [counter, *options.pop("callbacks", [])]
    trainer = make_trainer(
        accelerator="cuda", max_epochs=epochs, enable_progress_bar=False, callbacks=callbacks, **options
    )
    result = fit(model, Demo(papers=300), trainer, ckpt_path)
    rows = csv.DictReader((result["folder"] / "metrics.csv").read_text().splitlines())
    losses = torch.tensor(
        [[float(row["train_loss"]), float(row["val_loss"])] for row in rows if row["val_loss"]]
    )
    return result, losses, counter.counts.get("train", 0)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_gpu_logits_and_gradients_match_the_cpu(backbone, is_weighted):
    graph = make_small_graph(is_weighted).apply(torch.Tensor.double, "x", "edge_weight")
    model, outputs = backbone(hidden=16).build(Schema.from_data(graph)).double().eval(), []
    for device in ("cpu", "cuda"):
        logits = model.to(device)(graph.to(device))
        gradients = torch.autograd.grad(logits.sin().sum(), list(model.parameters()), materialize_grads=True)
        outputs.append([logits, *gradients])

    torch.testing.assert_close(*outputs, check_device=False, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("augmenter", AUGMENTERS)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_trains_with_every_augmenter(backbone, augmenter):
    result, losses, capture_count = train_on_gpu(
        backbone(hidden=16), make_fast_augmenter(augmenter), epochs=3
    )

    assert losses.isfinite().all()
    assert capture_count == is_capturable(backbone, augmenter)
    model = NodeClassifier.load_from_checkpoint(result["folder"] / "best.ckpt")
    assert model(Demo(papers=300).graph).isfinite().all()


@pytest.mark.parametrize("options", [{}, {"gradient_clip_val": 0.01}])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_replayed_losses_match_eager_losses(backbone, options):
    init_args = {"hidden": 16, "dropout": 0} | ({"attention_dropout": 0} if backbone is HAN else {})
    replayed_losses, eager_losses = (
        train_on_gpu(backbone(**init_args), replay=replay, **options)[1] for replay in (True, False)
    )

    torch.testing.assert_close(replayed_losses, eager_losses, rtol=5e-3, atol=1e-4)


@pytest.mark.parametrize("case", OPTIMIZATION_CASES)
def test_replayed_optimization_matches_eager_mode(case, demo):
    check_replayed_optimization(case, demo, "cuda")


def test_replay_drops_different_edges_in_each_step():
    _, losses, capture_count = train_on_gpu(
        HGT(dropout=0), DropEdge(), callbacks=[make_lr_callback(lambda _: 0)]
    )

    assert capture_count == 1
    assert len(losses[:, 0].round(decimals=5).unique()) == 6
    assert losses[:, 1].std() < 1e-5


def test_replay_resamples_in_each_step_and_resumes_reproducibly():
    result, initial_losses, _ = train_on_gpu(HGT(), make_fast_augmenter(MAHGA, warmup=4), epochs=3)
    _, resumed_losses, _ = train_on_gpu(
        HGT(), make_fast_augmenter(MAHGA, warmup=4), ckpt_path=result["folder"] / "last.ckpt"
    )
    _, uninterrupted_losses, _ = train_on_gpu(HGT(), make_fast_augmenter(MAHGA, warmup=4))
    _, frozen_losses, _ = train_on_gpu(
        HGT(), make_fast_augmenter(MAHGA, warmup=0), callbacks=[make_lr_callback(lambda _: 0)]
    )

    torch.testing.assert_close(resumed_losses, uninterrupted_losses, rtol=2e-3, atol=1e-4)
    assert len(initial_losses) == 3
    assert len(frozen_losses[:, 0].round(decimals=5).unique()) == 6
    assert frozen_losses[:, 1].std() < 1e-5


def test_replay_uses_a_batch_that_a_callback_modifies():
    def zero_even_epoch_features(trainer, model, batch, index):
        batch["paper"].x = batch["paper"].x * (trainer.current_epoch % 2)

    replayed_losses, eager_losses = (
        train_on_gpu(
            HGT(dropout=0),
            replay=replay,
            callbacks=[LambdaCallback(on_train_batch_start=zero_even_epoch_features)],
        )[1]
        for replay in (True, False)
    )
    torch.testing.assert_close(replayed_losses, eager_losses, rtol=5e-3, atol=1e-4)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("backbone", [HAN, HGT, CompGCN])
def test_mixed_precision_reaches_high_micro_f1(backbone, precision):
    result, _, _ = train_on_gpu(
        backbone(), make_fast_augmenter(MAHGA), epochs=30, precision=precision, gradient_clip_val=1
    )

    assert result["val_micro_f1"] > 0.6


@pytest.mark.parametrize("workers", [1, None])
def test_a_grid_runs_on_the_gpu(demo, workers):
    augmenters = [None, make_fast_augmenter(MAHGA)]
    study = grid(demo, [HGT(16), HAN(16)], augmenters, 2, trainer={"max_epochs": 4}, workers=workers)

    assert (len(study.rows), study.failures) == (8, [])
    checkpoint = torch.load(study.directory / study.rows[0]["run"] / "best.ckpt", weights_only=True)
    assert any(value.is_cuda for value in checkpoint["state_dict"].values())


def test_synchronizing_step_falls_back_to_eager_mode():
    class SynchronizingHGT(HGT):
        replayable = True

        def compute(self, graph):
            assert graph["paper"].x.any()
            return super().compute(graph)

    _, losses, capture_count = train_on_gpu(SynchronizingHGT())

    assert capture_count == 0
    torch.testing.assert_close(losses, train_on_gpu(HGT(), replay=False)[1], rtol=5e-3, atol=1e-4)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize(("index", "augmenter"), list(enumerate(AUGMENTERS)))
def test_mini_batch_predictions_on_gpu_match_full_batch_on_cpu(index, augmenter, multilabel, monkeypatch):
    monkeypatch.setattr("hetaug_pl.graphon.large_graphs.MAX_SAMPLED_NODES", 40)
    graph = make_small_graph()
    if multilabel:
        graph["paper"].y = (torch.rand(60, 4) < 0.4).long()
    model = NodeClassifier(BACKBONES[index % len(BACKBONES)](hidden=16), make_fast_augmenter(augmenter))
    model.backbone.instances = 10**6  # MAGNN's instance sample depends on the batch
    options = {"accelerator": "cuda", "max_epochs": 2, "enable_progress_bar": False}
    fit(model, GraphData(graph, batch_size=16, fanout=3, metapath_entries=50), make_trainer(**options))
    for fusion in (module for module in model.modules() if isinstance(module, SemanticAttention)):
        torch.nn.init.zeros_(fusion.query.weight)  # semantic attention pools over the batch

    actual = predict(model, GraphData(graph, batch_size=16, fanout=-1), trainer=make_trainer(**options))
    expected = predict(model, GraphData(graph), trainer=make_trainer(accelerator="cpu"))
    torch.testing.assert_close(actual.logits, expected.logits, rtol=1e-3, atol=1e-3)


def test_multilabel_steps_are_captured_once():
    graph, model = make_small_graph(), NodeClassifier(HGT(), make_fast_augmenter(MAHGA), replay="all")
    graph["paper"].y, counter = (torch.rand(60, 4) < 0.4).long(), CaptureCounter()
    fit(model, GraphData(graph), make_trainer(accelerator="cuda", max_epochs=3, callbacks=[counter]))
    assert counter.counts == {"train": 1, "optimizer": 1, "val": 1}
