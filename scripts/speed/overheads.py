"""Measure the overhead of `fit` over a minimal PyTorch loop."""

import time
from tempfile import TemporaryDirectory

import torch

import hetaug_pl as hp
from hetaug_pl.utils.library_warnings import suppress_library_warnings
from hetaug_pl.utils.memory import disable_malloc_trim

EPOCH_COUNT = 100


@disable_malloc_trim()
def measure_loop_seconds(backbone, data):
    model, nodes = backbone.build(data.schema), data.graph[data.schema.target]
    optimizer = torch.optim.Adam(model.parameters(), model.lr, weight_decay=model.weight_decay, fused=True)
    start_time = time.perf_counter()
    for _ in range(EPOCH_COUNT):
        optimizer.zero_grad()
        logits = model.train()(data.graph)
        torch.nn.functional.cross_entropy(logits[nodes.train_mask], nodes.y[nodes.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            (model.eval()(data.graph).argmax(1) == nodes.y)[nodes.val_mask].float().mean().item()
    return time.perf_counter() - start_time


def measure_fit_seconds(backbone, data, directory):
    trainer = hp.make_trainer(max_epochs=EPOCH_COUNT, accelerator="cpu", default_root_dir=directory)
    return hp.fit(hp.NodeClassifier(backbone, patience=EPOCH_COUNT), data, trainer)["train_seconds"]


@suppress_library_warnings()
def main(directory):
    data = hp.ACM()
    print("| Epoch on ACM, ms | Bare loop | `fit` |\n|---|---|---|")
    for backbone in (hp.CompGCN, hp.HGT):
        seconds = measure_loop_seconds(backbone(), data), measure_fit_seconds(backbone(), data, directory)
        texts = [f"{1000 * wall_time / EPOCH_COUNT:.1f} |" for wall_time in seconds]
        print(f"| {backbone.__name__} |", *texts, flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        main(directory)
