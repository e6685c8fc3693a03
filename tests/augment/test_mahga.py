"""Tests of MAHGA and its components: RCVAE, IntraMetapath and InterMetapath."""

import copy

import pytest
import torch
from helpers import are_graphs_equal, get_builtin_subclasses, make_fast_augmenter, make_small_graph
from torch.distributions import Bernoulli, Normal, kl_divergence
from torch.nn.functional import cosine_similarity, cross_entropy
from torch_geometric.data import HeteroData

from hetaug_pl import (
    GWB,
    HAN,
    HGT,
    MAHGA,
    RCVAE,
    SGWB,
    CompGCN,
    Demo,
    GraphData,
    InputError,
    InterMetapath,
    IntraMetapath,
)
from hetaug_pl.augment.cvae import ConditionalVAE
from hetaug_pl.graphon import Estimator
from hetaug_pl.tasks.classification import rebalance_classes, sharpen_probabilities


def make_planted_graph(features="words"):
    """Make 300 items in three classes. Each group has one class, and shelves are independent of class."""
    labels, items = torch.arange(300) % 3, torch.arange(300)
    graph = HeteroData()
    graph["item"].y, graph["item"].num_nodes = labels, 300
    class_features = (torch.arange(60) % 3 == labels[:, None]).float()
    if features == "words":
        graph["item"].x = torch.bernoulli(0.05 + 0.15 * class_features)
    elif features == "continuous":
        graph["item"].x = 50 * (torch.randn(300, 60) + class_features) - 20
    graph["group"].num_nodes, graph["shelf"].num_nodes = 30, 10
    groups = 3 * torch.randint(10, (2, 300)) + labels
    graph["item", "in", "group"].edge_index = torch.stack([items.repeat(2), groups.flatten()])
    graph["item", "on", "shelf"].edge_index = torch.stack([items, torch.randint(10, (300,))])
    return GraphData(graph).graph


def compute_edge_homophily(view, name):
    src, dst = view["item", name, "item"].edge_index
    return float((view["item"].y[src] == view["item"].y[dst])[src != dst].float().mean())


@pytest.mark.parametrize("features", ["words", "continuous", "none"])
@pytest.mark.parametrize("estimator", [None, SGWB()])
def test_coupling_positions_preserve_homophily_and_random_positions_do_not(features, estimator):
    graph = make_planted_graph(features)

    default_view = IntraMetapath(estimator=estimator)(graph)
    random_view = IntraMetapath(estimator=estimator, positions="random")(graph)

    assert compute_edge_homophily(default_view, "synthetic_0") > 0.85
    assert compute_edge_homophily(random_view, "synthetic_0") == pytest.approx(1 / 3, abs=0.07)


def test_mixup_interpolates_homophily_of_two_metapaths():
    graph, augmenter = make_planted_graph(), InterMetapath(edges_per_node=5, weigh_metapaths=False)
    homophilies = torch.tensor([compute_edge_homophily(augmenter(graph), "synthetic_0") for _ in range(200)])

    # A uniform mixup of metapaths with homophily 1 and 1/3 has a homophily that is uniform on [1/3, 1].
    quartiles = homophilies.quantile(torch.tensor([0.25, 0.5, 0.75]))
    torch.testing.assert_close(quartiles, torch.tensor([1 / 2, 2 / 3, 5 / 6]), atol=0.08, rtol=0)


def test_synthetic_graphs_are_added_as_metapaths_and_relations():
    graph, augmenter = (
        make_planted_graph(),
        MAHGA(
            make_fast_augmenter(RCVAE), intra=2, inter=3, estimator=GWB(iterations=2), weigh_metapaths=False
        ),
    )
    schema, view = augmenter.prepare(graph), augmenter(graph)
    added_relations = [("item", f"synthetic_{index}", "item") for index in range(7)]

    assert list(HAN().build(schema).schema.metapaths.values())[2:] == [
        (relation,) for relation in added_relations
    ]
    assert HGT().build(schema).layers[-1].relations[2:] == added_relations
    assert all(view[relation].num_edges == pytest.approx(600, rel=0.2) for relation in added_relations)
    evaluation_view = augmenter.eval()(graph)
    assert all(evaluation_view[relation].num_edges == 0 for relation in added_relations)


