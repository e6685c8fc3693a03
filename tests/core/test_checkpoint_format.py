"""Tests that format-1 runs and studies load completely. The files in stored/ are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import read_csv_rows

from hetaug_pl.cli import main


@pytest.fixture(autouse=True)
def _copy_stored_files(_isolate_test):
    for name in ("run", "study", "tables"):
        shutil.copytree(Path(__file__).parents[1] / "stored" / "format_1" / name, name)


def test_run_reproduces_its_metrics_resumes_and_retrains_from_its_config(capsys):
    expected = json.loads(Path("run/result.json").read_text())

    main(["test", "--ckpt_path=run/best.ckpt"])
    assert f"test_macro_f1  {expected['test_macro_f1']:.4f}" in capsys.readouterr().out

    main(["fit", "--ckpt_path=run/last.ckpt", f"--trainer.max_epochs={expected['epochs'] + 2}"])
    assert sum(bool(row["val_loss"]) for row in read_csv_rows("run/metrics.csv")) == expected["epochs"] + 2

    main(["fit", "--config=run/config.yaml", "--trainer.max_epochs=1"])
    assert Path("runs/demo_hgt_mahga_seed0/result.json").exists()


def test_tables_model_reproduces_its_predictions():
    main(["predict", "--ckpt_path=tables/best.ckpt"])

    for actual, expected in zip(
        read_csv_rows("predictions.csv"), read_csv_rows("tables/predictions.csv"), strict=True
    ):
        assert actual["id"] == expected["id"]
        assert float(actual["probability_toy"]) == pytest.approx(float(expected["probability_toy"]), abs=1e-5)


def test_study_reuses_every_run():
    stored_rows = read_csv_rows("study/results.csv")

    main(["grid", "--config=study/grid.yaml", "--seeds=3", "--workers=1"])

    rows = read_csv_rows("study/results.csv")
    assert [row for row in rows if row["seed"] != "2"] == stored_rows
    assert len(rows) == 6
    assert Path("study/report.html").exists()
