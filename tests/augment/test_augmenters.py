"""Contract tests that every augmenter must pass."""

import copy
import io
from functools import partial

import pytest
import torch
from helpers import (
    AUGMENTERS,
    BACKBONES,
    are_graphs_equal,
    are_tensors_equal,
    get_tensors,
    make_fast_augmenter,
    make_small_graph,
    to_dense_adjacency,
)
from lightning import LightningModule, Trainer
from torch.utils.data import DataLoader

from hetaug_pl import (
    GAUG,
    HES,
    HPN,
    MAHGA,
    RCVAE,
    Augmenter,
    Compose,
    Consistency,
    Demo,
    DropEdge,
    InputError,
    NodeAug,
    NodeClassifier,
    Schema,
    make_trainer,
)

#: Configurations that exercise other code paths than the defaults.
VARIANTS = {
    "GAUG-O": partial(make_fast_augmenter, GAUG, variant="O"),
    "HES-replace": partial(make_fast_augmenter, HES, real_weight=0, order=2),
    "all-composed": lambda: Compose(
        [
            make_fast_augmenter(DropEdge),
            make_fast_augmenter(GAUG, variant="O"),
            *(make_fast_augmenter(cls) for cls in AUGMENTERS if cls is not Compose),
        ]
    ),
}
FACTORIES = {cls.__name__: partial(make_fast_augmenter, cls) for cls in AUGMENTERS} | VARIANTS
parametrize_augmenters = pytest.mark.parametrize("make_augmenter", FACTORIES.values(), ids=FACTORIES)
QUIET_OPTIONS = {"enable_progress_bar": False, "enable_model_summary": False}


def is_control(augmenter):
    """Return whether `augmenter` is the control, which does not modify the graph."""
    return type(augmenter) is Consistency


def is_reverse_of(view, edge_type, reverse_edge_type):
    return torch.allclose(to_dense_adjacency(view, edge_type), to_dense_adjacency(view, reverse_edge_type).T)


@parametrize_augmenters
@pytest.mark.parametrize("is_weighted", [False, True])
def test_views_are_valid_and_input_is_unchanged(make_augmenter, is_weighted):
    graph, augmenter = make_small_graph(is_weighted), make_augmenter()
    original_graph = graph.clone()

    for view in (augmenter(graph), augmenter.eval()(graph)):
        view.validate()
        schema = augmenter.prepare(graph)
        assert schema.describe_difference(Schema.from_data(view)) is None
        assert all(is_reverse_of(view, *pair) for pair in schema.reverses.items())
        assert all(is_reverse_of(view, relation, relation) for relation in schema.symmetric)
        assert torch.equal(view["paper"].y, graph["paper"].y)
        assert torch.equal(view["paper"].test_mask, graph["paper"].test_mask)
    assert are_graphs_equal(graph, original_graph)
    assert list(graph.metapaths) == list(original_graph.metapaths)


@parametrize_augmenters
def test_views_are_determined_by_seed_step_and_rank(make_augmenter):
    graph = make_small_graph()

    def make_views(seed, rank=0):
        augmenter = make_augmenter()
        augmenter.seed, rng_state = seed, torch.get_rng_state()
        training_views = [augmenter.make_training_view(graph, step, rank) for step in range(3)]
        assert torch.equal(rng_state, torch.get_rng_state())
        torch.rand(1)
        return [*training_views, augmenter.evaluation_view(graph), augmenter.evaluation_view(graph)]

    expected = make_views(1)
    assert all(map(are_graphs_equal, expected, make_views(1), strict=True))
    assert are_graphs_equal(expected[-2], expected[-1])
    assert are_graphs_equal(expected[2], make_views(2)[2]) == is_control(make_augmenter())
    is_random = not are_graphs_equal(expected[2], expected[-1])
    assert are_graphs_equal(expected[1], expected[2]) != is_random
    assert are_graphs_equal(expected[2], make_views(1, rank=1)[2]) != is_random


@parametrize_augmenters
def test_state_dict_round_trips_with_weights_only(make_augmenter, monkeypatch):
    graph, original_augmenter, restored_augmenter = make_small_graph(), make_augmenter(), make_augmenter()
    original_augmenter(graph)
    torch.save(original_augmenter.state_dict(), stream := io.BytesIO())
    torch.manual_seed(5)
    monkeypatch.setattr(restored_augmenter, "learn", None)

    restored_augmenter.load_state_dict(torch.load(io.BytesIO(stream.getvalue()), weights_only=True))

    assert are_graphs_equal(restored_augmenter(graph), original_augmenter(graph))


