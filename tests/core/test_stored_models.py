"""Format-1 checkpoints of every backbone and augmenter, a tuning database and a study on tables.

The first release wrote these files in /tmp/example, which does not exist when the tests run.
"""

import json
import shutil
from pathlib import Path

import optuna
import pytest
import torch
import yaml
from helpers import read_csv_rows
from stored_programs import LinearModule, load_graph_data, make_callback_trainer, make_classifier

from hetaug_pl import NodeClassifier, Tables, fit, make_trainer, predict
from hetaug_pl.cli import main
from hetaug_pl.graph.neighborhood import MIN_SHARED_ENTRIES
from hetaug_pl.run.trainer import TRAINER_DEFAULTS

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "format_1"
RUN_NAMES = sorted(path.name for path in (STORED_DIRECTORY / "library" / "runs").iterdir())


@pytest.fixture(autouse=True)
def _copy_stored_files(_isolate_test, monkeypatch):
    # conftest lowers this threshold, which changes the attention dropout masks.
    monkeypatch.setattr("hetaug_pl.graph.neighborhood.MIN_SHARED_ENTRIES", MIN_SHARED_ENTRIES)
    shutil.copytree(STORED_DIRECTORY / "library", ".", dirs_exist_ok=True)
    shutil.copytree(STORED_DIRECTORY / "python", "python")


def assert_same_predictions(actual_path, expected_path):
    for actual, expected in zip(read_csv_rows(actual_path), read_csv_rows(expected_path), strict=True):
        assert actual.keys() == expected.keys()
        assert (actual["id"], actual["prediction"]) == (expected["id"], expected["prediction"])
        for column in expected.keys() - {"id", "prediction"}:
            assert float(actual[column]) == pytest.approx(float(expected[column]), abs=1e-5)


def assert_same_losses(actual_path, expected_path):
    for column in ("train_loss", "val_loss"):
        actual, expected = (
            [float(row[column]) for row in read_csv_rows(path) if row[column]]
            for path in (actual_path, expected_path)
        )
        assert actual == pytest.approx(expected, rel=1e-4)


def read_trials(database):
    storage = optuna.storages.RDBStorage(f"sqlite:///{database}")
    try:
        return {
            study.study_name: [
                (trial.number, trial.state, trial.params, trial.value, trial.intermediate_values)
                for trial in optuna.load_study(study_name=study.study_name, storage=storage).trials
            ]
            for study in storage.get_all_studies()
        }
    finally:
        storage.engine.dispose()


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_checkpoint_reproduces_its_predictions(run_name):
    main(["predict", f"--ckpt_path=runs/{run_name}/best.ckpt"])

    assert_same_predictions("predictions.csv", f"runs/{run_name}/predictions.csv")


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_config_trains_to_the_stored_losses(run_name):
    config = f"--config=runs/{run_name}/config.yaml"
    main(["fit", config, "--trainer.default_root_dir=retrained"])

    (run_directory,) = Path("retrained").iterdir()
    assert_same_losses(run_directory / "metrics.csv", f"runs/{run_name}/metrics.csv")


def test_last_checkpoint_resumes_with_its_best_metric_and_wait_count():
    arguments = "--ckpt_path=runs/interrupted/last.ckpt", "--trainer.max_epochs=60"
    main(["fit", *arguments])

    # The checkpoint has epochs 0 to 11. The best epoch is 8, and `patience` is 8.
    actual, expected = (
        json.loads(Path("runs/interrupted", name).read_text())
        for name in ("result.json", "resumed_result.json")
    )
    assert (actual["best_epoch"], actual["epochs"]) == (8, 17)
    for key in ("val_loss", "val_micro_f1", "test_loss", "test_macro_f1"):
        assert actual[key] == pytest.approx(expected[key], abs=1e-5)
    assert_same_losses("runs/interrupted/metrics.csv", "runs/interrupted/resumed_metrics.csv")


def test_tuning_database_continues_with_all_its_trials():
    ((study_name, stored_trials),) = read_trials("tuned.trials.db").items()

    main(["tune", "--config=tune.yaml", "--format_version=1", "--trials=4", "--workers=1"])

    studies = read_trials("tuned.trials.db")
    assert list(studies) == [study_name]
    assert studies[study_name][:3] == stored_trials
    assert len(studies[study_name]) == 4
    assert not list(Path().glob("tuned_earlier_*"))


def test_tuning_with_newer_defaults_starts_a_second_search(monkeypatch, caplog):
    monkeypatch.setitem(TRAINER_DEFAULTS, "max_epochs", 2)
    stored_studies, stored_config = read_trials("tuned.trials.db"), Path("tuned.yaml").read_text()

    main(["tune", "--config=tune.yaml", "--trials=1", "--workers=1"])

    studies = read_trials("tuned.trials.db")
    assert len(studies) == 2
    assert {name: studies[name] for name in stored_studies} == stored_studies
    assert Path("tuned_earlier_1.yaml").read_text() == stored_config
    assert caplog.text.count("add --format_version 1") == 1


