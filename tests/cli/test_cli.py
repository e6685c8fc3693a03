"""End-to-end tests of fit, validate, test and predict, and of the CLI's help and error messages."""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml
from cli_runs import BASELINE_ARGS, assert_same_run, read_result, run_fit
from helpers import capture_cli_error, get_builtin_subclasses, read_csv_rows
from jsonargparse import ArgumentParser
from pyarrow import parquet
from sklearn.metrics import f1_score

from hetaug_pl import GCN, Demo, InputError, NodeClassifier
from hetaug_pl.cli import main
from hetaug_pl.cli.help import COMMAND_SUMMARIES
from hetaug_pl.config.files import BUILTIN_CONFIG_DIRECTORY, apply_overrides, read_config
from hetaug_pl.core.configurable import Configurable

AUGMENTER_ARGS = ["--model.augmenter=MAHGA", "--model.augmenter.rcvae.steps=5"]
CALLBACK_ARGS = ["--trainer.callbacks+=MAHGA", "--trainer.callbacks.rcvae.steps=5"]


def test_fit_writes_a_run_directory_and_prints_progress_and_metrics(capsys, recwarn):
    run_directory = run_fit("runs", *AUGMENTER_ARGS, "--seed_everything=7")

    assert run_directory.name == "demo_hgt_mahga_seed7"
    assert {path.name for path in run_directory.iterdir()} == {
        ".lock",
        "config.yaml",
        "best.ckpt",
        "last.ckpt",
        "metrics.csv",
        "result.json",
    }
    result = json.loads((run_directory / "result.json").read_text())
    assert [result[key] for key in ("data", "backbone", "augmenter", "seed", "epochs")] == [
        "Demo",
        "HGT",
        "MAHGA",
        7,
        4,
    ]
    assert min(result["prepare_seconds"], result["train_seconds"]) > 0
    assert result["val_micro_f1"] == max(
        float(row["val_micro_f1"] or 0) for row in read_csv_rows(run_directory / "metrics.csv")
    )
    output = capsys.readouterr()
    assert f"test_micro_f1  {result['test_micro_f1']:.4f}" in output.out
    assert all(stage in output.err for stage in ("Feature generator", "Graphon", "Training"))
    assert not [str(warning.message) for warning in recwarn]


def test_saved_config_and_seed_reproduce_a_run():
    first_directory = run_fit("runs", *AUGMENTER_ARGS, "--seed_everything=3")
    main(["fit", "--config", str(first_directory / "config.yaml")])

    assert_same_run(first_directory, Path("runs/demo_hgt_mahga_seed3_2"))
    other_seed_directory = run_fit("runs", *AUGMENTER_ARGS, "--seed_everything=4")
    assert read_result(other_seed_directory)["test_loss"] != read_result(first_directory)["test_loss"]


@pytest.mark.parametrize("augmenter", [[], AUGMENTER_ARGS, CALLBACK_ARGS])
def test_checkpoint_is_sufficient_to_validate_test_and_predict(augmenter, capsys, recwarn):
    run_directory = run_fit("runs", *augmenter, epochs=8)
    result = read_result(run_directory)
    shutil.move(run_directory / "best.ckpt", "standalone.ckpt")
    shutil.rmtree("runs")
    capsys.readouterr()

    main(["validate", "--ckpt_path=standalone.ckpt"])
    main(["test", "--ckpt_path=standalone.ckpt"])
    printed_metrics = dict(line.split() for line in capsys.readouterr().out.splitlines())
    main(["predict", "--ckpt_path=standalone.ckpt", "--output=out.csv", "--embeddings=embeddings.parquet"])

    assert printed_metrics == {key: f"{value:.4f}" for key, value in result.items() if key.endswith("f1")}
    data, rows = Demo(papers=120), read_csv_rows("out.csv")
    assert list(rows[0]) == ["id", "prediction", *(f"probability_{name}" for name in data.classes)]
    predictions = torch.tensor([data.classes.index(row["prediction"]) for row in rows])
    test_mask = data.graph["paper"].test_mask
    for average in ("micro", "macro"):
        expected = f1_score(data.graph["paper"].y[test_mask], predictions[test_mask], average=average)
        assert result[f"test_{average}_f1"] == pytest.approx(expected)
    assert parquet.read_table("embeddings.parquet").shape == (120, 17)
    assert not Path("runs").exists()
    assert not [str(warning.message) for warning in recwarn]


