"""Tune each baseline except LA per dataset on validation metrics, and update configs/table2.yaml.

Usage: python scripts/experiments/baselines.py OUTPUT_DIRECTORY
Run presets.py first: each baseline uses the backbone's preset without augmentation.
"""

import sys
from pathlib import Path
from statistics import mean

import search
import yaml
from presets import BACKBONES, DATA
from search import IntScale, LogScale, OddsScale

from hetaug_pl import GAUG, HES, NASA, Consistency, DropEdge, MHAug, NodeAug, NodeClassifier

#: The fastest metapath-based backbone and the fastest relation-based backbone.
FAST_BACKBONES = {name: BACKBONES[name] for name in ("HPN", "CompGCN")}
RUN_COUNT = 4
CONSISTENCY_FACTORS = {"consistency": LogScale(2.5), "temperature": LogScale(1.6)}
FACTORS_BY_CLASS = {
    DropEdge: {"rate": OddsScale(2.5)},
    NodeAug: {"strength": OddsScale(2), "consistency": LogScale(2.5), "centres": IntScale(2)},
    GAUG: {"add": OddsScale(3), "remove": OddsScale(4)},
    NASA: CONSISTENCY_FACTORS | {"rate": OddsScale(2)},
    MHAug: {"consistency": LogScale(2.5), "confidence": LogScale(2.5), "edge_change": OddsScale(2)},
    HES: {"neighbors": IntScale(2), "weight": LogScale(3)},
    Consistency: CONSISTENCY_FACTORS,
}
AUGMENTERS = {cls.__name__: cls() for cls in FACTORS_BY_CLASS}
FACTORS = {
    cls.__name__: {f"augmenter.{name}": factor for name, factor in factors.items()}
    for cls, factors in FACTORS_BY_CLASS.items()
}


def main(directory):
    rows, effects = search.estimate_effects(
        DATA, FAST_BACKBONES, AUGMENTERS, FACTORS, RUN_COUNT, directory, presets=True
    )
    search.write_runs("search_baselines", rows)
    overrides = {}
    for data in DATA:
        for name, factors in FACTORS.items():
            means = {key: mean(effects[data, b, name][key] for b in FAST_BACKBONES) for key in factors}
            steps = {key: search.compute_step(effect) for key, effect in means.items()}
            model = NodeClassifier(FAST_BACKBONES["HPN"], AUGMENTERS[name])
            overrides[f"{data}/{name}"] = search.scale_hyperparameters(model, factors, steps)
    config_path = search.ROOT / "configs" / "table2.yaml"
    text = yaml.safe_dump({"settings": overrides}, default_flow_style=None, sort_keys=False, width=200)
    config_path.write_text(config_path.read_text().partition("settings:")[0] + text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
