"""Tests of W&B logging, which read the files that the W&B client writes in offline mode."""

import json
import runpy
import struct
from itertools import product
from pathlib import Path

import pytest
import wandb
import yaml
from helpers import make_fast_augmenter, read_csv_rows
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from hetaug_pl import GCN, HGT, MAHGA, Compose, DropEdge, MHAug, NodeClassifier, fit, grid, make_trainer
from hetaug_pl.cli import main
from hetaug_pl.cli.lightning_cli import HetAugCLI
from hetaug_pl.config.files import BUILTIN_CONFIG_DIRECTORY

GROUPING_KEYS = ("data", "backbone", "augmenter", "seed")
SMALL_RUN_ARGS = ["--data=Demo", "--data.papers=120", "--trainer.max_epochs=2"]


def iterate_log_records(content, block_size=32768, header_size=7):
    """Yield the records of a W&B offline log, which has the LevelDB log format.

    After a file header, each block contains fragments with the header (checksum, length, type).
    """
    offset, record = header_size, b""
    while offset + header_size <= len(content):
        if (remaining_bytes := block_size - offset % block_size) < header_size:
            offset += remaining_bytes
            continue
        length, fragment_type = struct.unpack_from("<HB", content, offset + 4)
        record += content[offset + header_size : (offset := offset + header_size + length)]
        if fragment_type in (1, 4):  # FULL or LAST
            yield record
            record = b""


class OfflineRun:
    """The offline W&B run in `directory`. Indexing by a key returns its logged values."""

    def __init__(self, directory):
        (log,) = Path(directory).glob("wandb/offline-run-*/*.wandb")
        records = [Record.FromString(record) for record in iterate_log_records(log.read_bytes())]
        (self.run,) = (record.run for record in records if record.HasField("run"))
        self.files, self.config = log.parent / "files", decode_items(self.run.config.update)
        self.history = [decode_items(record.history.item) for record in records if record.HasField("history")]
        self.summary = decode_items(item for record in records for item in record.summary.update)

    def __getitem__(self, key):
        return [row[key] for row in self.history if key in row]


def decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_each_fit_logs_a_separate_run_with_grouping_keys():
    command = ["fit", *SMALL_RUN_ARGS, "--model.backbone=HGT", "--trainer.callbacks+=DropEdge", "--wandb"]
    for seed in (1, 2):
        main([*command, f"--seed_everything={seed}"])
        offline_run = OfflineRun(directory := Path(f"runs/demo_hgt_dropedge_seed{seed}"))

        assert [offline_run.config[key] for key in GROUPING_KEYS] == ["Demo", "HGT", "DropEdge", seed]
        assert (
            offline_run.config["settings"]["model"]
            == yaml.safe_load((directory / "config.yaml").read_text())["model"]
        )
        for key in ("train_loss", "val_micro_f1", "test_micro_f1"):
            assert offline_run[key] == pytest.approx(
                [float(r[key]) for r in read_csv_rows(directory / "metrics.csv") if r[key]]
            )
        assert offline_run.summary["val_micro_f1"] == max(offline_run["val_micro_f1"])


