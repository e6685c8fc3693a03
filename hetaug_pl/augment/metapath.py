"""MAHGA's metapath-level augmenters, which sample synthetic graphs from the metapaths' graphons."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad
from torch.nn.utils.rnn import pad_sequence
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import NodeStorage

from hetaug_pl.augment.base import Step
from hetaug_pl.augment.consistency import Consistency
from hetaug_pl.core.search_space import Range, SearchSpace
from hetaug_pl.graph import EdgeType, Neighborhood, Schema, metapath_neighborhood
from hetaug_pl.graph.features import compute_feature_codes, get_or_impute_features
from hetaug_pl.graph.homophily import compute_homophily
from hetaug_pl.graph.padding import set_edges
from hetaug_pl.graph.parts import get_training_node_ids, rows_for
from hetaug_pl.graph.schema import SYNTHETIC_PREFIX
from hetaug_pl.graphon import GWB, Estimator, GraphSampler
from hetaug_pl.graphon.large_graphs import estimate_blocks
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.utils.errors import check_at_least, check_choice, check_positive

#: Number of principal components of the features by which nodes are grouped into blocks.
ALIGNMENT_CHANNELS = 32
#: Weight of a node's own features in the alignment, which distinguishes nodes with the same neighbors.
SELF_FEATURE_WEIGHT = 0.25
#: Minimum lift, |homophily - random homophily| / (1 - random homophily), at which no edges are dropped.
MIN_HOMOPHILY_LIFT = 0.1
#: Strength of the prior that a metapath has this lift, as a pseudo-count of adjacent training node pairs.
PRIOR_PAIR_COUNT = 200


class GraphonAugmenter(Consistency):
    """Add synthetic graphs over the target nodes, each as a relation and as a one-hop metapath.

    For each metapath `p`, `estimator` fits a graphon `W_p`, and each target node `v` is assigned a block
    `b_p(v)`. Each step samples the edges of the relations `synthetic_<n>` independently:

        P_p(u -> v) = k_p * min(edges_per_node / d_p(v), 1) * W_p[b_p(v), b_p(u)], at most 0.999
        d_p(v)      = sum_u W_p[b_p(v), b_p(u)]

    The keep ratio `k_p` is 1 without `weigh_metapaths`. Otherwise, with `h` the metapath's homophily over
    its `n` adjacent pairs of training nodes, and `h0` the homophily of random pairs:

        lift = |h - h0| / (1 - h0)
        k_p  = min((n * lift / 0.1 + 200) / (n + 200), 1) ^ 2

    The loss is that of `Consistency`. With `evaluate_on_synthetic`, only the training view is supervised.

    Args:
        estimator: The graphon estimator. Defaults to `GWB()`.
        metapaths: Names of the metapaths to use. Defaults to all metapaths.
        align: What initializes the blocks: features smoothed along the metapath, or node degrees.
        positions: Whether a node's block comes from the estimator's coupling, or from a uniformly random
            position as in the paper.
        edges_per_node: Maximum expected in-degree in each synthetic graph. `None` sets no limit.
        evaluate_on_synthetic: Whether evaluation uses a fixed sample of the graphs instead of empty graphs.
        weigh_metapaths: Whether to sample fewer edges for metapaths that are uninformative about the
            training labels.
        **options: `consistency`, `temperature`, `balanced`, `warmup`, `steady_norms`
            and `batch_nodes`, as in `Consistency`.
    """

    #: Number of graphs per metapath (`intra`), and of graphs that mix two metapaths (`inter`).
    intra = inter = 0
    search_space: ClassVar[SearchSpace] = {"edges_per_node": Range(0.5, 8.0, log=True)}

    def __init__(
        self,
        estimator: Estimator | None = None,
        metapaths: list[str] | None = None,
        align: Literal["features", "degrees"] = "features",
        positions: Literal["coupling", "random"] = "coupling",
        edges_per_node: float | None = 2,
        evaluate_on_synthetic: bool = False,
        weigh_metapaths: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_choice("align", align, ("features", "degrees"))
        check_choice("positions", positions, ("coupling", "random"))
        check_positive(edges_per_node=edges_per_node)
        self.estimator, self.metapaths = estimator or GWB(), metapaths
        self.align, self.positions, self.edges_per_node = align, positions, edges_per_node
        self.evaluate_on_synthetic, self.weigh_metapaths = evaluate_on_synthetic, weigh_metapaths
        self.replayable &= positions == "coupling" and not evaluate_on_synthetic

    def extend(self, schema: Schema) -> Schema:
        return schema.with_target_graphs(self._get_graph_names(schema))

    def create(self, schema: Schema) -> None:
        self._select_metapaths(schema)  # reject unknown names before the slow estimation
        # The buffer names are state_dict keys.
        #: `[num_metapaths, num_blocks, num_blocks]`, zero-padded to the maximum block count.
        self.graphons: Tensor = nn.Buffer(torch.zeros(0, 0, 0))
        #: The block boundaries in [0, 1], `[num_metapaths, num_blocks - 1]`.
        self.borders: Tensor = nn.Buffer(torch.zeros(0, 0))
        #: The block index of each target node, `[num_metapaths, num_nodes]`.
        self.blocks: Tensor = nn.Buffer(torch.zeros(0, 0, dtype=torch.long))
        #: The edge keep ratios, `[num_metapaths]`.
        self.trust: Tensor = nn.Buffer(torch.zeros(0))
        self.empty_edge_index = nn.Buffer(torch.zeros(2, 0, dtype=torch.long), persistent=False)

    def learn(self, graph: HeteroData) -> None:
        x = get_or_impute_features(graph, self.schema, self.schema.target)
        x = compute_feature_codes(x, ALIGNMENT_CHANNELS)
        graphons, boundaries, blocks, keep_ratios = [], [], [], []
        for name in self._select_metapaths(self.schema):
            neighborhood, features = metapath_neighborhood(graph, self.schema.metapaths[name]), None
            if self.align == "features":
                features = normalize(SELF_FEATURE_WEIGHT * x + neighborhood.mean(x))
            estimate = estimate_blocks(self.estimator, neighborhood, features)
            graphons.append(estimate.values.float())
            boundaries.append(estimate.widths.cumsum(0)[:-1].float())
            blocks.append(estimate.block_index)
            keep_ratios.append(self._compute_edge_keep_ratio(neighborhood, graph[self.schema.target]))
        block_count = max(map(len, graphons))
        self.graphons = torch.stack([pad(values, (0, block_count - len(values)) * 2) for values in graphons])
        self.borders = pad_sequence(boundaries, batch_first=True, padding_value=1)
        self.blocks, self.trust = torch.stack(blocks), x.new_tensor(keep_ratios)

    def _compute_edge_keep_ratio(self, neighborhood: Neighborhood, nodes: NodeStorage) -> float:
        """Return the fraction of a metapath's synthetic edges to keep.

        Heterophily is as informative as homophily. With few labeled pairs, the prior keeps it near 1.
        """
        if not self.weigh_metapaths or "y" not in nodes or "train_mask" not in nodes:
            return 1
        if nodes.y.is_floating_point():  # a custom task, whose labels need not be classes
            return 1
        mask, class_count = nodes.train_mask.bool(), self.schema.classes
        homophily, random_homophily, pair_count = compute_homophily(neighborhood, nodes.y, mask, class_count)
        lift = abs(homophily - random_homophily) / max(1 - random_homophily, 1e-9)
        ratio = (pair_count * lift / MIN_HOMOPHILY_LIFT + PRIOR_PAIR_COUNT) / (pair_count + PRIOR_PAIR_COUNT)
        return min(ratio, 1) ** 2

    def draw(self, graph: HeteroData) -> HeteroData:
        metapath_ids = torch.arange(len(self.blocks), device=self.blocks.device)
        get_sampler: Callable[[], GraphSampler] = partial(self._get_sampler, graph)
        if self.positions == "coupling":  # random positions are resampled for each synthetic graph
            get_sampler = cache(get_sampler)
        graphs = [get_sampler().sample(index) for index in metapath_ids.split(1) for _ in range(self.intra)]
        for _ in range(self.inter):
            # If there is only one metapath, it is mixed with itself.
            order = torch.rand(len(metapath_ids), device=metapath_ids.device).argsort()
            index_pair = torch.cat([order[:1], order[-1:]])
            graphs.append(get_sampler().mix(index_pair, torch.rand((), device=metapath_ids.device)))
        for edge_type, padded_edges in zip(self._get_edge_types(), graphs, strict=True):
            set_edges(graph, edge_type, padded_edges)
        return graph

    def fix(self, graph: HeteroData) -> HeteroData:
        if not self.evaluate_on_synthetic:
            for edge_type in self._get_edge_types():
                graph[edge_type].edge_index = self.empty_edge_index
        elif not set(self._get_edge_types()) <= set(graph.edge_types):  # `ground` adds them to mini-batches
            return GraphonAugmenter.draw(self, graph)
        return graph

    def ground(self, graph: HeteroData) -> HeteroData:
        return GraphonAugmenter.draw(self, graph) if self.evaluate_on_synthetic else graph

    def supervised_views(self, step: Step) -> list[HeteroData]:
        # If evaluation has no synthetic edges, the model must also be trained without them.
        return [step.view] if self.evaluate_on_synthetic else super().supervised_views(step)

    def diagnostics(self) -> dict[str, Tensor]:
        names = self._select_metapaths(self.schema)
        return {f"graphon_{name}": values for name, values in zip(names, self.graphons, strict=True)}

    def _get_sampler(self, graph: HeteroData) -> GraphSampler:
        target = self.schema.target
        if self.positions == "random":
            positions = self.borders.new_empty(graph[target].num_nodes).uniform_()
            blocks = torch.searchsorted(self.borders, positions.repeat(len(self.borders), 1), right=True)
        elif get_training_node_ids(graph, target) is None:
            return _get_cached_sampler(self.graphons, self.blocks, self.edges_per_node, self.trust)
        else:
            blocks = rows_for(graph, target, self.blocks.T, f"{self.name} stores a block").T.contiguous()
        # A mini-batch has fewer source nodes, so scale the probabilities to preserve the expected in-degree.
        values = self.graphons * (self.blocks.shape[1] / blocks.shape[1])
        return GraphSampler(values, blocks, self.edges_per_node, self.trust)

    def _get_edge_types(self) -> list[EdgeType]:
        return [(self.schema.target, name, self.schema.target) for name in self._get_graph_names(self.schema)]

    def _select_metapaths(self, schema: Schema) -> list[str]:
        return schema.select_metapaths(self.metapaths, self)

    def _get_graph_names(self, schema: Schema) -> list[str]:
        graph_count = len(self._select_metapaths(schema)) * self.intra + self.inter
        return schema.make_unused_names(SYNTHETIC_PREFIX, graph_count)


@PerTensorCache
def _get_cached_sampler(
    graphons: Tensor, blocks: Tensor, edges_per_node: float | None, keep_ratios: Tensor
) -> GraphSampler:
    return GraphSampler(graphons, blocks, edges_per_node, keep_ratios)


class IntraMetapath(GraphonAugmenter):
    """Add synthetic graphs sampled from the graphon of each metapath.

    With `W_p` the graphon of metapath `p` and `b_p(v)` the block of target node `v`, each step samples the
    edges independently:

        P(u -> v) = W_p[b_p(v), b_p(u)]

    The probabilities are scaled as in docs/mahga.md. The loss is that of `Consistency`.

    Args:
        graphs: Number of synthetic graphs per metapath.
        **options: `estimator`, `metapaths`, `align`, `positions`, `edges_per_node`,
            `evaluate_on_synthetic` and `weigh_metapaths`, as in `GraphonAugmenter`; `consistency`,
            `temperature`, `balanced`, `warmup`, `steady_norms`
            and `batch_nodes`, as in `Consistency`.
    """

    replayable = True
    search_space: ClassVar[SearchSpace] = {"graphs": Range(1, 3)}

    def __init__(self, graphs: int = 1, **options: Any) -> None:
        super().__init__(**options)
        check_at_least(1, graphs=graphs)
        self.intra = graphs


class InterMetapath(GraphonAugmenter):
    """Add synthetic graphs sampled from a mixup of the graphons of two metapaths.

    For each graph, each step samples two metapaths `p` and `q` and `lambda ~ Uniform(0, 1)`. With `W_p` the
    graphon of `p` and `b_p(v)` the block of target node `v`, it then samples the edges independently:

        P(u -> v) = lambda * W_p[b_p(v), b_p(u)] + (1 - lambda) * W_q[b_q(v), b_q(u)]

    A single metapath is mixed with itself. docs/mahga.md describes how each graphon is scaled before
    the mixup. The loss is that of `Consistency`.

    Args:
        graphs: Number of synthetic graphs.
        **options: `estimator`, `metapaths`, `align`, `positions`, `edges_per_node`,
            `evaluate_on_synthetic` and `weigh_metapaths`, as in `GraphonAugmenter`; `consistency`,
            `temperature`, `balanced`, `warmup`, `steady_norms`
            and `batch_nodes`, as in `Consistency`.
    """

    replayable = True
    search_space: ClassVar[SearchSpace] = {"graphs": Range(1, 3)}

    def __init__(self, graphs: int = 1, **options: Any) -> None:
        super().__init__(**options)
        check_at_least(1, graphs=graphs)
        self.inter = graphs
