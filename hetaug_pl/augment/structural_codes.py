"""Spectral node codes of the training graph, stored so that they extend to new nodes."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.ids import select_embeddings
from hetaug_pl.graph import Adjacency, Schema
from hetaug_pl.graph.features import STRUCTURE_CHANNELS
from hetaug_pl.graph.parts import get_training_node_ids
from hetaug_pl.graph.relations import concat_adjacencies, merge_with_self_loops
from hetaug_pl.ops.cache import PerTensorCache

#: Subspace iteration orthogonalizes between rounds, and each step multiplies by the adjacency matrix.
ROUND_COUNT, STEPS_PER_ROUND = 7, 4
#: The offset added to each degree, in units of the mean degree.
DEGREE_OFFSET = 3
#: Smoothing stops after this many steps, or before it leaves less than this fraction of the variance.
MAX_SMOOTHING_STEP_COUNT, MIN_VARIANCE_FRACTION = 32, 1e-3


class StructuralCodes(nn.Module):
    """Store a spectral code per node of the training graph. `codes` is empty until `fit` is called."""

    def __init__(self) -> None:
        super().__init__()
        self.codes: Tensor = nn.Buffer(torch.zeros(0, STRUCTURE_CHANNELS))  # [total_nodes, channels]
        self.register_load_state_dict_pre_hook(_set_default_state)

    def fit(self, graph: HeteroData, schema: Schema) -> None:
        """Approximate the leading eigenvectors of the normalized adjacency by subspace iteration.

        Each degree gets an offset, without which the leading eigenvectors concentrate on small components.
        Averaging the normalized rows over neighbors then removes the noise of low-degree nodes.

        Args:
            graph: The training graph.
            schema: The schema of `graph`.
        """
        merged_graph = merge_with_self_loops(graph, schema.relations, schema.node_types, len(schema.counts))
        adjacency = merged_graph.adjacency
        weights = adjacency.values(torch.float32)  # [num_edges]
        degrees = adjacency.sum_rows(weights)
        scale = (degrees + DEGREE_OFFSET * degrees.mean()).rsqrt()
        weights = weights * adjacency.gather_rows(scale) * adjacency.gather_columns(scale)
        codes = torch.randn(len(degrees), STRUCTURE_CHANNELS, device=degrees.device)
        for round_index in range(ROUND_COUNT):
            if round_index and len(codes) > STRUCTURE_CHANNELS:
                codes = torch.linalg.qr(codes).Q
            for _ in range(STEPS_PER_ROUND):
                codes = adjacency.aggregate(weights, codes)
        # Smoothing converges to a constant per connected component, so it is measured in the largest one.
        component_mask = _find_largest_component(adjacency)  # [total_nodes]
        codes = normalize(codes)
        min_variance = MIN_VARIANCE_FRACTION * codes[component_mask].var(0, correction=0).sum()
        for _ in range(MAX_SMOOTHING_STEP_COUNT):
            smoothed_codes = adjacency.mean(codes)
            if smoothed_codes[component_mask].var(0, correction=0).sum() < min_variance:
                break
            codes = smoothed_codes
        node_counts = list(schema.counts.values())
        type_groups = zip(normalize(codes).split(node_counts), component_mask.split(node_counts), strict=True)
        centered_codes = [rows - (rows[mask] if mask.any() else rows).mean(0) for rows, mask in type_groups]
        self.codes = normalize(torch.cat(centered_codes))

    def forward(self, graph: HeteroData, schema: Schema, node_type: str) -> Tensor:
        """Look up the stored codes. A new node gets the normalized mean of its neighbors' codes.

        Args:
            graph: The training graph, a mini-batch of it, or a graph with new nodes.
            schema: The schema of the training graph.
            node_type: The node type whose codes to return.

        Returns:
            The codes, `[num_nodes, STRUCTURE_CHANNELS]`.
        """
        tables = zip(schema.counts, _split_by_type(self.codes, tuple(schema.counts.values())), strict=True)
        codes = {name: select_embeddings(graph, name, table) for name, table in tables}
        if (node_ids := get_training_node_ids(graph, node_type)) is None:
            return codes[node_type]
        relations = schema.get_incoming_edge_types(node_type)
        source_codes = torch.cat([codes[source_type] for source_type, _, _ in relations])
        neighbor_means = concat_adjacencies(graph, relations).mean(source_codes)
        return codes[node_type].where(node_ids[:, None] >= 0, normalize(neighbor_means))


def _find_largest_component(adjacency: Adjacency) -> Tensor:
    """Return the mask `[num_nodes]` of the largest weakly connected component."""
    endpoints = adjacency.rows.cpu().numpy(), adjacency.columns.cpu().numpy()
    matrix = coo_array((np.ones(len(adjacency.rows), bool), endpoints), adjacency.shape)
    _, components = connected_components(matrix)
    return torch.from_numpy(components == np.bincount(components).argmax()).to(adjacency.rows.device)


@PerTensorCache
def _split_by_type(codes: Tensor, node_counts: tuple[int, ...]) -> list[Tensor]:
    """Split `codes` by node type. Each call returns the same tensors, so dependent caches stay valid."""
    return [table.clone() for table in codes.split(list(node_counts))]


def _set_default_state(module: StructuralCodes, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Keep the current `codes` when loading a state dict that has no such entry."""
    state_dict.setdefault(f"{prefix}codes", module.codes)
