"""Plots of a sampler comparison, as in Figures 2 to 4 of the HES paper."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from hetaug_pl.utils.plotting import create_figure

METRIC_LABELS = {
    "degree_nrmse": "NRMSE of the degree",
    "neighborhood_nrmse": "NRMSE of the edge neighborhood",
}
PLOT_FILES = BAR_FILE, EDGE_BASED_FILE, OTHERS_FILE = "samplers.png", "edge_based.png", "others.png"
MARKERS = "os^vDPX*<>"


def summarize_metric(rows: list[dict[str, Any]], metric: str) -> dict[str, np.ndarray]:
    """Aggregate a metric over the repeats.

    Args:
        rows: The rows that `compare_samplers` returns.
        metric: A key of `METRIC_LABELS`.

    Returns:
        Per sampler, an array `[3, num_fractions]` of the fraction, the mean and the standard deviation.
    """
    groups: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        groups[row["sampler"]][row["fraction"]].append(row[metric])
    return {
        name: np.array([(fraction, np.mean(values), np.std(values)) for fraction, values in group.items()]).T
        for name, group in groups.items()
    }


def save_sampler_plots(rows: list[dict[str, Any]], is_edge_based: dict[str, bool], directory: Path) -> None:
    """Plot all samplers at the smallest fraction, and each family of samplers against the fraction.

    Args:
        rows: The rows that `compare_samplers` returns.
        is_edge_based: The family of each sampler, by name.
        directory: The output directory for `PLOT_FILES`.
    """
    names, data = list(is_edge_based), rows[0]["data"]
    summaries = {label: summarize_metric(rows, metric) for metric, label in METRIC_LABELS.items()}

    def create_panels(title: str) -> tuple[Any, list[tuple[Any, dict[str, np.ndarray]]]]:
        figure = create_figure(11, 4.2)
        figure.suptitle(f"{data}: {title} (mean and standard deviation; lower is better)")
        axes = [figure.add_subplot(1, 2, index, ylabel=label) for index, label in enumerate(summaries, 1)]
        return figure, list(zip(axes, summaries.values(), strict=True))

    figure, panels = create_panels(f"samples of {100 * rows[0]['fraction']:g}% of the nodes")
    for axes, summary in panels:
        _, means, stds = np.transpose([summary[name][:, 0] for name in names])
        axes.bar(names, means, yerr=stds, capsize=3, color=[f"C{index}" for index in range(len(names))])
        axes.set_xticks(names, names, rotation=45, ha="right", rotation_mode="anchor")
    figure.savefig(directory / BAR_FILE, dpi=120)

    for is_edge_group in set(is_edge_based.values()):
        figure, panels = create_panels("edge-based samplers" if is_edge_group else "other samplers")
        for axes, summary in panels:
            # The first sampler, HES by default, is the reference for both families.
            for index, name in enumerate(names):
                if is_edge_based[name] == is_edge_group or index == 0:
                    style = {"color": f"C{index}", "marker": MARKERS[index % len(MARKERS)]}
                    axes.errorbar(*summary[name], capsize=3, label=name, **style)
            axes.set_xlabel("Fraction of the nodes sampled")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
        figure.savefig(directory / (EDGE_BASED_FILE if is_edge_group else OTHERS_FILE), dpi=120)
