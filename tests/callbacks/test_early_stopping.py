"""Tests of the `ResumableEarlyStopping` callback."""

import shutil
from pathlib import Path

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback

from hetaug_pl import GCN, Demo, NodeClassifier, fit

STORED_RUN = Path(__file__).parents[1] / "stored" / "format_1" / "run"


class ScriptedMetrics(Callback):
    """Holds Micro-F1 constant, and halves the validation loss in each of the first six epochs."""

    def on_validation_end(self, trainer, pl_module):
        loss = 0.5 ** min(trainer.current_epoch, 5)
        trainer.callback_metrics.update(val_micro_f1=torch.tensor(0.5), val_loss=torch.tensor(loss))


@pytest.mark.parametrize(("monitor", "best_epoch"), [("auto", 5), ("val_micro_f1", 0)])
def test_only_the_automatic_monitor_breaks_ties_by_validation_loss(monitor, best_epoch, demo):
    result = fit(NodeClassifier(GCN(), monitor=monitor, patience=3), demo, {"callbacks": [ScriptedMetrics()]})

    assert (result["best_epoch"], result["epochs"]) == (best_epoch, best_epoch + 1 + 3)


def test_resuming_a_format_1_run_restores_wait_count_and_best_score():
    ckpt_path, states = shutil.copytree(STORED_RUN, Path("run")) / "last.ckpt", []

    def record_state(trainer, _):
        states.append(trainer.early_stopping_callback.state_dict())

    options = {"max_epochs": 21, "callbacks": [LambdaCallback(on_train_epoch_start=record_state)]}
    result = fit(NodeClassifier.load_from_checkpoint(ckpt_path), Demo(papers=90), options, ckpt_path)

    # The checkpoint has epochs 0 to 19. The best is 12, with a Micro-F1 of 5/9.
    (state,) = states
    assert (state["wait_count"], float(state["best_score"])) == (7, pytest.approx(5 / 9))
    assert (result["best_epoch"], result["val_micro_f1"]) == (12, pytest.approx(5 / 9))
