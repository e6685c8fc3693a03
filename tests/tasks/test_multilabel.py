"""Tests of multi-label classification."""

import pytest
import torch
from helpers import AUGMENTERS, BACKBONES, make_fast_augmenter, make_small_graph, read_csv_rows
from sklearn.metrics import f1_score
from torch.distributions import Bernoulli, kl_divergence

from hetaug_pl import GCN, HGT, Augmenter, Demo, GraphData, NodeClassifier, fit, make_trainer, predict
from hetaug_pl.augment.losses import compute_divergence
from hetaug_pl.graph.checks import MASK_KEYS
from hetaug_pl.tasks import MultilabelTask

TASK = MultilabelTask(4)


def make_multilabel_graph():
    """Label each Demo paper with its topic, and add a fourth class for the first two topics."""
    graph = Demo().graph
    papers = graph["paper"]
    papers.y = torch.cat([torch.eye(3)[papers.y], papers.y[:, None] < 2], dim=1)
    papers.y[:20] = -1
    for key in MASK_KEYS:
        del papers[key]
    return graph


def test_loss_is_the_bernoulli_negative_log_likelihood_of_training_nodes():
    graph, logits = GraphData(make_multilabel_graph()).graph, torch.randn(600, 4)
    papers = graph["paper"]
    expected = -Bernoulli(logits=logits[papers.train_mask]).log_prob(papers.y[papers.train_mask].float())
    torch.testing.assert_close(Augmenter().objective(graph, lambda _: logits, 0), expected.sum(1).mean())


def test_divergence_is_the_sum_of_per_class_bernoulli_divergences():
    p_logits, q_logits = torch.randn(2, 5, 4)
    expected = kl_divergence(Bernoulli(logits=p_logits), Bernoulli(logits=q_logits)).sum(1)
    torch.testing.assert_close(
        compute_divergence(TASK.to_decisions(p_logits), TASK.to_decisions(q_logits)), expected
    )


def test_predict_selects_the_class_set_with_the_highest_expected_f1():
    probabilities = torch.rand(200, 4) ** 3
    class_sets = torch.cartesian_prod(*[torch.tensor([0.0, 1])] * 4)  # row 0 is the empty set
    expected = 2 * probabilities @ class_sets.T / (class_sets.sum(1) + probabilities.sum(1, keepdim=True))
    expected[:, 0] = (1 - probabilities).prod(1)

    predictions = TASK.predict(probabilities.logit())

    assert torch.equal(predictions, class_sets[expected.argmax(1)].long())
    assert {0, 1, 2} <= set(predictions.sum(1).tolist())


def test_logits_are_offset_by_the_class_priors_of_training_nodes():
    data = GraphData(make_multilabel_graph())
    papers, backbone = data.graph["paper"], GCN().build(data.schema)
    for parameter in backbone.parameters():
        torch.nn.init.zeros_(parameter)
    expected = (papers.y[papers.train_mask].sum(0) + 0.5) / (papers.train_mask.sum() + 1)
    torch.testing.assert_close(backbone(data.graph).sigmoid(), expected.expand(600, -1))


@pytest.mark.parametrize("batch_size", [None, 200])
def test_metrics_of_written_predictions_match_scikit_learn(batch_size):
    data, model = (
        GraphData(make_multilabel_graph(), classes=list("abcd"), batch_size=batch_size),
        NodeClassifier(HGT()),
    )
    result = fit(model, data, make_trainer(max_epochs=15))
    predict(NodeClassifier.load_from_checkpoint(result["folder"] / "best.ckpt"), data, "out.csv")

    papers, rows = data.graph["paper"], read_csv_rows("out.csv")
    predictions = torch.tensor([[name in row["prediction"].split("|") for name in "abcd"] for row in rows])
    probabilities = torch.tensor([[float(row[f"probability_{name}"]) for name in "abcd"] for row in rows])
    assert torch.equal(predictions.long(), TASK.predict(probabilities.logit()))
    for average in ("micro", "macro"):
        expected = f1_score(papers.y[papers.test_mask], predictions[papers.test_mask], average=average)
        assert result[f"test_{average}_f1"] == pytest.approx(expected)
    assert result["val_macro_f1"] > 0.7


@pytest.mark.parametrize("augmenter_class", AUGMENTERS)
def test_loss_is_finite_and_independent_of_held_out_labels(augmenter_class):
    graph, augmenter = make_small_graph(), make_fast_augmenter(augmenter_class)
    graph["paper"].y = (torch.rand(60, 4) < 0.4).long()
    graph = GraphData(graph).graph
    flipped_graph = graph.clone()
    flipped_graph["paper"].y[~flipped_graph["paper"].train_mask] ^= 1
    schema = augmenter.prepare(graph)
    for backbone in BACKBONES:
        model = backbone(hidden=16).build(schema)
        state = {name: value.clone() for name, value in augmenter.state_dict().items()}
        loss = augmenter.objective(graph, model, 60)
        augmenter.load_state_dict(state)
        assert loss.isfinite()
        assert loss == augmenter.objective(flipped_graph, model, 60)
