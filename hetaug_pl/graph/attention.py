"""Additive (GAT) attention over a metapath graph, at a cost that depends on its distinct neighbor sets.

For destination v, source u and negative slope s, the term exp(LeakyReLU(a_v + b_u)) is exp(a_v) exp(b_u)
if b_u > -a_v, and exp(s a_v) exp(s b_u) otherwise. A node therefore needs two sums over its neighbor set,
one on each side of the threshold -a_v, and all nodes that share a set read them from the same prefix sums.

Shapes: N nodes, S shared sets, U nodes with a shared set, E entries, H heads, D channels.
"""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, pad

from hetaug_pl.graph.neighborhood import AttentionPartition, Neighborhood
from hetaug_pl.ops.adjacency import Adjacency
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.ops.sorting import argsort_keys, invert_permutation
from hetaug_pl.ops.tensors import gather_last_dim, promote_to_float32

#: From this number of attention scores, a CPU processes two heads at a time, to save memory and cache.
MIN_CHUNKED_SCORE_COUNT = 2**21


def apply_attention(
    graph: Neighborhood, dst_scores: Tensor, src_scores: Tensor, x: Tensor, slope: float, drop_rate: float
) -> Tensor:
    """Average `x` over each node and its neighbors, weighted by the softmax of the attention scores.

    Args:
        graph: The metapath graph. A self-loop is added to each node that has none.
        dst_scores: The destination term a_v of the scores, `[H, N]`.
        src_scores: The source term b_u of the scores, `[H, N]`.
        x: The messages, `[N, H, D]`.
        slope: The negative slope of the LeakyReLU, in [0, 1].
        drop_rate: The dropout rate of the attention weights. Nodes that share a set share its dropout mask.

    Returns:
        The aggregated messages, `[N, H, D]`.
    """
    partition = graph.attention_partition
    if not x.is_cpu or x.shape[1] * len(partition.direct.rows) < MIN_CHUNKED_SCORE_COUNT:
        return _attend_heads(partition, dst_scores, src_scores, x, slope, drop_rate)
    chunks = zip(dst_scores.split(2), src_scores.split(2), x.split(2, dim=1), strict=True)
    return torch.cat([_attend_heads(partition, *chunk, slope, drop_rate) for chunk in chunks], dim=1)


def _attend_heads(
    partition: AttentionPartition, a: Tensor, b: Tensor, x: Tensor, slope: float, drop_rate: float
) -> Tensor:
    """Compute `apply_attention` for some heads, with the score terms `a` and `b` of the module docstring."""
    direct_edges, sets, nodes, set_index = partition
    a, b = promote_to_float32(a), promote_to_float32(b)
    scores = direct_edges.compute_additive_scores(a, b, slope)  # [H, E]
    if not len(nodes):
        return direct_edges.aggregate(dropout(direct_edges.softmax(scores), drop_rate), x)

    scores = direct_edges.add_log_weights(scores)
    entry_b, node_a = sets.gather_columns(b), gather_last_dim(a, nodes)  # [H, E], [H, U]
    set_max = sets.max_rows(entry_b)  # [H, S]
    node_max = node_a + gather_last_dim(set_max, set_index)  # [H, U]
    # Subtracting each node's maximum score, `shift` [H, N], bounds every exponential by 1.
    max_scores = leaky_relu(node_max.detach(), slope)
    shift = direct_edges.max_rows(scores).scatter_reduce_(1, nodes.expand_as(max_scores), max_scores, "amax")

    slopes = torch.linspace(slope, 1, 2, dtype=b.dtype, device=x.device)[:, None, None]
    set_terms = sets.add_log_weights(slopes * (entry_b - sets.gather_rows(set_max))).exp()  # [2, H, E]
    factors = (slopes * node_max - gather_last_dim(shift, nodes)).exp()  # [2, H, U]
    lower_sums, upper_sums = _sum_by_threshold(partition, -node_a, b, set_terms, x, drop_rate)
    lower_factors, upper_factors = factors.mT.contiguous()[..., None]
    shared_sums = torch.addcmul(lower_sums * lower_factors, upper_sums, upper_factors)  # [U, H, D + 1]
    shared_sums, shared_totals = shared_sums.split([x.shape[2], 1], dim=2)

    terms = (scores - direct_edges.gather_rows(shift)).exp()
    sums = direct_edges.aggregate(dropout(terms, drop_rate), x)
    totals = direct_edges.sum_rows(terms).T.contiguous()[..., None].index_add(0, nodes, shared_totals)
    return sums.index_add(0, nodes, shared_sums) * totals.reciprocal()


