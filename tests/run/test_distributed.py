"""Tests of multi-process distributed runs on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from helpers import make_fast_augmenter, read_csv_rows, wait_until
from rank_program import make_datamodules, make_model_components
from sklearn.metrics import f1_score

from hetaug_pl import GCN, HPN, MAHGA, Augmenter, Demo, NodeClassifier, grid, make_trainer, predict
from hetaug_pl.cli import main


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(autouse=True)
def _configure_subprocess_environment(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)  # for helpers.py


def filter_socket_warnings(text):
    """Return the lines of `text`, except torch's warnings about failed host name resolution."""
    return [line for line in text.splitlines() if "socket.cpp" not in line]


def run_cli(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "hetaug_pl", *arguments], capture_output=True, text=True, timeout=200
    )


def test_two_nodes_without_a_shared_directory_train_all_backbones_and_augmenters():
    launcher_args = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master_addr=127.0.0.1",
        f"--master_port={find_free_port()}",
    ]
    program_args = [Path(__file__).with_name("rank_program.py"), "2", Path.cwd()]
    processes = []
    try:
        for node_rank in "01":
            Path(node_rank).mkdir()
            command = [*launcher_args, f"--node_rank={node_rank}", *program_args]
            processes.append(subprocess.Popen(command, cwd=node_rank))
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.terminate()

    assert not list(Path("1").iterdir())
    datamodules = [data for data in make_datamodules() for _ in make_model_components()]
    records_by_rank = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in "01"]
    for data, first_record, second_record in zip(datamodules, *records_by_rank, strict=True):
        train_nodes = data.graph["paper"].train_mask.nonzero()[:, 0].tolist()
        for first_seeds, second_seeds in zip(
            first_record["seed_nodes"], second_record["seed_nodes"], strict=True
        ):
            assert sorted(first_seeds + second_seeds) == (train_nodes if data.seeds_per_batch else [])
        assert (first_record["learn_call_count"], second_record["learn_call_count"]) == (1, 0)
        assert all(a != b for a, b in zip(first_record["losses"], second_record["losses"], strict=True))
        assert len(set(first_record["weight_norms"])) == 4
        for key in ("weight_norms", "test_loss", "val_loss", "directory"):
            assert first_record[key] == second_record[key]
        model = NodeClassifier.load_from_checkpoint(Path("0", first_record["directory"], "best.ckpt"))
        trainer = make_trainer(accelerator="cpu")
        single_process_metrics = trainer.validate(model, data, verbose=False)[0]
        single_process_metrics |= trainer.test(model, data, verbose=False)[0]
        assert [single_process_metrics[key] for key in ("test_loss", "val_loss")] == pytest.approx(
            [first_record["test_loss"], first_record["val_loss"]], rel=1e-5
        )
        logits = predict(model, data, trainer=trainer).logits
        torch.testing.assert_close(logits, torch.tensor(second_record["logits"]), rtol=1e-3, atol=1e-5)


def test_two_device_run_resumes_and_matches_single_process_metrics():
    run_args = ["--data=Demo", "--data.papers=121", "--model.backbone=CompGCN", "--model.augmenter=NASA"]
    device_args = ["--trainer.devices=2", "--trainer.accelerator=cpu"]
    run_directory = Path("runs/demo_compgcn_nasa_seed0")

    first_process = run_cli(
        "fit", *run_args, *device_args, "--trainer.max_epochs=3", "--trainer.enable_progress_bar=false"
    )
    second_process = run_cli("fit", f"--ckpt_path={run_directory}/last.ckpt", "--trainer.max_epochs=6")

    for process in (first_process, second_process):
        assert (process.returncode, process.stdout.count("test_micro_f1")) == (0, 1)
        assert ["before it converged" in line for line in filter_socket_warnings(process.stderr)] == [True]
    assert list(Path("runs").iterdir()) == [run_directory]
    logged_epochs = [row["epoch"] for row in read_csv_rows(run_directory / "metrics.csv") if row["val_loss"]]
    assert logged_epochs == list("012345")
    main(["predict", f"--ckpt_path={run_directory}/best.ckpt"])
    data, result = Demo(papers=121), json.loads((run_directory / "result.json").read_text())
    papers, rows = data.graph["paper"], read_csv_rows("predictions.csv")
    predictions = torch.tensor([data.classes.index(row["prediction"]) for row in rows])
    assert papers.test_mask.sum() % 2
    assert result["test_macro_f1"] == pytest.approx(
        f1_score(papers.y[papers.test_mask], predictions[papers.test_mask], average="macro")
    )


def test_fit_and_predict_work_with_forked_ranks():
    code = """
from hetaug_pl import *
model, data = NodeClassifier(GCN()), Demo(papers=120)
options = {"devices": 2, "accelerator": "cpu", "strategy": "ddp_fork"}
fit(model, data, make_trainer(max_epochs=2, **options))
logits = predict(model, data, "out.csv", trainer=make_trainer(**options)).logits
assert logits.allclose(predict(model, data).logits)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=200)
    assert len(read_csv_rows("out.csv")) == 120


def test_grid_on_a_ray_cluster_recovers_from_a_worker_crash(ray_cluster_address, demo):
    pid_file = Path("killed").absolute()

    class CrashingAugmenter(Augmenter):
        def penalty(self, step):
            if (self.seed, step.number) == (1, 2) and not pid_file.exists():
                pid_file.write_text(str(os.getpid()))
                psutil.Process().kill()
            return 0

    arguments = demo, [GCN(), HPN(16)], [CrashingAugmenter(), make_fast_augmenter(MAHGA)], 2
    ray_study = grid(*arguments, trainer={"max_epochs": 4}, ray_address=ray_cluster_address)
    local_study = grid(*arguments, out="local", trainer={"max_epochs": 4, "accelerator": "cpu"}, workers=1)

    wait_until(lambda: not psutil.pid_exists(int(pid_file.read_text())), 10)
    assert ray_study.failures == []
    assert [row["test_loss"] for row in ray_study.rows] == pytest.approx(
        [row["test_loss"] for row in local_study.rows], rel=1e-4
    )
    assert NodeClassifier.load_from_checkpoint(
        ray_study.directory / ray_study.rows[-1]["run"] / "best.ckpt"
    ).augmenter.is_prepared
