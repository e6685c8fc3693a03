"""Code shared by compare.py and the three benchmark programs. It must also run in OpenHGNN's environment."""

import gc
import json
import signal
import sys
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy


def load_graph(path):
    """Load a saved `HeteroData.to_dict()`, which includes all reverse relations."""
    return torch.load(path, weights_only=True)


def has_enough_epochs(job, epoch_seconds):
    return len(epoch_seconds) >= job.epochs or (bool(epoch_seconds) and sum(epoch_seconds) >= job.seconds)


def read_peak_gb():
    # getrusage would include the parent process, whose peak memory is inherited across fork and exec.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20


def run_job(measure_epochs, job, is_only_job):
    """Return the metrics of `job`. `measure_epochs` returns the seconds per epoch and the epoch count."""
    gc.collect()
    if job.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    seconds, epoch_count = measure_epochs(job)
    metrics = {"epoch_ms": 1000 * seconds, "timed_epochs": epoch_count}
    if job.device == "cuda":
        return metrics | {"peak_gb": torch.cuda.max_memory_allocated() / 2**30}
    return metrics | ({"peak_gb": read_peak_gb()} if is_only_job else {})


def run_from_argv(measure_epochs):
    """Run the JSON list of jobs in the first command-line argument, and print a line of JSON for each."""
    jobs = [SimpleNamespace(**job) for job in json.loads(sys.argv[1])]
    for job in jobs:
        signal.alarm(job.timeout)  # its default action terminates the process
        try:
            with redirect_stdout(sys.stderr):
                metrics = run_job(measure_epochs, job, len(jobs) == 1)
        except Exception as error:
            traceback.print_exc(limit=-2)
            metrics = {"error": f"{type(error).__name__}: {error}".splitlines()[0][:200]}
        print(json.dumps(metrics), flush=True)


def unpack_graph(graph):
    """Return the target type, the metapaths, the node count per type, and the `edge_index` per relation."""
    global_store = graph["_global_store"]
    stores = {key: store for key, store in graph.items() if key != "_global_store"}
    edges = {key: store["edge_index"] for key, store in stores.items() if "edge_index" in store}
    counts = {
        key: store.get("num_nodes") or len(store["x"]) for key, store in stores.items() if key not in edges
    }
    return global_store["target_type"], global_store["metapaths"], counts, edges


def impute_features(graph):
    """Return features per node type. As in the peer libraries, a featureless node averages its neighbors."""
    _, _, counts, edges = unpack_graph(graph)
    features = {name: graph[name]["x"] for name in counts if "x" in graph[name]}
    for (src_type, _, dst_type), (src, dst) in list(edges.items()) * len(counts):
        if src_type in features and dst_type not in features:
            weights = 1 / dst.bincount()[dst]
            shape = counts[dst_type], counts[src_type]
            mean_adjacency = torch.sparse_coo_tensor(torch.stack([dst, src]), weights, shape)
            features[dst_type] = mean_adjacency @ features[src_type]
    return features


class InputProjection(torch.nn.Module):
    """An input projection with one linear layer per node type, as in both peer libraries' examples."""

    def __init__(self, features, channels):
        super().__init__()
        self.features = features
        self.linears = torch.nn.ModuleDict(
            {name: torch.nn.Linear(x.shape[1], channels) for name, x in features.items()}
        )

    def forward(self):
        return {name: self.linears[name](x) for name, x in self.features.items()}


def benchmark_peer(job, graph, modules, compute_logits):
    """Return the median seconds of a training step and a validation pass, and the number of timed epochs."""
    nodes = graph[unpack_graph(graph)[0]]
    y = nodes["y"].to(job.device)
    is_multilabel = y.dim() == 2
    y, compute_loss = (y.float(), binary_cross_entropy_with_logits) if is_multilabel else (y, cross_entropy)
    train_index, val_index = (nodes[key].nonzero()[:, 0].to(job.device) for key in ("train_mask", "val_mask"))
    model = torch.nn.ModuleList(modules).to(job.device)
    optimizer = torch.optim.Adam(model.parameters(), 0.005)

    def run_epoch():
        start_time = time.perf_counter()
        model.train()
        optimizer.zero_grad()
        compute_loss(compute_logits()[train_index], y[train_index]).backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            logits = compute_logits()[val_index]
            ((logits > 0 if is_multilabel else logits.argmax(1)) == y[val_index]).float().mean().item()
        return time.perf_counter() - start_time

    run_epoch()  # untimed warm-up, which builds the metapath graphs and compiles
    seconds = []
    while not has_enough_epochs(job, seconds):
        seconds.append(run_epoch())
    return median(seconds), len(seconds)
