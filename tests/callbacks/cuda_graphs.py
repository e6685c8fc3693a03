"""Helpers that inspect the CUDA graphs captured during a run."""

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback, StochasticWeightAveraging

from hetaug_pl import HGT, DropEdge, NodeClassifier, make_trainer
from hetaug_pl.callbacks.cuda_graph import CUDAGraphCallback


def get_capture_counts(trainer):
    """Return the number of captures of the "train", the "optimizer" and the "val" step."""
    callbacks = [callback for callback in trainer.callbacks if isinstance(callback, CUDAGraphCallback)]
    return {name: runner.capture_count for c in callbacks for name, runner in c.runners.items()}


def is_capturable(backbone, augmenter):
    """Return whether the training step of these two classes runs as a CUDA graph."""
    return augmenter.replayable and not (augmenter is DropEdge and backbone.reads_metapaths)


class CaptureCounter(Callback):
    """Stores the result of `get_capture_counts` after the latest epoch in `counts`."""

    def on_train_epoch_end(self, trainer, model):
        self.counts = get_capture_counts(trainer)


class PenalizedClassifier(NodeClassifier):
    def training_step(self, graph, batch_idx):
        return super().training_step(graph, batch_idx) + self.backbone.classifier.weight.square().sum()


class StepHook(Callback):
    def on_fit_start(self, trainer, model):
        trainer.optimizers[0].register_step_post_hook(
            lambda *_: model.backbone.classifier.weight.data.mul_(0.5)
        )


def make_lr_callback(get_lr):
    return LambdaCallback(
        on_train_epoch_start=lambda trainer, _: (
            trainer.optimizers[0].param_groups[0].update(lr=get_lr(trainer.current_epoch))
        )
    )


def negate_gradient(trainer, model, optimizer):
    model.backbone.classifier.weight.grad.neg_()


def unfreeze_in_fifth_epoch(trainer, model):
    model.backbone.classifier.requires_grad_(trainer.current_epoch >= 4)


#: By name: the classifier, a function that creates trainer options, and the optimizer's capture count.
OPTIMIZATION_CASES = {
    "default": (NodeClassifier, dict, 1),
    "clipping": (NodeClassifier, lambda: {"gradient_clip_val": 1e-3, "gradient_clip_algorithm": "value"}, 1),
    "accumulation": (NodeClassifier, lambda: {"accumulate_grad_batches": 2}, 0),
    "gradient_hook": (
        NodeClassifier,
        lambda: {"callbacks": [LambdaCallback(on_before_optimizer_step=negate_gradient)]},
        1,
    ),
    "step_hook": (NodeClassifier, lambda: {"callbacks": [StepHook()]}, 0),
    "one_lr_change": (
        NodeClassifier,
        lambda: {"callbacks": [make_lr_callback(lambda epoch: 0.01 * (epoch < 4))]},
        2,
    ),
    "lr_schedule": (
        NodeClassifier,
        lambda: {"callbacks": [make_lr_callback(lambda epoch: 0.01 / (epoch + 1))]},
        0,
    ),
    "weight_averaging": (NodeClassifier, lambda: {"callbacks": [StochasticWeightAveraging(0.01, 5)]}, 1),
    "unfreezing": (
        NodeClassifier,
        lambda: {"callbacks": [LambdaCallback(on_train_epoch_start=unfreeze_in_fifth_epoch)]},
        2,
    ),
    "custom_loss": (PenalizedClassifier, dict, 0),
}


def check_replayed_optimization(case, data, accelerator):
    """Assert that CUDA graphs do not change the validation loss in one of `OPTIMIZATION_CASES`."""
    (classifier, make_options, expected_count), losses = OPTIMIZATION_CASES[case], []
    for replay in (False, "all"):
        torch.manual_seed(0)
        trainer = make_trainer(accelerator=accelerator, max_epochs=8, **make_options())
        trainer.callbacks.append(counter := CaptureCounter())
        trainer.fit(classifier(HGT(16, dropout=0), calibrate=False, replay=replay), datamodule=data)
        losses.append(float(trainer.callback_metrics["val_loss"]))

    assert counter.counts.get("optimizer", 0) == expected_count
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
