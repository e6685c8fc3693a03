"""Tests of the baseline augmenters against dense reference implementations."""

import math

import pytest
import torch
from helpers import (
    are_graphs_equal,
    make_fast_augmenter,
    make_small_graph,
    to_dense,
    to_dense_adjacency,
    to_dense_metapath,
)
from scipy.special import betaln
from scipy.stats import kstest, truncnorm
from torch.nn.functional import cross_entropy
from torch_geometric.data import HeteroData

from hetaug_pl import GAUG, HGT, LA, NASA, Demo, DropEdge, GraphData, InputError, MHAug, NodeAug
from hetaug_pl.augment import edge_predictor
from hetaug_pl.augment.edge_predictor import _make_gcn_adjacency
from hetaug_pl.augment.mhaug import ChainState

BY, CITES, KNOWS = ("paper", "by", "author"), ("paper", "cites", "paper"), ("author", "knows", "author")
AUTHORS = ("author", "rev_by", "paper")


def to_adjacency_mask(graph, relation):
    return to_dense_adjacency(graph, relation) > 0


def build_model(augmenter, graph):
    return HGT(hidden=16, dropout=0).build(augmenter.prepare(graph))


def compute_cross_entropy(logits, graph):
    train_mask = graph["paper"].train_mask
    return cross_entropy(logits[train_mask], graph["paper"].y[train_mask])


def compute_kl(p, q):
    return (p * (p / q).log()).sum(-1)


def sharpen_reference(p, temperature):
    powers = p.detach() ** (1 / temperature)
    return powers / powers.sum(-1, keepdim=True)


def assert_same_loss(augmenter, graph, model, step, expected):
    losses = augmenter.objective(graph, model, step), expected.float()
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.classifier.weight) for loss in losses))


@pytest.mark.parametrize(
    ("make_augmenter", "message"),
    [
        (lambda: DropEdge(rate=1.5), r"rate must lie in \[0, 1\], got 1.5"),
        (lambda: NASA(rate=-0.1), r"rate must lie in \[0, 1\]"),
        (lambda: NodeAug(strength=math.nan), r"strength must lie in \[0, 1\]"),
        (lambda: GAUG(remove=2), r"remove must lie in \[0, 1\]"),
        (lambda: MHAug(edge_change=60), r"edge_change must lie in \[0, 1\]"),
        (lambda: DropEdge(relations=["cite"]), "Unknown relation 'cite'. Did you mean cites"),
        (lambda: GAUG(relations=["wrote"]), "Unknown relation 'wrote'"),
    ],
)
def test_invalid_arguments_raise_input_error(make_augmenter, message):
    with pytest.raises(InputError, match=message):
        make_augmenter()(make_small_graph())


def test_dropedge_keeps_an_exact_subset_with_its_attributes():
    graph = make_small_graph()
    graph[BY].edge_attr = graph[BY].edge_index.T.float()
    view = DropEdge(0.3, relations=["rev_by", "cites"])(graph)

    assert (view[BY].num_edges, view[CITES].num_edges) == (49, 28)
    assert (to_dense_adjacency(view, BY) <= to_dense_adjacency(graph, BY)).all()
    assert torch.equal(view[BY].edge_attr, view[BY].edge_index.T.float())
    assert view[KNOWS].edge_index is graph[KNOWS].edge_index
    assert are_graphs_equal(DropEdge(0)(graph), graph)
    assert are_graphs_equal(DropEdge(0.9).eval()(graph), graph)
    empty_view = DropEdge(1)(graph)
    assert empty_view.num_edges == 0


def test_la_only_appends_one_feature_block():
    graph = make_small_graph()
    view = make_fast_augmenter(LA, width=None)(graph)

    assert view["paper"].x.shape == (60, 40 + 40)
    view["paper"].x = view["paper"].x[:, :40]
    assert are_graphs_equal(view, graph)


