import copy
import io
import pickle

import numpy as np
import pytest
import torch
from helpers import BACKBONES, make_fast_augmenter

from hetaug_pl import MAHGA, Demo
from hetaug_pl.graph.derived_features import append_columns, project_features, replace_rows, scale_rows


@pytest.fixture(params=["append", "scale", "replace", "nested"])
def features(request):
    """Return derived features and their expected values."""
    x, extra_x, factors = (
        torch.randn(30, 50) * (torch.rand(30, 50) < 0.05),
        torch.randn(30, 4),
        torch.rand(30),
    )
    rows, values = torch.tensor([2, 9]), torch.randn(2, 50)
    return {
        "append": (append_columns(x, extra_x), torch.cat([x, extra_x], 1)),
        "scale": (scale_rows(x, factors), x * factors[:, None]),
        "replace": (replace_rows(x, rows, values), x.index_copy(0, rows, values)),
        "nested": (
            scale_rows(append_columns(x, extra_x), factors),
            torch.cat([x, extra_x], 1) * factors[:, None],
        ),
    }[request.param]


def save_and_load(x):
    torch.save(x, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


def test_projection_equals_dense_product_without_materializing(features):
    x, expected = features
    weight = torch.randn(x.shape[1], 6)

    torch.testing.assert_close(project_features(x, weight), expected @ weight)
    assert "dense_x" not in vars(x)


@pytest.mark.parametrize(
    "read_values",
    [
        torch.clone,
        torch.as_tensor,
        torch.tensor,
        lambda x: torch.as_tensor(x, dtype=torch.float64).float(),
        lambda x: torch.tensor(np.asarray(x)),
        lambda x: torch.from_dlpack(x),
        copy.deepcopy,
        save_and_load,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: torch.cat(tensors=[x[:1], x[range(1, 30)]]),
        lambda x: torch.zeros(x.shape).copy_(x),
        lambda x: x.data,
    ],
)
@pytest.mark.filterwarnings("ignore:To copy construct")
def test_every_reader_gets_the_values(features, read_values):
    x, expected = features

    torch.testing.assert_close(read_values(x), expected)


@pytest.mark.parametrize("write_values", [lambda x: x.__setitem__(0, 7), lambda x: x[0].fill_(7)])
def test_inplace_write_changes_the_projection(features, write_values):
    x, expected = features
    weight = torch.randn(x.shape[1], 6)

    write_values(x)

    expected[0] = 7
    torch.testing.assert_close(project_features(x, weight), expected @ weight, rtol=1e-4, atol=1e-4)


def test_gradient_reaches_appended_columns():
    extra_x, weight = torch.randn(5, 2, requires_grad=True), torch.randn(5, 4)

    project_features(append_columns(torch.randn(5, 3), extra_x), weight).sum().backward()

    torch.testing.assert_close(extra_x.grad, weight[3:].sum(1).expand(5, -1))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_training_step_does_not_materialize_the_view(backbone):
    graph, augmenter = Demo(papers=120).graph, make_fast_augmenter(MAHGA)
    model, views = backbone(hidden=16).build(augmenter.prepare(graph)), []
    model.register_forward_pre_hook(lambda module, inputs: views.append(inputs[0]))

    augmenter.objective(graph, model, 0).backward()

    assert [("dense_x" in vars(view["paper"].x)) for view in views] == [False, False]
