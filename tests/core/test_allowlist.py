"""Tests that untrusted checkpoints, runs and studies execute no code. Each payload creates a marker file."""

import sys
from pathlib import Path

import pytest
import torch
import yaml
from cli_runs import BASELINE_ARGS, run_fit
from helpers import capture_cli_error
from jsonargparse import ArgumentError

from hetaug_pl import InputError, NodeClassifier
from hetaug_pl.cli import main

UNTRUSTED_MODULE_SOURCE = """
import pathlib
from hetaug_pl import DropEdge

pathlib.Path("executed").touch()

class Payload(DropEdge):
    pass
"""
UNTRUSTED_CONFIG = {"class_path": "untrusted.Payload"}
FILE_HANDLER_CONFIG = {"class_path": "logging.FileHandler", "init_args": {"filename": "executed"}}
GRID_ARGS = ["grid", "--data=Demo", "--backbones=GCN", "--augmenters=[null]", "--seeds=1", "--workers=1"]


@pytest.fixture(autouse=True)
def _write_untrusted_module(_isolate_test, monkeypatch):
    Path("untrusted.py").write_text(UNTRUSTED_MODULE_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("untrusted", None)


def update_config(path, **changes):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"augmenter": UNTRUSTED_CONFIG},
        {"augmenter": "untrusted.Payload"},
        {"augmenter": "{class_path: untrusted.Payload}"},
        {
            "augmenter": {
                "class_path": "hetaug_pl.Compose",
                "init_args": {"augmenters": ["untrusted.Payload"]},
            }
        },
        {"augmenter": {"class_path": "hetaug_pl.MAHGA", "dict_kwargs": {"estimator": FILE_HANDLER_CONFIG}}},
        {"augmenter": FILE_HANDLER_CONFIG},
        {"_class_path": "untrusted.Payload"},
        {"lr": "class_path 'untrusted.Payload': Option 'x' is not accepted"},
    ],
)
def test_checkpoint_executes_no_code(changes, capsys):
    checkpoint = torch.load(run_fit("runs", epochs=1) / "best.ckpt")
    checkpoint["hetaug_pl"]["model"] |= changes
    torch.save(checkpoint, "untrusted.ckpt")

    for command in ("test", "fit"):
        capture_cli_error(capsys, command, "--ckpt_path=untrusted.ckpt")
    with pytest.raises((InputError, ArgumentError)):
        NodeClassifier.load_from_checkpoint("untrusted.ckpt")
    assert not Path("executed").exists()


class PicklePayload:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_checkpoint_unpickles_no_object(capsys):
    torch.save(
        torch.load(run_fit("runs", epochs=1) / "best.ckpt") | {"extra": PicklePayload()}, "untrusted.ckpt"
    )
    capture_cli_error(capsys, "test", "--ckpt_path=untrusted.ckpt")
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    "trainer",
    [
        {"callbacks": [UNTRUSTED_CONFIG]},
        {"callbacks": [{"class_path": "LambdaCallback", "init_args": {"on_fit_start": "untrusted.Payload"}}]},
        {"logger": "untrusted.Payload"},
        {"profiler": UNTRUSTED_CONFIG},
        {"profiler": FILE_HANDLER_CONFIG},
    ],
)
def test_run_config_executes_no_code(trainer, capsys):
    run_directory = run_fit("runs", epochs=1)
    update_config(run_directory / "config.yaml", trainer=trainer)

    capture_cli_error(capsys, "fit", f"--ckpt_path={run_directory}/last.ckpt")
    capture_cli_error(capsys, "fit", f"--config={run_directory}/config.yaml")
    capture_cli_error(
        capsys, "test", f"--ckpt_path={run_directory}/last.ckpt", "-c", f"{run_directory}/config.yaml"
    )
    capture_cli_error(capsys, "tune", f"--config={run_directory}/config.yaml")
    assert not Path("executed").exists()


def test_study_config_executes_no_code_and_cannot_set_ray_address(capsys, monkeypatch):
    main([*GRID_ARGS, "--trainer.max_epochs=1"])
    monkeypatch.setattr(sys.modules["hetaug_pl.study.grid"], "create_executor", None)
    path = Path("study/grid.yaml")
    original_text = path.read_text()

    for changes, message in [
        ({"augmenters": [UNTRUSTED_CONFIG]}, "add --import untrusted"),
        ({"model": {"augmenter": UNTRUSTED_CONFIG}}, "add --import untrusted"),
        ({"settings": {"GCN": {"augmenter": "untrusted.Payload"}}}, "add --import untrusted"),
        (
            {"trainer": {"profiler": FILE_HANDLER_CONFIG}},
            "must be a model or trainer class; got logging.FileHandler",
        ),
        ({"ray_address": "auto"}, "cannot set ray_address='auto'"),
    ]:
        update_config(path, **changes)
        assert message in capture_cli_error(capsys, "grid", f"--config={path}")
        path.write_text(original_text)
    assert not Path("executed").exists()


def test_user_config_and_import_flag_import_modules(capsys):
    Path("user.yaml").write_text(yaml.safe_dump({"model": {"augmenter": UNTRUSTED_CONFIG}}))
    run_directory = run_fit(
        "runs", "--config=user.yaml", "--trainer.callbacks+=LearningRateMonitor", epochs=1
    )
    resume_args = ["fit", f"--ckpt_path={run_directory}/last.ckpt"]

    del sys.modules["untrusted"]
    assert "add --import untrusted" in capture_cli_error(capsys, *resume_args)
    main([*resume_args, "--import", "untrusted"])
    assert "test_micro_f1" in capsys.readouterr().out
    assert "Cannot import missing_module" in capture_cli_error(
        capsys, *BASELINE_ARGS, "--import=missing_module"
    )


def test_invalid_model_option_with_checkpoint_is_reported(capsys):
    # The `__cause__` chain of this error is cyclic, and `restrict_class_paths` iterates over it.
    checkpoint = run_fit("runs", epochs=1) / "best.ckpt"
    assert "lr must be above 0" in capture_cli_error(
        capsys, "test", f"--ckpt_path={checkpoint}", "--model.lr=-1"
    )
