"""Computing some target nodes gives the same logits and gradients as computing all of them."""

import pytest
import torch
from helpers import BACKBONES, make_small_graph
from torch.nn.functional import cross_entropy

from hetaug_pl import (
    GAT,
    GCN,
    HAN,
    HGT,
    MAGNN,
    Augmenter,
    CompGCN,
    Compose,
    Consistency,
    DropEdge,
    Schema,
    SimpleHGN,
)
from hetaug_pl.data.neighbor_sampler import NeighborSampler
from hetaug_pl.graph.blocks import make_merged_blocks

VARIANTS = [
    *((backbone, {}) for backbone in BACKBONES),
    *((backbone, {"layers": 1}) for backbone in (HGT, SimpleHGN, CompGCN, GAT)),
    *((backbone, {"layers": 2}) for backbone in (HAN, MAGNN)),
    *((backbone, {"layers": 4}) for backbone in (HGT, SimpleHGN, CompGCN)),
]


def make_graph(edges):
    graph = make_small_graph(weighted=edges == "weighted").apply(torch.Tensor.double, "x", "edge_weight")
    for relation, store in graph.edge_items():
        if edges == "none" or (edges == "one_empty" and relation[1] in ("by", "rev_by")):
            store.edge_index = store.edge_index[:, :0]
        if "edge_weight" in store:
            store.edge_weight.requires_grad_()
    return graph


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("edges", ["unweighted", "weighted", "one_empty", "none"])
@pytest.mark.parametrize(("backbone", "init_args"), VARIANTS)
def test_selected_outputs_and_gradients_equal_the_full_pass(backbone, init_args, edges, is_training):
    model = backbone(hidden=16, **init_args).build(Schema.from_data(make_small_graph())).double()
    graph, index = make_graph(edges), torch.tensor([3, 17, 59])
    inputs = [
        *model.train(is_training).parameters(),
        *graph.collect("edge_weight", allow_empty=True).values(),
    ]

    torch.manual_seed(1)
    actual = model.compute_with_priors(graph, index)
    torch.manual_seed(1)
    expected = [rows[index] for rows in model.compute_with_priors(graph)]

    torch.testing.assert_close(list(actual), expected)
    grad_output = torch.randn_like(actual.logits)
    gradients = [
        torch.autograd.grad(y[0], inputs, grad_output, materialize_grads=True) for y in (actual, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_blocks_hold_only_the_receptive_field():
    graph = make_small_graph()
    first_block, last_block = make_merged_blocks(graph, Schema.from_data(graph), 2, torch.tensor([3]))

    in_degree = sum(
        int((store.edge_index[1] == 3).sum()) for r, store in graph.edge_items() if r[2] == "paper"
    )
    assert len(last_block.adjacency.rows) == in_degree + 1
    assert first_block.adjacency.shape[0] == last_block.adjacency.shape[1] < graph.num_nodes / 2


def test_subclass_receives_all_nodes():
    class CenteredHGT(HGT):
        def compute(self, graph):
            output = super().compute(graph)
            return output._replace(logits=output.logits - output.logits.mean(0))

    graph, index = make_small_graph(), torch.tensor([3, 17])
    model = CenteredHGT(hidden=16).build(Schema.from_data(graph)).eval()

    torch.testing.assert_close(model.compute_selected_logits(graph, index), model(graph)[index])


@pytest.mark.parametrize(
    ("augmenter", "is_pruned"),
    [(Augmenter(), True), (Compose([DropEdge()]), True), (Compose([DropEdge(), Consistency()]), False)],
)
def test_step_is_pruned_unless_a_penalty_reads_all_nodes(demo, augmenter, is_pruned):
    model, row_counts = HGT(hidden=16).build(augmenter.prepare(demo.graph)), set()
    model.register_forward_hook(lambda module, inputs, logits: row_counts.add(len(logits)))

    loss = augmenter.objective(demo.graph, model, 0)

    nodes = demo.graph["paper"]
    assert row_counts == {int(nodes.train_mask.sum()) if is_pruned else nodes.num_nodes}
    torch.testing.assert_close(loss, augmenter.objective(demo.graph, lambda view: model(view), 0))


@pytest.mark.parametrize("backbone", [HGT, GCN])
def test_consistency_loss_of_a_mini_batch_covers_a_sample(demo, backbone):
    augmenter, graph = Consistency(warmup=0, batch_nodes=10), demo.graph
    model = backbone(hidden=16).build(augmenter.prepare(graph)).eval()
    batch = NeighborSampler(graph, model.receptive_field)(graph["paper"].train_mask.nonzero()[:8, 0])
    logits, index = model(batch), torch.arange(0, 20, 2)
    assert len(augmenter.select_penalty_nodes(batch)) == 10 < len(logits)
    assert augmenter.select_penalty_nodes(graph) is None
    augmenter.select_penalty_nodes = lambda _: index

    penalty = demo.task.compute_consistency_loss([logits[index]] * 2, 0.5, True)
    expected = cross_entropy(logits[:8], batch["paper"].y[:8]) + penalty
    torch.testing.assert_close(augmenter.objective(batch, model, 0), expected)


def test_compose_never_gives_a_penalty_the_selection_of_another(demo):
    first, second = Consistency(), Consistency()
    first.select_penalty_nodes = lambda _: torch.tensor([1])
    second.select_penalty_nodes = lambda _: torch.tensor([2, 3])

    assert Compose([DropEdge(), first]).select_penalty_nodes(demo.graph).tolist() == [1]
    assert Compose([first, second]).select_penalty_nodes(demo.graph) is None
