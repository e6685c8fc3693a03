"""Prediction tasks. A task owns everything that depends on the kind of target."""

from torch import Tensor

from hetaug_pl.tasks.base import MetricSpec, Task
from hetaug_pl.tasks.multiclass import MulticlassTask
from hetaug_pl.tasks.multilabel import MultilabelTask

__all__ = ["TASKS", "MetricSpec", "Task", "find_task_name", "get_metric_specs", "get_monitor_modes"]

#: The task classes by the name that checkpoints store.
TASKS: dict[str, type[Task]] = {"multiclass": MulticlassTask, "multilabel": MultilabelTask}


def find_task_name(labels: Tensor) -> str | None:
    """Return the name of the first task in `TASKS` that accepts the dtype and shape of `labels`."""
    return next((name for name, task in TASKS.items() if task.accepts_labels(labels)), None)


def get_metric_specs() -> dict[str, MetricSpec]:
    """Return the scalar metrics of all tasks, by name without a split prefix."""
    return {name: spec for task in TASKS.values() for name, spec in task.metric_specs.items()}


def get_monitor_modes() -> dict[str, str]:
    """Return "max" or "min" for each valid `monitor`."""
    return {f"val_{name}": spec.mode for name, spec in get_metric_specs().items()} | {"val_loss": "min"}
