"""The Python programs that wrote stored/format_1/python. Their calls must not change."""

import json
from pathlib import Path

import torch
from lightning import LightningModule, Trainer
from torch_geometric.data import HeteroData

from hetaug_pl import GWB, HAN, MAHGA, RCVAE, GraphData, NodeClassifier


def load_graph_data(path):
    tensors = {name: torch.tensor(values) for name, values in json.loads(Path(path).read_text()).items()}
    graph = HeteroData()
    graph["paper"].x, graph["paper"].y = tensors["x"], tensors["y"]
    graph["author"].num_nodes, graph["venue"].num_nodes = 12, 4
    graph["paper", "by", "author"].edge_index = tensors["author"]
    graph["paper", "in", "venue"].edge_index = tensors["venue"]
    return GraphData(graph)


def make_rcvae():
    return RCVAE(width=4, latent=2, hidden=4, relation_width=2, steps=5, batch_size=32)


def make_classifier():
    return NodeClassifier(HAN(hidden=4, heads=2), MAHGA(make_rcvae(), estimator=GWB(iterations=2)), lr=0.03)


class LinearModule(LightningModule):
    """A user-defined LightningModule that receives its augmenter as a callback."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.LazyLinear(3)

    def training_step(self, graph, batch_idx):
        nodes = graph["paper"]
        logits = self.linear(nodes.x)
        return torch.nn.functional.cross_entropy(logits[nodes.train_mask], nodes.y[nodes.train_mask])

    def predict_step(self, graph, batch_idx):
        return self.linear(graph["paper"].x)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def make_callback_trainer():
    return Trainer(
        accelerator="cpu",
        max_epochs=2,
        callbacks=[make_rcvae()],
        logger=False,
        limit_val_batches=0,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
