"""Fit the reference model, a logistic regression on each node's features and neighbor ids."""

import itertools

import numpy as np
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize

from hetaug_pl import GraphDataModule
from hetaug_pl.graph.relations import get_edges

#: Each L2 penalty is evaluated with multi-hot neighbor ids, both unscaled and scaled to unit L2 norm.
PENALTIES = np.geomspace(0.01, 3, 6)


def list_design_matrices(data: GraphDataModule) -> list[sparse.csr_array]:
    """Return two matrices of shape [target nodes, features + nodes of the neighboring types]."""
    nodes, adjacencies = data.graph[data.schema.target], []
    for relation in data.schema.get_incoming_edge_types(data.schema.target):
        edges = get_edges(data.graph, relation)
        sources, destinations = edges.edge_index.cpu().numpy()
        adjacencies.append(sparse.csr_array((np.ones(len(sources)), (destinations, sources)), edges.shape))
    features = [sparse.csr_array(nodes.x.cpu().numpy())] if "x" in nodes else []
    return [sparse.hstack([*features, *ids], "csr") for ids in (adjacencies, map(normalize, adjacencies))]


def fit_regression(data: GraphDataModule, metric: str) -> dict[str, float]:
    """Return the metrics of the model with the best validation `metric`, by the package's decision rule."""
    nodes = data.graph[data.schema.target]
    labels = nodes.y.cpu()
    masks = {split: nodes[f"{split}_mask"].cpu().numpy() for split in ("train", "val", "test")}

    def evaluate_model(model, matrix, split: str) -> dict[str, float]:
        logits = torch.from_numpy(model.decision_function(matrix[masks[split]]))
        if logits.dim() == 1:  # two classes
            logits = torch.stack([torch.zeros_like(logits), logits], dim=1)
        metrics = data.task.compute_metrics(logits, labels[masks[split]], ["micro_f1", "macro_f1"])
        return {f"{split}_{name}": float(value) for name, value in metrics.items()}

    candidates = []
    for matrix, penalty in itertools.product(list_design_matrices(data), PENALTIES):
        model = LogisticRegression(alpha=penalty, max_iter=1000)
        model = OneVsRestClassifier(model) if data.schema.is_multilabel else model
        candidates.append((model.fit(matrix[masks["train"]], labels[masks["train"]].numpy()), matrix))
    best_candidate = max(candidates, key=lambda candidate: evaluate_model(*candidate, "val")[f"val_{metric}"])
    return evaluate_model(*best_candidate, "val") | evaluate_model(*best_candidate, "test")
