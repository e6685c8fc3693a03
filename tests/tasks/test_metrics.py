"""Tests of the task metrics against scikit-learn, and of their logging in `fit`."""

import json

import pytest
import torch
from helpers import capture_cli_error, read_csv_rows
from sklearn import metrics

from hetaug_pl import GCN, Demo, GraphData, InputError, NodeClassifier, fit, predict
from hetaug_pl.tasks import MulticlassTask, MultilabelTask

RANKING_METRICS = {"roc_auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}


def make_binary_data(**options):
    graph = Demo(papers=300).load().graph
    graph["paper"].y = (graph["paper"].y == 0).long()
    return GraphData(graph, **options)


@pytest.mark.parametrize("scale", [0.01, 1, 1000])
def test_binary_ranking_metrics_match_scikit_learn_at_any_logit_scale(scale):
    labels = (torch.rand(300) < 0.2).long()
    scores = labels + torch.randn(300).round(decimals=1)  # with ties
    logits = scale * torch.stack([torch.zeros(300), scores], dim=1)

    values = MulticlassTask(2).compute_metrics(logits, labels, list(RANKING_METRICS))

    assert values == pytest.approx({name: f(labels, logits[:, 1]) for name, f in RANKING_METRICS.items()})


@pytest.mark.parametrize(
    ("class_names", "priors", "positive_index"),
    [
        (["0", "1"], [0.1, 0.9], 1),
        (["Yes", "no"], [0.9, 0.1], 0),
        (["fraud", "ok"], [0.1, 0.9], 0),
        (["other", "top"], [0.9, 0.1], 1),
    ],
)
def test_positive_class_is_the_named_or_else_the_rarer_one(class_names, priors, positive_index):
    logits, labels = torch.randn(200, 2), (torch.rand(200) < priors[1]).long()
    expected = metrics.average_precision_score(labels == positive_index, logits.softmax(1)[:, positive_index])

    values = MulticlassTask(2, priors, class_names).compute_metrics(logits, labels, ["average_precision"])

    assert values["average_precision"] == pytest.approx(expected)


def test_multilabel_ranking_metrics_skip_labels_with_one_outcome():
    logits, labels = torch.randn(100, 5), (torch.rand(100, 5) < 0.3).long()
    labels[:, 3], labels[:, 4] = 0, 1
    expected = {name: f(labels[:, :3], logits[:, :3]) for name, f in RANKING_METRICS.items()}

    assert MultilabelTask(5).compute_metrics(logits, labels, list(RANKING_METRICS)) == pytest.approx(expected)
    assert MultilabelTask(2).compute_metrics(logits[:, 3:], labels[:, 3:], list(RANKING_METRICS)) == {}


@pytest.mark.parametrize("task", [MulticlassTask(4), MultilabelTask(4)], ids=["multiclass", "multilabel"])
def test_class_metrics_match_scikit_learn(task):
    logits, labels = torch.randn(100, 4), task.predict(torch.randn(100, 4))
    expected = metrics.precision_recall_fscore_support(labels, task.predict(logits), average=None)

    values = task.compute_class_metrics(logits, labels)

    assert values["precision"].tolist() == pytest.approx(expected[0])
    assert values["recall"].tolist() == pytest.approx(expected[1])


@pytest.mark.parametrize("batch_size", [None, 64])
def test_result_file_holds_the_metrics_of_the_best_epoch(batch_size):
    data, model = make_binary_data(classes=["no", "yes"], batch_size=batch_size), NodeClassifier(GCN())
    directory = fit(model, data, {"max_epochs": 6})["folder"]
    result, nodes = json.loads((directory / "result.json").read_text()), data.graph["paper"]
    probabilities = predict(model, data).logits.double().softmax(1)

    for split in ("val", "test"):
        labels, scores = nodes.y[nodes[f"{split}_mask"]], probabilities[nodes[f"{split}_mask"]]
        for name, function in RANKING_METRICS.items():
            assert result[f"{split}_{name}"] == pytest.approx(function(labels, scores[:, 1]))
        recalls = metrics.recall_score(labels, scores.argmax(1), average=None)
        assert result[f"{split}_recall"] == pytest.approx({"no": recalls[0], "yes": recalls[1]})
    assert sum(bool(row["val_loss"]) for row in read_csv_rows(directory / "metrics.csv")) == 6


@pytest.mark.parametrize("monitor", ["val_roc_auc", "val_average_precision"])
def test_ranking_metric_selects_the_best_epoch(monitor):
    result = fit(NodeClassifier(GCN(), lr=0.3, monitor=monitor), make_binary_data(), {"max_epochs": 12})
    curve = [float(row[monitor]) for row in read_csv_rows(result["folder"] / "metrics.csv") if row[monitor]]

    assert (result["best_epoch"], result[monitor]) == (curve.index(max(curve)), max(curve))


def test_monitor_that_the_task_lacks_is_rejected(capsys):
    message = capture_cli_error(
        capsys, "fit", "--data=Demo", "--model.backbone=GCN", "--model.monitor=val_roc_auc"
    )
    assert "val_micro_f1, val_macro_f1, val_loss for these labels; got val_roc_auc" in message


def test_monitor_that_is_undefined_on_the_split_is_rejected():
    graph = make_binary_data().graph
    graph["paper"].val_mask &= graph["paper"].y == 0
    with pytest.raises(InputError, match="val_roc_auc is undefined"):
        fit(NodeClassifier(GCN(), monitor="val_roc_auc"), GraphData(graph), {"max_epochs": 2})