@pytest.mark.parametrize(("samples", "temperature"), [(1, 1), (3, 0.5)])
@pytest.mark.parametrize("is_balanced", [False, True])
def test_la_loss_matches_reference(samples, temperature, is_balanced):
    graph = make_small_graph()
    augmenter = make_fast_augmenter(
        LA, samples=samples, temperature=temperature, consistency=2, warmup=0, balanced=is_balanced
    )
    model, logits = build_model(augmenter, graph), []
    augmenter.objective(graph, lambda view: logits.append(model(view)) or logits[-1], 0)
    p = torch.stack(logits).softmax(2)

    target = sharpen_reference(p.mean(0), temperature)
    for _ in range(2 * is_balanced):
        target = target * p.detach().mean((0, 1)) / target.mean(0)
        target = target / target.sum(1, keepdim=True)
    consistency = ((p - target) ** 2).sum(2).mean()

    assert len({float(z.detach().sum()) for z in logits}) == samples
    assert (consistency < 1e-12) == (samples == 1)
    assert_same_loss(
        augmenter,
        graph,
        model,
        0,
        sum(compute_cross_entropy(z, graph) for z in logits) / samples + 2 * consistency,
    )


def test_nasa_replaces_neighbors_with_two_or_three_hop_nodes():
    graph = make_small_graph()
    view = NASA(rate=0.5)(graph)
    authors, citation_adjacency = to_dense_adjacency(graph, AUTHORS), to_dense_adjacency(graph, CITES)

    for relation, walk_counts in (
        (AUTHORS, authors @ authors.T @ authors),
        (CITES, citation_adjacency @ citation_adjacency),
    ):
        added_mask = to_adjacency_mask(view, relation) & ~to_adjacency_mask(graph, relation)
        assert added_mask.any()
        assert (walk_counts[added_mask] > 0).all()
        assert (to_adjacency_mask(graph, relation) & ~to_adjacency_mask(view, relation)).any()
    # A paper has one venue, so no other is three hops away.
    assert torch.equal(
        to_dense_adjacency(view, ("paper", "in", "venue")),
        to_dense_adjacency(graph, ("paper", "in", "venue")),
    )


def test_nasa_samples_both_directions_of_undirected_edge():
    nodes, graph = torch.arange(3000), HeteroData()
    graph["n"].y, graph["n"].num_nodes = nodes % 2, 3000
    ring_edges = torch.stack([nodes, nodes.roll(1)])
    graph["n", "next", "n"].edge_index = torch.cat([ring_edges, ring_edges.flip(0)], 1)

    src, dst = NASA(rate=0.3)(GraphData(graph).graph).edge_index_dict["n", "next", "n"]

    assert float(((src - dst) % 3000 == 1).sum() / 3000) == pytest.approx(0.7**2, abs=0.03)


def test_nasa_loss_matches_reference():
    graph, augmenter = make_small_graph(), NASA(consistency=2, warmup=0)
    model, view = build_model(augmenter, graph), augmenter.make_training_view(graph, 0)
    p, losses = model(view).softmax(1).double(), []
    for path in graph.metapaths.values():
        neighbor_weights = ((to_dense_metapath(view, path) + torch.eye(60)) > 0).double()
        neighbor_weights /= neighbor_weights.sum(1, keepdim=True)
        losses.append(
            (neighbor_weights * compute_kl(sharpen_reference(neighbor_weights @ p, 0.5)[:, None], p[None]))
            .sum(1)
            .mean()
        )

    assert_same_loss(
        augmenter, graph, model, 0, compute_cross_entropy(model(view), graph) + 2 * sum(losses) / len(losses)
    )
    uniform_logits = torch.tensor([1.0, 2, 3]).expand(60, 3)
    torch.testing.assert_close(
        NASA(temperature=1).objective(graph, lambda _: uniform_logits, 99),
        compute_cross_entropy(uniform_logits, graph),
    )


