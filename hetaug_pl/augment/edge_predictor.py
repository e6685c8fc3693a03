"""A graph autoencoder that predicts the edges of one relation without a dense score matrix."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, softplus
from torch_geometric.data import HeteroData
from torch_geometric.utils import to_undirected

from hetaug_pl.backbones.layers import Inputs, make_glorot_parameter
from hetaug_pl.graph import Adjacency, EdgeType, Schema
from hetaug_pl.graph.relations import EdgeTensors, get_edges, get_nonzero_adjacency
from hetaug_pl.ops.cache import PerTensorCache

#: Maximum number of scores in memory during the search for the highest-scoring new edges.
MAX_SCORE_BLOCK_ENTRIES = 4_000_000
#: Maximum number of source nodes scored per destination node, which keeps the search time linear.
MAX_SOURCE_CANDIDATES = 20_000


class EdgePredictor(nn.Module):
    """A two-layer GCN without biases that scores a node pair by the inner product of its embeddings.

    The buffers `removed` and `added`, each `[2, num_edges]`, store the edits that `GAUG` selects.

    Args:
        schema: The schema of the training graph.
        edge_type: The edge type to predict.
        hidden_channels: Number of hidden channels.
        out_channels: Number of embedding channels.
        variational: Whether the encoder is variational.
    """

    def __init__(
        self, schema: Schema, relation: EdgeType, hidden_channels: int, out_channels: int, variational: bool
    ) -> None:
        super().__init__()
        self.relation, self.variational = relation, variational
        # The statistics describe the labels, which this model does not predict.
        schema = replace(schema, statistics=None)
        self.inputs = Inputs(schema, list(dict.fromkeys(relation[::2])), hidden_channels, bias=False)
        self.weight = make_glorot_parameter(hidden_channels, out_channels * (2 if variational else 1))
        self.removed: Tensor = nn.Buffer(torch.zeros(2, 0, dtype=torch.long))
        self.added: Tensor = nn.Buffer(torch.zeros(2, 0, dtype=torch.long))

    def forward(self, graph: HeteroData, noise: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Encode the nodes of the relation.

        Args:
            graph: The graph or mini-batch.
            noise: Whether a variational encoder samples from the posterior instead of returning its mean.

        Returns:
            The destination embeddings `[num_dst_nodes, out_channels]`, the source embeddings
            `[num_src_nodes, out_channels]`, and the scalar KL loss, which is 0 unless `variational`.
        """
        edges = get_edges(graph, self.relation)
        matrix = _make_gcn_adjacency(edges.edge_index, edges.shape, self.relation[0] == self.relation[2])
        h = torch.cat(list(self.inputs(graph, 0).values()))  # source type, then destination type if different
        h = matrix.aggregate(matrix.values(h.dtype), h)
        z = matrix.aggregate(matrix.values(h.dtype), (elu(h) if self.variational else h) @ self.weight)
        kl_loss = z.new_zeros(())
        if self.variational:
            z, log_std = z.chunk(2, dim=1)
            kl_loss = (z.square() + (2 * log_std).exp() - 1 - 2 * log_std).sum(1).mean() / (2 * len(z))
            if noise:
                z = z + torch.randn_like(z) * log_std.exp()
        else:
            z = z.relu()
        return z[len(z) - edges.shape[0] :], z[: edges.shape[1]], kl_loss

    def compute_loss(self, graph: HeteroData) -> Tensor:
        """Compute the reconstruction loss, with one random negative pair per edge.

        Args:
            graph: The graph or mini-batch.

        Returns:
            The mean binary cross-entropy of the edges and the negative pairs, plus the KL loss.
        """
        dst_z, src_z, kl_loss = self(graph, noise=True)
        positives = get_nonzero_adjacency(get_edges(graph, self.relation))
        if not len(positives.rows):
            return dst_z.new_zeros(())
        rows, columns = (torch.randint_like(positives.rows, size) for size in positives.shape)
        negatives = Adjacency(rows.sort().values, columns, positives.shape)
        positive_logits = positives.dot(dst_z[:, None], src_z[:, None])
        negative_logits = negatives.dot(dst_z[:, None], src_z[:, None])
        return (softplus(-positive_logits).mean() + softplus(negative_logits).mean()) / 2 + kl_loss


