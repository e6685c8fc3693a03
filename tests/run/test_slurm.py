"""Tests of SLURM jobs, simulated with environment variables and a mock scontrol."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from cli_runs import BASELINE_ARGS, assert_same_run, read_result, run_fit
from helpers import capture_cli_error
from lightning import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only

import hetaug_pl
from hetaug_pl import GCN, NodeClassifier, grid, make_trainer
from hetaug_pl.cli import main

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="SLURM runs on POSIX systems")

RUN_DIRECTORY = Path("runs/demo_hgt_none_seed0")


@pytest.fixture(autouse=True)
def slurm_job(tmp_path, monkeypatch):
    """Set the variables of job 4711, and put an scontrol on PATH that logs its arguments."""
    scontrol = tmp_path / "bin" / "scontrol"
    scontrol.parent.mkdir()
    scontrol.write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/scontrol.log"\n')
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(scontrol.parent), prepend=os.pathsep)
    variables = {"JOB_ID": 4711, "JOB_NAME": "train", "NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    previous_handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGTERM, previous_handler)


class PreemptionCallback(Callback):
    """Sends the signals of a job that reaches its time limit in epoch 3 of its first start."""

    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 3 and "SLURM_RESTART_COUNT" not in os.environ:
            signal.raise_signal(signal.SIGUSR1)
            signal.raise_signal(signal.SIGTERM)


def test_requeued_job_resumes_from_its_last_checkpoint(monkeypatch):
    command = [*BASELINE_ARGS, "--trainer.max_epochs=6", "--trainer.callbacks+=PreemptionCallback"]
    with pytest.raises(SystemExit, match="143"):
        main(command)
    assert Path("scontrol.log").read_text() == "requeue 4711\n"
    assert not list(Path().rglob("hpc_ckpt*"))
    assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL

    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    main(command)

    assert list(Path("runs").iterdir()) == [RUN_DIRECTORY]
    assert_same_run(RUN_DIRECTORY, run_fit("uninterrupted", epochs=6))


def test_requeued_job_ignores_runs_of_other_jobs_or_configs(monkeypatch):
    run_fit("runs", epochs=2)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert run_fit("runs", "--model.lr=0.02", epochs=2).name == f"{RUN_DIRECTORY.name}_2"
    monkeypatch.setenv("SLURM_JOB_ID", "4712")
    assert run_fit("runs", epochs=2).name == f"{RUN_DIRECTORY.name}_3"


def test_identical_calls_of_a_requeued_script_resume_in_order(demo, monkeypatch):
    def run_script():
        return [hetaug_pl.fit(NodeClassifier(GCN()), demo, {"max_epochs": 2})["folder"] for _ in range(2)]

    directories = run_script()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")

    assert run_script() == directories
    assert len(set(directories)) == 2


def test_a_grid_requeues_its_array_task(demo, monkeypatch):
    class RequeueAugmenter(hetaug_pl.Augmenter):
        def learn(self, graph):
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "4700")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "11")
    study = grid(demo, GCN(), RequeueAugmenter(), seeds=1, trainer={"max_epochs": 1}, workers=1)

    assert study.failures == []
    assert Path("scontrol.log").read_text() == "requeue 4700_11\n"


def test_an_hpc_checkpoint_of_another_run_is_ignored(demo, capsys):
    expected = run_fit("expected")
    other_directory = run_fit("runs", "--seed_everything=5")
    shutil.copy(other_directory / "last.ckpt", "runs/hpc_ckpt_1.ckpt")

    assert_same_run(run_fit("runs"), expected)
    capsys.readouterr()
    main(["test", f"--ckpt_path={RUN_DIRECTORY}/best.ckpt"])
    assert f"test_macro_f1  {read_result(expected)['test_macro_f1']:.4f}" in capsys.readouterr().out

    trainer = Trainer(max_epochs=2, default_root_dir="runs", logger=False, accelerator="cpu")
    assert hetaug_pl.fit(NodeClassifier(GCN()), demo, trainer)["epochs"] == 2


@pytest.mark.parametrize("tasks_per_node", [None, "4"])
def test_a_single_device_run_works_in_any_task_of_a_larger_allocation(tasks_per_node, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "2")
    monkeypatch.setattr(rank_zero_only, "rank", 2)
    if tasks_per_node:
        monkeypatch.setenv("SLURM_NTASKS_PER_NODE", tasks_per_node)

    assert read_result(run_fit("runs", epochs=2))["epochs"] == 2
    assert "test_micro_f1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("variables", "expected_class"),
    [
        ({}, LightningEnvironment),
        ({"SLURM_NTASKS": "2", "ENVIRONMENT": "BATCH"}, LightningEnvironment),
        ({"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_STEP_NUM_TASKS": "2"}, SLURMEnvironment),
    ],
)
def test_ranks_are_launched_by_srun_or_else_by_the_only_task(variables, expected_class, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert type(make_trainer(devices=2, accelerator="cpu").strategy.cluster_environment) is expected_class


def test_a_task_count_that_differs_from_the_rank_count_is_rejected(monkeypatch, capsys):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert "--ntasks-per-node" in capture_cli_error(
        capsys, *BASELINE_ARGS, "--trainer.devices=2", "--trainer.accelerator=cpu"
    )
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "4")
    message = capture_cli_error(capsys, *BASELINE_ARGS, "--trainer.devices=2", "--trainer.accelerator=cpu")
    assert "need 2 SLURM tasks; got 4" in message
