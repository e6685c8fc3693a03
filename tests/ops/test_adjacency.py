"""The sparse kernels of each device against dense formulas."""

import multiprocessing

import pytest
import torch
from torch.nn.functional import leaky_relu, one_hot

from hetaug_pl.ops.adjacency import Adjacency

ROW_COUNT, COLUMN_COUNT, ENTRY_COUNT = 9, 7, 50


@pytest.fixture
def matrix():
    """Return a matrix with duplicate entries, whose last row and last column are empty."""
    rows, columns = (torch.randint(size - 1, (ENTRY_COUNT,)) for size in (ROW_COUNT, COLUMN_COUNT))
    return Adjacency.from_coo(rows, columns, (ROW_COUNT, COLUMN_COUNT))


@pytest.fixture
def use_two_threads(monkeypatch):
    monkeypatch.setattr("hetaug_pl.ops.jit.MIN_PARALLEL_SIZE", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)


def assert_same_outputs_and_gradients(function, reference, *shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    actual, expected = function(*inputs), reference(*inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    grad_output = torch.randn_like(actual)
    gradients = [torch.autograd.grad(y, inputs, grad_output) for y in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def assert_kernels_equal_dense_formulas(matrix, head_count, channels):
    rows, columns = one_hot(matrix.rows, ROW_COUNT).float(), one_hot(matrix.columns, COLUMN_COUNT).float()
    same_row = rows @ rows.T
    entry_shape, row_shape, column_shape = ((head_count, n) for n in (ENTRY_COUNT, ROW_COUNT, COLUMN_COUNT))
    left_shape, right_shape = (ROW_COUNT, head_count, channels), (COLUMN_COUNT, head_count, channels)
    check = assert_same_outputs_and_gradients

    check(matrix.sum_rows, lambda values: values @ rows, entry_shape)
    check(matrix.gather_columns, lambda values: values @ columns.T, column_shape)
    check(matrix.softmax, lambda scores: scores.exp() / (scores.exp() @ same_row), entry_shape)
    check(matrix.cumsum_rows, lambda x: same_row.tril() @ x, (ENTRY_COUNT, channels))
    check(
        lambda x: matrix.cumsum_rows(x, reverse=True), lambda x: same_row.triu() @ x, (ENTRY_COUNT, channels)
    )
    check(
        lambda a, b, c: matrix.compute_additive_scores(a, b, 0.2, c),
        lambda a, b, c: leaky_relu(a @ rows.T + b @ columns.T + c, 0.2),
        *(row_shape, column_shape, entry_shape),
    )
    check(
        matrix.aggregate,
        lambda values, x: torch.einsum("he,ei,ej,jhd->ihd", values, rows, columns, x),
        *(entry_shape, right_shape),
    )
    check(
        matrix.dot,
        lambda left, right: torch.einsum("ei,ihd,ej,jhd->he", rows, left, columns, right),
        *(left_shape, right_shape),
    )


@pytest.mark.usefixtures("device_code_paths")
@pytest.mark.parametrize("head_count", [1, 3])
@pytest.mark.parametrize("channels", [1, 15, 16, 17, 40])
def test_kernels_equal_dense_formulas(matrix, head_count, channels):
    assert_kernels_equal_dense_formulas(matrix, head_count, channels)


@pytest.mark.usefixtures("use_two_threads")
def test_parallel_kernels_equal_dense_formulas(matrix):
    assert_kernels_equal_dense_formulas(matrix, 3, 17)


@pytest.mark.usefixtures("use_two_threads")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_kernels_run_in_a_forked_process(matrix):
    matrix.sum_rows(torch.ones(ENTRY_COUNT))
    process = multiprocessing.get_context("fork").Process(
        target=matrix.sum_rows, args=[torch.ones(ENTRY_COUNT)]
    )
    process.start()
    process.join(60)

    assert process.exitcode == 0


@pytest.mark.usefixtures("device_code_paths")
@pytest.mark.parametrize(
    "make_strided", [lambda x: x[:, :1].expand_as(x), lambda x: x.mT.contiguous().mT, lambda x: x[..., 3:8]]
)
def test_strided_operand_gives_the_same_result_as_a_contiguous_one(matrix, make_strided):
    values, x = torch.rand(3, ENTRY_COUNT), make_strided(torch.randn(COLUMN_COUNT, 3, 20))

    torch.testing.assert_close(matrix.aggregate(values, x), matrix.aggregate(values, x.contiguous()))


def test_non_finite_value_stays_within_its_head(matrix):
    x = torch.ones(COLUMN_COUNT, 2, 3)
    x[:, 1] = torch.nan

    assert matrix.aggregate(torch.ones(2, ENTRY_COUNT), x)[:, 0].isfinite().all()
    assert matrix.dot(torch.ones(ROW_COUNT, 2, 3), x)[0].isfinite().all()


@pytest.mark.parametrize(("row", "column"), [(0, 2), (0, -1), (2, 0), (-1, 0)])
def test_index_out_of_range_raises_index_error(row, column):
    matrix = Adjacency(torch.tensor([row]), torch.tensor([column]), (2, 2))

    with pytest.raises(IndexError, match=r"must be in \[0, 2\)"):
        matrix.aggregate(torch.ones(1), torch.ones(2, 4))


def test_operand_of_wrong_shape_raises_value_error(matrix):
    with pytest.raises(ValueError, match=r"shape \[7, 1, 4\]; got \[6, 1, 4\]"):
        matrix.aggregate(torch.ones(ENTRY_COUNT), torch.ones(COLUMN_COUNT - 1, 4))
