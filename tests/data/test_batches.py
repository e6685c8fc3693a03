"""Tests of sampled mini-batches, for every backbone and augmenter."""

import copy

import lightning
import pytest
import torch
from helpers import (
    AUGMENTERS,
    BACKBONES,
    are_graphs_equal,
    make_fast_augmenter,
    make_small_graph,
    to_dense_adjacency,
)
from sklearn.metrics import f1_score
from torch_geometric.data import HeteroData

from hetaug_pl import (
    GAUG,
    GCN,
    HAN,
    HES,
    HGT,
    HPN,
    MAHGA,
    RCVAE,
    Compose,
    Demo,
    DropEdge,
    GraphData,
    InputError,
    IntraMetapath,
    NodeClassifier,
    fit,
    grid,
    make_trainer,
    predict,
)
from hetaug_pl.backbones.layers import SemanticAttention
from hetaug_pl.data import neighbor_sampler
from hetaug_pl.data.neighbor_sampler import NeighborSampler
from hetaug_pl.graph import Schema
from hetaug_pl.graph.receptive_field import ReceptiveField

AUGMENTER_FACTORIES = {cls.__name__: lambda cls=cls: make_fast_augmenter(cls) for cls in AUGMENTERS} | {
    "GAUG-O": lambda: make_fast_augmenter(GAUG, variant="O"),
    "HES-replace": lambda: HES(real_weight=0),
    "HES-downweight": lambda: HES(real_weight=0.5),
    "MAHGA-evaluate-on-synthetic": lambda: make_fast_augmenter(
        MAHGA, evaluate_on_synthetic=True, positions="random"
    ),
    "Compose-edge-edits": lambda: Compose([make_fast_augmenter(RCVAE), make_fast_augmenter(GAUG), HES()]),
}


def make_sparse_graph(features="target", weighted=False):
    """Create a graph so sparse that a mini-batch with all neighbors contains only a fraction of its nodes."""
    graph, papers = HeteroData(), torch.arange(400)
    for name, count in (("paper", 400), ("author", 500), ("tag", 300)):
        graph[name].num_nodes = count
    graph["paper"].y = papers % 3
    if name := {"target": "paper", "neighbors": "author"}.get(features):
        graph[name].x = torch.randn(graph[name].num_nodes, 6)
    for relation, count in (
        (("paper", "by", "author"), 520),
        (("author", "has", "tag"), 200),
        (("paper", "cites", "paper"), 90),
    ):
        endpoints = [torch.randint(graph[name].num_nodes, (count,)) for name in relation[::2]]
        graph[relation].edge_index = torch.stack(endpoints)
        if weighted:
            graph[relation].edge_weight = torch.rand(count) + 0.5
    return graph


def assert_matches_full_batch(backbone, augmenter, graph):
    """Compare mini-batch with full-batch predictions for all nodes, and return the last mini-batch."""
    full_batch, mini_batch = GraphData(graph), GraphData(graph, batch_size=40, fanout=-1)
    model = NodeClassifier(backbone, augmenter)
    model.attach_datamodule(full_batch)
    model.augmenter.prepare(full_batch.graph)
    for fusion in (module for module in model.modules() if isinstance(module, SemanticAttention)):
        torch.nn.init.zeros_(fusion.query.weight)  # semantic attention averages over the nodes of a batch
    expected, predicted_nodes = model.eval().predict_step(full_batch.graph, 0), []
    for batch in mini_batch.make_loader("predict", model.make_sampling_spec(mini_batch)):
        output = model.predict_step(batch, 0)
        torch.testing.assert_close(output.logits, expected.logits[output.nodes], rtol=1e-3, atol=1e-4)
        torch.testing.assert_close(output.embeddings, expected.embeddings[output.nodes], rtol=1e-3, atol=1e-4)
        predicted_nodes += output.nodes.tolist()
    assert sorted(predicted_nodes) == list(range(400))
    return batch


@pytest.mark.parametrize("features", ["target", "neighbors", "none"])
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_backbone_output_with_unlimited_fanout_matches_full_batch(backbone, layers, features):
    graph = make_sparse_graph(features, weighted=layers == 2)
    batch = assert_matches_full_batch(backbone(hidden=16, layers=layers), None, graph)
    assert batch.num_nodes < 0.8 * graph.num_nodes


