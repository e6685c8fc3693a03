"""Tests of the workers that the `hetaug` command forks."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from helpers import read_csv_rows

from hetaug_pl import GCN, Demo, DropEdge, grid
from hetaug_pl.utils.forking import get_fork_context

#: A backbone that fails unless its module was imported by the parent of a single-threaded process.
PROBE_MODULE = """
import os, torch
from hetaug_pl import GCN

IMPORTING_PID = os.getpid()
torch.set_num_threads(2)
torch.ones(10**6).exp()  # starts OpenMP's thread pool

class Probe(GCN):
    def compute(self, *args, **kwargs):
        assert (os.getppid(), torch.get_num_threads()) == (IMPORTING_PID, 1)
        torch.ones(10**6).exp()
        return super().compute(*args, **kwargs)
"""


def test_python_programs_are_not_forked():
    assert get_fork_context(1) is None


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_command_forks_workers_that_match_a_serial_grid():
    Path("probe.py").write_text(PROBE_MODULE)
    args = [
        "grid",
        "--import=probe",
        "--data=Demo",
        "--backbones=Probe",
        "--augmenters=DropEdge",
        "--seeds=2",
    ]
    command = [sys.executable, "-m", "hetaug_pl", *args, "--workers=2", "--trainer.max_epochs=2"]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    set_affinity = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:2])  # 1 core per worker
    process = subprocess.run(
        command, env=env, preexec_fn=set_affinity, capture_output=True, text=True, timeout=200
    )
    assert process.returncode == 0, process.stderr
    assert "leaked" not in process.stderr
    assert "Warning" not in process.stderr

    trainer = {"max_epochs": 2, "accelerator": "cpu"}
    study = grid(Demo(), GCN(), DropEdge(), seeds=2, out="serial", workers=1, trainer=trainer)
    scores = [float(row["val_micro_f1"]) for row in read_csv_rows(Path("study/results.csv"))]
    assert scores == pytest.approx([row["val_micro_f1"] for row in study.rows], abs=1e-4)
