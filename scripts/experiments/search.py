"""Hyperparameter search with a two-level orthogonal design, in which every run varies every hyperparameter.

The effect of a hyperparameter is the mean validation score of the runs at its high level, minus that of the
runs at its low level. Each run thus contributes to every estimate; selecting the best run would mostly
select noise.
"""

import csv
import random
from collections import defaultdict
from functools import reduce
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import yaml
from scipy.linalg import hadamard

from hetaug_pl import NodeClassifier, grid

ROOT = Path(__file__).parents[2]
SEED = 1000
#: A run's score is its best moving average over this many epochs. The best single epoch favors noisy runs.
SMOOTHING_WINDOW = 5
#: An effect of this size or more moves a hyperparameter to the level that was evaluated.
FULL_STEP_EFFECT = 0.01


class LogScale(NamedTuple):
    """A hyperparameter whose high and low levels are its value multiplied and divided by `factor`."""

    factor: float

    def scale_value(self, value, step):
        return float(f"{value * self.factor**step:.2g}")


class OddsScale(LogScale):
    """A probability hyperparameter whose levels multiply and divide its odds by `factor`."""

    def scale_value(self, value, step):
        scaled_value = value * self.factor**step
        return float(f"{scaled_value / (1 - value + scaled_value):.2g}")


class IntScale(LogScale):
    """A positive integer hyperparameter whose scaled levels are rounded."""

    def scale_value(self, value, step):
        return max(round(super().scale_value(value, step)), 1)


def scale_hyperparameters(model, factors, steps):
    return {
        name: factor.scale_value(reduce(getattr, name.split("."), model), steps[name])
        for name, factor in factors.items()
    }


def make_design(run_count, factors, seed):
    """Return a level, -1 or 1, for each factor in each run.

    `seed` assigns the design's columns to the non-augmenter factors, so that cells confound different pairs.
    """
    columns = [column.tolist() for column in hadamard(run_count).T[1:]]
    levels = {name: columns.pop() for name in factors if name.startswith("augmenter.")}
    rng, remaining_names = random.Random(seed), [name for name in factors if name not in levels]
    while True:
        rng.shuffle(columns)
        for name, column in zip(remaining_names, reversed(columns), strict=False):
            levels[name] = (rng.choice([-1, 1]) * np.array(column)).tolist()
        rows = list(zip(*levels.values(), strict=True))
        if len(set(rows)) == min(run_count, 2 ** len(factors)):  # as few duplicate runs as possible
            return [dict(zip(levels, row, strict=True)) for row in rows]


def compute_validation_score(row):
    return mean(float(row[f"val_{average}_f1"]) for average in ("micro", "macro"))


def compute_smoothed_score(run_directory):
    rows = csv.DictReader((run_directory / "metrics.csv").read_text().splitlines())
    curve = [compute_validation_score(row) for row in rows if row["val_loss"]]
    return float(np.convolve(curve, np.ones(SMOOTHING_WINDOW) / SMOOTHING_WINDOW, "valid").max())


def estimate_effects(data, backbones, augmenters, factors, run_count, output_directory, **options):
    """Run the experimental design. Return one row per run, and the effects by cell and hyperparameter."""
    trials, overrides = {}, {}
    for cell in ((d, b, a) for d in data for b in backbones for a in augmenters):
        model = NodeClassifier(backbones[cell[1]], augmenters[cell[2]])
        for index, steps in enumerate(make_design(run_count, factors[cell[2]], "/".join(cell[:2]))):
            scope = f"{'/'.join(cell)} {index}"
            trials[scope] = cell, steps
            overrides[scope] = scale_hyperparameters(model, factors[cell[2]], steps)
    variants = {f"{name} {index}": value for name, value in augmenters.items() for index in range(run_count)}
    options |= {"settings": overrides, "checkpoints": False}
    study = grid(data, backbones, variants, [SEED], output_directory, **options)
    if study.failures:
        raise SystemExit(f"{len(study.failures)} runs failed; see {output_directory}/failures.csv.")

    rows, signed_metrics = [], defaultdict(lambda: defaultdict(list))
    for row in study.rows:
        scope = "{data}/{backbone}/{augmenter}".format(**row)
        score = compute_smoothed_score(output_directory / row["run"])
        cell, steps = trials[scope]
        description = " ".join(f"{name}={value}" for name, value in overrides[scope].items())
        rows.append([*cell, row["seed"], description, round(score, 5)])
        for name, step in steps.items():
            signed_metrics[cell][name].append(2 * step * score)
    return rows, {
        cell: {name: mean(v) for name, v in signed_metrics[cell].items()} for cell in signed_metrics
    }


def compute_step(effect):
    return min(max(effect / FULL_STEP_EFFECT, -1), 1)


def write_runs(name, rows):
    with (ROOT / "docs" / "benchmarks" / "data" / f"{name}.csv").open("w", newline="") as file:
        header = ["data", "backbone", "augmenter", "seed", "settings", "validation"]
        csv.writer(file, lineterminator="\n").writerows([header, *sorted(rows)])


def write_preset(cell, overrides):
    """Write a `fit` config for `cell`, converting the dotted keys of `overrides` to nested sections."""
    data, backbone, augmenter = cell
    model = {"backbone": {"class_path": backbone}}
    model["augmenter"] = None if augmenter == "none" else {"class_path": augmenter}
    for name, value in overrides.items():
        *parents, leaf = name.split(".")
        section = model
        for parent in parents:
            # For a submodule that the cell does not specify, such as `rcvae`, the key is the class name.
            section = section.setdefault(parent, {"class_path": parent.upper()}).setdefault("init_args", {})
        section[leaf] = value
    method = "no augmenter" if augmenter == "none" else augmenter
    header = f"# {backbone} on {data} with {method}, tuned on validation scores.\n"
    text = yaml.safe_dump({"data": data, "model": model}, sort_keys=False)
    (ROOT / "configs" / f"{'_'.join(cell)}.yaml".lower()).write_text(header + text)
