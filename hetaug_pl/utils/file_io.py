"""Atomic file writes, file locks, and CSV output with escaped spreadsheet formulas."""

import csv
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, filterfalse
from pathlib import Path
from typing import Any
from uuid import uuid4

from hetaug_pl.utils.errors import InputError

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")
#: A signed number, or signs alone, which a spreadsheet does not evaluate as a formula.
SIGNED_LITERAL = re.compile(r"[+-]+|[+-](\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?%?", re.ASCII)


def check_local_path(path: str | Path, name: str = "The output path") -> None:
    """Raise `InputError` if `path` is a URL, which `Path` would turn into a local directory such as `s3:`.

    Args:
        path: The path to check.
        name: The parameter's name, for the error message.
    """
    if scheme := re.match(r"[A-Za-z][\w+.-]+(?=:/)", Path(path).as_posix() + "/"):
        raise InputError(f"{name} must be a local path; got a URL with the scheme {scheme[0]}://.")


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds.

    Raises:
        InputError: If `path` is a URL, or a write fails.
    """
    check_local_path(path)
    temp_path = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temp_path
        temp_path.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if temp_path.exists():
            temp_path.unlink()


def write_text_atomically(path: Path, text: str) -> None:
    """Replace the file at `path` with `text`, encoded as UTF-8."""
    with write_file_atomically(path) as temp_path:
        temp_path.write_text(text, "utf-8")


@contextmanager
def stage_output_directory(path: Path, stale_names: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a staging directory, whose files move into `path` only if the block succeeds.

    Args:
        path: The output directory. Files that would be overwritten move into its `earlier_<n>` subdirectory.
        stale_names: The names of further files that move into that subdirectory.

    Raises:
        InputError: If `path` is a URL, or a write fails.
    """
    check_local_path(path)
    staging_directory = path / f".{uuid4().hex[:8]}.partial"
    try:
        staging_directory.mkdir(parents=True)
        yield staging_directory
        backup_directory = next(filterfalse(Path.exists, (path / f"earlier_{n}" for n in count(1))))
        files = list(staging_directory.iterdir())
        for name in {*stale_names, *(file.name for file in files)}:
            if (path / name).exists():
                backup_directory.mkdir(exist_ok=True)
                (path / name).replace(backup_directory / name)
        for file in files:
            file.replace(path / file.name)
    except OSError as error:
        raise InputError(f"Cannot write into {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def acquire_file_lock(path: Path, error_message: str) -> Iterator[None]:
    """Hold a file lock inside the block. The operating system releases it even if the process crashes.

    Args:
        path: The lock file.
        error_message: The message of the `InputError` that is raised if the lock is already held.
    """
    from filelock import FileLock, Timeout

    check_local_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise InputError(error_message) from None
    except OSError as error:
        raise InputError(f"Cannot write into {path.parent}: {error.strerror or error}.") from error
    with lock:
        yield


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any] | Sequence[Any]]) -> None:
    """Write a UTF-8 CSV file atomically, with `escape_csv_formula` applied to the cells of `rows`.

    Args:
        path: The output file.
        columns: The column names.
        rows: Each row as a mapping from column names to cells, or as a sequence of cells.
    """
    records = ([row[column] for column in columns] if isinstance(row, Mapping) else row for row in rows)
    with write_file_atomically(path) as temp_path, temp_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *(map(escape_csv_formula, record) for record in records)])


def escape_csv_formula(cell: object) -> object:
    """Return `cell`, prefixed with an apostrophe if a spreadsheet would evaluate it as a formula."""
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) and not SIGNED_LITERAL.fullmatch(cell):
        return f"'{cell}"
    return cell
