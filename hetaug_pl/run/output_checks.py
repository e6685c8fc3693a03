"""Checks that keep a command's output files from replacing its inputs or other results."""

import csv
from collections.abc import Iterable
from pathlib import Path

from hetaug_pl.utils.errors import InputError
from hetaug_pl.utils.file_io import check_local_path

#: The config file that marks a run or study directory, and the tables that belong to that directory.
RESULT_TABLES = {
    "config.yaml": ("metrics.csv",),
    "grid.yaml": ("results.csv", "failures.csv", "differences.csv"),
}
_HINT = "Choose another output path."


def check_not_input(paths: Iterable[Path], sources: Iterable[Path]) -> None:
    """Check that each of `paths` is local, and neither one of `sources` nor in a directory among them."""
    sources = [source for source in sources if source.exists()]
    for path in paths:
        check_local_path(path)
        for existing_path in filter(Path.exists, (path, *path.resolve().parents)):
            if any(map(existing_path.samefile, sources)):
                raise InputError(f"Cannot write {path}: {existing_path} is an input of the graph. {_HINT}")


def check_not_result_table(path: Path) -> None:
    """Check that `path` is not a table of the run or study in its directory."""
    for config_name, table_names in RESULT_TABLES.items():
        if path.name in table_names and path.with_name(config_name).exists() and path.exists():
            raise InputError(f"Cannot write {path}: it belongs to the run or study in {path.parent}. {_HINT}")


def read_column_names(path: Path) -> list[str] | None:
    """Return the header of a CSV or Parquet file, or `None` if there is no table with rows at `path`."""
    if not path.is_file():
        return None
    if path.suffix.lower() == ".parquet":
        from pyarrow import ArrowInvalid, parquet

        try:
            return parquet.read_schema(path).names
        except ArrowInvalid:
            return None
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            header = next(csv.reader(file), [])
        except csv.Error:
            return []
        return header if file.read(1) else None
