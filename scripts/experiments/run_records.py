"""Functions that read and merge the per-run CSV files in docs/benchmarks/data/."""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import mean

BENCHMARKS_DIRECTORY = Path(__file__).parents[2] / "docs" / "benchmarks"
DATA_DIRECTORY = BENCHMARKS_DIRECTORY / "data"
CELL_KEYS = ("data", "backbone", "augmenter")
METRIC_COLUMNS = [f"{split}_{average}_f1" for split in ("val", "test") for average in ("micro", "macro")]
MICRO_F1, MACRO_F1 = METRIC_COLUMNS[2:]


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def merge_study_results(study_directory):
    path, keys = DATA_DIRECTORY / f"{study_directory.name}.csv", (*CELL_KEYS, "seed", "epochs")
    rows = {}
    for row in read_rows(path) + read_rows(study_directory / "results.csv"):
        values = [*(row[key] for key in keys), *(row[key][:7] for key in METRIC_COLUMNS)]
        rows[tuple(values[:4])] = values
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([[*keys, *METRIC_COLUMNS], *rows.values()])


def read_runs(name, keys=CELL_KEYS):
    groups = defaultdict(list)
    for row in read_rows(DATA_DIRECTORY / f"{name}.csv"):
        groups[tuple(row[key] for key in keys)].append(row)
    return dict(groups)


def read_paired_runs(name, augmenters=None):
    """Return the runs by cell, restricted to the seeds that all cells have, so that they can be paired."""
    runs = read_runs(name)
    if augmenters:
        runs = {key: rows for key, rows in runs.items() if key[2] in augmenters}
    seeds = set.intersection(*({row["seed"] for row in rows} for rows in runs.values()))
    return {key: [row for row in rows if row["seed"] in seeds] for key, rows in runs.items()}


def get_axes(runs):
    """Return the lists of dataset, backbone and augmenter names."""
    return [list(dict.fromkeys(names)) for names in zip(*runs, strict=True)]


def get_metric_values(rows, column=MICRO_F1):
    """Return the values of `column` in percent, sorted by seed."""
    return [100 * float(row[column]) for row in sorted(rows, key=lambda row: int(row.get("seed", 0)))]


def average_cells(runs, augmenter, metric=MICRO_F1, data=None):
    cells = (rows for key, rows in runs.items() if key[2] == augmenter and data in (None, key[0]))
    means = [mean(get_metric_values(rows, metric)) for rows in cells]
    return mean(means) if means else None
