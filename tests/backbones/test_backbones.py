"""Tests that every backbone must pass, including the comparison with its dense reference implementation."""

import copy
from dataclasses import replace

import dense_backbones
import pytest
import torch
from helpers import BACKBONES, make_random_edges, make_small_graph
from torch_geometric.data import HeteroData

from hetaug_pl import GAT, GCN, HAN, HGT, MAGNN, CompGCN, InputError, Schema, SimpleHGN
from hetaug_pl.graph.statistics import GraphStatistics

parametrize_backbones = pytest.mark.parametrize("backbone", BACKBONES)
WRITES, TAGS, CITES = ("author", "rev_by", "paper"), ("tag", "rev_has", "author"), ("paper", "cites", "paper")
VARIANTS = [
    *((backbone, {}) for backbone in BACKBONES),
    (HAN, {"layers": 2}),
    (MAGNN, {"layers": 2}),
    (HGT, {"layers": 3}),
    (SimpleHGN, {"layers": 4}),
    (CompGCN, {"layers": 3, "composition": "multiply"}),
    (CompGCN, {"composition": "correlate"}),
    (GCN, {"layers": 1}),
    (GAT, {"layers": 3}),
]


def build_backbone(backbone, graph, **init_args):
    return backbone(hidden=16, **init_args).build(Schema.from_data(graph))


@pytest.mark.usefixtures("device_code_paths")
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("backbone", "init_args"), VARIANTS)
def test_outputs_and_gradients_equal_the_dense_equations(backbone, init_args, is_weighted):
    graph = make_small_graph(is_weighted, paper_count=24 if backbone is MAGNN else 60)
    graph = graph.apply(torch.Tensor.double, "x", "edge_weight")
    instance_limit = {"instances": 10**6} if backbone is MAGNN else {}
    assert_equals_dense_equations(build_backbone(backbone, graph, **init_args, **instance_limit), graph)


@parametrize_backbones
@pytest.mark.parametrize(
    ("id_paths", "has_features"),
    [(None, True), ([(WRITES,), (WRITES, TAGS)], True), ([(WRITES,), (CITES,)], False)],
)
def test_fixed_and_adapted_backbones_equal_the_dense_equations(backbone, id_paths, has_features):
    graph = make_small_graph(weighted=True, paper_count=24).apply(torch.Tensor.double, "x", "edge_weight")
    if not has_features:
        graph["paper"].num_nodes, graph["venue"].num_nodes = 24, 2
        del graph["paper"].x, graph["venue"].x
    statistics = id_paths and GraphStatistics(
        train_count=1000,
        column_count=45,
        class_priors=[0.7, 0.2, 0.1],
        dense_columns={},
        id_paths=id_paths,
        id_edge_fraction=1,
    )
    model = backbone(hidden=16, **({"instances": 10**6} if backbone is MAGNN else {}))

    assert_equals_dense_equations(model.build(replace(Schema.from_data(graph), statistics=statistics)), graph)


def assert_equals_dense_equations(model, graph):
    model = model.double().eval()
    with torch.no_grad():
        # Biases are initialized to 0 and priors to 1, which would mask errors.
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    compute_expected_logits = getattr(dense_backbones, f"compute_{type(model).__name__.lower()}_logits")

    actual = model(graph)
    expected = compute_expected_logits(model, graph) + dense_backbones.compute_prior_logits(model)

    torch.testing.assert_close(actual, expected)
    grad_output = torch.randn_like(actual)
    gradients = [
        torch.autograd.grad(logits, list(model.parameters()), grad_output, materialize_grads=True)
        for logits in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-6)


def clear_one_relation(graph):
    for relation in (("paper", "by", "author"), ("author", "rev_by", "paper")):
        graph[relation].edge_index = torch.zeros(2, 0, dtype=torch.long)


def clear_all_relations(graph):
    for edges in graph.edge_stores:
        edges.edge_index = torch.zeros(2, 0, dtype=torch.long)


def clear_node_types(graph):
    clear_all_relations(graph)
    graph["author"].num_nodes = 0
    graph["venue"].x = torch.zeros(0, 5)


def make_types_source_only(graph):
    del graph["paper", "in", "venue"], graph["author", "has", "tag"], graph.metapaths


def remove_features(graph):
    graph["paper"].num_nodes, graph["venue"].num_nodes = 60, 2
    del graph["paper"].x, graph["venue"].x


def set_zero_weights(graph):
    for edges in graph.edge_stores:
        edges.edge_weight = torch.zeros(edges.num_edges)


