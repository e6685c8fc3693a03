"""Tests that outputs overwrite neither an input table nor another command's results."""

import io
import pickle
import shutil
from pathlib import Path

import pytest
from helpers import capture_cli_error, read_csv_rows
from shop_tables import ITEMS, ORDERS, make_shop_tables, parse_cells

from hetaug_pl import (
    ES,
    GCN,
    EdgeList,
    InputError,
    NodeClassifier,
    compare_samplers,
    fit,
    grid,
    predict,
    tune,
)
from hetaug_pl.cli import main
from hetaug_pl.data.datasets.download import AllowlistUnpickler
from hetaug_pl.run.output_checks import check_not_input


@pytest.fixture
def run_directory():
    """Return the directory of a run on the tables in old/. The tables in new/ are a copy."""
    make_shop_tables(directory="new")
    return fit(NodeClassifier(GCN()), make_shop_tables(directory="old"), {"max_epochs": 1})["folder"]


@pytest.mark.parametrize("flag", ["--output", "--embeddings"])
def test_predict_does_not_overwrite_training_tables_or_run_files(flag, run_directory, capsys):
    command = ["predict", f"--ckpt_path={run_directory}/best.ckpt", "--data.schema=new/graph.yaml"]
    for path in (Path("old/items.csv"), Path("new/orders.csv"), run_directory / "metrics.csv"):
        content = path.read_bytes()
        assert f"Cannot write {path}" in capture_cli_error(capsys, *command, f"{flag}={path}")
        assert path.read_bytes() == content


def test_predict_does_not_overwrite_moved_training_tables(run_directory):
    shutil.move("old", "archive")
    model = NodeClassifier.load_from_checkpoint(run_directory / "best.ckpt")
    with pytest.raises(InputError, match="did not write"):
        predict(model, make_shop_tables(directory="new"), "archive/items.csv")
    assert Path("archive/items.csv").read_text() == ITEMS


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_predict_overwrites_earlier_predictions_and_empty_files(extension, run_directory):
    output, embeddings = (run_directory / f"{name}.{extension}" for name in ("classes", "vectors"))
    output.touch()
    command = ["predict", f"--ckpt_path={run_directory}/best.ckpt"]
    for _ in range(2):
        main([*command, f"--output={output}", f"--embeddings={embeddings}"])
    assert output.stat().st_size > 0


def test_studies_do_not_overwrite_an_input_table_with_an_output_name():
    Path("results.csv").write_text(ORDERS)
    data = make_shop_tables(bought={"file": "results.csv"})
    for run_command in (
        lambda: grid(data, GCN(), [None], out="."),
        lambda: compare_samplers(data, ES(), [0.5], out="."),
        lambda: compare_samplers(EdgeList("results.csv", header=True), ES(), [0.5], out="."),
        lambda: tune(NodeClassifier(GCN()), data, out="graph.yaml"),
    ):
        with pytest.raises(InputError, match="is an input of the graph"):
            run_command()
    assert Path("results.csv").read_text() == ORDERS


def test_compare_samplers_does_not_overwrite_grid_results(demo):
    grid(demo, GCN(), [None], seeds=1, trainer={"max_epochs": 1}, workers=1)
    with pytest.raises(InputError, match="belongs to the run or study in study"):
        compare_samplers(demo, ES(), out="study")


def test_an_output_inside_a_table_directory_is_rejected():
    Path("orders").mkdir()
    check_not_input([Path("orders.parquet")], [Path("orders")])
    with pytest.raises(InputError, match="is an input of the graph"):
        check_not_input([Path("orders/new/part-9.parquet")], [Path("orders")])


@pytest.mark.parametrize(
    "command",
    [
        ["grid", "--backbones=GCN", "--augmenters=[null]"],
        ["tune", "--model.backbone=GCN"],
        ["inspect"],
        ["sample", "--samplers=[ES]"],
    ],
    ids=lambda command: command[0],
)
def test_a_url_as_output_path_creates_no_directory(command, capsys):
    assert "s3://" in capture_cli_error(
        capsys, *command, "--data=Demo", "--data.papers=120", "--out=s3://bucket/out"
    )
    assert not list(Path().iterdir())


def test_saved_sample_has_the_original_ids_of_every_node_type():
    compare_samplers(make_shop_tables(), ES(), [0.9], repeats=1, save_graphs=True)

    edges = {(row["source"], row["target"]) for row in read_csv_rows("samples/ES_0.9_edges.csv")}
    assert edges <= {(buyer, item) for buyer, item, _ in parse_cells(ORDERS)[1:]}
    nodes = read_csv_rows("samples/ES_0.9_nodes.csv")
    assert {row["id"] for row in nodes if row["type"] == "user"} == {"ann", "bob", "NA"}


def test_a_dataset_pickle_may_reference_only_allowed_types():
    with pytest.raises(InputError, match="pathlib"):
        AllowlistUnpickler(io.BytesIO(pickle.dumps(Path("file")))).load()
