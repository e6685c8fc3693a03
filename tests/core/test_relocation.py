"""Tests of copied or moved projects, and of tables that are edited before a run resumes."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import capture_cli_error, read_csv_rows
from shop_tables import ITEMS, ORDERS, make_shop_tables

from hetaug_pl import GCN, InputError, NodeClassifier, make_trainer
from hetaug_pl.cli import main
from hetaug_pl.core.relocation import relocate_paths

DATA_ARGS = ["--data=Tables", "--data.schema=tables/graph.yaml"]
FIT_ARGS = ["fit", *DATA_ARGS, "--model.backbone=GCN", "--trainer.max_epochs=2"]
RUN_DIRECTORY = "runs/tables_gcn_none_seed0"
ADDED_ITEM = "new,,,1,red,Toy\n"
LIBRARY_DIRECTORY = Path(__file__).parents[1] / "stored/format_1/library"


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
    make_shop_tables(directory="tables")
    return directory


def create_files(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name)


@pytest.mark.parametrize("relocate_project", [shutil.copytree, shutil.move])
def test_checkpoint_and_config_read_the_tables_of_the_copy(
    relocate_project, project_directory, monkeypatch, caplog
):
    main(FIT_ARGS)
    monkeypatch.chdir(project_directory.parent)
    relocate_project("project", "copy")
    shutil.rmtree("project/runs", ignore_errors=True)
    make_shop_tables(ITEMS + ADDED_ITEM, directory="copy/tables")

    main(["predict", f"--ckpt_path=copy/{RUN_DIRECTORY}/best.ckpt"])
    assert read_csv_rows("predictions.csv")[-1]["id"] == "new"
    assert f"Reading {Path('copy/tables/graph.yaml').absolute()}" in caplog.messages

    main(["fit", f"--config=copy/{RUN_DIRECTORY}/config.yaml"])
    assert (
        NodeClassifier.load_from_checkpoint(f"{RUN_DIRECTORY}/best.ckpt").backbone.schema.counts["item"] == 8
    )


def test_schema_flag_overrides_the_copy(project_directory):
    main(FIT_ARGS)
    shutil.copytree(project_directory, "../copy")
    make_shop_tables(ITEMS + ADDED_ITEM, directory="../copy/tables")

    main(
        [
            "predict",
            f"--ckpt_path=../copy/{RUN_DIRECTORY}/best.ckpt",
            f"--data.schema={project_directory}/tables/graph.yaml",
        ]
    )

    assert read_csv_rows("predictions.csv")[-1]["id"] == "77"


def test_study_and_its_checkpoints_read_the_tables_of_the_copy(project_directory, monkeypatch):
    main(
        [
            "grid",
            *DATA_ARGS,
            "--backbones=GCN",
            "--augmenters=[null]",
            "--seeds=1",
            "--trainer.max_epochs=1",
            "--workers=1",
        ]
    )
    (stored_row,) = read_csv_rows("study/results.csv")
    monkeypatch.chdir(shutil.copytree(project_directory, project_directory.with_name("copy")))
    shutil.rmtree(project_directory / "study")

    main(["grid", "--config=study/grid.yaml", "--workers=1"])
    assert read_csv_rows("study/results.csv") == [stored_row]

    make_shop_tables(ITEMS + ADDED_ITEM, directory="tables")
    main(["predict", f"--ckpt_path=study/{stored_row['run']}/best.ckpt"])
    assert read_csv_rows("predictions.csv")[-1]["id"] == "new"
    main(["grid", "--config=study/grid.yaml", "--workers=1"])
    assert read_csv_rows("study/results.csv")[0]["run"] != stored_row["run"]


@pytest.mark.parametrize(
    ("files", "save_directory", "expected"),
    [
        pytest.param(["old/graph.yaml", "old/runs/a/best.ckpt"], None, "new", id="format 1, copied"),
        pytest.param([], None, "new", id="format 1, moved"),
        pytest.param(["old/graph.yaml"], None, "old", id="format 1, trained on external tables"),
        pytest.param(["old/graph.yaml"], "new/runs/a", "old", id="trained on external tables"),
        pytest.param([], "new/runs/a", "old", id="external tables deleted"),
        pytest.param(["old/graph.yaml"], "old/results/b", "new", id="copied and renamed"),
    ],
)
def test_path_is_redirected_only_in_a_copy(files, save_directory, expected, tmp_path):
    create_files("new/graph.yaml", "new/runs/a/best.ckpt", *files)

    path = relocate_paths(
        str(tmp_path / "old/graph.yaml"),
        Path("new/runs/a/best.ckpt"),
        save_directory and str(tmp_path / save_directory),
    )

    assert path == str(tmp_path / expected / "graph.yaml")


@pytest.mark.parametrize(
    ("edited_tables", "digest_name"),
    [
        ({"orders": ORDERS.replace("ann,12", "bob,12")}, "edges"),
        ({"orders": ORDERS.replace("ann,12,1", "ann,12,9")}, "edge attributes"),
        ({"items": ITEMS.replace("20.25", "20.5")}, "features"),
        ({"items": ITEMS.replace("12,toy,val", "12,food,val")}, "labels"),
    ],
)
def test_resuming_on_edited_tables_is_rejected(edited_tables, digest_name, project_directory, capsys):
    main(FIT_ARGS)
    stored_files = {path: path.read_bytes() for path in Path(RUN_DIRECTORY).iterdir()}
    data = make_shop_tables(**edited_tables, directory="tables")

    assert f"graph's {digest_name} differ" in capture_cli_error(
        capsys, "fit", f"--ckpt_path={RUN_DIRECTORY}/last.ckpt"
    )
    with pytest.raises(InputError, match=f"graph's {digest_name} differ"):
        make_trainer(max_epochs=3).fit(NodeClassifier(GCN()), data, ckpt_path=f"{RUN_DIRECTORY}/last.ckpt")
    assert {path: path.read_bytes() for path in Path(RUN_DIRECTORY).iterdir()} == stored_files


def test_resuming_on_reordered_tables_continues(project_directory):
    def reverse_rows(table):
        header, *lines = table.splitlines(keepends=True)
        return "".join([header, *reversed(lines)])

    main(FIT_ARGS)
    make_shop_tables(reverse_rows(ITEMS), reverse_rows(ORDERS), directory="tables")

    for max_epochs in (3, 4):
        main(["fit", f"--ckpt_path={RUN_DIRECTORY}/last.ckpt", f"--trainer.max_epochs={max_epochs}"])
        assert json.loads(Path(RUN_DIRECTORY, "result.json").read_text())["epochs"] == max_epochs


def test_resuming_format_1_on_an_edited_edge_table_is_rejected(capsys):
    shutil.copytree(LIBRARY_DIRECTORY, ".", dirs_exist_ok=True)
    with Path("reviews.csv").open("a") as file:
        file.write("r00,b01,3\n")

    assert "graph's edges differ" in capture_cli_error(
        capsys, "fit", "--ckpt_path=runs/interrupted/last.ckpt"
    )
