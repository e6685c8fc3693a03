"""Helpers that run short trainings through the CLI and compare their run directories."""

import json
from pathlib import Path

import torch
from helpers import are_tensors_equal, read_csv_rows

from hetaug_pl.cli import main

#: The command line of a small run without an augmenter.
BASELINE_ARGS = [
    "fit",
    "--data=Demo",
    "--data.papers=120",
    "--model.backbone=HGT",
    "--model.backbone.hidden=16",
]


def run_fit(root, *arguments, epochs=4):
    """Run `hetaug fit` with `BASELINE_ARGS` and `arguments`, and return its run directory under `root`."""
    existing_paths = set(Path(root).glob("*"))
    main([*BASELINE_ARGS, f"--trainer.max_epochs={epochs}", f"--trainer.default_root_dir={root}", *arguments])
    (directory,) = set(Path(root).glob("*")) - existing_paths or existing_paths
    return directory


def read_result(directory):
    """Return the result.json in `directory`, without the timings."""
    result = json.loads((directory / "result.json").read_text())
    return {key: value for key, value in result.items() if not key.endswith("seconds")}


def read_weights(path):
    """Return the state dict of the checkpoint at `path`."""
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_run(first_directory, second_directory):
    """Assert that two run directories have equal results, logged metrics and checkpoint weights."""
    assert read_result(first_directory) == read_result(second_directory)
    assert read_csv_rows(first_directory / "metrics.csv") == read_csv_rows(second_directory / "metrics.csv")
    for name in ("best.ckpt", "last.ckpt"):
        assert are_tensors_equal(read_weights(first_directory / name), read_weights(second_directory / name))
