"""Derive a grid's metric and the columns of its results.csv from the tasks of its datasets."""

from hetaug_pl.data import GraphDataModule
from hetaug_pl.tasks import TASKS
from hetaug_pl.utils.errors import InputError

SPLITS = ("val", "test")
KEY_COLUMNS = ("data", "backbone", "augmenter", "seed")
#: The metrics that results.csv had in format 1. Their columns keep their positions for every task.
FORMAT_1_METRICS = list(TASKS["multiclass"].metric_specs)[:2]


def select_metric(metric: str | None, data: dict[str, GraphDataModule]) -> str:
    """Return the metric that a grid compares.

    Args:
        metric: A metric name, or `None` for the first that all tasks have.
        data: The datasets by name.

    Raises:
        InputError: If a dataset's task lacks `metric`, or the tasks have no metric in common.
    """
    choices = {name: module.schema.task.metric_names for name, module in data.items()}
    first_choices = next(iter(choices.values()))
    common_names = [choice for choice in first_choices if all(choice in names for names in choices.values())]
    if not common_names:
        raise InputError(f"The tasks of data={', '.join(data)} share no metric. Run a grid per task.")
    for name, names in choices.items():
        if metric is not None and metric not in names:
            raise InputError(f"metric must be one of {', '.join(names)} for data={name}; got {metric!r}.")
    return metric or common_names[0]


def list_result_columns(data: dict[str, GraphDataModule]) -> list[str]:
    """Return the header of results.csv: the columns of format 1, then the other metrics of `data`."""
    columns = [*KEY_COLUMNS, "epochs", "best_epoch", *_list_split_columns([*FORMAT_1_METRICS, "loss"])]
    columns += ["prepare_seconds", "train_seconds", "run", "format_version"]
    metrics = [name for module in data.values() for name in module.schema.task.metric_names]
    return list(dict.fromkeys(columns + _list_split_columns(metrics)))


def _list_split_columns(metrics: list[str]) -> list[str]:
    return [f"{split}_{name}" for split in SPLITS for name in metrics]
