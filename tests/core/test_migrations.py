"""Tests of format-1 values and run keys. Some declare an existing argument as added after format 1."""

from pathlib import Path

import pytest
import torch
import yaml
from helpers import read_csv_rows
from lightning.pytorch.cli import instantiate_module

from hetaug_pl import GCN, HGT, LA, MAHGA, RCVAE, Demo, DropEdge, NodeClassifier, fit, make_trainer
from hetaug_pl.cli import main
from hetaug_pl.core.configurable import Configurable, get_default_arguments, get_subclasses
from hetaug_pl.core.fingerprint import FORMAT_1_ARGUMENTS
from hetaug_pl.core.migrations import FORMAT_1_VALUES, fill_arguments, restore_format_1_values
from hetaug_pl.graphon.base import Estimator
from hetaug_pl.run.trainer import TRAINER_DEFAULTS
from hetaug_pl.study.fingerprint import compute_data_digest, compute_model_digest, list_trainer_keys
from hetaug_pl.study.plan import plan_cells

DEFAULT_DIGESTS = yaml.safe_load(
    (Path(__file__).parents[1] / "stored/format_1/default_digests.yaml").read_text()
)
TRAINER_OPTIONS = {"max_epochs": 2}


@pytest.fixture
def declare_added_arguments(monkeypatch):
    """Return a function that declares arguments of a class as added after format 1, with these values."""

    def declare_arguments(cls, **values):
        name = cls.__name__
        monkeypatch.setitem(FORMAT_1_VALUES, name, FORMAT_1_VALUES.get(name, {}) | values)
        format_1_names = [key for key in FORMAT_1_ARGUMENTS.get(name, "").split() if key not in values]
        monkeypatch.setitem(FORMAT_1_ARGUMENTS, name, " ".join(format_1_names))

    return declare_arguments