def scale_up_features(graph):
    graph["paper"].x = graph["paper"].x * 1e4


@parametrize_backbones
@pytest.mark.parametrize(
    "modify_graph",
    [
        clear_one_relation,
        clear_all_relations,
        clear_node_types,
        make_types_source_only,
        remove_features,
        set_zero_weights,
        scale_up_features,
    ],
)
@pytest.mark.usefixtures("device_code_paths")
def test_logits_and_gradients_are_finite_on_degenerate_graphs(backbone, modify_graph):
    modify_graph(graph := make_small_graph())
    model = build_backbone(backbone, graph, layers=2)

    logits = model(graph)
    logits.square().sum().backward()

    assert logits.shape == (60, 3)
    assert logits.isfinite().all()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@parametrize_backbones
def test_a_zero_weight_equals_removing_the_edge(backbone):
    graph = make_small_graph()
    model = build_backbone(backbone, graph).eval()
    masked_graph, pruned_graph = copy.copy(graph), copy.copy(graph)
    for relation in graph.edge_types:
        keep_mask = torch.rand(graph[relation].num_edges) < 0.7
        masked_graph[relation].edge_weight = keep_mask.float()
        pruned_graph[relation].edge_index = graph[relation].edge_index[:, keep_mask]

    torch.testing.assert_close(model(masked_graph), model(pruned_graph), rtol=1e-4, atol=1e-5)
    assert not torch.allclose(model(graph), model(pruned_graph))


@parametrize_backbones
def test_edge_weight_gradients_pass_gradcheck(backbone):
    graph = make_small_graph().apply(torch.Tensor.double, "x")
    model = build_backbone(backbone, graph, layers=2).double().eval()
    if backbone is SimpleHGN:
        assert len(model.layers) == 1  # later layers reuse attention without its gradient, by design

    def compute_loss(weight):
        graph["paper", "by", "author"].edge_weight = graph["author", "rev_by", "paper"].edge_weight = weight
        return model(graph).square()[:, 0].sum()

    weight = (0.5 + torch.rand(70, dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(compute_loss, weight, fast_mode=True)
    assert torch.autograd.grad(compute_loss(weight), weight)[0].any()


@parametrize_backbones
def test_logits_are_invariant_to_the_order_of_types_and_relations(backbone):
    graph = make_small_graph()
    model = build_backbone(backbone, graph).eval()
    reordered_graph = HeteroData()
    for key, store in reversed([*graph.edge_items(), *graph.node_items()]):
        reordered_graph[key].update(store)

    assert torch.equal(model(graph), model(reordered_graph))


@parametrize_backbones
def test_unbuilt_backbone_loads_a_state_dict_without_the_graph(backbone):
    graph = make_small_graph()
    model, loaded_model = build_backbone(backbone, graph).eval(), backbone(hidden=16).eval()

    loaded_model.load_state_dict(model.state_dict())

    assert torch.equal(loaded_model(graph), model(graph))
    assert loaded_model.compute(graph).embeddings.shape == (60, 16)


@parametrize_backbones
def test_backbone_trains_after_inference_mode_and_under_autocast(backbone):
    graph = make_small_graph()
    with torch.inference_mode():
        model = build_backbone(backbone, graph)
        model.eval()(graph)

    with torch.autocast("cpu", torch.bfloat16):
        loss = model.train()(graph).float().square().sum()
    loss.backward()

    assert loss.isfinite()
    assert any(p.grad is not None and p.grad.any() for p in model.inputs.parameters())


@parametrize_backbones
def test_backbone_accepts_type_names_that_torch_reserves(backbone):
    graph = HeteroData()
    graph["type"].x, graph["type"].y = torch.randn(9, 4), torch.arange(9) % 2
    graph["a.b"].num_nodes = 3
    graph["type", "train", "a.b"].edge_index = edge_index = make_random_edges(9, 3, 12)
    graph["a.b", "items", "type"].edge_index = edge_index.flip(0)

    assert build_backbone(backbone, graph)(graph).shape == (9, 2)


def test_invalid_sizes_raise_input_error():
    with pytest.raises(InputError, match="multiple of heads=8; got 30"):
        HAN(hidden=30, heads=8)
    with pytest.raises(InputError, match="must be even"):
        MAGNN(hidden=12, heads=4)
    with pytest.raises(InputError, match=r"dropout must lie in \[0, 1\]"):
        GCN(dropout=1.5)
