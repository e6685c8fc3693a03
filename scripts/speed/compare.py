"""Compare epoch time and peak memory with OpenHGNN, PyG and the release, at equal model sizes.

Requires Linux. OpenHGNN needs a virtual environment:

    python3.11 -m venv peer && peer/bin/pip install -r scripts/speed/openhgnn.txt

Measurements that are already in the CSV file are skipped, so an interrupted benchmark can be resumed.
A cell that a peer or the release does not support, or that times out, has a row with an `error`.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from records import append_row, prepare_source_tree, print_table, read_rows

SCRIPT_DIRECTORY = Path(__file__).parent
PAPER_BACKBONES = ["HAN", "HPN", "MAGNN", "HGT", "SimpleHGN", "CompGCN"]
BACKBONES = [*PAPER_BACKBONES, "GCN", "GAT"]
AUGMENTERS = ["none", "MAHGA", "RCVAE", "IntraMetapath", "InterMetapath", "HES", "DropEdge", "NodeAug", "LA"]
AUGMENTERS += ["GAUG", "GAUG-O", "NASA", "MHAug", "Consistency", "WalkNeighbors"]
PEERS = {"OpenHGNN": PAPER_BACKBONES, "PyG": ["HAN", "HGT"], "PyG-compiled": ["HAN", "HGT"]}
#: The glibc malloc options that `fit` sets, as environment variables for a peer library.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
#: A peer's fastest environment is reported. DGL's thread pool can contend with torch's.
ENVIRONMENTS = {
    "default": {},
    "heap": MALLOC_ENVIRONMENT,
    "one_thread": MALLOC_ENVIRONMENT | {"OMP_NUM_THREADS": "1"},
    "passive": MALLOC_ENVIRONMENT | {"OMP_WAIT_POLICY": "PASSIVE"},
}
#: A peer that is slower than another peer by more than this factor skips the remaining environments.
MAX_SLOWDOWN = 3
KEY_COLUMNS = ("data", "backbone", "program", "setting")
COLUMNS = (*KEY_COLUMNS, "epoch_ms", "peak_gb", "timed_epochs", "error")


def make_jobs(options, name, directory):
    """Save the dataset `name` in `directory`, and return the arguments of a job for each backbone."""
    import torch
    from graphs import load_dataset, make_instance_tables

    import hetaug_pl as hp

    data, jobs = load_dataset(name), {}
    job = {key: getattr(options, key) for key in ("device", "epochs", "seconds", "timeout", "replay")}
    job |= {field: f"{directory}/{field}.pt" for field in ("graph", "instances")}
    torch.save(data.graph.to_dict(), job["graph"])
    if "OpenHGNN" in options.peers and "MAGNN" in options.backbones:
        torch.save(make_instance_tables(data), job["instances"])
    for backbone in options.backbones:
        defaults = getattr(hp, backbone)()
        jobs[backbone] = job | {"backbone": backbone, "hidden": options.hidden or defaults.hidden}
        jobs[backbone] |= {"heads": defaults.heads, "layers": defaults.depth, "classes": data.schema.classes}
    return jobs


def iterate_batches(options):
    """Yield each runner and environment, with the (backbone, program) pairs that it measures."""
    yield "current", "default", list(product(options.backbones, options.augmenters))
    yield "release", "default", [(b, f"release/{a}") for b, a in product(options.backbones, options.release)]
    for setting, peer in product(options.settings, options.peers):
        yield peer, setting, [(backbone, peer) for backbone in options.backbones if backbone in PEERS[peer]]


def is_pending(key, rows):
    if any(tuple(row[column] for column in KEY_COLUMNS) == key for row in rows):
        return False
    cell = find_best_rows(rows).get(key[:2], {})
    peer_ms = {peer: get_epoch_ms(cell[peer]) for peer in PEERS if peer in cell}
    return key[2] not in peer_ms or peer_ms[key[2]] < MAX_SLOWDOWN * min(peer_ms.values())


def run_jobs(command, environment, jobs):
    """Yield the metrics of `jobs` from one process. If the process dies, the last item is its error."""
    with subprocess.Popen([*command, json.dumps(jobs)], env=environment, stdout=subprocess.PIPE) as process:
        yield from map(json.loads, process.stdout)
    if process.returncode:
        yield {
            "error": "timeout" if process.returncode == -signal.SIGALRM else f"status {process.returncode}"
        }


def benchmark_dataset(options, name, directory):
    jobs = {}
    for runner, setting, pairs in iterate_batches(options):
        keys = [(name, backbone, program, setting) for backbone, program in pairs]
        if not (keys := [key for key in keys if is_pending(key, read_rows(options.out))]):
            continue
        jobs = jobs or make_jobs(options, name, directory)
        environment = (
            os.environ | ENVIRONMENTS[setting] | {"DGLBACKEND": "pytorch", "PYTHONWARNINGS": "ignore"}
        )
        if runner in PEERS:
            script = f"peer_{runner.partition('-')[0].lower()}.py"
        else:
            script, environment["PYTHONPATH"] = "benchmark_hetaug.py", prepare_source_tree(runner, directory)
        command = [options.openhgnn if runner == "OpenHGNN" else sys.executable, SCRIPT_DIRECTORY / script]
        while keys:
            batch = keys if options.share_process or options.device == "cuda" else keys[:1]
            batch_jobs = [jobs[key[1]] | {"program": key[2].removeprefix("release/")} for key in batch]
            for metrics, key in zip(run_jobs(command, environment, batch_jobs), batch, strict=False):
                append_row(options.out, COLUMNS, dict(zip(KEY_COLUMNS, key, strict=True)) | metrics)
                keys = keys[1:]


def get_epoch_ms(row):
    return float(row["epoch_ms"] or "inf")


def find_best_rows(rows):
    """Return, per cell and program, the row of its fastest environment."""
    cells = {}
    for row in rows:
        cell = cells.setdefault((row["data"], row["backbone"]), {})
        cell[row["program"]] = min(cell.get(row["program"], row), row, key=get_epoch_ms)
    return cells


def format_row(row):
    if row["epoch_ms"]:
        return f"{get_epoch_ms(row):,.1f}" + (f" ({float(row['peak_gb']):.1f})" if row["peak_gb"] else "")
    if row["error"] == "timeout" or row["program"] in AUGMENTERS:
        return row["error"].partition(":")[0]
    return "unsupported"


def compute_ratios(cell):
    """Return the speedups of a cell, and the epoch time of each augmenter relative to the plain one."""
    ms = {program: get_epoch_ms(row) for program, row in cell.items() if row["epoch_ms"]}
    augmenters = [program for program in ms if program in AUGMENTERS]
    ratios = {
        f"Speedup over release/{a}": ms[f"release/{a}"] / ms[a] for a in augmenters if f"release/{a}" in ms
    }
    if "none" in ms and (peer_ms := [ms[peer] for peer in PEERS if peer in ms]):
        ratios = {"Speedup over the fastest peer": min(peer_ms) / ms["none"]} | ratios
    return ratios | {f"{a} / none": ms[a] / ms["none"] for a in augmenters if a != "none" and "none" in ms}


def print_cell_table(cells, format_value):
    columns = list(dict.fromkeys(column for cell in cells.values() for column in cell))
    rows = [
        [*key, *(format_value(cell[c]) if c in cell else "" for c in columns)] for key, cell in cells.items()
    ]
    print_table(["Data", "Backbone", *columns], rows)


def print_summary(rows):
    cells = find_best_rows(rows)
    ratios = {key: compute_ratios(cell) for key, cell in cells.items()}
    print("Milliseconds per epoch (peak memory in GB):\n")
    print_cell_table(cells, format_row)
    print_cell_table(ratios, "{:.1f}".format)
    summary = []
    for name in dict.fromkeys(name for cell in ratios.values() for name in cell):
        values = [cell[name] for cell in ratios.values() if name in cell]
        summary.append([name, str(len(values)), *(f"{f(values):.1f}" for f in (min, geometric_mean, max))])
    print_table(["Ratio", "Cells", "Minimum", "Geometric mean", "Maximum"], summary)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("out", type=Path, help="the output CSV file, with one row per measurement")
    add("--openhgnn", default="peer/bin/python", help="OpenHGNN's Python interpreter")
    add("--data", nargs="*", default=["ACM", "IMDB", "Yelp"], help="also HGB-DBLP, Repeated or ACM/skewed/10")
    add("--backbones", nargs="+", default=PAPER_BACKBONES, choices=[*BACKBONES, "all"])
    add("--augmenters", nargs="*", default=["none", "MAHGA"], choices=[*AUGMENTERS, "all"])
    add("--release", nargs="*", default=["none"], choices=AUGMENTERS, help="the release's augmenters")
    add("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    add("--settings", nargs="+", default=list(ENVIRONMENTS), choices=list(ENVIRONMENTS))
    add("--hidden", type=int, help="overrides each backbone's hidden size")
    add("--epochs", type=int, default=100, help="the maximum number of timed epochs per cell")
    add("--seconds", type=float, default=4, help="a cell stops after the timed epoch that exceeds this time")
    add(
        "--timeout", type=int, default=900, help="the seconds per cell, including preparation and compilation"
    )
    add(
        "--share-process", action="store_true", help="one process per dataset and program; no CPU peak memory"
    )
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--replay", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    options.backbones = BACKBONES if "all" in options.backbones else options.backbones
    options.augmenters = AUGMENTERS if "all" in options.augmenters else options.augmenters
    with TemporaryDirectory() as directory:
        for name in options.data:
            benchmark_dataset(options, name, directory)
    print_summary(read_rows(options.out))


if __name__ == "__main__":
    main()
