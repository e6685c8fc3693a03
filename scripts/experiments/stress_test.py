"""Compare default MAHGA with no augmentation on adverse synthetic graphs and on MovieLens.

Usage: python scripts/experiments/stress_test.py OUTPUT_DIRECTORY
Running the command again resumes it.
"""

import sys
from pathlib import Path

from stress_test_graphs import GRAPH_CONFIGS, generate_graph

import hetaug_pl as hp

MOVIELENS_SCHEMA = Path(__file__).parents[2] / "docs/examples/movielens.yaml"

if __name__ == "__main__":
    data = {name: generate_graph(config) for name, config in GRAPH_CONFIGS.items()}
    data["MovieLens"] = hp.Tables(MOVIELENS_SCHEMA)
    backbones = [hp.MAGNN(), hp.HGT(), hp.CompGCN()]
    hp.grid(data, backbones, [None, hp.MAHGA()], 3, Path(sys.argv[1]), checkpoints=False)
