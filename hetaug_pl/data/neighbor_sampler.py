"""Heterogeneous neighbor sampling: the k-hop neighborhood of some target nodes as a mini-batch.

Metapath neighbors are sampled one relation at a time, so the metapath graph is never materialized.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.index import index2ptr

from hetaug_pl.graph.checks import MASK_KEYS
from hetaug_pl.graph.container import create_graph
from hetaug_pl.graph.edge_attributes import select_edge_attributes
from hetaug_pl.graph.editing import are_exact_reverses, find_reverse_edge_indices
from hetaug_pl.graph.features import find_feature_relations
from hetaug_pl.graph.metapaths import Metapath
from hetaug_pl.graph.ordering import select_node_attributes, sort_nodes
from hetaug_pl.graph.receptive_field import ReceptiveField
from hetaug_pl.graph.relations import EdgeType
from hetaug_pl.ops.cache import PerTensorCache
from hetaug_pl.ops.sorting import argsort_keys, invert_permutation
from hetaug_pl.ops.systematic_sampling import find_max_cap, sample_ranks

#: The maximum number of neighbors per node and relation if `fanouts` is empty.
DEFAULT_FANOUT = 16
#: The default fan-out is reduced if a hop would sample more than this number of edges per seed node.
EDGES_PER_SEED = 48


class NeighborSampler:
    """Samples mini-batches. Each sampled edge includes its reverse, so that augmenters can edit both.

    Args:
        graph: The full graph. It is sampled with its nodes in canonical order.
        receptive_field: The paths to sample along, and the number of rounds.
        fanouts: The maximum number of neighbors per node and relation at each hop. The last value applies to
            all further hops, and -1 selects all neighbors. If it is empty, the fan-out is adaptive.
    """

    def __init__(
        self, graph: HeteroData, receptive_field: ReceptiveField, fanouts: Sequence[int] = ()
    ) -> None:
        graph, schema = sort_nodes(graph), receptive_field.schema
        self.graph, self.schema, self.fanouts = graph, schema, fanouts
        self.round_count = receptive_field.layer_count
        self.paths = [path for path in receptive_field.paths if set(path) <= set(graph.edge_types)]
        featureless_types = [name for name, channels in schema.widths.items() if not channels]
        feature_paths = [(r,) for name in featureless_types for r in find_feature_relations(schema, name)]
        input_paths = dict.fromkeys([*feature_paths, *schema.id_paths])
        #: The paths along which a node's input is aggregated.
        self.input_paths = [path for path in input_paths if set(path) <= set(graph.edge_types)]
        device = graph.edge_stores[0].edge_index.device
        #: Per node type, the index of each node in the latest batch. It is undefined for other nodes.
        self._local_index = {
            name: torch.empty(nodes.num_nodes, dtype=torch.long, device=device)
            for name, nodes in graph.node_items()
        }

    def find_node_indices(self, rows: Tensor) -> Tensor:
        """Map target nodes from the row order of the data module to the canonical order of `self.graph`.

        Args:
            rows: Indices of target nodes in the graph of the data module, `[num_nodes]`.

        Returns:
            Their sorted indices in `self.graph`, `[num_nodes]`, or `rows` itself if the two orders are equal.
        """
        input_id = self.graph[self.schema.target].get("input_id")
        return rows if input_id is None else invert_permutation(input_id)[rows].sort().values

    def __call__(self, seeds: Tensor) -> HeteroData:
        """Sample one mini-batch.

        Args:
            seeds: Distinct indices of target nodes in `self.graph`, `[batch_size]`.

        Returns:
            The sampled subgraph. The seed nodes come first, and the split masks are `False` for other nodes.
        """
        traversal, no_nodes = _Traversal(self.graph, self.fanouts, len(seeds)), seeds[:0]
        node_ids = frontier = dict.fromkeys(self.graph.node_types, no_nodes) | {self.schema.target: seeds}
        for _ in range(self.round_count):
            endpoints = traversal.sample_paths([(path, frontier[path[0][2]]) for path in self.paths])
            frontier = {t: _setdiff(_concat_unique(no_nodes, *endpoints[t]), node_ids[t]) for t in node_ids}
            node_ids = {name: torch.cat([nodes, frontier[name]]) for name, nodes in node_ids.items()}
        # The boundary nodes also need their inputs. A one-hop path is not sampled twice for the same node.
        batch_nodes, requests = self._collect_nodes(seeds, traversal), []
        for path in self.input_paths:
            expanded_nodes = traversal.dst_nodes[path[0]] if len(path) == 1 else []
            requests.append((path, _setdiff(batch_nodes[path[0][2]], torch.cat([no_nodes, *expanded_nodes]))))
        traversal.sample_paths(requests)
        return self._build_batch(seeds, traversal)

    def _collect_nodes(self, seeds: Tensor, traversal: _Traversal) -> dict[str, Tensor]:
        nodes = {t: _concat_unique(seeds[:0], *traversal.src_nodes[t]) for t in self.graph.node_types}
        return nodes | {self.schema.target: torch.cat([seeds, _setdiff(nodes[self.schema.target], seeds)])}

    def _build_batch(self, seeds: Tensor, traversal: _Traversal) -> HeteroData:
        graph, batch = self.graph, create_graph(self.graph.node_types)
        batch.stores[0].update(graph.stores[0])  # the graph-level attributes
        for name, nodes in self._collect_nodes(seeds, traversal).items():
            self._local_index[name][nodes] = torch.arange(len(nodes), device=nodes.device)
            attributes = select_node_attributes(graph, name, nodes)
            batch[name].update({"n_id": nodes} | attributes | {"num_nodes": len(nodes)})
        for relation, store in graph.edge_items():
            reverse_edges = self._find_reverse_edges(relation, traversal)
            edges = _concat_unique(seeds[:0], *traversal.edges[relation], *reverse_edges)
            endpoints = zip(relation[::2], store.edge_index, strict=True)
            rows = [self._local_index[t].index_select(0, ids.index_select(0, edges)) for t, ids in endpoints]
            batch[relation].update(select_edge_attributes(store, edges) | {"edge_index": torch.stack(rows)})
        targets = batch[self.schema.target]
        targets.input_id = targets.get("input_id", seeds)[: len(seeds)]
        targets.batch_size, targets.masks_select_seeds = len(seeds), True
        for key in MASK_KEYS:
            if key in targets:
                targets[key][len(seeds) :] = False
        return batch

    def _find_reverse_edges(self, relation: EdgeType, traversal: _Traversal) -> list[Tensor]:
        """Return the indices of the edges of `relation` whose reverse edges `traversal` has sampled."""
        graph, schema = self.graph, self.schema
        rev_type = relation if relation in schema.symmetric else schema.get_reverse_edge_type(relation)
        if rev_type is None or not traversal.edges[rev_type]:
            return []
        arguments = graph[rev_type].edge_index, graph[relation].edge_index, graph[rev_type[2]].num_nodes
        if not are_exact_reverses(*arguments):
            return []
        reverse_indices = find_reverse_edge_indices(*arguments)
        return [reverse_indices.index_select(0, edges) for edges in traversal.edges[rev_type]]


class _Traversal:
    """The sampling state of one mini-batch.

    Attributes:
        edges: Per relation, the indices of the sampled edges.
        dst_nodes: Per relation, the nodes whose incoming edges were sampled.
        src_nodes: Per node type, the sources of the sampled edges.
    """

    def __init__(self, graph: HeteroData, fanouts: Sequence[int], seed_count: int) -> None:
        self.graph, self.fanouts, self.budget, self.hop_count = graph, fanouts, seed_count * EDGES_PER_SEED, 0
        self.edges: dict[EdgeType, list[Tensor]] = defaultdict(list)
        self.dst_nodes: dict[EdgeType, list[Tensor]] = defaultdict(list)
        self.src_nodes: dict[str, list[Tensor]] = defaultdict(list)

    def sample_paths(self, requests: list[tuple[Metapath, Tensor]]) -> dict[str, list[Tensor]]:
        """Sample along all (metapath, start nodes) `requests` hop by hop. Return the end nodes per type."""
        endpoints = defaultdict(list)
        while requests:
            sources = self._sample_hop([(path[0], nodes) for path, nodes in requests])
            results, requests = zip(requests, sources, strict=True), []
            for (path, _), src in results:
                if len(path) > 1:
                    requests.append((path[1:], src))
                else:
                    endpoints[path[0][0]].append(src)
        return endpoints

    def _sample_hop(self, requests: list[tuple[EdgeType, Tensor]]) -> list[Tensor]:
        """Sample incoming edges for each (relation, destination nodes) request. Return its unique sources."""
        ranges, sources = [], []
        for relation, nodes in requests:
            offsets, order = _sort_by_dst(self.graph[relation].edge_index, self.graph[relation[2]].num_nodes)
            ranges.append((order, starts := offsets[nodes], offsets[nodes + 1] - starts))
        fanout = self._get_next_fanout(torch.cat([degrees for *_, degrees in ranges]))
        for (relation, nodes), (order, starts, degrees) in zip(requests, ranges, strict=True):
            groups, ranks = sample_ranks(degrees, fanout, torch.rand_like(degrees, dtype=torch.float64))
            edges = order[starts[groups] + ranks]
            sources.append(_concat_unique(self.graph[relation].edge_index[0, edges]))
            self.edges[relation].append(edges)
            self.dst_nodes[relation].append(nodes)
            self.src_nodes[relation[0]].append(sources[-1])
        return sources

    def _get_next_fanout(self, degrees: Tensor) -> int:
        """Increment `hop_count`, and return the fan-out of that hop for nodes with these `degrees`."""
        self.hop_count += 1
        if not self.fanouts:
            return max(find_max_cap(degrees.clamp(max=DEFAULT_FANOUT), self.budget), 1)
        fanout = self.fanouts[: self.hop_count][-1]
        return fanout if fanout > 0 else torch.iinfo(torch.long).max


@PerTensorCache
def _sort_by_dst(edge_index: Tensor, dst_count: int) -> tuple[Tensor, Tensor]:
    """Return the CSR pointers `[dst_count + 1]` and the order `[num_edges]` of the edges by destination."""
    order = argsort_keys(edge_index[1])
    return index2ptr(edge_index[1].index_select(0, order), dst_count), order


def _concat_unique(*tensors: Tensor) -> Tensor:
    values = torch.cat(tensors)
    return values.index_select(0, argsort_keys(values)).unique_consecutive()


def _setdiff(nodes: Tensor, excluded_nodes: Tensor) -> Tensor:
    return nodes[~torch.isin(nodes, excluded_nodes)]
