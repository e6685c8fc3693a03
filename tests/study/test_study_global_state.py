"""Tests that `grid` and `tune` leave the process-wide state unchanged."""

import logging
import os
import random
from unittest.mock import Mock

import matplotlib
import numpy as np
import optuna
import pytest
import torch

from hetaug_pl import GCN, DropEdge, NodeClassifier, grid, tune
from hetaug_pl.study import jobs
from hetaug_pl.utils.seeding import get_root_seed

SEED_VARIABLES = {"PL_GLOBAL_SEED": "123", "PL_SEED_WORKERS": "1"}
FAST_OPTIONS = {"trainer": {"max_epochs": 2}, "workers": 1}


def read_global_state():
    return {
        "python": random.getstate(),
        "numpy": [np.asarray(value).tolist() for value in np.random.get_state()],
        "torch": torch.get_rng_state().tolist(),
        "root_seed": get_root_seed(),
        "environment": [os.environ.get(name) for name in SEED_VARIABLES],
        "log_levels": [optuna.logging.get_verbosity(), logging.getLogger("alembic").level],
        "matplotlib": matplotlib.rcParams.copy(),
        "datasets": list(jobs._dataset_cache),
    }


def run_grid(data, seed):
    grid(data, GCN(), [None, DropEdge()], [seed], **FAST_OPTIONS)


def run_tune(data, seed):
    tune(NodeClassifier(GCN()), data, 1, [seed], **FAST_OPTIONS)


@pytest.mark.parametrize("run_study", [run_grid, run_tune])
@pytest.mark.parametrize("has_variables", [False, True])
def test_study_restores_global_state(run_study, has_variables, demo, monkeypatch):
    for name, value in SEED_VARIABLES.items():
        monkeypatch.setenv(name, value)
        if not has_variables:
            monkeypatch.delenv(name)
    torch.manual_seed(123)
    expected = read_global_state()

    run_study(demo, 7)
    assert read_global_state() == expected

    monkeypatch.setattr(jobs, "fit", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        run_study(demo, 8)
    assert read_global_state() == expected