def test_config_after_ckpt_path_does_not_discard_the_weights(capsys):
    run_directory = run_fit("runs", *CALLBACK_ARGS)
    main(["test", "--ckpt_path", str(run_directory / "best.ckpt"), "-c", str(run_directory / "config.yaml")])
    expected_line = f"test_macro_f1  {read_result(run_directory)['test_macro_f1']:.4f}"
    assert capsys.readouterr().out.count(expected_line) == 2


@pytest.mark.parametrize("augmenter", [AUGMENTER_ARGS, CALLBACK_ARGS])
@pytest.mark.parametrize("repeat_arguments", [False, True])
def test_moved_and_resumed_run_equals_an_uninterrupted_run(augmenter, repeat_arguments):
    expected_directory = run_fit("uninterrupted", *augmenter, epochs=6)
    moved_directory = run_fit("interrupted", *augmenter, epochs=3).rename("moved")

    command = [*BASELINE_ARGS, *augmenter] if repeat_arguments else ["fit"]
    main([*command, "--ckpt_path=moved/last.ckpt", "--trainer.max_epochs=6"])

    assert_same_run(expected_directory, moved_directory)


def test_killed_and_resumed_run_equals_an_uninterrupted_run():
    arguments = [*AUGMENTER_ARGS, "--model.patience=null"]
    command = [sys.executable, "-m", "hetaug_pl", *BASELINE_ARGS, *arguments, "--trainer.max_epochs=100000"]
    run_directory, deadline = Path("runs/demo_hgt_mahga_seed0"), time.monotonic() + 120
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not (
                (run_directory / "last.ckpt").exists()
                and len(read_csv_rows(run_directory / "metrics.csv")) > 12
            ):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.01)
        finally:
            process.kill()
    epoch_count = len(read_csv_rows(run_directory / "metrics.csv")) + 5

    main(["fit", f"--ckpt_path={run_directory}/last.ckpt", f"--trainer.max_epochs={epoch_count}"])

    assert_same_run(run_directory, run_fit("uninterrupted", *arguments, epochs=epoch_count))


def test_early_stopped_run_resumes_only_with_a_larger_patience():
    run_directory = run_fit("runs", "--model.monitor=val_micro_f1", "--model.patience=3", epochs=200)
    stopped_result = read_result(run_directory)
    assert stopped_result["epochs"] == stopped_result["best_epoch"] + 1 + 3

    main(["fit", f"--ckpt_path={run_directory}/last.ckpt"])
    assert read_result(run_directory) == stopped_result

    main(["fit", f"--ckpt_path={run_directory}/last.ckpt", "--model.patience=6"])
    assert_same_run(
        run_directory, run_fit("other", "--model.monitor=val_micro_f1", "--model.patience=6", epochs=200)
    )


def test_copied_last_checkpoint_restores_the_best_checkpoint():
    run_directory = run_fit("runs", "--model.monitor=val_micro_f1", "--model.patience=3", epochs=200)
    shutil.copy(run_directory / "last.ckpt", "copy.ckpt")

    resumed_directory = run_fit("runs", "--ckpt_path=copy.ckpt", epochs=200)

    assert read_result(resumed_directory) == read_result(run_directory)
    assert (resumed_directory / "best.ckpt").read_bytes() == (run_directory / "best.ckpt").read_bytes()


def test_resuming_from_the_best_checkpoint_does_not_modify_its_run():
    run_directory = run_fit("runs", epochs=6)
    original_files = {path: path.read_bytes() for path in run_directory.iterdir()}

    resumed_directory = run_fit("runs", f"--ckpt_path={run_directory}/best.ckpt", epochs=6)

    assert read_result(resumed_directory) == read_result(run_directory)
    assert original_files == {path: path.read_bytes() for path in run_directory.iterdir()}


FIT_CONFIG_NAMES = sorted(
    path.name for path in BUILTIN_CONFIG_DIRECTORY.glob("*.yaml") if "table" not in path.name
)