def test_paper_protocol_evaluates_on_dense_synthetic_graphs():
    graph = make_planted_graph()
    augmenter = IntraMetapath(
        metapaths=["ISI"],
        align="degrees",
        positions="random",
        edges_per_node=None,
        evaluate_on_synthetic=True,
        weigh_metapaths=False,
    )
    metapath_edge_count = int(graph["item", "on", "shelf"].edge_index[1].bincount().square().sum())

    view = augmenter.eval()(graph)
    assert view["item", "synthetic_0", "item"].num_edges == pytest.approx(metapath_edge_count, rel=0.15)


def test_intra_metapath_loss_matches_reference():
    graph = make_small_graph()
    augmenter = IntraMetapath(consistency=6, temperature=0.25, balanced=False, warmup=10)
    model = HGT(dropout=0).build(augmenter.prepare(graph))
    train_mask, y = graph["paper"].train_mask, graph["paper"].y

    logits = [model(augmenter.make_training_view(graph, 5)), model(augmenter.evaluation_view(graph))]
    sharpened_targets = ((logits[0].softmax(1) + logits[1].softmax(1)) / 2).detach() ** 4
    target = sharpened_targets / sharpened_targets.sum(1, keepdim=True)
    expected = (
        sum(
            cross_entropy(z[train_mask], y[train_mask]) + 3 * ((z.softmax(1) - target) ** 2).sum(1).mean()
            for z in logits
        )
        / 2
    )

    losses = augmenter.objective(graph, model, 5), expected
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.classifier.weight) for loss in losses))


@pytest.mark.parametrize("is_bernoulli", [True, False])
def test_elbo_matches_reference(is_bernoulli):
    vae = ConditionalVAE(5, [4, 7], hidden_channels=8, latent_channels=3, relation_channels=2)
    vae.scalers[1].bernoulli = is_bernoulli
    neighbor_x, center_x, r = torch.rand(6, 7).round(), torch.rand(6, 5), vae.relations[1].expand(6, -1)

    def apply_first_layer(inputs, layers):
        weight = torch.cat([layer.weight for layer in layers], 1)
        return (torch.cat(inputs, 1) @ weight.T + layers[-1].bias).relu()

    hidden = apply_first_layer(
        [neighbor_x, center_x, r], [vae.encode_neighbor[1], vae.encode_centre, vae.encode_relation]
    )
    mean, log_variance = vae.posterior(hidden).chunk(2, 1)
    posterior = Normal(mean, log_variance.exp().sqrt())
    torch.manual_seed(1)
    z = mean + posterior.scale * torch.randn_like(mean)
    output = vae.outputs[1](
        apply_first_layer([z, center_x, r], [vae.decode_latent, vae.decode_centre, vae.decode_relation])
    )
    if is_bernoulli:
        likelihood = Bernoulli(logits=output).log_prob(neighbor_x)
    else:
        likelihood = Normal(output, 1).log_prob(neighbor_x) - Normal(0.0, 1).log_prob(torch.tensor(0.0))
    elbo = (likelihood.sum(1) - kl_divergence(posterior, Normal(0, 1)).sum(1)).mean()

    torch.manual_seed(1)
    torch.testing.assert_close(vae.compute_negative_elbo(neighbor_x, center_x, 1), -elbo)


@pytest.mark.parametrize("width", [8, None])
@pytest.mark.parametrize("features", ["words", "continuous"])
def test_generated_features_are_scaled_and_separate_classes(features, width):
    graph, augmenter = make_planted_graph(features), RCVAE(width=width, scale=0.5, batch_size=128)
    x, y = graph["item"].x, graph["item"].y

    input_x, generated_x = augmenter.eval()(graph)["item"].x.split([60, 2 * (width or 60)], 1)

    assert torch.equal(input_x, x)
    assert float(generated_x.norm(dim=1).mean() / x.norm(dim=1).mean()) == pytest.approx(0.5, abs=0.01)
    assert augmenter.elbo[-20:].mean() > augmenter.elbo[:3].mean()
    assert bool(augmenter.vae.scalers[0].bernoulli) == (features == "words")
    groups = generated_x.chunk(2, 1)[0]
    similarity = cosine_similarity(groups[:, None], groups[None], dim=2)
    assert similarity[y[:, None] == y].mean() > similarity[y[:, None] != y].mean() + 0.3


