"""Time an epoch of `fit` with the package's metric logging, and with `LightningModule.log_dict`."""

from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import hetaug_pl as hp
from hetaug_pl.utils.logging import log_epoch_metrics

EPOCH_COUNT, REPEAT_COUNT = 200, 5


def log_through_lightning(trainer, metrics):
    trainer.lightning_module.log_dict(metrics, batch_size=1, prog_bar=True)


def measure_epoch_ms(log_function, data):
    with TemporaryDirectory() as directory, patch("hetaug_pl.classifier.log_epoch_metrics", log_function):
        options = {"max_epochs": EPOCH_COUNT, "default_root_dir": directory, "enable_progress_bar": False}
        result = hp.fit(hp.NodeClassifier(hp.GCN(), patience=None), data, options)
    return 1000 * result["train_seconds"] / EPOCH_COUNT


if __name__ == "__main__":
    functions, demo = (log_epoch_metrics, log_through_lightning), hp.Demo()
    repeats = [[measure_epoch_ms(function, demo) for function in functions] for _ in range(REPEAT_COUNT)]
    for function, times in zip(functions, zip(*repeats, strict=True), strict=True):
        print(f"{function.__name__}: {median(times):.2f} ms per epoch")
