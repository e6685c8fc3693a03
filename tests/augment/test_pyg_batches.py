"""Tests of augmenters on the directional mini-batches that PyG's loaders produce."""

import copy

import numpy as np
import pytest
import torch
from helpers import AUGMENTERS, make_fast_augmenter, make_small_graph
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput

from hetaug_pl import GAUG, HES, NASA, DropEdge, MHAug, NodeAug, Schema
from hetaug_pl.data.neighbor_sampler import NeighborSampler
from hetaug_pl.graph.receptive_field import ReceptiveField

BY, REVERSE_BY = ("paper", "by", "author"), ("author", "rev_by", "paper")
SEED_COUNT = 5


class DirectionalSampler(BaseSampler):
    """Sample all nodes, with the seed nodes first, and an independent subset of each relation's edges."""

    def __init__(self, graph):
        self.graph = graph

    def sample_from_edges(self, index, neg_sampling=None):
        raise NotImplementedError("DirectionalSampler samples from nodes only")

    def sample_from_nodes(self, index, **options):
        nodes = {name: torch.arange(store.num_nodes) for name, store in self.graph.node_items()}
        nodes["paper"] = torch.cat([index.node, nodes["paper"][~torch.isin(nodes["paper"], index.node)]])
        edge_ids, rows, columns = {}, {}, {}
        for relation, store in self.graph.edge_items():
            edge_ids[relation] = torch.randperm(store.num_edges)[: 10 if "rev_" in relation[1] else 50]
            source, destination = store.edge_index[:, edge_ids[relation]]
            rows[relation] = nodes[relation[0]].argsort()[source]
            columns[relation] = nodes[relation[2]].argsort()[destination]
        return HeteroSamplerOutput(nodes, rows, columns, edge_ids, metadata=(index.input_id, index.time))


def make_batch(augmenter):
    graph = make_small_graph()
    augmenter.prepare(graph)
    seeds = "paper", graph["paper"].train_mask
    loader = NodeLoader(graph, DirectionalSampler(graph), input_nodes=seeds, batch_size=SEED_COUNT)
    return next(iter(loader))


EDGE_AUGMENTER_FACTORIES = {
    "DropEdge": DropEdge,
    "NodeAug": NodeAug,
    "NASA": NASA,
    "GAUG-M": lambda: make_fast_augmenter(GAUG),
    "GAUG-O": lambda: make_fast_augmenter(GAUG, variant="O"),
    "MHAug": lambda: MHAug(step_size=0.3),
}


@pytest.mark.parametrize("name", EDGE_AUGMENTER_FACTORIES)
def test_each_direction_keeps_its_own_edges_and_attributes(name):
    batch = make_batch(augmenter := EDGE_AUGMENTER_FACTORIES[name]())
    for store in batch.edge_stores:
        store.time = torch.arange(1, store.num_edges + 1)
        store.edge_label, store.edge_label_index = torch.rand(store.num_edges), store.edge_index.clone()

    view = augmenter(batch)

    assert view.validate()
    assert view[REVERSE_BY].num_edges < 25 < view[BY].num_edges or name == "MHAug"
    for relation, input_store in batch.edge_items():
        view_store = view[relation]
        keep_mask = view_store.e_id >= 0
        assert torch.equal(
            view_store.edge_index[:, keep_mask], input_store.edge_index[:, view_store.time[keep_mask] - 1]
        )
        assert torch.equal(view_store.e_id[keep_mask], input_store.e_id[view_store.time[keep_mask] - 1])
        assert view_store.edge_label is input_store.edge_label
        assert view_store.edge_label_index is input_store.edge_label_index


@pytest.mark.parametrize(("augmenter", "divisor"), [(DropEdge(0.5), 2), (HES(real_weight=0), 1)])
def test_edge_removal_covers_both_directions(augmenter, divisor):
    view = augmenter(batch := make_batch(augmenter))
    for relation, store in batch.edge_items():
        assert view[relation].num_edges == store.num_edges - store.num_edges // divisor


def test_gaug_adds_its_edges_in_both_directions():
    batch = make_batch(augmenter := make_fast_augmenter(GAUG, relations=["by"], remove=0))
    view, added_edges = augmenter(batch), augmenter.predictors[0].added
    for relation, expected in ((BY, added_edges), (REVERSE_BY, added_edges.flip(0))):
        source, destination = view[relation].edge_index[:, batch[relation].num_edges :]
        actual = torch.stack([batch[relation[0]].n_id[source], batch[relation[2]].n_id[destination]])
        assert sorted(actual.T.tolist()) == sorted(expected.T.tolist())


@pytest.mark.parametrize("augmenter_class", AUGMENTERS)
def test_loss_depends_on_the_seed_logits_only(augmenter_class):
    batch = make_batch(augmenter := make_fast_augmenter(augmenter_class))
    logits, replica = torch.randn(60, 3, requires_grad=True), copy.deepcopy(augmenter)

    loss = augmenter.objective(batch, lambda view: logits, 100)
    loss.backward()

    assert logits.grad.any(1).tolist() == [True] * SEED_COUNT + [False] * (60 - SEED_COUNT)
    torch.testing.assert_close(replica.objective(batch, lambda view: logits[:SEED_COUNT], 100), loss)


def test_list_and_array_attributes_stay_aligned_with_edges():
    graph = make_small_graph()
    for store in graph.edge_stores:
        store.names = [f"{source}>{destination}" for source, destination in store.edge_index.T.tolist()]
        store.sources = store.edge_index[0].numpy()
    batch = NeighborSampler(graph, ReceptiveField(Schema.from_data(graph), 2), [3])(torch.tensor([4, 9]))
    for name, nodes in graph.node_items():
        nodes.n_id = torch.arange(graph[name].num_nodes)

    for view in (batch, DropEdge()(graph)):
        for relation, store in view.edge_items():
            source, destination = (view[relation[2 * i]].n_id[store.edge_index[i]].tolist() for i in (0, 1))
            assert store.names == [f"{s}>{d}" for s, d in zip(source, destination, strict=True)]
            assert np.array_equal(store.sources, source)
