"""Restoring a trained model, and computing its metrics and validation embeddings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Trainer

from hetaug_pl.classifier import NodeClassifier
from hetaug_pl.core.checkpoint_format import read_checkpoint
from hetaug_pl.data import GraphDataModule
from hetaug_pl.graph.labels import find_rarest_class
from hetaug_pl.run.slurm import requeue_on_signal
from hetaug_pl.run.trainer_checks import check_batch_options, convert_configuration_errors
from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.memory import disable_malloc_trim, disable_onednn
from hetaug_pl.utils.signals import propagate_exit_signals

#: A t-SNE of this many nodes takes about a second.
MAX_TSNE_NODES = 400


@contextmanager
def restore_model(
    model: NodeClassifier, data: GraphDataModule, ckpt_path: str | Path | None, scoring: bool
) -> Iterator[None]:
    """Restore `model` and attach `data`, and apply the memory and signal settings of a run inside the block.

    Args:
        model: The classifier.
        data: The data module, which is loaded with the training encoding.
        ckpt_path: The checkpoint to load, or `None` if `model` is trained.
        scoring: Whether labels and a split are required.

    Raises:
        InputError: If `model` is untrained and `ckpt_path` is `None`.
    """
    if ckpt_path is not None:
        model.restore_checkpoint(read_checkpoint(ckpt_path))
    elif not model.backbone.is_built:
        raise InputError("The model is not trained. Call fit first, or pass ckpt_path.")
    model.attach_datamodule(data, scoring)
    with (
        disable_malloc_trim(),
        disable_onednn(bool(data.seeds_per_batch)),
        propagate_exit_signals(),
        requeue_on_signal(),
        convert_configuration_errors(),
    ):
        yield


def evaluate(
    model: NodeClassifier, data: GraphDataModule, trainer: Trainer, ckpt_path: str | Path, split: str
) -> dict[str, Any]:
    """Load a checkpoint into `model`, and evaluate it on one split.

    Args:
        model: A classifier with the checkpoint's hyperparameters.
        data: The data module.
        trainer: The trainer that runs the evaluation loop.
        ckpt_path: The checkpoint to load.
        split: "val" or "test".

    Returns:
        The result of `compute_split_metrics`.
    """
    with restore_model(model, data, ckpt_path, scoring=True):
        check_batch_options(trainer, data, split)
        return compute_split_metrics(model, data, trainer, split)


def compute_split_metrics(
    model: NodeClassifier, data: GraphDataModule, trainer: Trainer, split: str
) -> dict[str, Any]:
    """Evaluate `model` with its current weights on one split.

    Args:
        model: The trained classifier.
        data: The data module.
        trainer: The trainer that runs the evaluation loop.
        split: "val" or "test".

    Returns:
        The loss and the task's metrics under `<split>_<name>`. A per-class metric is a dict by class name.
    """
    run_loop = trainer.test if split == "test" else trainer.validate
    return {**run_loop(model, datamodule=data, verbose=False)[0], **model.class_metrics}


@torch.no_grad()
def compute_validation_embeddings(model: NodeClassifier, data: GraphDataModule) -> dict[str, np.ndarray]:
    """Compute the embeddings of at most `MAX_TSNE_NODES` evenly spaced nodes of the first validation batch.

    Args:
        model: The trained classifier.
        data: The data module.

    Returns:
        `embeddings`, `[num_nodes, channels]`, and `labels`, `[num_nodes]`. The label of a multi-label node
        is its least frequent class.
    """
    sampling_spec = model.make_sampling_spec(data) if data.seeds_per_batch else None
    graph = next(iter(data.make_loader("val", sampling_spec)))
    nodes = graph[data.schema.target]
    index = nodes.val_mask.nonzero()[:, 0]
    index = index[torch.linspace(0, len(index) - 1, min(len(index), MAX_TSNE_NODES)).long()]
    model = model.to(index.device).eval()
    embeddings = model.backbone.compute(model.augmenter.evaluation_view(graph)).embeddings[index]
    labels = find_rarest_class(nodes.y[index])
    return {"embeddings": embeddings.float().cpu().numpy(), "labels": labels.cpu().numpy()}
