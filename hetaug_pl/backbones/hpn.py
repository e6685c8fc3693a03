"""HPN: Ji et al., Heterogeneous Graph Propagation Network, 2021."""

from typing import ClassVar

from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.backbones.base import Backbone, Output
from hetaug_pl.backbones.layers import Inputs, SemanticAttention
from hetaug_pl.backbones.regularization import has_self_path
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema, metapath_neighborhood
from hetaug_pl.graph.parts import get_seed_count
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.ops.tensors import Subset, promote_to_float32
from hetaug_pl.utils.errors import check_fraction


class HPN(Backbone):
    """Propagation with restart along each metapath, followed by semantic attention over the metapaths.

    x_i is the projected feature vector of node i, and j ranges over its neighbors along metapath p.
    Starting from z_ip = ReLU(x_i), the first line is applied `layers` times:

        z_ip = (1 - restart) mean_j z_jp + restart ReLU(x_i)
        beta_p = softmax_p(mean_i q^T tanh(W z_ip + b))
        h_i = sum_p beta_p z_ip

    With adaptive defaults, a graph with many training nodes gets ReLU(x_i) as an additional z_ip.

    Args:
        hidden: Number of hidden channels.
        layers: Number of propagation steps.
        dropout: Dropout rate on the input features and the embeddings. The default adapts to the graph.
        restart: Weight of a node's input features in each step, in [0, 1].
    """

    replayable = prunes_nodes = reads_metapaths = True
    search_space: ClassVar[SearchSpace] = {"layers": Range(1, 4), "restart": Range(0.05, 0.7)}

    def __init__(
        self, hidden: int = 256, layers: int = 2, dropout: float = 0.5, restart: float = 0.3
    ) -> None:
        super().__init__(hidden, layers, dropout)
        check_fraction(restart=restart)
        self.restart = restart

    def create(self, schema: Schema) -> None:
        schema.check_has_metapaths(self)
        self.inputs = Inputs(schema, [schema.target], self.hidden)
        self.fusion = SemanticAttention(self.hidden)
        self.classifier = schema.task.make_head(self.hidden)

    def compute(self, graph: HeteroData, index: Tensor | None = None) -> Output:
        x = promote_to_float32(self.inputs(graph, self.drop)[self.schema.target].relu())
        embeddings = [x] if has_self_path(self.schema) else []
        restart_x = self.restart * x
        for path in self.schema.metapaths.values():
            neighborhood, z = metapath_neighborhood(graph, path), x
            # The synthetic graphs of an evaluation view are empty, and then share one result.
            has_edges = len(neighborhood.sets.rows) > 0
            for _ in range(self.depth):
                z = neighborhood.mean(z, 1 - self.restart).add_(restart_x) if has_edges else restart_x
            embeddings.append(z)
        h = self.fusion(embeddings, get_seed_count(graph, self.schema.target), index)
        subset = None if index is None else Subset(index, len(x))
        return Output(self.classifier(dropout(h, self.drop, subset)), h)