@parametrize_augmenters
def test_loss_and_state_are_independent_of_held_out_labels(make_augmenter):
    graph = make_small_graph()
    relabeled_graph = copy.copy(graph)
    relabeled_graph["paper"].y = torch.where(
        graph["paper"].train_mask, graph["paper"].y, (graph["paper"].y + 1) % 3
    )
    losses, states = [], []
    for data in (graph, relabeled_graph):
        augmenter = make_augmenter()
        torch.manual_seed(0)
        losses.append(augmenter.objective(data, HPN().build(augmenter.prepare(data)), step=0))
        states.append(augmenter.state_dict())

    assert torch.equal(*losses)
    assert are_tensors_equal(*states)


def test_hooks_receive_no_held_out_labels():
    hook_inputs = []

    class SpyAugmenter(Augmenter):
        def learn(self, graph):
            hook_inputs.append(graph)

        def fix(self, graph):
            hook_inputs.append(copy.copy(graph))
            return graph

        def penalty(self, step):
            hook_inputs.extend([step.graph, step.view, step.reference])
            return 0

    graph = make_small_graph()
    SpyAugmenter().objective(graph, lambda view: torch.zeros(60, 3), step=0)

    assert len(hook_inputs) == 6
    for view in hook_inputs:
        assert torch.equal(view["paper"].y >= 0, graph["paper"].train_mask)
        assert "val_mask" not in view["paper"]
        assert "test_mask" not in view["paper"]


@parametrize_augmenters
@pytest.mark.parametrize("backbone", BACKBONES)
def test_gradients_are_finite_and_view_changes_logits(make_augmenter, backbone):
    graph, augmenter = make_small_graph(), make_augmenter()
    model = backbone(hidden=16).build(augmenter.prepare(graph))

    augmenter.objective(graph, model, step=0).backward()

    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    views = augmenter.make_training_view(graph, 1), pad_to_schema(graph, augmenter.prepare(graph))
    assert torch.allclose(*map(model.eval(), views)) == is_control(augmenter)


def pad_to_schema(graph, schema):
    """Pad `graph` to the views' schema, with zeros for added channels and empty added relations."""
    padded_graph = copy.copy(graph)
    padded_graph["paper"].x = torch.nn.functional.pad(graph["paper"].x, (0, schema.widths["paper"] - 40))
    for relation in set(schema.relations) - set(graph.edge_types):
        padded_graph[relation].edge_index = torch.zeros(2, 0, dtype=torch.long)
    return padded_graph


@parametrize_augmenters
@pytest.mark.parametrize("degenerate_case", ["no features", "no edges", "zero features"])
def test_loss_is_finite_on_degenerate_graphs(make_augmenter, degenerate_case):
    graph, augmenter = make_small_graph(), make_augmenter()
    if degenerate_case == "no features":
        graph["paper"].num_nodes, graph["venue"].num_nodes = 60, 2
        del graph["paper"].x, graph["venue"].x
    elif degenerate_case == "no edges":
        graph.apply(lambda edges: edges[:, :0], "edge_index")
    else:
        graph.apply(torch.zeros_like, "x")

    assert augmenter.objective(graph, HPN().build(augmenter.prepare(graph)), step=0).isfinite()


@parametrize_augmenters
def test_incompatible_graph_raises_input_error(make_augmenter):
    augmenter = make_augmenter()
    augmenter(make_small_graph())
    with pytest.raises(InputError, match="prepared on 60 paper nodes, and this graph has 30"):
        augmenter(make_small_graph(paper_count=30))


def train_model(model, callbacks=()):
    make_trainer(max_epochs=3, callbacks=list(callbacks), **QUIET_OPTIONS).fit(model, Demo(papers=60))
    return model


@parametrize_augmenters
def test_callback_and_model_argument_train_identically(make_augmenter):
    argument_model = train_model(NodeClassifier(HPN(), make_augmenter()))
    callback_model = train_model(NodeClassifier(HPN()), [make_augmenter()])

    assert are_tensors_equal(argument_model.state_dict(), callback_model.state_dict())
    assert argument_model.settings == callback_model.settings


