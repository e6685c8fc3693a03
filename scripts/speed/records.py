"""The CSV files from which a benchmark resumes, and the source trees that it compares."""

import compileall
import csv
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
RELEASE_COMMIT = "a4f2353"


def prepare_source_tree(version, directory):
    """Return the `PYTHONPATH` of `version`, "current" or "release", which is exported to `directory`."""
    root = REPOSITORY if version == "current" else Path(directory, RELEASE_COMMIT).resolve()
    if not root.exists():
        command = ["git", "archive", RELEASE_COMMIT, "hetaug_pl", "configs"]
        with tarfile.open(fileobj=BytesIO(subprocess.check_output(command, cwd=REPOSITORY))) as archive:
            archive.extractall(root)
    compileall.compile_dir(root / "hetaug_pl", quiet=1)  # as pip does
    return str(root)


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def append_row(path, columns, row):
    row = {name: round(value, 2) if isinstance(value, float) else value for name, value in row.items()}
    print(*row.values(), file=sys.stderr, flush=True)
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def print_table(header, rows):
    """Print a Markdown table."""
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print()