def _sum_by_threshold(
    partition: AttentionPartition, thresholds: Tensor, b: Tensor, terms: Tensor, x: Tensor, drop_rate: float
) -> list[Tensor]:
    """Sum `terms[0] * x` over the neighbors with `b` below each threshold, and `terms[1] * x` over the rest.

    Both results have shape `[U, H, D + 1]`. Their last channel is the sum of `terms` without `x`.
    """
    _, sets, nodes, set_index = partition
    (node_count, head_count, _), entry_count = x.shape, len(sets.rows)
    # Sort the entries by set and then by `b`, together with B markers: the thresholds and the set boundaries.
    ranks = 1 + invert_permutation(argsort_keys(torch.cat([b, thresholds], dim=1)))
    stride = ranks.shape[1] + 1
    entry_keys = gather_last_dim(ranks, sets.columns).add_(sets.rows, alpha=stride)
    threshold_keys = ranks[:, node_count:].add(set_index, alpha=stride)
    boundary_keys = torch.arange(0, stride * sets.shape[0] + 1, stride, device=x.device)
    order = argsort_keys(torch.cat([entry_keys, threshold_keys, boundary_keys.expand(head_count, -1)], dim=1))
    marker_count = order.shape[1] - entry_count  # `order` is [H, E + B].

    # Each marker ends a segment. Reducing the segments first shortens the prefix sums.
    is_marker = (order >= entry_count).flatten().long()
    segment_index = is_marker.cumsum(0).sub_(is_marker)
    heads = torch.arange(head_count, device=x.device)[:, None]
    columns = gather_last_dim(pad(sets.columns, (0, marker_count)), order.flatten()).view_as(order)
    columns = heads.add(columns, alpha=head_count).flatten()
    segments = Adjacency(segment_index, columns, (head_count * marker_count, head_count * node_count))
    terms = pad(terms, (0, marker_count)).gather(2, order.expand(2, -1, -1)).flatten(1)  # 0 for markers
    masked_terms = terms * dropout(torch.ones_like(terms[0]), drop_rate) if drop_rate else terms
    threshold_positions = invert_permutation(order).narrow(1, entry_count, len(nodes))
    pivots = segment_index.view_as(order).gather(1, threshold_positions).T.flatten()  # [U * H]

    # Group the segments by head and set. The first boundary ends an empty segment, in a group of its own.
    marker_sets = torch.cat([set_index + 1, torch.arange(sets.shape[0] + 1, device=x.device)])
    group_index = marker_sets[argsort_keys(marker_sets)].add(heads, alpha=sets.shape[0] + 1).flatten()
    groups = Adjacency(group_index, torch.zeros_like(group_index), (head_count * (sets.shape[0] + 1), 1))
    results = []
    for is_upper, (masked_values, values) in enumerate(zip(masked_terms, terms, strict=True)):
        sums = segments.aggregate(masked_values, x.flatten(0, 1)), segments.sum_rows(values)[:, None]
        prefix_sums = groups.cumsum_rows(torch.cat(sums, dim=1), reverse=bool(is_upper))  # [H * B, D + 1]
        results.append(prefix_sums.index_select(0, pivots + is_upper).unflatten(0, (-1, head_count)))
    return results