@parametrize_augmenters
def test_resumed_run_equals_uninterrupted_run(make_augmenter):
    uninterrupted_run = train_model(NodeClassifier(HPN(), make_augmenter()))
    (first_trainer := make_trainer(max_epochs=2, **QUIET_OPTIONS)).fit(
        NodeClassifier(HPN(), make_augmenter()), Demo(papers=60)
    )
    first_trainer.save_checkpoint("interrupted.ckpt")
    torch.manual_seed(1)

    resumed_model = NodeClassifier.load_from_checkpoint("interrupted.ckpt")
    make_trainer(max_epochs=3, **QUIET_OPTIONS).fit(
        resumed_model, Demo(papers=60), ckpt_path="interrupted.ckpt"
    )

    assert are_tensors_equal(uninterrupted_run.state_dict(), resumed_model.state_dict())


class BatchRecorder(LightningModule):
    """A user-defined LightningModule without augmenter support, which records its batches."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.training_batches, self.validation_batches = [], []

    def training_step(self, batch):
        self.training_batches.append(get_tensors(batch))
        return self.weight * batch["paper"].x.sum()

    def validation_step(self, batch):
        self.validation_batches.append(get_tensors(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@parametrize_augmenters
def test_callback_passes_transform_views_to_custom_module(make_augmenter):
    graph, transform = make_small_graph(), make_augmenter()
    original_graph, loader = (
        graph.clone(),
        DataLoader([graph], batch_size=None, collate_fn=lambda batch: batch),
    )
    modules = BatchRecorder(), BatchRecorder()
    options = {"logger": False, "enable_checkpointing": False, "accelerator": "cpu", **QUIET_OPTIONS}

    (trainer := Trainer(max_epochs=2, callbacks=[make_augmenter()], **options)).fit(
        modules[0], loader, loader
    )
    trainer.save_checkpoint("custom.ckpt")
    expected = [get_tensors(transform(graph)) for _ in range(3)]
    torch.manual_seed(1)
    resumed_trainer = Trainer(max_epochs=3, callbacks=[make_augmenter()], **options)
    resumed_trainer.fit(modules[1], loader, loader, ckpt_path="custom.ckpt", weights_only=True)

    actual = modules[0].training_batches + modules[1].training_batches
    assert all(are_tensors_equal(*pair) for pair in zip(actual, expected, strict=True))
    assert all(
        are_tensors_equal(batch, get_tensors(transform.eval()(graph)))
        for batch in modules[0].validation_batches
    )
    assert are_graphs_equal(graph, original_graph)


def test_callbacks_of_same_class_compose_with_model_augmenter():
    callbacks = [RCVAE(width=2, steps=2), RCVAE(width=3, steps=2)]
    model = train_model(NodeClassifier(HPN(), RCVAE(width=1, steps=2)), callbacks)

    assert model.augmenter.name == "RCVAE+RCVAE+RCVAE"
    assert model.backbone.schema.widths["paper"] == 300 + 2 * (1 + 2 + 3)
    assert len(model.trainer.early_stopping_callbacks) == 1


def test_compose_supervises_each_view_once_and_sums_the_penalties():
    graph, logits = make_small_graph(), []
    augmenter = Compose([make_fast_augmenter(MAHGA, consistency=0), NodeAug(consistency=0), DropEdge()])
    model = HPN().build(augmenter.prepare(graph))

    loss = augmenter.objective(graph, lambda view: logits.append(model(view)) or logits[-1], step=0)

    train_mask, y = graph["paper"].train_mask, graph["paper"].y
    view_loss, reference_loss = (
        torch.nn.functional.cross_entropy(z[train_mask], y[train_mask]) for z in logits
    )
    torch.testing.assert_close(loss, (view_loss + reference_loss) / 2)


def test_loader_workers_sample_new_view_each_epoch():
    loader = DataLoader([make_small_graph()], batch_size=None, collate_fn=DropEdge(), num_workers=1)
    assert not are_graphs_equal(*loader, *loader)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train_mask": torch.arange(10)}, "one boolean per node"),
        ({"x": torch.ones(60, 2).double()}, "float32"),
    ],
)
def test_invalid_graph_raises_input_error(changes, message):
    graph = make_small_graph()
    graph["paper"].update(changes)
    with pytest.raises(InputError, match=message):
        DropEdge()(graph)


def test_integer_train_mask_hides_held_out_labels():
    graph, augmenter, labels = make_small_graph(), DropEdge(), []
    augmenter.prepare(graph)
    train_mask = graph["paper"].train_mask
    graph["paper"].train_mask = train_mask.long()

    augmenter.objective(graph, lambda view: labels.append(view["paper"].y) or torch.zeros(60, 3), step=0)

    assert torch.equal(labels[0] >= 0, train_mask)
