"""Tests of the hyperparameter search."""

import json
from pathlib import Path

import optuna
import pytest
import yaml
from helpers import AUGMENTERS, BACKBONES, capture_cli_error, make_fast_augmenter, make_small_graph
from optuna.trial import TrialState, create_trial
from sqlalchemy.pool import NullPool

from hetaug_pl import (
    GCN,
    HGT,
    MAHGA,
    Augmenter,
    Compose,
    DropEdge,
    GraphData,
    InputError,
    NodeClassifier,
    Range,
    grid,
    tune,
)
from hetaug_pl.cli import main
from hetaug_pl.study import jobs
from hetaug_pl.study.tune.spaces import build_search_space, replace_values
from hetaug_pl.study.tune.trials import Search

FAST_OPTIONS = {"trainer": {"max_epochs": 4}, "workers": 1, "seeds": 2}
COMMAND = [
    "tune",
    "--data=Demo",
    "--data.papers=120",
    "--model.backbone=GCN",
    "--trainer.max_epochs=4",
    "--workers=1",
]


def read_trials(stem="tuned"):
    storage = optuna.storages.RDBStorage(f"sqlite:///{stem}.trials.db", engine_kwargs={"poolclass": NullPool})
    return optuna.load_study(study_name=None, storage=storage).trials


def test_tuned_config_reproduces_the_objective_in_fit(capsys, recwarn):
    main([*COMMAND, "--model.augmenter=DropEdge", "--trials=3", "--seeds=2", "--space.backbone.layers=null"])

    trials, output = read_trials(), capsys.readouterr().out
    assert trials[0].params == {
        "backbone.hidden": 64,
        "backbone.dropout": 0.5,
        "augmenter.rate": 0.3,
        "lr": GCN.lr,
        "weight_decay": GCN.weight_decay,
    }
    for seed in (1000, 1001):
        main(["fit", "--config=tuned.yaml", f"--seed_everything={seed}"])
    objective_mean = (
        sum(json.loads(path.read_text())["val_micro_f1"] for path in Path("runs").glob("*/result.json")) / 2
    )
    assert objective_mean == pytest.approx(max(trial.value for trial in trials))
    assert f"Mean val_micro_f1: {objective_mean:.4f}" in output
    assert not [str(warning.message) for warning in recwarn]


def test_tuned_config_is_a_valid_preset_and_a_new_search_archives_it(demo):
    out = Path("presets/demo_gcn_none.yaml")
    result = tune(NodeClassifier(GCN(), monitor="val_loss"), demo, 2, out=out, **FAST_OPTIONS)

    (cell,) = grid(demo, GCN(), [None], 1, presets=out.parent, workers=1).cells.values()
    assert (cell.model.settings, cell.trainer) == (result.model.settings, FAST_OPTIONS["trainer"])
    first_config = out.read_text()
    tune(NodeClassifier(GCN(16)), demo, 1, out=out, **FAST_OPTIONS)
    assert Path("presets/demo_gcn_none_earlier_1.yaml").read_text() == first_config != out.read_text()


