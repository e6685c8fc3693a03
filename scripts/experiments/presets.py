"""Tune the 18 cells without augmentation, with LA and with MAHGA, and write the presets to configs/.

Usage: python scripts/experiments/presets.py OUTPUT_DIRECTORY
The search uses validation metrics. Running the command again resumes it.
"""

import sys
from pathlib import Path
from statistics import mean

import search
from search import LogScale, OddsScale

from hetaug_pl import ACM, HAN, HGT, HPN, IMDB, LA, MAGNN, MAHGA, CompGCN, NodeClassifier, SimpleHGN, Yelp

DATA = {cls.__name__: cls() for cls in (ACM, IMDB, Yelp)}
BACKBONES = {cls.__name__: cls() for cls in (HAN, HPN, MAGNN, HGT, SimpleHGN, CompGCN)}
#: LA is the only baseline whose accuracy is close to MAHGA's, so both get the same search budget.
AUGMENTERS = {"none": None, "LA": LA(), "MAHGA": MAHGA()}
RUN_COUNT = 8
BASE_FACTORS = {"lr": LogScale(2), "weight_decay": LogScale(4), "backbone.dropout": OddsScale(1.8)}
SHARED_FACTORS = BASE_FACTORS | {
    "augmenter.consistency": LogScale(2.5),
    "augmenter.temperature": LogScale(1.6),
}
FACTORS = {
    "none": BASE_FACTORS,
    "LA": SHARED_FACTORS | {"augmenter.scale": LogScale(1.6)},
    "MAHGA": SHARED_FACTORS
    | {"augmenter.rcvae.scale": LogScale(1.6), "augmenter.edges_per_node": LogScale(2)},
}


def compute_pooled_effect(effects, cell, name):
    """Average the cell's effect, which is noisy with 8 runs, with an additive dataset and backbone model."""
    data, backbone, augmenter = cell

    def average_effect(datasets, backbones):
        return mean(effects[d, b, augmenter][name] for d in datasets for b in backbones)

    main_effects = average_effect([data], BACKBONES) + average_effect(DATA, [backbone])
    return (effects[cell][name] + (main_effects - average_effect(DATA, BACKBONES))) / 2


def main(output_directory):
    rows, effects = search.estimate_effects(DATA, BACKBONES, AUGMENTERS, FACTORS, RUN_COUNT, output_directory)
    search.write_runs("search_cells", rows)
    for cell in effects:
        factors, model = FACTORS[cell[2]], NodeClassifier(BACKBONES[cell[1]], AUGMENTERS[cell[2]])
        steps = {name: search.compute_step(compute_pooled_effect(effects, cell, name)) for name in factors}
        search.write_preset(cell, search.scale_hyperparameters(model, factors, steps))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