def test_unknown_metapath_error_lists_valid_choices():
    with pytest.raises(InputError, match=r"Unknown metapath 'IGG'.*Valid choices: IGI, ISI"):
        IntraMetapath(metapaths=["IGG"])(make_planted_graph())


@pytest.mark.parametrize("positions", ["coupling", "random"])
@pytest.mark.parametrize("estimator", get_builtin_subclasses(Estimator))
def test_mahga_state_dict_round_trips_with_each_estimator(estimator, positions):
    graph = make_planted_graph()
    original_augmenter, restored_augmenter = (
        make_fast_augmenter(MAHGA, estimator=estimator(), positions=positions) for _ in range(2)
    )
    view = original_augmenter(graph)
    restored_augmenter.load_state_dict(original_augmenter.state_dict())

    assert view["item", "synthetic_0", "item"].num_edges == pytest.approx(600, rel=0.2)
    assert are_graphs_equal(original_augmenter(graph), restored_augmenter(graph))


def test_expected_hidden_matches_sample_mean(demo):
    rcvae = make_fast_augmenter(RCVAE)
    rcvae.prepare(demo.graph)
    center_term = rcvae.vae.compute_center_term(demo.graph["paper"].x[:3])

    sample_mean = rcvae.vae.sample_hidden(center_term.repeat(20_000, 1), 1).view(20_000, 3, -1).mean(0)

    torch.testing.assert_close(
        rcvae.vae.compute_expected_hidden(center_term, 1), sample_mean, atol=0.02, rtol=0
    )


@pytest.mark.parametrize("shape", [(500, 4), (500, 3, 2)])
def test_balanced_sharpening_preserves_class_frequencies(shape):
    probabilities = (torch.randn(shape) + torch.arange(shape[-1])).softmax(-1)
    sharpened_targets = sharpen_probabilities(probabilities, 0.5)

    balanced_targets = rebalance_classes(sharpened_targets, probabilities)

    frequency_errors = [
        (values.mean(0) - probabilities.mean(0)).abs().max()
        for values in (sharpened_targets, balanced_targets)
    ]
    assert frequency_errors[1] < frequency_errors[0] / 3
    assert balanced_targets.amax(-1).mean() > probabilities.amax(-1).mean() + 0.04
    torch.testing.assert_close(balanced_targets.sum(-1), torch.ones(shape[:-1]))


@pytest.mark.parametrize("weigh_metapaths", [False, True])
def test_weigh_metapaths_drops_edges_of_uninformative_metapath(weigh_metapaths):
    graph = Demo(papers=3000).graph
    graph["paper", "appears_in", "venue"].edge_index[1] = torch.randint(12, (3000,))
    del graph["venue", "rev_appears_in", "paper"]

    view = make_fast_augmenter(IntraMetapath, weigh_metapaths=weigh_metapaths)(GraphData(graph).graph)

    author_edge_count, venue_edge_count = (view[f"synthetic_{index}"].num_edges for index in (0, 1))
    assert author_edge_count > 5000
    assert venue_edge_count < 500 if weigh_metapaths else venue_edge_count > 5000


@pytest.mark.parametrize("steady_norms", [True, False])
def test_steady_norms_updates_statistics_from_evaluation_view_only(steady_norms, demo):
    augmenter = make_fast_augmenter(IntraMetapath, steady_norms=steady_norms)
    model = CompGCN(dropout=0).build(augmenter.prepare(demo.graph))
    reference_model = copy.deepcopy(model)

    augmenter.objective(demo.graph, model, 0)
    reference_model(augmenter.evaluation_view(demo.graph))

    assert torch.allclose(model.norms[0].running_var, reference_model.norms[0].running_var) == steady_norms


@pytest.mark.parametrize("shape", [(300,), (300, 1)])
def test_intra_metapath_accepts_float_labels(shape):
    graph = make_planted_graph()
    graph["item"].y = torch.rand(shape)
    view = make_fast_augmenter(IntraMetapath)(graph)
    assert view["synthetic_1"].num_edges > 400
