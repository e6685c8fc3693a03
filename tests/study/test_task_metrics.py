"""Tests that grids, reports, tuning and inspection take their metrics from the task."""

import json
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
import torch
import yaml
from helpers import make_small_graph, read_csv_rows
from regression_task import RegressionTask
from sqlalchemy.pool import NullPool

from hetaug_pl import GCN, DropEdge, GraphData, InputError, NodeClassifier, grid, tune
from hetaug_pl.report import study_plots, tables
from hetaug_pl.study.inspection import inspect_graph
from hetaug_pl.tasks import TASKS

FAST_OPTIONS = {"trainer": {"max_epochs": 3}, "workers": 1}
FORMAT_1_HEADER = (
    "data,backbone,augmenter,seed,epochs,best_epoch,val_micro_f1,val_macro_f1,val_loss,"
    "test_micro_f1,test_macro_f1,test_loss,prepare_seconds,train_seconds,run,format_version"
)
RANKING_COLUMNS = ["val_roc_auc", "val_average_precision", "test_roc_auc", "test_average_precision"]


def make_data(labels):
    graph = make_small_graph()
    graph["paper"].y = labels
    return GraphData(graph)


@pytest.fixture
def binary_data():
    return make_data((torch.arange(60) % 7 < 3).long())


@pytest.fixture
def regression_data(monkeypatch):
    monkeypatch.setitem(TASKS, "regression", RegressionTask)
    return make_data(torch.rand(60) + 0.25)


def test_results_table_appends_the_other_metrics_with_empty_cells(binary_data, demo):
    study = grid({"binary": binary_data, "demo": demo}, GCN(), [None], 1, wandb=True, **FAST_OPTIONS)

    binary_row, demo_row = read_csv_rows("study/results.csv")
    assert list(binary_row) == list(study.rows[0]) == [*FORMAT_1_HEADER.split(","), *RANKING_COLUMNS]
    assert all(binary_row[column] and not demo_row[column] for column in RANKING_COLUMNS)
    assert yaml.safe_load(Path("study/grid.yaml").read_text())["metric"] == "micro_f1"
    assert tables.make_metric_table(study).columns == {
        "binary": ["Micro-F1", "Macro-F1", "ROC-AUC", "Average precision"],
        "demo": ["Micro-F1", "Macro-F1"],
    }


def test_wide_metric_table_keeps_two_metrics_and_the_compared_one(binary_data):
    study = grid({"a": binary_data, "b": binary_data}, GCN(), [None], 1, metric="roc_auc", **FAST_OPTIONS)

    assert tables.make_metric_table(study).columns["b"] == ["Micro-F1", "Macro-F1", "ROC-AUC"]


@pytest.mark.parametrize(("monitor", "label"), [("auto", "Micro-F1"), ("val_roc_auc", "ROC-AUC")])
def test_learning_curve_falls_back_to_a_logged_metric(monitor, label, binary_data):
    study = grid(binary_data, GCN(), [None], 1, model={"monitor": monitor}, metric="roc_auc", **FAST_OPTIONS)

    assert "validation ROC-AUC" in study.recommendation()[0]
    assert study_plots.plot_learning_curves(study, "GraphData").get_supylabel() == f"Validation {label}"


def test_stored_run_without_ranking_metrics_is_kept(binary_data):
    (row,) = grid(binary_data, GCN(), [None], 1, **FAST_OPTIONS).rows
    path = Path("study", row["run"], "result.json")
    result = {key: value for key, value in json.loads(path.read_text()).items() if key not in RANKING_COLUMNS}
    path.write_text(json.dumps(result))
    lines = Path("study/results.csv").read_text().splitlines()
    Path("study/results.csv").write_text("\n".join(line.rsplit(",", 4)[0] for line in lines))

    with pytest.raises(InputError, match="has no val_roc_auc: it is from an earlier release"):
        grid(binary_data, GCN(), [None], 2, metric="roc_auc", **FAST_OPTIONS)
    assert len(list(Path("study/runs").iterdir())) == 1
    assert Path("study/report.html").exists()

    study = grid(binary_data, GCN(), [None], 2, **FAST_OPTIONS)
    assert [row["test_roc_auc"] is None for row in study.rows] == [True, False]
    assert Path("study/table.md").read_text().count("(1 of 2 seeds)") == 2
    assert json.loads(path.read_text()) == result
    assert not list(Path("study").glob("earlier_*"))


def test_undefined_metric_stops_the_grid_after_one_run():
    graph = make_small_graph()
    graph["paper"].y = (torch.arange(60) % 2).where(~graph["paper"].test_mask, 0)

    with pytest.raises(InputError, match=r"has no test_roc_auc.*undefined"):
        grid(GraphData(graph), GCN(), [None], 3, metric="roc_auc", **FAST_OPTIONS)
    assert len(read_csv_rows("study/results.csv")) == 1


def test_tasks_without_a_common_metric_raise_input_error(regression_data, demo):
    with pytest.raises(InputError, match="share no metric"):
        grid([regression_data, demo], GCN(), [None], 1, **FAST_OPTIONS)
    assert not Path("study").exists()


def test_grid_prefers_low_values_of_a_minimized_metric(regression_data):
    study = grid(regression_data, GCN(), {"none": None, "a": DropEdge(), "b": DropEdge()}, 3, **FAST_OPTIONS)
    assert (study.metric, study.failures) == ("mae", [])
    assert "a decrease in test MAE" in Path("study/report.html").read_text()
    assert study_plots.plot_learning_curves(study, "GraphData").get_supylabel() == "Validation MAE"

    # These errors are far below 1 / node_count, the resolution of a fraction.
    errors = {"none": 0.005, "a": 0.002, "b": 0.009}
    rows = [row | dict.fromkeys(("val_mae", "test_mae"), errors[row["augmenter"]]) for row in study.rows]
    study = replace(study, rows=rows)

    assert "use GCN with a (validation MAE 0.002). It gains 0.003 in MAE" in study.recommendation()[0]
    assert tables.make_metric_table(study).rows["GCN"] == {
        "none": [tables.Entry("0.005 ± 0", 0, False)],
        "a": [tables.Entry("0.002 ± 0", 1, True)],
        "b": [tables.Entry("0.009 ± 0", -1, False)],
    }
    (image,) = study_plots.plot_gains(study).axes[0].images
    assert [blue > red for red, _, blue, _ in image.to_rgba(image.get_array())[0]] == [True, False]


def test_tune_minimizes_a_minimized_metric(regression_data):
    result = tune(NodeClassifier(GCN()), regression_data, 2, 1, **FAST_OPTIONS)

    storage = optuna.storages.RDBStorage("sqlite:///tuned.trials.db", engine_kwargs={"poolclass": NullPool})
    values = [trial.value for trial in optuna.load_study(study_name=None, storage=storage).trials]
    assert result.monitor == "val_mae"
    assert result.after == min(values) < max(values)


def test_inspect_skips_class_tables_for_float_labels(regression_data):
    summaries = {table.title: table for table in inspect_graph(regression_data)}

    assert "Classes" not in summaries
    assert "Homophily" not in summaries["Metapaths"].columns
