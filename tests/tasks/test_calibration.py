"""Tests of temperature scaling."""

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch_geometric.data import HeteroData

from hetaug_pl import GraphData, NodeClassifier, SimpleHGN, fit, predict
from hetaug_pl.tasks import MulticlassTask, MultilabelTask
from hetaug_pl.tasks.calibration import MAX_TEMPERATURE, fit_temperature


@pytest.mark.parametrize("temperature", [0.1, 1, 5])
@pytest.mark.parametrize("is_multilabel", [False, True])
def test_fit_temperature_recovers_the_generating_temperature(temperature, is_multilabel):
    logits = 2 * torch.randn(20_000, 4)
    labels = logits.sigmoid().bernoulli().long() if is_multilabel else logits.softmax(1).multinomial(1)[:, 0]

    task = (MultilabelTask if is_multilabel else MulticlassTask)(4)

    assert task.fit_temperature(temperature * logits, labels) == pytest.approx(temperature, rel=0.03)


def test_fit_temperature_minimizes_the_smoothed_cross_entropy():
    labels = torch.arange(50) % 5
    logits = one_hot(labels) + 0.1 * torch.randn(50, 5)  # every prediction is correct
    candidates = torch.logspace(-2, 0, 500)
    losses = [cross_entropy(logits / candidate, labels, label_smoothing=1 / 51) for candidate in candidates]

    assert fit_temperature(logits, labels) == pytest.approx(
        candidates[torch.stack(losses).argmin()].item(), rel=0.01
    )


def test_fit_temperature_returns_the_maximum_for_inverted_logits():
    labels = torch.arange(20) % 2
    assert fit_temperature(-one_hot(labels).float(), labels) == MAX_TEMPERATURE


def test_calibration_is_fitted_and_restored_from_checkpoint():
    graph = HeteroData()
    graph["item"].y = torch.arange(300) % 15
    graph["item"].x = one_hot(graph["item"].y).float()
    graph["user"].num_nodes = 300
    graph["user", "owns", "item"].edge_index = torch.arange(300).expand(2, -1)
    data, model = GraphData(graph), NodeClassifier(SimpleHGN())

    result = fit(model, data, {"max_epochs": 60})
    loaded_model = NodeClassifier.load_from_checkpoint(result["folder"] / "best.ckpt")
    logits = predict(loaded_model, data).logits

    assert result["test_micro_f1"] == 1
    assert logits.softmax(1).amax(1).mean() > 0.95
    torch.testing.assert_close(logits, model.eval()(data.graph))
    uncalibrated_model = NodeClassifier.load_from_checkpoint(result["folder"] / "best.ckpt", calibrate=False)
    torch.testing.assert_close(
        predict(uncalibrated_model, data).logits, logits * model.calibration.temperature
    )
    mask = data.graph["item"].val_mask
    assert cross_entropy(logits[mask], graph["item"].y[mask]) == pytest.approx(result["val_loss"], abs=1e-5)