def test_failed_trials_are_retried_on_the_next_call(demo, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(DropEdge, "draw", lambda *_: Path("missing").read_text())
        with pytest.raises(InputError, match="Last error: FileNotFoundError"):
            tune(NodeClassifier(GCN(), DropEdge()), demo, 2, **FAST_OPTIONS)

    assert tune(NodeClassifier(GCN(), DropEdge()), demo, 2, **FAST_OPTIONS).before is not None
    assert [trial.params for trial in read_trials()[:2]] == [trial.params for trial in read_trials()[2:]]


def test_search_is_independent_of_test_labels():
    graph, histories = make_small_graph(), []
    for shift in (0, 1):
        graph["paper"].y = (graph["paper"].y + shift * graph["paper"].test_mask) % 3
        tune(
            NodeClassifier(GCN(), monitor="val_loss"),
            GraphData(graph),
            3,
            out=f"{shift}.yaml",
            **FAST_OPTIONS,
        )
        histories.append([(trial.params, trial.value) for trial in read_trials(shift)])

    assert histories[0] == histories[1]
    assert (
        yaml.safe_load(Path("0.yaml").read_text())["model"]["lr"]
        == min(histories[0], key=lambda t: t[1])[0]["lr"]
    )


def test_resumed_search_equals_an_uninterrupted_one_and_prunes(demo, monkeypatch):
    model, calls = NodeClassifier(GCN(), monitor="val_loss"), []
    options = FAST_OPTIONS | {
        "trials": 12,
        "space": {"backbone.hidden": None, "lr": Range(1e-5, 0.1, log=True)},
    }

    def fit_or_interrupt(*arguments, fit=jobs.fit):
        calls.append(None)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setattr(jobs, "fit", fit_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        tune(model, demo, **options)
    assert Path("tuned.yaml").exists()
    tune(model, demo, **options)
    resumed_call_count = len(calls)
    tune(model, demo, out="uninterrupted.yaml", **options)

    expected = [(trial.params, trial.state) for trial in read_trials("uninterrupted")]
    assert [
        (trial.params, trial.state) for trial in read_trials() if trial.state != TrialState.FAIL
    ] == expected
    assert Path("tuned.yaml").read_text() == Path("uninterrupted.yaml").read_text()
    pruned_count = sum(state == TrialState.PRUNED for _, state in expected)
    assert pruned_count > 0
    assert (len(calls) - resumed_call_count, resumed_call_count) == (24 - pruned_count, 26 - pruned_count)


def test_failed_trials_do_not_stop_parallel_workers(demo):
    result = tune(
        NodeClassifier(HGT(16)), demo, 6, space={"backbone.heads": [4, 7]}, **FAST_OPTIONS | {"workers": 2}
    )

    assert {trial.state for trial in read_trials()} == {TrialState.COMPLETE, TrialState.FAIL}
    assert result.model.backbone.heads == 4
    assert result.after >= result.before


@pytest.mark.parametrize("cls", [*BACKBONES, *(cls for cls in AUGMENTERS if cls is not Augmenter)])
def test_declared_space_bounds_give_a_finite_loss(cls, demo):
    component = "backbone" if cls in BACKBONES else "augmenter"
    model = (
        NodeClassifier(cls()) if component == "backbone" else NodeClassifier(GCN(), make_fast_augmenter(cls))
    )
    space, _ = build_search_space(model, {})
    assert any(name.startswith(component) for name in space)

    for bound_index in (0, -1):
        values = {
            name: (d.choices if hasattr(d, "choices") else (d.low, d.high))[bound_index]
            for name, d in space.items()
        }
        candidate = replace_values(model, values)
        candidate.build(demo.schema)
        assert build_search_space(candidate, {})[1] == values
        assert candidate.augmenter.objective(demo.graph, candidate.backbone, 0).isfinite()


def test_space_includes_nested_components_and_initial_values():
    space, _ = build_search_space(NodeClassifier(GCN(48), Compose([DropEdge(0.9), MAHGA(consistency=0)])), {})

    assert 48 in space["backbone.hidden"].choices
    assert space["augmenter.augmenters.0.rate"].high == 0.9
    assert "augmenter.augmenters.1.rcvae.scale" in space
    assert "augmenter.augmenters.1.consistency" not in space


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--space.backbone.hiden=[8]", "Did you mean backbone.hidden?"),
        ("--space.lr=0.1", "must be a list of choices"),
        ('--space.lr={"low": 1, "high": 0.1}', "space.lr is invalid"),
        ("--trials=0", "trials must be at least 1"),
        ("--out=existing.yaml", "no search has written it"),
    ],
)
def test_invalid_arguments_exit_with_one_line_and_write_nothing(argument, message, capsys):
    Path("existing.yaml").write_text("unchanged")

    assert message in capture_cli_error(capsys, *COMMAND, argument)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"existing.yaml": "unchanged"}


def test_pruning_compares_the_latest_mean(demo):
    search = Search(NodeClassifier(GCN()), jobs.Dataset(demo), {}, [0, 1, 2], {}, 0)
    search.open_database(Path("trials.db"))
    search.study.add_trials([create_trial(value=0.8, intermediate_values={1: 0.8, 2: 0.8})] * 5)

    assert [search._should_prune(values) for values in ([0.81], [0.81, 0.1], [0.7, 0.95])] == [
        False,
        True,
        False,
    ]


def test_multiple_space_flags_for_one_component_are_merged():
    space = [
        "--space.backbone.layers=null",
        "--space.backbone.hidden=[8]",
        "--space.lr={low: 0.1, high: 0.2}",
    ]
    main(["tune", "--data=Demo", "--model.backbone=GCN", "--trials=1", "--trainer.max_epochs=1", *space])

    assert (read_trials()[0].params["backbone.hidden"], "backbone.layers" in read_trials()[0].params) == (
        8,
        False,
    )
