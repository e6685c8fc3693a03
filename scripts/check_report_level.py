"""Estimate the false positive rate of the report's significance test, and its power at a 2-point gain."""

import argparse
from pathlib import Path

import numpy as np
import torch

import hetaug_pl as hp
from hetaug_pl.study.statistics import compute_differences

SEEDS_PER_STUDY, STUDY_COUNT, INJECTED_GAIN = 5, 2000, 0.02


class IndependentDropEdge(hp.DropEdge):
    """DropEdge with a random stream that is independent of its base class's."""

    def draw(self, graph):
        torch.rand(1000)  # advances the random number generator
        return super().draw(graph)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the grid's output directory")
    parser.add_argument("--seeds", type=int, default=40)
    options = parser.parse_args()
    data, backbones = hp.Demo(papers=1500), [hp.GCN(), hp.CompGCN()]
    augmenters = [hp.DropEdge(), IndependentDropEdge()]
    study = hp.grid(data, backbones, augmenters, options.seeds, options.out, checkpoints=False)

    rng, node_counts = np.random.default_rng(0), {"Demo": study.count_nodes("Demo", "test")}
    for gain in (0, INJECTED_GAIN):
        gains = {"DropEdge": 0, "IndependentDropEdge": gain}
        rows = [row | {"score": row["test_micro_f1"] + gains[row["augmenter"]]} for row in study.rows]
        significant_count = 0
        for _ in range(STUDY_COUNT):
            seeds = rng.choice(options.seeds, SEEDS_PER_STUDY, replace=False)
            sampled_rows = (row for row in rows if row["seed"] in seeds)
            differences = compute_differences(sampled_rows, "score", "DropEdge", node_counts)
            significant_count += any(difference.direction for difference in differences)
        rate = significant_count / STUDY_COUNT
        print(f"True gain {100 * gain:.0f} points: significant in {rate:.1%} of {STUDY_COUNT} studies.")


if __name__ == "__main__":
    main()