def test_nodeaug_edit_frequencies_match_probabilities():
    """Check paper 0, with authors of degree 1, 2 and 3; its neighbor paper 1 has two more authors."""
    graph = HeteroData()
    graph["paper"].x = torch.tensor([[4.0, 2, 0], [9, 9, 9], [9, 9, 9], [9, 9, 9]])
    graph["paper"].y, graph["author"].num_nodes = torch.tensor([0, 1, 0, 1]), 5
    graph[BY].edge_index = torch.tensor([[0, 0, 0, 1, 1, 1, 1, 2, 3], [0, 1, 2, 1, 2, 3, 4, 2, 4]])
    graph[AUTHORS].edge_index = graph[BY].edge_index.flip(0)
    augmenter = NodeAug(strength=0.4, centres=1, donors=64)
    views = [view for view in (augmenter(graph) for _ in range(2400)) if view["paper"].center_mask[0]]

    replacement_frequencies = torch.stack([view["paper"].x[0] == 9 for view in views]).float().mean(0)
    edge_frequencies = torch.stack([to_adjacency_mask(view, AUTHORS)[0] for view in views]).float().mean(0)

    # Column 0 is the maximum, so it is never replaced. The donor can be paper 0, so compare the ratio.
    assert replacement_frequencies[0] == 0
    assert float(replacement_frequencies[2] / replacement_frequencies[1]) == pytest.approx(2, abs=0.35)
    gaps = math.log(3) - torch.tensor([1.0, 2, 3]).log()
    expected = torch.cat([1 - 0.4 * gaps / gaps.mean(), torch.tensor([0, 0.4])])
    torch.testing.assert_close(edge_frequencies, expected, atol=0.06, rtol=0)
    assert (edge_frequencies[2], edge_frequencies[3]) == (1, 0)


def test_nodeaug_loss_matches_reference_including_zero_strength():
    graph, augmenter = make_small_graph(), NodeAug(centres=9, consistency=2)
    model, view = build_model(augmenter, graph), augmenter.make_training_view(graph, 0)
    center_mask = view["paper"].center_mask
    divergence = compute_kl(model(graph).softmax(1).detach(), model(view).softmax(1))[center_mask].mean()

    assert_same_loss(augmenter, graph, model, 0, compute_cross_entropy(model(graph), graph) + 2 * divergence)
    assert torch.equal(view["paper"].x[~center_mask], graph["paper"].x[~center_mask])
    assert_same_loss(NodeAug(strength=0), graph, model, 0, compute_cross_entropy(model(graph), graph))


