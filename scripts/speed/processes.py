"""Time whole `hetaug` processes of the working tree and of the release, alternating the two.

Requires Linux. Measurements that are already in the CSV file are skipped, so a benchmark can be resumed.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from statistics import median

from records import append_row, prepare_source_tree, print_table, read_rows

#: The arguments of `hetaug` by name. Each command runs in its own directory.
COMMANDS = {
    "help": "--help",
    "version": "--version",
    "fit": "fit --config={config}",
    "predict": "predict --ckpt_path={checkpoint}",
    "grid": "grid --data={data} --backbones=HGT --augmenters=[null,MAHGA] --seeds=4",
    "minibatch": "fit --data=Tables --data.schema={schema} --data.batch_size=1024 --model.backbone=HGT "
    "--model.augmenter={augmenter} --trainer.max_epochs=1",
}
VERSIONS = ("release", "current")
#: The entries of result.json that are summed over the runs of a process.
RUN_COLUMNS = ("epochs", "prepare_seconds", "train_seconds")
COLUMNS = ("command", "repeat", "version", "seconds", "peak_gb", *RUN_COLUMNS)


def make_arguments(name, version, options):
    """Return the arguments of the command `name`, and create its input files if they are missing."""
    values = dict(vars(options))
    if name == "predict":
        if not any((fit_directory := options.directory / version / "fit").rglob("result.json")):
            run_process(
                "fit", version, [*make_arguments("fit", version, options), "--trainer.max_epochs=1"], options
            )
        values["checkpoint"] = next(fit_directory.rglob("best.ckpt"))
    if name == "minibatch":
        values["schema"] = options.directory / str(options.nodes) / "graph.yaml"
        generate_command = [sys.executable, Path(__file__).with_name("large_graphs.py"), "generate"]
        if not values["schema"].exists():
            subprocess.run([*generate_command, options.directory, f"--nodes={options.nodes}"], check=True)
    limit = [f"--trainer.max_epochs={options.epochs}"] if options.epochs and name in ("fit", "grid") else []
    return [argument.format(**values) for argument in COMMANDS[name].split()] + limit


def run_process(name, version, arguments, options):
    """Run `hetaug` in an empty directory. The peak memory is that of its largest process."""
    shutil.rmtree(directory := options.directory / version / name, ignore_errors=True)
    directory.mkdir(parents=True)
    environment = os.environ | {"PYTHONPATH": prepare_source_tree(version, options.directory)}
    command, start_time = [sys.executable, "-m", "hetaug_pl", *arguments], time.perf_counter()
    with (log_path := directory / "output.log").open("w") as log:
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    metrics = {"seconds": time.perf_counter() - start_time, "peak_gb": usage.ru_maxrss / 2**20}
    if process.returncode:
        sys.exit(f"{log_path.read_text()}\n{shlex.join(command)} failed with the {version} version.")
    results = [json.loads(path.read_text()) for path in directory.rglob("result.json")]
    return metrics | {column: sum(result[column] for result in results) for column in RUN_COLUMNS if results}


def print_summary(rows):
    """Print the median of each column for the release and for the working tree, and their ratio."""
    table = []
    for name in dict.fromkeys(row["command"] for row in rows):
        groups = [[row for row in rows if (row["command"], row["version"]) == (name, v)] for v in VERSIONS]
        table.append([name])
        for column in COLUMNS[3:]:
            if not all(group and group[0][column] for group in groups):
                table[-1].append("")
                continue
            release, current = (median(float(row[column]) for row in group) for group in groups)
            table[-1].append(
                f"{release:g} / {current:g}" + (f" = {release / current:.1f}" if current else "")
            )
    print_table(["Release / current", *COLUMNS[3:]], table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the output CSV file, with one row per process")
    parser.add_argument("--commands", nargs="*", default=list(COMMANDS), choices=list(COMMANDS))
    parser.add_argument("--versions", nargs="+", default=VERSIONS, choices=VERSIONS)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--epochs", type=int, help="max_epochs of fit and grid; by default, early stopping")
    parser.add_argument("--config", default="acm_hgt_mahga.yaml", help="the config of fit and predict")
    parser.add_argument("--data", default="ACM", help="the dataset of grid")
    parser.add_argument("--nodes", type=int, default=1_000_000, help="the node count of minibatch")
    parser.add_argument("--augmenter", default="MAHGA", help="the augmenter of minibatch, or null")
    parser.add_argument("--directory", type=Path, default=Path("generated"), help="for inputs and outputs")
    options = parser.parse_args()
    options.directory = options.directory.resolve()
    completed_keys = {(row["command"], int(row["repeat"]), row["version"]) for row in read_rows(options.out)}
    for name, repeat, version in product(options.commands, range(options.repeats), options.versions):
        if (name, repeat, version) not in completed_keys:
            metrics = run_process(name, version, make_arguments(name, version, options), options)
            append_row(
                options.out, COLUMNS, {"command": name, "repeat": repeat, "version": version} | metrics
            )
    print_summary(read_rows(options.out))


if __name__ == "__main__":
    main()