@pytest.mark.parametrize(("backbone", "features"), [(HGT, "target"), (HPN, "neighbors"), (GCN, "none")])
@pytest.mark.parametrize("augmenter_name", AUGMENTER_FACTORIES)
def test_augmenter_output_with_unlimited_fanout_matches_full_batch(augmenter_name, backbone, features):
    assert_matches_full_batch(
        backbone(hidden=16), AUGMENTER_FACTORIES[augmenter_name](), make_sparse_graph(features)
    )


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("augmenter_name", AUGMENTER_FACTORIES)
def test_mini_batch_views_are_valid_and_gradients_are_finite(augmenter_name, multilabel):
    graph, augmenter = make_small_graph(weighted=multilabel), AUGMENTER_FACTORIES[augmenter_name]()
    if multilabel:
        graph["paper"].y = (torch.rand(60, 4) < 0.4).long()
    data = GraphData(graph, metapaths=["PAP", "PVP"], batch_size=6, fanout=2)
    schema, original_graph = augmenter.prepare(data.graph), data.graph.clone()
    for step, backbone in enumerate(BACKBONES):
        model = NodeClassifier(backbone(hidden=16), augmenter)
        model.attach_datamodule(data)
        batch = next(iter(data.make_loader("train", model.make_sampling_spec(data))))
        view = augmenter.make_training_view(batch, step)
        augmenter.objective(batch, model.backbone, 60 + step).backward()

        assert view.validate()
        for reverse_type, forward_type in schema.reverses.items():
            torch.testing.assert_close(
                to_dense_adjacency(view, reverse_type), to_dense_adjacency(view, forward_type).T
            )
        gradients = [p.grad for p in model.parameters() if p.grad is not None]
        assert all(gradient.isfinite().all() for gradient in gradients)
        assert any(gradient.any() for gradient in gradients)
    assert are_graphs_equal(original_graph, data.graph)


def test_batch_has_graph_edges_with_reverses_and_masks_only_on_seeds():
    graph = make_small_graph(weighted=True)
    schema, seeds = Schema.from_data(graph), torch.tensor([9, 0, 33])

    batch = NeighborSampler(graph, ReceptiveField(schema, 3), [2])(seeds)

    assert torch.equal(batch["paper"].n_id[:3], seeds)
    assert torch.equal(batch["paper"].x, graph["paper"].x[batch["paper"].n_id])
    assert sum(batch["paper"][f"{split}_mask"].sum() for split in ("train", "val", "test")) == 3
    for relation in schema.relations:
        induced_adjacency = to_dense_adjacency(graph, relation)[batch[relation[2]].n_id][
            :, batch[relation[0]].n_id
        ]
        assert (to_dense_adjacency(batch, relation) <= induced_adjacency + 1e-6).all()
        assert torch.equal(
            to_dense_adjacency(batch, relation),
            to_dense_adjacency(batch, schema.get_reverse_edge_type(relation) or relation).T,
        )


def make_star_graph(leaf_count):
    graph = HeteroData()
    graph["user"].x, graph["user"].y = torch.ones(leaf_count, 1), torch.arange(leaf_count) % 2
    graph["shop"].x = torch.ones(1, 1)
    graph["user", "visits", "shop"].edge_index = torch.arange(leaf_count) * torch.tensor([[1], [0]])
    return GraphData(graph).graph


def test_neighbors_are_sampled_uniformly_up_to_the_fanout():
    graph = make_star_graph(13)
    sampler = NeighborSampler(graph, ReceptiveField(Schema.from_data(graph), 1, reads_metapaths=True), [1, 4])

    samples = [sampler(torch.tensor([0]))["user"].n_id[1:] for _ in range(600)]

    assert {len(nodes) for nodes in samples} == {3, 4}  # the seed can be among its own samples
    torch.testing.assert_close(
        torch.cat(samples).bincount()[1:] / 600, torch.full((12,), 4 / 13), atol=0.07, rtol=0
    )


