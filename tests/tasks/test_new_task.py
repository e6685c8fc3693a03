"""Tests of registering a custom `Task` subclass in `TASKS`."""

import pytest
import torch
from helpers import make_fast_augmenter, read_csv_rows
from regression_task import RegressionTask

from hetaug_pl import HGT, MAHGA, NASA, Demo, GraphData, InputError, NodeClassifier, fit, predict
from hetaug_pl.tasks import TASKS


@pytest.fixture
def graph(monkeypatch):
    monkeypatch.setitem(TASKS, "regression", RegressionTask)
    graph = Demo(papers=300).load().graph
    nodes = graph["paper"]
    nodes.y = nodes.y - 1.25
    nodes.y[:10] = torch.nan
    del nodes.train_mask, nodes.val_mask, nodes.test_mask
    return graph


@pytest.mark.parametrize(("augmenter_class", "batch_size"), [(None, None), (None, 64), (MAHGA, None)])
def test_new_task_trains_selects_and_predicts(graph, augmenter_class, batch_size):
    data = GraphData(graph, batch_size=batch_size)
    model = NodeClassifier(HGT(16), augmenter_class and make_fast_augmenter(augmenter_class))

    result = fit(model, data, {"max_epochs": 60})
    predict(NodeClassifier.load_from_checkpoint(result["folder"] / "best.ckpt"), data, "out.csv")

    curve = [
        float(row["val_mae"]) for row in read_csv_rows(result["folder"] / "metrics.csv") if row["val_mae"]
    ]
    predictions = torch.tensor([float(row["prediction"]) for row in read_csv_rows("out.csv")])
    nodes = data.graph["paper"]
    labels = nodes.y[nodes.test_mask]
    assert result["val_mae"] == min(curve)
    assert result["test_mae"] == pytest.approx(float((predictions[nodes.test_mask] - labels).abs().mean()))
    assert result["test_mae"] < 0.8 * (labels - labels.median()).abs().mean()


def test_augmenter_requiring_classes_raises_input_error(graph):
    with pytest.raises(InputError, match="requires class labels"):
        fit(NodeClassifier(HGT(16), NASA()), GraphData(graph), {"max_epochs": 2})
