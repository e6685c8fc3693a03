"""Training, evaluating and predicting with one model, and the files of a run."""

from hetaug_pl.run.predictions import predict
from hetaug_pl.run.trainer import make_trainer
from hetaug_pl.run.training import fit

__all__ = ["fit", "make_trainer", "predict"]