@PerTensorCache
def _make_gcn_adjacency(edge_index: Tensor, shape: tuple[int, int], is_same_type: bool) -> Adjacency:
    """Return the undirected adjacency with self-loops, symmetrically normalized as in GCN."""
    offset = 0 if is_same_type else shape[1]
    nodes = torch.arange(offset + shape[0], device=edge_index.device)
    endpoints = torch.stack([edge_index[0], edge_index[1] + offset])
    rows, columns = to_undirected(torch.cat([endpoints, nodes.expand(2, -1)], dim=1), num_nodes=len(nodes))
    scale = rows.bincount().rsqrt()
    return Adjacency.from_coo(rows, columns, (len(nodes), len(nodes)), scale[rows] * scale[columns])


def score_edges(dst_z: Tensor, src_z: Tensor, edge_index: Tensor) -> Tensor:
    """Score edges by the inner product of their endpoints' embeddings.

    Args:
        dst_z: Destination embeddings, `[num_dst_nodes, channels]`.
        src_z: Source embeddings, `[num_src_nodes, channels]`.
        edge_index: The edges to score, `[2, num_edges]`.

    Returns:
        The scores, `[num_edges]`.
    """
    return (src_z.index_select(0, edge_index[0]) * dst_z.index_select(0, edge_index[1])).sum(1)


def find_top_new_edges(
    dst_z: Tensor, src_z: Tensor, edges: EdgeTensors, count: int, is_same_type: bool, is_symmetric: bool
) -> Tensor:
    """Find the highest-scoring node pairs that are neither existing edges nor self-loops.

    The search scores one block of destination nodes at a time, against at most `MAX_SOURCE_CANDIDATES`
    random source nodes.

    Args:
        dst_z: Destination embeddings, `[num_dst_nodes, channels]`.
        src_z: Source embeddings, `[num_src_nodes, channels]`.
        edges: The existing edges.
        count: Maximum number of edges to return.
        is_same_type: Whether the source and destination types are the same.
        is_symmetric: Whether the relation is its own reverse. Each pair is then returned in one direction.

    Returns:
        The new edges in descending order of score, `[2, num_edges]` with `num_edges <= count`.
    """
    adjacency, device = get_nonzero_adjacency(edges), dst_z.device
    top_scores, top_edges = dst_z.new_zeros(0), edges.edge_index[:, :0]
    candidate_count = min(len(src_z), MAX_SOURCE_CANDIDATES)
    block_size = max(MAX_SCORE_BLOCK_ENTRIES // max(candidate_count, 1), 1)
    for rows in torch.arange(len(dst_z), device=device).split(block_size):
        columns = torch.randperm(len(src_z), device=device)[:candidate_count]
        scores = dst_z[rows] @ src_z[columns].T
        column_index = torch.full((len(src_z),), -1, device=device)
        column_index[columns] = torch.arange(candidate_count, device=device)
        existing_edges = adjacency.select_rows(rows)
        is_scored = column_index[existing_edges.columns] >= 0
        scores[existing_edges.rows[is_scored], column_index[existing_edges.columns[is_scored]]] = -torch.inf
        if is_same_type:
            is_excluded = columns >= rows[:, None] if is_symmetric else columns == rows[:, None]
            scores.masked_fill_(is_excluded, -torch.inf)
        threshold = top_scores[-1] if 0 < count == len(top_scores) else -torch.inf
        row, column = (scores > threshold).nonzero().T
        top_scores = torch.cat([top_scores, scores[row, column]])
        top_scores, top_index = top_scores.topk(min(count, len(top_scores)))
        top_edges = torch.cat([top_edges, torch.stack([columns[column], rows[row]])], dim=1)[:, top_index]
    return top_edges
