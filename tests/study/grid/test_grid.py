"""Tests of the grid: its cells, its output directory and its workers."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import torch
import yaml
from helpers import (
    AUGMENTERS,
    BACKBONES,
    capture_cli_error,
    make_fast_augmenter,
    make_small_graph,
    read_csv_rows,
    wait_until,
)

from hetaug_pl import (
    GAUG,
    GCN,
    GWB,
    HGT,
    MAHGA,
    Augmenter,
    Demo,
    DropEdge,
    GraphData,
    InputError,
    MHAug,
    NodeClassifier,
    fit,
    grid,
    make_trainer,
)
from hetaug_pl.cli import main
from hetaug_pl.study.fingerprint import compute_model_digest
from hetaug_pl.utils.file_io import acquire_file_lock

FAST_OPTIONS = {"trainer": {"max_epochs": 3}, "workers": 1}
DEMO = '{"class_path": "Demo", "init_args": {"papers": 120}}'
COMMAND = ["grid", f"--data=[{DEMO}]", "--backbones=[GCN,HPN]", "--augmenters=[null,DropEdge]", "--seeds=2"]
FAST_FLAGS = ["--trainer.max_epochs=2", "--workers=1"]


@pytest.fixture(autouse=True)
def _disable_tsne(monkeypatch):
    monkeypatch.setattr("hetaug_pl.report.study_plots.plot_embeddings", lambda *_: None)  # see test_report.py


def read_rows_without_timings(directory="study"):
    return [
        {key: value for key, value in row.items() if "seconds" not in key}
        for row in read_csv_rows(f"{directory}/results.csv")
    ]


def get_result_mtimes(directory="study"):
    return {path: path.stat().st_mtime_ns for path in Path(directory).glob("runs/*/result.json")}


def test_grid_command_writes_a_row_per_run_and_its_config_reuses_them(capsys, recwarn):
    main([*COMMAND, *FAST_FLAGS])

    output, previous_mtimes, table = (
        capsys.readouterr(),
        get_result_mtimes(),
        read_csv_rows("study/results.csv"),
    )
    assert [(row["backbone"], row["augmenter"], row["seed"]) for row in table] == [
        (backbone, augmenter, seed)
        for backbone in ("GCN", "HPN")
        for augmenter in ("none", "DropEdge")
        for seed in "01"
    ]
    for row in table:
        stored_result = json.loads(Path("study", row["run"], "result.json").read_text())
        assert {key: str(value) for key, value in stored_result.items() if not isinstance(value, dict)} | {
            "run": row["run"]
        } == row
    assert Path("study/table.md").read_text() in output.out
    assert "8/8" in output.err
    assert not [str(warning.message) for warning in recwarn]

    Path("study").rename("moved")
    main(["grid", "--config=moved/grid.yaml"])
    Path("moved").rename("study")
    assert get_result_mtimes() == previous_mtimes
    main(["test", f"--ckpt_path=study/{table[-1]['run']}/best.ckpt"])
    assert f"{float(table[-1]['test_macro_f1']):.4f}" in capsys.readouterr().out.splitlines()[-1]


def test_every_combination_finishes_and_the_saved_config_reuses_it(demo):
    augmenters = [None, *(make_fast_augmenter(cls) for cls in AUGMENTERS if cls is not Augmenter)]
    study = grid(
        demo, [cls(hidden=16) for cls in BACKBONES], augmenters, 1, trainer={"max_epochs": 1}, workers=1
    )

    assert study.failures == []
    assert len(previous_mtimes := get_result_mtimes()) == len(BACKBONES) * len(augmenters)
    main(["grid", "--config=study/grid.yaml"])
    assert get_result_mtimes() == previous_mtimes


@pytest.mark.parametrize(
    "make_augmenter",
    [lambda: make_fast_augmenter(MAHGA), lambda: make_fast_augmenter(GAUG, variant="O"), MHAug],
)
def test_shared_augmenter_is_prepared_once_and_matches_fit(demo, make_augmenter, monkeypatch):
    cls, learn_calls = type(make_augmenter()), []
    monkeypatch.setattr(
        cls,
        "learn",
        lambda self, graph, original_learn=cls.learn: learn_calls.append(original_learn(self, graph)),
    )

    study = grid(demo, [GCN(), HGT(16)], [make_augmenter()], [7], **FAST_OPTIONS)

    assert len(learn_calls) == 1
    for row, backbone in zip(study.rows, (GCN(), HGT(16)), strict=True):
        torch.manual_seed(7)
        assert (
            fit(NodeClassifier(backbone, make_augmenter()), demo, make_trainer(max_epochs=3))["test_loss"]
            == row["test_loss"]
        )


def test_changed_inputs_train_new_runs_and_keep_old_ones():
    def count_new_runs(graph, backbone=None, seeds=1, **changes):
        previous_mtimes = get_result_mtimes()
        grid(GraphData(graph), backbone or GCN(), [None], seeds, **FAST_OPTIONS | changes)
        assert previous_mtimes.items() <= get_result_mtimes().items()
        return len(get_result_mtimes()) - len(previous_mtimes)

    graph = make_small_graph()
    assert [count_new_runs(graph), count_new_runs(graph), count_new_runs(graph, seeds=2)] == [1, 0, 1]
    assert not list(Path("study").glob("earlier_*"))
    table = read_csv_rows("study/results.csv")
    assert count_new_runs(graph, GCN(dropout=0.1)) == 1
    assert read_csv_rows("study/earlier_1/results.csv") == table
    assert [
        count_new_runs(graph, model={"lr": 0.1}),
        count_new_runs(graph, trainer={"max_epochs": 4}),
        count_new_runs(graph),
    ] == [1, 1, 0]
    graph["paper"].x[3, 3] += 1
    assert count_new_runs(graph) == 1


def test_editing_a_custom_augmenter_changes_the_run_key(demo):
    for factor, weight in ((1, 1), (1, 1), (2, 1), (2, 3)):
        scope = {"Augmenter": Augmenter, "__name__": "__main__"}
        exec(
            f"class Custom(Augmenter):\n weight = {weight}\n def penalty(self, step): return {factor}",
            scope,
        )
        grid(demo, GCN(), [scope["Custom"]()], 1, **FAST_OPTIONS)

    assert len(get_result_mtimes()) == 3


def test_editing_a_custom_estimator_changes_the_digest():
    def compute_digest_for(value):
        class Custom(GWB):
            strength = value

        return compute_model_digest(NodeClassifier(GCN(), MAHGA(estimator=Custom())))

    assert compute_digest_for(1) == compute_digest_for(1) != compute_digest_for(2)


def test_preset_falls_back_to_the_baseline_and_absent_scopes_are_ignored(demo):
    Path("tuned").mkdir()
    Path("tuned/demo_gcn_none.yaml").write_text("model: {lr: 0.03, augmenter: null}")
    options = {"presets": Path("tuned"), "trainer": {"max_epochs": 1}, "workers": 1}

    study = grid(demo, GCN(), DropEdge(0.1), 1, settings={"ACM/NASA": {"lr": 1}}, **options)

    model = yaml.safe_load(Path("study", study.rows[0]["run"], "config.yaml").read_text())["model"]
    assert (model["lr"], model["augmenter"]["init_args"]["rate"]) == (0.03, 0.1)


def test_settings_and_presets_apply_only_to_matching_cells():
    Path("tuned").mkdir()
    Path("tuned/demo_gcn_dropedge.yaml").write_text(
        "model: {lr: 1e-2, augmenter: {class_path: DropEdge, init_args: {rate: 0.6}}}"
    )
    Path("grid.yaml").write_text(f"""
        data: [{DEMO}]
        backbones: [GCN, {{class_path: HGT, init_args: {{hidden: 8}}}}]
        augmenters: [null, DropEdge]
        seeds: [5]
        presets: tuned
        model: {{patience: 9, monitor: val_loss}}
        settings:
          HGT/DropEdge: {{lr: 0.3, augmenter: {{rate: 0.1}}}}
          HGT: {{lr: 0.2, backbone.heads: 2}}
    """)
    main(["grid", "--config=grid.yaml", *FAST_FLAGS])

    models = [
        yaml.safe_load(Path("study", row["run"], "config.yaml").read_text())["model"]
        for row in read_rows_without_timings()
    ]
    assert [(model["lr"], model["patience"]) for model in models] == [
        (GCN.lr, 9),
        (0.01, 9),
        (0.2, 9),
        (0.3, 9),
    ]
    assert [models[index]["augmenter"]["init_args"]["rate"] for index in (1, 3)] == [0.6, 0.1]
    assert models[3]["backbone"] == HGT(8, heads=2).get_config()
    assert "only one side of the comparison has a preset" in Path("study/report.html").read_text()


def test_duplicate_classes_are_named_by_differing_arguments(demo):
    study = grid(demo, GCN(), [DropEdge(0.1), DropEdge(0.5)], 1, **FAST_OPTIONS)

    assert study.augmenters == ["DropEdge(rate=0.1)", "DropEdge(rate=0.5)"]
    assert "Add null" in study.recommendation()[0]


def test_failed_run_is_reported_and_retried(capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(DropEdge, "draw", lambda self, graph: 1 / self.seed and graph)
        with pytest.raises(SystemExit, match="1"):
            main([*COMMAND, *FAST_FLAGS])

    failures = read_csv_rows("study/failures.csv")
    assert [(row["augmenter"], row["seed"]) for row in failures] == [("DropEdge", "0")] * 2
    assert "1 / self.seed" in Path("study", failures[0]["log"]).read_text()
    assert all(
        "ZeroDivisionError" in text
        for text in (capsys.readouterr().out, Path("study/report.html").read_text())
    )
    assert "(1 of 2 seeds)" in Path("study/table.md").read_text()
    assert len(previous_mtimes := get_result_mtimes()) == 6

    main([*COMMAND, *FAST_FLAGS])
    assert previous_mtimes.items() < get_result_mtimes().items()
    assert not [*Path("study").glob("failures.csv"), *Path("study").glob("failed/*")]


def test_killed_grid_leaves_no_worker_and_resumes():
    arguments = [*COMMAND, "--trainer.max_epochs=30", "--model.patience=null", "--workers=2"]
    with subprocess.Popen(
        [sys.executable, "-m", "hetaug_pl", *arguments], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(
                lambda: len(get_result_mtimes()) > 1 and list(Path("study").glob("unfinished/*/*/last.ckpt"))
            )
            workers = psutil.Process(process.pid).children()
        finally:
            process.kill()
    wait_until(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers), 10)
    assert len(previous_mtimes := get_result_mtimes()) < 8

    main([*arguments, "--workers=1"])
    main([*arguments, "--workers=1", "--out=uninterrupted"])

    assert previous_mtimes.items() < get_result_mtimes().items()
    for actual, expected in zip(
        read_rows_without_timings(), read_rows_without_timings("uninterrupted"), strict=True
    ):
        assert actual["run"] == expected["run"]
        assert float(actual["test_loss"]) == pytest.approx(float(expected["test_loss"]), rel=1e-2)
    assert not Path("study/unfinished").exists()


def test_sigterm_terminates_workers_and_prints_resume_advice(capsys, monkeypatch):
    workers = []

    def raise_sigterm(executor):
        workers.extend(psutil.Process(pid) for worker in executor.workers for pid in worker.pool._processes)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("hetaug_pl.study.executors.local.ProcessExecutor.wait_for_result", raise_sigterm)
    previous_handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with pytest.raises(SystemExit, match="143"):
        main([*COMMAND, "--workers=2"])

    assert signal.signal(signal.SIGTERM, previous_handler) is signal.SIG_DFL
    assert capsys.readouterr().err.endswith("Run the same command again to continue.\n")
    assert workers
    assert not any(worker.is_running() for worker in workers)


def test_interrupted_cleanup_completes_on_the_next_call(demo, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "hetaug_pl.study.grid.directory.StudyDirectory._clean_up_run", Mock(side_effect=KeyboardInterrupt)
        )
        with pytest.raises(KeyboardInterrupt):
            grid(demo, GCN(), [None], 1, **FAST_OPTIONS)
    assert list(Path("study").glob("runs/*/last.ckpt"))

    assert len(grid(demo, GCN(), [None], 1, **FAST_OPTIONS).rows) == 1
    assert not list(Path("study").glob("runs/*/last.ckpt"))
    assert not Path("study/unfinished").exists()


def test_worker_keeps_its_dataset_when_its_memory_grows(demo):
    class MemoryGrowthAugmenter(Augmenter):
        def learn(self, graph):
            time.sleep(1.1)  # loky checks the memory once per second
            if self.seed in (2, 3):
                torch.retained_tensor = torch.ones(100_000_000)

    assert grid(demo, GCN(), [MemoryGrowthAugmenter()], 6, **FAST_OPTIONS | {"workers": 2}).failures == []


def test_crashed_job_is_retried_up_to_the_limit(demo, monkeypatch):
    monkeypatch.setattr("hetaug_pl.study.executors.local.MAX_RETRIES", 1)

    class CrashingAugmenter(Augmenter):
        def learn(self, graph):
            if self.seed == 1 or (self.seed == 0 and not Path("crashed").exists()):
                Path("crashed" if self.seed == 0 else "again").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    study = grid(demo, GCN(), [CrashingAugmenter()], 3, **FAST_OPTIONS | {"workers": 2})

    assert [row["seed"] for row in study.rows] == [0, 2]
    assert [(row["seed"], "worker crashed" in row["error"]) for row in study.failures] == [(1, True)]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--backbones=[HGTT]", "Did you mean HGT?"),
        ("--augmenters=[none,MAGHA]", "Did you mean MAHGA?"),
        ("--augmenters=[DropEdge,DropEdge]", "has DropEdge twice"),
        ("--augmenters=[]", "augmenters is empty"),
        ("--seeds=0", "seeds must be at least 1"),
        ("--seeds=[1,1]", "must be distinct"),
        ("--seeds=1000000000", "the limit is 100,000"),
        ("--trainer.max_epoch=3", "Did you mean max_epochs?"),
        ("--trainer.devices=2", "cannot set trainer.devices"),
        ("--model.backbone.heads=2", "In Demo/GCN/none: Unknown option of GCN: 'heads'"),
        ("--model.lr=fast", "model.lr"),
        ('--settings={"HPM": {"lr": 1}}', "Did you mean HPN?"),
        ('--settings={"HPN/GCN": {"lr": 1}}', "no cell has all those names"),
        ("--trainer.max_epochs=five", "trainer.max_epochs"),
        ("--presets=.", "No cell has a preset"),
        ("--presets=nowhere", "existing directory; got nowhere"),
        ("--metric=roc_auc", "metric must be one of micro_f1, macro_f1 for data=Demo; got 'roc_auc'"),
        ("--model.monitor=val_roc_auc", "monitor must be one of"),
        ("--format_version=99", "Upgrade it"),
    ],
)
def test_invalid_arguments_exit_with_one_line_and_write_nothing(argument, message, capsys):
    assert message in capture_cli_error(capsys, *COMMAND, argument)
    assert not Path("study").exists()


def test_invalid_augmenters_raise_input_error(demo):
    changed_augmenter = DropEdge()
    changed_augmenter.rate = 0.9
    for augmenter, message in (
        (changed_augmenter, "rate was changed after"),
        (DropEdge, "Pass DropEdge"),
        ("NASA", "must be an Augmenter instance"),
    ):
        with pytest.raises(InputError, match=message):
            grid(demo, GCN(), [augmenter])


def test_locked_or_corrupt_directory_raises_input_error():
    arguments = Demo(papers=60), GCN(), [None], 1
    with (
        acquire_file_lock(Path("study/.lock"), ""),
        pytest.raises(InputError, match="Another grid is running"),
    ):
        grid(*arguments, **FAST_OPTIONS)

    (row,) = grid(*arguments, **FAST_OPTIONS).rows
    Path("study", row["run"], "result.json").write_text("{")
    with pytest.raises(InputError, match="missing or corrupt"):
        grid(*arguments, **FAST_OPTIONS)


@pytest.mark.parametrize(("config", "run_count"), [("table2.yaml", 10), ("table3.yaml", 7)])
def test_builtin_table_configs_run_by_file_name(config, run_count):
    overrides = ["--data=[{class_path: Demo, init_args: {papers: 60}}]", "--backbones=HGT", "--seeds=1"]

    main(["grid", "--config", config, *overrides, "--trainer.max_epochs=1", "--workers=1"])

    assert len(read_csv_rows(Path(config).with_suffix("") / "results.csv")) == run_count
