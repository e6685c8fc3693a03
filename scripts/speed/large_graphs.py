"""Generate large tables, and measure their loading, or training on a graph with a hub, in one process each.

python scripts/speed/large_graphs.py generate DIRECTORY --nodes 100000 1000000
python scripts/speed/large_graphs.py load DIRECTORY --nodes 100000 1000000
python scripts/speed/large_graphs.py hub

processes.py measures training on the tables.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
import torch
from compare import BACKBONES
from protocol import read_peak_gb
from torch_geometric.data import HeteroData

import hetaug_pl as hp
from hetaug_pl.utils.library_warnings import suppress_library_warnings

HUB_EPOCH_COUNT = 5
CLASS_COUNT, NUMERIC_COLUMN_COUNT, VOCABULARY_SIZE = 8, 8, 20_000


def write_tables(directory, node_count, mean_repeat_count=1):
    """Write tables with 10 edges per node and Zipf degrees. Items are 50% of the nodes, 20% of them train."""
    rng = np.random.default_rng(0)
    item_count, user_count, brand_count = node_count // 2, node_count * 49 // 100, node_count // 100
    labels = rng.integers(CLASS_COUNT, size=item_count)

    def sample_zipf(count, size):
        """Sample `size` indices below `count`: index r with probability near r^-0.8, each at least once."""
        samples = (count * rng.random(size) ** 5).astype(int)
        samples[rng.permutation(size)[:count]] = np.arange(count)
        return samples

    def add_homophily(samples, classes, fraction):
        """Move `fraction` of the duplicates to a node of the item's class. Node i has class i mod 8."""
        mask = rng.random(len(samples)) < fraction
        mask[np.unique(samples, return_index=True)[1]] = False
        return np.where(mask, np.minimum(samples - samples % CLASS_COUNT + classes, samples.max()), samples)

    def make_ids(prefix, indices):
        return np.char.add(prefix, indices.astype(str))

    word_count = min(VOCABULARY_SIZE, item_count)
    words = add_homophily(sample_zipf(word_count, item_count * 6), labels.repeat(6), 0.2).reshape(-1, 6)
    split = rng.choice(["train", "val", "test", ""], item_count, p=[0.2, 0.02, 0.02, 0.76])
    order_items = sample_zipf(item_count, node_count * 10 - item_count)
    features = rng.normal(size=(NUMERIC_COLUMN_COUNT, item_count)) + 0.5 * np.eye(CLASS_COUNT)[labels].T
    brands = add_homophily(sample_zipf(brand_count, item_count), labels, 0.3)
    users = add_homophily(sample_zipf(user_count, len(order_items)), labels[order_items], 0.4)
    repeat_counts = rng.geometric(1 / mean_repeat_count, len(users))
    users, order_items = users.repeat(repeat_counts), order_items.repeat(repeat_counts)
    tables = {
        "items": {
            "id": make_ids("i", np.arange(item_count)),
            "class": np.where(split == "", "", make_ids("c", labels)),
            "split": split,
            "title": [" ".join(row) for row in make_ids("w", words).tolist()],
            "brand": make_ids("b", brands),
        }
        | {f"n{index}": column.round(3) for index, column in enumerate(features)},
        "orders": {"user": make_ids("u", users), "item": make_ids("i", order_items)},
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        pyarrow.csv.write_csv(pyarrow.table(columns), directory / f"{name}.csv")
    item_config = {"file": "items.csv", "id": "id", "label": "class", "split": "split", "text": ["title"]}
    item_config["numeric"] = [f"n{index}" for index in range(NUMERIC_COLUMN_COUNT)]
    schema = {
        "target": "item",
        "nodes": {"item": item_config, "user": {}, "brand": {}},
        "edges": {
            "bought": {"file": "orders.csv", "source": {"user": "user"}, "target": {"item": "item"}},
            "made_by": {"file": "items.csv", "source": {"item": "id"}, "target": {"brand": "brand"}},
        },
    }
    (directory / "graph.yaml").write_text(json.dumps(schema))


def make_hub_data(paper_count=50_000):
    """Build a graph in which each paper has the hub and two random authors, so neighbor sets are distinct."""
    torch.manual_seed(0)
    graph, papers = HeteroData(), torch.arange(paper_count)
    graph["paper"].x, graph["paper"].y = torch.randn(paper_count, 32), papers % 3
    graph["author"].num_nodes = paper_count // 5
    authors = torch.cat([torch.zeros_like(papers), torch.randint(1, paper_count // 5, (2 * paper_count,))])
    graph["paper", "by", "author"].edge_index = torch.stack([papers.repeat(3), authors])
    return hp.GraphData(graph)


def benchmark_loading(schema):
    data, start_time = hp.Tables(schema, batch_size=1024), time.perf_counter()
    row = {"nodes": data.graph.num_nodes, "edges": data.graph.num_edges // 2}
    return row | {"load_seconds": time.perf_counter() - start_time, "load_gb": read_peak_gb()}


def benchmark_hub(backbone, augmenter):
    data = make_hub_data()
    augmenter = None if augmenter == "none" else getattr(hp, augmenter)()
    model = hp.NodeClassifier(getattr(hp, backbone)(), augmenter)
    with tempfile.TemporaryDirectory() as directory, suppress_library_warnings():
        torch.manual_seed(0)
        result = hp.fit(model, data, hp.make_trainer(max_epochs=HUB_EPOCH_COUNT, default_root_dir=directory))
    row = {key: result[key] for key in ("backbone", "augmenter", "prepare_seconds", "val_micro_f1")}
    return row | {"epoch_seconds": result["train_seconds"] / HUB_EPOCH_COUNT, "peak_gb": read_peak_gb()}


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_row(row):
    print(json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in row.items()}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["generate", "load", "hub"])
    parser.add_argument("directory", type=Path, nargs="?", default=Path("generated"))
    parser.add_argument("--nodes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--backbones", nargs="+", default=BACKBONES)
    parser.add_argument("--augmenters", nargs="+", default=["none"])
    options = parser.parse_args()
    if options.action == "hub":
        for backbone in options.backbones:
            for augmenter in options.augmenters:
                print_row(run_in_subprocess(benchmark_hub, backbone, augmenter))
    for node_count in options.nodes if options.action != "hub" else ():
        if not (schema := options.directory / str(node_count) / "graph.yaml").exists():
            write_tables(schema.parent, node_count)
        if options.action == "load":
            print_row(run_in_subprocess(benchmark_loading, schema))
