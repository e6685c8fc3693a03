import pytest
import torch

from hetaug_pl.ops.dense import compute_weighted_sum, elu, linear, tanh
from hetaug_pl.ops.dropout import dropout
from hetaug_pl.ops.grouped_linear import apply_grouped_linear
from hetaug_pl.ops.sorting import argsort_keys, find_unique


def apply_three_maps(x, y, weight, bias):
    return torch.cat(apply_grouped_linear([x, y, x], zip(weight, bias, strict=True), 2), dim=1)


@pytest.mark.parametrize("is_mkl_slow", [False, True])
@pytest.mark.parametrize(
    ("function", "reference", "shapes"),
    [
        (linear, lambda x, w, b: x @ w + b, [(3000, 50), (50, 40), (40,)]),
        (tanh, torch.tanh, [(100, 7)]),
        (elu, torch.nn.functional.elu, [(100, 7)]),
        (compute_weighted_sum, lambda w, x: torch.einsum("p,pnc->nc", w, x), [(3,), (3, 10, 7)]),
        (
            apply_three_maps,
            lambda x, y, w, b: torch.cat([x @ w[0] + b[0], y @ w[1] + b[1], x @ w[2] + b[2]]),
            [(10, 5), (4, 5), (3, 5, 6), (3, 6)],
        ),
    ],
)
def test_optimized_ops_match_reference_outputs_and_gradients(
    function, reference, shapes, is_mkl_slow, monkeypatch
):
    for module in ("dense", "grouped_linear"):
        monkeypatch.setattr(f"hetaug_pl.ops.{module}.IS_MKL_SLOW", is_mkl_slow)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    actual, expected = function(*inputs), reference(*(x.double() for x in inputs)).float()

    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    grad_output = torch.randn_like(actual)
    gradients = [torch.autograd.grad(y, inputs, grad_output) for y in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("rate", [0, 0.1, 0.9, 1])
def test_dropout_matches_rate_and_uses_torch_seed(rate):
    x = torch.ones(1001, 333)
    torch.manual_seed(1)
    first_output, second_output = dropout(x, rate), dropout(x, rate)
    torch.manual_seed(1)

    assert torch.equal(dropout(x, rate), first_output)
    assert torch.equal(first_output, second_output) == (rate in (0, 1))
    assert float((first_output == 0).float().mean()) == pytest.approx(rate, abs=0.003)
    assert float(first_output.mean()) == pytest.approx(float(rate < 1), abs=0.02)


@pytest.mark.parametrize("key_limit", [1, 50, 2**62])
def test_sorting_matches_torch_for_small_and_large_keys(key_limit):
    keys = torch.randint(key_limit, (3, 200))

    assert torch.equal(argsort_keys(keys), keys.argsort(stable=True))
    torch.testing.assert_close(find_unique(keys[0]), keys[0].unique(return_inverse=True))
