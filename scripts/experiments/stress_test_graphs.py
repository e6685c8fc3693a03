"""Generate synthetic graphs on which augmentation is likely to reduce accuracy."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from hetaug_pl import GraphData

ITEM_COUNT, WORD_COUNT = 2400, 400


@dataclass(frozen=True)
class GraphConfig:
    """Parameters of a graph in which each item has text or numeric features, a few users, and one group."""

    priors: tuple[float, ...] = (0.25,) * 4  # one per class
    features: str | None = "words"
    signal_strength: float = 0.25  # how strongly the features depend on the class
    homophily: float = 0.6  # the fraction of edges forced into the item's class
    has_cross_class_edges: bool = False  # whether items link directly to items of the next class
    train_fraction: float = 0.05


GRAPH_CONFIGS = {
    "ordinary": GraphConfig(),
    "uninformative": GraphConfig(homophily=0, signal_strength=0.35),
    "heterophilous": GraphConfig(homophily=0, has_cross_class_edges=True),
    "real_valued": GraphConfig(features="numbers"),
    "featureless": GraphConfig(features=None, homophily=0.8),
    "unbalanced": GraphConfig(priors=(0.75, 0.15, 0.07, 0.03), train_fraction=0.1),
    "high_label_rate": GraphConfig(
        priors=(0.125,) * 8, features="numbers", homophily=0.4, train_fraction=0.4
    ),
}


def generate_graph(config, seed=0):
    rng, class_count = np.random.RandomState(seed), len(config.priors)
    labels = rng.choice(class_count, ITEM_COUNT, p=config.priors)

    def sample_edges(degree, node_count, homophily):
        """Return edges `[2, num_edges]`. Destination i has class `i % class_count`; low i are popular."""
        src = np.arange(ITEM_COUNT).repeat(degree)
        dst = (node_count * rng.rand(len(src)) ** 1.5).astype(int)
        is_homophilous = rng.rand(len(src)) < homophily
        dst[is_homophilous] += labels[src[is_homophilous]] - dst[is_homophilous] % class_count
        return torch.from_numpy(np.unique([src, dst], axis=1))

    graph = HeteroData()
    items = graph["item"]
    items.num_nodes, items.y = ITEM_COUNT, torch.from_numpy(labels)
    if config.features == "words":
        item_words = sample_edges(16, WORD_COUNT, config.signal_strength)
        items.x = normalize(torch.zeros(ITEM_COUNT, WORD_COUNT).index_put((*item_words,), torch.ones(())))
    elif config.features == "numbers":
        class_means = config.signal_strength * rng.randn(class_count, 24)
        items.x = torch.from_numpy(class_means[labels] + rng.randn(ITEM_COUNT, 24))
    neighbor_types = ("user", 3, 1200, config.homophily), ("group", 1, 24, config.homophily / 2)
    for name, degree, node_count, homophily in neighbor_types:
        graph[name].num_nodes = node_count
        graph["item", f"has_{name}", name].edge_index = sample_edges(degree, node_count, homophily)
    if config.has_cross_class_edges:
        src, dst = rng.randint(ITEM_COUNT, size=(2, 3 * class_count * ITEM_COUNT))
        keep_mask = (labels[dst] == (labels[src] + 1) % class_count) | (rng.rand(len(src)) < 0.05)
        graph["item", "links_to", "item"].edge_index = torch.from_numpy(np.stack([src, dst])[:, keep_mask])
    uniform_noise = torch.from_numpy(rng.rand(ITEM_COUNT))
    items.train_mask = uniform_noise < config.train_fraction
    items.test_mask = uniform_noise > (1 + config.train_fraction) / 2
    items.val_mask = ~(items.train_mask | items.test_mask)
    return GraphData(graph)