def test_every_preset_builds_the_model_in_its_file_name():
    for name in (name for name in FIT_CONFIG_NAMES if name.count("_") == 2):
        config = read_config(BUILTIN_CONFIG_DIRECTORY / name)
        model = apply_overrides(NodeClassifier(GCN()), [config["model"]])
        assert f"{config['data']}_{type(model.backbone).__name__}_{model.augmenter.name}.yaml".lower() == name


def test_apply_overrides_suggests_the_closest_option_for_an_unknown_key():
    with pytest.raises(InputError, match=r"Unknown option 'model\.lrr'\. Did you mean model\.lr\?"):
        apply_overrides(NodeClassifier(GCN()), [{"lrr": 1}])


@pytest.mark.parametrize(
    "config", [name for name in FIT_CONFIG_NAMES if re.search("acm_hgt_mahga|demo|cora_gat_hes|paper", name)]
)
def test_builtin_configs_run_by_file_name(config, require_dataset):
    data = yaml.safe_load((BUILTIN_CONFIG_DIRECTORY / config).read_text())["data"]
    if data != "Demo":
        require_dataset(data.lower())

    fast_args = [] if "hes" in config else ["--model.augmenter.rcvae.steps=2"]
    fast_args += ["--model.augmenter.estimator.iterations=1"] * ("paper" in config)
    main(["fit", "--config", config, "--trainer.max_epochs=2", *fast_args])

    (run_directory,) = Path("runs").iterdir()
    assert (read_result(run_directory)["data"], read_result(run_directory)["epochs"]) == (data, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "--model.backbone=HGTT",
            "Did you mean HGT? Valid choices: CompGCN, GAT, GCN, HAN, HGT, HPN, MAGNN,",
        ),
        ("--model.backbone=hetaug_pl.HGTT", "Did you mean HGT?"),
        ("--data=acm", "Did you mean ACM? Valid choices: ACM, AMiner, Cora,"),
        ("--model.augmenter=MAGHA", "Did you mean MAHGA?"),
        ("--trainer.callbacks+=RCVEA", "Did you mean RCVAE?"),
        (
            "--model.augmenter=MAHGA --model.augmenter.estimator=GW",
            "Valid choices: GWB, SAS, SBA, SGWB, USVT",
        ),
        ("--model.backbone.hiden=8", "Did you mean hidden? Valid choices: hidden, heads, layers, dropout."),
        (
            "--model.augmenter=MAHGA --model.augmenter.rcvae.scal=1",
            "option of RCVAE: 'scal'. Did you mean scale?",
        ),
        ("--model.augmenter=MAHGA --model.augmenter.positions=any", "Valid choices: coupling, random."),
        ("--model.augmenter=MAHGA --model.augmenter.rcvae.scale=0", "scale must be above 0, got 0.0."),
        ("--model.augmenter=MAHGA --model.augmenter.metapaths=[PAPP]", "Valid choices: PAP, PVP."),
        ("--data.metapaths=[PAPP]", "Valid choices: PAP, PVP."),
        ("--epochs=3", "Did you mean trainer.max_epochs?"),
        ("--backbone=HAN", "Did you mean model.backbone?"),
        ("--model.augmenter.rate=0.2", "--model.augmenter is missing"),
        ("--data=graph.yaml", "--data Tables --data.schema FILE"),
        ("--data.fanout=5,3", "with brackets"),
        ("--data.fanout 5 3", "with brackets"),
        ("--model.lrr=1", "Did you mean model.lr?"),
        ('--config={"modle":{"lr":1}}', "Did you mean model?"),
        ("--config=acm_hgt_magha.yaml", "Did you mean acm_hgt_mahga.yaml?"),
        ("--model.backbone.hidden=wide", "model.backbone.hidden"),
        ("--data.metapaths=[] --model.backbone=HAN", "HAN needs a metapath"),
        ("--trainer.precision=bf16-true", "bf16-mixed"),
        ("--format_version=99", "Upgrade it"),
        ("--ckpt_path=missing.ckpt", "no checkpoint file at missing.ckpt"),
        ("--model.lr=1e30", "Try a lower lr"),
    ],
)
def test_invalid_arguments_print_one_line_and_write_no_run(arguments, message, capsys):
    assert message in capture_cli_error(capsys, *BASELINE_ARGS, *arguments.split())
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize("text", ["", "model:\n\tlr: 1", "a scalar"])
def test_invalid_config_error_includes_the_file_name(text, capsys):
    Path("user.yaml").write_text(text)
    assert "user.yaml is not" in capture_cli_error(capsys, *BASELINE_ARGS, "--config=user.yaml")


