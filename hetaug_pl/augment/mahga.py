"""The MAHGA augmenter, which combines generated features with synthetic metapath graphs."""

import copy
from typing import Any, ClassVar

from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.augment.metapath import GraphonAugmenter
from hetaug_pl.augment.rcvae import RCVAE
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import Schema
from hetaug_pl.utils.errors import check_at_least


class MAHGA(GraphonAugmenter):
    """Append generated neighbor features, and add synthetic graphs sampled from the metapaths' graphons.

    It combines `RCVAE`, `IntraMetapath` and `InterMetapath`, and estimates each graphon `W_p` only once.
    With `b_p(v)` the block of target node `v` in `W_p`, each training view has:

        features:  x'_v = concat(x_v, generated neighbor features of v)
        intra:     P(u -> v) = W_p[b_p(v), b_p(u)], for each metapath p
        inter:     P(u -> v) = lambda * W_p[b_p(v), b_p(u)] + (1 - lambda) * W_q[b_q(v), b_q(u)],
                   for random metapaths p and q, and lambda ~ Uniform(0, 1)

    The probabilities are scaled as in docs/mahga.md. The loss is that of `Consistency`.

    Reference: Multi-Aspect Heterogeneous Graph Augmentation, 2023.

    Args:
        rcvae: The generator of neighbor features. Defaults to `RCVAE()`.
        intra: Number of synthetic graphs per metapath.
        inter: Number of synthetic graphs that mix two metapaths.
        **options: `estimator`, `metapaths`, `align`, `positions`, `edges_per_node`,
            `evaluate_on_synthetic` and `weigh_metapaths`, as in `GraphonAugmenter`; `consistency`,
            `temperature`, `balanced`, `warmup`, `steady_norms`
            and `batch_nodes`, as in `Consistency`.
    """

    replayable = True
    search_space: ClassVar[SearchSpace] = {"intra": Range(0, 2), "inter": Range(0, 2)}

    def __init__(self, rcvae: RCVAE | None = None, intra: int = 1, inter: int = 1, **options: Any) -> None:
        super().__init__(**options)
        check_at_least(0, intra=intra, inter=inter)
        self.rcvae, self.intra, self.inter = rcvae or RCVAE(), intra, inter
        self.replayable &= self.rcvae.replayable
        self.settings["rcvae"] = self.rcvae

    def extend(self, schema: Schema) -> Schema:
        return super().extend(self.rcvae.extend(schema))

    def create(self, schema: Schema) -> None:
        self.rcvae.seed = self.seed
        self.rcvae.build(schema)
        super().create(schema)

    def learn(self, graph: HeteroData) -> None:
        self.rcvae.learn(copy.copy(graph))
        super().learn(graph)

    def draw(self, graph: HeteroData) -> HeteroData:
        return super().draw(self.rcvae.draw(graph))

    def fix(self, graph: HeteroData) -> HeteroData:
        return super().fix(self.rcvae.fix(graph))

    def ground(self, graph: HeteroData) -> HeteroData:
        return super().ground(self.rcvae.ground(graph))

    def diagnostics(self) -> dict[str, Tensor]:
        return self.rcvae.diagnostics() | super().diagnostics()