def test_tuned_config_keeps_its_implicit_max_epochs(monkeypatch, capsys):
    monkeypatch.setattr("hetaug_pl.cli.lightning_cli.TRAINER_DEFAULTS", TRAINER_DEFAULTS | {"max_epochs": 2})
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "--config=tuned.yaml", "--print_config"])

    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["trainer"]["max_epochs"], config["model"]["monitor"]) == (300, "val_micro_f1")
    assert config["data"]["init_args"]["schema"] == str(Path("graph.yaml").absolute())


def test_grid_with_newer_defaults_retrains_and_keeps_the_stored_runs(monkeypatch, caplog):
    monkeypatch.setitem(TRAINER_DEFAULTS, "max_epochs", 2)
    stored_rows = read_csv_rows("study/results.csv")
    command = ["grid", "--config=compare.yaml", "--workers=1"]

    main([*command, "--seeds=1"])

    assert caplog.text.count("add --format_version 1") == 1
    rows = read_csv_rows("study/results.csv")
    assert [(row["format_version"], row["epochs"]) for row in rows] == [("2", "2")] * 3
    assert read_csv_rows("study/earlier_1/results.csv") == stored_rows
    main([*command, "--format_version=1"])
    assert read_csv_rows("study/results.csv") == stored_rows


def test_study_on_tables_reuses_every_run():
    stored_rows = read_csv_rows("study/results.csv")

    main(["grid", "--config=study/grid.yaml", "--workers=1"])
    main(["grid", "--config=study/grid.yaml", "--workers=1", "--trainer.max_epochs=300"])

    assert read_csv_rows("study/results.csv") == stored_rows
    assert len(list(Path("study/runs").iterdir())) == 6


def test_study_on_tables_trains_a_missing_run_to_its_stored_result():
    stored_row = next(row for row in read_csv_rows("study/results.csv") if row["augmenter"] == "LA")
    shutil.rmtree(Path("study", stored_row["run"]))

    main(["grid", "--config=study/grid.yaml", "--workers=1"])

    (row,) = (row for row in read_csv_rows("study/results.csv") if row["run"] == stored_row["run"])
    assert (row["format_version"], row["epochs"]) == ("2", stored_row["epochs"])
    assert float(row["test_loss"]) == pytest.approx(float(stored_row["test_loss"]), abs=1e-5)


@pytest.mark.parametrize(
    "load_model", [make_classifier, lambda: NodeClassifier.load_from_checkpoint("python/run/best.ckpt")]
)
def test_python_program_reproduces_its_predictions(load_model):
    data = load_graph_data("python/graph.json")
    predict(load_model(), data, "predictions.csv", ckpt_path="python/run/best.ckpt")

    assert_same_predictions("predictions.csv", "python/run/predictions.csv")


def test_python_program_reproduces_its_test_metrics():
    trainer, data = make_trainer(), load_graph_data("python/graph.json")
    (metrics,) = trainer.test(make_classifier(), datamodule=data, ckpt_path="python/run/best.ckpt")

    expected = json.loads(Path("python/run/result.json").read_text())
    assert metrics["test_loss"] == pytest.approx(expected["test_loss"], abs=1e-5)


def test_python_program_resumes_to_the_stored_losses():
    fit(make_classifier(), load_graph_data("python/graph.json"), {"max_epochs": 7}, "python/run/last.ckpt")

    assert_same_losses("python/run/metrics.csv", "python/run/resumed_metrics.csv")


@pytest.mark.filterwarnings("ignore:You passed in a `val_dataloader`")
def test_augmenter_callback_restores_its_state():
    torch.manual_seed(1)  # preparing the augmenter again would generate different features
    trainer, data = make_callback_trainer(), load_graph_data("python/graph.json")
    (logits,) = trainer.predict(LinearModule(), data, ckpt_path="python/callback.ckpt", weights_only=True)

    expected = torch.tensor(json.loads(Path("python/callback_logits.json").read_text()))
    torch.testing.assert_close(logits, expected, atol=1e-5, rtol=0)


def test_trainer_fit_resumes_with_the_stored_wait_count():
    stored_model = NodeClassifier.load_from_checkpoint("runs/interrupted/last.ckpt")
    model = NodeClassifier(stored_model.backbone, stored_model.augmenter, lr=0.03, patience=8)
    trainer = make_trainer()

    trainer.fit(model, Tables("graph.yaml"), ckpt_path="runs/interrupted/last.ckpt")

    assert trainer.current_epoch == 17