def capture_printed_config(capsys, config, *arguments):
    Path("config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "--config=config.yaml", *arguments, "--print_config"])
    return yaml.safe_load(capsys.readouterr().out)


def test_each_entry_names_an_argument_of_a_supported_class():
    classes = {cls.__name__: cls for cls in (NodeClassifier, *get_subclasses(Configurable))}
    for name, values in FORMAT_1_VALUES.items():
        assert values.keys() <= get_default_arguments(classes[name]).keys()
        # A null `estimator` is hashed as null, so it cannot receive format-1 values.
        assert not issubclass(classes[name], Estimator)


@pytest.mark.filterwarnings("ignore:(?s).*deprecat")
@pytest.mark.parametrize("class_name", DEFAULT_DIGESTS)
def test_format_1_defaults_produce_the_released_digest(class_name):
    """Check that each default that changed since format 1 has an entry in `FORMAT_1_VALUES`."""
    entry = DEFAULT_DIGESTS[class_name]
    model = instantiate_module(NodeClassifier, fill_arguments(NodeClassifier, entry["model"]))

    assert compute_model_digest(model) == entry["digest"]


def test_added_argument_enters_the_digest_only_when_it_differs(declare_added_arguments):
    def compute_digest(**arguments):
        return compute_model_digest(NodeClassifier(GCN(), DropEdge(**arguments)))

    declare_added_arguments(DropEdge, rate=0.1)
    format_1_digest = compute_digest(rate=0.1)
    assert len({format_1_digest, compute_digest(), compute_digest(rate=0.2)}) == 3
    del FORMAT_1_VALUES["DropEdge"]["rate"]
    assert compute_digest() == format_1_digest != compute_digest(rate=0.1)


def test_subclass_that_does_not_accept_an_added_argument_has_a_different_digest(declare_added_arguments):
    class FixedDropEdge(DropEdge):
        def __init__(self):
            super().__init__()

    released_digest = compute_model_digest(NodeClassifier(GCN(), FixedDropEdge()))
    declare_added_arguments(DropEdge, rate=0.1)
    model = NodeClassifier(GCN(), FixedDropEdge())

    assert compute_model_digest(model) != released_digest
    assert restore_format_1_values(model.augmenter, [])
    assert (model.augmenter.rate, compute_model_digest(model)) == (0.1, released_digest)


def test_added_layer_and_schema_field_change_no_digest(demo, monkeypatch):
    model, schema_class = NodeClassifier(GCN()), type(demo.schema)
    expected = compute_model_digest(model), compute_data_digest(demo)

    model.added_layer = torch.nn.Linear(1, 1)
    original_to_dict = schema_class.to_dict
    monkeypatch.setattr(schema_class, "to_dict", lambda schema: original_to_dict(schema) | {"added_field": 1})

    assert (compute_model_digest(model), compute_data_digest(demo)) == expected


def test_trainer_key_follows_the_effective_max_epochs(monkeypatch):
    monkeypatch.setitem(TRAINER_DEFAULTS, "max_epochs", 1000)

    assert list_trainer_keys({}) == list_trainer_keys({"max_epochs": 1000}) == [{"max_epochs": 1000}]
    assert list_trainer_keys({"max_epochs": 300}) == [{}, {"max_epochs": 300}]


def test_values_apply_to_subclasses_and_null_defaults_but_not_to_overridden_defaults(declare_added_arguments):
    class InheritingRCVAE(RCVAE):
        pass

    class OverridingRCVAE(RCVAE):
        def __init__(self, scale=0.1):
            super().__init__(scale=scale)

    declare_added_arguments(RCVAE, scale=0.9)

    assert fill_arguments(LA, {})["scale"] == fill_arguments(InheritingRCVAE, {})["scale"] == 0.9
    assert fill_arguments(MAHGA, {"rcvae": None})["rcvae"]["init_args"]["scale"] == 0.9
    assert fill_arguments(RCVAE, {"scale": 0.4})["scale"] == 0.4
    assert "scale" not in fill_arguments(OverridingRCVAE, {})


@pytest.mark.parametrize(
    ("version", "arguments", "expected"),
    [
        ({"format_version": 1}, [], (0.9, 90)),
        ({"format_version": 1}, ["--model.augmenter.rcvae.scale=0.4", "--data.papers=600"], (0.4, 600)),
        ({"format_version": 1}, ["--format_version=2"], (0.4, 600)),
        ({}, ["--format_version", "1"], (0.9, 90)),
        ({}, [], (0.4, 600)),
    ],
)
def test_config_gets_the_defaults_of_its_format(
    version, arguments, expected, declare_added_arguments, capsys
):
    declare_added_arguments(RCVAE, scale=0.9)
    declare_added_arguments(Demo, papers=90)
    model = {"backbone": "GCN", "augmenter": {"class_path": "MAHGA", "init_args": {"rcvae": "RCVAE"}}}

    config = capture_printed_config(capsys, version | {"data": "Demo", "model": model}, *arguments)

    rcvae = config["model"]["augmenter"]["init_args"]["rcvae"]["init_args"]
    assert (rcvae["scale"], config["data"]["init_args"]["papers"]) == expected


def test_format_1_grid_fills_its_settings_and_keeps_its_format(declare_added_arguments):
    declare_added_arguments(DropEdge, rate=0.1)
    declare_added_arguments(NodeClassifier, patience=1)
    config = {"data": {"class_path": "Demo", "init_args": {"papers": 60}}, "backbones": ["GCN"], "seeds": 1}
    config |= {
        "augmenters": {"direct": "DropEdge", "replaced": None},
        "settings": {"replaced": {"augmenter": "DropEdge"}},
    }
    Path("grid.yaml").write_text(yaml.safe_dump({"format_version": 1} | config))

    main(["grid", "--config=grid.yaml", "--workers=1"])
    main(["grid", "--config=study/grid.yaml", "--workers=1"])

    (run_directory,) = Path("study/runs").iterdir()
    run_config = yaml.safe_load((run_directory / "config.yaml").read_text())
    assert (run_config["model"]["augmenter"]["init_args"]["rate"], run_config["model"]["patience"]) == (
        0.1,
        1,
    )
    assert (run_config["trainer"]["max_epochs"], len(read_csv_rows("study/results.csv"))) == (300, 2)


def test_format_1_grid_reads_the_format_1_presets(declare_added_arguments):
    class ACM(Demo):
        pass

    declare_added_arguments(HGT, layers=1)
    backbone = HGT()
    restore_format_1_values(backbone, [])

    (cell,) = plan_cells({"ACM": ACM()}, {"HGT": backbone}, {"none": None}, {}, {}, {}, True, 1).values()

    assert (cell.preset, cell.model.lr, cell.model.backbone.settings["layers"]) == (
        "acm_hgt_none.yaml",
        0.0018,
        1,
    )


def test_format_1_preset_keeps_its_values_in_a_newer_grid(demo, declare_added_arguments):
    declare_added_arguments(GCN, layers=1)
    Path("demo_gcn_none.yaml").write_text(
        "{format_version: 1, model: {backbone: {class_path: hetaug_pl.GCN}}}"
    )

    (cell,) = plan_cells({"Demo": demo}, {"GCN": GCN()}, {"none": None}, {}, {}, {}, Path()).values()

    assert (cell.model.backbone.settings["layers"], cell.trainer) == (1, {"max_epochs": 300})


@pytest.mark.parametrize("calls_trainer_fit", [False, True])
def test_checkpoint_values_override_newer_defaults_on_every_resume(
    calls_trainer_fit, declare_added_arguments
):
    declare_added_arguments(GCN, hidden=4)
    declare_added_arguments(RCVAE, width=2)
    declare_added_arguments(Demo, papers=60)

    def make_model(**arguments):
        backbone = GCN(4) if arguments else GCN()
        return NodeClassifier(backbone, MAHGA(RCVAE(steps=2, **arguments), intra=0, inter=0), patience=None)

    torch.manual_seed(0)
    fit(expected := make_model(width=2), Demo(60), {"max_epochs": 1})
    checkpoint = Path("runs/demo_gcn_mahga_seed0/last.ckpt")
    for max_epochs in (2, 3):
        model, data, trainer = make_model(), Demo(), make_trainer(max_epochs=max_epochs)
        if calls_trainer_fit:
            trainer.fit(model, data, ckpt_path=checkpoint)
            trainer.save_checkpoint(checkpoint)
        else:
            fit(model, data, trainer, checkpoint)
        assert (model.settings, data.schema, trainer.global_step) == (
            expected.settings,
            Demo(60).schema,
            max_epochs,
        )


def test_checkpoint_with_newer_defaults_keeps_them(demo, declare_added_arguments):
    declare_added_arguments(GCN, hidden=4)
    run_directory = fit(NodeClassifier(GCN()), demo, TRAINER_OPTIONS)["folder"]

    model = NodeClassifier(GCN())
    fit(model, demo, {"max_epochs": 3}, run_directory / "last.ckpt")

    assert model.backbone.settings["hidden"] == 64


def test_state_dict_of_a_component_restores_its_format_1_values(demo, declare_added_arguments):
    declare_added_arguments(RCVAE, width=2)
    (trained_augmenter := RCVAE(width=2, steps=2)).prepare(demo.graph)

    (loaded_augmenter := RCVAE(steps=2)).load_state_dict(trained_augmenter.state_dict())

    assert torch.equal(
        *(
            augmenter.evaluation_view(demo.graph)["paper"].x
            for augmenter in (loaded_augmenter, trained_augmenter)
        )
    )
