"""Matplotlib helpers, and plots of graphons and embeddings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: A legend with more classes would cover the plot.
MAX_LEGEND_CLASSES = 10


def create_figure(width: float, height: float) -> Figure:
    """Create a figure of `width` by `height` inches with a constrained layout, without using pyplot."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def escape_matplotlib_text(text: str) -> str:
    """Escape `text`, so that matplotlib neither parses it as mathtext nor omits it from a legend."""
    return ("\N{ZERO WIDTH SPACE}" if text.startswith("_") else "") + text.replace("$", r"\$")


def plot_graphon(axes: Any, values: torch.Tensor) -> None:
    """Draw the graphon `values`, `[num_blocks, num_blocks]`, on `axes` as a heatmap with a color bar."""
    from matplotlib.colors import PowerNorm

    # Most values are close to zero, which a linear color scale would not distinguish.
    axes.figure.colorbar(axes.imshow(values.cpu(), norm=PowerNorm(0.5)))


def plot_tsne(axes: Any, embeddings: np.ndarray, labels: np.ndarray, class_names: Sequence[str]) -> None:
    """Draw a t-SNE scatter plot of `embeddings`, colored by class.

    Args:
        axes: The matplotlib axes.
        embeddings: The node embeddings, `[num_nodes, channels]`.
        labels: The class indices, `[num_nodes]`, with -1 or `len(class_names)` for no class.
        class_names: The name of each class.
    """
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    points = np.zeros((len(labels), 2))
    if len(labels) > 3 and embeddings.shape[1] > 1 and embeddings.std(0).any():
        tsne = TSNE(perplexity=min(30, len(labels) / 4), max_iter=350, angle=1.0, random_state=0)
        with threadpool_limits(1):  # for a few hundred points, threads mostly wait for each other
            points = tsne.fit_transform(embeddings)
    for label in np.unique(labels):
        name = escape_matplotlib_text([*class_names, "none"][label])
        axes.scatter(*points[labels == label].T, s=9, color=f"C{label % 10}", label=name)
    axes.set(xticks=[], yticks=[])
    if len(class_names) <= MAX_LEGEND_CLASSES:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, fontsize="small", frameon=False)
