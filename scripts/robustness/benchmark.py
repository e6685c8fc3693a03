"""Train six backbones on nine graphs, with and without MAHGA, all with their defaults.

    python scripts/robustness/benchmark.py OUTPUT_DIRECTORY

Running the command again resumes it. It writes one study per graph, and the selected runs to robustness.csv.
Run keys do not cover this package's code, so use a new directory after changing it.
"""

import argparse
import json
from pathlib import Path

from graphs import GRAPHS, METRICS
from regression import fit_regression
from summary import COLUMNS, REGRESSION, format_summary

import hetaug_pl as hp
from hetaug_pl.study.fingerprint import compute_data_digest
from hetaug_pl.utils.file_io import write_csv, write_file_atomically

BACKBONES = {cls.__name__: cls for cls in (hp.HAN, hp.HPN, hp.MAGNN, hp.HGT, hp.SimpleHGN, hp.CompGCN)}


def get_regression_row(name: str, data: hp.GraphDataModule, path: Path) -> dict:
    """Return the regression's row, which is computed once and stored in `path`."""
    if not path.exists():
        metrics = fit_regression(data, METRICS.get(name, "micro_f1"))
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(metrics))
    keys = {"data": name, "backbone": REGRESSION, "augmenter": "none", "seed": 0, "epochs": 0}
    return keys | json.loads(path.read_text())


def main(output_directory: Path, graphs: list[str], backbones: list[str], split: str, **options) -> None:
    rows, failure_count = [], 0
    for name in graphs:
        directory = output_directory / name
        data = GRAPHS[name](directory / "tables")
        study = hp.grid(
            {name: data},
            [BACKBONES[backbone]() for backbone in backbones],
            [None, hp.MAHGA()],
            out=directory,
            metric=METRICS.get(name, "micro_f1"),
            checkpoints=False,
            **options,
        )
        regression_path = directory / f"regression_{compute_data_digest(data)}.json"
        rows += [*study.rows, get_regression_row(name, data, regression_path)]
        failure_count += len(study.failures)
        write_csv(output_directory / "robustness.csv", COLUMNS, rows)
    print(format_summary(rows, split))
    if failure_count:
        raise SystemExit(f"{failure_count} runs failed. See failures.csv in the studies' directories.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--backbones", nargs="+", choices=BACKBONES, default=list(BACKBONES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[700, 701, 702])
    parser.add_argument("--split", choices=["val", "test"], default="val", help="The split to report.")
    parser.add_argument("--workers", type=int, help="Number of concurrent runs.")
    main(**vars(parser.parse_args()))
