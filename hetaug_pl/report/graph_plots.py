"""Plots of a graph's schema, degrees, classes and graphons."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from hetaug_pl.data import GraphDataModule
from hetaug_pl.utils.plotting import create_figure, escape_matplotlib_text, plot_graphon

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Only this many of the largest classes get a bar. The table lists all of them.
MAX_PLOTTED_CLASSES = 30
PANELS_PER_ROW = 3
SPLIT_COLORS = {"train": "#2166ac", "validation": "#67a9cf", "test": "#c6d3df"}


def plot_schema(data: GraphDataModule) -> Figure:
    """Plot the node types and relations of `data`, with the target type at the center."""
    schema, other_types = data.schema, data.schema.node_types[1:]
    positions_on_circle = np.exp(2j * np.pi * np.arange(len(other_types)) / max(len(other_types), 1))
    positions = {schema.target: 0j} | dict(zip(other_types, positions_on_circle, strict=True))
    axes = (figure := create_figure(8, 1.8 if len(other_types) < 3 else 5)).add_subplot()
    axes.set(xlim=(-0.4 if len(other_types) < 2 else -1.35, 1.35), ylim=(-1.25, 1.25))
    axes.set_axis_off()
    boxes = {}
    for index, (name, point) in enumerate(positions.items()):
        style = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": f"C{index}", "linewidth": 2}
        text = f"{_format_label(name)}\n{data.graph[name].num_nodes:,}"
        boxes[name] = axes.text(point.real, point.imag, text, ha="center", va="center", bbox=style, zorder=3)
    names = defaultdict(list)
    for src, name, dst in schema.forward_relations:
        names[src, dst].append(_format_label(name))
    for (src, dst), relations in names.items():
        start, end, text = positions[src], positions[dst], ", ".join(relations)
        if src == dst:
            offset: dict = {"xytext": (0, -26), "textcoords": "offset points", "ha": "center", "va": "top"}
            axes.annotate(f"\N{CLOCKWISE OPEN CIRCLE ARROW} {text}", (start.real, start.imag), **offset)
            continue
        patches = {"patchA": boxes[src].get_bbox_patch(), "patchB": boxes[dst].get_bbox_patch()}
        arrow = {"arrowstyle": "-|>", "color": "gray"} | patches
        axes.annotate("", (end.real, end.imag), (start.real, start.imag), arrowprops=arrow, zorder=4)
        point = start + (0.35 if (dst, src) in names else 0.5) * (end - start)
        label_style = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        axes.text(point.real, point.imag, text, ha="center", va="center", bbox=label_style, zorder=5)
    return figure


def plot_degrees(degrees: dict[str, Tensor]) -> Figure:
    """Plot the sorted `degrees`, `[num_nodes]` per node type, and their means, as in Figure 1 of MAHGA."""
    node_axes, type_axes = (figure := create_figure(10, 3.6)).subplots(1, 2, width_ratios=[3, 2])
    for index, (name, type_degrees) in enumerate(degrees.items()):
        if not len(values := type_degrees.sort(descending=True).values.numpy()):
            continue
        ranks, color = np.unique(np.geomspace(1, len(values), 300).round().astype(int)), f"C{index}"
        node_axes.plot(ranks, values[ranks - 1], ".-", color=color, markersize=3, label=_format_label(name))
        type_axes.bar_label(type_axes.barh(index, values.mean(), color=color), fmt="{:,.1f}", padding=3)
    node_axes.set(xscale="log", xlabel="Node rank by degree", ylabel="Degree", title="By node")
    node_axes.set_yscale("symlog", linthresh=1, linscale=0.3)
    node_axes.set_ylim(0, 1.5 * max(node_axes.dataLim.y1, 1))
    node_axes.legend(frameon=False)
    type_axes.set_yticks(range(len(degrees)), map(_format_label, degrees))
    type_axes.set(xlabel="Mean degree", title="By type", xmargin=0.2)
    type_axes.invert_yaxis()
    return figure


def plot_class_counts(counts: Tensor, class_names: list[str]) -> Figure:
    """Plot `counts`, the nodes per split and class `[3, num_classes]`, as bars labeled by `class_names`."""
    order = np.argsort(-counts[0].numpy(), kind="stable")[:MAX_PLOTTED_CLASSES]
    axes, offsets = (figure := create_figure(7, 1.2 + 0.24 * len(order))).add_subplot(), np.zeros(len(order))
    for (name, color), bar_lengths in zip(SPLIT_COLORS.items(), counts.numpy()[:, order], strict=True):
        axes.barh(range(len(order)), bar_lengths, left=offsets, label=name, color=color)
        offsets = offsets + bar_lengths
    axes.set_yticks(range(len(order)), [_format_label(class_names[index]) for index in order])
    axes.set(xlabel="Nodes", ylim=(len(order) - 0.4, -0.6))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def plot_graphons(graphons: dict[str, Tensor]) -> Figure:
    """Plot `graphons`, a matrix `[num_blocks, num_blocks]` per metapath, as heat maps."""
    column_count = min(len(graphons), PANELS_PER_ROW)
    row_count = math.ceil(len(graphons) / column_count)
    figure = create_figure(4 * column_count, 3.4 * row_count)
    for index, (name, graphon) in enumerate(graphons.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index, title=_format_label(name, 40))
        plot_graphon(axes, graphon)
    return figure


def _format_label(name: str, max_length: int = 24) -> str:
    short_name = f"{name[: max_length - 1]}\N{HORIZONTAL ELLIPSIS}"
    return escape_matplotlib_text(name if len(name) <= max_length else short_name)
