"""Reset a cell's preset to the default hyperparameters if these have a higher validation score.

The search selects values that it has not evaluated, and one outlier run can bias all of its estimates.
Usage: python scripts/experiments/confirm_presets.py PRESETS.csv DEFAULTS.csv, each with one row per run.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from presets import AUGMENTERS, BACKBONES, FACTORS
from search import compute_validation_score, scale_hyperparameters, write_preset

from hetaug_pl import NodeClassifier


def read_mean_metrics(path):
    scores = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        scores[row["data"], row["backbone"], row["augmenter"]].append(compute_validation_score(row))
    return {cell: mean(values) for cell, values in scores.items()}


def main(preset_metrics, default_metrics):
    for cell, score in preset_metrics.items():
        if score < default_metrics[cell]:
            print(f"{'/'.join(cell)}: preset {score:.4f}, defaults {default_metrics[cell]:.4f}")
            factors, model = FACTORS[cell[2]], NodeClassifier(BACKBONES[cell[1]], AUGMENTERS[cell[2]])
            write_preset(cell, scale_hyperparameters(model, factors, dict.fromkeys(factors, 0)))


if __name__ == "__main__":
    main(*(read_mean_metrics(Path(name)) for name in sys.argv[1:]))
