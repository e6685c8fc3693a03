"""CPU tests of the preconditions of CUDA graph capture. test_gpu.py tests the capture itself."""

import copy
from contextlib import nullcontext
from contextvars import copy_context
from itertools import product
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from cuda_graphs import (
    OPTIMIZATION_CASES,
    CaptureCounter,
    check_replayed_optimization,
    get_capture_counts,
    is_capturable,
)
from helpers import AUGMENTERS, BACKBONES, make_fast_augmenter, make_random_edges, make_small_graph
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hetaug_pl
from hetaug_pl import (
    GAUG,
    HES,
    HGT,
    MAGNN,
    MAHGA,
    NASA,
    RCVAE,
    CompGCN,
    Compose,
    DropEdge,
    MHAug,
    NodeClassifier,
    Schema,
    fit,
    make_trainer,
)
from hetaug_pl.callbacks.cuda_graph import (
    MAX_CAPTURE_COUNT,
    attach_gradients,
    compute_gradients,
    supports_edge_masks,
)
from hetaug_pl.graph.instances import get_metapath_instances
from hetaug_pl.graph.padding import PaddedEdgeIndex, keep_padding, set_edges


class OperationTrace(TorchDispatchMode):
    """Records each operation with its input shapes, and those that would synchronize the host with a GPU."""

    def __init__(self):
        super().__init__()
        self.operations, self.sync_operations = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        self.operations.append((operation, [tensor.shape for tensor in tensors]))
        if operation.overloadpacket in (torch.ops.aten.index, torch.ops.aten.index_put_):
            is_synchronizing = any(tensor.dtype == torch.bool for tensor in tensors[1:])
        else:
            is_synchronizing = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & {
                *operation.tags
            }
        if is_synchronizing or operation.overloadpacket == torch.ops.aten.lift_fresh:  # creates a host tensor
            self.sync_operations.append(operation)
        return operation(*args, **kwargs or {})


def trace_steps(augmenter, backbone, graph):
    """Return the traces of two training and evaluation steps that follow a warm-up step."""
    model = backbone(hidden=16).build(augmenter.prepare(graph))
    traces = [OperationTrace() for _ in range(3)]
    for step, trace in zip(torch.arange(3), traces, strict=True):
        with keep_padding(not backbone.reads_metapaths), trace:
            compute_gradients(augmenter.objective(graph, model.train(), step), list(model.parameters()))
            model.eval()(augmenter.evaluation_view(graph))
    return traces[1:]


@pytest.fixture
def simulate_capture(force_gpu_code_paths, monkeypatch):
    """Enable the code paths of CUDA graph capture, which does not seed the random number generators."""
    monkeypatch.setattr("hetaug_pl.augment.base.seed_generators", lambda *_, **__: torch.enable_grad())


@pytest.mark.usefixtures("simulate_capture")
@pytest.mark.parametrize(
    ("backbone", "augmenter"), [pair for pair in product(BACKBONES, AUGMENTERS) if is_capturable(*pair)]
)
def test_replayable_step_has_static_shapes_and_no_synchronization(augmenter, backbone):
    first_trace, second_trace = trace_steps(
        make_fast_augmenter(augmenter), backbone, make_small_graph(weighted=augmenter is MAHGA)
    )

    assert first_trace.sync_operations == []
    assert first_trace.operations == second_trace.operations


@pytest.mark.usefixtures("simulate_capture")
@pytest.mark.parametrize(
    "make_augmenter",
    [
        lambda: HES(real_weight=0),
        lambda: HES(real_weight=0.5),
        lambda: make_fast_augmenter(GAUG),
        lambda: make_fast_augmenter(MAHGA),
    ],
)
def test_edge_weights_and_missing_features_cause_no_synchronization(make_augmenter):
    graph = make_small_graph(weighted=True)
    graph["paper"].num_nodes, graph["venue"].num_nodes = 60, 2
    del graph["paper"].x, graph["venue"].x

    assert trace_steps(make_augmenter(), MAGNN, graph)[0].sync_operations == []


