"""Property-based tests of every backbone and augmenter on graphs with random schemas."""

import pytest
import torch
from helpers import (
    AUGMENTERS,
    BACKBONES,
    are_tensors_equal,
    get_tensors,
    make_fast_augmenter,
    make_random_edges,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

from hetaug_pl import GraphData, NodeClassifier

FEATURE_FACTORIES = {
    "none": None,
    "binary": lambda node_count, channels: (torch.rand(node_count, channels) < 0.2).float(),
    "continuous": lambda node_count, channels: 30 * torch.randn(node_count, channels),
    "constant": torch.ones,
}


@st.composite
def generate_datamodule(draw):
    """Generate up to four node types and five relations, with empty, weighted and disconnected cases."""
    torch.manual_seed(draw(st.integers(0, 999)))
    graph, node_types = HeteroData(), "abcd"[: draw(st.integers(1, 4))]
    for name in node_types:
        graph[name].num_nodes = node_count = draw(st.integers(40, 60) if name == "a" else st.integers(1, 20))
        if make_features := FEATURE_FACTORIES[draw(st.sampled_from(list(FEATURE_FACTORIES)))]:
            graph[name].x = make_features(node_count, draw(st.sampled_from([1, 3, 40])))
    class_count, target_count = draw(st.integers(2, 4)), graph["a"].num_nodes
    graph["a"].y = torch.arange(target_count) % class_count
    if draw(st.booleans()):
        one_hot_labels = torch.eye(class_count).bool()[graph["a"].y]
        graph["a"].y = ((torch.rand(target_count, class_count) < 0.3) | one_hot_labels).long()
    type_strategy = st.sampled_from(node_types)
    pair_strategy = st.lists(st.tuples(type_strategy, type_strategy), max_size=4)
    for index, (src, dst) in enumerate([("a", draw(type_strategy)), *draw(pair_strategy)]):
        edges, edge_count = graph[src, f"r{index}", dst], draw(st.sampled_from([60, 0, 1, 200]))
        edges.edge_index = make_random_edges(graph[src].num_nodes, graph[dst].num_nodes, edge_count)
        if draw(st.booleans()):
            edges.edge_weight = torch.rand(edge_count).round(decimals=1)
    return GraphData(graph, batch_size=draw(st.sampled_from([None, 8])))


@pytest.mark.parametrize("augmenter", AUGMENTERS)
@settings(max_examples=8)
@given(data=generate_datamodule(), backbone=st.sampled_from(BACKBONES))
def test_step_is_finite_preserves_the_graph_and_state_dict_round_trips(augmenter, data, backbone):
    model = NodeClassifier(backbone(hidden=8), make_fast_augmenter(augmenter))
    original_tensors = get_tensors(data.graph.clone())
    model.build(data.schema)
    model.augmenter.prepare(data.graph)
    batch = next(iter(data.make_loader("train", model.make_sampling_spec(data))))

    view = model.augmenter.make_training_view(batch, 0)
    for relation, edge_index in view.edge_index_dict.items():
        node_counts = torch.tensor([[view[node_type].num_nodes] for node_type in relation[::2]])
        assert ((edge_index >= 0) & (edge_index < node_counts)).all()
    loss = model.augmenter.objective(batch, model.backbone, 100)
    loss.backward()

    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    assert are_tensors_equal(get_tensors(data.graph), original_tensors)
    restored_model = model.clone_unfitted()
    restored_model.load_state_dict(model.state_dict())
    logits = model.eval()(data.graph)
    assert logits.shape == (data.graph["a"].num_nodes, data.schema.classes)
    torch.testing.assert_close(restored_model.eval()(data.graph), logits)
