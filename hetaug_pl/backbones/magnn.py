"""MAGNN: Fu et al., Metapath Aggregated Graph Neural Network, 2020.

Shapes: N target nodes, I instances, L hops, H heads, D channels per head.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.base import Backbone, Output
from hetaug_pl.backbones.layers import Inputs, SemanticAttention, make_glorot_parameter
from hetaug_pl.backbones.regularization import has_self_path
from hetaug_pl.core.search_space import SearchSpace
from hetaug_pl.graph import EdgeType, Schema
from hetaug_pl.graph.instances import MetapathInstances, get_metapath_instances
from hetaug_pl.graph.metapaths import Metapath
from hetaug_pl.graph.parts import get_seed_count
from hetaug_pl.ops.dense import elu
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.utils.errors import InputError, check_at_least

NEGATIVE_SLOPE = 0.01


class MAGNN(Backbone):
    """Attention over RotatE-encoded metapath instances, followed by semantic attention over the metapaths.

    An instance k of metapath p visits the nodes v_0 = i, v_1, ..., v_L. Its encoding o_k reads the features
    as complex numbers, and theta_l holds the learned angles of the relation of hop l. The heads of z_ip are
    concatenated:

        o_k = mean_l rotate(h_(v_l), theta_1 + ... + theta_l)
        alpha_k = softmax_k(LeakyReLU(a_p^T o_k))
        z_ip = ELU(sum_k alpha_k o_k)
        beta_p = softmax_p(mean_i q^T tanh(W z_ip + b))
        h_i' = W_o sum_p beta_p z_ip + b_o

    An ELU is applied between layers. With adaptive defaults, a graph with many training nodes gets
    ELU(h_i) as an additional z_ip.

    Args:
        hidden: Number of hidden channels, summed over the heads. `hidden / heads` must be even.
        heads: Number of attention heads.
        layers: Number of layers, each with instance attention and semantic attention. They update only
            the target type.
        dropout: Dropout rate on the input features, hidden features and attention weights. The default
            adapts to the graph.
        instances: Maximum number of instances per node and metapath. A node with more gets a fixed sample.
    """

    replayable = prunes_nodes = reads_metapaths = True
    weight_decay = 3e-4
    search_space: ClassVar[SearchSpace] = {"heads": [2, 4, 8], "instances": [8, 16, 32, 64]}

    def __init__(
        self, hidden: int = 128, heads: int = 4, layers: int = 1, dropout: float = 0.7, instances: int = 32
    ) -> None:
        super().__init__(hidden, layers, dropout, heads)
        check_at_least(1, instances=instances)
        if hidden // heads % 2:
            raise InputError(f"hidden / heads must be even for MAGNN's rotations; got {hidden} / {heads}.")
        self.instances = instances

    def create(self, schema: Schema) -> None:
        schema.check_has_metapaths(self)
        channels = self.hidden // self.heads
        path_types = {relation[0] for path in schema.metapaths.values() for relation in path}
        self.inputs = Inputs(schema, [name for name in schema.counts if name in path_types], channels)
        self.angles = nn.Parameter(torch.empty(len(schema.relations), channels // 2).uniform_(-1, 1))
        self.attention = make_glorot_parameter(self.depth, len(schema.metapaths), self.heads, channels)
        self.fusions = nn.ModuleList(SemanticAttention(self.hidden) for _ in range(self.depth))
        self.outputs = nn.ModuleList(
            nn.Linear(self.hidden, channels) if layer < self.depth - 1 else schema.task.make_head(self.hidden)
            for layer in range(self.depth)
        )

    def compute(self, graph: HeteroData, index: Tensor | None = None) -> Output:
        target, paths = self.schema.target, self.schema.metapaths.values()
        path_instances = [(path, get_metapath_instances(graph, path, self.instances)) for path in paths]
        h = self.inputs(graph, self.drop)
        for vectors, fusion, output in zip(self.attention, self.fusions, self.outputs, strict=True):
            x_dict = {name: dropout(x, self.drop) for name, x in h.items()}
            path_inputs = zip(path_instances, vectors, strict=True)
            z = [self._aggregate_instances(x_dict, *path, vector) for path, vector in path_inputs]
            if has_self_path(self.schema):
                z.append(elu(x_dict[target]).repeat(1, self.heads))
            is_last_layer = fusion is self.fusions[-1]
            embeddings = fusion(z, get_seed_count(graph, target), index if is_last_layer else None)
            logits = output(embeddings)
            h[target] = elu(logits)
        return Output(logits, embeddings)

    def _aggregate_instances(
        self, h: dict[str, Tensor], path: Metapath, instances: MetapathInstances, vector: Tensor
    ) -> Tensor:
        """Return each target node's embedding for `path`, `[N, H * D]`.

        An instance's encoding is a mean of rotated features, so each node is rotated once per hop instead of
        once per instance.
        """
        h_target, starts, node_count = h[self.schema.target], instances.incidence, len(path) + 1
        angles = torch.stack([self._get_angles(relation) for relation in path]).cumsum(0)  # [L, D / 2]
        h_hops = [_rotate_rows(h[relation[0]], angle) for relation, angle in zip(path, angles, strict=True)]
        hops = list(zip(instances.hops, h_hops, strict=True))
        # The mean over an instance's nodes is applied to the scores and the weights, not to the features.
        vector = vector / node_count
        scores = starts.gather_rows(vector @ h_target.T)
        scores = scores + sum(hop.gather_columns(vector @ x.T) for hop, x in hops)  # [H, I]
        weights = dropout(starts.softmax(leaky_relu(scores, NEGATIVE_SLOPE)), self.drop) / node_count
        # A node without instances keeps its features, as if it had one instance of length 0.
        is_isolated = starts.sum_rows(starts.values(h_target.dtype).detach()) == 0
        start_weights = (starts.sum_rows(weights) + is_isolated).T.contiguous()  # [N, H]
        weighted_sum = start_weights[..., None] * h_target[:, None]  # [N, H, D]
        for hop_index, x in enumerate(h_hops):
            weighted_sum += instances.aggregate(hop_index, weights, x)
        return elu(weighted_sum.flatten(1))

    def _get_angles(self, relation: EdgeType) -> Tensor:
        """Return the angles of `relation`, `[D / 2]`. A reverse relation negates those of the forward one."""
        forward_relation = self.schema.reverses.get(relation, relation)
        angles = self.angles[self.schema.relations.index(forward_relation)]
        return angles if forward_relation == relation else -angles


def _rotate_rows(x: Tensor, angles: Tensor) -> Tensor:
    """Rotate each row of `x` by `angles`, reading its two halves as real and imaginary parts."""
    cos, sin = angles.cos().diag(), angles.sin().diag()
    return x @ torch.cat([torch.cat([cos, sin], dim=1), torch.cat([-sin, cos], dim=1)])