def test_augmenter_diagnostics_are_logged_and_do_not_change_results(demo):
    results = [
        fit(
            NodeClassifier(GCN(), Compose([MHAug(), make_fast_augmenter(MAHGA)])),
            demo,
            make_trainer(max_epochs=12),
            wandb=wandb,
        )
        for wandb in (False, True)
    ]
    offline_run = OfflineRun(results[1]["folder"])

    assert results[0]["test_loss"] == results[1]["test_loss"]
    assert len(offline_run["augmenter/elbo"]) == 5
    assert 0 < offline_run["augmenter/acceptance_rate"][-1] <= 1
    assert offline_run["augmenter/edges_added"] == pytest.approx([3 * 2 * 120] * 2, rel=0.25)
    assert offline_run["augmenter/edges_removed"][-1] > 0
    for name in ("tsne", "augmenter/graphon_PAP", "augmenter/graphon_PVP"):
        assert (offline_run.files / offline_run[f"{name}.path"][0]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("workers", [1, 2])
def test_grid_logs_a_run_group_and_a_results_table(demo, workers):
    augmenters = {"baseline": None, "half": DropEdge(0.5)}
    study = grid(demo, HGT(16), augmenters, 2, trainer={"max_epochs": 2}, workers=workers, wandb=True)

    runs, summary = (
        [OfflineRun(study.directory / row["run"]) for row in study.rows],
        OfflineRun(study.directory),
    )
    assert [tuple(run.config[key] for key in GROUPING_KEYS) for run in runs] == list(
        product(["Demo"], ["HGT"], augmenters, [0, 1])
    )
    assert len({run.run.run_id for run in runs}) == 4
    assert {run.run.run_group for run in (*runs, summary)} == {"study"}
    assert runs[-1]["augmenter/edges_removed"] == [pytest.approx(demo.graph.num_edges / 2, abs=2)]
    table = json.loads((summary.files / summary["results.path"][0]).read_text())
    assert [dict(zip(table["columns"], row, strict=True)) for row in table["data"]] == [
        {column: row[column] for column in table["columns"]} for row in study.rows
    ]


def make_agent_arguments(sweep, values):
    """Return the arguments that the W&B agent would pass to `python -m hetaug_pl` for `values`."""
    assert sweep["command"][:4] == ["${env}", "${interpreter}", "-m", "${program}"]
    parameters = {key: {"value": value} for key, value in values.items()}
    flags = create_sweep_command_args({"args": parameters})["args"]
    return [arg for token in sweep["command"][4:] for arg in (flags if token == "${args}" else [token])]


def read_sweep(name):
    return yaml.safe_load((BUILTIN_CONFIG_DIRECTORY / "sweeps" / name).read_text())


def test_grid_sweep_instantiates_the_configured_classes(monkeypatch):
    sweep, cli_instances = read_sweep("grid.yaml"), []
    monkeypatch.setattr(HetAugCLI, "fit", lambda cli, **_: cli_instances.append(cli))
    axes = {key: parameter["values"] for key, parameter in sweep["parameters"].items()}
    assert None in axes["model.augmenter"]

    for index, (backbone, augmenter) in enumerate(product(axes["model.backbone"], axes["model.augmenter"])):
        data, seed = (axes[key][index % len(axes[key])] for key in ("data", "seed_everything"))
        values = {
            "data": data,
            "model.backbone": backbone,
            "model.augmenter": augmenter,
            "seed_everything": seed,
        }
        main(make_agent_arguments(sweep, values))

        cli = cli_instances.pop()
        actual = type(cli.datamodule).__name__, type(cli.model.backbone).__name__, cli.model.augmenter.name
        assert (*actual, cli.model.augmenter.root_seed) == (data, backbone, augmenter or "none", seed)


@pytest.mark.parametrize(("name", "bound_index"), [("grid.yaml", 0), ("bayes.yaml", 0), ("bayes.yaml", -1)])
def test_sweep_boundary_values_train_and_log_the_sweep_metric(name, bound_index):
    sweep = read_sweep(name)
    values = {
        key: p.get("values", [p.get("min"), p.get("max")])[bound_index]
        for key, p in sweep["parameters"].items()
    }

    main([*make_agent_arguments(sweep, values), *SMALL_RUN_ARGS])

    offline_run = OfflineRun(next(Path("runs").iterdir()))
    assert sweep["metric"]["name"] in offline_run.summary
    for key, value in values.items():
        if key.startswith("model.") and isinstance(value, int | float):
            entry = offline_run.config["settings"]
            for segment in key.split("."):
                entry = entry.get("init_args", entry)[segment]
            assert entry == value


def test_dashboard_references_only_logged_keys(demo):
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "wandb_dashboard.py")
    model = NodeClassifier(GCN(), Compose([MHAug(), make_fast_augmenter(MAHGA)]))
    offline_run = OfflineRun(fit(model, demo, make_trainer(max_epochs=11), wandb=True)["folder"])
    keys = {
        key.partition(".")[0]
        for row in (*offline_run.history, offline_run.summary, offline_run.config)
        for key in row
    }

    workspace = script["make_dashboard"]("team", "project")

    panels = [panel for section in workspace.sections for panel in section.panels]
    fields = [
        getattr(panel, field, None) for panel in panels for field in ("x", "y", "metrics", "media_keys")
    ]
    names = {
        getattr(name, "name", name)
        for field in fields
        if field
        for name in (field if isinstance(field, list) else [field])
    }
    assert len(names) > 10
    assert names <= keys
    assert "val_micro_f1" in workspace._to_model().spec.model_dump_json()


def test_active_wandb_run_is_reused_and_left_open(demo):
    with wandb.init(dir=Path.cwd(), config={"custom": 1}) as run:
        result = fit(NodeClassifier(GCN()), demo, make_trainer(max_epochs=2), wandb=True)
        run.log({"after_fit": 1})
        assert (run.config["custom"], run.config["backbone"]) == (1, "GCN")

    assert OfflineRun(".")["val_loss"][result["best_epoch"]] == pytest.approx(result["val_loss"])
    assert OfflineRun(".")["after_fit"] == [1]


def test_wandb_init_options_override_the_defaults(demo):
    result = fit(NodeClassifier(GCN()), demo, make_trainer(max_epochs=1), wandb={"project": "custom"})
    assert OfflineRun(result["folder"]).run.project == "custom"
