"""Content hashes of a graph that are invariant to the order of its nodes and edges."""

import hashlib
from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import BaseStorage

from hetaug_pl.graph import Schema
from hetaug_pl.graph.checks import MASK_KEYS
from hetaug_pl.graph.parts import get_training_node_ids

#: Format 1 has only "split" and "edges", whose values must not change.
Digests = dict[Literal["split", "edges", "edge attributes", "features", "labels"], str]


def compute_digests(graph: HeteroData, schema: Schema) -> Digests:
    """Hash the split, the edges, the edge attributes, the features and the labels separately.

    Args:
        graph: The graph. Each node is identified by its index in the training graph.
        schema: The graph's schema.

    Returns:
        A hexadecimal SHA-256 digest for each key of `Digests`.
    """
    node_ids = {
        name: torch.arange(count) if (ids := get_training_node_ids(graph, name)) is None else ids.cpu()
        for name, count in sorted(schema.counts.items())
    }
    edge_ids = {}
    for relation in sorted(schema.forward_relations):
        sources, destinations = graph[relation].edge_index.cpu()
        edge_ids[relation] = node_ids[relation[0]][sources] << 32 | node_ids[relation[2]][destinations]
    edge_stores = [(graph[relation], ids) for relation, ids in edge_ids.items()]
    targets = graph[schema.target]
    target_ids = targets.get("n_id", node_ids[schema.target]).cpu()
    return {
        "split": _hash_sets(target_ids[targets[mask].cpu()].numpy() for mask in MASK_KEYS),
        "edges": _hash_sets(ids.numpy() for ids in edge_ids.values()),
        "edge attributes": _hash_attributes(edge_stores, "edge_weight", "edge_attr"),
        "features": _hash_attributes([(graph[key], ids) for key, ids in node_ids.items()], "x"),
        "labels": _hash_attributes([(targets, target_ids)], "y"),
    }


def _hash_attributes(stores: list[tuple[BaseStorage, Tensor]], *names: str) -> str:
    hashes = (_hash_rows(ids, store[name]) for store, ids in stores for name in names if name in store)
    return _hash_sets(hashes)


def _hash_rows(ids: Tensor, values: Tensor) -> np.ndarray:
    """Return a 64-bit hash per row, `[N]`, of `ids`, `[N]`, and `values`, `[N, ...]`."""
    rows = values.detach().float().cpu().unsqueeze(-1).flatten(1).numpy().view(np.uint32)  # [N, D]
    # NumPy guarantees that the stream of RandomState never changes.
    factors = np.random.RandomState(0).randint(2**64, size=rows.shape[1] + 1, dtype=np.uint64) | 1
    return ids.numpy().view(np.uint64) * factors[0] + np.einsum("nd,d->n", rows, factors[1:])


def _hash_sets(sets: Iterable[np.ndarray]) -> str:
    return hashlib.sha256(b"|".join(np.sort(members).tobytes() for members in sets)).hexdigest()
