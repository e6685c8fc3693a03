"""Tests that each Trainer option and callback either works or raises an error that names it."""

import logging
from pathlib import Path

import pytest
import torch
from cli_runs import BASELINE_ARGS, assert_same_run, run_fit
from helpers import capture_cli_error
from lightning import Callback, Trainer
from lightning.pytorch import callbacks

from hetaug_pl import GCN, HGT, Demo, DropEdge, InputError, NodeClassifier, fit, grid, make_trainer, tune
from hetaug_pl.cli import main


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("accelerator", "mps"),
        ("accelerator", "tpu"),
        ("accumulate_grad_batches", 4),
        ("barebones", True),
        ("default_root_dir", "s3://bucket/runs"),
        ("default_root_dir", Path("gs://bucket")),
        ("enable_checkpointing", False),
        ("limit_test_batches", 0),
        ("limit_train_batches", 0.5),
        ("limit_val_batches", 0.5),
        ("model_registry", "team/model"),
        ("overfit_batches", 1),
        ("precision", "64-true"),
        ("precision", 64),
        ("val_check_interval", 0.5),
    ],
)
def test_unsupported_option_is_rejected_before_any_write(name, value, demo):
    with pytest.raises(InputError, match=rf"^trainer\.{name}[^\n]*$"):
        fit(NodeClassifier(GCN()), demo, {name: value})
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "callback",
    [
        callbacks.BackboneFinetuning(),
        callbacks.BatchSizeFinder(),
        callbacks.EMAWeightAveraging(),
        callbacks.GradientAccumulationScheduler({2: 4}),
        callbacks.LearningRateFinder(),
        callbacks.ModelPruning("l1_unstructured"),
        callbacks.OnExceptionCheckpoint("."),
        callbacks.StochasticWeightAveraging(0.01),
    ],
    ids=lambda callback: type(callback).__name__,
)
def test_unsupported_callback_is_rejected_before_any_write(callback, demo):
    with pytest.raises(InputError, match=type(callback).__name__):
        fit(NodeClassifier(GCN()), demo, Trainer(callbacks=[callback], accelerator="cpu", logger=False))
    assert not list(Path().iterdir())


@pytest.mark.parametrize("callback_class", [callbacks.EarlyStopping, callbacks.ModelCheckpoint])
def test_unknown_monitor_of_a_callback_is_an_input_error(callback_class, demo):
    with pytest.raises(InputError, match="val_accuracy"):
        fit(
            NodeClassifier(GCN()),
            demo,
            {"max_epochs": 2, "callbacks": [callback_class(monitor="val_accuracy")]},
        )


@pytest.mark.parametrize("options", [{"accelerator": "mps"}, {"overfit_batches": 1}, {"max_time": "5m"}])
def test_study_rejects_an_option_before_its_first_run(options, demo):
    with pytest.raises(InputError, match="trainer"):
        grid(demo, GCN(), [None], trainer=options)
    assert not list(Path().iterdir())


def test_evaluation_rejects_a_limit_that_leaves_no_batch(capsys):
    checkpoint = f"--ckpt_path={run_fit('runs', epochs=1)}/best.ckpt"
    for command, split in (("test", "test"), ("validate", "val"), ("predict", "predict")):
        option = f"trainer.limit_{split}_batches=0"
        assert option in capture_cli_error(capsys, command, checkpoint, f"--{option}")


@pytest.mark.parametrize("options", [{"accumulate_grad_batches": 2}, {"limit_train_batches": 0.5}])
def test_batch_options_work_on_mini_batches(options):
    data = Demo(papers=120, batch_size=3)
    trainer = make_trainer(max_epochs=3, **options)
    fit(NodeClassifier(GCN()), data, trainer)

    assert len(data.make_loader("train")) == 4
    assert trainer.global_step == 3 * 2


def test_profiler_report_is_logged(demo, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "handlers", [caplog.handler])
    fit(NodeClassifier(GCN()), demo, {"max_epochs": 1, "profiler": "simple"})
    assert "Profiler Report" in caplog.text


def test_config_of_a_python_run_reproduces_it(demo):
    trainer = make_trainer(max_epochs=3, gradient_clip_val=0.01, gradient_clip_algorithm="value")
    directory = fit(NodeClassifier(GCN()), demo, trainer)["folder"]
    main(["fit", f"--config={directory}/config.yaml"])
    assert_same_run(directory, Path(f"{directory}_2"))


def test_unseeded_python_run_equals_the_cli_run(demo, monkeypatch):
    # The state of a new process: torch has generated a random 64-bit seed.
    monkeypatch.setattr("hetaug_pl.utils.seeding._AUTOMATIC_SEED", torch.seed())
    result = fit(NodeClassifier(HGT(hidden=16), DropEdge()), demo, {"max_epochs": 4})
    assert_same_run(result["folder"], run_fit("cli", "--model.augmenter=DropEdge"))


@pytest.mark.parametrize(("seed", "seed_at_import"), [(7, 7), (7, 2**63), (2**40, 2**63)])
def test_user_seed_is_used(seed, seed_at_import, demo, monkeypatch):
    monkeypatch.setattr("hetaug_pl.utils.seeding._AUTOMATIC_SEED", seed_at_import)
    torch.manual_seed(seed)
    assert fit(NodeClassifier(GCN()), demo, {"max_epochs": 1})["seed"] == seed


def get_limit_warnings(caplog):
    return [message for message in caplog.messages if "converged" in message]


class ExpireTimerCallback(Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        if trainer.current_epoch == 1:
            timer = next(callback for callback in trainer.callbacks if isinstance(callback, callbacks.Timer))
            timer.load_state_dict({"time_elapsed": {"train": 7200}})


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"max_epochs": 3}, "trainer.max_epochs=3"),
        ({"max_steps": 3}, "trainer.max_steps=3"),
        ({"max_time": "00:01:00:00", "callbacks": [ExpireTimerCallback()]}, "trainer.max_time"),
    ],
)
@pytest.mark.parametrize("patience", ["auto", None])
def test_warning_names_the_limit_that_ends_an_unconverged_run(options, limit, patience, demo, caplog):
    fit(NodeClassifier(GCN(), patience=patience), demo, options)
    (warning,) = get_limit_warnings(caplog)
    assert limit in warning


def test_run_that_stops_early_logs_no_limit_even_in_its_last_epoch(demo, caplog):
    epoch_count = fit(NodeClassifier(GCN(), patience=2), demo)["epochs"]
    fit(NodeClassifier(GCN(), patience=2), demo, {"max_epochs": epoch_count})
    assert get_limit_warnings(caplog) == []


def test_study_logs_the_limit_warning_once(demo, caplog):
    grid(demo, GCN(), [None], seeds=3, trainer={"max_epochs": 2}, workers=1)
    tune(NodeClassifier(GCN()), demo, trials=2, seeds=1, trainer={"max_epochs": 2}, workers=1)

    assert [warning.partition(" before")[0] for warning in get_limit_warnings(caplog)] == [
        "3 of 3 runs stopped at trainer.max_epochs=2",
        "2 of 2 runs stopped at trainer.max_epochs=2",
    ]


def test_cli_reports_an_unsupported_option_in_one_line(capsys):
    assert "precision=64-true" in capture_cli_error(
        capsys, *BASELINE_ARGS, "--model.augmenter=MAHGA", "--trainer.precision=64-true"
    )