@pytest.mark.usefixtures("simulate_capture")
@pytest.mark.parametrize("backbone", [cls for cls in BACKBONES if cls.reads_metapaths])
def test_metapath_graphs_of_dropped_edges_synchronize(backbone):
    assert trace_steps(DropEdge(), backbone, make_small_graph())[0].sync_operations


def test_edge_masks_apply_only_to_builtin_relation_backbones():
    class CustomGCN(hetaug_pl.GCN):
        replayable = True

    backbones = hetaug_pl.GCN(), hetaug_pl.HAN(), CustomGCN()
    assert list(map(supports_edge_masks, backbones)) == [True, False, False]


def test_subclasses_and_dynamic_configurations_are_not_replayable():
    class CustomRCVAE(RCVAE):
        pass

    augmenters = (
        CustomRCVAE(),
        MAHGA(CustomRCVAE()),
        MAHGA(positions="random"),
        MAHGA(evaluate_on_synthetic=True),
        GAUG("O"),
    )
    assert MAHGA().replayable
    assert not any(augmenter.replayable for augmenter in augmenters)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_edge_padding_does_not_change_logits(backbone):
    graph, augmenter = make_small_graph(), make_fast_augmenter(MAHGA, edges_per_node=4)
    model = backbone(hidden=16).build(augmenter.prepare(graph)).eval()

    unpadded_view = augmenter.make_training_view(graph, 0)
    with keep_padding():
        padded_view = augmenter.make_training_view(graph, 0)

    assert padded_view.num_edges > unpadded_view.num_edges
    torch.testing.assert_close(model(padded_view), model(unpadded_view))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_masking_edges_equals_removing_them(backbone, is_weighted):
    graph, augmenter = make_small_graph(is_weighted), DropEdge(0.5)
    reverse_edges = graph["author", "rev_by", "paper"]
    order = torch.randperm(reverse_edges.num_edges)
    reverse_edges.update({name: values[..., order] for name, values in reverse_edges.items()})
    model = backbone(hidden=16).build(augmenter.prepare(graph)).eval()
    model.instances = 10**6  # MAGNN's instance sample depends on the order of the edges

    reduced_view = augmenter.make_training_view(graph, 0)
    with keep_padding():
        masked_view = augmenter.make_training_view(graph, 0)

    assert masked_view.num_edges == graph.num_edges > reduced_view.num_edges
    torch.testing.assert_close(model(masked_view), model(reduced_view))


def test_padded_instances_are_capped_and_sampled_uniformly():
    graph, relation = make_small_graph(), ("paper", "drawn", "paper")
    edge_index = make_random_edges(60, 60, 600).unique(dim=1)
    padded_edges, sampled_weights = PaddedEdgeIndex(edge_index, torch.rand(edge_index.shape[1]) < 0.7), []
    for _ in range(300):
        with keep_padding():
            set_edges(view := copy.copy(graph), relation, padded_edges)
        sampled_weights.append((incidence := get_metapath_instances(view, (relation,), 4).incidence).weight)

    in_degree = padded_edges.to_edge_index()[1].bincount(minlength=60)
    assert torch.equal(incidence.sum_rows(incidence.weight).long(), in_degree.clamp(max=4))
    expected = padded_edges.mask[edge_index[1].argsort(stable=True)] * (4 / in_degree[incidence.rows]).clamp(
        max=1
    )
    torch.testing.assert_close(torch.stack(sampled_weights).mean(0), expected, atol=0.12, rtol=0)


def test_gradients_share_no_memory():
    parameters = [torch.ones(3, requires_grad=True) for _ in range(2)]
    _, *gradients = compute_gradients(torch.add(*parameters).square().sum(), parameters)

    assert gradients[0].data_ptr() != gradients[1].data_ptr()