def test_missing_option_error_includes_the_option_name(capsys):
    assert "--data is missing" in capture_cli_error(capsys, "fit", "--model.backbone=HAN")
    assert "--model.backbone is missing" in capture_cli_error(capsys, "fit", "--data=Demo")
    assert "test requires --ckpt_path" in capture_cli_error(capsys, "test", *BASELINE_ARGS[1:])


def test_incompatible_checkpoints_are_rejected(capsys):
    run_directory = run_fit("runs")
    best_arg, last_arg = f"--ckpt_path={run_directory}/best.ckpt", f"--ckpt_path={run_directory}/last.ckpt"
    original_files = {path: path.read_bytes() for path in run_directory.iterdir()}
    Path("truncated.ckpt").write_bytes((run_directory / "best.ckpt").read_bytes()[:2000])

    assert "node counts" in capture_cli_error(capsys, "predict", best_arg, "--data.papers=90")
    assert "another graph or split" in capture_cli_error(capsys, "test", best_arg, "--data.seed=1")
    assert "another graph or split" in capture_cli_error(capsys, "fit", last_arg, "--data.seed=1")
    assert "seed 0, not 7" in capture_cli_error(capsys, "fit", last_arg, "--seed_everything=7")
    assert "model.backbone.hidden = 16, not 32" in capture_cli_error(
        capsys, "test", best_arg, "--model.backbone.hidden=32"
    )
    assert "model.lr" in capture_cli_error(capsys, "fit", last_arg, "--model.lr=0.5")
    assert "more than max_epochs" in capture_cli_error(capsys, "fit", last_arg, "--trainer.max_epochs=2")
    assert "truncated or corrupt" in capture_cli_error(capsys, "test", "--ckpt_path=truncated.ckpt")
    assert ".csv, .parquet" in capture_cli_error(capsys, "predict", best_arg, "--embeddings=out.xlsx")
    assert not list(Path().glob("*predictions*"))
    assert original_files == {path: path.read_bytes() for path in run_directory.iterdir()}


def test_print_config_includes_the_options_of_the_checkpoint_and_does_not_train(capsys):
    shutil.copytree(Path(__file__).parents[1] / "stored/format_1/run", "run")
    original_files = {path: path.read_bytes() for path in Path("run").iterdir()}

    with pytest.raises(SystemExit, match="0"):
        main(["fit", "--ckpt_path=run/last.ckpt", "--trainer.max_epochs=77", "--print_config"])

    config = yaml.safe_load(capsys.readouterr().out)
    assert config["model"]["backbone"]["init_args"]["hidden"] == 8
    assert (config["format_version"], config["trainer"]["max_epochs"]) == (1, 77)
    assert original_files == {path: path.read_bytes() for path in Path("run").iterdir()}


def test_main_lists_its_commands_and_rejects_unknown_commands(capsys):
    main([])
    assert re.findall(r"(?m)^  (\w+) ", capsys.readouterr().out) == list(COMMAND_SUMMARIES)
    assert "Did you mean predict?" in capture_cli_error(capsys, "predic")


@pytest.mark.parametrize("command", COMMAND_SUMMARIES)
def test_help_describes_every_option(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])

    options = re.findall(r"(?m)^  (-\S+).*?(?:  |\n {5,})\s*(.*)", capsys.readouterr().out)
    assert len(options) > 4
    assert [option for option, text in options if text.startswith(("(", "-"))] == []


def test_help_describes_every_option_of_every_class():
    undocumented_options = []
    for cls in get_builtin_subclasses(Configurable):
        parser = ArgumentParser()
        parser.add_class_arguments(cls, "component", fail_untyped=False)
        undocumented_options += [(cls.__name__, action.dest) for action in parser._actions if not action.help]
    assert undocumented_options == []
