"""Tests of the errors for incorrect use of the Python API and for incorrect custom augmenters."""

import pytest

from hetaug_pl import GCN, Augmenter, Compose, DropEdge, InputError, NodeClassifier, fit, grid

TRAINER_OPTIONS = {"max_epochs": 3}


class InPlaceAugmenter(Augmenter):
    def draw(self, graph):
        graph["paper"].x *= 0
        return graph


class InPlacePenaltyAugmenter(Augmenter):
    def penalty(self, step):
        step.graph["paper"].train_mask.fill_(True)
        return 0


class NoReturnAugmenter(Augmenter):
    def draw(self, graph):
        pass


class ForwardOverrideAugmenter(Augmenter):
    def forward(self, data):
        return data


class UnregisteredStateAugmenter(Augmenter):
    def learn(self, graph):
        self.mean = float(graph["paper"].x.mean())


class RegisteredStateAugmenter(UnregisteredStateAugmenter):
    remembered = (*Augmenter.remembered, "mean")


@pytest.mark.parametrize(
    ("make_augmenter", "message"),
    [
        (InPlaceAugmenter, r"InPlaceAugmenter.draw wrote into graph\['paper'\].x"),
        (NoReturnAugmenter, "NoReturnAugmenter.draw must return the graph"),
        (ForwardOverrideAugmenter, "Override `draw`"),
        (UnregisteredStateAugmenter, "UnregisteredStateAugmenter.learn set self.mean"),
        (
            lambda: Compose([DropEdge(), UnregisteredStateAugmenter()]),
            "UnregisteredStateAugmenter.learn set self.mean",
        ),
        (lambda: DropEdge, r"Pass DropEdge\(\)"),
    ],
)
def test_invalid_augmenter_raises_input_error(make_augmenter, message, demo):
    with pytest.raises(InputError, match=message):
        fit(NodeClassifier(GCN(), make_augmenter()), demo, TRAINER_OPTIONS)


def test_remembered_attribute_is_restored_from_checkpoint(demo):
    run_directory = fit(model := NodeClassifier(GCN(), RegisteredStateAugmenter()), demo, TRAINER_OPTIONS)[
        "folder"
    ]
    assert (
        NodeClassifier.load_from_checkpoint(run_directory / "best.ckpt").augmenter.mean
        == model.augmenter.mean
    )


@pytest.mark.parametrize("workers", [1, 2])
def test_inplace_write_does_not_affect_other_runs(workers, demo):
    mutating_study = grid(
        demo,
        GCN(),
        [InPlaceAugmenter(), InPlacePenaltyAugmenter(), None],
        3,
        trainer=TRAINER_OPTIONS,
        workers=workers,
    )
    control_study = grid(demo, GCN(), [None], 3, "control", trainer=TRAINER_OPTIONS, workers=1)

    assert ["wrote into" in failure["error"] for failure in mutating_study.failures] == [True] * 6
    losses = [[row["test_loss"] for row in study.rows] for study in (mutating_study, control_study)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_graph_without_datamodule_or_split_raises_input_error(demo):
    with pytest.raises(InputError, match=r"GraphData\(graph\)"):
        fit(NodeClassifier(GCN()), demo.graph)
    del demo.graph["paper"].train_mask
    with pytest.raises(InputError, match="needs `y` and `train_mask`"):
        DropEdge().objective(demo.graph, None, 0)


def test_fit_emits_only_the_convergence_warning(demo, recwarn, caplog):
    fit(NodeClassifier(GCN()), demo, TRAINER_OPTIONS)
    assert not list(recwarn)
    assert ["before it converged" in message for message in caplog.messages] == [True]
