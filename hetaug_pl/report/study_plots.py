"""Plots of a study's gains, learning curves and embeddings."""

import csv
import math
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hetaug_pl.report.graph_plots import PANELS_PER_ROW
from hetaug_pl.report.tables import ALL_BACKBONES, ARROWS, MODE_SIGNS, format_value
from hetaug_pl.utils.plotting import create_figure, escape_matplotlib_text, plot_tsne

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hetaug_pl.study.grid.results import Study


def plot_gains(study: Study) -> Figure:
    """Plot the mean test gain of each cell of `study` as a heat map, in which blue is an improvement."""
    differences, augmenters, spec = study.differences["test"], study.augmenters[1:], study.metric_spec
    rows = list(dict.fromkeys(key[:2] for key in differences))
    rows.sort(key=lambda row: (list(study.data).index(row[0]), [*study.backbones, None].index(row[1])))
    gains = [[differences.get((*row, augmenter)) for augmenter in augmenters] for row in rows]
    factor, unit = (100, ", points") if spec.is_fraction else (1, "")
    values = np.array([[factor * gain.mean if gain else np.nan for gain in row] for row in gains])
    # The percentile keeps one outlier from compressing the color scale. The minimum keeps noise pale.
    min_limit = 0.02 * factor * min(study.compute_metric_scale(data) for data, _ in rows)
    limit = max(np.nanpercentile(np.abs(values), 90), min_limit)

    labels = [
        escape_matplotlib_text(f"{data}, {backbone or ALL_BACKBONES.lower()}") for data, backbone in rows
    ]
    width = 2 + 0.08 * max(map(len, labels)) + 0.8 * len(augmenters)
    height = max(0.7 + 0.05 * max(map(len, augmenters)) + 0.32 * len(rows), 2.4)
    axes = (figure := create_figure(width, height)).add_subplot()
    image = axes.imshow(values, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
    column_labels = map(escape_matplotlib_text, augmenters)
    axes.set_xticks(range(len(augmenters)), column_labels, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), labels)
    for (row, column), value in np.ndenumerate(values):
        if gain := gains[row][column]:
            text = format_value(spec, gain.mean, "+") + ARROWS[gain.direction]
            color = "white" if abs(value) > 0.6 * limit else "black"
            axes.text(column, row, text, ha="center", va="center", color=color)
    figure.colorbar(image, label=f"Test gain{unit}\n({spec.label})", extend="both")
    return figure


def plot_learning_curves(study: Study, data: str) -> Figure:
    """Plot the mean validation metric over the seeds by epoch, until half of the seeds have stopped.

    If a run did not log the study's metric per epoch, this plots the task's first metric that all runs
    logged, or else the loss.

    Args:
        study: The study.
        data: The name of a dataset that has finished runs.
    """
    logs = {row["run"]: _read_log(study.directory / row["run"]) for row in study.rows if row["data"] == data}
    specs = {study.metric: study.metric_spec} | study.data[data].schema.task.metric_specs
    specs["loss"] = study.metric_spec._replace(label="loss", mode="min", is_fraction=False)
    metric = next((name for name in specs if all(f"val_{name}" in log for log in logs.values())), "loss")
    factor, sign = 100 if specs[metric].is_fraction else 1, MODE_SIGNS[specs[metric].mode]

    column_count = min(len(study.backbones), PANELS_PER_ROW)
    row_count, lines, peaks = math.ceil(len(study.backbones) / column_count), {}, []
    figure = create_figure(2.2 + 3.3 * column_count, max(0.5 + 2.5 * row_count, 0.25 * len(study.augmenters)))
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    for axes, backbone in zip_longest(panels.flat, study.backbones):
        if backbone is None:
            axes.remove()
            continue
        axes.set_title(escape_matplotlib_text(backbone))
        for index, augmenter in enumerate(study.augmenters):
            rows = study.get_rows(data, backbone, augmenter)
            if not (curves := [logs[row["run"]].get(f"val_{metric}", {}) for row in rows]):
                continue
            epochs = sorted(set().union(*curves))[: sorted(map(len, curves))[len(curves) // 2]]
            means = [factor * np.mean([c[epoch] for c in curves if epoch in c]) for epoch in epochs]
            color = "black" if augmenter == study.baseline else f"C{(index - 1) % 10}"
            style = ("." if len(epochs) < 10 else "") + ("--" if index > 10 else "-")
            (line,) = axes.plot(np.add(epochs, 1), means, style, color=color, linewidth=1.2)
            lines[escape_matplotlib_text(augmenter)] = line
            peaks.append(max((sign * value for value in means), default=0))
    # The values of the first epochs would compress the range in which the curves differ.
    margin = 1 if specs[metric].is_fraction else np.abs(peaks).mean() / 100 or 1
    ymin, ymax = sorted([sign * (np.percentile(peaks, 10) - 12 * margin), sign * (max(peaks) + 1.5 * margin)])
    panels[0, 0].set_ylim(np.clip([ymin, ymax], *panels[0, 0].get_ylim()))
    if metric != study.metric:
        figure.suptitle(f"{study.metric_spec.label} has a curve only if it is the monitor", fontsize="small")
    figure.supxlabel("Epoch", fontsize="medium")
    figure.supylabel(f"Validation {specs[metric].label}", fontsize="medium")
    figure.legend(lines.values(), lines, loc="outside right center")
    return figure


def _read_log(run_directory: Path) -> dict[str, dict[int, float]]:
    """Return the validation values of a run's metrics.csv, by column and epoch."""
    log: dict[str, dict[int, float]] = {}
    for row in csv.DictReader((run_directory / "metrics.csv").read_text().splitlines()):
        for column in (column for column in row if column.startswith("val_") and row[column]):
            log.setdefault(column, {})[int(float(row["epoch"]))] = float(row[column])
    return log


def plot_embeddings(study: Study, data: str) -> Figure | None:
    """Plot a t-SNE of the best backbone's embeddings, without augmentation and with its best augmenter.

    Args:
        study: The study.
        data: The name of a dataset.

    Returns:
        The figure, or `None` if the dataset has no best cell.
    """
    if (top_cell := study.find_best_cell(data)) is None:
        return None
    rows = {name: study.get_rows(data, top_cell.backbone, name) for name in study.augmenters}
    names = [name for name in rows if name != study.baseline and rows[name]]
    names.sort(
        key=lambda name: (name != top_cell.augmenter, study.compute_sort_key((data, top_cell.backbone, name)))
    )
    augmenters = [name for name in (study.baseline, *names[:1]) if name]
    figure = create_figure(4.4 * len(augmenters), 4.2)
    for index, augmenter in enumerate(augmenters, 1):
        axes, row = figure.add_subplot(1, len(augmenters), index), rows[augmenter][0]
        with np.load(study.get_embeddings_path(row)) as arrays:
            plot_tsne(axes, arrays["embeddings"], arrays["labels"], study.data[data].classes)
        variant = "without augmentation" if augmenter == study.baseline else f"with {augmenter}"
        title = escape_matplotlib_text(f"{top_cell.backbone} {variant}, seed {row['seed']}")
        axes.set_title(title, fontsize="medium", wrap=True)
    return figure