def test_default_fanout_prevents_exponential_batch_growth():
    graph = HeteroData()
    graph["user"].x, graph["user"].y = torch.ones(20_000, 1), torch.arange(20_000) % 2
    graph["user", "knows", "user"].edge_index = torch.randint(20_000, (2, 200_000))
    graph = GraphData(graph).graph

    batch = NeighborSampler(graph, ReceptiveField(Schema.from_data(graph), 4))(torch.arange(8))

    assert 8 * neighbor_sampler.EDGES_PER_SEED < batch.num_nodes < 8 * neighbor_sampler.EDGES_PER_SEED * 8


def test_each_epoch_reshuffles_and_partitions_training_nodes_across_ranks():
    data = Demo(papers=310, batch_size=7)
    loaders = [data.make_loader("train", rank=rank, world_size=2) for rank in (0, 1)]

    epochs = [[batch["paper"].input_id.tolist() for loader in loaders for batch in loader] for _ in range(2)]

    train_nodes = data.graph["paper"].train_mask.nonzero()[:, 0].tolist()
    for batches in epochs:
        assert sorted(node for seeds in batches for node in seeds) == train_nodes
        assert (len(batches), max(map(len, batches))) == (2 * len(loaders[0]), 6)
    assert epochs[0] != epochs[1]


def test_mini_batch_training_resumes_exactly_and_metrics_match_predictions():
    def run_fit(max_epochs, ckpt_path=None):
        torch.manual_seed(3)
        model = NodeClassifier(HAN(attention_dropout=0), make_fast_augmenter(MAHGA))
        data = Demo(batch_size=32, fanout=4)
        return model, data, fit(model, data, make_trainer(max_epochs=max_epochs), ckpt_path)

    model, data, result = run_fit(8)
    resumed_result = run_fit(8, run_fit(3)[2]["folder"] / "last.ckpt")[2]

    assert result["test_loss"] == resumed_result["test_loss"]
    assert result["val_micro_f1"] > 0.6
    papers, predictions = data.graph["paper"], predict(model, data).logits.argmax(1)
    expected = f1_score(papers.y[papers.test_mask], predictions[papers.test_mask], average="macro")
    assert result["test_macro_f1"] == pytest.approx(expected)


def test_large_graph_selects_mini_batches_warns_and_reduces_patience(monkeypatch, caplog):
    assert Demo().seeds_per_batch is None
    monkeypatch.setattr("hetaug_pl.data.base.MAX_FULL_BATCH_EDGES", 1000)
    monkeypatch.setattr("hetaug_pl.data.base.DEFAULT_BATCH_SIZE", 3)
    assert (Demo(batch_size=None).seeds_per_batch, caplog.text) == (None, "")

    fit(NodeClassifier(GCN()), Demo(), trainer := make_trainer(max_epochs=1), test=False)

    assert caplog.text.count("mini-batches of 3 target nodes") == 1
    assert (trainer.global_step, trainer.early_stopping_callback.patience) == (20, 10)


def test_grid_distinguishes_mini_batch_from_full_batch_runs():
    data = {"full_batch": Demo(papers=120), "mini_batch": Demo(papers=120, batch_size=8)}
    study = grid(data, GCN(), [None], 1, trainer={"max_epochs": 2, "accelerator": "cpu"}, workers=1)
    assert len({row["test_loss"] for row in study.rows}) == 2


def test_callback_prepares_on_full_graph_and_unprepared_transform_rejects_batch():
    data, augmenter, batch_counts = Demo(batch_size=16), make_fast_augmenter(IntraMetapath), []

    class RecordingModule(lightning.LightningModule):
        def training_step(self, batch):
            batch_counts.append((int(batch["paper"].train_mask.sum()), batch["synthetic_0"].num_edges))

        def configure_optimizers(self):
            return torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))])

    make_trainer(max_epochs=1, callbacks=[augmenter], limit_val_batches=0).fit(RecordingModule(), data)

    assert augmenter.blocks.shape[1] == 600
    assert [seed_count for seed_count, edge_count in batch_counts if edge_count] == [15] * 4
    with pytest.raises(InputError, match="prepare on DropEdge with the full graph"):
        DropEdge()(copy.copy(next(iter(data.train_dataloader()))))


@pytest.mark.parametrize(
    "options", [{"batch_size": 0}, {"fanout": 0}, {"fanout": [4, -2]}, {"metapath_entries": 0}]
)
def test_invalid_sizes_raise_input_error(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be at least 1"):
        Demo(**options)