def test_attached_gradients_scale_and_accumulate_like_autograd():
    graph = make_small_graph()
    model = HGT(hidden=16).build(Schema.from_data(graph)).eval()
    parameters = [*model.parameters(), torch.ones(1, requires_grad=True)]
    outputs = compute_gradients(model(graph).square().mean(), parameters)

    for _ in range(2):
        (attach_gradients(outputs, parameters) / 4).backward()

    expected = torch.autograd.grad(model(graph).square().mean() / 2, parameters, allow_unused=True)
    torch.testing.assert_close([parameter.grad for parameter in parameters], list(expected))


@pytest.fixture
def mock_cuda_graphs(monkeypatch):
    """Mock CUDA graphs: a replay calls the function again, and copies into the captured outputs."""

    def capture_graph(function, _device):
        context, static_outputs = copy_context(), []

        def replay_function():
            outputs = context.run(function) or []
            static_outputs[:] = static_outputs or outputs
            for static_output, output in zip(static_outputs, outputs, strict=True):
                if static_output is not None:
                    static_output.copy_(output)

        return SimpleNamespace(replay=replay_function), static_outputs

    monkeypatch.setattr("hetaug_pl.callbacks.cuda_graph.capture_graph", capture_graph)
    monkeypatch.setattr("hetaug_pl.classifier.supports_cuda_graphs", lambda _: True)
    monkeypatch.setattr("hetaug_pl.callbacks.cuda_graph._get_stream", lambda _: Mock())
    for name in ("current_stream", "get_sync_debug_mode", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)


@pytest.mark.usefixtures("mock_cuda_graphs")
@pytest.mark.parametrize("edits_batches", [False, True])
def test_lightning_training_with_replay_matches_eager_mode(demo, edits_batches):
    def edit_batch(trainer, model, batch, index):
        capture_counts.append(get_capture_counts(trainer).get("train", 0))
        if edits_batches:
            batch["paper"].x = batch["paper"].x * (trainer.current_epoch % 2)

    losses, capture_counts = [], []
    for replay in (False, True):
        trainer = make_trainer(
            max_epochs=6, gradient_clip_val=0.1, callbacks=[LambdaCallback(on_train_batch_start=edit_batch)]
        )
        model = NodeClassifier(
            CompGCN(dropout=0), make_fast_augmenter(HES), monitor="val_loss", replay=replay
        )
        losses.append(fit(model, demo, trainer)["test_loss"])

    assert capture_counts[-1] == (MAX_CAPTURE_COUNT if edits_batches else 1)
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.usefixtures("mock_cuda_graphs")
@pytest.mark.parametrize("case", OPTIMIZATION_CASES)
def test_replayed_optimization_matches_eager_mode(case, demo):
    check_replayed_optimization(case, demo, "cpu")


@pytest.mark.usefixtures("mock_cuda_graphs")
@pytest.mark.parametrize(
    ("make_augmenter", "expected_counts"),
    [
        (DropEdge, {"train": 1, "val": 1}),
        (NASA, {"val": 1}),
        (MHAug, {"val": 1}),
        (lambda: Compose([DropEdge()]), {}),
    ],
)
def test_augmenter_determines_the_captured_steps(make_augmenter, expected_counts, demo):
    counter = CaptureCounter()
    fit(NodeClassifier(HGT(16), make_augmenter()), demo, make_trainer(max_epochs=3, callbacks=[counter]))

    assert counter.counts == expected_counts


@pytest.mark.usefixtures("mock_cuda_graphs")
def test_training_leaves_no_override_and_no_capturable_option(demo):
    model, trainer = NodeClassifier(HGT(16), replay="all"), make_trainer(max_epochs=4)
    optimizers = []
    trainer.callbacks.append(LambdaCallback(on_train_end=lambda *_: optimizers.extend(trainer.optimizers)))
    checkpoint = torch.load(fit(model, demo, trainer)["folder"] / "last.ckpt", weights_only=True)

    assert not {"backward", "compute_loss", "compute_split_outputs"} & vars(model).keys()
    assert "step" not in vars(optimizers[0])
    assert not checkpoint["optimizer_states"][0]["param_groups"][0]["capturable"]
