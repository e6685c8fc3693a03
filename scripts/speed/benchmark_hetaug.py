"""Measure the epoch time of `fit`, including logging, checkpointing and early stopping.

This script also runs on the release, so it uses only public names that both versions have.
"""

import copy
import inspect
import logging
import time
from functools import cache
from itertools import pairwise
from statistics import mean
from tempfile import TemporaryDirectory

from lightning.pytorch.callbacks import LambdaCallback
from protocol import has_enough_epochs, load_graph, run_from_argv
from torch_geometric.data import HeteroData

import hetaug_pl as hp


@cache
def load_data(path):
    return hp.GraphData(HeteroData.from_dict(load_graph(path)), batch_size=None)


@cache
def prepare_augmenter(name, path):
    """Fit the augmenter `name` once per graph. In `GAUG-O`, the suffix is the constructor argument."""
    class_name, *arguments = name.split("-")
    augmenter = getattr(hp, class_name)(*arguments)
    augmenter.prepare(load_data(path).graph)
    return augmenter


def measure_epochs(job):
    backbone = getattr(hp, job.backbone)
    parameters = inspect.signature(backbone.__init__).parameters
    sizes = {name: getattr(job, name) for name in ("hidden", "heads", "layers") if name in parameters}
    augmenter = None if job.program == "none" else copy.deepcopy(prepare_augmenter(job.program, job.graph))
    model = hp.NodeClassifier(backbone(**sizes), augmenter, patience=job.epochs + 2, replay=job.replay)
    timestamps = []

    # The first epoch builds index structures and captures the CUDA graph. The peers also exclude one.
    def get_epoch_seconds():
        return [end - start for start, end in pairwise(timestamps)]

    def record_timestamp(trainer, _):
        timestamps.append(time.perf_counter())
        trainer.should_stop |= has_enough_epochs(job, get_epoch_seconds())

    with TemporaryDirectory() as directory:
        options = {"accelerator": job.device, "max_epochs": job.epochs + 2, "default_root_dir": directory}
        timer = LambdaCallback(on_train_epoch_end=record_timestamp)
        trainer = hp.make_trainer(**options, callbacks=[timer], enable_progress_bar=False)
        hp.fit(model, load_data(job.graph), trainer, test=False)
    # Use the mean, since the median would exclude the epochs that write a checkpoint.
    return mean(get_epoch_seconds()), len(timestamps) - 1


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    run_from_argv(measure_epochs)
