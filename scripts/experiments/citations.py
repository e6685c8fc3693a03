"""Tune GCN and GAT on Cora and Pubmed, on validation metrics, and write the presets of configs/table4.yaml.

Usage: python scripts/experiments/citations.py OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import search
from presets import BASE_FACTORS, RUN_COUNT
from search import IntScale, LogScale

from hetaug_pl import GAT, GCN, HES, Cora, NodeClassifier, Pubmed, WalkNeighbors

DATA = {"Cora": Cora(), "Pubmed": Pubmed()}
BACKBONES = {"GCN": GCN(), "GAT": GAT()}
INIT_ARGS = {"neighbors": 5, "weight": 0.05, "real_weight": 0.5}
AUGMENTERS = {"none": None, "HES": HES(**INIT_ARGS), "WalkNeighbors": WalkNeighbors(**INIT_ARGS)}
NEIGHBOR_FACTORS = BASE_FACTORS | {
    "augmenter.neighbors": IntScale(2),
    "augmenter.weight": LogScale(2.5),
    "augmenter.real_weight": LogScale(2),
}
FACTORS = {"none": BASE_FACTORS, "HES": NEIGHBOR_FACTORS, "WalkNeighbors": NEIGHBOR_FACTORS}


def main(output_directory):
    rows, effects = search.estimate_effects(DATA, BACKBONES, AUGMENTERS, FACTORS, RUN_COUNT, output_directory)
    search.write_runs("search_citations", rows)
    for cell, cell_effects in effects.items():
        model = NodeClassifier(BACKBONES[cell[1]], AUGMENTERS[cell[2]])
        steps = {parameter: search.compute_step(effect) for parameter, effect in cell_effects.items()}
        search.write_preset(cell, search.scale_hyperparameters(model, FACTORS[cell[2]], steps))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