@pytest.mark.parametrize("relation", [BY, CITES, KNOWS])
def test_gaug_m_removes_the_lowest_and_adds_the_highest_scores(relation, monkeypatch):
    monkeypatch.setattr(edge_predictor, "MAX_SCORE_BLOCK_ENTRIES", 200)
    graph, augmenter = make_small_graph(), GAUG(add=0.5, remove=0.2, steps=20, relations=[relation[1]])
    view = augmenter.eval()(graph)
    dst_z, src_z, _ = augmenter.predictors[0](graph)
    scores, input_mask, view_mask = (
        dst_z @ src_z.T,
        to_adjacency_mask(graph, relation),
        to_adjacency_mask(view, relation),
    )
    loop_mask = torch.eye(*scores.shape, dtype=torch.bool) & (relation != BY)
    edge_count = (
        int(to_dense_adjacency(graph, relation).tril().sum())
        if relation == KNOWS
        else graph[relation].num_edges
    )

    assert (view_mask & ~input_mask).sum() == (edge_count // 2) * (2 if relation == KNOWS else 1)
    assert scores[input_mask & ~view_mask].max() <= scores[input_mask & view_mask].min() + 1e-6
    assert scores[view_mask & ~input_mask].min() >= scores[~input_mask & ~view_mask & ~loop_mask].max() - 1e-6
    assert not (view_mask & ~input_mask & loop_mask).any()
    assert augmenter.train()(graph).edge_index_dict[relation] is view[relation].edge_index


@pytest.mark.parametrize("variant", ["M", "O"])
def test_edge_predictor_matches_dense_gcn_and_adds_intra_class_edges(variant):
    graph, augmenter = Demo().graph, GAUG(variant, relations=["written_by"])
    augmenter.prepare(graph)
    predictor = augmenter.predictors[0]
    matrix = torch.eye(900)
    matrix[600:, :600] = to_dense_adjacency(graph, predictor.relation).float()
    matrix = torch.maximum(matrix, matrix.T)
    matrix = matrix / matrix.sum(1).outer(matrix.sum(1)).sqrt()

    h = matrix @ torch.cat(list(predictor.inputs(graph, 0).values()))
    z = (
        (matrix @ torch.nn.functional.elu(h) @ predictor.weight)[:, :16]
        if variant == "M"
        else (matrix @ h @ predictor.weight).relu()
    )

    torch.testing.assert_close(predictor(graph)[:2], (z[600:], z[:600]), atol=1e-4, rtol=1e-4)
    papers, authors = predictor.added
    assert (graph["paper"].y[papers] == authors % 3).float().mean() > 0.6


@pytest.mark.parametrize("temperature", [0.2, 5])
def test_gaug_o_edge_frequencies_match_probabilities(temperature):
    graph, augmenter = make_small_graph(), GAUG("O", steps=10, temperature=temperature, relations=["by"])
    weights = torch.stack([augmenter(graph).edge_weight_dict[BY].detach() for _ in range(600)])
    dst_z, src_z, _ = augmenter.predictors[0](graph)
    papers, authors = augmenter(graph).edge_index_dict[BY]
    scores = (dst_z @ src_z.T)[authors, papers].detach()

    assert set(weights.unique().tolist()) == {0, 1}
    expected = 0.5 * scores / scores.max() + 0.5 * to_adjacency_mask(graph, BY)[authors, papers]
    torch.testing.assert_close(weights.mean(0), expected, atol=0.08, rtol=0)


def test_gaug_o_interpolation_controls_sampling_and_predictor_gradients():
    graph = make_small_graph()
    assert torch.equal(
        to_dense_adjacency(make_fast_augmenter(GAUG, variant="O", interpolation=0)(graph), KNOWS),
        to_dense_adjacency(graph, KNOWS),
    )

    augmenter = make_fast_augmenter(GAUG, variant="O", reconstruction=0)
    augmenter.objective(graph, build_model(augmenter, graph), 0).backward()
    assert augmenter.predictors[0].weight.grad.any()


def test_mhaug_changes_equal_fraction_of_removed_walks():
    graph, augmenter = make_small_graph(), MHAug()
    augmenter.prepare(graph)
    state = ChainState(torch.tensor([0.5, 0, 0, 0, 0, 0.3], dtype=torch.float64), seed=3)
    subgraph, keep_masks = augmenter._subsample_graph(graph, state)

    def count_walks(data):
        matrix = torch.eye(85, dtype=torch.float64)
        matrix[:60, 60:], matrix[60:, :60] = to_dense_adjacency(data, AUTHORS), to_dense_adjacency(data, BY)
        return (matrix @ matrix).sum(1)[:60]

    changes = [change for _, change in augmenter.compute_changes(graph, state)]
    torch.testing.assert_close(changes[0], (1 - count_walks(subgraph) / count_walks(graph)).float())
    assert changes[-1][0] == 1 - keep_masks["paper"][0]  # paper 0 is isolated, so it has only its self-loop
    assert all(((change >= 0) & (change <= 1)).all() for change in changes)
    assert not any(
        change.any() for _, change in augmenter.compute_changes(graph, ChainState(0 * state.rates, 3))
    )


def test_mhaug_correction_matches_truncated_normal_proposal():
    graph, augmenter = make_small_graph(), MHAug(counting=0.5, step_size=0.1)
    augmenter.prepare(graph)
    old_state, new_state = (ChainState(torch.rand(6, dtype=torch.float64) / 4, 0) for _ in range(2))
    element_counts = torch.tensor([70, 59, 40, 20, int(to_dense_adjacency(graph, KNOWS).tril().sum()), 91])

    def compute_log_proposal(proposed_state, current_state):
        density = truncnorm.logpdf(
            proposed_state, -current_state / 0.1, (1 - current_state) / 0.1, current_state, 0.1
        )
        return (
            density.sum()
            + 0.5
            * betaln(element_counts * (1 - proposed_state) + 1, element_counts * proposed_state + 1).sum()
        )

    expected = compute_log_proposal(old_state.rates, new_state.rates) - compute_log_proposal(
        new_state.rates, old_state.rates
    )
    torch.testing.assert_close(augmenter.compute_log_correction(graph, old_state, new_state), expected)
    torch.testing.assert_close(augmenter.compute_log_correction(graph, new_state, old_state), -expected)


def test_mhaug_chain_converges_to_uniform_and_narrow_targets():
    graph = Demo(papers=60).graph
    uniform_chain, low_variance_chain = (
        MHAug(spread=1e6, step_size=0.4, proposals=1),
        MHAug(spread=0.1, entropy_spread=0, edge_change=0.3),
    )
    rates = [uniform_chain(graph) and uniform_chain.shares[1] for _ in range(900)]
    for _ in range(100):
        low_variance_chain(graph)

    assert kstest(torch.stack(rates)[::5].flatten(), "uniform").pvalue > 0.01
    assert 0 < uniform_chain.accepted < uniform_chain.proposed == 900
    changes = low_variance_chain.compute_changes(
        graph, ChainState(low_variance_chain.shares[1], int(low_variance_chain.keys[1]))
    )
    # Dropping a paper's only venue edge removes all its venue walks, so that change cannot converge to 0.3.
    author_change, _, mask_change = (float(change.mean()) for _, change in changes)
    assert (author_change, mask_change) == pytest.approx((0.3, 0.2), abs=0.12)


def test_mhaug_loss_matches_reference():
    graph, augmenter, replica = make_small_graph(), MHAug(warmup=0, step_size=0.2), MHAug(step_size=0.2)
    model = build_model(augmenter, graph)
    augmenter.make_training_view(graph, 0)
    old_logits, new_logits, input_logits = (
        model(view)
        for view in (replica.make_training_view(graph, 0), replica.make_training_view(graph, 1), graph)
    )
    entropy = -(input_logits.softmax(1) * input_logits.log_softmax(1)).sum(1)

    expected = (
        compute_cross_entropy(old_logits, graph)
        + 2 * compute_kl(old_logits.softmax(1), new_logits.softmax(1)).mean()
        + 0.2 * entropy.mean()
    )

    assert_same_loss(augmenter, graph, model, 1, expected)
    torch.testing.assert_close(augmenter.entropy, entropy.detach() / math.log(3))


def test_dropedge_preserves_weights_of_each_direction():
    graph = make_small_graph()
    graph[AUTHORS].edge_index = graph[AUTHORS].edge_index.flip(1)
    for store in (graph[BY], graph[AUTHORS], graph[KNOWS]):
        store.edge_weight = 1.0 + store.edge_index[0]

    view = DropEdge(0.5)(graph)

    for store in (view[BY], view[AUTHORS], view[KNOWS]):
        assert torch.equal(store.edge_weight, 1.0 + store.edge_index[0])


def test_gcn_adjacency_counts_undirected_edge_once():
    edge_index = torch.tensor([[0, 1], [1, 0]])
    assert torch.allclose(to_dense(_make_gcn_adjacency(edge_index, (2, 2), True)), torch.tensor(0.5).double())


def test_dropedge_count_is_robust_to_float_rounding():
    graph = HeteroData(target_type="n")
    graph["n"].num_nodes = 101
    graph["n", "to", "n"].edge_index = torch.stack([torch.arange(100), torch.arange(1, 101)])
    assert DropEdge(0.29)(graph).num_edges == 71
