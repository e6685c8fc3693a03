"""Print the robustness benchmark's table from its rows.

python scripts/robustness/summary.py docs/benchmarks/data/robustness.csv --split test
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from statistics import mean

from graphs import METRICS

REGRESSION = "Regression"
COLUMNS = [
    *("data", "backbone", "augmenter", "seed", "epochs"),
    *(f"{split}_{average}_f1" for split in ("val", "test") for average in ("micro", "macro")),
]


def compute_means(rows: list[dict], split: str) -> dict[tuple[str, str, str], float]:
    """Return the mean score in percent per graph, backbone and augmenter."""
    scores = defaultdict(list)
    for row in rows:
        score = row[f"{split}_{METRICS.get(row['data'], 'micro_f1')}"]
        scores[row["data"], row["backbone"], row["augmenter"]].append(100 * float(score))
    return {key: mean(values) for key, values in scores.items()}


def format_summary(rows: list[dict], split: str) -> str:
    """Return a Markdown table of scores with MAHGA, and their gains. Validation selects the best backbone."""
    scores, validation_metrics = compute_means(rows, split), compute_means(rows, "val")
    backbones = list(dict.fromkeys(backbone for _, backbone, _ in scores if backbone != REGRESSION))
    table = [["Graph", *backbones, "Mean gain", "Best on validation", REGRESSION]]
    table.append(["---"] * len(table[0]))
    for graph in dict.fromkeys(graph for graph, _, _ in scores):
        gains = {
            backbone: scores[graph, backbone, "MAHGA"] - scores[graph, backbone, "none"]
            for backbone in backbones
            if {(graph, backbone, "MAHGA"), (graph, backbone, "none")} <= scores.keys()
        }
        if not gains:
            continue
        best_backbone = max(gains, key=lambda backbone: validation_metrics[graph, backbone, "MAHGA"])
        cells = [
            f"{scores[graph, backbone, 'MAHGA']:.1f} ({gains[backbone]:+.1f})" if backbone in gains else ""
            for backbone in backbones
        ]
        best_cell = f"{scores[graph, best_backbone, 'MAHGA']:.1f} ({best_backbone})"
        regression_cell = f"{scores[graph, REGRESSION, 'none']:.1f}"
        table.append([graph, *cells, f"{mean(gains.values()):+.1f}", best_cell, regression_cell])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    arguments = parser.parse_args()
    print(format_summary(list(csv.DictReader(arguments.path.read_text().splitlines())), arguments.split))
