"""Tests that failures during a run give an error message, without data loss or incorrect metrics."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from cli_runs import BASELINE_ARGS, assert_same_run, run_fit
from helpers import capture_cli_error, make_small_graph
from lightning import Callback

import hetaug_pl
from hetaug_pl import GCN, Augmenter, GraphData, InputError, NodeClassifier, make_trainer, predict
from hetaug_pl.cli import main
from hetaug_pl.run.directory import open_run_directory

RUN_DIRECTORY = Path("runs/demo_hgt_none_seed0")
RESUME_ARGS = ["fit", f"--ckpt_path={RUN_DIRECTORY}/last.ckpt", "--trainer.max_epochs=6"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def run_cli_subprocess(preamble, *arguments):
    code = f"from hetaug_pl.cli import main\n{preamble}\nmain({list(arguments)})"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_sigkill_during_a_checkpoint_write_preserves_the_previous_checkpoint():
    run_fit("runs", epochs=3)
    crash_preamble = """
import os, pathlib
def write_bytes(path, content, original=pathlib.Path.write_bytes):
    if "last.ckpt" in path.name:
        original(path, content[:1000])
        os.kill(os.getpid(), 9)
    original(path, content)
pathlib.Path.write_bytes = write_bytes"""

    assert run_cli_subprocess(crash_preamble, *RESUME_ARGS).returncode == -9
    assert list(RUN_DIRECTORY.glob(".last.ckpt.*.partial"))
    main(RESUME_ARGS)

    assert_same_run(RUN_DIRECTORY, run_fit("uninterrupted", epochs=6))
    assert not list(RUN_DIRECTORY.glob("*.partial"))


@contextmanager
def limit_file_size(max_bytes):
    """Make writes beyond `max_bytes` per file fail inside the block, as on a full disk."""
    resource = pytest.importorskip("resource")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.mark.parametrize("max_bytes", [100, 20_000])
def test_run_is_resumable_after_a_full_disk_error(max_bytes, capsys):
    previous_files = read_files(run_fit("runs", epochs=3))

    with limit_file_size(max_bytes):
        assert f"Cannot write {RUN_DIRECTORY}" in capture_cli_error(capsys, *RESUME_ARGS)
        assert "Cannot write" in capture_cli_error(capsys, *BASELINE_ARGS, "--trainer.default_root_dir=other")
        assert "Cannot write" in capture_cli_error(
            capsys, "predict", f"--ckpt_path={RUN_DIRECTORY}/best.ckpt", "--embeddings=vectors.csv"
        )

    assert read_files(RUN_DIRECTORY).keys() == previous_files.keys()
    assert {path.name for path in Path().iterdir()} == {"runs", "other"}
    assert not list(Path("other").iterdir())
    main(RESUME_ARGS)
    assert_same_run(RUN_DIRECTORY, run_fit("uninterrupted", epochs=6))


@pytest.mark.parametrize(
    "arguments",
    [
        [*BASELINE_ARGS, "--trainer.default_root_dir=locked/runs"],
        ["grid", "--data=Demo", "--backbones=GCN", "--augmenters=[null]", "--out=locked/study"],
        ["tune", *BASELINE_ARGS[1:], "--out=locked/tuned.yaml"],
        ["inspect", "--data=Demo", "--out=locked/page"],
        ["sample", "--data=Demo", "--samplers=[ES]", "--repeats=1", "--out=locked/samples"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_error_names_the_read_only_directory(arguments, capsys, monkeypatch):
    def mkdir(path, *options, original_mkdir=os.mkdir):  # file permissions do not apply to root
        if "locked" in Path(path).parts:
            raise OSError(errno.EROFS, "Read-only file system", path)
        original_mkdir(path, *options)

    monkeypatch.setattr(os, "mkdir", mkdir)
    with pytest.raises(SystemExit, match="2"):
        main(arguments)

    last_line = capsys.readouterr().err.splitlines()[-1]
    assert "locked" in last_line
    assert "Read-only file system" in last_line


def test_resuming_a_locked_run_is_rejected(capsys):
    previous_files = read_files(run_fit("runs", epochs=3))
    with open_run_directory(Path("runs"), "", RUN_DIRECTORY / "last.ckpt"):
        assert f"Another run is writing into {RUN_DIRECTORY}" in capture_cli_error(capsys, *RESUME_ARGS)
    assert read_files(RUN_DIRECTORY) == previous_files


def test_concurrent_runs_get_distinct_directories():
    def create_directory(_):
        with open_run_directory(Path("runs"), "same", None) as directory:
            return directory

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(create_directory, range(32)))) == 32


def test_corrupt_checkpoint_is_rejected(capsys):
    valid_bytes = (run_fit("runs") / "best.ckpt").read_bytes()
    weights = max(torch.load(RUN_DIRECTORY / "best.ckpt")["state_dict"].values(), key=torch.numel)
    bit_flipped_bytes = bytearray(valid_bytes)
    bit_flipped_bytes[valid_bytes.index(weights.numpy().tobytes()) + 3] ^= 64
    torch.save({"state_dict": {}}, "foreign.ckpt")
    invalid_bytes = Path("foreign.ckpt").read_bytes()

    for content in (b"", b"text", valid_bytes[:2000], valid_bytes[:-30], bit_flipped_bytes, invalid_bytes):
        Path("bad.ckpt").write_bytes(content)
        assert "is not a hetaug_pl checkpoint" in capture_cli_error(capsys, "test", "--ckpt_path=bad.ckpt")


def test_predict_rejects_a_graph_with_equal_shape_and_different_edges():
    graph, model = make_small_graph(), NodeClassifier(GCN())
    hetaug_pl.fit(model, GraphData(graph), make_trainer(max_epochs=2))
    expected = predict(model, GraphData(graph)).logits

    for edges in graph.edge_stores:
        edges.edge_index = edges.edge_index.flip(1)
    torch.testing.assert_close(predict(model, GraphData(graph)).logits, expected)
    with pytest.raises(InputError, match="edge digest"):
        predict(model, GraphData(make_small_graph()))


class NonFiniteLossAugmenter(Augmenter):
    """Returns a NaN penalty from step 3 on. With `nan_gradients`, the gradients are NaN as well."""

    def __init__(self, nan_gradients: bool = True):
        super().__init__()
        self.nan_gradients = nan_gradients

    def penalty(self, step):
        factor = step.decisions(step.view).sum() if self.nan_gradients else 1
        return torch.nan * factor if step.number >= 3 else 0


@pytest.mark.parametrize("nan_gradients", [True, False])
def test_nan_loss_stops_the_run_and_preserves_finite_checkpoints(nan_gradients, capsys):
    message = capture_cli_error(
        capsys,
        *BASELINE_ARGS,
        "--model.augmenter=NonFiniteLossAugmenter",
        f"--model.augmenter.nan_gradients={nan_gradients}",
    )

    (directory,) = Path("runs").iterdir()
    assert "loss is nan in epoch 3" in message
    assert str(directory) in message
    assert not (directory / "result.json").exists()
    for name in ("best.ckpt", "last.ckpt"):
        assert all(value.isfinite().all() for value in torch.load(directory / name)["state_dict"].values())


class SignalCallback(Callback):
    """Raises the signal `signal_number` at the start of epoch 3."""

    def __init__(self, signal_number: int):
        self.signal_number = signal_number

    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 3:
            signal.raise_signal(self.signal_number)


@pytest.mark.parametrize(
    ("signal_number", "message_prefix"), [(signal.SIGINT, "Interrupted"), (signal.SIGTERM, "Terminated")]
)
def test_signal_exits_with_nonzero_status_and_prints_the_checkpoint_path(
    signal_number, message_prefix, capsys
):
    default_handler = signal.default_int_handler if signal_number == signal.SIGINT else signal.SIG_DFL
    previous_handler = signal.signal(signal_number, default_handler)
    with pytest.raises(SystemExit, match=str(128 + signal_number)):
        main(
            [
                *BASELINE_ARGS,
                "--trainer.callbacks+=SignalCallback",
                f"--trainer.callbacks.signal_number={signal_number:d}",
            ]
        )

    assert signal.signal(signal_number, previous_handler) is default_handler
    assert f"{message_prefix}. The run is saved in {RUN_DIRECTORY}/last.ckpt" in capsys.readouterr().err
    main([*RESUME_ARGS, "--trainer.callbacks=ModelSummary"])
    assert_same_run(RUN_DIRECTORY, run_fit("uninterrupted", epochs=6))


def test_out_of_memory_error_is_one_line(capsys):
    assert "Out of memory" in capture_cli_error(
        capsys, *BASELINE_ARGS, "--model.backbone.hidden=1000000000000"
    )
    assert not list(Path().glob("runs/*"))
