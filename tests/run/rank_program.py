"""The program that test_distributed.py launches on each rank. It writes the rank's training records."""

import json
import sys
from itertools import cycle
from pathlib import Path

import torch
from helpers import AUGMENTERS, BACKBONES, make_fast_augmenter
from lightning.pytorch.callbacks import LambdaCallback

from hetaug_pl import GAUG, Demo, NodeClassifier, fit, make_trainer, predict


def make_model_components():
    """Return `(backbone, augmenter)` tuples that include each backbone and each augmenter at least once."""
    augmenters = [*map(make_fast_augmenter, AUGMENTERS), make_fast_augmenter(GAUG, variant="O", warmup=2)]
    return [(cls(hidden=16), augmenter) for cls, augmenter in zip(cycle(BACKBONES), augmenters, strict=False)]


def make_datamodules():
    """Return a full-batch data module, and one whose mini-batches do not divide evenly between two ranks."""
    return [Demo(papers=121), Demo(papers=131, batch_size=10)]


def train_and_record(backbone, augmenter, data, num_nodes):
    """Train and predict on two ranks, and return this process's rank and its record of the run."""
    record = {"learn_call_count": 0, "losses": [], "weight_norms": [], "seed_nodes": []}

    def count_and_learn(graph, original_learn=augmenter.learn):
        record["learn_call_count"] += 1
        original_learn(graph)

    def record_step(trainer, model, outputs, batch, *_):
        record["seed_nodes"].append(batch["paper"].get("input_id", torch.zeros(0)).tolist())
        record["losses"].append(float(outputs["loss"]))
        record["weight_norms"].append(sum(float(p.detach().double().abs().sum()) for p in model.parameters()))

    augmenter.learn, model = count_and_learn, NodeClassifier(backbone, augmenter)
    callbacks = [LambdaCallback(on_train_batch_end=record_step)]
    trainer = make_trainer(
        max_epochs=4, accelerator="cpu", devices=2 // num_nodes, num_nodes=num_nodes, callbacks=callbacks
    )
    result = fit(model, data, trainer)
    record |= {key: result[key] for key in ("test_loss", "val_loss")} | {"directory": str(result["folder"])}
    return trainer.global_rank, record | {"logits": predict(model, data, trainer=trainer).logits.tolist()}


if __name__ == "__main__":
    torch.manual_seed(0)
    num_nodes = int(sys.argv[1])
    runs = (
        train_and_record(backbone, augmenter, data, num_nodes)
        for data in make_datamodules()
        for backbone, augmenter in make_model_components()
    )
    ranks, records = zip(*runs, strict=True)
    Path(sys.argv[2], f"rank{ranks[0]}.json").write_text(json.dumps(records))
